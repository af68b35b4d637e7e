"""A simulated review. As a script, `screening.py FOLDER` runs ASReview in its own environment."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

RECALL = 0.95

# From the rows read so far and a batch size, the unread rows to read next.
Chooser = Callable[[np.ndarray, int], np.ndarray]


def rounds(y: np.ndarray, seed: int, choose: Chooser) -> Iterator[np.ndarray]:
    """Yield the rows read, after each batch. The first is one positive, and batches grow by 10%."""
    read, size = np.random.default_rng(seed).choice(np.flatnonzero(y), 1), 1
    yield read
    while len(read) < len(y):
        read = np.concatenate([read, choose(read, size)])
        size += -(-size // 10)
        yield read


def share_to_recall(y: np.ndarray, read: np.ndarray) -> float | None:
    """The share of the pool that had been read at `RECALL`, if that was reached."""
    found, needed = np.flatnonzero(y[read]), int(np.ceil(RECALL * y.sum()))
    return (found[needed - 1] + 1) / len(y) if len(found) >= needed else None


def screen(y: np.ndarray, seed: int, choose: Chooser) -> float:
    return next(filter(None, (share_to_recall(y, read) for read in rounds(y, seed, choose))))


def asreview_default(X: sparse.csr_matrix, y: np.ndarray, seed: int) -> float:
    from asreview import ActiveLearningCycle
    from asreview.models.models import get_ai_config

    cycle = ActiveLearningCycle.from_meta(get_ai_config()["value"], skip_feature_extraction=True)
    rng = np.random.default_rng([seed, 1])

    def choose(read: np.ndarray, size: int) -> np.ndarray:
        if y[read].all():  # It needs both classes, and until then reads in no special order.
            ranked = rng.permutation(len(y))
        else:
            ranked = cycle.fit(X[read], y[read].astype(int)).rank(X)
        return ranked[~np.isin(ranked, read)][:size]

    return screen(y, seed, choose)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    os.chdir(folder)  # Importing ASReview leaves a cache file in the working folder.
    X, Y = (sparse.load_npz(folder / f"{stem}.npz") for stem in "XY")
    shares = [asreview_default(X, y > 0, seed) for seed, y in enumerate(Y.T.toarray())]
    np.savez(folder / "result.npz", shares=shares)
