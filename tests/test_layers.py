"""Imports point down the list in docs/architecture.md, and no modules import each other."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import fastmoc

LAYERS = [
    "__main__", "cli", "plotting", "datasets", "metrics", "onnx", "io", "readers", "review",
    "estimators", "kernels", "updates", "training", "prepare", "evidence", "model", "solver",
    "background", "text", "records", "data", "compiled",
]  # fmt: skip
PACKAGE = Path(fastmoc.__file__).parent
PATHS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(path):
    """The package's modules that a file imports, even inside a function or only for types."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in PATHS)
        elif isinstance(node, ast.ImportFrom) and node.module in PATHS:
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in PATHS else node.module for name in names)


IMPORTS = {name: set(imported(path)) for name, path in PATHS.items()}


def test_no_import_points_up():
    def depth(name):
        return LAYERS.index(name.split(".")[1]) if "." in name else -1

    assert [(a, b) for a in IMPORTS for b in IMPORTS[a] if depth(b) < depth(a)] == []


def test_there_is_no_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(PATHS)
