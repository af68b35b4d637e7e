"""A fresh fit may differ from a released one, but it is as good on new rows."""

import json

import pytest

from tests.released.data import RELEASES
from tests.released.quality import measure

RELEASED = json.loads((RELEASES["718d77f"] / "quality.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_a_fresh_fit_is_as_good_as_released(name):
    found, released = measure(name), RELEASED[name]
    assert found["average_precision"] > released["average_precision"] - 0.02
    assert found["auc"] > released["auc"] - 0.01
    assert found["log_loss"] < 1.05 * released["log_loss"]
