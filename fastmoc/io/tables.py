"""The saved fields of each public class. They drive `save`, `load` and pickling alike.

To save another attribute, add a `Field` to its table and a line to docs/model-files.md. A key
never changes, but the attribute beside it may. A table writes from an object's `vars`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.background.factors import Factors
from fastmoc.background.moments import Moments
from fastmoc.background.whitener import Whitener
from fastmoc.columns import Columns
from fastmoc.compiled.scores import HIGHEST, LOWEST, NEGATIVES, POSITIVES
from fastmoc.decision.calibration import Calibration
from fastmoc.io.fields import (
    POSITIVE,
    Array,
    Choice,
    Context,
    Field,
    Floats,
    Indices,
    Integer,
    Names,
    Number,
    Ragged,
    Rows,
    Subset,
    Table,
    Value,
    Values,
    Weighted,
    Width,
    read_field,
    require,
    split,
    starts_of,
)
from fastmoc.matrix import CsrRows, DenseRows, WeightedRows
from fastmoc.model.fitted import FittedModel, Reports
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.linear import LinearScorer
from fastmoc.solvers.dual import Stopping
from fastmoc.solvers.losses import NuHinge
from fastmoc.solvers.problem import LabelProblem
from fastmoc.solvers.solution import Solution
from fastmoc.training.moment import l1_max

# The latest format version. Every earlier one is still read, and written where it is enough.
VERSION = 2
# In place of a second copy of the fitted background, or of its feature names.
SHARED = "shared"

Parts = dict[str, Any]


def _under(key: str, attribute: str, *fields: Field) -> list[Field]:
    """Those fields, with a prefix to their keys and another to their attributes."""
    return [replace(f, key=key + f.key, attribute=attribute + f.attribute) for f in fields]


def _each(kind: Callable[..., Any], columns: Parts) -> list[Any]:
    """An object for each label, from a column for each of its attributes."""
    lists = [c.tolist() if getattr(c, "ndim", 0) == 1 else c for c in columns.values()]
    return [kind(**dict(zip(columns, row, strict=True))) for row in zip(*lists, strict=True)]


# Backgrounds


def _background(width: int, moments: Parts, low_rank: Parts, **rest: Any) -> Background:
    return Background.from_parts(moments=Moments(**moments), low_rank=Factors(**low_rank), **rest)


BACKGROUND = Table(
    _background,
    [
        Field("n_features", "width", Width(), get=lambda state: state["moments"].columns.width),
        Field("n_samples", "moments.total", Number(POSITIVE)),
        Field("feature_names", "feature_names", Names("features"), optional=True),
        Field("index_base", "index_base", Choice(0, 1), optional=True),
        Field("columns", "moments.columns", Subset("features", "slots")),
        Field("unit", "moments.unit", Number(POSITIVE)),
        Field("mean", "moments.mean", Floats("slots")),
        Field("variance", "moments.variance", Floats("slots", low=0.0)),
        Field("diag", "residual", Floats("slots", low=0.0)),
        Field("factor_slots", "low_rank.loaded", Subset("slots", "rows")),
        Field("factors", "low_rank.loadings", Floats("rows", None)),
        Field("sample", "sampled", Weighted("features"), optional=True),
    ],
)


class _FittedBackground:
    """A pickle holds the object itself, so that models which shared one still do."""

    def write(self, value: Background, context: Context) -> Any:
        return value if context.medium == "pickle" else BACKGROUND.write(vars(value), context)

    def read(self, node: Any, context: Context) -> Background:
        background = node if context.medium == "pickle" else BACKGROUND.read(node, context)
        require(isinstance(background, Background), "is not a background")
        context.match("features", background.n_features)
        context.match("factors", background.rank)
        return background


class _FeatureNames(Names):
    def write(self, value: np.ndarray, context: Context) -> Any:
        is_shared = np.array_equal(value, context.values["background"].feature_names)
        return SHARED if is_shared else super().write(value, context)

    def read(self, node: Any, context: Context) -> np.ndarray:
        if not (isinstance(node, str) and node == SHARED):
            return super().read(node, context)
        names = context.values["background"].feature_names
        require(names is not None, "is missing")
        return np.array(names)


class _ExtraColumns(Subset):
    """A whitener's columns, as those that come after the background's."""

    def write(self, value: Columns, context: Context) -> np.ndarray | None:
        n_first = len(context.values["background"].moments.columns)
        return None if value.index is None else value.index[n_first:]

    def read(self, node: Any, context: Context) -> Columns:
        index = context.values["background"].moments.columns.index
        if index is not None:
            index = np.concatenate([index, Indices(self.among).read(node, context)])
        return super().read(index, context)


# These could be computed from the background, but by constants that a later release may change.
_WHITENER = (
    Field("ridge", "ridge", Number(0.0)),
    Field("extra_columns", "columns", _ExtraColumns("features", "slots")),
    Field("scale", "scale", Floats("slots", low=POSITIVE)),
    Field("unseen_scale", "unseen_scale", Number(POSITIVE)),
    Field("scaled_mean", "mean", Floats("slots")),
    Field("shift", "shift", Floats("slots"), optional=True),
)


def _whitener(background: Background, parts: Parts) -> Whitener:
    loaded, scale = background.low_rank.loaded.ids, parts["scale"]
    factor_row = np.full(len(scale), -1, np.int32)
    factor_row[loaded] = np.arange(len(loaded))
    with np.errstate(over="ignore", invalid="ignore"):
        in_unit = scale[loaded, None] * background.moments.unit
        factors = np.multiply(background.low_rank.loadings, in_unit, order="C")
    require(np.isfinite(factors).all(), "is too large for the factors", "scaling/scale")
    return Whitener(factor_row=factor_row, factors=factors, **parts)


# What the classifiers with a `FittedModel` share


def _bins(state: Parts) -> list[np.ndarray]:
    return [calibration.bins for calibration in state["model_"].calibrations]


def _bin_field(key: str, column: int, kind: Floats) -> Field:
    def get(state: Parts) -> np.ndarray:
        parts = [bins[:, column] for bins in _bins(state) if len(bins)]
        return np.concatenate([np.zeros(0), *parts])

    return Field(key, f"bins.{column}", kind, get=get)


_CALIBRATION = (
    Field("slope", "slope", Floats("labels", low=POSITIVE)),
    Field("even_odds", "midpoint", Floats("labels")),
    Field("knee", "knee", Floats("labels", low=POSITIVE, high=np.inf)),
    Field("prior", "prior", Floats("labels", low=0.0, high=1.0)),
    Field("negative_mean", "mean", Floats("labels")),
    Field("negative_variance", "variance", Floats("labels", low=0.0)),
    Field("is_measured", "is_measured", Array(np.bool_, "labels")),
    Field("negative_grain", "negative_resolution", Floats("labels", low=0.0)),
    Field("positive_grain", "positive_resolution", Floats("labels", low=0.0)),
    Field("bin_starts", "starts", Array(np.int64, None), get=lambda s: starts_of(_bins(s))),
    _bin_field("bin_lowest", LOWEST, Floats("bins")),
    _bin_field("bin_highest", HIGHEST, Floats("bins")),
    _bin_field("bin_negatives", NEGATIVES, Floats("bins", low=0.0)),
    _bin_field("bin_positives", POSITIVES, Floats("bins", low=0.0)),
)


def _calibrations(starts: np.ndarray, bins: Parts, **columns: Any) -> list[Calibration]:
    table = np.column_stack([bins[str(column)] for column in range(len(bins))])
    parts = split(table, starts, "labels/bin_starts")
    require(len(parts) == len(columns["slope"]), "lacks a label", "labels/bin_starts")
    # Labels without positives can far outnumber the others, and neighbours then share one object.
    is_new = np.diff(starts) > 0
    is_new[1:] |= is_new[:-1] | np.any([each[1:] != each[:-1] for each in columns.values()], axis=0)
    is_new[0] = True
    firsts = np.flatnonzero(is_new)
    columns = {name: each[firsts] for name, each in columns.items()}
    made = _each(Calibration, columns | {"bins": [parts[first] for first in firsts.tolist()]})
    return [made[place] for place in (is_new.cumsum() - 1).tolist()]


_MODEL = (
    Field("n_features", "n_features", Width()),
    Field("background", "background", _FittedBackground()),
    Field("feature_names", "feature_names", _FeatureNames("features"), optional=True),
    Field("labels/task", "labels.kind", Choice("binary", "multiclass", "multilabel")),
    Field("labels/classes", "labels.classes", Names(None)),
    Field("labels/rare_class", "labels.rare", Choice(0, 1)),
    Field("labels/predicts_sparse", "labels.is_sparse", Choice(False, True)),
    # The cuts are kept, since a later release may place the same rule's cut a little differently.
    Field("labels/cut", "cuts", Floats("labels")),
    Field("labels/names", "labels.columns", Names("labels"), needs_version=1),
    Field("labels/dual_gap", "reports.dual_gap", Array(np.float64, "labels")),
    Field("labels/n_iter", "reports.n_iter", Array(np.int64, "labels")),
    *_under("labels/", "calibrations.", *_CALIBRATION),
)


def _model(
    n_features: int, labels: Parts, calibrations: Parts, reports: Parts, **rest: Any
) -> FittedModel[Any]:
    encoding, n_labels = LabelEncoding(**labels), len(rest["cuts"])
    is_binary = encoding.kind == "binary"
    fits = len(encoding) == n_labels and (not is_binary or len(encoding.classes) == 2)
    require(fits, "does not match the other fields", "labels/classes")
    is_named_rightly = encoding.columns is None or encoding.kind == "multilabel"
    require(is_named_rightly, "is only for many labels", "labels/names")
    require(is_binary or encoding.rare, "is not 1", "labels/rare_class")
    is_straight = np.isinf(calibrations["knee"]).all()
    require(is_straight or encoding.kind != "multiclass", "is not infinite", "labels/knee")
    return FittedModel(
        labels=encoding,
        calibrations=_calibrations(**calibrations),
        reports=Reports(**{"C": np.full(n_labels, np.nan)} | reports),
        **rest,
    )


# Linear classifiers


def _waiting_problem(model: FittedModel[Any]) -> LabelProblem | None:
    """The problem whose `l1_max` takes a linear programme, which can cost thousands of fits."""
    problem = model.l1_max
    if not isinstance(problem, LabelProblem):
        return None
    return problem if isinstance(problem.loss, NuHinge) and not problem.is_hard else None


def _known_l1_max(state: Parts) -> float | None:
    value = state["model_"].l1_max
    if not isinstance(value, LabelProblem):
        return value
    return None if _waiting_problem(state["model_"]) else l1_max(value)


class _Positives(Weighted):
    """What the ν form's `l1_max` is found from, as keywords of `LabelProblem`."""

    def write(self, value: Any, context: Context) -> Any:
        positives = super().write(WeightedRows(value.rows, value.weights), context)
        return positives | {"nu": float(value.loss.nu)}

    def read(self, node: Any, context: Context) -> Any:
        positives = super().read(node, context)
        loss = NuHinge(read_field(node, "nu", Number(POSITIVE, 1.0), context))
        return {"rows": positives.rows.to_csr(), "weights": positives.weights, "loss": loss}


def _warm_start(dual: np.ndarray, **rest: Any) -> Solution:
    return Solution(dual=dual, margins=np.zeros(len(dual)), **rest)


# A label's start is checked against the new problem before it is used.
_WARM_STARTS = Table(
    lambda **columns: _each(_warm_start, columns),
    [
        Field("dual", "dual", Ragged("labels", Floats(None))),
        Field("slots", "slots", Ragged("labels", Array(np.uint32, None))),
        Field("values", "values", Ragged("labels", Floats(None))),
        Field("along_factors", "factor_coef", Floats("labels", None)),
        Field("along_mean", "mean_coef", Floats("labels")),
        Field("rho", "rho", Floats("labels")),
    ],
)

_LINEAR = _under(
    "",
    "model_.",
    *_MODEL,
    *_under("weights/scaling/", "scorer.whitener.", *_WHITENER),
    Field("weights/sparse", "scorer.sparse_part", Rows("labels", "slots")),
    Field("weights/along_factors", "scorer.factor_coef", Floats("labels", "factors")),
    Field("weights/offset", "scorer.offsets", Floats("labels")),
    Field("weights/along_mean", "scorer.mean_coef", Floats("labels")),
    Field("weights/factored", "scorer.factored", Array(np.bool_, "labels"), needs_version=1),
    Field("C", "reports.C", Array(np.float64, "labels")),
)
_MOMENT = _LINEAR + _under(
    "",
    "model_.",
    Field("l1_max", "l1_max", Floats(low=0.0, high=np.inf), optional=True, get=_known_l1_max),
    Field(
        "positives",
        "positives",
        _Positives("slots"),
        get=lambda state: _waiting_problem(state["model_"]),
        optional=True,
        only="pickle",
    ),
    Field(
        "warm_starts",
        "warm_starts",
        _WARM_STARTS,
        get=lambda state: state["model_"].warm_starts or None,
        optional=True,
        only="pickle",
    ),
)
_RARE_SVC = [
    Field("level", "model_.reports.level", Floats("labels", low=0.0, high=1.0)),
    Field("cv_results", "cv_results_", Value(), needs_version=1),
]
_SEARCH = [
    Field("best_params", "best_params_", Values()),
    Field("best_score", "best_score_", Array(np.float64)),
    Field("cv_results", "cv_results_", Value()),
]


def _linear(model_: Parts, **rest: Any) -> Parts:
    scorer = model_.pop("scorer")
    whitener = scorer["whitener"] = _whitener(model_["background"], scorer["whitener"])
    scorer["sparse_part"] = scorer["sparse_part"].to_csr()
    if positives := model_.pop("positives", None):
        unused = Stopping(tol=0.0, max_iter=0, seed=0)
        model_["l1_max"] = LabelProblem(whitener=whitener, stopping=unused, **positives)
    return {"model_": _model(scorer=LinearScorer(**scorer), **model_), **rest}


def _search(**parts: Any) -> Parts:
    for name in ("nu", "ridge", "hard_negatives"):
        value = parts["best_params_"].get(name)
        require(isinstance(value, int | float), "is not a number", f"best_params/{name}")
    return _linear(**parts)


def without_raw_rows(state: Parts) -> Parts:
    """An estimator's `vars` with none of the rows of data that scoring can do without."""
    model, given, state = state.get("model_"), state.get("background"), dict(state)
    if isinstance(given, Background):
        state["background"] = given.without_sample()
    if model is not None:
        state["model_"] = replace(model, l1_max=_known_l1_max(state)).without_sample()
        if given is model.background:
            state["background"] = state["model_"].background
    return state


# Kernel classifiers. Their modules, like the evidence's, are imported only when one is read.

_KERNEL = _under(
    "",
    "model_.",
    *_MODEL,
    *_under("scaling/", "scorer.basis.whitener.", *_WHITENER),
    Field("kernel", "scorer.basis.kernel.name", Choice("rbf", "poly", "sigmoid")),
    Field("gamma", "scorer.basis.kernel.gamma", Number(POSITIVE)),
    Field("degree", "scorer.basis.kernel.degree", Integer(1)),
    Field("coef0", "scorer.basis.kernel.coef0", Number()),
    Field("landmarks", "scorer.basis.rows", Rows("landmarks", "features")),
    Field("coef", "scorer.coef", Floats("landmarks", "labels")),
    Field("offset", "scorer.offsets", Floats("labels")),
)


def _kernel(model_: Parts) -> Parts:
    from fastmoc.kernels.basis import Basis, Kernel, KernelScorer

    scorer = model_.pop("scorer")
    basis = scorer["basis"]
    whitener = _whitener(model_["background"], basis["whitener"])
    scorer["basis"] = Basis(whitener, Kernel(**basis["kernel"]), basis["rows"])
    return {"model_": _model(scorer=KernelScorer(**scorer), **model_)}


# Evidence estimators


class _SupportVectors(Rows):
    """An array or a SciPy matrix."""

    def write(self, value: Any, context: Context) -> Any:
        is_sparse = sparse.issparse(value)
        return super().write(CsrRows.from_scipy(value) if is_sparse else DenseRows(value), context)

    def read(self, node: Any, context: Context) -> Any:
        rows = super().read(node, context)
        # An array keeps its memory order, on which the last bit of a product depends.
        return node["dense"] if isinstance(rows, DenseRows) else rows.to_scipy()


# Version 1 has a shift and a scale for every column. Past this width, a file lists the used ones.
_MAX_DENSE_SCALING = 2**22
_SCALING = Table(
    dict,
    [
        Field("n_features", "width", Width(), get=lambda scaling: scaling.columns.width),
        Field("columns", "columns", Subset("features", "slots")),
        Field("shift", "shift", Floats("slots")),
        Field("scale", "scale", Floats("slots", low=POSITIVE)),
    ],
)


def _wide_scaling(state: Parts) -> Any:
    return state["scaling_"] if state["n_features_in_"] > _MAX_DENSE_SCALING else None


def _dense_scaling(key: str, part: int, kind: Floats) -> Field:
    def get(state: Parts) -> np.ndarray | None:
        return None if _wide_scaling(state) else state["scaling_"].to_dense()[part]

    return Field(key, key, kind, get=get, only="file", optional=True)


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
    _dense_scaling("shift", 0, Floats("features")),
    Field("scaling", "scaling_", _SCALING, get=_wide_scaling, only="file", needs_version=2),
    Field("scaling", "scaling_", _SCALING, only="pickle"),
]
_TWO_CLASS = [
    Field("classes", "classes_", Names(None)),
    Field("intercept", "intercept_", Number(), get=lambda state: state["intercept_"][0]),
    Field("sharpness", "sharpness_", Number(0.0)),
]
_ONE_CLASS = [
    Field("nu", "nu_", Number(0.0, 1.0)),
    Field("offset", "offset_", Number()),
    _dense_scaling("scale", 1, Floats("features", low=POSITIVE)),
    Field("support_counts", "support_counts_", Floats("vectors", low=0.0)),
]


def _svm(dual_coef_: np.ndarray, shift: Any = None, scale: Any = None, **state: Any) -> Parts:
    from fastmoc.evidence.rbf import ColumnScaling

    if parts := state.get("scaling_"):
        require(parts.pop("width") == state["n_features_in_"], "has another width", "scaling")
        scaling = ColumnScaling(**parts)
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
    require("scaling_" in parts or parts["scale"] is not None, "is missing", "scale")
    return _svm(**parts)


ESTIMATORS = {
    "MomentClassifier": Table(_linear, _MOMENT),
    "MomentClassifierCV": Table(_search, _MOMENT + _SEARCH),
    "RareSVC": Table(_linear, _LINEAR + _RARE_SVC),
    "KernelMomentClassifier": Table(_kernel, _KERNEL),
    "EvidenceSVC": Table(_two_class, _SVM + _TWO_CLASS),
    "EvidenceOneClassSVM": Table(_one_class, _SVM + _ONE_CLASS),
}
# The first release refuses a file with a parameter that it lacks, so these are left out of a file
# while they have these values.
ADDED_PARAMETERS = {"class_weight": None, "min_precision": None, "sample_size": 4096}

_SVD = [
    Field("n_features", "used_columns.width", Width()),
    Field("columns", "used_columns.index", Indices("features"), optional=True),
    Field("singular_values", "singular_values", Floats("components")),
    Field("vectors", "used_vectors", Floats("slots", "components")),
    Field("mean", "used_mean", Floats("slots")),
]


def _svd(used_columns: Parts, **rest: Any) -> Parts:
    return {"used_columns": Columns(**used_columns), **rest}


# In a pickle, every table reads back the object's `vars`.
PICKLED = ESTIMATORS | {
    "Background": replace(BACKGROUND, build=lambda **parts: vars(_background(**parts))),
    "CenteredSVD": Table(_svd, _SVD),
}
