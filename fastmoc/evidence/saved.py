"""The saved fields of the two evidence estimators."""

from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.data.matrix import CsrRows, DenseRows
from fastmoc.evidence.rbf import ColumnScaling
from fastmoc.records.fields import (
    POSITIVE,
    Array,
    Context,
    Field,
    Floats,
    Names,
    Number,
    Parts,
    Rows,
    Subset,
    Table,
    Value,
    Width,
    require,
)


class _SupportVectors(Rows):
    """An array or a SciPy matrix."""

    def write(self, value: Any, context: Context) -> Any:
        rows = CsrRows.from_scipy(value) if sparse.issparse(value) else DenseRows(value)
        return super().write(rows, context)

    def read(self, node: Any, context: Context) -> Any:
        rows = super().read(node, context)
        # An array keeps its memory order, on which the last bit of a product depends.
        return node["dense"] if isinstance(rows, DenseRows) else rows.to_scipy()


_SCALING = Table(
    dict,
    [
        Field("n_features", "width", Width(), get=lambda scaling: scaling.columns.width),
        Field("columns", "columns", Subset("features", "slots")),
        Field("shift", "shift", Floats("slots")),
        Field("scale", "scale", Floats("slots", low=POSITIVE)),
        Field("unused_scale", "unused_scale", Number(POSITIVE), optional=True),
    ],
)


def _dense_scaling(key: str, kind: Floats) -> Field:
    """Earlier files have a number for every column in place of `scaling`. It is only read."""
    return Field(key, key, kind, get=lambda state: None, only="file", optional=True)


_SVM = [
    Field("n_features", "n_features_in_", Width()),
    Field("feature_names", "feature_names_in_", Names("features"), optional=True),
    Field("C", "C_", Number(0.0)),
    Field("gamma", "gamma_", Number(POSITIVE)),
    Field("log_evidence", "log_evidence_", Array(np.float64)),
    Field("evidence_grid", "evidence_grid_", Value()),
    Field("support", "support_", Array(np.int64, "vectors")),
    Field("support_vectors", "support_vectors_", _SupportVectors("vectors", "features")),
    Field("dual_coef", "dual_coef_", Floats("vectors"), get=lambda state: state["dual_coef_"][0]),
    _dense_scaling("shift", Floats("features")),
    Field("scaling", "scaling_", _SCALING, optional=True),
]
_TWO_CLASS = [
    Field("classes", "classes_", Names(None)),
    Field("intercept", "intercept_", Number(), get=lambda state: state["intercept_"][0]),
    Field("sharpness", "sharpness_", Number(0.0)),
]
_ONE_CLASS = [
    Field("nu", "nu_", Number(0.0, 1.0)),
    Field("offset", "offset_", Number()),
    _dense_scaling("scale", Floats("features", low=POSITIVE)),
    Field("support_counts", "support_counts_", Floats("vectors", low=0.0)),
    Field("copy_radius", "copy_radius_", Number(0.0), optional=True),
]


def _svm(dual_coef_: np.ndarray, shift: Any = None, scale: Any = None, **state: Any) -> Parts:
    if parts := state.get("scaling_"):
        require(parts["width"] == state["n_features_in_"], "has another width", "scaling")
        unused_scale = parts["unused_scale"] or 1.0
        scaling = ColumnScaling(parts["columns"], parts["shift"], parts["scale"], unused_scale)
    else:
        require(shift is not None, "is missing", "shift")
        scaling = ColumnScaling.from_dense(shift, np.ones(len(shift)) if scale is None else scale)
    if state["feature_names_in_"] is None:
        del state["feature_names_in_"]
    return state | {"scaling_": scaling, "dual_coef_": dual_coef_[None]}


def _two_class(intercept_: float, **parts: Any) -> Parts:
    require(len(parts["classes_"]) == 2, "does not have two entries", "classes")
    return _svm(intercept_=np.array([intercept_]), **parts)


def _one_class(**parts: Any) -> Parts:
    require((parts["dual_coef_"] > 0).all(), "is not positive", "dual_coef")
    require(parts["scaling_"] or parts["scale"] is not None, "is missing", "scale")
    return _svm(**parts) | {"copy_radius_": parts["copy_radius_"] or 0.0}


TWO_CLASS_FIELDS = Table(_two_class, _SVM + _TWO_CLASS)
ONE_CLASS_FIELDS = Table(_one_class, _SVM + _ONE_CLASS)
