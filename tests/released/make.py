"""Made the fixtures in the folder 718d77f. Never remake a release's fixtures.

With that commit unpacked in RELEASE, it ran as

    PYTHONPATH=RELEASE python tests/released/make.py

from a copy of this folder in RELEASE's tests. Those of e1bc336 are made from `pickles.PICKLES`.
"""

import json
import pickle
import re
from pathlib import Path

import numpy as np

import fastmoc
from tests.released import interface, quality, stored
from tests.released.data import RELEASES
from tests.released.pickles import observe

FOLDER = RELEASES["718d77f"]


def write_json(name, values):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in values.items()]
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_examples():
    (FOLDER / "manual").mkdir()
    root = Path(fastmoc.__file__).parents[1]
    for page in [root / "README.md", *(root / "docs").glob("*.md")]:
        blocks = re.findall(r"^```\w+\n.*?^```\n", page.read_text("utf-8"), re.S | re.M)
        if page.stem != "command-line":
            blocks = [block for block in blocks if block.startswith("```python\n")]
        if blocks:
            (FOLDER / "manual" / page.name).write_text("\n".join(blocks), "utf-8")


def write_stored():
    stored.FOLDER.mkdir()
    observed = {}
    for name, (data, make) in stored.STORED.items():
        obj = make(data())
        (stored.FOLDER / f"{name}.pkl").write_bytes(pickle.dumps(obj))
        if name not in stored.ONLY_PICKLED:
            fastmoc.save(obj, stored.FOLDER / f"{name}.fastmoc")
        observed |= {f"{name}.{key}": value for key, value in observe(obj, data().test).items()}
    np.savez_compressed(stored.FOLDER / "observed.npz", **observed)
    (stored.FOLDER / "review.pkl").write_bytes(pickle.dumps(stored.review()))
    stored.review().save(stored.FOLDER / "review.fastmoc")


if __name__ == "__main__":
    FOLDER.mkdir()
    write_json("signatures", interface.signatures())
    write_json("commands", interface.commands())
    write_json("quality", {name: quality.measure(name) for name in quality.FITS})
    write_examples()
    write_stored()
