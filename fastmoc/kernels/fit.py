"""`fit_kernel`: from a training set to a fitted model, in either form."""

from dataclasses import dataclass

import numpy as np

from fastmoc.checks import check_number
from fastmoc.decision.thresholds import find_cuts
from fastmoc.errors import name_some, warn
from fastmoc.evidence.moment import effective_dimension
from fastmoc.kernels.basis import KERNELS, Kernel, KernelScorer
from fastmoc.kernels.data import KernelData
from fastmoc.kernels.exact import fit_exactly
from fastmoc.kernels.landmarks import MAX_LANDMARKS, fit_on_landmarks
from fastmoc.model.fitted import FittedModel, Reports
from fastmoc.solvers.solution import Outcome
from fastmoc.training.data import TrainingSet
from fastmoc.training.fit import OUTCOME_WARNINGS, warn_of_outcomes
from fastmoc.training.params import MomentParams
from fastmoc.training.ridge import warn_if_inflated

_EXACT_FORM_RANK = 16
_WARNINGS = OUTCOME_WARNINGS | {
    Outcome.MEAN_DIRECTION: (
        "For label {} the background's mean lies among the positives even in feature space, so "
        "the direction of their mean is used instead. Raise nu, gamma or n_landmarks."
    ),
    Outcome.CONSTANT: (
        "The positives of label {} have the background's mean in feature space, so its score is "
        "constant. Check the labels and gamma."
    ),
}


@dataclass(kw_only=True)
class KernelParams(MomentParams):
    """Those of `KernelMomentClassifier`."""

    kernel: str
    gamma: float | str
    degree: int
    coef0: float
    n_landmarks: int | None

    def __post_init__(self) -> None:
        if not (isinstance(self.kernel, str) and self.kernel in KERNELS):
            raise ValueError(
                f"kernel must be one of {name_some(KERNELS)}, not {self.kernel!r}. For a linear "
                "kernel, use MomentClassifier."
            )
        if not (isinstance(self.gamma, str) and self.gamma == "scale"):
            check_number("gamma (unless 'scale')", self.gamma, 0, ends="()")
        if self.n_landmarks is not None:
            check_number(
                "n_landmarks (unless None)", self.n_landmarks, 1, MAX_LANDMARKS, "[]", True
            )
        check_number("degree", self.degree, 1, whole=True)
        check_number("coef0", self.coef0, -np.inf, ends="()")
        if self.rank is None:
            self.rank = _EXACT_FORM_RANK if self.n_landmarks is None else 0
        super().__post_init__()


def fit_kernel(data: TrainingSet, params: KernelParams) -> FittedModel[KernelScorer]:
    background, labels = data.background, data.targets.labels
    sample = None if params.background is None else background.sampled
    whitener, gamma, seed = background.whitener(params.ridge), params.gamma, params.random_state
    warn_if_inflated(background, data.feature_names, params.ridge, warn)
    distinct = KernelData.of(data.rows, data.weights, data.targets, sample, whitener, seed)
    if isinstance(gamma, str):
        gamma = 1 / (2 * effective_dimension(whitener) or 1.0)
    kernel = Kernel(params.kernel, float(gamma), int(params.degree), float(params.coef0))
    if params.n_landmarks is None:
        fit = fit_exactly(distinct, background, kernel, params)
    elif len(distinct.reference):
        fit = fit_on_landmarks(distinct, whitener, kernel, params.n_landmarks, params)
    else:
        raise ValueError(
            "Landmarks need negative rows, and this background kept none. Pass negatives in "
            "X and y, build the background with a sample, or set n_landmarks=None."
        )
    calibrations = fit.calibrations
    if labels.kind == "multiclass":
        calibrations = [each.straightened() for each in calibrations]
    model = FittedModel(
        scorer=fit.model,
        labels=labels,
        calibrations=calibrations,
        cuts=find_cuts(calibrations, params.rule, labels.names, warn),
        reports=Reports(dual_gap=fit.gaps, n_iter=fit.n_iters, C=np.full(len(labels), np.nan)),
        background=background,
        feature_names=data.feature_names,
    )
    warn_of_outcomes(model, fit.outcomes, _WARNINGS, params, warn)
    return model
