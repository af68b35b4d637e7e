"""The test of whether a review has found enough of the relevant rows."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

from fastmoc.review.answers import WINDOW, Answers


class _Tails(NamedTuple):
    """The hypergeometric's arguments, in SciPy's order, with an entry for each tail."""

    found: np.ndarray
    n_total: np.ndarray
    n_positives: np.ndarray
    drawn: np.ndarray


@dataclass(frozen=True)
class RecallTest:
    """The null hypothesis is that less than `recall` of the positives have been read.

    This is the hypergeometric test of Callaghan and Müller-Hansen (Systematic Reviews, 2020).
    `labels` are the answers in the order of reading. Those with `is_known` were no draws from the
    ranking, so they count as found but say nothing about the unread rows.

    The draws say nothing of some unread rows either. `n_presumed` is how many of those are taken to
    be positives, before the first answer and after each.
    """

    labels: np.ndarray
    is_known: np.ndarray
    n_rows: int
    recall: float
    n_presumed: np.ndarray | None = None

    @property
    def _n_unread(self) -> int:
        return self.n_rows - len(self.labels)

    @property
    def _n_missed(self) -> int:
        """The fewest further unread positives with which recall is too low."""
        n_found = int(self.labels.sum())
        n_presumed = 0 if self.n_presumed is None else int(self.n_presumed[len(self.labels)])
        fewest_in_pool = int(n_found / self.recall + 1e-9) + 1
        return max(fewest_in_pool - n_found - n_presumed, 0)

    def _tails(self) -> _Tails:
        """The tails of the review: its latest draws, however many of them.

        A tail counts as a random draw from itself and the unread rows. Of the tails with the same
        number of positives, only the longest is listed, since it is the least likely.
        """
        latest_first = self.labels[~self.is_known][::-1]
        drawn = np.append(np.flatnonzero(latest_first), len(latest_first))
        found = np.flatnonzero(drawn > 0)  # The tail at index i holds i positives.
        drawn = drawn[found]
        return _Tails(found, self._n_unread + drawn, self._n_missed + found, drawn)

    def p_value(self) -> float:
        """The least probability, over the tails, of drawing so few positives."""
        if self._n_missed > self._n_unread:
            return 0.0
        return float(hypergeom.cdf(*self._tails()).min(initial=1.0))

    def rejects(self, significance: float) -> bool:
        """Whether `p_value` is at most that. Two bounds spare most tails the slow exact sum."""
        if self._n_missed > self._n_unread:
            return True
        tails = self._tails()
        may_reject = hypergeom.logpmf(*tails) <= np.log(significance) + 1e-6
        if significance < 0.5:  # The median is less than one above the mean.
            may_reject &= tails.found < tails.drawn * tails.n_positives / tails.n_total + 1
        candidates = np.column_stack(tails)[may_reject]
        return any(hypergeom.cdf(*tail) <= significance for tail in candidates)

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


def recall_test(answers: Answers, is_unranked: np.ndarray, recall: float) -> RecallTest:
    """The test of these answers. `is_unranked` marks the rows that no model can tell apart."""
    draws = answers.draws[~is_unranked[answers.draws]]
    n_rows = len(is_unranked)
    is_drawn = np.isin(answers.rows, draws)
    drawn_labels = answers.labels_of(draws)
    is_skipped = drawn_labels < 0
    labels = answers.labels.copy()
    labels[is_drawn] = drawn_labels[~is_skipped]  # In the order of the offers.

    # An unranked row is presumed relevant until it is read or skipped.
    n_unranked = is_unranked.sum() - is_unranked[answers.skipped].sum()
    changes = -1.0 * is_unranked[answers.rows]
    # A skipped draw is as likely to be relevant as the draws just after it.
    n_skipped = is_skipped.cumsum()[~is_skipped]
    n_just_skipped = n_skipped - np.r_[np.zeros(WINDOW), n_skipped][:-WINDOW]
    changes[is_drawn] += labels[is_drawn] * n_just_skipped / WINDOW
    # Any other skipped row is as likely as a row of the whole pool.
    changes += labels * (len(answers.skipped) - is_skipped.sum()) / n_rows
    n_presumed = np.r_[n_unranked, changes].cumsum()
    return RecallTest(labels, ~is_drawn, n_rows, recall, n_presumed)
