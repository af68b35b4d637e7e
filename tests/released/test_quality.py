"""A fresh fit may differ from a released one, but it is as good on new rows."""

import json

import pytest

from tests.released.data import RELEASES
from tests.released.quality import FITS, measure

RELEASED = [
    json.loads((RELEASES[release] / "quality.json").read_text())
    for release in ("718d77f", "bdad8e7")
]


@pytest.mark.parametrize("name", FITS)
def test_a_fresh_fit_is_as_good_as_released(name):
    found = measure(name)
    for released in RELEASED:
        assert_as_good(found, released[name])


def assert_as_good(found, released):
    assert found["average_precision"] > released["average_precision"] - 0.02
    assert found["auc"] > released["auc"] - 0.01
    assert found["log_loss"] < 1.05 * released["log_loss"]
