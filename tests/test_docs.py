"""The manual's examples run, its links lead somewhere, and its API page matches the code."""

import inspect
import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from tests.public import PUBLIC, RESULTS, find

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
API = (ROOT / "docs" / "api.md").read_text("utf-8")
SIGNATURES = dict(re.findall(r"^    ([\w.]+)\((.*?)\)$", API, re.DOTALL | re.MULTILINE))


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def parameters(function):
    every = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in every if each.name != "self"]


def run_examples(page):
    """Run a page's examples as one program, and say whether it used this package."""
    matplotlib.use("agg")
    namespace = {}
    for number, example in enumerate(examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), namespace)
    modules = {getattr(value, "__module__", None) or "" for value in namespace.values()}
    return any(module.startswith("fastmoc") for module in modules) or "fastmoc" in namespace


# The README's examples are run with its commands, in test_readme.py.
@pytest.mark.parametrize("page", list(filter(examples, PAGES[1:])), ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files_and_headings(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8"))
    assert [link for link in links if not resolves(link)] == []


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    pages = [page.name for page in (ROOT / "docs").glob("*.md")]
    assert [name for name in pages if f"(docs/{name})" not in readme] == []


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_api_page_has_the_real_signature(name):
    written = eval(f"(lambda {SIGNATURES[name]}: None)", {"np": np})
    assert parameters(written) == parameters(find(name))


def test_the_api_page_lists_everything_public():
    listed = set(map(find, SIGNATURES))
    assert {name for name in PUBLIC if find(name) not in listed} == RESULTS
    assert all(f"`{name}`" in API for name in RESULTS)
