"""`Review`: rank a pool, learn from a reader's answers, and test whether to stop."""

import os
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import hypergeom

from fastmoc.background.background import Background
from fastmoc.compiled import read_only
from fastmoc.data.checks import as_rows, check_flag, check_number, column_names
from fastmoc.data.errors import name_some
from fastmoc.data.matrix import CsrRows, DenseRows, Matrix, stack
from fastmoc.estimators.svc import RareSVC
from fastmoc.records.archive import read_object, write_object
from fastmoc.records.fields import Array, Field, Indices, Rows, Table, Width, require
from fastmoc.solver.whitened import Whitened
from fastmoc.training.params import SvcParams
from fastmoc.training.svc import svc_problem

# These needed the least reading to reach 95% recall; docs/review.md says on what. A ridge that
# grows with the pool whitens a large pool no harder than a small one.
_C, _LEVEL, _RIDGE_PER_ROW, _NEGATIVES_SHARE = 3.0, 0.0, 0.006, 0.15
# `next` and `model` solve by different paths, and agree on close rows only at a tight tolerance.
_TOL = 1e-7
# Checksums that differ by less than this share of the largest one differ only by rounding.
_CHECKSUM_TOL = 1e-6


@dataclass(frozen=True)
class RecallTest:
    """The null hypothesis is that less than `recall` of the positives have been read.

    This is the hypergeometric test of Callaghan and Müller-Hansen (Systematic Reviews, 2020).
    `labels` are the answers in the order of reading. Those with `is_known` came from outside the
    review, so they count as found but say nothing about the unread rows.
    """

    labels: np.ndarray
    is_known: np.ndarray
    n_rows: int
    recall: float

    @property
    def _n_unread(self) -> int:
        return self.n_rows - len(self.labels)

    @property
    def _n_missed(self) -> int:
        """The fewest unread positives with which recall is too low."""
        n_found = int(self.labels.sum())
        return int(n_found / self.recall + 1e-9) + 1 - n_found

    def _tails(self) -> np.ndarray:
        """The hypergeometric's arguments, with a column for each tail of the review.

        A tail counts as a random draw from itself and the unread rows. Of the tails with the same
        number of positives, only the longest is listed, since it is the least likely.
        """
        latest_first = self.labels[~self.is_known][::-1]
        drawn = np.append(np.flatnonzero(latest_first), len(latest_first))
        found = np.arange(len(drawn))
        tails = np.array([found, self._n_unread + drawn, self._n_missed + found, drawn])
        return tails[:, drawn > 0]

    def p_value(self) -> float:
        """The least probability, over the tails, of drawing so few positives."""
        if self._n_missed > self._n_unread:
            return 0.0
        return float(hypergeom.cdf(*self._tails()).min(initial=1.0))

    def rejects(self, significance: float) -> bool:
        """Whether `p_value` is at most that. Two bounds spare most tails the slow exact sum."""
        if self._n_missed > self._n_unread:
            return True
        tails = found, n_total, n_positives, drawn = self._tails()
        may_reject = hypergeom.logpmf(*tails) <= np.log(significance) + 1e-6
        if significance < 0.5:  # The median is less than one above the mean.
            may_reject &= found < drawn * n_positives / n_total + 1
        return any(hypergeom.cdf(*tail) <= significance for tail in tails[:, may_reject].T)

    def first_rejection(self, significance: float) -> int | None:
        """The fewest of the answers with which the test `rejects`, if it ever does."""

        def rejects_after(n: int) -> bool:
            earlier = replace(self, labels=self.labels[:n], is_known=self.is_known[:n])
            return earlier.rejects(significance)

        # Between two positives the p-value only falls, so look at the end of each such run.
        start = 1
        for end in [*np.flatnonzero(self.labels).tolist(), len(self.labels)]:
            if end >= start and rejects_after(end):
                return bisect_left(range(end), True, start, key=rejects_after)
            start = end + 1
        return None


def _as_row_numbers(rows: ArrayLike, n_rows: int) -> np.ndarray:
    numbers = np.atleast_1d(rows)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise ValueError(
            f"rows must be a list of row numbers, not {numbers.dtype} values of shape "
            f"{numbers.shape}. For a boolean mask, pass np.flatnonzero(mask)."
        )
    if len(outside := numbers[(numbers < 0) | (numbers >= n_rows)]):
        raise ValueError(
            f"Row {name_some(outside)} is out of range: the pool's rows are numbered from 0 to "
            f"{n_rows - 1}. Nothing was recorded."
        )
    return numbers.astype(np.int64)


def _as_answers(labels: ArrayLike, n_answers: int) -> np.ndarray:
    answers = np.asarray(labels, dtype=object)
    if answers.shape not in ((), (n_answers,)):
        raise ValueError(
            f"labels has shape {answers.shape}, and there are {n_answers} rows. Give a label for "
            "each row, or one for all of them."
        )
    kinds = int | float | np.bool_ | np.number
    if unknown := [a for a in answers.flat if not (isinstance(a, kinds) and a in (0, 1))]:
        raise ValueError(
            f"Unknown label {name_some(unknown)}. Use True or 1 for a relevant row and False or 0 "
            "for any other, and leave out the rows that you have not judged. Nothing was recorded."
        )
    return np.broadcast_to(answers.astype(bool), n_answers)


def _significance(confidence: float) -> float:
    check_number("confidence", confidence, 0, 1, "()")
    return 1 - confidence


def _checksums(pool: Matrix) -> np.ndarray:
    """A number for each row. Unlike a hash, it survives rounding and a change of format."""
    columns, rows = pool.compact()
    return rows.times(1 + columns * np.sqrt(2) % 1)


def _as_plain(rows: Matrix | None) -> Any:
    if rows is None:
        return None
    return rows.data if isinstance(rows, DenseRows) else rows.to_scipy()


def _checked_answers(**saved: Any) -> dict[str, Any]:
    rows = saved["rows"]
    require(len(np.unique(rows)) == len(rows), "repeats a row", "rows")
    require(len(saved["labels"]) == len(rows), "does not have one for each row", "labels")
    return saved


_FILE = Table(
    _checked_answers,
    [
        Field("n_features", "width", Width()),
        Field("checksums", "checksums", Array(np.float64, "rows")),
        Field("rows", "rows", Indices("rows")),
        Field("labels", "labels", Array(np.bool_, "answers")),
        Field("known", "is_known", Array(np.bool_, "answers")),
        Field("query", "query", Rows(None, "features"), optional=True),
    ],
)


class Review:
    """Find the relevant rows of a pool while reading as few of its rows as possible.

    Ask for the `next` rows, read them, `record` which were relevant, and repeat until you
    `can_stop`. The ranking is that of a `RareSVC` on the rows read so far, with the whole pool as
    its background.

    Parameters
    ----------
    X : sparse matrix, array or data frame of shape (n_rows, n_features)
        The pool. The review may keep it without a copy, so do not change it afterwards.
    query : sparse matrix, array or data frame of shape (n_queries, n_features), default=None
        Examples of what you seek that are not in the pool, such as a description in a few words.
        The model takes them as relevant, but they do not count as found. Without any, start by
        recording a relevant row.

    Attributes
    ----------
    rows : ndarray of shape (n_read,)
        The numbers of the rows that have been read, in the order of reading.
    labels : ndarray of shape (n_read,)
        Whether each of them is relevant.
    n_rows : int
        The number of rows in the pool.
    model : RareSVC
        The classifier so far.

    Examples
    --------
    >>> from fastmoc import Review
    >>> from fastmoc.datasets import make_corpus
    >>> X, y = make_corpus(2000, 5000, prior=0.05)  # y stands for the reader.
    >>> review = Review(X)
    >>> review.record(y.argmax(), True)
    >>> while not review.can_stop(recall=0.9):
    ...     rows = review.next(20)
    ...     review.record(rows, y[rows])
    >>> print(review.labels.sum() >= 0.9 * y.sum(), len(review.rows) < review.n_rows)
    True True
    """

    __module__ = "fastmoc"  # Pickles name the public place.

    def __init__(self, X: Any, *, query: Any = None) -> None:
        self._begin(as_rows(X), column_names(X), query)

    def _begin(self, pool: Matrix, names: Any, query: Any) -> None:
        self._pool = pool
        self._background = Background.from_data(_as_plain(pool), feature_names=names)
        self._whitener = self._background.whitener(_RIDGE_PER_ROW * len(pool))
        self._query = None if query is None else self._checked_query(query)
        if self._query is not None:
            self._whitener = self._whitener.including(self._query.used_columns)
        self._pool_by_slot = pool.select(self._whitener.columns)
        self._set_answers(np.zeros(0, np.int64), np.zeros(0, bool), np.zeros(0, bool))

    def _checked_query(self, query: Any) -> Matrix:
        if isinstance(query, str):
            raise ValueError("query is text. Pass vectorizer.transform([query]) instead.")
        rows = as_rows(query, "query")
        self._background.check_matches("query", rows.width, column_names(query))
        moments = self._background.moments
        if isinstance(rows, CsrRows) and not rows.select(moments.columns).times(moments.mean).any():
            raise ValueError(
                "query has no feature in common with the pool, as happens when none of its words "
                "occur there. Use other words."
            )
        return rows

    def _set_answers(self, rows: np.ndarray, labels: np.ndarray, is_known: np.ndarray) -> None:
        self._rows, self._labels, self._is_known = read_only(rows), read_only(labels), is_known
        self._scores: np.ndarray | None = None
        self._model: RareSVC | None = None

    def __repr__(self) -> str:
        return (
            f"<Review: {len(self._rows):,} of {self.n_rows:,} rows read, "
            f"{self._labels.sum():,} relevant>"
        )

    @property
    def rows(self) -> np.ndarray:
        """The numbers of the rows that have been read, in the order of reading."""
        return self._rows

    @property
    def labels(self) -> np.ndarray:
        """Whether each of `rows` is relevant."""
        return self._labels

    @property
    def n_rows(self) -> int:
        """The number of rows in the pool."""
        return len(self._pool)

    def record(self, rows: ArrayLike, labels: ArrayLike, *, known: bool = False) -> None:
        """Record answers, in the order in which the rows were read.

        Recording a row again corrects its answer, and keeps its place in the order.

        Parameters
        ----------
        rows : int or array-like of shape (n,)
            Row numbers in the pool, from zero.
        labels : bool or array-like of shape (n,)
            True or 1 for a relevant row, and False or 0 for any other.
        known : bool, default=False
            Whether these answers come from outside this review, such as from an earlier pool or
            a search by keyword. They train the model and count as found, but the stopping test
            draws no conclusion from them about the unread rows.
        """
        check_flag("known", known)
        numbers = _as_row_numbers(rows, self.n_rows)
        answers = np.concatenate([self._labels, _as_answers(labels, len(numbers))])
        is_known = np.concatenate([self._is_known, np.full(len(numbers), known)])
        numbers = np.concatenate([self._rows, numbers])
        first = np.unique(numbers, return_index=True)[1]
        last = len(numbers) - 1 - np.unique(numbers[::-1], return_index=True)[1]
        first, last = np.sort(first), last[first.argsort()]
        self._set_answers(numbers[first], answers[last], is_known[first])

    def _require_a_positive(self) -> None:
        if self._query is None and not self._labels.any():
            raise ValueError(
                "The review has no relevant row yet, so it has nothing to look for. Record one "
                "with record(row, True), or start from Review(X, query=...)."
            )

    def _training_rows(self) -> tuple[Matrix, Matrix, float]:
        """The positives, the negatives, and the weight of a negative.

        Together the negatives weigh a small share of what the positives do. They were read because
        they look relevant, so at full weight they would cancel the words of the topic.
        """
        self._require_a_positive()
        positives = self._pool.take(self._rows[self._labels])
        negatives = self._pool.take(self._rows[~self._labels])
        if self._query is not None:
            positives = stack([self._query, positives])
        return (
            positives,
            negatives,
            min(_NEGATIVES_SHARE * len(positives) / max(len(negatives), 1), 1.0),
        )

    @property
    def model(self) -> RareSVC:
        """The classifier so far, which ranks rows as `next` does."""
        if self._model is None:
            positives, negatives, weight = self._training_rows()
            model = RareSVC(
                C=_C,
                level=_LEVEL,
                ridge=self._whitener.ridge,
                background=self._background,
                pos_label=True,
                class_weight={False: weight},
                tol=_TOL,
            ).fit(_as_plain(positives), false_alarms=_as_plain(negatives))
            model.model_ = replace(model.model_, feature_names=self._background.feature_names)
            self._model = model
        return self._model

    def _score_pool(self) -> np.ndarray:
        """Solve the model's problem directly, as a ranking needs no thresholds or probabilities."""
        positives, negatives, weight = self._training_rows()
        whitener, stopping = self._whitener, SvcParams(tol=_TOL).stopping
        rows = Whitened.of(whitener, stack([positives, negatives]).select(whitener.columns))
        weights = np.repeat([1.0, weight], [len(positives), len(negatives)])
        problem = svc_problem(
            rows, weights, len(positives), self.n_rows, _C, _LEVEL, stopping=stopping
        )
        return self._pool_by_slot.times(problem.solve().weights(whitener))

    def next(self, n: int = 1) -> np.ndarray:
        """Choose the unread rows that are most likely to be relevant.

        A row stays unread until its answer is recorded.

        Parameters
        ----------
        n : int, default=1
            How many rows to return. There are fewer if fewer are left.

        Returns
        -------
        ndarray of shape (n,)
            Row numbers, best first.
        """
        check_number("n", n, 1, whole=True)
        n = min(n, self.n_rows - len(self._rows))
        if n == 0:
            raise ValueError(
                f"No unread row is left: all {self.n_rows:,} rows of the pool have been read. The "
                "relevant ones are review.rows[review.labels]."
            )
        if self._scores is None:
            self._scores = self._score_pool()
            self._scores[self._rows] = -np.inf
        best = np.flatnonzero(self._scores >= np.partition(self._scores, -n)[-n])
        return best[np.argsort(-self._scores[best], kind="stable")[:n]]

    def p_value(self, recall: float = 0.9) -> float:
        """Test the hypothesis that less than `recall` of the relevant rows have been found.

        The test assumes that the answers are right, that they were recorded in the order of
        reading, and that the latest rows were at least as likely to be relevant as the unread
        ones. It is repeated as the review goes on, so it is a guide and not a guarantee.

        Parameters
        ----------
        recall : float, default=0.9
            The share of the pool's relevant rows that you need, in (0, 1].

        Returns
        -------
        float
            The probability that the latest rows would have held so few relevant ones, had more
            been left than `recall` allows.
        """
        return self._test(recall).p_value()

    def can_stop(self, recall: float = 0.9, confidence: float = 0.95) -> bool:
        """Say whether enough of the relevant rows have been found. See `p_value`.

        Parameters
        ----------
        recall : float, default=0.9
            The share of the pool's relevant rows that you need, in (0, 1].
        confidence : float, default=0.95
            How sure you want to be, in (0, 1).

        Returns
        -------
        bool
            Whether `p_value(recall)` is at most ``1 - confidence``.
        """
        return self._test(recall).rejects(_significance(confidence))

    def stopping_point(self, recall: float = 0.9, confidence: float = 0.95) -> int | None:
        """Find how many rows had been read when `can_stop` would first have been true.

        Parameters
        ----------
        recall : float, default=0.9
            The share of the pool's relevant rows that you need, in (0, 1].
        confidence : float, default=0.95
            How sure you want to be, in (0, 1).

        Returns
        -------
        int or None
            That number of rows, or None if the review has not got that far.
        """
        return self._test(recall).first_rejection(_significance(confidence))

    def _test(self, recall: float) -> RecallTest:
        check_number("recall", recall, 0, 1, "(]")
        self._require_a_positive()
        return RecallTest(self._labels, self._is_known, self.n_rows, recall)

    def _answers(self) -> dict[str, np.ndarray]:
        return {"rows": self._rows, "labels": self._labels, "is_known": self._is_known}

    def _restore_answers(self, saved: dict[str, Any]) -> None:
        self._set_answers(saved["rows"].astype(np.int64), saved["labels"], saved["is_known"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the answers and the query to a file, which holds no pickle and no row of the pool.

        Parameters
        ----------
        path : str or path
            The file to write. A failure leaves an existing one as it was.
        """
        pool = {"width": self._pool.width, "checksums": _checksums(self._pool)}
        write_object(self._answers() | pool | {"query": self._query}, path, "Review", _FILE)

    @classmethod
    def load(cls, path: str | os.PathLike[str], X: Any) -> Self:
        """Resume a review that `save` wrote.

        Parameters
        ----------
        path : str or path
            The file to read.
        X : sparse matrix, array or data frame of shape (n_rows, n_features)
            The same pool, with its rows in the same order. Any other is refused.

        Returns
        -------
        Review
            The review as it was saved.
        """
        saved, pool = read_object(path, "Review", _FILE), as_rows(X)
        expected = saved["checksums"]
        if (shape := (len(pool), pool.width)) != (len(expected), saved["width"]):
            fault = f"X has shape {shape}, not {(len(expected), saved['width'])}"
        else:
            is_same = np.abs(_checksums(pool) - expected) <= _CHECKSUM_TOL * np.abs(expected).max()
            fault = "" if is_same.all() else f"row {name_some(np.flatnonzero(~is_same))} differs"
        if fault:
            raise ValueError(
                f"{path} is a review of another pool: {fault}. Pass the same rows in the same "
                "order. To carry the answers to a new pool, load them with the old one and "
                "record them in a new Review with known=True."
            )
        review = cls(X, query=_as_plain(saved["query"]))
        review._restore_answers(saved)
        return review

    def __getstate__(self) -> dict[str, Any]:
        """Plain data only, so that a pickle outlives any change to the package's classes."""
        return self._answers() | {
            "X": _as_plain(self._pool),
            "feature_names": self._background.feature_names,
            "query": _as_plain(self._query),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._begin(as_rows(state["X"]), state["feature_names"], state["query"])
        self._restore_answers(state)
