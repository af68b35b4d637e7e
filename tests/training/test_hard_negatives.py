"""Mined negatives and the user's own false alarms."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from fastmoc import Background, MomentClassifier
from tests.builders import TIGHT, Problem, assert_same, corpus, dense, margins, table, text


def lookalikes(n_rows, seed):
    """A few negatives pass for positives on column 0, and only column 1 tells them apart."""
    rng = np.random.default_rng(seed)
    X, kind = rng.normal(size=(n_rows, 5)), rng.choice(3, n_rows, p=[0.96, 0.02, 0.02])
    X[:, 0] += 8 * (kind > 0)
    X[:, 1] = np.where(kind == 0, 4 * X[:, 1], X[:, 1] + 4 * (kind == 2))
    return X, kind == 1


def objective(problem, w, C, l1, Z, costs, level):
    return problem.objective(w, C=C, l1=l1) + costs @ np.maximum(Z @ w - level, 0) ** 2 / 2


@pytest.mark.parametrize(
    "form", [{"C": 0.1}, {"C": 0.1, "l1": 0.02}, {"nu": 0.33}, {"nu": 0.33, "l1": 0.005}]
)
@pytest.mark.parametrize("data", [text(400, 120, signal=0.15), table()], ids=["text", "table"])
def test_false_alarms_add_a_squared_hinge_at_the_mean(data, form):
    X, y = data
    first = MomentClassifier(**form, **TIGHT).fit(X, y)
    alarms = X[np.argsort(np.where(y, np.inf, -margins(first, X)))[:15]]
    model = MomentClassifier(**form, **TIGHT).fit(X, y, false_alarms=alarms)
    C, l1 = first.C_, form.get("l1", 0.0)
    l1 *= form["nu"] * y.sum() * C if "nu" in form else 1
    problem = Problem.of(model.background_, X[y == 1])
    negatives = dense(alarms) - model.background_.mean, np.full(15, C), 0.0
    best, _ = problem.optimum(C=C, l1=l1, negatives=[negatives])
    assert objective(problem, model.coef_[0], C, l1, *negatives) == pytest.approx(best, rel=1e-6)
    assert margins(model, alarms).mean() < margins(first, alarms).mean()


@pytest.mark.parametrize("l1", [0.0, 0.02])
@pytest.mark.parametrize("data", [text(400, 120, signal=0.15), table()], ids=["text", "table"])
def test_the_top_negatives_are_pushed_to_the_level_of_the_next(data, l1):
    X, y = data
    first = MomentClassifier(C=0.1, l1=l1, **TIGHT).fit(X, y)
    model = MomentClassifier(C=0.1, l1=l1, hard_negatives=2, **TIGHT).fit(X, y)
    scores, count = margins(first, X[y == 0]), 2 * y.sum()
    order = np.argsort(-scores)
    hard = dense(X[y == 0][order[:count]])
    negatives = hard - model.background_.mean, np.full(count, 0.1), scores[order[count]]
    problem = Problem.of(model.background_, X[y == 1])
    best, _ = problem.optimum(C=0.1, l1=l1, negatives=[negatives])
    assert objective(problem, model.coef_[0], 0.1, l1, *negatives) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("is_alone", [False, True])
def test_mining_repairs_the_top_of_the_ranking(is_alone):
    (X, y), (X_new, y_new) = lookalikes(4000, 0), lookalikes(10_000, 1)

    def precision(hard_negatives):
        background = Background.from_data(X) if is_alone else None
        model = MomentClassifier(hard_negatives=hard_negatives, background=background)
        model.fit(*([X[y]] if is_alone else [X, y]))
        return average_precision_score(y_new, model.decision_function(X_new))

    assert precision(3) > precision(0) + 0.05


def test_a_hard_margin_stays_hard_against_false_alarms():
    X, y = text(signal=0.15)
    first = MomentClassifier(C=np.inf, **TIGHT).fit(X, y)
    alarms = X[np.argsort(np.where(y, np.inf, -margins(first, X)))[:15]]
    model = MomentClassifier(C=np.inf, **TIGHT).fit(X, y, false_alarms=alarms)
    assert margins(model, X[y == 1]).min() == pytest.approx(1, abs=1e-4)
    assert margins(model, alarms).mean() < margins(first, alarms).mean()


def test_false_alarms_count_against_every_label():
    X, Y = corpus(n_labels=3, signal=0.15)
    first = MomentClassifier().fit(X, Y)
    clean = X[~Y.any(axis=1)]
    alarms = clean[first.decision_function(clean).argmax(axis=0)]
    model = MomentClassifier().fit(X, Y, false_alarms=alarms)
    assert (np.diag(model.predict_proba(alarms)) < np.diag(first.predict_proba(alarms))).all()


def test_no_false_alarms_change_nothing():
    X, y = text()
    model = MomentClassifier().fit(X, y, false_alarms=X[:0])
    assert_same(model.coef_, MomentClassifier().fit(X, y).coef_, 0)


def test_mining_needs_rows():
    X, y = text()
    model = MomentClassifier(background=Background.from_data(X, sample_size=0), hard_negatives=1)
    with pytest.raises(ValueError, match=r"hard_negatives needs rows.*with a sample"):
        model.fit(X[y == 1])
