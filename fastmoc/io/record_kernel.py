"""The record of a kernel moment classifier."""

from dataclasses import replace
from typing import Any

from fastmoc.io.record import POSITIVE, Fields, Record
from fastmoc.io.record_background import describe_rows, read_rows
from fastmoc.io.record_moment import describe_labels, describe_scaling, read_scaling, restore_labels


def describe_kernel(model: Any) -> Fields:
    basis = model.model_.scorer.basis
    return {
        "labels": describe_labels(model),
        "scaling": describe_scaling(basis.whitener, model.background_),
        "kernel": basis.kernel.name,
        "gamma": float(basis.kernel.gamma),
        "degree": int(basis.kernel.degree),
        "coef0": float(basis.kernel.coef0),
        "landmarks": describe_rows(basis.rows),
        "coef": model.model_.scorer.coef,
        "offset": model.model_.scorer.offsets,
    }


def restore_kernel(model: Any, record: Record) -> None:
    # Other kinds of file should not pay for these imports.
    from fastmoc.kernels.basis import KERNELS, Basis, Kernel, KernelScorer

    record.require(record.has("background"), "background", "is missing")
    n_labels = restore_labels(model, record)
    kernel = Kernel(
        name=record.choice("kernel", KERNELS),
        gamma=record.number("gamma", POSITIVE),
        degree=record.integer("degree", 1),
        coef0=record.number("coef0"),
    )
    basis = Basis(
        whitener=read_scaling(record.record("scaling"), model.background_),
        kernel=kernel,
        rows=read_rows(record.record("landmarks"), model.n_features_in_),
    )
    scorer = KernelScorer(
        basis=basis,
        coef=record.floats("coef", (len(basis), n_labels)),
        offsets=record.floats("offset", (n_labels,)),
    )
    model.model_ = replace(model.model_, scorer=scorer)
