"""A program written against any release keeps working: its interface can only grow."""

import json
from operator import attrgetter

import pytest

import fastmoc
from tests.released import interface
from tests.released.data import RELEASES


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def pinned(release):
    return lambda name: json.loads((RELEASES[release] / f"{name}.json").read_text())


def breaks(old, new):
    """The parameters by which a call that suited `old` would fail or change under `new`."""
    by_position = [p for p in old if p[1].startswith("POSITIONAL")]
    moved = [p for i, p in enumerate(by_position) if new[i : i + 1] != [p]]
    changed = [p for p in old if p not in new]
    required = [p for p in new if p not in old and p[2] is None and not p[1].startswith("VAR")]
    return sorted({p[0] for p in moved + changed + required})


def test_signatures_only_grow(pinned, release):
    faults = {}
    for name, old in pinned("signatures").items():
        if old is None:  # A property may become an attribute that each instance sets.
            owner, _, member = name.rpartition(".")
            kind = attrgetter(owner)(fastmoc)
            assert hasattr(kind, member) or member in kind.__annotations__, name
        elif names := breaks(old, interface.parameters(attrgetter(name)(fastmoc))):
            faults[name] = names
    # These two got new defaults in bdad8e7. CHANGELOG.md has the steps.
    assert faults == ({} if release == "bdad8e7" else {"save": ["sample"], "centered_svd": ["tol"]})


def test_star_import_gives_every_released_name(pinned):
    assert {name for name in pinned("signatures") if "." not in name} <= set(fastmoc.__all__)


@pytest.mark.parametrize(
    ("new", "faults"),
    [
        (lambda X, rank=16, order=None, *, seed=0, extra=1, **more: 0, []),
        (lambda X, rank=8, *, seed=0: 0, ["rank"]),
        (lambda X, order=None, rank=16, *, seed=0: 0, ["rank"]),
        (lambda X, *, rank=16, seed=0: 0, ["rank"]),
        (lambda X, rank=16: 0, ["seed"]),
        (lambda X, rank=16, *, seed=0, extra: 0, ["extra"]),
    ],
)
def test_the_comparison_allows_additions_and_nothing_else(new, faults):
    old = interface.parameters(lambda X, rank=16, *, seed=0: 0)
    assert breaks(old, interface.parameters(new)) == faults


def test_commands_only_grow(pinned, release):
    for name, old in pinned("commands").items():
        if name == "train" and release != "bdad8e7":
            # The changelog has the new default, and a table's classes are text.
            old["options"]["--pos-label"]["type"] = "String"
            old["options"].get("--model", {})["default"] = None
        assert_grew(old, interface.commands()[name])


def assert_grew(old, new):
    assert {flag: new["options"].get(flag) for flag in old["options"]} == old["options"]
    added = [usage for flag, usage in new["options"].items() if flag not in old["options"]]
    assert not any(usage["required"] for usage in added)
    n_old = len(old["arguments"])
    assert not any(usage["required"] for usage in new["arguments"][n_old:])
    for before, after in zip(old["arguments"], new["arguments"][:n_old], strict=True):
        optional = before | {"required": False}
        assert after in (before, optional, optional | {"nargs": -1})
