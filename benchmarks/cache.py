"""The peers' scores, kept on disk so that a change to fastmoc does not pay for them again."""

import json
import os
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib

from benchmarks.data import Corpus

FOLDER = Path(__file__).parent / "local" / "cache"


def remembered(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep `function(corpus, *settings)` as JSON. It must not run fastmoc or return a time.

    The key is the data, the settings and the peers' versions. After changing how a peer is
    run, delete the folder.
    """
    versions = [version(name) for name in ("liblinear-official", "scikit-learn")]

    @wraps(function)
    def recall(corpus: Corpus, *settings: Any, **named: Any) -> Any:
        key = joblib.hash(repr((corpus.fingerprint, (*settings, *named.items()), versions)))
        path = FOLDER / function.__name__ / f"{key}.json"
        if not path.is_file():
            text = json.dumps(function(corpus, *settings, **named))
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_text(text)
            partial.replace(path)
        return json.loads(path.read_text())

    return recall
