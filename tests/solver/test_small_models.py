"""`n_nonzero` in `RareSVC`, and what both linear models do with few features."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import average_precision_score
from sklearn.svm import LinearSVC

from fastmoc import Background, MomentClassifier, RareSVC, load, save
from tests.builders import LINEAR, TIGHT, assert_same, corpus, table, text, topics, widened
from tests.model.test_promises import assert_rates_hold, words
from tests.training.test_svc import Objective, stream


def sizes(model):
    return np.count_nonzero(model.coef_, axis=1).tolist()


@pytest.mark.parametrize("count", [1, 3, 12, 25])
@pytest.mark.parametrize(
    "data",
    [
        text(),
        corpus(n_labels=5),
        topics(),
        table(width=40),
        (widened(text()[0], 2**20)[0], text()[1]),
    ],
    ids=["text", "labels", "classes", "table", "hashed"],
)
def test_each_label_keeps_that_many_features(data, count):
    model = RareSVC(n_nonzero=count).fit(*data)
    assert set(sizes(model)) == {count}
    assert np.max(model.dual_gap_) <= model.tol


def test_every_way_of_fitting_keeps_to_the_budget(tmp_path):
    X, y = text(2000)
    background, rows = Background.from_data(X), np.arange(len(y))
    save(RareSVC(n_nonzero=12, keep_rows=True).fit(X, np.c_[y, rows % 9 == 0]), tmp_path / "model")
    for model in [
        RareSVC(n_nonzero=12).fit(stream(X, y)),
        RareSVC(n_nonzero=12).fit(X, y, rows % 3, groups=rows // 5),
        RareSVC(n_nonzero=12, C="cv", class_weight="balanced").fit(X, y),
        RareSVC(n_nonzero=12, background=background).fit(X[y == 1], false_alarms=X[y == 0][:9]),
        load(tmp_path / "model").remove_label(1).add_label(X[y == 1]).remove_label(0),
    ]:
        assert sizes(model) == [12]
        assert average_precision_score(y, model.decision_function(X)) > 0.8


@pytest.mark.parametrize(
    "data", [text(500, 60, signal=0.1), table(width=20)], ids=["text", "table"]
)
def test_the_weights_are_the_optimum_over_all_rows_on_the_features_that_are_kept(data):
    model = RareSVC(n_nonzero=6, **TIGHT).fit(*data)
    whole, kept = Objective.of(model, *data), np.flatnonzero(model.coef_)
    T, Z = whole.T[np.ix_(kept, kept)], whole.Z[:, kept]
    best, _ = Objective(T, Z, whole.signs, whole.targets, whole.costs).optimum()
    assert whole.at(model.coef_[0]) == pytest.approx(best, rel=1e-6)


def test_it_ranks_as_well_as_an_l1_svm_with_as_many_words():
    X, Y, X_new, Y_new = words(0)
    gains = []
    for y, y_new in zip(Y.T, Y_new.T, strict=True):
        peer = LinearSVC(penalty="l1", dual=False, C=0.2, random_state=0).fit(X, y)
        ours = RareSVC(n_nonzero=max(sizes(peer)[0], 1)).fit(X, y)
        scores = [average_precision_score(y_new, m.decision_function(X_new)) for m in (ours, peer)]
        gains.append(scores[0] - scores[1])
    assert np.mean(gains) > -0.01


@LINEAR
def test_thresholds_allow_for_the_choice_of_features(kind):
    X, Y, X_new, Y_new = words(1)
    assert_rates_hold(kind(n_nonzero=100).fit(X, Y), X_new, Y_new)


@LINEAR
@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_copies_of_a_column_do_not_use_up_the_budget(kind, noise):
    X, y = text(2000, signal=0.15)
    copies = sparse.hstack([X] * 5, "csr")
    copies.data *= 1 + noise * np.random.default_rng(0).normal(size=copies.nnz)
    chosen = np.flatnonzero(kind(n_nonzero=12).fit(copies, y).coef_) % X.shape[1]
    assert len(set(chosen)) == 12


@LINEAR
def test_overlapping_kmers_of_one_motif_count_once(kind):
    rng = np.random.default_rng(0)
    letters, y = rng.choice(list("acgt"), (3000, 60)), np.arange(3000) % 10 == 0
    motifs = rng.choice(list("acgt"), (5, 16))
    letters[y, 20:36] = motifs[rng.choice(5, y.sum(), p=[0.5, 0.2, 0.1, 0.1, 0.1])]
    vectorizer = CountVectorizer(analyzer="char", ngram_range=(9, 9))
    X = vectorizer.fit_transform(map("".join, letters))
    chosen = vectorizer.get_feature_names_out()[kind(n_nonzero=6).fit(X, y).coef_[0] != 0]
    counts = [sum(kmer in "".join(motif) for kmer in chosen) for motif in motifs]
    assert max(counts) == 1
    assert sum(counts) >= 4


@pytest.mark.parametrize(
    "model", [RareSVC(n_nonzero=20), MomentClassifier(n_nonzero=20), MomentClassifier(l1=0.005)]
)
def test_select_from_model_keeps_exactly_the_chosen_features(model):
    selector = SelectFromModel(model).fit(*text())
    chosen = selector.estimator_.coef_[0] != 0
    assert 0 < chosen.sum() < len(chosen)
    np.testing.assert_array_equal(selector.get_support(), chosen)


@LINEAR
@pytest.mark.parametrize(
    "store", [np.asarray, sparse.csr_matrix, sparse.csr_array, sparse.csc_array, sparse.coo_matrix]
)
def test_contributions_are_values_times_weights_in_the_form_of_x(kind, store):
    X, labels = topics()
    model, rows = kind().fit(X, labels), store(X.toarray())
    parts = model.contributions(rows, label=2)
    assert type(parts) is type(rows)
    assert_same(parts, X.toarray() * model.coef_[2])


def test_contributions_of_wide_rows_agree_with_explain_and_speak_for_the_rare_class():
    X, y = text()
    X = widened(X, 2**24)[0]
    model = RareSVC().fit(X[:300], np.where(y, "a", "b")[:300])
    parts = model.contributions(X)
    assert_same(-parts.sum(axis=1).A1 + model.intercept_, model.decision_function(X))
    assert dict(model.explain(X[500], 99)) == dict(
        zip(parts[500].indices, parts[500].data, strict=True)
    )
