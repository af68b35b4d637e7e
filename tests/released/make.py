"""Made the fixtures in this folder, from the first release (commit e1bc336). Never remake them.

With that commit unpacked in RELEASE, it ran there as

    PYTHONPATH=RELEASE:CHECKOUT python -m tests.released.make margins calibrated pickles interface

The one exception is `calibrated`, which a deliberate correction of the calibration makes anew.
"""

import json
import pickle
import sys

import joblib
import numpy as np

from tests.released import golden, interface, pickles
from tests.released.data import FIXTURES


def write_values(name, cases):
    values = {
        f"{case}.{key}": np.asarray(value, np.float32)
        for case, compute in cases.items()
        for key, value in compute().items()
    }
    np.savez_compressed(FIXTURES / f"{name}.npz", **values)


def write_pickles():
    pickles.FOLDER.mkdir()
    observed, l1_max = {}, {}
    for i, (name, (data, make)) in enumerate(pickles.PICKLES.items()):
        obj, path = make(data()), pickles.FOLDER / name
        if name != "svd.pkl":  # Use fills the caches, which a pickle then holds.
            pickles.observe(obj, data().test)
        if name.endswith(".joblib"):
            joblib.dump(obj, path, compress=3)
        else:
            path.write_bytes(pickle.dumps(obj, protocol=5 - i % 4))
        observed |= {f"{name}.{k}": v for k, v in pickles.observe(obj, data().test).items()}
        if hasattr(obj, "l1_max_"):
            l1_max[name] = obj.l1_max_
    (pickles.FOLDER / "unfitted.pkl").write_bytes(pickle.dumps(pickles.unfitted()))
    np.savez_compressed(FIXTURES / "pickled.npz", **observed)
    np.savez_compressed(FIXTURES / "l1_max.npz", **l1_max)


def write_interface():
    for describe in (interface.signatures, interface.commands):
        lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in describe().items()]
        (FIXTURES / f"{describe.__name__}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


MAKERS = {
    "pickles": write_pickles,
    "interface": write_interface,
    "margins": lambda: write_values("margins", golden.MARGINS),
    "calibrated": lambda: write_values("calibrated", golden.CALIBRATED),
}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        MAKERS[name]()
