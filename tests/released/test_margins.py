"""Seeded fits give the margins that the first release gave. These values hold in every release."""

import pytest

from tests.released.golden import MARGINS


@pytest.mark.parametrize("case", MARGINS)
def test_margins_are_as_released(case, assert_as_pinned):
    assert_as_pinned("margins.npz", case, MARGINS[case]())
