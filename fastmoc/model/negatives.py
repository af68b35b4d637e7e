"""`KeptNegatives`: the rows that each label was trained against, for when it is learnt again."""

from dataclasses import dataclass

import numpy as np

from fastmoc.data.matrix import WeightedRows


@dataclass(frozen=True)
class KeptNegatives:
    """Each row is held once, over all columns. `of_label` has each label's positions among them."""

    rows: WeightedRows
    of_label: list[np.ndarray]

    def take(self, labels: np.ndarray) -> "KeptNegatives | None":
        """Those of these labels alone, so that a label which is gone leaves no row behind."""
        own = [self.of_label[label] for label in labels.tolist()]
        used = np.unique(np.concatenate(own))
        if len(used) == len(self.rows):
            return KeptNegatives(self.rows, own)
        if not len(used):
            return None
        return KeptNegatives(self.rows.take(used), [used.searchsorted(each) for each in own])


def join_negatives(
    first: KeptNegatives | None, n_first: int, second: KeptNegatives | None, n_second: int
) -> KeptNegatives | None:
    """Those of two models, which have so many labels."""
    nothing = [np.zeros(0, np.int64)]
    if first is None:
        return second and KeptNegatives(second.rows, nothing * n_first + second.of_label)
    if second is None:
        return KeptNegatives(first.rows, first.of_label + nothing * n_second)
    later = [each + len(first.rows) for each in second.of_label]
    return KeptNegatives(first.rows.joined(second.rows), first.of_label + later)
