"""More columns for a fitted model, as when its vocabulary has grown. No score changes."""

from dataclasses import replace

from fastmoc.background.background import Background
from fastmoc.data.matrix import Matrix
from fastmoc.model.fitted import LinearModel
from fastmoc.model.history import KeptRows


def _wider(rows: Matrix, width: int) -> Matrix:
    return replace(rows.to_csr(), width=width)


def _wider_kept(rows: KeptRows, width: int) -> KeptRows:
    return replace(rows, matrix=_wider(rows.matrix, width))


def widen_background(background: Background, width: int) -> Background:
    """The new columns get no slots, like any that its rows never used."""
    if width == background.n_features:
        return background
    moments = replace(background.moments, columns=background.moments.columns.widened(width))
    sample = background.sampled
    if sample is not None:
        sample = replace(sample, rows=_wider(sample.rows, width))
    return background.replace(moments=moments, sampled=sample, feature_names=None)


def widen_model(model: LinearModel, width: int) -> LinearModel:
    if width == model.n_features:
        return model
    whitener = model.scorer.whitener
    whitener = replace(whitener, columns=whitener.columns.widened(width))
    history = model.history
    if history is not None:
        checks = (replace(each, rows=_wider_kept(each.rows, width)) for each in history.checks)
        history = replace(history, rows=_wider_kept(history.rows, width), checks=tuple(checks))
    return replace(
        model,
        scorer=replace(model.scorer, whitener=whitener),
        background=widen_background(model.background, width),
        history=history,
        feature_names=None,
    )
