"""Degenerate labels and awkward columns, each of which has a right answer."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from fastmoc import Background, MomentClassifier
from tests.builders import LINEAR, TIGHT, Problem, assert_same, dense, margins, models, table, text

STORAGE = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
FORMS = [{}, {"C": 0.1}, {"C": np.inf}, {"n_nonzero": 12}, {"hard_negatives": 2}]
UNIT_LINE = Background([0.0], [1.0], np.zeros((1, 0)), 1000)


def unrelated():
    return table(400, 3, 100, distance=0.0)


def test_mean_inside_the_hull_falls_back_on_the_mean_direction():
    X, y = unrelated()
    with pytest.warns(UserWarning, match="reduced hull.*Raise nu or set C"):
        model = MomentClassifier().fit(X, y)
    problem = Problem.of(model.background_, X[y == 1])
    direction = np.linalg.solve(problem.S, problem.Z.mean(axis=0))
    assert_same(model.coef_[0] / np.linalg.norm(model.coef_), direction / np.linalg.norm(direction))
    assert np.isfinite(model.predict_proba(X)).all()


def test_mean_inside_the_hull_is_no_trouble_to_the_c_form():
    X, y = unrelated()
    model = MomentClassifier(C=1.0, **TIGHT).fit(X, y)
    problem = Problem.of(model.background_, X[y == 1])
    assert problem.objective(model.coef_[0], C=1.0) == pytest.approx(problem.optimum(C=1.0)[0])


@pytest.mark.parametrize("l1", [0.0, 0.1])
def test_mean_inside_the_hull_has_no_hard_margin(l1):
    with pytest.raises(ValueError, match=r"hard margin is infeasible.*finite C"):
        MomentClassifier(C=np.inf, l1=l1).fit(*unrelated())


@pytest.mark.parametrize(
    ("kind", "form"),
    models([{"nu": 1e-6, **each} for each in ({}, {"C": 1.0}, {"l1": 0.1}, {"n_nonzero": 1})], {}),
)
@pytest.mark.parametrize("value", [0.0, 0.1])
def test_identical_rows_give_a_constant_model_that_predicts_the_common_class(kind, form, value):
    X, y = np.full((2000, 3), value), np.arange(2000) < 100
    with pytest.warns(UserWarning, match="constant"):
        model = kind(**form).fit(X, y)
    assert not model.coef_.any()
    assert not model.predict(X).any()
    assert_same(model.predict_proba(X)[:, 1], np.full(2000, 0.05), 0.05)


@pytest.mark.parametrize(("nu", "rho"), [(0.25, 1.5), (0.5, 3.0), (0.6, 4.0), (1.0, 8.0)])
def test_an_interval_of_rho_gives_its_midpoint_or_at_nu_one_its_lower_end(nu, rho):
    positives = np.array([[1.0], [2.0], [4.0], [8.0]])
    model = MomentClassifier(background=UNIT_LINE, nu=nu, **TIGHT).fit(positives)
    assert model.coef_[0, 0] == pytest.approx(1 / rho)


@pytest.mark.parametrize(("kind", "form"), models(FORMS, {}))
@pytest.mark.parametrize("n_positives", [1, 2])
def test_one_or_two_positives_rank_their_kind(kind, n_positives, form):
    X, y = text(signal=0.6)
    kept = np.r_[np.flatnonzero(y)[:n_positives], np.flatnonzero(y == 0)]
    model = kind(**form).fit(X[kept], y[kept])
    assert roc_auc_score(y, model.decision_function(X)) > 0.9
    assert model.predict(X[kept[:n_positives]]).all()
    assert model.predict(X)[y == 0].mean() < 0.02


def test_one_positive_has_a_closed_form():
    X, y = table(n_positives=1)
    model = MomentClassifier().fit(X, y)
    problem = Problem.of(model.background_, X[:1])
    direction = np.linalg.solve(problem.S, problem.Z[0])
    assert_same(model.coef_[0], direction / (problem.Z[0] @ direction))


@STORAGE
@pytest.mark.parametrize(("kind", "form"), models(FORMS, {}))
def test_one_negative(kind, store, form):
    X, y = store([[1.0, 0, 0], [1, 2, 0], [0, 3, 1], [2, 2, 0]]), [0, 1, 1, 1]
    model = kind(pos_label=1, **form).fit(X, y)
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) == 1
    assert model.predict(X).tolist() == y


@STORAGE
@pytest.mark.parametrize("form", [{}, {"C": 1.0}, {"l1": 0.01}])
def test_no_ridge_where_the_factors_leave_no_diagonal(store, form):
    X, y = table(distance=6.0)
    model = MomentClassifier(ridge=0, **form).fit(store(X), y)
    problem = Problem.of(model.background_, X[y == 1], ridge=1e-7)
    reached = problem.objective(model.coef_[0], **form)
    assert reached == pytest.approx(problem.optimum(**form)[0], rel=2e-3)


@pytest.mark.parametrize(
    ("kind", "form"),
    models([{"ridge": r, **f} for r in (15, 0) for f in [*FORMS, {"l1": 0.01}]], {}),
)
def test_empty_rows_and_a_feature_seen_only_in_positives(kind, form):
    X, y = text(400, 120)
    marker = y * (np.arange(len(y)) % 2)
    X = np.column_stack([dense(X), marker, np.zeros(len(y))])
    X[[np.flatnonzero(y)[0], *np.flatnonzero(y == 0)[:20]]] = 0
    model = kind(**form).fit(sparse.csr_array(X), y)
    assert model.coef_[0, -2] > 0
    assert model.coef_[0, -1] == 0
    assert roc_auc_score(y, model.decision_function(X)) > 0.95
    assert_same(model.decision_function(sparse.csr_array((2, 122))), model.intercept_.repeat(2))


@STORAGE
@pytest.mark.parametrize("value", [0.1, -7.0, 1e8 / 3])
@pytest.mark.parametrize(("kind", "form"), models([{}, {"l1": 0.01}, {"ridge": 0}], {}))
def test_a_constant_column_changes_nothing(kind, store, value, form):
    X, y = table(distance=6.0)
    weights, padded = np.linspace(0.1, 3, len(y)), store(np.c_[X, np.full(len(y), value)])
    plain = kind(rank=3, **form, **TIGHT).fit(X, y, weights)
    model = kind(rank=3, **form, **TIGHT).fit(padded, y, weights)
    assert model.background_.variance[-1] == 0
    assert_same(model.coef_, np.c_[plain.coef_, 0], 1e-4)
    assert_same(model.decision_function(padded), plain.decision_function(X), 1e-4)


@STORAGE
@pytest.mark.parametrize(("kind", "form"), models([*FORMS, {"l1": 0.01}], {}))
@pytest.mark.parametrize("shape", [(300, 60), (100, 900), (700, 500)])
def test_a_mean_1e8_times_the_spread_changes_nothing(kind, store, form, shape):
    X, y = text(*shape)
    telling = 0.1 * (np.random.default_rng(0).normal(size=len(y)) + 2 * y)
    near, far = (store(np.c_[telling + offset, dense(X)]) for offset in (0.0, 1e7))
    plain, model = (kind(**form, **TIGHT).fit(rows, y) for rows in (near, far))
    assert plain.coef_[0, 0] > 0
    assert_same(model.coef_, plain.coef_, 1e-3)
    assert_same(model.decision_function(far), plain.decision_function(near), 1e-3)


@pytest.mark.parametrize("factor", [1e-300, 1e-160, 1e-45, 1e-8, -1.0, 1e45, 1e160, 1e200])
@pytest.mark.parametrize(("kind", "form"), models(FORMS, {}))
@pytest.mark.parametrize("data", [table(distance=6.0), text(700, 500)], ids=["exact", "random"])
def test_scale_changes_no_score(kind, data, form, factor):
    X, y = data
    plain = kind(**form).fit(X, y)
    scaled = kind(**form).fit(X * factor, y)
    assert_same(scaled.decision_function(X * factor), plain.decision_function(X), 1e-4)
    assert_same(scaled.predict_proba(X * factor), plain.predict_proba(X), 1e-4)


@pytest.mark.parametrize("factor", [1e-300, 1e200])
@LINEAR
def test_scale_changes_no_score_from_positives_alone(kind, factor):
    X, y = text()
    plain, scaled = (
        kind(background=Background.from_data(rows)).fit(rows[y == 1]) for rows in (X, X * factor)
    )
    assert_same(scaled.decision_function(X * factor), plain.decision_function(X), 1e-4)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
@LINEAR
def test_scale_of_single_precision_data(kind, factor):
    X, y = text(700, 500)
    plain, rows = kind(**TIGHT).fit(X, y), (X * factor).astype(np.float32)
    scaled = kind(**TIGHT).fit(rows, y)
    assert_same(scaled.decision_function(rows), plain.decision_function(X), 1e-3)


@LINEAR
@pytest.mark.parametrize("value", [1e4, 1e9])
def test_one_wild_cell_among_the_positives_changes_little(kind, value):
    X, y = text(2000, signal=0.15)
    wild = X.tolil()
    wild[np.flatnonzero(y)[0], 200] = value
    plain, model = (kind(threshold="f1").fit(rows, y) for rows in (X, wild))
    assert np.corrcoef(model.decision_function(X), plain.decision_function(X))[0, 1] > 0.98
    assert (model.predict(X) != plain.predict(X)).mean() < 0.02


def test_a_given_background_is_used_and_x_sets_the_thresholds():
    X, y = text()
    background = Background.from_data(text(seed=1)[0], rank=4)
    alone = MomentClassifier(background=background).fit(X[y == 1])
    model = MomentClassifier(background=background, max_fpr=0.1).fit(X, y)
    assert model.background_ is background
    assert_same(model.coef_, alone.coef_)
    assert 0.09 <= model.predict(X[y == 0]).mean() <= 0.1


@pytest.mark.parametrize(
    ("n_first", "first_weight", "pos_label", "rare"),
    [
        (10, 1, None, "a"),
        (50, 1, None, "b"),
        (30, 1, None, "b"),
        (50, 0.1, None, "b"),
        (29, 1, None, "b"),
        (10, 1, "b", "b"),
    ],
)
@LINEAR
def test_the_rare_class_is_named_or_fewer_or_second(kind, n_first, first_weight, pos_label, rare):
    X, is_first = table(60, 4, n_first, distance=10.0)
    y, weights = np.where(is_first, "a", "b"), np.where(is_first, first_weight, 1.0)
    model = kind(pos_label=pos_label).fit(X, y, weights)
    assert_same(model.background_.mean, X[y != rare].mean(axis=0))
    assert ((model.decision_function(X) > 0) == (y == "b")).mean() > 0.95
    assert_same(model.decision_function(X), X @ model.coef_[0] + model.intercept_)


@pytest.mark.parametrize(
    ("pos_label", "classes"),
    [
        (None, [0, 1]),
        ("spam", ["not spam", "spam"]),
        ("ad", ["ad", "not ad"]),
        (True, [False, True]),
    ],
)
@LINEAR
def test_positives_alone_name_their_classes(kind, pos_label, classes):
    X, y = text(signal=0.6)
    model = kind(background=Background.from_data(X), pos_label=pos_label).fit(X[y == 1])
    assert model.classes_.tolist() == classes
    assert ((model.predict(X) == (pos_label or 1)) == y).mean() > 0.98


@pytest.mark.parametrize(
    ("kind", "form"), models([{"nu": 0.2}, {"C": 10.0}, {"l1": 0.001}, {"C": np.inf}], {})
)
def test_stopping_early_warns_with_the_gap(kind, form):
    X, y = text()
    with pytest.warns(ConvergenceWarning, match="duality gap.*max_iter") as caught:
        model = kind(**form, tol=1e-12, max_iter=2).fit(X, y)
    assert f"{model.dual_gap_:.3g}" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert model.n_iter_ <= (4 if kind is MomentClassifier else 8)
    assert roc_auc_score(y, margins(model, X)) > 0.9


def test_a_long_solve_logs_its_progress(caplog):
    with caplog.at_level("DEBUG", "fastmoc"):
        MomentClassifier(**TIGHT).fit(*text())
    assert sum("duality gap" in message for message in caplog.messages) >= 2
