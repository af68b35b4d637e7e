"""The records of the two evidence estimators."""

from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.io.record import POSITIVE, Fields, Record
from fastmoc.io.record_background import describe_rows, read_rows
from fastmoc.io.record_values import encode, read_names, read_value
from fastmoc.matrix import CsrRows, DenseRows


def _describe_svm(model: Any) -> Fields:
    vectors = model.support_vectors_
    is_sparse = sparse.issparse(vectors)
    return {
        "C": float(model.C_),
        "gamma": float(model.gamma_),
        "log_evidence": np.array(model.log_evidence_, np.float64),
        "evidence_grid": encode(model.evidence_grid_),
        "support": model.support_.astype(np.int64),
        "support_vectors": describe_rows(CsrRows.from_scipy(vectors))
        if is_sparse
        else {"dense": vectors},
        "dual_coef": model.dual_coef_[0],
        "shift": model.shift_,
    }


def _restore_svm(model: Any, record: Record) -> None:
    width, stored = model.n_features_in_, record.record("support_vectors")
    vectors = read_rows(stored, width)
    # A dense matrix keeps its memory order, on which the last bit of a product depends.
    model.support_vectors_ = (
        stored["dense"] if isinstance(vectors, DenseRows) else vectors.to_scipy()
    )
    model.support_ = record.array("support", (len(vectors),), np.int64)
    model.dual_coef_ = record.floats("dual_coef", (len(vectors),))[None]
    model.shift_ = record.floats("shift", (width,))
    model.C_, model.gamma_ = record.number("C", 0.0), record.number("gamma", POSITIVE)
    model.log_evidence_ = float(record.array("log_evidence", (), np.float64))
    model.evidence_grid_ = read_value(record, "evidence_grid")


def describe_svc(model: Any) -> Fields:
    return {
        **_describe_svm(model),
        "classes": encode(model.classes_),
        "intercept": float(model.intercept_[0]),
        "sharpness": float(model.sharpness_),
    }


def restore_svc(model: Any, record: Record) -> None:
    _restore_svm(model, record)
    model.classes_ = read_names(record, "classes", 2)
    model.intercept_ = np.array([record.number("intercept")])
    model.sharpness_ = record.number("sharpness", 0.0)


def describe_one_class(model: Any) -> Fields:
    return {
        **_describe_svm(model),
        "nu": float(model.nu_),
        "offset": float(model.offset_),
        "scale": model.scale_,
        "support_counts": model.support_counts_,
    }


def restore_one_class(model: Any, record: Record) -> None:
    _restore_svm(model, record)
    record.require((model.dual_coef_ > 0).all(), "dual_coef", "is not positive")
    model.nu_, model.offset_ = record.number("nu", 0.0, 1.0), record.number("offset")
    model.scale_ = record.floats("scale", model.shift_.shape, POSITIVE)
    model.support_counts_ = record.floats("support_counts", model.support_.shape, 0.0)
