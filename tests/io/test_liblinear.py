import shutil
import subprocess

import numpy as np
import pytest
from liblinear.liblinearutil import load_model, predict
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.exceptions import NotFittedError

from fastmoc import (
    Background,
    EvidenceSVC,
    MomentClassifier,
    MomentClassifierCV,
    RareSVC,
    export_liblinear,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def run_liblinear(path, X):
    """The real predictor's labels and values, and the order of its classes."""
    model = load_model(str(path))
    labels, _, values = predict([], sparse.csr_matrix(X), model, "-q")
    return np.array(labels), np.array(values), model.get_labels()


@pytest.mark.parametrize(("common", "rare"), [(0, 1), (1, -1), (7.0, 2.0), (False, True)])
@pytest.mark.parametrize(
    "estimator", [RareSVC(), MomentClassifier(max_fpr=0.2), MomentClassifier(n_nonzero=3)], ids=str
)
def test_two_classes(small, path, common, rare, estimator):
    X, y = small[0], np.where(small[1], rare, common)
    export_liblinear(model := clone(estimator).fit(X, y), path)
    labels, scores, order = run_liblinear(path, X)
    assert order == [rare, common]
    assert_array_equal(labels, model.predict(X))
    sign = 1 if rare > common else -1
    assert_allclose(sign * scores[:, 0], model.decision_function(X), atol=1e-12)


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("kind", [RareSVC, MomentClassifier])
def test_multiclass(small, widen, path, kind, is_wide):
    X, y = widen(small[0], 100_000) if is_wide else small[0], np.array([5, -2, 9])[small[2]]
    model = kind(background=Background.from_data(X[:5])).fit(X, y)
    export_liblinear(model, path)
    labels, scores, order = run_liblinear(path, X)
    assert order == [-2, 5, 9]
    assert_array_equal(labels, model.predict(X))
    assert_allclose(scores, model.decision_function(X), atol=1e-10)
    assert len(path.read_text().splitlines()) == 6 + X.shape[1] + 1


def test_two_classes_that_are_left_of_three(small, path):
    X, _, classes, _ = small
    export_liblinear(model := RareSVC().fit(X, classes).remove_label(1), path)
    labels, scores, order = run_liblinear(path, X)
    assert order == [2, 0]
    assert_array_equal(labels, model.predict(X))
    assert_allclose(scores, np.diff(model.decision_function(X)), atol=1e-10)


def test_a_search(small, path):
    X, y, _, _ = small
    export_liblinear(model := MomentClassifierCV(nu=0.5, hard_negatives=0).fit(X, y), path)
    assert_array_equal(run_liblinear(path, X)[0], model.predict(X))


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_zero_based_model_keeps_the_numbers_of_its_files(small, widen, path, is_wide):
    X, y = widen(small[0], 2**17) if is_wide else small[0], small[1]
    model = MomentClassifier(background=Background.from_data(X, index_base=0)).fit(X, y)
    with pytest.warns(UserWarning, match="uses feature 0"):
        export_liblinear(model, path)
    readable = X[X[:, [0]].toarray().ravel() == 0]
    assert_array_equal(run_liblinear(path, readable[:, 1:])[0], model.predict(readable))


@pytest.mark.skipif(not shutil.which("liblinear-predict"), reason="liblinear-tools is absent")
@pytest.mark.parametrize("target", [1, 2])
def test_the_predict_program(small, path, target):
    X, y = small[0], small[target]
    data, output = path.with_name("data"), path.with_name("output")
    export_liblinear(model := MomentClassifier().fit(X, y), path)
    dump_svmlight_file(X, y, str(data), zero_based=False)
    subprocess.run(["liblinear-predict", "-q", data, path, output], check=True)
    assert_array_equal(np.loadtxt(output), model.predict(X))


def test_what_the_format_cannot_hold_is_refused(small, widen, path):
    X, y, _, Y = small
    path.write_text("old")
    for model, error, remedy in [
        (MomentClassifier().fit(X, Y), ValueError, "each label as a two-class model"),
        (MomentClassifier().fit(X, y.astype(str)), ValueError, "'0'. Number the classes"),
        (MomentClassifier().fit(X, y * 2**31), ValueError, "Number the classes"),
        (MomentClassifier().fit(widen(X, 2**31), y), ValueError, "fewer columns"),
        (MomentClassifier().fit(widen(X, 2**30), small[2]), ValueError, "3 x 1,073,741,825"),
        (MomentClassifier(), NotFittedError, "Call fit"),
        (EvidenceSVC(), TypeError, "fastmoc.save"),
        (Background.from_data(X), TypeError, "fastmoc.save"),
    ]:
        with pytest.raises(error, match=remedy):
            export_liblinear(model, path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"
