"""Tune, train and test fastText: `fasttext_peer.py FOLDER REPEATS SETTINGS`.

SETTINGS is JSON: a grid to search, and a list of fixed settings. The folder has fit.txt and
validation.txt, which together are train.txt, and test.txt.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from time import perf_counter

import fasttext

folder, repeats, (grid, fixed) = Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])


def train(stem: str, settings: dict) -> object:
    return fasttext.train_supervised(str(folder / f"{stem}.txt"), thread=1, verbose=0, **settings)


def validated(settings: dict) -> float:
    return train("fit", settings).test(str(folder / "validation.txt"))[1]


def tested(settings: dict) -> tuple[float, float, int]:
    start = perf_counter()
    model = train("train", settings)
    model.save_model(str(path := folder / "peer.bin"))
    return perf_counter() - start, model.test(str(folder / "test.txt"))[1], path.stat().st_size


if __name__ == "__main__":
    choices = [dict(zip(grid, each, strict=True)) for each in product(*grid.values())]
    # A second model in one process can start from stale memory, and then fails with NaN.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        start = perf_counter()
        scores = list(pool.map(validated, choices))
        tuning = perf_counter() - start
        results = [
            (settings, list(pool.map(tested, [settings | {"seed": n} for n in range(repeats)])))
            for settings in (choices[scores.index(max(scores))], *fixed)
        ]
    (folder / "peer.json").write_text(json.dumps([tuning, results]))
