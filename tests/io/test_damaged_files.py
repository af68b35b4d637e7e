import io
import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

import fastmoc
from fastmoc import Background, load, save

KINDS = {
    "MomentClassifierCV": {"nu": 0.5, "ridge": 15.0, "hard_negatives": 0, "cv": 2},
    "RareSVC": {"C": "cv", "cv": 2, "sample_size": 0},
    "KernelMomentClassifier": {"n_landmarks": 8},
    "EvidenceSVC": {"C": 1.0, "gamma": 0.3},
    "EvidenceOneClassSVM": {"gamma": 0.05},
}


class Saved:
    """A model's file, and ways to write it again with a part changed and checksums that hold."""

    def __init__(self, model, X, path):
        self.model, self.X, self.path = model, X, path
        save(model, path)
        self.content = path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}

    def manifest(self):
        return json.loads(self.members["fastmoc.json"])

    def arrays(self):
        return {name: np.load(io.BytesIO(data)) for name, data in [*self.members.items()][1:]}

    def load_bytes(self, content):
        self.path.write_bytes(content)
        return load(self.path)

    def load_with(self, name, value):
        if isinstance(value, np.ndarray):
            np.save(buffer := io.BytesIO(), value)
            value = buffer.getvalue()
        value = json.dumps(value) if isinstance(value, dict) else value
        with zipfile.ZipFile(self.path, "w") as archive:
            for member, content in (self.members | {name: value}).items():
                archive.writestr(member, content)
        return load(self.path)


@pytest.fixture(scope="module")
def files(small, widen, tmp_path_factory):
    path, files = tmp_path_factory.mktemp("damaged") / "model", {}
    for kind, parameters in KINDS.items():
        X, y = small[0][:60], small[1][:60]
        if "Moment" in kind:
            X = widen(X)
            parameters = {**parameters, "background": Background.from_data(X[:6], rank=2)}
        files[kind] = Saved(getattr(fastmoc, kind)(**parameters).fit(X, y), X, path)
    return files


@pytest.fixture
def saved(files):
    return files["MomentClassifierCV"]


def test_foreign_files(saved):
    np.savez(arrays := io.BytesIO(), mean=np.zeros(3))
    for content in (b"1 1:2\n", b"solver_type L2R_LR\n" * 9, pickle.dumps([1]), arrays.getvalue()):
        with pytest.raises(ValueError, match="model is not a fastmoc file"):
            saved.load_bytes(content)
    with pytest.raises(ValueError, match="model is empty"):
        saved.load_bytes(b"")
    with pytest.raises(FileNotFoundError):
        load(saved.path.with_name("absent"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 99, "kind": None}, "version 99"),
        ({"kind": "Forest"}, "Forest"),
        ({"kind": "save"}, "save"),
        ({"parameters": {"depth": 3}}, "depth"),
    ],
)
def test_newer_files(saved, change, cause):
    with pytest.raises(ValueError, match=f"newer fastmoc.*{cause}.*Upgrade"):
        saved.load_with("fastmoc.json", saved.manifest() | change)


def test_every_truncation_is_refused(saved):
    size = len(saved.content)
    for length in (*range(42, size, 61), *range(size - 30, size)):
        with pytest.raises(ValueError, match="model is damaged: it is cut short"):
            saved.load_bytes(saved.content[:length])


def loads_or_is_refused(action, *arguments):
    """The object, or None after an error of load's own."""
    try:
        return action(*arguments)
    except ValueError as error:
        if not any(cause in str(error) for cause in ("is damaged", "newer", "not a fastmoc file")):
            raise
    return None


def test_a_flipped_byte_is_refused_or_harmless(saved):
    rng, size = np.random.default_rng(0), len(saved.content)
    expected, n_refused = saved.model.decision_function(saved.X), 0
    # The table of contents has no checksum, so it gets a share of its own.
    contents = saved.content.index(b"PK\1\2")
    places = np.r_[rng.integers(size, size=150), rng.integers(contents, size, 150), -30:0]
    for place in places:
        content = bytearray(saved.content)
        content[place] ^= rng.integers(1, 256)
        if loaded := loads_or_is_refused(saved.load_bytes, content):
            assert (loaded.decision_function(saved.X) == expected).all()
        n_refused += loaded is None
    assert n_refused > len(places) / 2


def spoilt_versions(name, array):
    def with_last(value):
        spoilt = array.copy()
        spoilt.flat[-1] = value
        return spoilt

    yield array[None]
    yield np.zeros_like(array, np.int8)
    if array.ndim and array.size:
        yield array[1:]
        yield np.concatenate([array, array[-1:]])
    is_report = name.endswith(("dual_gap.npy", "C.npy", "best_score.npy", "log_evidence.npy"))
    if array.dtype.kind == "f" and array.size and not is_report:
        yield from (with_last(np.nan), with_last(-np.inf if "knee" in name else np.inf))
    if array.dtype == np.uint32 and array.size > 1:
        yield from (with_last(2**24), with_last(array[-2]))
    if name.endswith("starts.npy"):
        yield from (with_last(array[-1] + 1), array - 1, np.r_[0, 2**40, array[2:]])


def is_tested_elsewhere(kind, path):
    shared = ("background/", "labels/", "weights/")
    return kind in ("RareSVC", "KernelMomentClassifier") and path.startswith(shared)


@pytest.mark.parametrize("kind", KINDS)
def test_every_array_is_checked(files, kind):
    saved = files[kind]
    for name, array in saved.arrays().items():
        takes_any_type = name.endswith("classes.npy") or "/dict/" in name
        if takes_any_type or is_tested_elsewhere(kind, name):
            continue
        for spoilt in spoilt_versions(name, array):
            with pytest.raises(ValueError, match="model is damaged"):
                saved.load_with(name, spoilt)


def places_in(node, path=()):
    for name, item in node.items():
        yield (*path, name)
        if isinstance(item, dict) and name != "parameters" and "npy" not in item:
            yield from places_in(item, (*path, name))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_any_field_of_the_manifest_may_be_wrong(files, kind):
    saved = files[kind]
    for *parents, name in places_in(saved.manifest()):
        if is_tested_elsewhere(kind, "/".join([*parents, name])):
            continue
        for value in (..., None, 10**400, "shared", {"tuple": 1}):
            node = manifest = saved.manifest()
            for parent in parents:
                node = node[parent]
            node.pop(name) if value is ... else node.update({name: value})
            if loaded := loads_or_is_refused(saved.load_with, "fastmoc.json", manifest):
                assert np.isfinite(loaded.decision_function(saved.X)).all()


@pytest.mark.parametrize("manifest", ["[]", "{", "{}", "[" * 10**5], ids=len)
def test_a_manifest_that_is_no_record(saved, manifest):
    with pytest.raises(ValueError, match="model is damaged"):
        saved.load_with("fastmoc.json", manifest)


@pytest.mark.parametrize("shape", [(10**8,), (2**40, 2**40), (0, 2**40), (-1,)])
def test_a_declared_size_is_refused_before_allocating(saved, shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(buffer := io.BytesIO(), header)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"factors\.npy is corrupt \(it declares"):
            saved.load_with("background/factors.npy", buffer.getvalue())
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("tag", ["dict", "strings", "scalar", "unknown"])
def test_a_vast_range_is_not_expanded(saved, tag):
    change = {"feature_names": {tag: [{"range": [0, 10**15, 1]}]}}
    with pytest.raises(ValueError, match=r"damaged.*feature_names"):
        saved.load_with("fastmoc.json", saved.manifest() | change)


def test_an_array_of_objects_is_not_unpickled(saved):
    with pytest.raises(ValueError, match="declares object"):
        saved.load_with("labels/classes.npy", np.array([0, 1], object))


def test_the_other_byte_order_is_read(saved):
    for name, array in saved.arrays().items():
        loaded = saved.load_with(name, array.astype(array.dtype.newbyteorder()))
        assert (loaded.predict_proba(saved.X) == saved.model.predict_proba(saved.X)).all()
