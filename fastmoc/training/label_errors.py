"""The labels that a model disagrees with most, when each row is scored without its own label."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmoc.compiled.scores import NEGATIVES
from fastmoc.data.errors import ignore, name_some, warn
from fastmoc.model.fitted import LinearModel
from fastmoc.model.quality import has_negatives, report
from fastmoc.prepare.params import MomentParams, SvcParams
from fastmoc.prepare.targets import class_codes
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.training.held_out import HeldOut
from fastmoc.training.loop import fit_linear
from fastmoc.training.trainer import LabelFit, Trainer

# A label is judged if it has this many positives, and its AUC beats chance by that many errors.
_LEAST_POSITIVES = 5
_LEAST_ERRORS = 3.0
_SCORES_PER_BATCH = 2**21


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


class _HeldOutMargins:
    """Those of each label's positives, and of the negatives that may have shaped it."""

    def __init__(self) -> None:
        self.of_label: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, trainer: Trainer, fit: LabelFit, held_out: HeldOut) -> None:
        label = fit.label
        margins = held_out.negatives.margins
        is_high = np.arange(len(margins)) < len(fit.kept)
        is_high |= margins > np.quantile(held_out.positives.margins, 0.1)
        rows = np.append(held_out.rows[is_high], label.members)
        margins = np.append(margins[is_high], held_out.positives.margins[label.places])
        order = rows.argsort()
        sign = -1 if held_out.calibration.is_complement else 1
        self.of_label[label.number] = rows[order], sign * margins[order]

    def correct(self, label: int, margins: np.ndarray, start: int = 0) -> None:
        """Put them in place of the fitted margins of the rows from `start` on."""
        if label in self.of_label:
            rows, held_out = self.of_label[label]
            span = slice(*rows.searchsorted([start, start + len(margins)]))
            margins[rows[span] - start] = held_out[span]


def _can_judge(model: LinearModel) -> np.ndarray:
    """Warns of the labels that are too rare, or that rank no better than chance."""
    figures = report(model)
    sizes = np.array([x.n_positives if has_negatives(x) else 0.0 for x in model.calibrations])
    is_common = sizes > _LEAST_POSITIVES - 0.5
    others = np.array(
        [x.bins[:, NEGATIVES].sum() / (x.negative_resolution or 1) for x in model.calibrations]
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
    data: TrainingSet, model: LinearModel, held_out: _HeldOutMargins, is_judged: np.ndarray
) -> Iterator[_Suspects]:
    """Mistakes are taken to be as many each way, so a rare label is seldom given by mistake."""
    for label, margins in enumerate(model.margins_by_label(data.rows)):
        if not is_judged[label]:
            continue
        held_out.correct(label, margins)
        calibration = model.calibrations[label]
        has = np.zeros(len(margins), bool)
        has[data.targets.members[label]] = True
        has ^= calibration.is_complement
        base = np.log(calibration.prior / (1 - calibration.prior))
        odds = calibration.log_odds(margins)
        # A row is a suspect past the midpoint between even odds and those of the average row.
        rows = np.flatnonzero((has != (odds > base / 2)) & (data.plain_weights > 0))
        has = has[rows]
        odds = odds[rows]
        doubt = np.where(has, min(base, 0) - odds, odds - max(base, 0))
        probabilities = calibration.probabilities(margins[rows])
        yield _Suspects(doubt, rows, np.full(len(rows), label), has * 1, probabilities)


def _of_classes(
    data: TrainingSet, model: LinearModel, held_out: _HeldOutMargins, is_judged: np.ndarray
) -> Iterator[_Suspects]:
    """A row is a suspect if another class is likelier than its own."""
    codes = class_codes(data.targets, len(data.rows))
    size = max(_SCORES_PER_BATCH // len(is_judged), 1)
    for start in range(0, len(codes), size):
        margins = model.scorer.margins(data.rows.slice(start, start + size))
        for label, column in enumerate(margins.T):
            held_out.correct(label, column, start)
        probabilities = model.probabilities(margins)
        given = codes[start : start + size]
        best = probabilities.argmax(axis=1)
        counted = data.plain_weights[start : start + size] > 0
        rows = np.flatnonzero((best != given) & is_judged[best] & is_judged[given] & counted)
        other, own = (probabilities[rows, each[rows]] for each in (best, given))
        doubt = np.log(other) - np.log(own.clip(min=1e-300))
        yield _Suspects(doubt, start + rows, best[rows], given[rows], other)


def find_errors(
    data: TrainingSet, params: MomentParams | SvcParams, factors: np.ndarray | None, n: int
) -> dict[str, np.ndarray]:
    """Fit the data, which must be in memory, and list up to `n` suspects."""
    held_out = _HeldOutMargins()
    model = fit_linear(data, params, factors=factors, watch=held_out.add, warn=ignore)
    labels = model.labels
    nothing = np.zeros(0, np.int64)
    find = _of_classes if labels.kind == "multiclass" else _of_labels
    found = _Suspects(np.zeros(0), nothing, nothing, nothing, np.zeros(0))
    for more in find(data, model, held_out, _can_judge(model)):
        found = found.joined(more).worst(n)
    names = labels.names[found.labels]
    given = found.given
    if labels.kind != "multilabel":
        given = labels.classes[given if labels.rare else 1 - given]
    return {"row": found.rows, "label": names, "given": given, "probability": found.probabilities}
