"""Seeded fits keep their cuts and probabilities. Only a correction may move these values."""

import pytest

from tests.released.golden import CALIBRATED


@pytest.mark.parametrize("case", CALIBRATED)
def test_cuts_and_probabilities_are_as_pinned(case, assert_as_pinned):
    assert_as_pinned("calibrated.npz", case, CALIBRATED[case]())
