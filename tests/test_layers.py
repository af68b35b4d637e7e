"""Imports point down the list in docs/architecture.md, never up."""

import ast
from pathlib import Path

import fastmoc

LAYERS = [
    "__init__", "__main__", "cli", "demo", "plotting", "review", "datasets", "onnx", "io",
    "estimators", "kernels", "training", "model", "evidence", "decision", "solvers", "background",
    "sources", "svmlight", "checks", "frames", "sampling", "matrix", "columns", "parallel",
    "errors", "pickling", "_old_pickles", "compiled",
]  # fmt: skip
PACKAGE = Path(fastmoc.__file__).parent


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fastmoc."):
            yield node.module.split(".")[1]


def test_no_import_points_up():
    upward = [
        (str(path.relative_to(PACKAGE)), layer)
        for path in PACKAGE.rglob("*.py")
        for layer in imported_layers(path)
        # These two import the saved fields, but only once something is pickled or unpickled.
        if path.stem not in ("pickling", "_old_pickles")
        if LAYERS.index(layer) < LAYERS.index(Path(path.relative_to(PACKAGE).parts[0]).stem)
    ]
    assert upward == []
