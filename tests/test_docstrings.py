"""Public docstrings follow numpydoc, give the real defaults, and have examples that run."""

import doctest
import inspect
import re

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot as plt
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import fastmoc.onnx
from tests.public import PUBLIC, RESULTS, find

# An extended summary and "See Also" are optional, and the summary follows the opening quotes.
# Only classes need examples, which a test below sees to.
OPTIONAL = {"ES01", "SA01", "GL01", "EX01"}


@pytest.mark.parametrize("name", [*PUBLIC, "onnx"])
def test_numpydoc_finds_no_fault(name):
    waived = OPTIONAL | ({"PR01"} if name in RESULTS else set())  # Undocumented parameters.
    faults = validate(f"fastmoc.{name}")["errors"]
    assert [fault for fault in faults if fault[0] not in waived] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_the_stated_defaults_are_the_real_ones(name):
    stated = {
        parameter: eval(match[1], {"np": np, "numpy": np})
        for entry in NumpyDocString(inspect.getdoc(find(name)))["Parameters"]
        if (match := re.search(r"default=(.+)", entry.type))
        for parameter in entry.name.split(", ")
    }
    parameters = inspect.signature(find(name)).parameters.values()
    assert stated == {p.name: p.default for p in parameters if p.default is not p.empty}


@pytest.mark.parametrize(
    "name", [name for name in PUBLIC if inspect.isclass(find(name)) or ">>>" in find(name).__doc__]
)
def test_examples_give_what_they_show(name, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(find(name)), {}, name, None, 0)
    result = doctest.DocTestRunner(verbose=False).run(examples)
    plt.close("all")
    assert result.attempted
    assert not result.failed


def test_importing_onnx_is_its_whole_interface():
    defined = inspect.getmembers(
        fastmoc.onnx, lambda each: getattr(each, "__module__", None) == "fastmoc.onnx"
    )
    assert [name for name, _ in defined if not name.startswith("_")] == []
