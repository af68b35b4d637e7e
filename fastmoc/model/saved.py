"""The saved fields of a `FittedModel`. They drive `save`, `load` and pickling alike.

To save another attribute, add a `Field` to its table. If scoring needs it, describe it in
docs/model-files.md too. A key never changes, but the attribute beside it may, and that attribute's
class says what it means. A table writes from an object's `vars`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastmoc.background.background import BACKGROUND_FIELDS, Background
from fastmoc.background.whitener import Whitener
from fastmoc.compiled.scores import HIGHEST, LOWEST, NEGATIVES, POSITIVES
from fastmoc.data.columns import Columns
from fastmoc.data.matrix import WeightedRows
from fastmoc.model.calibration import Calibration
from fastmoc.model.fitted import FittedModel, Reports
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.linear import LinearScorer
from fastmoc.model.saved_history import HISTORY_FIELDS, ListedNegatives, with_listed_negatives
from fastmoc.model.softmax import Softmax
from fastmoc.model.thresholds import Rule
from fastmoc.records.fields import (
    POSITIVE,
    Array,
    Choice,
    Context,
    Damaged,
    Field,
    Floats,
    Indices,
    Integer,
    Names,
    Number,
    Parts,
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
    under,
)
from fastmoc.solver.l1_limit import L1Limit
from fastmoc.solver.problem import NuHinge

# In place of a second copy of the fitted background, or of its feature names.
SHARED = "shared"


def _each(kind: Callable[..., Any], columns: Parts) -> list[Any]:
    """An object for each label, from a column for each of its attributes."""
    lists = [c.tolist() if getattr(c, "ndim", 0) == 1 else c for c in columns.values()]
    return [kind(**dict(zip(columns, row, strict=True))) for row in zip(*lists, strict=True)]


class _FittedBackground:
    """A pickle holds the object itself, so that models which shared one still do."""

    def write(self, value: Background, context: Context) -> Any:
        return (
            value if context.medium == "pickle" else BACKGROUND_FIELDS.write(vars(value), context)
        )

    def read(self, node: Any, context: Context) -> Background:
        background = node if context.medium == "pickle" else BACKGROUND_FIELDS.read(node, context)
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
WHITENER_FIELDS = (
    Field("ridge", "ridge", Number(0.0)),
    Field("extra_columns", "columns", _ExtraColumns("features", "slots")),
    Field("scale", "scale", Floats("slots", low=POSITIVE)),
    Field("unseen_scale", "unseen_scale", Number(POSITIVE)),
    Field("scaled_mean", "mean", Floats("slots")),
    Field("shift", "shift", Floats("slots"), optional=True),
)


def build_whitener(background: Background, parts: Parts) -> Whitener:
    loaded = background.low_rank.loaded.ids
    scale = parts["scale"]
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
    Field("negative_grain", "negative_observation_weight", Floats("labels", low=0.0)),
    Field("positive_grain", "positive_observation_weight", Floats("labels", low=0.0)),
    Field("is_prior_given", "is_prior_given", Array(np.bool_, "labels"), optional=True),
    Field("is_labelled", "is_labelled", Array(np.bool_, "labels"), optional=True),
    Field("positive_weight", "positive_weight", Floats("labels", low=POSITIVE), optional=True),
    Field("negative_weight", "negative_weight", Floats("labels", low=POSITIVE), optional=True),
    Field("cost_shift", "cost_shift", Floats("labels"), optional=True),
    Field("is_complement", "is_complement", Array(np.bool_, "labels"), optional=True),
    Field("bin_starts", "starts", Array(np.int64, None), get=lambda s: starts_of(_bins(s))),
    _bin_field("bin_lowest", LOWEST, Floats("bins")),
    _bin_field("bin_highest", HIGHEST, Floats("bins")),
    _bin_field("bin_negatives", NEGATIVES, Floats("bins", low=0.0)),
    _bin_field("bin_positives", POSITIVES, Floats("bins", low=0.0)),
)


def _present(parts: Parts) -> Parts:
    """Without the fields that a file lacks, so that they take their defaults."""
    return {name: part for name, part in parts.items() if part is not None}


def _calibrations(starts: np.ndarray, bins: Parts, **columns: Any) -> list[Calibration]:
    columns = _present(columns)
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


class _OwnRules:
    """A list of a label's position and its rule's parameters."""

    def write(self, value: dict[int, Rule], context: Context) -> Any:
        return Value().write([[label, vars(rule).copy()] for label, rule in value.items()], context)

    def read(self, node: Any, context: Context) -> dict[int, Rule]:
        position = Integer(0, context.sizes["labels"] - 1)
        try:
            pairs = Value().read(node, context)
            return {position.read(label, context): Rule(**rule) for label, rule in pairs}
        except (TypeError, ValueError) as error:
            raise Damaged("", "is not a list of labels and their rules") from error


MODEL_FIELDS = (
    Field("n_features", "n_features", Width()),
    Field("background", "background", _FittedBackground()),
    Field("feature_names", "feature_names", _FeatureNames("features"), optional=True),
    Field("labels/task", "labels.kind", Choice("binary", "multiclass", "multilabel")),
    Field("labels/classes", "labels.classes", Names(None)),
    Field("labels/rare_class", "labels.rare", Choice(0, 1)),
    Field("labels/predicts_sparse", "labels.is_sparse", Choice(False, True)),
    # The cuts are kept, since a later release may place the same rule's cut a little differently.
    Field("labels/cut", "cuts", Floats("labels")),
    Field("labels/names", "labels.columns", Names("labels"), optional=True),
    Field("labels/earlier_width", "labels.earlier_width", Integer(2), optional=True),
    Field("labels/own_rules", "own_rules", _OwnRules(), optional=True),
    Field("labels/saturation", "softmax.saturation", Number(0.0, 1.0), optional=True),
    Field("labels/least_dispersion", "softmax.least_dispersion", Number(0.0), optional=True),
    Field("labels/rates", "softmax.rates", Array(np.float64, "labels", "rates"), optional=True),
    Field("labels/dual_gap", "reports.dual_gap", Array(np.float64, "labels")),
    Field("labels/n_iter", "reports.n_iter", Array(np.int64, "labels")),
    *under("labels/", "calibrations.", *_CALIBRATION),
)


def build_model(
    n_features: int, labels: Parts, calibrations: Parts, reports: Parts, **rest: Any
) -> FittedModel[Any]:
    encoding = LabelEncoding(**labels)
    n_labels = len(rest["cuts"])
    is_binary = encoding.kind == "binary"
    fits = len(encoding) == n_labels and (not is_binary or len(encoding.classes) == 2)
    require(fits, "does not match the other fields", "labels/classes")
    is_named_rightly = encoding.columns is None or encoding.kind != "multiclass"
    require(is_named_rightly, "is not for competing classes", "labels/names")
    require(is_binary or encoding.rare, "is not 1", "labels/rare_class")
    is_straight = np.isinf(calibrations["knee"]).all()
    require(is_straight or encoding.kind != "multiclass", "is not infinite", "labels/knee")
    rates = rest["softmax"]["rates"]
    history = rest.get("history")
    require(rates is None or rates.shape[1] == 2, "does not have two columns", "labels/rates")
    if history is not None:
        fits = (len(history.members), len(history.c_multiples)) == (len(encoding.classes), n_labels)
        require(fits and history.rows.matrix.width == n_features, "is another model's", "history")
    return FittedModel(
        labels=encoding,
        calibrations=_calibrations(**calibrations),
        reports=Reports(**{"C": np.full(n_labels, np.nan)} | reports),
        softmax=Softmax(**_present(rest.pop("softmax"))),
        **_present(rest),
    )


# Linear classifiers


def _waiting_limit(model: FittedModel[Any]) -> L1Limit | None:
    return model.l1_max if isinstance(model.l1_max, L1Limit) and model.l1_max.is_slow else None


def _known_l1_max(state: Parts) -> float | None:
    value = state["model_"].l1_max
    return (None if value.is_slow else value.find()[0]) if isinstance(value, L1Limit) else value


class _Positives(Weighted):
    """What the ν form's `l1_max` is found from, as keywords of `L1Limit`."""

    def write(self, value: Any, context: Context) -> Any:
        positives = super().write(WeightedRows(value.rows, value.weights), context)
        return positives | {"nu": float(value.loss.nu)}

    def read(self, node: Any, context: Context) -> Any:
        positives = super().read(node, context)
        loss = NuHinge(read_field(node, "nu", Number(POSITIVE, 1.0), context))
        return {"rows": positives.rows.to_csr(), "weights": positives.weights, "loss": loss}


_LINEAR = under(
    "",
    "model_.",
    *MODEL_FIELDS,
    *under("weights/scaling/", "scorer.whitener.", *WHITENER_FIELDS),
    Field("weights/sparse", "scorer.sparse_part", Rows("labels", "slots")),
    Field("weights/along_factors", "scorer.factor_coef", Floats("labels", "factors")),
    Field("weights/offset", "scorer.offsets", Floats("labels")),
    Field("weights/along_mean", "scorer.mean_coef", Floats("labels")),
    Field("weights/factored", "scorer.factored", Array(np.bool_, "labels"), optional=True),
    Field("C", "reports.C", Array(np.float64, "labels")),
)
_MOMENT = _LINEAR + under(
    "",
    "model_.",
    Field("l1_max", "l1_max", Floats(low=0.0, high=np.inf), optional=True, get=_known_l1_max),
    Field(
        "positives",
        "positives",
        _Positives("slots"),
        get=lambda state: _waiting_limit(state["model_"]),
        optional=True,
        only="pickle",
    ),
)


_RARE_SVC = [
    Field("history", "model_.history", HISTORY_FIELDS, optional=True),
    Field("negatives", "model_.negatives", ListedNegatives(), optional=True, get=lambda _: None),
    Field("level", "model_.reports.level", Floats("labels", low=0.0, high=1.0)),
    Field("cv_results", "cv_results_", Value(), optional=True),
]
_SEARCH = [
    Field("best_params", "best_params_", Values()),
    Field("best_score", "best_score_", Array(np.float64)),
    Field("cv_results", "cv_results_", Value()),
]


def _linear(model_: Parts, **rest: Any) -> Parts:
    scorer = model_.pop("scorer")
    whitener = scorer["whitener"] = build_whitener(model_["background"], scorer["whitener"])
    scorer["sparse_part"] = scorer["sparse_part"].to_csr()
    if positives := model_.pop("positives", None):
        model_["l1_max"] = L1Limit(whitener=whitener, **positives)
    negatives = model_.pop("negatives", None)
    model = build_model(scorer=LinearScorer(**scorer), **model_)
    if negatives is not None:
        model = replace(model, history=with_listed_negatives(model, negatives))
    return {"model_": model, **_present(rest)}


def _search(**parts: Any) -> Parts:
    for name in ("nu", "ridge", "hard_negatives"):
        value = parts["best_params_"].get(name)
        require(isinstance(value, int | float), "is not a number", f"best_params/{name}")
    return _linear(**parts)


def as_stored(state: Parts, sample: bool | None = None) -> Parts:
    """An estimator's `vars`, less the raw rows that its file or pickle is not to hold.

    `sample` overrules its parameters. Unfitted, it keeps its given background, which a parallel
    search must send whole to its workers.
    """
    model = state.get("model_")
    given = state.get("background")
    is_declined = not sample if sample is not None else state.get("sample_size") == 0
    if not is_declined and (sample or model is None or state.get("keep_rows")):
        return state
    # Whoever did not ask for this is told when the sample is missed.
    strip = Background.without_sample if is_declined else Background.with_sample_left_out
    state = dict(state)
    if model is not None:
        state["model_"] = replace(
            model,
            background=strip(model.background),
            history=None,
            l1_max=_known_l1_max(state),
        )
    if isinstance(given, Background):
        is_shared = model is not None and given is model.background
        state["background"] = state["model_"].background if is_shared else strip(given)
    return state


def from_before_keep_rows(state: Parts) -> Parts:
    """What an estimator that was stored before `keep_rows` needs in its `vars`.

    It keeps whatever rows it has. Nor did it record which labels had labelled negatives: beside a
    given background they may have had none, and a label that was added shows by its coarser sample.
    """
    if (model := state.get("model_")) is None:
        return {"keep_rows": False}
    finest = min(
        (x.negative_observation_weight for x in model.calibrations if len(x.bins)), default=0.0
    )
    is_given = state.get("background") is not None
    calibrations = [
        replace(each, is_labelled=False)
        if len(each.bins) and (is_given or each.negative_observation_weight > 1.01 * finest)
        else each
        for each in model.calibrations
    ]
    return {
        "keep_rows": bool(model.background.sampled or _waiting_limit(model)),
        "model_": replace(model, calibrations=calibrations),
    }


MOMENT_FIELDS = Table(_linear, _MOMENT)
SEARCH_FIELDS = Table(_search, _MOMENT + _SEARCH)
SVC_FIELDS = Table(_linear, _LINEAR + _RARE_SVC)
