"""The tables of raw text."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from benchmarks.data import DATA

SIB = tuple(f"sib_{language}" for language in ("eng", "deu", "fin", "kor", "tha", "zho"))


@dataclass(frozen=True)
class Task:
    """Each table has the columns `text` and `label`. Tags have commas between them."""

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    has_tags: bool

    def arguments(self) -> list[str]:
        return ["--text", "text", "--label", "label", *["--label-separator", ","] * self.has_tags]

    def target(self, rows: pd.DataFrame) -> Any:
        return rows.label.str.get_dummies(",") if self.has_tags else rows.label


def load_task(name: str, quick: bool = False) -> Task:
    def read(part: str) -> pd.DataFrame:
        [path] = (DATA / "text").glob(f"{name}_{part}.*")
        table = pd.read_csv(
            path,
            sep="\t" if ".tsv" in path.suffixes else ",",
            header=0,
            names=["text", "label"],
            keep_default_na=False,
        )
        # fastText learns in the file's order, and banking77 is sorted by class.
        return table.sample(frac=1, random_state=0)[: 2000 if quick else None]

    return Task(name, read("train"), read("test"), has_tags=name == "goemotions")


def load_screening_sets() -> list[pd.DataFrame]:
    return [pd.read_json(path, lines=True) for path in sorted((DATA / "reviews").iterdir())]
