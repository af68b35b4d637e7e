"""Samples of rows, which are the same however the rows are cut into blocks."""

import numpy as np

_GOLDEN = 0x9E3779B97F4A7C15


def row_keys(start: int, n_rows: int, seed: int) -> np.ndarray:
    """A key for each row number. Multiples of the golden ratio spread evenly in any stretch."""
    keys = np.arange(start + 1, start + 1 + n_rows, dtype=np.uint64)
    keys *= np.uint64(_GOLDEN)
    keys += np.uint64(seed * 0xD6E8FEB86659FD93 % 2**64)
    return keys


def is_drawn(keys: np.ndarray, rate: float) -> np.ndarray:
    """Which rows are in the sample of that rate. Each sample holds all the smaller ones."""
    return keys <= np.uint64(min(int(rate * 2**64), 2**64 - 1))


def priority_sample(
    weights: np.ndarray, size: int, uniforms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw up to `size` rows by weight, without replacement, given a number in (0, 1] for each.

    Returns their rising indices, and weights whose sums are unbiased. A heavy row is always kept
    as it is, and a light one stands for those left out.
    """
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    priorities = weights / uniforms
    order = np.argpartition(-priorities, size)
    kept = np.sort(order[:size])
    return kept, np.maximum(weights[kept], priorities[order[size]])
