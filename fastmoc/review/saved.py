"""A review's file, which several readers may share."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmoc.data.errors import name_some
from fastmoc.data.matrix import Matrix
from fastmoc.records.archive import Path, read_object, write_object
from fastmoc.records.atomic import is_replaced, locked
from fastmoc.records.fields import Array, Field, Indices, Rows, Table, Width, require
from fastmoc.records.header import kind_of
from fastmoc.review.answers import Answers

# Checksums that differ by less than this share of the largest one differ only by rounding.
_CHECKSUM_TOL = 1e-6


@dataclass(frozen=True)
class SavedReview:
    """`width` and `checksums` stand for the pool, of which a file holds no row."""

    width: int
    checksums: np.ndarray
    answers: Answers
    query: Matrix | None = None

    @classmethod
    def of(cls, pool: Matrix, answers: Answers, query: Matrix | None) -> "SavedReview":
        # Unlike a hash, this sum survives rounding and a change of format.
        columns, rows = pool.compact()
        column_weights = 1 + columns * np.sqrt(2) % 1
        return cls(pool.width, rows.times(column_weights), answers, query)

    def how_pool_differs(self, other: "SavedReview") -> str:
        """How the other's pool differs from this one, or nothing if it does not."""
        shape = (len(other.checksums), other.width)
        expected = (len(self.checksums), self.width)
        if shape != expected:
            return f"X has shape {shape}, not {expected}"
        gaps = np.abs(other.checksums - self.checksums)
        differing = np.flatnonzero(gaps > _CHECKSUM_TOL * np.abs(self.checksums).max())
        return f"row {name_some(differing)} differs" if len(differing) else ""


def restore_answers(
    rows: np.ndarray, labels: np.ndarray, is_known: np.ndarray | None = None, **rest: Any
) -> Answers:
    """From a file or a pickle. Earlier ones mark the answers that are no draws with `is_known`."""
    require(len(np.unique(rows)) == len(rows), "repeats a row", "rows")
    require(len(labels) == len(rows), "does not have one for each row", "labels")
    if is_known is not None:
        rest = {"draws": rows[~is_known]}
    numbers = {name: each.astype(np.int64) for name, each in rest.items() if each is not None}
    answers = Answers(rows.astype(np.int64), labels, **numbers)
    done = np.concatenate([answers.rows, answers.skipped])
    require(len(np.unique(done)) == len(done), "repeats a row", "skipped")
    n_draws = len(np.intersect1d(answers.draws, done))
    require(n_draws == len(answers.draws), "has a row that was not read or skipped", "draws")
    return answers


_FIELDS = Table(
    lambda answers, **rest: SavedReview(answers=restore_answers(**answers), **rest),
    [
        Field("n_features", "width", Width()),
        Field("checksums", "checksums", Array(np.float64, "rows")),
        Field("rows", "answers.rows", Indices("rows")),
        Field("labels", "answers.labels", Array(np.bool_, "answers")),
        Field("draws", "answers.draws", Indices("rows"), optional=True),
        Field("skipped", "answers.skipped", Indices("rows"), optional=True),
        Field("offered", "answers.offered", Indices("rows"), optional=True),
        Field(
            "known",
            "answers.is_known",
            Array(np.bool_, "answers"),
            optional=True,
            get=lambda _: None,
        ),
        Field("query", "query", Rows(None, "features"), optional=True),
    ],
)


def read_review(path: Path) -> SavedReview:
    return read_object(path, "Review", _FIELDS)


def _with_answers_in(path: str, review: SavedReview, common: Answers | None) -> Answers:
    """The review's answers and those of the file, which held `common` when it was last seen."""
    stored = read_review(path)
    own = review.answers
    if common is not None:
        is_continued = np.isin(common.rows, stored.answers.rows).all()
        if is_continued and not stored.how_pool_differs(review):
            return own.merged_into(stored.answers, common)
    lost = stored.answers.changed_since(own)
    if len(lost):
        raise ValueError(
            f"{path} holds another review, and saving would erase {len(lost):,} of its answers. "
            "Resume that one with Review.load, save to another file, or delete this one first."
        )
    return own


def write_review(review: SavedReview, path: Path, common: Answers | None) -> Answers:
    """Save, with the answers that others have saved since `common`, and return them all."""
    path = os.fspath(path)
    if os.path.exists(path) and not is_replaced(path):
        write_object(review, path, "Review", _FIELDS)
        return review.answers
    with locked(path):
        if os.path.exists(path) and kind_of(path) == "Review":
            review = replace(review, answers=_with_answers_in(path, review, common))
        write_object(review, path, "Review", _FIELDS)
    return review.answers
