import enum
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import fastmoc
from fastmoc import (
    Background,
    EvidenceOneClassSVM,
    EvidenceSVC,
    KernelMomentClassifier,
    MomentClassifier,
    MomentClassifierCV,
    RareSVC,
    load,
    save,
)
from fastmoc.background import whitener
from fastmoc.model import linear
from fastmoc.records.fields import VERSION

ESTIMATORS = [
    MomentClassifier(),
    MomentClassifier(C=0.1, l1=0.01, max_fpr=0.05, rank=0),
    MomentClassifier(n_nonzero=4, hard_negatives=2, threshold="f1", pos_label=0),
    MomentClassifierCV(nu=[0.3, 0.6], ridge=np.array([5.0]), hard_negatives=range(2), cv=2),
    RareSVC(),
    RareSVC(C="cv", cv=2, class_weight={np.int64(0): 2, 1: 0.5}, sample_size=50),
    MomentClassifier(class_weight={1: 2.0}, min_precision=0.6, sample_size=0),
    KernelMomentClassifier(n_landmarks=20, min_recall=0.8),
    KernelMomentClassifier(n_landmarks=None, kernel="poly", degree=2, coef0=1.0),
    EvidenceSVC(C=(1, 2), gamma=0.3),
    EvidenceOneClassSVM(gamma=[0.02, 0.05]),
]
METHODS = (
    *("decision_function", "predict", "predict_proba", "predict_top_k"),
    *("dont_know_proba", "score_samples", "acceptance_proba"),
)


def assert_identical(found, expected):
    if sparse.issparse(expected):
        assert sparse.issparse(found)
        assert found.shape == expected.shape
        assert (found != expected).nnz == 0
    elif isinstance(expected, np.ndarray):
        assert found.dtype == expected.dtype
        assert_equal(found.tolist(), expected.tolist())
    else:
        assert isinstance(expected, type(found))
        assert_equal(found, expected)


def assert_same_model(loaded, model, X):
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    for name in {*model.get_params(deep=False), *(n for n in dir(model) if n.endswith("_"))}:
        value = getattr(model, name, None)
        if name[0] != "_" and name != "scaling_" and not isinstance(value, Background):
            assert_identical(getattr(loaded, name, None), value)
    for method in METHODS:
        if hasattr(model, method):
            assert_identical(getattr(loaded, method)(X), getattr(model, method)(X))
    assert_equal(getattr(loaded, "fpr_bound_", None), getattr(model, "fpr_bound_", None))


def manifest_of(path):
    with np.load(path) as file:
        return json.loads(file["fastmoc.json"])


def test_every_public_estimator_is_tested():
    public = {name for name in fastmoc.__all__ if hasattr(getattr(fastmoc, name), "predict")}
    assert public == {type(estimator).__name__ for estimator in ESTIMATORS}


@pytest.mark.parametrize("form", ["sparse", "frame"])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_loaded_model_is_whole(small, reloaded, tmp_path, estimator, form):
    X, y = small[0][:120], small[1][:120]
    X = pd.DataFrame(X.toarray()).add_prefix("wört ") if form == "frame" else X
    model = clone(estimator).fit(X, y)
    loaded = reloaded(model)
    assert manifest_of(tmp_path / "saved")["version"] == VERSION
    assert_same_model(loaded, model, X)
    assert_same_model(pickle.loads(pickle.dumps(loaded)), model, X)
    assert_same_model(reloaded(loaded), model, X)
    assert_same_model(clone(loaded).fit(X, y), model, X)
    assert_same_model(loaded.fit(X[20:], y[20:]), model.fit(X[20:], y[20:]), X)


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("task", ["positives", "binary", "multiclass", "multilabel"])
@pytest.mark.parametrize("kind", [RareSVC, MomentClassifier])
def test_thresholds_and_new_labels(small, widen, reloaded, kind, task, is_wide):
    X, y, classes, Y = small
    X = widen(X) if is_wide else X
    # Three rows leave the positives many columns that the background lacks.
    model = kind(background=Background.from_data(X[:3] if is_wide else X, rank=2), keep_rows=True)
    targets = {"binary": y, "multiclass": classes, "multilabel": sparse.csr_array(Y)}
    model.fit(X[y == 1]) if task == "positives" else model.fit(X, targets[task])
    loaded = reloaded(model)
    assert loaded.background is loaded.background_
    if task != "multiclass":
        for rule in ({"threshold": "f1"}, {"max_fpr": 0.4}, {"min_recall": 0.7}):
            assert_same_model(loaded.set_threshold(**rule), model.set_threshold(**rule), X)
    assert_same_model(loaded.add_label(X[50:70], 7), model.add_label(X[50:70], 7), X)
    assert_same_model(reloaded(loaded), model, X)
    assert loaded.top_features(label=7) == model.top_features(label=7)


@pytest.mark.parametrize("estimator", [RareSVC(C="cv", cv=2), MomentClassifier()], ids=repr)
def test_a_tagger_keeps_its_names_and_cuts(small, reloaded, monkeypatch, estimator):
    # With no room for dense weights, a fourth label is scored in another way than the first three.
    monkeypatch.setattr(linear, "_DENSE_LIMIT", 1)
    X, Y = small[0], pd.DataFrame(small[3], columns=["art", "läw", "sea"])
    model = clone(estimator).fit(X, Y).set_threshold(min_recall=0.9, label="läw")
    assert_same_model(reloaded(model), model, X)
    model.add_label(X[:30], "late").remove_label("art")
    for copy in (reloaded(model), pickle.loads(pickle.dumps(model))):
        assert copy.label_names_.tolist() == ["läw", "sea", "late"]
        assert_same_model(copy, model, X)
        assert copy.top_features(label="sea") == model.top_features(label="sea")


def test_a_search_adds_labels_with_its_choice(small, reloaded):
    X, y, _, _ = small
    model = clone(ESTIMATORS[3]).fit(X, y)
    assert_same_model(reloaded(model, sample=True).add_label(X[:20]), model.add_label(X[:20]), X)


@pytest.mark.parametrize("n_landmarks", [None, 20])
def test_a_wide_kernel_with_many_labels(small, widen, reloaded, n_landmarks):
    X, Y = widen(small[0]), small[3]
    background = Background.from_data(X[:8], rank=2)
    model = KernelMomentClassifier(n_landmarks=n_landmarks, background=background).fit(X, Y)
    assert_same_model(reloaded(model), model, X)


@pytest.mark.filterwarnings("ignore")
@given(
    estimator=st.sampled_from([RareSVC(), MomentClassifier(), MomentClassifier(ridge=0.0)]),
    seed=st.integers(0, 99),
    n_rows=st.integers(3, 40),
    width=st.sampled_from([1, 5, 2**31]),
    density=st.sampled_from([0.0, 0.3, 1.0]),
    size=st.sampled_from([1.0, 1e-200, 1e200]),
    mean=st.sampled_from([0.0, 1e8]),
)
def test_awkward_data(tmp_path_factory, widen, estimator, seed, n_rows, width, density, size, mean):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "awkward"
    X = sparse.random_array((n_rows, min(width, 5)), density=density, rng=rng, format="csr")
    X.data = (X.data + mean) * size
    X, Y = widen(X, width), rng.random((n_rows, 4)) < [0.3, 0.3, 0, 1]
    weights = np.r_[1, rng.integers(0, 3, n_rows - 1)]
    save(model := clone(estimator).fit(X, Y, weights), path)
    assert_same_model(load(path), model, X)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([True, False]),
        np.array([-3, 7], np.int8),
        np.array([2**62 + 1, 2**62], np.uint64),
        np.array([-1.0, 1.0], np.float32),
        np.array(["späm", "ham"]),
        np.array(["shared", "\ud800\0"], object),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_classes_keep_their_type(small, reloaded, classes):
    X, y, _, _ = small
    model = MomentClassifier(pos_label=classes[1]).fit(X, classes[y])
    assert_same_model(reloaded(model), model, X)


def test_mixed_label_names(small, reloaded):
    X, y, _, _ = small
    model = MomentClassifier().fit(X, y).add_label(X[:20], "name")
    assert reloaded(model).classes_.tolist() == [1, "name"]
    with pytest.raises(TypeError, match=r"type Colour.*strings or numbers"):
        reloaded(model.add_label(X[:20], enum.Enum("Colour", "RED").RED))


@pytest.mark.parametrize("form", ["sparse", "dense", "single", "tiny", "merged", "given"])
def test_a_background(small, reloaded, form):
    X, y, _, _ = small
    X = {"dense": X.toarray(), "single": X.astype("f4"), "tiny": X * 1e-120}.get(form, X)
    known = {"feature_names": [f"w{j}" for j in range(30)], "index_base": 0}
    background = Background.from_data(X, rank=3, **known)
    if form == "merged":
        background = background.merge(Background.from_data(X[:50] * 2))
    if form == "given":
        background = Background(background.mean, background.diag, background.factors, 9.5)
    loaded = reloaded(background)
    for name, member in vars(Background).items():
        if isinstance(member, property):
            assert_identical(getattr(loaded, name), getattr(background, name))
    models = (MomentClassifier(background=each).fit(X[y == 1]) for each in (loaded, background))
    assert_same_model(*models, X)


def test_a_long_background_without_factors(reloaded):
    background = Background(np.ones(70_000), np.ones(70_000), np.zeros((70_000, 0)), 5)
    assert reloaded(background).factors.shape == (70_000, 0)


def test_a_wide_file_holds_only_used_columns_and_one_background(small, widen, tmp_path):
    X, y = widen(small[0]), small[1]
    background = Background.from_data(X, index_base=1)
    save(MomentClassifier(background=background).fit(X, y), tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 60_000
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert sum(name.endswith("/mean.npy") for name in archive.namelist()) == 1
    assert load(tmp_path / "model").background_.index_base == 1


def test_a_background_set_after_the_fit_is_kept_apart(small, reloaded):
    X, y, _, _ = small
    model = MomentClassifier().fit(X, y).set_params(background=Background.from_data(X[:9]))
    loaded = reloaded(model, sample=False)
    assert (loaded.background.n_samples, loaded.background_.n_samples) == (9, (y == 0).sum())
    assert loaded.background.sample is None


def test_l1_max_is_kept_where_it_is_at_hand(small, reloaded):
    X, y, _, _ = small
    model = MomentClassifier().fit(X, y)
    with pytest.raises(AttributeError, match="before saving"):
        _ = reloaded(model).l1_max_
    assert model.l1_max_ == reloaded(model).l1_max_
    for C in (1.0, np.inf):
        assert reloaded(model.set_params(C=C).fit(X, y)).l1_max_ == model.l1_max_
        assert reloaded(model).C == C


def test_scores_do_not_depend_on_the_constants_of_the_loading_release(small, tmp_path, monkeypatch):
    X, y, _, _ = small
    save(model := MomentClassifier().fit(X, y), tmp_path / "model")
    monkeypatch.setattr(whitener, "_FLOOR", 10.0)
    assert (clone(model).fit(X, y).coef_ != model.coef_).any()
    assert_array_equal(load(tmp_path / "model").coef_, model.coef_)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scoring", lambda model, X, y: model.score(X, y)),
        ("cv", KFold(2)),
        ("random_state", np.random.RandomState(0)),
    ],
)
def test_a_parameter_that_is_not_data_warns(small, reloaded, name, value):
    X, y, _, _ = small
    model = MomentClassifierCV(nu=0.5, ridge=15, hard_negatives=0, **{name: value}).fit(X, y)
    with pytest.warns(UserWarning, match=f"parameter {name}.*default") as caught:
        loaded = reloaded(model)
    assert caught[0].filename.endswith("conftest.py")
    assert_same_model(loaded, model.set_params(**{name: getattr(MomentClassifierCV(), name)}), X)


def test_what_cannot_be_saved_leaves_the_old_file(small, tmp_path):
    X, y, _, _ = small
    (path := tmp_path / "model").write_bytes(b"old")
    subclass = type("MomentClassifier", (MomentClassifier,), {})
    for obj in (X, str(path), MomentClassifier, subclass().fit(X, y)):
        with pytest.raises(TypeError, match=r"save\(obj, path\) takes"):
            save(obj, path)
    for estimator in ESTIMATORS:
        with pytest.raises(NotFittedError, match="not fitted"):
            save(estimator, path)
    with pytest.raises(ValueError, match="True or False"):
        save(Background.from_data(X), path, sample="no")
    model = clone(ESTIMATORS[-1]).fit(X)
    model.dual_coef_[0, 0] = np.nan
    with pytest.raises(ValueError, match="cannot be saved: dual_coef holds NaN"):
        save(model, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_labels_are_stacked(small, tmp_path):
    X, _, _, Y = small
    counts = []
    for repeats in (1, 20):
        save(model := MomentClassifier().fit(X, np.tile(Y, repeats)), tmp_path / "model")
        assert_same_model(load(tmp_path / "model"), model, X)
        with np.load(tmp_path / "model") as archive:
            counts.append(len(archive.files))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("estimator", [ESTIMATORS[0], *ESTIMATORS[-2:]], ids=repr)
def test_a_deflated_model_is_whole(small, reloaded, deflating, estimator):
    X, y = small[0][:120].astype(np.float32), small[1][:120]
    model = clone(estimator).fit(X, y)
    assert_same_model(reloaded(model), model, X)


@pytest.mark.parametrize("estimator", ESTIMATORS[-2:], ids=repr)
def test_a_wide_evidence_model_has_a_small_file(small, widen, reloaded, tmp_path, estimator):
    X, y = widen(small[0][:60], 2**31), small[1][:60]
    model = clone(estimator).fit(X, y)
    assert_array_equal(reloaded(model).decision_function(X), model.decision_function(X))
    assert (tmp_path / "saved").stat().st_size < 20_000


def test_only_what_a_file_holds_is_imported(small, tmp_path):
    save(Background.from_data(small[0]), tmp_path / "background")
    save(MomentClassifier().fit(*small[:2]), tmp_path / "model")
    script = """if True:
        import sys
        from fastmoc import export_liblinear, load, save

        def imported(*parts):
            real = [name for name, module in sys.modules.items() if hasattr(module, "__file__")]
            return [name for name in real if any(part in name for part in parts)]

        save(load(sys.argv[1]), sys.argv[1])
        assert not imported("sklearn", "fastmoc.estimators")
        load(sys.argv[2])
        assert not imported("fastmoc.evidence", "fastmoc.kernels")
        assert not imported("estimators.svc", "estimators.evidence")
    """
    paths = [tmp_path / "background", tmp_path / "model"]
    assert subprocess.run([sys.executable, "-c", script, *paths]).returncode == 0
