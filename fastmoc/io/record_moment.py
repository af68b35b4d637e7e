"""The records of the linear moment classifiers, and of the decisions that all of them share."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from fastmoc.background.background import Background
from fastmoc.background.whitener import Whitener
from fastmoc.columns import Columns
from fastmoc.compiled.scores import HIGHEST, LOWEST, NEGATIVES, POSITIVES
from fastmoc.decision.calibration import Calibration
from fastmoc.io.record import POSITIVE, Fields, Record
from fastmoc.io.record_background import describe_rows, read_rows
from fastmoc.io.record_values import encode, read_names, read_value
from fastmoc.model.fitted import FittedModel, Reports
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.linear import LinearScorer
from fastmoc.solvers.losses import NuHinge
from fastmoc.solvers.problem import LabelProblem


def describe_scaling(whitener: Whitener, summary: Background) -> Fields:
    """All that a tunable constant decided. The rest of a whitener follows by multiplication."""
    index = whitener.columns.index
    return {
        "ridge": float(whitener.ridge),
        "extra_columns": None if index is None else index[len(summary.moments.columns) :],
        "scale": whitener.scale,
        "unseen_scale": float(whitener.unseen_scale),
        "scaled_mean": whitener.mean,
        "shift": whitener.shift,
    }


def read_scaling(record: Record, summary: Background) -> Whitener:
    columns, loaded = summary.moments.columns, summary.low_rank.loaded.ids
    if columns.index is not None:
        index = np.concatenate([columns.index, record.indices("extra_columns", columns.width)])
        record.require(np.diff(np.sort(index)).all(), "extra_columns", "repeats an index")
        columns = Columns(columns.width, index)
    per_slot = (len(columns),)
    scale = record.floats("scale", per_slot, POSITIVE)
    factor_row = np.full(len(columns), -1, np.int32)
    factor_row[loaded] = np.arange(len(loaded))
    with np.errstate(over="ignore", invalid="ignore"):
        in_unit = scale[loaded, None] * summary.moments.unit
        factors = np.multiply(summary.low_rank.loadings, in_unit, order="C")
    record.require(np.isfinite(factors).all(), "scale", "is too large for the factors")
    return Whitener(
        ridge=record.number("ridge", 0.0),
        columns=columns,
        scale=scale,
        unseen_scale=record.number("unseen_scale", POSITIVE),
        mean=record.floats("scaled_mean", per_slot),
        shift=record.floats("shift", per_slot) if record.has("shift") else None,
        factor_row=factor_row,
        factors=factors,
    )


def describe_weights(linear: LinearScorer, summary: Background) -> Fields:
    return {
        "scaling": describe_scaling(linear.whitener, summary),
        "sparse": describe_rows(linear.sparse_part),
        "along_factors": linear.factor_coef,
        "offset": linear.offsets,
        "along_mean": linear.mean_coef,
    }


def read_weights(record: Record, summary: Background, n_labels: int) -> LinearScorer:
    whitener = read_scaling(record.record("scaling"), summary)
    sparse_part = read_rows(record.record("sparse"), len(whitener.columns))
    record.require(len(sparse_part) == n_labels, "sparse", "does not have a row for each label")
    return LinearScorer(
        whitener=whitener,
        sparse_part=sparse_part.to_csr(),
        factor_coef=record.floats("along_factors", (n_labels, whitener.rank)),
        offsets=record.floats("offset", (n_labels,)),
        mean_coef=record.floats("along_mean", (n_labels,)),
    )


def _describe_profiles(profiles: list[Calibration]) -> Fields:
    bins = np.concatenate([p.bins for p in profiles])
    return {
        "slope": np.array([p.slope for p in profiles], float),
        "even_odds": np.array([p.midpoint for p in profiles], float),
        "knee": np.array([p.knee for p in profiles], float),
        "prior": np.array([p.prior for p in profiles], float),
        "negative_mean": np.array([p.mean for p in profiles], float),
        "negative_variance": np.array([p.variance for p in profiles], float),
        "is_measured": np.array([p.is_measured for p in profiles], bool),
        "negative_grain": np.array([p.min_negative_weight for p in profiles], float),
        "positive_grain": np.array([p.min_positive_weight for p in profiles], float),
        "bin_starts": np.cumsum([0, *(len(p.bins) for p in profiles)], dtype=np.int64),
        "bin_lowest": bins[:, LOWEST],
        "bin_highest": bins[:, HIGHEST],
        "bin_negatives": bins[:, NEGATIVES],
        "bin_positives": bins[:, POSITIVES],
    }


def _read_profiles(record: Record, n_labels: int, may_bend: bool) -> list[Calibration]:
    lowest = record.floats("bin_lowest", (None,))
    bins = np.empty((len(lowest), 4))
    bins[:, LOWEST] = lowest
    bins[:, HIGHEST] = record.floats("bin_highest", lowest.shape)
    bins[:, NEGATIVES] = record.floats("bin_negatives", lowest.shape, 0.0)
    bins[:, POSITIVES] = record.floats("bin_positives", lowest.shape, 0.0)
    starts, per_label = record.starts("bin_starts", n_labels, len(bins)), (n_labels,)
    fields = {
        "slope": record.floats("slope", per_label, POSITIVE),
        "midpoint": record.floats("even_odds", per_label),
        "knee": record.floats("knee", per_label, POSITIVE if may_bend else np.inf, np.inf),
        "prior": record.floats("prior", per_label, 0.0, 1.0),
        "mean": record.floats("negative_mean", per_label),
        "variance": record.floats("negative_variance", per_label, 0.0),
        "is_measured": record.array("is_measured", per_label, np.bool_),
        "min_negative_weight": record.floats("negative_grain", per_label, 0.0),
        "min_positive_weight": record.floats("positive_grain", per_label, 0.0),
    }
    lists = {name: values.tolist() for name, values in fields.items()}
    return [
        Calibration(bins=bins[start:stop], **{name: values[i] for name, values in lists.items()})
        for i, (start, stop) in enumerate(pairwise(starts.tolist()))
    ]


def describe_labels(model: Any) -> Fields:
    scheme = model.model_.labels
    return {
        "task": scheme.kind,
        "classes": encode(scheme.classes),
        "rare_class": int(scheme.rare),
        "predicts_sparse": bool(scheme.is_sparse),
        "cut": model.model_.cuts,
        "dual_gap": np.array(model.dual_gap_, np.float64, ndmin=1),
        "n_iter": np.array(model.n_iter_, np.int64, ndmin=1),
        **_describe_profiles(model.model_.calibrations),
    }


def restore_labels(model: Any, whole: Record) -> int:
    """Give the model its classes, probabilities and thresholds. Returns the number of labels."""
    record = whole.record("labels")
    task = record.choice("task", ["binary", "multiclass", "multilabel"])
    is_binary = task == "binary"
    classes = read_names(record, "classes", 2 if is_binary else None)
    record.require(len(classes), "classes", "is empty")
    rare = record.choice("rare_class", [0, 1] if is_binary else [1])
    scheme = LabelEncoding(task, classes, rare, record.flag("predicts_sparse"))
    n_labels = len(scheme)
    model.model_ = FittedModel(
        scorer=None,
        labels=scheme,
        calibrations=_read_profiles(record, n_labels, task != "multiclass"),
        # Kept, not found again: a later release may place the same rule's cut a little differently.
        cuts=record.floats("cut", (n_labels,)),
        reports=Reports(
            dual_gap=record.array("dual_gap", (n_labels,), np.float64),
            n_iter=record.array("n_iter", (n_labels,), np.int64),
            C=np.full(n_labels, np.nan),
        ),
        background=whole.background_,
        feature_names=getattr(whole, "feature_names_in_", None),
    )
    return n_labels


def _known_l1_max(model: Any) -> np.ndarray | None:
    """The ν form's takes a linear programme, which can cost thousands of fits."""
    state = model.model_.l1_max
    is_at_hand = state is not None
    if isinstance(state, LabelProblem):
        is_at_hand = state.is_hard or not isinstance(state.loss, NuHinge)
    return np.array(model.l1_max_, np.float64) if is_at_hand else None


def describe_moment(model: Any) -> Fields:
    return {
        "labels": describe_labels(model),
        "weights": describe_weights(model.model_.scorer, model.background_),
        "C": np.array(model.C_, np.float64, ndmin=1),
        "l1_max": _known_l1_max(model),
    }


def restore_moment(model: Any, record: Record) -> None:
    record.require(record.has("background"), "background", "is missing")
    n_labels = restore_labels(model, record)
    model.model_ = replace(
        model.model_,
        scorer=read_weights(record.record("weights"), model.background_, n_labels),
        reports=replace(model.model_.reports, C=record.array("C", (n_labels,), np.float64)),
        l1_max=float(record.floats("l1_max", (), 0, np.inf)) if record.has("l1_max") else None,
    )


def describe_search(model: Any) -> Fields:
    return {
        **describe_moment(model),
        "best_params": {name: encode(value) for name, value in model.best_params_.items()},
        "best_score": np.array(model.best_score_, np.float64),
        "cv_results": encode(model.cv_results_),
    }


def restore_search(model: Any, record: Record) -> None:
    restore_moment(model, record)
    best = record.record("best_params")
    for name in ("nu", "ridge", "hard_negatives"):
        best.number(name, 0.0)
    model.best_params_ = {name: read_value(best, name) for name in best.fields}
    model.best_score_ = float(record.array("best_score", (), np.float64))
    model.cv_results_ = read_value(record, "cv_results")
