"""A fitted label's margins as they would be on new rows, and their calibration."""

from dataclasses import replace

import numpy as np

from fastmoc.decision.calibration import (
    Calibration,
    Scored,
    assumed_negatives,
    held_out,
    make_calibration,
)
from fastmoc.training.trainer import LabelFit, Trainer


def calibrate_label(
    trainer: Trainer, fit: LabelFit, margins: np.ndarray, prior: float | None
) -> Calibration:
    """`margins` are those of the reference's rows, and are overwritten."""
    label, solution, reference = fit.label, fit.solution, trainer.reference
    n_positives = len(label.rows)
    if n_positives == 0:
        return Calibration.unlearnt(always=False)
    unseen = held_out(solution.margins[:n_positives], solution.self_margins[:n_positives])
    positives = Scored.of(unseen, label.weights)
    is_sample = reference is not None and reference.sample is not None
    if reference is None or (is_sample and len(label.members) == len(margins)):
        negatives = assumed_negatives(solution.variance, trainer.data.background.n_samples)
        calibration = make_calibration(negatives, positives, prior)
        return replace(calibration, mean=0.0, variance=solution.variance)
    # A mined row helped to push itself down, and would flatter the thresholds.
    margins[fit.mined] -= solution.self_margins[fit.places]
    negatives = Scored.of(margins, reference.weights)
    negatives = replace(negatives, min_weight=negatives.min_weight * trainer.data.thinning)
    return make_calibration(negatives, positives, prior, may_hide_positives=is_sample)
