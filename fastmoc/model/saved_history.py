"""The saved fields of a `History`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmoc.data.matrix import WeightedRows
from fastmoc.model.fitted import FittedModel
from fastmoc.model.history import NO_POSITIONS, Check, History, KeptRows
from fastmoc.records.fields import (
    POSITIVE,
    Array,
    Choice,
    Context,
    Field,
    Floats,
    Indices,
    Integer,
    Number,
    Parts,
    Rows,
    Table,
    Value,
    Weighted,
    Width,
    read_field,
    require,
    split,
    starts_of,
)


def _list_fields(
    positions: str, starts: str, name: str, get: Callable[[Any], Any], optional: bool = False
) -> list[Field]:
    """Lists of rows, end to end under one key, and where each starts under another."""

    def join(owner: Any) -> np.ndarray:
        return np.concatenate(get(owner))

    def find_starts(owner: Any) -> np.ndarray:
        return starts_of(get(owner))

    return [
        Field(positions, f"{name}.positions", Indices("rows"), get=join, optional=optional),
        Field(starts, f"{name}.starts", Array(np.int64, None), get=find_starts, optional=optional),
    ]


def _members(parts: Parts) -> list[np.ndarray]:
    members = split(parts["positions"].astype(np.int64), parts["starts"], "class_starts")
    require(all((np.diff(each) > 0).all() for each in members), "does not rise", "positions")
    return members


_LABELLED_ROWS = [
    Field("n_features", "width", Width(), get=lambda x: x.rows.matrix.width),
    Field("rows", "rows.matrix", Rows("rows", "features")),
    Field("weights", "rows.weights", Floats("rows", low=POSITIVE)),
    Field("multiplicity", "rows.multiplicity", Floats("rows", low=0.0)),
    *_list_fields("positions", "class_starts", "members", lambda x: x.members),
]


def _check(width: int, rows: Parts, members: Parts, is_named: np.ndarray) -> Check:
    lists = _members(members)
    require(len(lists) == len(is_named), "lacks a class", "is_named")
    return Check(rows=KeptRows.of(**rows), members=lists, is_named=is_named)


_CHECK = Table(_check, [*_LABELLED_ROWS, Field("is_named", "is_named", Array(np.bool_, None))])


class _Checks:
    """A record of them, under their positions from the earliest on."""

    def write(self, value: tuple[Check, ...], context: Context) -> Any:
        return {str(i): _CHECK.write(check, context) for i, check in enumerate(value)}

    def read(self, node: Any, context: Context) -> tuple[Check, ...]:
        require(isinstance(node, dict), "is not a record")
        return tuple(read_field(node, str(i), _CHECK, context) for i in range(len(node)))


def _history(width: int, rows: Parts, members: Parts, negatives: Parts, **rest: Any) -> History:
    n_labels = len(rest["c_multiples"])
    listed = [NO_POSITIONS] * n_labels
    if negatives["positions"] is not None and negatives["starts"] is not None:
        positions = negatives["positions"].astype(np.int64)
        listed = split(positions, negatives["starts"], "negative_starts")
    require(len(listed) == n_labels, "lacks a label", "negative_starts")
    require(isinstance(rest["settings"], str | None), "is not text", "settings")
    present = {name: part for name, part in rest.items() if part is not None}
    history = History(
        rows=KeptRows.of(**rows), members=_members(members), negatives=listed, **present
    )
    for check in history.checks:
        fits = check.rows.matrix.width == width and len(check.members) == len(history.members)
        require(fits, "is another model's", "checks")
    return history


HISTORY_FIELDS = Table(
    _history,
    [
        *_LABELLED_ROWS,
        Field("is_alarm", "rows.is_alarm", Array(np.bool_, "rows")),
        Field("is_picked", "rows.is_picked", Array(np.bool_, "rows"), optional=True),
        Field("is_summarised", "rows.is_summarised", Array(np.bool_, "rows")),
        Field("stretches", "rows.norm_ratios", Floats("rows", low=POSITIVE)),
        Field("groups", "rows.groups", Array(np.int64, "rows")),
        *_list_fields("negatives", "negative_starts", "negatives", lambda x: x.negatives, True),
        Field("objectives", "gap_scales", Floats("labels", low=0.0)),
        Field("factors", "c_multiples", Floats("labels", low=POSITIVE)),
        Field("is_whole", "is_whole", Choice(False, True), optional=True),
        Field("settings", "settings", Value(), optional=True),
        Field("n_pending", "n_pending", Integer(0)),
        Field("n_uncounted", "n_uncounted", Number()),
        Field("is_recalibrated", "is_recalibrated", Choice(False, True)),
        Field("checks", "checks", _Checks(), optional=True),
    ],
)


class _Negatives(NamedTuple):
    rows: WeightedRows
    of_labels: list[np.ndarray]


class ListedNegatives:
    """Each label's hard negatives, which earlier files hold apart from the history."""

    def write(self, value: Any, context: Context) -> Any:
        raise NotImplementedError("They are written as part of the history.")

    def read(self, node: Any, context: Context) -> _Negatives:
        rows = Weighted("features").read(node, context)
        context.match("negatives", len(rows))
        positions = read_field(node, "positions", Indices("negatives"), context).astype(np.int64)
        starts = read_field(node, "label_starts", Array(np.int64, None), context)
        context.match("labels", len(starts) - 1)
        return _Negatives(rows, split(positions, starts, "label_starts"))


def with_listed_negatives(model: FittedModel[Any], negatives: _Negatives) -> History:
    """The model's history, with the negatives that its file held apart."""
    # Their weights had the class weights in them.
    weights = negatives.rows.weights.copy()
    for rows, calibration in zip(negatives.of_labels, model.calibrations, strict=True):
        weights[rows] = negatives.rows.weights[rows] / calibration.negative_weight
    history = model.history
    if history is None:
        listed = WeightedRows(negatives.rows.rows, weights)
        return History.of_negatives(listed, negatives.of_labels, len(model.labels.classes))
    lists = [len(history.rows) + each for each in negatives.of_labels]
    added = KeptRows.of(negatives.rows.rows, weights / history.scale, multiplicity=0.0)
    return replace(history.with_rows(added), negatives=lists)
