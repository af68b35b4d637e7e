"""`Answers`: which rows were offered, read and skipped, and which of them the test may rely on.

The test for stopping needs rows that are at least as likely to be relevant as the unread ones. So
it counts only *draws*: rows that the ranking offered, with none passed over on the way to them.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from fastmoc.data.errors import name_some

# How many neighbouring draws show the chance that a row at some place in the ranking is relevant.
WINDOW = 20
_NONE = np.zeros(0, np.int64)


def _without(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return rows[~np.isin(rows, others)]


def _followed_by(rows: np.ndarray, more: np.ndarray) -> np.ndarray:
    return np.concatenate([rows, _without(more, rows)])


@dataclass(frozen=True)
class Answers:
    """`rows` and their `labels` are in the order of recording.

    `draws` are in the order of offering, and include those that were `skipped`. `offered` is the
    rest of the latest offer, from its first row that is neither answered nor skipped.
    """

    rows: np.ndarray = field(default_factory=_NONE.view)
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    draws: np.ndarray = field(default_factory=_NONE.view)
    skipped: np.ndarray = field(default_factory=_NONE.view)
    offered: np.ndarray = field(default_factory=_NONE.view)

    def _settled(self) -> "Answers":
        """With the head of the offer, as far as it is answered or skipped, among the draws."""
        is_done = np.isin(self.offered, np.concatenate([self.rows, self.skipped]))
        n_done = int(np.append(is_done, False).argmin())
        draws = _followed_by(self.draws, self.offered[:n_done])
        return replace(self, draws=draws, offered=self.offered[n_done:])

    def recording(self, rows: np.ndarray, labels: np.ndarray, are_known: bool) -> "Answers":
        """With these answers too. A row that is answered again keeps its place."""
        offered = _without(self.offered, rows) if are_known else self.offered
        rows = np.concatenate([self.rows, rows])
        labels = np.concatenate([self.labels, labels])

        # A row takes the place of its first answer, and the label of its last.
        _, first = np.unique(rows, return_index=True)
        _, from_end = np.unique(rows[::-1], return_index=True)
        last = len(rows) - 1 - from_end
        rows = rows[np.sort(first)]
        labels = labels[last[first.argsort()]]
        skipped = _without(self.skipped, rows)
        return Answers(rows, labels, self.draws, skipped, offered)._settled()

    def skipping(self, rows: np.ndarray) -> "Answers":
        return replace(self, skipped=_followed_by(self.skipped, np.unique(rows)))._settled()

    def labels_of(self, rows: np.ndarray) -> np.ndarray:
        """1 or 0 for each of those rows, or -1 where it has no answer."""
        table = np.full(max(self.rows.max(initial=0), rows.max(initial=0)) + 1, -1)
        table[self.rows] = self.labels
        return table[rows]

    def changed_since(self, earlier: "Answers") -> np.ndarray:
        """The rows whose answers here are new, or differ."""
        return self.rows[earlier.labels_of(self.rows) != self.labels]

    def merged_into(self, theirs: "Answers", common: "Answers") -> "Answers":
        """Another reader's answers, and then these. Both went on from `common`."""
        changed = self.changed_since(common)
        both = np.intersect1d(changed, theirs.changed_since(common))
        disputed = both[self.labels_of(both) != theirs.labels_of(both)]
        if len(disputed):
            raise ValueError(
                f"Another reader has saved the opposite answer for row {name_some(disputed)}, so "
                "nothing was saved. Record their answer and save, and correct it afterwards if you "
                "both agree. Or save to another file."
            )
        draws = _followed_by(theirs.draws, self.draws)
        skipped = _followed_by(theirs.skipped, self.skipped)
        joined = replace(theirs, draws=draws, skipped=skipped, offered=self.offered)
        return joined.recording(changed, self.labels_of(changed) == 1, are_known=False)

    def has_run_dry(self, is_unranked: np.ndarray) -> bool:
        """Whether the latest draws were relevant less often than the whole pool is."""
        labels = self.labels_of(self.draws[~is_unranked[self.draws]])
        latest = labels[labels >= 0][-WINDOW:]
        return len(latest) == WINDOW and latest.mean() < self.labels.sum() / len(is_unranked)
