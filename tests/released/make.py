"""Made the fixtures in this folder, from the first release (commit e1bc336). Never remake them.

With that commit unpacked in RELEASE, it ran there as

    PYTHONPATH=RELEASE:CHECKOUT python -m tests.released.make margins calibrated pickles interface

The one exception is `calibrated`, which a deliberate correction of the calibration makes anew.
"""

import sys

import numpy as np

from tests.released import golden
from tests.released.data import FIXTURES


def write_values(name, cases):
    values = {
        f"{case}.{key}": np.asarray(value, np.float32)
        for case, compute in cases.items()
        for key, value in compute().items()
    }
    np.savez_compressed(FIXTURES / f"{name}.npz", **values)


MAKERS = {
    "margins": lambda: write_values("margins", golden.MARGINS),
    "calibrated": lambda: write_values("calibrated", golden.CALIBRATED),
}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        MAKERS[name]()
