import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import normalize

from fastmoc import Background, KernelMomentClassifier, MomentClassifier
from fastmoc.kernels import landmarks
from fastmoc.kernels.exact import MAX_POSITIVES

both_forms = pytest.mark.parametrize("n_landmarks", [60, None])


def core(n, seed, width=4, share=0.15):
    """Positives in a tight cloud at the centre of the negatives."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, width)), (rng.random(n) < share).astype(int)
    X[y == 1] *= 0.3
    return X, y


def overlapping(n, seed):
    """A weak signal among many columns, where a fit flatters its own rows most."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, 30)), (rng.random(n) < 0.2).astype(int)
    X[y == 1, :4] += 0.8
    return X, y


@pytest.mark.filterwarnings("ignore:For label")
@pytest.mark.parametrize(
    "params", [{}, {"kernel": "poly", "degree": 2}, {"kernel": "sigmoid", "coef0": 1.0}]
)
def test_it_finds_a_class_that_no_hyperplane_does(params):
    (X, y), (new, truth) = core(600, 0), core(1000, 1)
    model = KernelMomentClassifier(n_landmarks=60, **params).fit(X, y)
    assert roc_auc_score(truth, model.decision_function(new)) > 0.95
    assert roc_auc_score(truth, MomentClassifier().fit(X, y).decision_function(new)) < 0.6


@pytest.mark.parametrize("n_landmarks", [200, None])
def test_promises_hold_on_new_rows_when_every_positive_is_a_landmark(n_landmarks):
    (new, truth), measured = overlapping(2000, 99), []
    for seed in range(6):
        model = KernelMomentClassifier(n_landmarks=n_landmarks, gamma=0.08, max_fpr=0.1)
        fpr = model.fit(*overlapping(400, seed)).predict(new[truth == 0]).mean()
        recall = model.set_threshold(min_recall=0.8).predict(new[truth == 1]).mean()
        odds = model.predict_proba(new)[:, 1]
        measured.append([fpr, recall, odds.mean(), log_loss(truth, odds)])
    fpr, recall, mean_probability, loss = np.mean(measured, axis=0)
    assert 0.06 < fpr < 0.12
    assert 0.77 < recall < 0.9
    assert mean_probability == pytest.approx(truth.mean(), abs=0.03)
    assert loss < log_loss(truth, np.full(len(truth), truth.mean()))


@pytest.mark.parametrize("n_landmarks", [150, None])
def test_reposts_do_not_flatter_the_recall(n_landmarks):
    (new, truth), recalls = overlapping(2000, 99), []
    model = KernelMomentClassifier(n_landmarks=n_landmarks, min_recall=0.9)
    for seed in range(6):
        X, y = overlapping(300, seed)
        reposted = np.tile(X, (2, 1)) + np.random.default_rng(seed + 100).normal(0, 0.1, (600, 30))
        recalls.append(model.fit(reposted, np.tile(y, 2)).predict(new[truth == 1]).mean())
    assert 0.88 < np.mean(recalls) < 0.96


@pytest.mark.parametrize(("n_landmarks", "least"), [(60, 0.008), (None, 0.002)])
def test_the_rate_holds_on_short_texts_with_words_of_their_own(n_landmarks, least):
    """The exact form is cautious here, and uses about a fifth of the rate."""
    rng, rates = np.random.default_rng(0), []
    words = (60_000 * rng.random((9000, 8)) ** 5).astype(int)
    y = rng.random(len(words)) < 0.1
    words[y, 0] = rng.integers(30, 36, y.sum())
    X = sparse.csr_array((np.ones(words.size), (np.arange(9000).repeat(8), words.ravel())))
    for rows in np.split(np.arange(3000), 3):
        known = normalize(X[:, np.unique(X[rows].indices)])
        model = KernelMomentClassifier(n_landmarks=n_landmarks, max_fpr=0.02)
        rates.append(model.fit(known[rows], y[rows]).predict(known[3000:])[~y[3000:]].mean())
    assert least < np.mean(rates) < 0.027


def test_rows_that_recur_by_chance_keep_the_false_positive_rate():
    rng = np.random.default_rng(0)
    y = rng.random(30_000) < 0.08
    X = rng.random((len(y), 6)) < np.where(y[:, None], 0.6, 0.3)
    model = KernelMomentClassifier(max_fpr=0.01).fit(X[:10_000], y[:10_000])
    assert 0.005 < model.predict(X[10_000:][~y[10_000:]]).mean() < 0.012


@both_forms
def test_weights_order_format_scale_and_threads_leave_the_model_alone(n_landmarks):
    X, y = core(300, 0)
    counts = np.arange(300) % 4
    model = KernelMomentClassifier(n_landmarks=n_landmarks, tol=1e-9)
    expected = model.fit(X, y, counts).predict_proba(X)
    order = np.random.default_rng(0).permutation(np.arange(300).repeat(counts))
    model.set_params(n_jobs=2).fit(sparse.csr_array(X[order] * 1e6), y[order])
    assert_allclose(model.predict_proba(X * 1e6), expected, atol=1e-5)


@both_forms
def test_a_million_empty_columns_change_nothing_and_take_no_memory(n_landmarks):
    X, y = core(300, 0)
    X = np.column_stack([X, y * X[:, 0], np.zeros(300)])
    new = X + np.eye(6)[5] * 0.2  # A column that no training row has.

    def widened(X):
        narrow = sparse.csr_array(X)
        return sparse.csr_array((narrow.data, narrow.indices << 21, narrow.indptr), (300, 2**24))

    model = KernelMomentClassifier(n_landmarks=n_landmarks, tol=1e-9)
    expected = model.fit(X, y).decision_function(new)
    model.fit(widened(X), y).predict(widened(new))  # Compiling takes memory of its own.
    tracemalloc.start()
    scores = model.fit(widened(X), y).decision_function(widened(new))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
    if n_landmarks is None:
        assert_allclose(np.diff(scores), np.diff(expected), atol=1e-4)
    else:  # The draw of landmarks follows the column numbers.
        assert np.corrcoef(scores, expected)[0, 1] > 0.98


@both_forms
@pytest.mark.parametrize("with_negatives", [False, True])
def test_a_given_background(n_landmarks, with_negatives):
    (X, y), (new, truth) = core(1200, 0), core(3000, 1)
    background = Background.from_data(X)
    model = KernelMomentClassifier(n_landmarks=n_landmarks, background=background, max_fpr=0.1)
    model.fit(*((X, y) if with_negatives else (X[y == 1],)))
    assert model.background_ is background
    assert model.predict(new[truth == 0]).mean() == pytest.approx(0.1, abs=0.03)
    assert model.predict(new[truth == 1]).mean() > 0.85


def test_a_background_without_rows_serves_the_exact_form_alone():
    X, y = core(2000, 0)
    model = KernelMomentClassifier(background=Background.from_data(X[y == 0], sample_size=0))
    with pytest.raises(ValueError, match="Landmarks need negative rows"):
        model.fit(X[y == 1])
    model.set_params(n_landmarks=None, prior=0.15).fit(X[y == 1])
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.03)


@both_forms
def test_many_classes_and_many_labels(n_landmarks):
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    X = rng.normal(size=(300, 3)) + 6 * np.eye(3)[y]
    model = KernelMomentClassifier(n_landmarks=n_landmarks)
    assert model.fit(X, np.array(list("abc"))[y]).score(X, np.array(list("abc"))[y]) > 0.98
    Y = np.column_stack([y == 0, y != 1, y < 0, y >= 0])
    with pytest.warns(
        UserWarning, match="Label 2 has no positives|Label 3 has no negatives"
    ) as caught:
        predicted = model.fit(X, sparse.csr_array(Y)).predict(X).toarray()
    assert (predicted == Y).mean() > 0.95
    assert len(caught) == 2
    assert_array_equal(predicted[:, 2:], Y[:, 2:])


@both_forms
@pytest.mark.parametrize("n_positives", [1, 2, 5])
def test_very_few_positives(n_landmarks, n_positives):
    X = np.random.default_rng(0).normal(size=(200, 3))
    X[:n_positives] = X[:n_positives] / 3 + 4
    y = np.arange(200) < n_positives
    model = KernelMomentClassifier(n_landmarks=n_landmarks).fit(X, y)
    assert_array_equal(model.predict(X), y)


def test_a_few_rows_repeated_many_times():
    X = np.tile([[0.0, 0.0], [1.0, 1.0], [0.0, 1.0], [1.0, 0.0]], (50, 1))
    y = X[:, 0] != X[:, 1]
    assert_array_equal(KernelMomentClassifier().fit(X, y).predict(X), y)


@both_forms
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_identical_rows_get_the_prior(n_landmarks, kernel):
    X, y = np.ones((40, 3)), np.arange(40) < 10
    model = KernelMomentClassifier(kernel=kernel, n_landmarks=n_landmarks, nu=1.0).fit(X, y)
    assert_allclose(model.predict_proba(X)[:, 1], 0.25, atol=0.01)


def test_large_input_is_sampled_without_bias(monkeypatch):
    monkeypatch.setattr(landmarks, "_MAX_FEATURE_CELLS", 2000 * 40)
    (X, y), (new, truth) = core(6000, 0), core(6000, 1)
    model = KernelMomentClassifier(n_landmarks=40, max_fpr=0.05).fit(X, y)
    assert model.predict(new[truth == 0]).mean() == pytest.approx(0.05, abs=0.015)
    assert model.predict_proba(new)[:, 1].mean() == pytest.approx(truth.mean(), abs=0.02)


def test_the_exact_form_refuses_many_positives_before_it_allocates():
    X = np.random.default_rng(0).normal(size=(MAX_POSITIVES + 1, 2))
    model = KernelMomentClassifier(n_landmarks=None, background=Background.from_data(X[:50]))
    model.fit(X[:20])
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"at most 10,000 distinct positives.*Give n_landmarks"):
        model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


@both_forms
def test_stopping_early_warns(n_landmarks):
    with pytest.warns(ConvergenceWarning, match="max_iter="):
        KernelMomentClassifier(n_landmarks=n_landmarks, max_iter=1, tol=1e-12, gamma=0.1).fit(
            *overlapping(200, 0)
        )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"kernel": "linear"}, "use MomentClassifier"),
        ({"gamma": "auto"}, "gamma"),
        ({"gamma": 0}, "gamma"),
        ({"degree": 1.5}, "degree"),
        ({"coef0": np.nan}, "coef0"),
        ({"n_landmarks": 0}, "n_landmarks"),
        ({"n_landmarks": 10**6}, "4096"),
        ({"background": "text"}, "Background.from_data"),
        ({"background": Background([0], [1], [[0]], 9)}, "4 features"),
        ({"kernel": "poly", "gamma": 1e9, "degree": 9}, "Lower gamma or degree"),
    ],
)
def test_bad_parameters_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        KernelMomentClassifier(**params).fit(*core(50, 0))


@pytest.mark.parametrize("n_landmarks", [None, 50])
@pytest.mark.parametrize(("nu", "weight"), [(1e-6, 1.0), (0.01, 1.0), (0.2, 1.0), (0.2, 1e-6)])
def test_at_most_nu_of_the_positives_fall_inside_the_margin(n_landmarks, nu, weight):
    rows = np.random.default_rng(0).normal(size=(200, 5))
    model = KernelMomentClassifier(
        n_landmarks=n_landmarks, nu=nu, threshold="margin", background=Background.from_data(rows)
    ).fit(rows + 6, sample_weight=np.full(200, weight))
    assert np.mean(model.predict(rows + 6) == 0) <= nu
