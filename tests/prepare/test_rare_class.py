"""Which class is rare, under weights, backgrounds, class weights and scorers."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import cross_val_predict
from sklearn.utils.class_weight import compute_sample_weight

from fastmoc import (
    Background,
    KernelMomentClassifier,
    MomentClassifier,
    MomentClassifierCV,
    RareSVC,
)
from tests.builders import LINEAR, assert_same, corpus, table, text, topics

pytestmark = pytest.mark.filterwarnings("error")
SEARCHES = pytest.mark.parametrize(
    "search",
    [
        lambda **p: MomentClassifierCV(hard_negatives=0, nu=0.5, **p),
        lambda **p: RareSVC(C="cv", **p),
    ],
    ids=["moment", "svc"],
)


def rare_class(model):
    return model.model_.labels.names.item()


@pytest.mark.parametrize("kind", [MomentClassifier, RareSVC, KernelMomentClassifier])
@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (False, True), (0.0, 1.0)])
def test_beside_a_background_a_mostly_positive_batch_trains_the_positives(kind, classes):
    X, y = text()
    batch = np.r_[np.flatnonzero(y)[:30], np.flatnonzero(y == 0)[:10]]
    model = kind(background=Background.from_data(X)).fit(X[batch], np.array(classes)[y[batch]])
    assert rare_class(model) == 1


@pytest.mark.parametrize("names", [["no", "yes"], ["ok", "fraud"], [1, 0]])
@pytest.mark.parametrize(("n_rare", "n_common"), [(30, 10), (20, 20), (10, 90)])
def test_beside_a_background_the_rare_class_is_the_one_far_from_it(names, n_rare, n_common):
    X, y = text()
    batch = np.r_[np.flatnonzero(y)[:n_rare], np.flatnonzero(y == 0)[:n_common]]
    model = RareSVC(background=Background.from_data(X)).fit(X[batch], np.array(names)[y[batch]])
    assert rare_class(model) == names[1]
    assert rare_class(model.fit(X, np.array(names)[y])) == names[1]


@LINEAR
def test_weights_have_no_say(kind):
    X, y = table(distance=6.0)
    assert rare_class(kind().fit(X, y, np.where(y, 100.0, 1.0))) == 1
    assert rare_class(kind().fit(X, 1 - y, np.where(y, 100.0, 1.0))) == 0
    assert rare_class(kind(pos_label=1).fit(X, y, np.where(y, 10.0, 1.0))) == 1


def test_cross_val_predict_is_named_where_it_hides_pos_label():
    X, y = table(distance=6.0)
    with pytest.raises(ValueError, match="cross_val_predict"):
        cross_val_predict(
            RareSVC(pos_label="spam"), X, np.where(y, "spam", "ham"), method="predict_proba"
        )
    with pytest.warns(UserWarning, match="cross_val_predict"):
        cross_val_predict(RareSVC(pos_label=1), X, 2 - y, method="predict_proba")


@pytest.mark.parametrize("names", [["ok", "fraud"], ["fine", "spam"]])
def test_balanced_weights_leave_the_choice_to_the_counts(names):
    X, y = table(distance=6.0)
    y = np.array(names)[y]
    assert rare_class(RareSVC().fit(X, y, compute_sample_weight("balanced", y))) == names[1]


@LINEAR
@pytest.mark.parametrize("class_weight", ["balanced", {1: 50}, {0: 0.1, 1: 2}])
@pytest.mark.parametrize("data", [text(), (text()[0], 1 - text()[1]), topics()])
def test_class_weights_are_sample_weights_that_never_choose(kind, class_weight, data):
    X, y = data
    pos_label = np.bincount(y).argmin() if y.max() == 1 else None
    expected = kind(pos_label=pos_label).fit(X, y, compute_sample_weight(class_weight, y))
    model = kind(class_weight=class_weight).fit(X, y)
    assert_same(model.decision_function(X), expected.decision_function(X), 1e-6)


@pytest.mark.parametrize("class_weight", [{1: 3}, {0: 2, 1: 6}, [{1: 3}, {1: 3}]])
def test_class_weights_of_many_labels_weigh_each_ones_positives(class_weight):
    X, Y = corpus(n_labels=2)
    model = RareSVC(class_weight=class_weight, background=Background.from_data(X)).fit(X, Y)
    alone = RareSVC(background=model.background_).fit(X, Y[:, 1], np.where(Y[:, 1], 3, 1))
    assert_same(model.decision_function(X)[:, 1], alone.decision_function(X), 1e-6)


@pytest.mark.parametrize("class_weight", ["auto", 3, {2: 1.0}, {1: 0}, {1: np.nan}, [{1: 2}]])
def test_bad_class_weights_are_refused(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        RareSVC(class_weight=class_weight).fit(*table())


@SEARCHES
@pytest.mark.parametrize("scoring", ["f1", make_scorer(fbeta_score, beta=2)], ids=["name", "made"])
def test_scorers_judge_the_rare_class_however_it_is_spelt(search, scoring):
    X, y = table(distance=2.5)
    scores = [
        search(scoring=scoring).fit(X, np.array(names)[y]).cv_results_["mean_test_score"]
        for names in [(0, 1), (1, 2), (1, -1), ("ok", "fraud")]
    ]
    assert_same(np.array(scores), np.tile(scores[0], (4, 1)))


class Unhashable:
    __hash__ = None

    def __call__(self, estimator, X, y):
        return np.mean(estimator.predict(X) == y) * (set(y) == {"a", "b"})


@SEARCHES
def test_a_search_takes_what_grid_search_takes(search):
    X, y = table(distance=5.0)
    mask, names = np.arange(len(y)) % 2 == 0, np.where(y, "a", "b")

    def scores(X, y, groups=None, **params):
        return search(**params).fit(X, y, groups=groups).cv_results_["mean_test_score"]

    by_number = scores(X, y, cv=[(np.flatnonzero(mask), np.flatnonzero(~mask))])
    assert_same(scores(X, y, cv=[(mask, ~mask)]), by_number, 0)
    assert_same(scores(X, y, cv=None), scores(X, y, cv=5), 0)
    assert_same(scores(X, sparse.csr_array(y[:, None])[:, 0]), scores(X, y), 0)
    assert_same(scores(X, names, scoring=Unhashable()), scores(X, y, scoring=None))
    assert (scores(*corpus(n_labels=2), scoring="roc_auc_ovr") > 0.9).all()
    with pytest.warns(UserWarning, match="scoring takes no sample_weight"):
        search(scoring=Unhashable()).fit(X, names, 1 + mask)


@SEARCHES
def test_groups_keep_copies_together_at_the_default_cv(search):
    X, y = text(500, 4000, share=0.2, signal=0.0)
    groups = np.tile(np.arange(500), 3)
    model = search(scoring="roc_auc").fit(X[groups], y[groups], groups=groups)
    assert model.cv_results_["mean_test_score"].max() < 0.62


@pytest.mark.filterwarnings("default")
def test_searches_in_threads_leave_the_warning_filters_alone():
    def search(_):
        return MomentClassifierCV(scoring="f1", hard_negatives=0).fit(*table())

    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(search, range(4)))
    assert warnings.filters == before
