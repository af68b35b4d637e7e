"""Finding values, such as the hashes of rows, among others."""

from typing import NamedTuple

import numpy as np

from fastmoc.data.matrix import Matrix


class Matches(NamedTuple):
    """Which of the values were `found`, and where each of those lies among the others."""

    found: np.ndarray
    originals: np.ndarray


def find_sorted(values: np.ndarray, known: np.ndarray) -> Matches:
    """Look values up among rising ones, of which there is at least one."""
    nearest = known[:-1].searchsorted(values)
    found = np.flatnonzero(known[nearest] == values)
    return Matches(found, nearest[found])


def find_copies(rows: Matrix, originals: Matrix) -> Matches:
    """Look rows up among others, by their hashes."""
    hashes, _ = rows.fingerprints()
    known, _ = originals.fingerprints()
    order = known.argsort()
    matches = find_sorted(hashes, known[order])
    return Matches(matches.found, order[matches.originals])
