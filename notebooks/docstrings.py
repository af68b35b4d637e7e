"""Real text that needs no download: the docstrings of the installed NumPy, SciPy and scikit-learn.

Their authors wrote it. The topics are simply the subpackages that they filed it under.
"""

import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np


def load_docstrings() -> tuple[np.ndarray, np.ndarray]:
    """Distinct texts of 20 words or more, and each one's subpackage, such as "scipy.signal"."""
    topics = {}
    for package in ("numpy", "scipy", "sklearn"):
        root = Path(find_spec(package).origin).parent
        for path in sorted(root.rglob("*.py")):
            folders = path.relative_to(root).parts[:-1]
            if "tests" in folders:
                continue
            for text in re.findall(r'"""(.*?)"""', path.read_text("utf-8"), re.DOTALL):
                # Examples and dotted names would give the subpackage away.
                text = re.sub(r"\b(numpy|scipy|sklearn)\.[\w.]+", "", text.split(">>>")[0])
                if len(words := text.split()) >= 20:
                    topics.setdefault(" ".join(words), ".".join([package, *folders[:1]]))
    return np.array(list(topics), dtype=object), np.array(list(topics.values()))
