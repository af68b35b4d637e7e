"""The labels that a model disagrees with most, when each row is scored without its own label."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmoc.compiled.scores import NEGATIVES
from fastmoc.data.errors import ignore, name_some, warn
from fastmoc.model.fitted import LinearModel, rows_per_batch
from fastmoc.model.history import mark
from fastmoc.model.quality import has_negatives, report
from fastmoc.prepare.params import MomentParams, SvcParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.training.calibrating import HeldOutMargins, row_margins
from fastmoc.training.loop import Watch, fit_linear

# A label is judged if it has this many positives, and its AUC beats chance by that many errors.
_LEAST_POSITIVES = 5
_LEAST_ERRORS = 3.0


class _Suspects(NamedTuple):
    """`doubt` is the log-odds of a mistake, but for a constant. `labels` are positions."""

    doubt: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    given: np.ndarray
    probabilities: np.ndarray

    def worst(self, n: int) -> "_Suspects":
        order = np.lexsort((self.labels, self.rows, -self.doubt))[:n]
        return _Suspects(*(each[order] for each in self))

    def joined(self, other: "_Suspects") -> "_Suspects":
        return _Suspects(*map(np.append, self, other))


def _can_judge(model: LinearModel) -> np.ndarray:
    """Warns of the labels that are too rare, or that rank no better than chance."""
    figures = report(model)
    sizes = np.array([x.n_positives if has_negatives(x) else 0.0 for x in model.calibrations])
    is_common = sizes > _LEAST_POSITIVES - 0.5
    others = np.array(
        [
            x.bins[:, NEGATIVES].sum() / (x.negative_observation_weight or 1)
            for x in model.calibrations
        ]
    )
    error = np.sqrt((1 / sizes.clip(min=1) + 1 / others.clip(min=1)) / 12)
    is_learnt = figures["auc"] > 0.5 + _LEAST_ERRORS * error
    causes = {
        f"has under {_LEAST_POSITIVES} positives, or no labelled negatives": ~is_common,
        "ranks its held-out rows no better than chance": is_common & ~is_learnt,
    }
    said = [
        f"Label {name_some(figures['label'][x])} {why}." for why, x in causes.items() if x.any()
    ]
    if said:
        warn(UserWarning(f"{' '.join(said)} Such a label cannot be judged, so it has no suspects."))
    return is_common & is_learnt


def _of_labels(
    data: TrainingSet, model: LinearModel, held_out: HeldOutMargins, is_judged: np.ndarray
) -> Iterator[_Suspects]:
    """Mistakes are taken to be as many each way, so a rare label is seldom given by mistake."""
    classes = model.labels.label_classes
    for label, margins in enumerate(model.margins_by_label(data.rows)):
        if not is_judged[label]:
            continue
        held_out.correct(label, margins)
        calibration = model.calibrations[label]
        has = mark([data.targets.labelling.members[classes[label]]], len(margins))
        base = np.log(calibration.prior / (1 - calibration.prior))
        odds = calibration.log_odds(margins)
        # A row is a suspect past the midpoint between even odds and those of the average row.
        rows = np.flatnonzero((has != (odds > base / 2)) & (data.plain_weights > 0))
        has = has[rows]
        odds = odds[rows]
        doubt = np.where(has, min(base, 0) - odds, odds - max(base, 0))
        probabilities = calibration.probabilities(margins[rows])
        yield _Suspects(doubt, rows, np.full(len(rows), label), has.astype(int), probabilities)


def _of_classes(
    data: TrainingSet, model: LinearModel, held_out: HeldOutMargins, is_judged: np.ndarray
) -> Iterator[_Suspects]:
    """A row is a suspect if another class is likelier than its own."""
    codes = data.targets.class_codes(len(data.rows))
    size = rows_per_batch(len(is_judged))
    for start in range(0, len(codes), size):
        margins = model.scorer.margins(data.rows.slice(start, start + size))
        for label, column in enumerate(margins.T):
            held_out.correct(label, column, start)
        probabilities = model.probabilities(margins)
        given = codes[start : start + size]
        best = probabilities.argmax(axis=1)
        counted = data.plain_weights[start : start + size] > 0
        rows = np.flatnonzero((best != given) & is_judged[best] & is_judged[given] & counted)
        other = probabilities[rows, best[rows]]
        own = probabilities[rows, given[rows]]
        doubt = np.log(other) - np.log(own.clip(min=1e-300))
        yield _Suspects(doubt, start + rows, best[rows], given[rows], other)


def find_errors(
    data: TrainingSet, params: MomentParams | SvcParams, c_multiples: np.ndarray | None, n: int
) -> dict[str, np.ndarray]:
    """Fit the data, which must be in memory, and list up to `n` suspects."""
    held_out = HeldOutMargins({})
    model = fit_linear(
        data,
        params,
        c_multiples=c_multiples,
        watch=Watch(row_margins, held_out.of_label),
        warn=ignore,
    )
    labels = model.labels
    nothing = np.zeros(0, np.int64)
    find = _of_classes if labels.kind == "multiclass" else _of_labels
    found = _Suspects(np.zeros(0), nothing, nothing, nothing, np.zeros(0))
    for more in find(data, model, held_out, _can_judge(model)):
        found = found.joined(more).worst(n)
    names = labels.names[found.labels]
    given = found.given
    suggested = 1 - given
    if labels.kind != "multilabel":
        codes = given if labels.rare else 1 - given
        given = labels.classes[codes]
        suggested = labels.classes[1 - codes] if labels.kind == "binary" else names
    return {
        "row": found.rows,
        "label": names,
        "given": given,
        "suggested": suggested,
        "probability": found.probabilities,
    }
