"""`Review`: rank a pool, learn from a reader's answers, and test whether to stop."""

import os
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmoc.background.background import Background
from fastmoc.compiled import read_only
from fastmoc.data.checks import as_rows, check_flag, check_number, column_names, refuse_masked
from fastmoc.data.errors import name_some
from fastmoc.data.matrix import CsrRows, DenseRows, Matrix, stack
from fastmoc.estimators.svc import RareSVC
from fastmoc.prepare.params import SvcParams
from fastmoc.review.answers import Answers
from fastmoc.review.saved import SavedReview, read_review, restore_answers, write_review
from fastmoc.review.stopping import RecallTest, recall_test
from fastmoc.solver.whitened import Whitened
from fastmoc.training.svc import svc_problem

# These needed the least reading to reach 95% recall, on two screening sets and on rare labels of
# three corpora. The benchmark names those, and uses other labels and seeds.
# A ridge that grows with the pool whitens a large pool no harder than a small one.
_C = 3.0
_LEVEL = 0.0
_RIDGE_PER_ROW = 0.006
_NEGATIVES_SHARE = 0.15
# `next` and `model` solve by different paths, and agree on close rows only at a tight tolerance.
_TOL = 1e-7
# More copies of one row than both of these are taken for a placeholder, such as "No abstract".
_COPIES_SHARE = 0.01
_FEW_COPIES = 10


def _as_row_numbers(rows: ArrayLike, n_rows: int) -> np.ndarray:
    refuse_masked(rows, "rows")
    numbers = np.atleast_1d(rows)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise ValueError(
            f"rows must be a list of row numbers, not {numbers.dtype} values of shape "
            f"{numbers.shape}. For a boolean mask, pass np.flatnonzero(mask)."
        )
    outside = numbers[(numbers < 0) | (numbers >= n_rows)]
    if len(outside):
        raise ValueError(
            f"Row {name_some(outside)} is out of range: the pool's rows are numbered from 0 to "
            f"{n_rows - 1}. Nothing was recorded."
        )
    return numbers.astype(np.int64)


def _as_answers(labels: ArrayLike, n_answers: int) -> np.ndarray:
    refuse_masked(labels, "labels")
    answers = np.asarray(labels, dtype=object)
    if answers.shape not in ((), (n_answers,)):
        raise ValueError(
            f"labels has shape {answers.shape}, and there are {n_answers} rows. Give a label for "
            "each row, or one for all of them."
        )
    kinds = int | float | np.bool_ | np.number
    unknown = [each for each in answers.flat if not (isinstance(each, kinds) and each in (0, 1))]
    if unknown:
        raise ValueError(
            f"Unknown label {name_some(unknown)}. Use True or 1 for a relevant row and False or 0 "
            "for any other, and leave out the rows that you have not judged. Nothing was recorded."
        )
    return np.broadcast_to(answers.astype(bool), n_answers)


def _significance(confidence: float) -> float:
    check_number("confidence", confidence, 0, 1, "()")
    return 1 - confidence


def _is_placeholder(hashes: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[which] > max(_COPIES_SHARE * len(hashes), _FEW_COPIES)


def _as_plain(rows: Matrix | None) -> Any:
    if rows is None:
        return None
    return rows.data if isinstance(rows, DenseRows) else rows.to_scipy()


class _TrainingRows(NamedTuple):
    positives: Matrix
    negatives: Matrix
    negative_weight: float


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
    skipped : ndarray of shape (n_skipped,)
        The rows that were set aside, and have not been recorded since.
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

        hashes, _ = pool.fingerprints()
        self._is_empty = hashes == 0
        self._is_unranked = self._is_empty | _is_placeholder(hashes)
        # A pool is often sorted, so its own order must not break ties.
        self._tie_breaks = np.random.default_rng(0).permutation(len(pool))
        # What each file held when it was last read or written.
        self._last_stored: dict[str, Answers] = {}
        self._set_answers(Answers())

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

    def _set_answers(self, answers: Answers) -> None:
        self._answers = answers
        self._scores: np.ndarray | None = None
        self._model: RareSVC | None = None

    def __repr__(self) -> str:
        return (
            f"<Review: {len(self.rows):,} of {self.n_rows:,} rows read, "
            f"{self.labels.sum():,} relevant>"
        )

    @property
    def rows(self) -> np.ndarray:
        """The numbers of the rows that have been read, in the order of reading."""
        return read_only(self._answers.rows)

    @property
    def labels(self) -> np.ndarray:
        """Whether each of `rows` is relevant."""
        return read_only(self._answers.labels)

    @property
    def skipped(self) -> np.ndarray:
        """The rows that were set aside, and have not been recorded since."""
        return read_only(self._answers.skipped)

    @property
    def n_rows(self) -> int:
        """The number of rows in the pool."""
        return len(self._pool)

    def record(self, rows: ArrayLike, labels: ArrayLike, *, known: bool = False) -> None:
        """Record answers. Recording a row again corrects its answer, and keeps its place.

        The stopping test relies only on rows that `next` offered, up to the first of them that you
        have neither recorded nor skipped. Any other answer counts as `known`.

        Parameters
        ----------
        rows : int or array-like of shape (n,)
            Row numbers in the pool, from zero.
        labels : bool or array-like of shape (n,)
            True or 1 for a relevant row, and False or 0 for any other.
        known : bool, default=False
            Whether these answers come from outside this review, even if `next` offered their
            rows, as from an earlier pool or a search by keyword. They train the model and count as
            found, but the stopping test draws no conclusion from them about the unread rows.
        """
        check_flag("known", known)
        numbers = _as_row_numbers(rows, self.n_rows)
        labels = _as_answers(labels, len(numbers))
        answers = self._answers
        new = np.setdiff1d(numbers, answers.rows)
        are_unoffered = len(new) > 0 and not np.isin(new, answers.offered).any()
        if are_unoffered and not known and self._can_rank:
            # They may have been offered by a process that did not save afterwards.
            best = self._best_rows(len(new))
            if np.isin(new, best).all():
                answers = replace(answers, offered=best)
        self._set_answers(answers.recording(numbers, labels, known))

    def skip(self, rows: ArrayLike) -> None:
        """Set rows aside unjudged, so that `next` no longer offers them.

        They are listed in `skipped`, and you may record them at any time. Until then they count as
        unread in the stopping test, and as likely to be relevant as the rows offered after them.

        Parameters
        ----------
        rows : int or array-like of shape (n,)
            Row numbers in the pool, from zero.
        """
        numbers = _as_row_numbers(rows, self.n_rows)
        answered = np.intersect1d(numbers, self.rows)
        if len(answered):
            raise ValueError(
                f"Row {name_some(answered)} has an answer already, so nothing was skipped. To "
                "correct an answer, record the row again."
            )
        self._answers = self._answers.skipping(numbers)

    @property
    def _can_rank(self) -> bool:
        return self._query is not None or not self._is_empty[self.rows[self.labels]].all()

    def _require_a_positive(self) -> None:
        if not self._can_rank:
            raise ValueError(
                "The review has no relevant row yet, or only empty ones, so it has nothing to look "
                "for. Record one with record(row, True), or start from Review(X, query=...)."
            )

    def _training_rows(self) -> _TrainingRows:
        """The positives, the negatives, and the weight of a negative.

        Together the negatives weigh a small share of what the positives do. They were read because
        they look relevant, so at full weight they would cancel the words of the topic.
        """
        self._require_a_positive()
        is_useful = ~self._is_empty[self.rows]
        positives = self._pool.take(self.rows[is_useful & self.labels])
        negatives = self._pool.take(self.rows[is_useful & ~self.labels])
        if self._query is not None:
            positives = stack([self._query, positives])
        weight = _NEGATIVES_SHARE * len(positives) / max(len(negatives), 1)
        return _TrainingRows(positives, negatives, min(weight, 1.0))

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
        whitener = self._whitener
        rows = Whitened.of(whitener, stack([positives, negatives]).select(whitener.columns))
        weights = np.repeat([1.0, weight], [len(positives), len(negatives)])
        stopping = SvcParams(tol=_TOL).stopping
        problem = svc_problem(
            rows, weights, len(positives), self.n_rows, _C, _LEVEL, stopping=stopping
        )
        return self._pool_by_slot.times(problem.solve().weights(whitener))

    def _best_rows(self, n: int) -> np.ndarray:
        """Up to `n` rows that are neither read nor skipped, best first."""
        is_open = np.ones(self.n_rows, bool)
        is_open[self.rows] = False
        is_open[self.skipped] = False
        if not is_open.any():
            return np.zeros(0, np.int64)
        if self._scores is None:
            self._scores = self._score_pool()
        scores = self._scores
        # Unranked rows must all be read. Their turn comes once the ranking does no better.
        if self._answers.has_run_dry(self._is_unranked):
            scores = scores + self._is_unranked * (np.ptp(scores) + 1)

        # Only the rows that reach the nth best score need sorting.
        rows = np.flatnonzero(is_open)
        n = min(n, len(rows))
        nth_best = np.partition(scores[rows], -n)[-n]
        rows = rows[scores[rows] >= nth_best]
        order = np.lexsort([self._tie_breaks[rows], -scores[rows]])
        return rows[order[:n]]

    def next(self, n: int = 1) -> np.ndarray:
        """Choose the unread rows that are most likely to be relevant.

        A row is offered again until you record or skip it. Rows that no model can rank, such as
        empty ones, are offered once the others have become unlikely.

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
        best = self._best_rows(n)
        if not len(best) and len(self.skipped):
            raise ValueError(
                f"Only the {len(self.skipped):,} rows that you skipped are left. They are "
                "review.skipped: record them as you can."
            )
        if not len(best):
            raise ValueError(
                f"No unread row is left: all {self.n_rows:,} rows of the pool have been read. The "
                "relevant ones are review.rows[review.labels]."
            )
        # A look at the head of an offer must not withdraw the rest of it.
        if not np.array_equal(self._answers.offered[:n], best):
            self._answers = replace(self._answers, offered=best.copy())
        return best

    def p_value(self, recall: float = 0.9) -> float:
        """Test the hypothesis that less than `recall` of the relevant rows have been found.

        The test assumes that the answers are right, and that the latest rows from `next` were at
        least as likely to be relevant as the unread ones. It is repeated as the review goes on, so
        it is a guide and not a guarantee.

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
        return recall_test(self._answers, self._is_unranked, recall)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the answers and the query to a file, which holds no pickle and no row of the pool.

        Answers that another reader has saved there meanwhile are kept, and join this review. Where
        the two disagree, or the file holds another review's answers, nothing is saved and the error
        says so.

        Parameters
        ----------
        path : str or path
            The file to write. A failure leaves an existing one as it was.
        """
        saved = SavedReview.of(self._pool, self._answers, self._query)
        key = os.path.realpath(path)
        answers = write_review(saved, path, self._last_stored.get(key))
        self._last_stored[key] = answers
        # The model and its scores hold unless another reader's answers have joined.
        if len(answers.changed_since(self._answers)):
            self._set_answers(answers)
        else:
            self._answers = answers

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
        saved = read_review(path)
        given = SavedReview.of(as_rows(X), Answers(), None)
        if fault := saved.how_pool_differs(given):
            raise ValueError(
                f"{path} is a review of another pool: {fault}. Pass the same rows in the same "
                "order. To carry the answers to a new pool, load them with the old one and "
                "record them in a new Review with known=True."
            )
        review = cls(X, query=_as_plain(saved.query))
        review._answers = saved.answers
        review._last_stored[os.path.realpath(path)] = saved.answers
        return review

    def __getstate__(self) -> dict[str, Any]:
        """Plain data only, so that a pickle outlives any change to the package's classes."""
        return vars(self._answers) | {
            "X": _as_plain(self._pool),
            "feature_names": self._background.feature_names,
            "query": _as_plain(self._query),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = dict(state)
        pool = as_rows(saved.pop("X"))
        names = saved.pop("feature_names")
        query = saved.pop("query")
        self._begin(pool, names, query)
        self._answers = restore_answers(**saved)
