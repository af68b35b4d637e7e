"""`l1`, `l1_max_`, the moment model's `n_nonzero`, `moment_path` and warm starts."""

import copy

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.metrics import roc_auc_score

from fastmoc import Background, MomentClassifier, moment_path
from fastmoc.solver import l1_limit
from tests.builders import TIGHT, Problem, assert_same, corpus, table, text, topics, widened

FORMS = pytest.mark.parametrize("form", [{"nu": 0.33}, {"nu": 1.0}, {"C": 0.1}])
DATA = pytest.mark.parametrize("data", [text(400, 120), table(distance=6.0)], ids=["text", "table"])


@DATA
@FORMS
@pytest.mark.parametrize("is_weighted", [False, True])
def test_l1_max_is_tight(data, form, is_weighted):
    X, y = data
    weights = np.arange(len(y)) % 4 if is_weighted else None
    limit = MomentClassifier(**form).fit(X, y, weights).l1_max_
    assert MomentClassifier(**form, l1=0.99 * limit).fit(X, y, weights).coef_.any()
    for l1 in (limit, 1.01 * limit, 1e6 * limit):
        with pytest.warns(UserWarning, match=f"zeroes every weight.*l1_max_={limit:.6g}"):
            model = MomentClassifier(**form, l1=l1).fit(X, y, weights)
        assert not model.coef_.any()
        assert np.ptp(model.decision_function(X)) == 0
        assert not model.predict(X).any()


@pytest.mark.parametrize("data", [text(400, 120), table(900, 100, 300)], ids=["text", "table"])
@pytest.mark.parametrize("nu", [0.1, 0.6])
def test_l1_max_is_the_optimum_of_its_linear_programme(data, nu):
    X, y = data
    model = MomentClassifier(nu=nu).fit(X, y)
    Z = Problem.of(model.background_, X[y == 1]).Z
    (n, d), sizes = Z.shape, -np.ones((Z.shape[1], 1))
    best = linprog(
        np.r_[np.zeros(n), 1],
        A_ub=np.block([[Z.T, sizes], [-Z.T, sizes]]),
        b_ub=np.zeros(2 * d),
        A_eq=np.r_[np.ones(n), 0][None],
        b_eq=[1],
        bounds=[(0, 1 / (nu * n))] * n + [(0, None)],
    )
    assert model.l1_max_ == pytest.approx(best.fun, rel=1e-6, abs=1e-9)


def test_past_its_limit_l1_max_gives_a_bound_from_which_a_path_starts(monkeypatch):
    y = np.arange(900) < 300
    X = np.random.default_rng(0).normal(size=(900, 200)) + y[:, None]
    exact = MomentClassifier().fit(X, y).l1_max_
    monkeypatch.setattr(l1_limit, "MAX_FEATURES", 64)
    with pytest.raises(AttributeError, match=r"turns on more than.*at most.*set C"):
        _ = MomentClassifier().fit(X, y).l1_max_
    path = moment_path(X, y, n_steps=4)
    assert path.l1[0] > exact
    assert path.n_nonzero[0] == 0 < path.n_nonzero[-1]


def common_topic():
    """Strong factors, and a label that a third of the rows have."""
    X, Y = corpus(1500, 200, 6, share=0.33, length=40, signal=0.4)
    return X, Y[:, 0]


def collinear_table():
    X, y = table(1200, 10, 400, distance=6.0)
    return np.tile(X, 4) + 0.05 * np.random.default_rng(1).normal(size=(1200, 40)), y


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("data", [common_topic, collinear_table])
@pytest.mark.parametrize("form", [{"nu": 0.1}, {"nu": 0.5}, {"nu": 0.9}, {"C": 100.0}], ids=str)
@pytest.mark.parametrize("share", [0.5, 0.1, 0.01])
def test_l1_converges_on_common_topics_and_dense_rows(data, form, share):
    X, y = data()
    form = form | {"l1": share * MomentClassifier(**form).fit(X, y).l1_max_}
    model = MomentClassifier(**form).fit(X, y)
    problem = Problem.of(model.background_, X[y == 1])
    assert model.dual_gap_ <= model.tol
    reached = problem.objective(model.coef_[0], **form)
    assert reached == pytest.approx(problem.optimum(**form)[0], rel=1.1 * model.tol)


def test_l1_max_is_for_one_label_and_a_soft_margin():
    assert MomentClassifier(C=np.inf).fit(*text()).l1_max_ == np.inf
    with pytest.raises(AttributeError, match="Fit one alone"):
        _ = MomentClassifier().fit(*topics()).l1_max_


@DATA
@FORMS
def test_zeros_are_exact_and_where_cvxpy_has_them(data, form):
    X, y = data
    l1 = 0.3 * MomentClassifier(**form).fit(X, y).l1_max_
    model = MomentClassifier(**form, l1=l1, **TIGHT).fit(X, y)
    _, w = Problem.of(model.background_, X[y == 1]).optimum(**form, l1=l1)
    np.testing.assert_array_equal(model.coef_[0] != 0, np.abs(w) > 1e-5 * np.abs(w).max())
    assert_same(model.coef_[0], w, 1e-3)


@pytest.mark.parametrize("form", [{"nu": 0.5}, {"C": 0.1}])
def test_working_sets_miss_no_feature(form):
    X, y = text(600, 1500, length=40)
    l1 = 0.003 * MomentClassifier(**form).fit(X, y).l1_max_
    model = MomentClassifier(**form, l1=l1, **TIGHT).fit(X, y)
    problem = Problem.of(model.background_, X[y == 1])
    reached = problem.objective(model.coef_[0], **form, l1=l1)
    assert reached == pytest.approx(problem.optimum(**form, l1=l1)[0], rel=1e-6)


@pytest.mark.parametrize("params", [{}, {"C": 0.1}, {"hard_negatives": 2}])
@pytest.mark.parametrize("count", [1, 3, 12, 100])
def test_n_nonzero_keeps_that_many_features_for_each_label(count, params):
    X, Y = corpus(n_labels=3)
    model = MomentClassifier(n_nonzero=count, **params).fit(X, Y)
    assert np.count_nonzero(model.coef_, axis=1).tolist() == [count] * 3
    assert roc_auc_score(Y, model.decision_function(X)) > (0.95 if count >= 12 else 0.6)


def test_n_nonzero_is_the_optimum_on_the_features_that_it_keeps():
    X, y = text(400, 120)
    model = MomentClassifier(C=0.1, n_nonzero=10, **TIGHT).fit(X, y)
    whole, kept = Problem.of(model.background_, X[y == 1]), np.flatnonzero(model.coef_)
    best, _ = Problem(whole.Z[:, kept], whole.s, whole.E[kept], whole.F[kept]).optimum(C=0.1)
    assert whole.objective(model.coef_[0], C=0.1) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("form", [{"nu": 0.33}, {"C": 0.1}, {"C": np.inf}])
def test_room_for_every_feature_gives_the_dense_model(form):
    X, y = text(400, 120)
    roomy, plain = (MomentClassifier(**form, n_nonzero=n, **TIGHT).fit(X, y) for n in (500, None))
    assert_same(roomy.coef_, plain.coef_, 1e-3)


def test_l1_and_n_nonzero_contradict_each_other():
    with pytest.raises(ValueError, match=r"l1 and n_nonzero.*one of them"):
        MomentClassifier(l1=0.1, n_nonzero=5).fit(*table())


@DATA
@FORMS
def test_each_step_of_a_path_is_the_fit_at_its_penalty(data, form):
    X, y = data
    path = moment_path(X, y, n_steps=5, **form, **TIGHT)
    assert path.l1[0] == pytest.approx(MomentClassifier(**form).fit(X, y).l1_max_)
    assert path.l1[-1] == pytest.approx(0.01 * path.l1[0])
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1] <= path.n_nonzero[-1]
    assert path.dual_gap.max() <= TIGHT["tol"]
    for step in range(1, 5):
        model = MomentClassifier(l1=path.l1[step], **form, **TIGHT).fit(X, y)
        assert_same(path.coef[[step]], model.coef_, 1e-3)
        assert path.intercept[step] == pytest.approx(model.intercept_[0], abs=1e-2)


@DATA
@pytest.mark.parametrize("params", [{}, {"C": 0.1}, {"hard_negatives": 2.0}, {"rank": 20}])
def test_close_steps_miss_no_feature_that_enters_between_them(data, params):
    X, y = data
    path = moment_path(X, y, n_steps=16, ratio=0.05, **params, **TIGHT)
    assert path.dual_gap.max() <= TIGHT["tol"]
    for step in 3, 9, 15:
        model = MomentClassifier(l1=path.l1[step], **params, **TIGHT).fit(X, y)
        assert_same(path.coef[[step]], model.coef_, 1e-3)
        assert path.intercept[step] == pytest.approx(model.intercept_[0], abs=1e-2)


def test_path_over_given_penalties_from_wide_positives_alone():
    X, y = text()
    X = widened(X, 2**18)[0]
    params = {"background": Background.from_data(X[y == 0][:50]), "pos_label": "ad", **TIGHT}
    path = moment_path(X[y == 1], l1=[0.0, 0.01, 0.003], **params)
    assert path.l1.tolist() == [0.01, 0.003, 0.0]
    assert path.coef.has_sorted_indices
    for step, l1 in enumerate(path.l1):
        assert_same(path.coef[[step]], MomentClassifier(l1=l1, **params).fit(X[y == 1]).coef_, 1e-3)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_steps": 0}, "n_steps"),
        ({"ratio": 1}, "ratio"),
        ({"l1": []}, "l1 is empty"),
        ({"l1": [-1]}, "l1 must be"),
        ({"C": np.inf}, "finite C"),
        ({"n_nonzero": 3}, "n_nonzero"),
        ({"y": np.arange(600) % 3, "C": 1.0}, "two classes"),
    ],
)
def test_a_path_that_cannot_be_followed_is_refused(params, message):
    X, y = text()
    with pytest.raises(ValueError, match=message):
        moment_path(X, **{"y": y} | params)


@pytest.mark.parametrize(
    "form", [{}, {"C": 1.0}, {"C": np.inf}, {"l1": 0.005}, {"C": 1.0, "l1": 0.1}]
)
def test_a_warm_start_at_the_optimum_has_nothing_to_do(form):
    X, Y = corpus(n_labels=2)
    model = MomentClassifier(**form, tol=1e-7, warm_start=True).fit(X, Y)
    coef, n_iter = model.coef_, model.n_iter_
    assert (model.fit(X, Y).n_iter_ <= n_iter / 3).all()
    assert_same(model.coef_, coef, 1e-3)


def test_a_warm_start_from_any_other_problem_reaches_the_cold_optimum():
    X, y = text()
    steps = [
        ({"nu": 0.33}, X, y),
        ({"C": 0.1}, X, y),
        ({"C": 0.1, "l1": 0.02}, X, y),
        ({"nu": 0.77, "l1": 0.01}, X, y),
        ({"nu": 0.77, "l1": 0.01}, X[:, ::-1], y),
        ({"nu": 0.77, "l1": 0.01}, X[:, :200], y),
        ({"nu": 0.77, "l1": 0.01, "rank": 2}, X, y),
        ({"C": np.inf}, X, y),
        ({"C": 0.1, "n_nonzero": 10}, X, y),
        ({"C": 0.1, "l1": 0.02}, X, y),
        ({"nu": 0.33}, *corpus(n_labels=2)),
        ({"nu": 0.33}, X[:400], y[:400]),
    ]
    warm = MomentClassifier()
    for params, rows, labels in steps:
        cold = MomentClassifier(**params, **TIGHT).fit(rows, labels)
        warm.set_params(**cold.get_params() | {"warm_start": True}).fit(rows, labels)
        assert_same(warm.coef_, cold.coef_, 1e-3)


def test_paths_compare_by_their_values():
    path = moment_path(*text(), n_steps=3, ratio=0.3)
    assert path == copy.deepcopy(path)
    assert path != moment_path(*text(), n_steps=3, ratio=0.4)
