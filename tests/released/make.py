"""Made the fixtures in the folder bdad8e7. Never remake a release's fixtures.

In a checkout of that commit, with a copy of this folder in its tests, it ran as

    python -m tests.released.make

Those of 718d77f were made in the same way, and those of e1bc336 from `pickles.PICKLES`.
"""

import json
import pickle
import re
from pathlib import Path

import numpy as np

import fastmoc
from tests.released import interface, quality, stored, taggers
from tests.released.data import RELEASES
from tests.released.pickles import observe

RELEASE = "bdad8e7"
FOLDER = RELEASES[RELEASE]


def write_json(name, values):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in values.items()]
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_examples():
    (FOLDER / "manual").mkdir()
    root = Path(fastmoc.__file__).parents[1]
    for page in [root / "README.md", *(root / "docs").glob("*.md")]:
        blocks = re.findall(r"^```\w+\n.*?^```\n", page.read_text("utf-8"), re.S | re.M)
        if page.stem not in ("command-line", "tables"):
            blocks = [block for block in blocks if block.startswith("```python\n")]
        if blocks:
            (FOLDER / "manual" / page.name).write_text("\n".join(blocks), "utf-8")


def write_stored(folder):
    folder.mkdir()
    observed = {}
    for name, (data, make) in stored.STORED[RELEASE].items():
        obj = make(data())
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(obj))
        if name not in stored.ONLY_PICKLED:
            fastmoc.save(obj, folder / f"{name}.fastmoc")
        observed |= {f"{name}.{key}": value for key, value in observe(obj, data().test).items()}
    review = stored.review_with_a_skip()
    (folder / "review.pkl").write_bytes(pickle.dumps(review))
    review.save(folder / "review.fastmoc")
    observed |= {f"review.{key}": value for key, value in stored.observe_review(review).items()}
    np.savez_compressed(folder / "observed.npz", **observed)


def write_taggers(folder):
    folder.mkdir()
    taggers.write_tables(folder)
    for name, options in taggers.TAGGERS.items():
        model = folder / f"{name}.model"
        columns = "--text", "subject", "--text", "body"
        taggers.command("train", folder / "tickets.csv", model, *columns, *options.split())
        taggers.predict(folder, model, folder / f"{name}.csv")
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(fastmoc.load(model)))
    for name in ("tickets.csv", "new.csv", "checked.csv"):
        (folder / name).unlink()


if __name__ == "__main__":
    FOLDER.mkdir()
    write_json("signatures", interface.signatures())
    write_json("commands", interface.commands())
    write_json("quality", {name: quality.measure(name) for name in quality.FITS})
    write_examples()
    write_stored(FOLDER / "stored")
    write_taggers(FOLDER / "taggers")
