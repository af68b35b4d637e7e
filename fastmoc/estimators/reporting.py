"""Warnings about labels that did not end as asked: one for each cause, naming the labels."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastmoc.estimators.base import name_some
from fastmoc.solvers.dual import Stopping
from fastmoc.solvers.solution import Outcome
from fastmoc.training.fit import Fitted
from fastmoc.training.targets import Scheme

UNLEARNT = {
    Outcome.NO_POSITIVES: "Label {} has no positives in training, and will never be predicted.",
    Outcome.NO_NEGATIVES: "Label {} has no negatives in training, and will always be predicted.",
}


def _outcome_message(outcome: Outcome, labels: str, fitted: Fitted) -> str:
    if outcome in UNLEARNT:
        return UNLEARNT[outcome].format(labels)
    if outcome is Outcome.MEAN_DIRECTION:
        return (
            f"For label {labels} the background's mean lies among the positives (inside their "
            "reduced hull), so the ν form has no margin. The direction of the positives' mean is "
            "used instead. Raise nu or set C; labels unrelated to X also do this."
        )
    if fitted.form.l1:
        limit = "" if len(fitted.outcomes) > 1 else f"={fitted.l1_max():.6g}"
        return (
            f"l1={fitted.form.l1:g} zeroes every weight of label {labels}, so its score is "
            f"constant. Use an l1 below l1_max_{limit}."
        )
    return (
        f"The positives of label {labels} have the same mean as the background, so its score is "
        "constant. Check the labels, or try KernelMomentClassifier."
    )


def warn_of_outcomes(fitted: Fitted, scheme: Scheme) -> None:
    for outcome in dict.fromkeys(fitted.outcomes):
        if outcome is not Outcome.SOLVED:
            labels = name_some(scheme.labels[[each is outcome for each in fitted.outcomes]])
            warnings.warn(_outcome_message(outcome, labels, fitted), stacklevel=3)
    warn_of_gaps(fitted.gaps, scheme, fitted.form.stopping)


def warn_of_gaps(gaps: np.ndarray, scheme: Scheme, stopping: Stopping) -> None:
    if len(labels := scheme.labels[np.flatnonzero(gaps > stopping.tol)]):
        warnings.warn(
            f"Label {name_some(labels)} did not converge in max_iter={stopping.max_iter} passes: "
            f"the duality gap is {gaps.max():.3g} of the objective, above tol={stopping.tol:g}. "
            "Raise max_iter, tol or ridge.",
            ConvergenceWarning,
            stacklevel=4,
        )
