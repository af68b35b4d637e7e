from fractions import Fraction
from math import comb, floor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastmoc.review.stopping import RecallTest


def all_drawn(labels, n_rows, recall=0.9):
    labels = np.array(labels, bool)
    return RecallTest(labels, np.zeros(len(labels), bool), n_rows, recall)


def exact_p_value(labels, is_known, n_rows, recall):
    """The published formula over every tail, in rational arithmetic."""
    unread, found = n_rows - len(labels), sum(labels)
    missed = floor(found / Fraction(str(recall))) + 1 - found
    if missed > unread:
        return 0
    drawn, values = [label for label, known in zip(labels, is_known, strict=True) if not known], [1]
    for d in range(1, len(drawn) + 1):
        k = sum(drawn[-d:])
        ways = sum(comb(missed + k, j) * comb(unread + d - missed - k, d - j) for j in range(k + 1))
        values.append(Fraction(ways, comb(unread + d, d)))
    return min(values)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    answers=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), max_size=40),
    n_unread=st.integers(0, 30),
    recall=st.sampled_from([0.3, 0.6, 0.7, 0.9, 1.0]),
    significance=st.sampled_from([0.0123, 0.0789, 0.3141, 0.7777]),
)
def test_it_is_the_published_test(answers, n_unread, recall, significance):
    labels, is_known = ([answer[i] == 0 for answer in answers] for i in (0, 1))
    n_rows = len(labels) + n_unread
    test = RecallTest(np.array(labels, bool), np.array(is_known, bool), n_rows, recall)
    exact = [
        exact_p_value(labels[:n], is_known[:n], n_rows, recall) for n in range(len(labels) + 1)
    ]
    assert test.p_value() == pytest.approx(float(exact[-1]), abs=1e-12)
    assert test.rejects(significance) == (exact[-1] <= significance)
    first = next((n for n, value in enumerate(exact) if n and value <= significance), None)
    assert test.first_rejection(significance) == first


def test_one_missed_row_is_as_likely_as_the_unread_share():
    assert all_drawn([True] + [False] * 80, 101).p_value() == pytest.approx(0.2)


def test_reading_at_random_seldom_stops_too_soon():
    """Random order is the worst that the test allows for."""
    rng, recalls = np.random.default_rng(0), []
    for _ in range(40):
        labels = rng.permutation(400) < 30
        recalls.append(labels[: all_drawn(labels, 400).first_rejection(0.05)].sum() / 30)
    assert np.mean(np.array(recalls) >= 0.9) >= 0.9
