"""What the first release pickled opens whole, and stays in use."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastmoc
from tests.released.data import FIXTURES
from tests.released.pickles import ESTIMATORS, FOLDER, PICKLES, Tagger, load, observe, words

LINEAR = ["binary", "cost", "wide", "frame", "given_background", "no_sample", "search", "subclass"]


def assert_same(actual, expected, name=""):
    if np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-11, err_msg=name)
    else:
        np.testing.assert_array_equal(actual, expected, name)


def assert_as_pinned(path, name, values):
    with np.load(path) as pinned:
        keys = [key for key in pinned if key.startswith(f"{name}.")]
        assert keys
        for key in keys:
            assert_same(values[key.removeprefix(f"{name}.")], pinned[key], key)


def assert_as_pickled(name, obj):
    assert_as_pinned(FIXTURES / "pickled.npz", name, observe(obj, PICKLES[name][0]().test))


@pytest.mark.parametrize("name", PICKLES)
def test_it_scores_as_it_did_and_pickles_again(name):
    obj = load(name)
    assert_as_pickled(name, obj)
    assert_as_pickled(name, pickle.loads(pickle.dumps(obj)))


def test_a_process_that_has_not_imported_fastmoc_loads_them(tmp_path):
    names = ["background_wide.pkl", "pipeline.pkl", "kernel.pkl", "evidence_svc.pkl", "svd.pkl"]
    script = (
        "import pickle, sys\n"
        "objects = [pickle.load(open(path, 'rb')) for path in sys.argv[1:]]\n"
        "sys.stdout.buffer.write(pickle.dumps(objects))"
    )
    command = [sys.executable, "-c", script, *(FOLDER / name for name in names)]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=tmp_path).stdout
    for name, obj in zip(names, pickle.loads(output), strict=True):
        assert_as_pickled(name, obj)


@pytest.mark.filterwarnings("ignore:A model file cannot hold")
@pytest.mark.parametrize(
    "name", [name for name in PICKLES if not name.startswith(("pipe", "sub", "path", "svd"))]
)
def test_it_can_be_saved(name, tmp_path):
    fastmoc.save(load(name), tmp_path / "saved")
    assert_as_pickled(name, fastmoc.load(tmp_path / "saved"))


@pytest.mark.parametrize("name", [*LINEAR, "multilabel", "kernel", "kernel_exact"])
def test_its_threshold_moves(name):
    model, test = load(f"{name}.pkl"), PICKLES[f"{name}.pkl"][0]().test
    probabilities = model.predict_proba(test)
    scores = model.set_threshold(0.3).decision_function(test)
    if scores.ndim == 1:
        is_second_rare = model.pos_label != 0
        scores, probabilities = (
            (scores, probabilities[:, 1]) if is_second_rare else (-scores, probabilities[:, 0])
        )
    np.testing.assert_array_equal(scores > 0, probabilities > 0.3)
    assert np.isfinite(model.set_threshold(min_recall=0.7).decision_function(test)).all()


@pytest.mark.parametrize("name", ["binary", "wide", "given_background", "search", "subclass"])
def test_it_gains_a_label(name, monkeypatch):
    model, data = load(f"{name}.pkl"), PICKLES[f"{name}.pkl"][0]()
    before = model.decision_function(data.test)
    assert_same(model.add_label(data.positives(1)).decision_function(data.test)[:, 0], before)
    # The new label has the ridge that the model was stored with, which capped no column.
    monkeypatch.setattr("fastmoc.background.moments._CAP_PARTS", 1)
    chosen = getattr(model, "best_params_", {"nu": model.nu})
    alone = fastmoc.MomentClassifier(background=load(f"{name}.pkl").background_, **chosen)
    np.testing.assert_allclose(model.coef_[1], alone.fit(data.positives(1)).coef_[0], atol=1e-8)


@pytest.mark.parametrize("name", [*LINEAR, "l1_max_read"])
def test_it_knows_its_l1_max(name):
    with np.load(FIXTURES / "l1_max.npz") as pinned:
        expected = pinned[f"{name}.pkl"]
    model = load(f"{name}.pkl")
    assert pickle.loads(pickle.dumps(model)).l1_max_ == pytest.approx(expected, 1e-6)
    assert model.l1_max_ == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize(("name", "target"), [("warm_start", "y"), ("warm_start_sparse", "Y")])
def test_a_warm_start_model_refits_as_a_new_one_does(name, target):
    model, data = load(f"{name}.pkl"), words()
    cold = clone(model).fit(data.X, getattr(data, target))
    assert_same(model.fit(data.X, getattr(data, target)).coef_, cold.coef_)
    assert np.sum(model.fit(data.X, getattr(data, target)).n_iter_) < np.sum(cold.n_iter_)


def test_parameters_are_kept():
    assert load("given_background.pkl").background.index_base == 1
    given, other = load("given_background.pkl"), load("other_background.pkl")
    assert given.background is given.background_
    assert (other.background.sample.shape[0], other.background_.sample.shape[0] > 50) == (50, True)
    search = load("search_callable.pkl")
    assert (search.scoring.__name__, search.cv.n_splits) == ("mean_difference", 2)
    assert search.cv_results_["mean_test_score"].max() == search.best_score_
    tagger = load("subclass.pkl")
    assert type(tagger) is Tagger
    assert tagger.get_params() == {"language": "de", "nu": 0.4}


@pytest.mark.parametrize("name", ["binary", "frame", "search", "kernel_frame", "evidence_svc"])
def test_it_has_every_parameter_of_this_release_and_fits_again(name):
    model, data = load(f"{name}.pkl"), PICKLES[f"{name}.pkl"][0]()
    assert model.get_params().keys() == type(model)().get_params().keys()
    fresh = clone(model).fit(data.X, data.y).decision_function(data.test)
    assert_same(model.fit(data.X, data.y).decision_function(data.test), fresh)


def test_unfitted_estimators_can_be_fitted():
    *plain, linear, kernel = load("unfitted.pkl")
    for model, kind in zip(plain, ESTIMATORS, strict=True):
        assert type(model) is kind
        assert model.get_params() == kind().get_params()
        with pytest.raises(NotFittedError):
            model.predict(words().test)
    assert linear.background is kernel.background
    assert linear.fit(words().positives()).background_ is linear.background
