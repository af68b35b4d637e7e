"""`fit_kernel`: from a training set to a fitted model, on landmarks or in the exact form."""

from dataclasses import replace

from fastmoc.background.background import Background
from fastmoc.data.matrix import CsrRows
from fastmoc.kernels.exact import fit_exactly
from fastmoc.kernels.landmarks import fit_on_landmarks
from fastmoc.kernels.params import KernelParams
from fastmoc.kernels.scorer import Kernel, KernelScorer
from fastmoc.model.fitted import FittedModel
from fastmoc.prepare.short_texts import MOST_EMPTY_IN_SAMPLE, find_own_words
from fastmoc.prepare.training_set import TrainingSet


def fit_kernel(data: TrainingSet, params: KernelParams) -> FittedModel[KernelScorer]:
    background = data.background
    whitener = background.whitener(params.ridge)
    gamma = params.gamma
    if isinstance(gamma, str):
        gamma = 1 / (2 * background.effective_dimension(whitener) or 1.0)
    kernel = Kernel(params.kernel, float(gamma), int(params.degree), float(params.coef0))

    fit = fit_exactly if params.n_landmarks is None else fit_on_landmarks
    model = fit(_as_new_texts(data, params), whitener, kernel, params)
    return replace(model, background=background)


def _as_new_texts(data: TrainingSet, params: KernelParams) -> TrainingSet:
    """A kernel's margin does not follow a row's length, so short texts are corrected up front."""
    own_words = find_own_words(data.rows, data.background)
    if own_words is not None and isinstance(data.rows, CsrRows):
        data = replace(data, rows=own_words.as_new_texts(data.rows))
    if params.background is not None:
        data = replace(data, background=_with_new_texts(data.background))
    return data


def _with_new_texts(background: Background) -> Background:
    sample = background.sampled
    if sample is None or not isinstance(sample.rows, CsrRows):
        return background
    own_words = find_own_words(sample.rows, background, MOST_EMPTY_IN_SAMPLE)
    if own_words is None:
        return background
    return background.replace(sampled=replace(sample, rows=own_words.as_new_texts(sample.rows)))
