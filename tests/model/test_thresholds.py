"""Operating points and probabilities, judged on rows that the model has not seen."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import f1_score, log_loss, precision_recall_curve, recall_score
from sklearn.svm import LinearSVC

from fastmoc import Background, MomentClassifier
from tests.builders import Problem, assert_same, corpus, margins, table, text, topics

RULES = [
    {"threshold": "f1"},
    {"threshold": "margin"},
    {"threshold": 0.1},
    {"max_fpr": 0.02},
    {"min_recall": 0.9},
]
MODELS = pytest.mark.parametrize(
    "params", [{}, {"C": 0.01}, {"l1": 0.003}, {"n_nonzero": 100}, {"hard_negatives": 3}], ids=str
)


def split():
    """Eight labels of about 150 training positives, with words enough to overfit."""
    X, Y = corpus(20_000, 4000, 8, share=0.025, length=30, signal=0.08)
    return X[:6000], Y[:6000], X[6000:], Y[6000:]


def false_positive_rate(Y, predicted):
    return predicted[Y == 0].mean()


@MODELS
def test_promises_are_kept_on_new_rows(params):
    X, Y, X_new, Y_new = split()
    model = MomentClassifier(**params, max_fpr=0.01).fit(X, Y)
    assert 0.005 <= false_positive_rate(Y_new, model.predict(X_new)) <= 0.012
    model.set_threshold(min_recall=0.9)
    assert 0.88 <= recall_score(Y_new, model.predict(X_new), average="macro") <= 0.96


@MODELS
def test_f1_threshold_is_near_the_best_in_hindsight(params):
    X, Y, X_new, Y_new = split()
    model = MomentClassifier(**params, threshold="f1").fit(X, Y)
    curves = map(precision_recall_curve, Y_new.T, model.decision_function(X_new).T)
    best = np.mean([(2 * p * r / (p + r + 1e-12)).max() for p, r, _ in curves])
    assert f1_score(Y_new, model.predict(X_new), average="macro") >= best - 0.03


@MODELS
def test_probabilities_rival_those_calibrated_by_folds(params):
    X, Y, X_new, Y_new = split()
    # Other settings rank differently, so their peer is the same model calibrated by folds.
    ranker = MomentClassifier(**params) if params else LinearSVC(class_weight="balanced")
    peer = CalibratedClassifierCV(ranker, ensemble=not params).fit(X, Y[:, 0])
    probabilities = MomentClassifier(**params).fit(X, Y[:, 0]).predict_proba(X_new)
    peer_loss = log_loss(Y_new[:, 0], peer.predict_proba(X_new))
    assert log_loss(Y_new[:, 0], probabilities) <= 1.1 * peer_loss
    assert probabilities[:, 1].mean() == pytest.approx(Y_new[:, 0].mean(), rel=0.3)


def test_five_positives_give_useful_probabilities():
    X, Y = corpus(12_000, 1000, 8, share=0.01, signal=0.4)
    losses, masses = [], []
    for y in Y.T:
        kept = np.r_[np.flatnonzero(y[:6000])[:5], np.flatnonzero(y[:6000] == 0)[:495]]
        p = MomentClassifier().fit(X[kept], y[kept]).predict_proba(X[6000:])[:, 1]
        assert 0 < p.min() <= p.max() < 1
        losses.append(log_loss(y[6000:], p) / log_loss(y[6000:], np.full(6000, 0.01)))
        masses.append(p.mean())
    assert max(losses) < 0.6
    assert 0.005 < np.mean(masses) < 0.02


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize("rule", [{}, *RULES], ids=str)
def test_probabilities_rise_with_the_score_and_ignore_the_threshold(rule, pos_label):
    X, y = text(signal=0.12)
    y = y if pos_label else 1 - y
    model, plain = MomentClassifier(**rule).fit(X, y), MomentClassifier().fit(X, y)
    scores, p = model.decision_function(X), model.predict_proba(X)
    assert (np.diff(p[scores.argsort(), 1]) >= 0).all()
    assert_same(p, plain.predict_proba(X), 0)
    assert (model.predict(X) == (scores > 0)).all()
    assert (plain.predict(X) == p.argmax(axis=1)).all()


def test_a_number_cuts_at_that_probability_and_margin_at_b():
    X, y = text(signal=0.12)
    model = MomentClassifier(threshold=0.2).fit(X, y)
    assert (model.predict(X) == (model.predict_proba(X)[:, 1] > 0.2)).all()
    model.set_threshold("margin")
    assert_same(model.decision_function(X), margins(model, X) - 1)
    assert model.intercept_[0] == pytest.approx(-model.margin_threshold_)


@pytest.mark.parametrize("rule", [{}, *RULES], ids=str)
@pytest.mark.parametrize("data", [text(), corpus(n_labels=3)], ids=["one label", "three"])
def test_set_threshold_equals_a_new_fit_and_solves_nothing(data, rule, caplog):
    X, y = data
    model, expected = MomentClassifier(max_fpr=0.3).fit(X, y), MomentClassifier(**rule).fit(X, y)
    with caplog.at_level("DEBUG", "fastmoc"):
        assert model.set_threshold(**rule) is model
    assert not caplog.messages
    assert model.get_params() == expected.get_params()
    assert_same(model.decision_function(X), expected.decision_function(X), 0)


@given(
    seed=st.integers(0, 1000), rate=st.floats(0.01, 0.99), n_values=st.sampled_from([2, 5, 1000])
)
def test_training_negatives_never_pass_max_fpr_even_with_ties(seed, rate, n_values):
    rng, y = np.random.default_rng(seed), np.arange(300) < 20
    X, weights = (
        rng.integers(0, n_values, (300, 2)) + y[:, None] * n_values / 2,
        rng.integers(1, 4, 300),
    )
    model = MomentClassifier(C=1.0, max_fpr=rate).fit(X, y, weights)
    assert np.average(model.predict(X[~y]), weights=weights[~y]) <= rate


def test_promises_are_kept_from_positives_and_a_sample():
    X, Y, X_new, Y_new = split()
    background, rates, recalls, masses = Background.from_data(X), [], [], []
    for y, y_new in zip(Y.T, Y_new.T, strict=True):
        model = MomentClassifier(background=background, max_fpr=0.01).fit(X[y == 1])
        rates.append(false_positive_rate(y_new, model.predict(X_new)))
        recalls.append(recall_score(y_new, model.set_threshold(min_recall=0.9).predict(X_new)))
        masses.append(model.predict_proba(X_new)[:, 1].mean())
    assert 0.005 <= np.mean(rates) <= 0.012
    assert 0.88 <= np.mean(recalls) <= 0.96
    assert np.mean(masses) == pytest.approx(0.025, rel=0.25)


def test_a_prior_accounts_for_the_positives_hidden_in_the_sample():
    X, y = text(8000, 1000, share=0.05, signal=0.3)
    model = MomentClassifier(background=Background.from_data(X[:4000]), prior=0.05)
    model.fit(X[np.flatnonzero(y)[:40]])
    assert f1_score(y[4000:], model.predict(X[4000:])) > 0.8
    assert model.predict_proba(X[4000:])[:, 1].mean() == pytest.approx(0.05, rel=0.3)


def test_a_prior_corrects_a_balanced_training_set():
    X, y = text(12_000, 1000, share=0.03, signal=0.15)
    kept = np.r_[np.flatnonzero(y[:6000]), np.flatnonzero(y == 0)[:400]]
    p = MomentClassifier(prior=0.03).fit(X[kept], y[kept]).predict_proba(X[6000:])[:, 1]
    assert p.mean() == pytest.approx(0.03, rel=0.4)


def test_without_a_sample_the_threshold_is_the_bound():
    X, y = table(5000, distance=6.0)
    background = Background.from_data(X[y == 0], sample_size=0)
    model = MomentClassifier(background=background, max_fpr=0.05).fit(X[y == 1])
    variance = Problem.of(background, X[y == 1]).variance(model.coef_[0])
    assert_same(model.decision_function(X), margins(model, X) - np.sqrt(19 * variance))
    assert (model.fpr_bound_, model.fpr_bound_source_) == (pytest.approx(0.05), "model")
    assert false_positive_rate(y, model.predict(X)) <= 0.05
    assert f1_score(y, model.set_threshold().predict(X)) > 0.8


def test_at_the_hard_margin_the_bound_follows_from_the_objective():
    X, y = text()
    background = Background.from_data(X[y == 0], sample_size=0)
    model = MomentClassifier(background=background, C=np.inf, threshold="margin").fit(X[y == 1])
    variance, _ = Problem.of(background, X[y == 1]).optimum(C=np.inf)
    assert model.fpr_bound_ == pytest.approx(variance / (1 + variance), rel=2e-3)


@pytest.mark.parametrize("rule", [{}, *RULES, {"max_fpr": 0.9}], ids=str)
def test_with_rows_the_bound_rests_on_their_variance(rule):
    X, y = text()
    # The rows of a fit's own background would have their share in its mean given back.
    model = MomentClassifier(background=Background.from_data(text(seed=1)[0]), **rule).fit(X, y)
    scores = model.decision_function(X[y == 0])
    assert model.fpr_bound_source_ == "measured"
    assert model.fpr_bound_ == pytest.approx(
        scores.var() / (scores.var() + min(scores.mean(), 0) ** 2), rel=2e-4
    )
    assert (scores > 0).mean() <= model.fpr_bound_


@pytest.mark.parametrize(
    ("rule", "side"),
    [
        ({"max_fpr": 1e-4}, "negatives"),
        ({"min_recall": 0.999}, "positives"),
        ({"min_recall": 1}, "positives"),
    ],
)
def test_a_rate_that_the_data_cannot_resolve_is_reported(rule, side):
    X, y = text()
    with pytest.warns(UserWarning, match=f"too few {side} to resolve {next(iter(rule))}") as caught:
        model = MomentClassifier(**rule).fit(X, y)
    assert caught[0].filename == __file__
    is_judged = y == (side == "positives")
    assert (model.predict(X) == y)[is_judged].all()


@pytest.mark.parametrize(
    "rule",
    [
        {"max_fpr": 0.1, "min_recall": 0.9},
        {"threshold": "f1", "max_fpr": 0.1},
        {"threshold": 0.5, "min_recall": 0.9},
    ],
)
def test_contradictory_rules_are_refused_and_change_nothing(rule):
    X, y = text()
    with pytest.raises(ValueError, match=" and ".join(rule) + " contradict"):
        MomentClassifier(**rule).fit(X, y)
    model = MomentClassifier().fit(X, y)
    with pytest.raises(ValueError, match="contradict"):
        model.set_threshold(**rule)
    assert model.get_params() == MomentClassifier().get_params()


@pytest.mark.parametrize("rule", [*RULES, {"prior": 0.1}], ids=str)
def test_multiclass_has_no_threshold(rule):
    with pytest.raises(ValueError, match=r"does not apply to multiclass.*indicator matrix"):
        MomentClassifier(**rule).fit(*topics())
