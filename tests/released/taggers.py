"""The taggers that the command of release bdad8e7 trained, and the table that they learnt from."""

import numpy as np
import pandas as pd

from fastmoc.cli.commands import fastmoc
from fastmoc.cli.console import run
from tests.released.data import N_TEST, corpus
from tests.released.pickles import as_texts

TAGS = np.array(["art", "law", "sea"])
# Each tagger's options of `train`, after the columns of text.
TAGGERS = {
    "classes": "--label topic",
    "two_classes": "--label art --max-fpr 0.1",
    "tags": "--label tags --label-separator ; --threshold f1",
    "tick_columns": "--label art --label law",
    "characters": "--label topic --char-ngrams",
    "moment": "--label topic --model moment --rank 2",
    "classes_with_rows": "--label topic --keep-rows",
    "tags_with_rows": "--label tags --label-separator ; --keep-rows",
}


def tickets():
    """Synthetic texts, with their labels in each form that the command reads."""
    data = corpus(300, 60, 8, 0.15)
    words = [text.split() for text in as_texts(data.X)]
    return pd.DataFrame(
        {
            "id": np.arange(len(words)),
            "subject": [" ".join(each[:2]).title() + "!" for each in words],
            "body": [" ".join(each[2:]) + ", größer 😀" for each in words],
            "topic": data.classes,
            "tags": [";".join(TAGS[row == 1]) for row in data.Y],
            "art": np.where(data.Y[:, 0], "yes", "no"),
            "law": np.where(data.Y[:, 1], "yes", "no"),
        }
    )


def write_tables(folder):
    tickets()[N_TEST:].to_csv(folder / "tickets.csv", index=False)
    for name in ("new.csv", "checked.csv"):
        tickets()[:N_TEST].to_csv(folder / name, index=False)


def command(*arguments):
    assert run(fastmoc, list(map(str, arguments))) == 0


def predict(folder, model, output):
    command("predict", folder / "new.csv", model, output, "--keep", "id", "--probabilities")
