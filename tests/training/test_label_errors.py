"""`find_label_errors` finds planted mistakes, and few others."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from fastmoc import (
    KernelMomentClassifier,
    MomentClassifier,
    MomentClassifierCV,
    RareSVC,
    find_label_errors,
)
from tests.builders import corpus, text, topics

pytestmark = pytest.mark.filterwarnings("error")


def flipped(y, count=10):
    wrong = np.r_[np.flatnonzero(y)[:count], np.flatnonzero(y == 0)[:count]]
    return np.where(np.isin(np.arange(len(y)), wrong), 1 - y, y), wrong


@pytest.mark.parametrize(
    "estimator",
    [RareSVC(), RareSVC(C="cv"), RareSVC(C=30.0), MomentClassifier(), MomentClassifierCV()],
)
@pytest.mark.parametrize("names", [[0, 1], ["b", "a"]])
def test_two_classes(estimator, names):
    X, y = text(2000, 2000, signal=0.35)
    noisy, wrong = flipped(y)
    given = np.array(names)[noisy]
    found = find_label_errors(estimator, X, given, n=40)
    assert np.isin(wrong, found["row"]).mean() >= 0.85
    assert set(found["label"]) == {names[1]}
    np.testing.assert_array_equal(found["given"], given[found["row"]])
    assert ((found["probability"] > 0.2) == (found["given"] != names[1])).mean() > 0.9
    assert not hasattr(estimator, "classes_")
    np.testing.assert_array_equal(
        find_label_errors(estimator, X, given, 5)["row"], found["row"][:5]
    )


def test_many_labels_even_on_rows_without_any_and_for_a_label_that_most_rows_have():
    X, Y = corpus(2000, n_labels=3, signal=0.4)
    Y = np.c_[Y[:, :2], 1 - Y[:, 2]]
    noisy = np.column_stack([flipped(y)[0] for y in Y.T])
    found = find_label_errors(RareSVC(), X, pd.DataFrame(noisy, columns=list("abc")), n=120)
    columns = [ord(name) - ord("a") for name in found["label"]]
    np.testing.assert_array_equal(found["given"], noisy[found["row"], columns])
    assert (found["given"] != Y[found["row"], columns]).sum() >= 54


@pytest.mark.parametrize("is_dominated", [False, True])
def test_many_classes(is_dominated):
    X, y = topics(5, 1500)
    y = np.where(y < 3, 0, y) if is_dominated else y
    noisy = y.copy()
    noisy[::20] = np.where(y[::20] == 4, 3, 4)
    found = find_label_errors(RareSVC(), X, noisy, n=150)
    is_wrong = (noisy != y)[found["row"]]
    assert is_wrong.sum() >= 68
    assert (found["label"] == y[found["row"]])[is_wrong].mean() > 0.9
    np.testing.assert_array_equal(found["given"], noisy[found["row"]])


@pytest.mark.parametrize("data", [text(2000, signal=0.5), topics(4, 2000)])
def test_clean_labels_have_few_suspects(data):
    assert len(find_label_errors(RareSVC(), *data, n=1000)["row"]) < 0.05 * len(data[1])


def test_one_warning_names_the_labels_that_cannot_be_judged():
    X, y = text(2000)
    rows = np.arange(2000)
    Y = {
        "real": flipped(y)[0],
        "none": rows < 0,
        "one": rows < 1,
        "three": rows < 3,
        "random": rows % 9 == 0,
    }
    with pytest.warns(
        UserWarning, match="'none', 'one', 'three' has under 5.*'random' ranks"
    ) as seen:
        found = find_label_errors(RareSVC(), X, pd.DataFrame(Y).astype(int))
    assert len(seen) == 1
    assert set(found["label"]) == {"real"}


def test_a_pipeline_takes_texts():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 5 == 0
    texts = [
        " ".join(rng.choice(["aa", "bb", "cc", "dd", "ee"], 6)) + " refund" * int(x) for x in y
    ]
    y[[5, 6]] = False, True
    found = find_label_errors(make_pipeline(TfidfVectorizer(), RareSVC()), texts, y, n=2)
    assert sorted(found["row"]) == [5, 6]


def test_what_it_cannot_do_is_refused():
    with pytest.raises(TypeError, match="not a KernelMomentClassifier"):
        find_label_errors(KernelMomentClassifier(), *text())
    with pytest.raises(ValueError, match="no labels to check"):
        find_label_errors(RareSVC(), text()[0], None)
    with pytest.raises(ValueError, match="n must be"):
        find_label_errors(RareSVC(), *text(), n=0)
