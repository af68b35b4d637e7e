"""Embed the texts of a JSON file, and save them with the seconds that it took."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

folder, name = Path(sys.argv[1]), sys.argv[2]
texts = json.loads((folder / "texts.json").read_text("utf-8"))
encoder = SentenceTransformer(name)
start = time.perf_counter()
embeddings = encoder.encode(texts, normalize_embeddings=True)
np.savez(folder / "result.npz", embeddings=embeddings, seconds=time.perf_counter() - start)
