"""`fastmoc.metrics` against plain loops, `predict_top_k`'s floor, and the progress bar."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastmoc import KernelMomentClassifier, MomentClassifier, MomentClassifierCV, RareSVC, metrics
from tests.builders import corpus, text, topics

MEASURES = metrics.precision_at_k, metrics.recall_at_k, metrics.ndcg_at_k


def by_loops(Y, labels, k, weights):
    """Each measure's sum over the rows, for the given ranking and for the best."""
    sums, discounts = np.zeros((2, 3)), 1 / np.log2(np.arange(k) + 2)
    for y, top in zip(Y, labels, strict=True):
        if y.any():
            gains = [weights[j] * y[j] * (j >= 0) for j in top[:k]], np.sort(weights * y)[::-1][:k]
            ideal = discounts[: y.sum()].sum()
            sums += [[sum(g) / k, sum(g) / y.sum(), g @ discounts / ideal] for g in gains]
    return sums


@given(seed=st.integers(0, 10_000), k=st.integers(1, 5))
def test_the_measures_are_their_definitions(seed, k):
    rng = np.random.default_rng(seed)
    Y = (rng.random((30, 8)) < np.linspace(0.05, 0.5, 8)).astype(int)
    labels = np.where(rng.random((30, 5)) < 0.2, -1, rng.random((30, 8)).argsort()[:, :5])
    found = [measure(sparse.csc_array(Y), labels, k) for measure in MEASURES]
    assert found == pytest.approx(by_loops(Y, labels, k, np.ones(8))[0] / 30)
    chances = metrics.propensities(Y)
    found = [measure(Y, labels[:, :k], propensities=chances) for measure in MEASURES]
    assert found == pytest.approx(np.divide(*by_loops(Y, labels, k, 1 / chances)))


# What napkinxc.metrics of napkinXC 0.7.2 gives for these rows, at k = 1 to 5. The scored figures
# are from psprecision_at_k, psrecall_at_k and psndcg_at_k, with Jain_et_al_inverse_propensity.
TRUE_AND_RANKED = [
    ([0], [0, 1, 2, 3, 4]),
    ([0, 1], [2, 1, 0, 5, 7]),
    ([1, 3, 6], [6, 0, 3]),
    ([], [0, 1]),
    ([0, 2], []),
    ([0, 1, 2, 3, 4, 5], [5, 7, 0, 2, 1]),
    ([7], [0, 1, 2, 3, 7]),
    ([0, 4], [4]),
    ([1], [0, 2, 3, 4, 5]),
    ([0, 1, 2], [1, 0, 6, 2]),
]
NAPKINXC_INVERSE_PROPENSITIES = np.array(
    [1.71185151, 1.77014192, 1.94277102, 2.08251939, 2.08251939, 2.30258509, 2.30258509, 2.30258509]
)
NAPKINXC_PLAIN = {
    metrics.precision_at_k: [0.5, 0.35, 0.33333333, 0.3, 0.28],
    metrics.recall_at_k: [0.23333333, 0.31666667, 0.41666667, 0.46666667, 0.58333333],
    metrics.ndcg_at_k: [0.5, 0.42262944, 0.44797704, 0.47316573, 0.51508262],
}
NAPKINXC_SCORED = {
    metrics.precision_at_k: [0.56099459, 0.46754418, 0.5510971, 0.62778453, 0.70475331],
    metrics.recall_at_k: [0.42881165, 0.4053156, 0.48094517, 0.53034363, 0.6755908],
    metrics.ndcg_at_k: [0.56099459, 0.46750623, 0.49181247, 0.51995162, 0.5742937],
}


@pytest.mark.parametrize("measure", MEASURES)
def test_they_equal_napkinxcs(measure):
    Y = np.zeros((10, 8), int)
    labels = np.full((10, 5), -1)
    for row, (true, ranked) in enumerate(TRUE_AND_RANKED):
        Y[row, true] = 1
        labels[row, : len(ranked)] = ranked
    chances = 1 / NAPKINXC_INVERSE_PROPENSITIES
    assert metrics.propensities(Y) == pytest.approx(chances)
    plain = [measure(Y, labels, k) for k in range(1, 6)]
    assert plain == pytest.approx(NAPKINXC_PLAIN[measure])
    scored = [measure(Y, labels, k, propensities=chances) for k in range(1, 6)]
    assert scored == pytest.approx(NAPKINXC_SCORED[measure])


def test_propensities_follow_jains_formula():
    Y = np.arange(1000)[:, None] < [1, 100]
    assert metrics.propensities(Y) == pytest.approx([1 / np.log(1000), 0.56484], rel=1e-3)


def test_labels_may_be_names_and_a_billion_columns_cost_nothing():
    frame = pd.DataFrame({"a": [1, 0], "b": [1, 1]})
    assert metrics.recall_at_k(frame, [["b", None], ["a", "b"]]) == 0.75
    Y = sparse.csr_array(([1, 1], [5, 10**9 - 1], [0, 1, 2]), shape=(2, 10**9))
    assert metrics.precision_at_k(Y, [[5], [5]]) == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [[0], [1]]), "indicator matrix"),
        (([[2, 0]], [[0]]), "only 0 and 1"),
        (([[1, 0]], [[2]]), "columns of y_true"),
        (([[1, 0]], [["a"]]), "no column of y_true"),
        (([[1, 0]], [[0, 0]]), "same label twice"),
        (([[1, 0]], [0]), "first result of predict_top_k"),
        (([[1, 0], [0, 1]], [[0], [1]], 2), "with k=2"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        metrics.precision_at_k(*arguments)


def test_a_floor_empties_the_places_under_it():
    X, Y = corpus(n_labels=4)
    model = RareSVC().fit(X, pd.DataFrame(Y, columns=list("abcd")))
    labels, probabilities = model.predict_top_k(X, 3)
    is_kept = probabilities >= 0.2
    floored = model.predict_top_k(X, 3, min_proba=0.2)
    np.testing.assert_equal(floored, (np.where(is_kept, labels, -1), probabilities * is_kept))
    names = model.predict_top_k(X, 3, min_proba=0.2, names=True)[0]
    np.testing.assert_array_equal(names, np.where(is_kept, model.label_names_[labels], None))


def test_the_floor_may_be_each_labels_own_threshold():
    X, Y = corpus(n_labels=4, share=0.3)
    model = RareSVC().fit(X, Y).set_threshold(1e-3, label=0).set_threshold(0.999, label=1)
    labels, probabilities = model.predict_top_k(X, 2, min_proba="threshold")
    flagged = model.predict(X)
    np.testing.assert_array_equal((labels >= 0).sum(axis=1), flagged.sum(axis=1).clip(max=2))
    assert np.take_along_axis(flagged, labels, 1)[labels >= 0].all()
    assert (np.diff(probabilities) <= 0).all()


@pytest.mark.parametrize(
    ("names", "empty"), [([3, 4, 5], -1), ([-1, 1], None), (list("abc"), None)]
)
def test_of_classes_only_the_predicted_one_passes_its_threshold(names, empty):
    X, y = topics(len(names))
    model = RareSVC().fit(X, np.array(names)[y])
    labels = model.predict_top_k(X, 2, min_proba="threshold")[0]
    assert labels.tolist() == [[name, empty] for name in model.predict(X).tolist()]
    with pytest.raises(ValueError, match="min_proba"):
        model.predict_top_k(X, min_proba="f1")


@pytest.mark.parametrize(
    "kind", [RareSVC, MomentClassifier, MomentClassifierCV, KernelMomentClassifier]
)
def test_verbose_counts_labels_on_standard_error(kind, capsys):
    kind().fit(*text())
    assert capsys.readouterr() == ("", "")
    kind(verbose=1).fit(*corpus(n_labels=3))
    out, err = capsys.readouterr()
    assert out == ""
    assert "labels: 100%" in err
