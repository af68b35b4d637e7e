"""The manual's examples run, its links lead somewhere, and it names the whole public API."""

import inspect
import re
from pathlib import Path

import matplotlib
import pytest

import fastmoc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for number, example in enumerate(examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), namespace)
    modules = {getattr(value, "__module__", None) or "" for value in namespace.values()}
    assert any(module.startswith("fastmoc") for module in modules) or "fastmoc" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", fastmoc.__all__)
def test_the_api_page_has_every_name_and_parameter(name):
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    words = [name, *inspect.signature(getattr(fastmoc, name)).parameters]
    assert [word for word in words if not re.search(rf"\b{word}\b", page)] == []
