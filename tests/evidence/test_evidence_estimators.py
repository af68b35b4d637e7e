import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_moons
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, OneClassSVM

from fastmoc import EvidenceOneClassSVM, EvidenceSVC
from fastmoc.evidence.rbf import distinct_rows, thin

X, y = make_moons(150, noise=0.25, random_state=0)
X_new, y_new = make_moons(2000, noise=0.25, random_state=1)
both = pytest.mark.parametrize("model", [EvidenceSVC(), EvidenceOneClassSVM()], ids=repr)


def scores(model, X, X_new, y=y, **options):
    return clone(model).fit(X, y, **options).decision_function(X_new)


@both
def test_the_choice_is_the_best_of_the_grid_and_can_be_refitted(model):
    model = clone(model).fit(X, y)
    grid = model.evidence_grid_
    assert len({column.shape for column in grid.values()}) == 1
    best = grid["log_evidence"].argmax()
    assert (grid["gamma"][best], grid["C"][best]) == (model.gamma_, model.C_)
    again = clone(model).set_params(gamma=model.gamma_).fit(X, y)
    assert again.log_evidence_ == model.log_evidence_
    np.testing.assert_array_equal(again.decision_function(X_new), model.decision_function(X_new))


@both
def test_sparse_and_dense_rows_agree_in_any_mix(model):
    def widen(rows):
        return np.column_stack([rows * (rows > 0.3), rows[:, 0] + 1e7, 0 * rows[:, 0]])

    dense, new = widen(X), widen(X_new[:100])
    stored = sparse.csr_array(dense)
    halves = sparse.csr_array(
        (np.repeat(stored.data / 2, 2), np.repeat(stored.indices, 2), 2 * stored.indptr),
        shape=stored.shape,
    )
    halves.data.flags.writeable = halves.indices.flags.writeable = False
    expected = scores(model, dense, new)
    for train, test in (
        (halves, new),
        (stored, sparse.coo_array(new)),
        (dense, sparse.csr_matrix(new)),
    ):
        np.testing.assert_allclose(scores(model, train, test), expected, atol=0.01)


@both
def test_weights_are_counts_and_order_is_nothing(model):
    counts = np.arange(len(X)) % 4
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(len(X)), counts))
    np.testing.assert_array_equal(
        scores(model, X[rows], X_new, y[rows]), scores(model, X, X_new, sample_weight=counts)
    )


@both
def test_units_offsets_and_constant_columns_change_nothing(model):
    def disguise(rows):
        return np.column_stack([1e-3 * rows + 1e4, np.full(len(rows), 1e9 + 0.1)])

    # The rows' values seed their order, and so the solver's path.
    np.testing.assert_allclose(
        scores(model, disguise(X), disguise(X_new)), scores(model, X, X_new), atol=0.02
    )


@both
def test_degenerate_rows_give_finite_scores(model):
    new = np.array([[1.0, 1.0], [0.0, 2.0], [1e300, -1e300]])
    assert np.isfinite(scores(model, np.ones((150, 2)), new)).all()
    assert np.isfinite(scores(model, sparse.csr_array((150, 2)), new)).all()
    with pytest.raises(ValueError, match="Scale its columns"):
        clone(model).fit(X * 1e200, y)


@both
def test_wide_sparse_rows_stay_sparse(model):
    wide = sparse.random_array((60, 2**20), density=1e-5, format="csr", rng=0)
    tracemalloc.start()
    assert np.isfinite(scores(model, wide, wide, y[:60])).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * 2**20 * 8 / 4


@both
def test_a_malformed_matrix_is_refused(model):
    broken = sparse.csr_array(X)
    broken.indices[0] = 99
    with pytest.raises(ValueError, match="malformed"):
        clone(model).fit(broken, y)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [(EvidenceSVC, "C", value) for value in (0, np.inf, np.nan, [], [1, -1], None)]
    + [(EvidenceSVC, "gamma", "scale"), (EvidenceSVC, "normalize", "no")]
    + [
        (EvidenceOneClassSVM, name, value)
        for name, value in {
            "nu": 1,
            "gamma": -1,
            "contamination": 0.6,
            "trim": -0.1,
            "base_scale": 0,
            "max_samples": 0.5,
            "standardize": None,
        }.items()
    ],
)
def test_bad_parameters_are_named(kind, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        kind(**{name: value}).fit(X, y)


@given(st.lists(st.tuples(*[st.sampled_from([0.0, -0.0, 1.0, -1.0, 2.0])] * 3), min_size=1))
def test_distinct_rows_are_numpys(rows):
    rows = np.array(rows)
    index, counts = distinct_rows(rows, np.ones(len(rows)))
    expected = zip(*np.unique(rows + 0.0, axis=0, return_counts=True), strict=True)
    assert dict(zip(map(tuple, rows[index]), counts, strict=True)) == {
        tuple(row): count for row, count in expected
    }


def test_a_sample_keeps_a_heavy_rows_share():
    kept, counts = thin(np.r_[10_000.0, np.ones(10_000)], 500, np.random.default_rng(0))
    assert (len(kept), kept[0]) == (500, 0)
    assert counts[0] / counts.sum() == pytest.approx(0.5, abs=0.05)


def test_classifier_is_as_accurate_as_svc():
    model = EvidenceSVC().fit(X, y)
    assert model.score(X_new, y_new) >= SVC().fit(X, y).score(X_new, y_new) - 0.005
    kernel = rbf_kernel(X_new, X[model.support_], gamma=model.gamma_) + 1
    np.testing.assert_allclose(model.decision_function(X_new), kernel @ model.dual_coef_[0])


@pytest.mark.parametrize("C", ["auto", 0.1, 1000])
def test_probabilities_are_sound_at_any_cost(C):
    model = EvidenceSVC(C=C, gamma=1).fit(X, y)
    platt = CalibratedClassifierCV(SVC(C=model.C_, gamma=1), ensemble=False).fit(X, y)
    ours, theirs = (log_loss(y_new, m.predict_proba(X_new)) for m in (model, platt))
    assert ours < theirs + 0.05


def test_probabilities_on_a_few_repeated_rows_are_their_frequencies():
    model = EvidenceSVC().fit([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=[80, 20, 20, 80])
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.2, 0.8], atol=0.02)


def test_the_three_outcomes_follow_the_hinge_likelihood():
    model = EvidenceSVC().fit(X, y)
    c, margins = model.sharpness_, np.outer(model.decision_function(X_new), [-1, 1])
    q = np.exp(-c * np.maximum(0, 1 - margins)) / (1 + np.exp(-2 * c))
    np.testing.assert_allclose(model.dont_know_proba(X_new), 1 - q.sum(axis=1), atol=1e-12)
    np.testing.assert_allclose(model.predict_proba(X_new), q / q.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("n", "normalize", "limit"), [(100_000, False, "5,000"), (1001, True, "1,000")]
)
def test_too_many_rows_are_refused_with_a_remedy(n, normalize, limit):
    with pytest.raises(ValueError, match=f"at most {limit} distinct rows.*sample"):
        EvidenceSVC(normalize=normalize).fit(np.arange(n)[:, None], np.arange(n) % 2)


def test_untrimmed_detector_is_libsvms():
    model = EvidenceOneClassSVM(trim=0, nu=0.3).fit(X * [1, 1000])
    scaler = StandardScaler().fit(X)
    peer = OneClassSVM(gamma=model.gamma_, nu=0.3, tol=1e-6).fit(scaler.transform(X))
    theta = peer.score_samples(scaler.transform(X_new)) / peer.offset_
    np.testing.assert_allclose(np.exp(model.score_samples(X_new * [1, 1000])), theta, atol=5e-3)
    accepted = np.exp(-model.C_ * np.maximum(0, 1 - theta))
    np.testing.assert_allclose(model.acceptance_proba(X_new * [1, 1000]), accepted, atol=0.02)


@pytest.mark.parametrize("width", [2, 30])
@pytest.mark.parametrize("share", [0, 0.05, 0.3])
def test_contamination_is_the_alarm_rate_on_old_and_new_rows(width, share):
    train, new = np.split(np.random.default_rng(0).normal(size=(2400, width)), [400])
    model = EvidenceOneClassSVM(contamination=share, gamma=8 / width)
    assert np.mean(model.fit_predict(train) == -1) == share
    assert np.mean(model.predict(new) == -1) == pytest.approx(
        share, abs=0.01 + 0.25 * share**0.5 / 2
    )


def test_detector_finds_the_hole_in_a_ring():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 500)
    ring = np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.05, (500, 2))
    new, is_normal = np.vstack([ring[300:], rng.normal(0, 0.2, (50, 2))]), np.arange(250) < 200
    assert roc_auc_score(is_normal, scores(EvidenceOneClassSVM(), ring[:300], new, None)) > 0.99


def test_trimming_unmasks_a_group_of_anomalies():
    rng = np.random.default_rng(0)

    def draw():
        return np.vstack([rng.normal(size=(285, 8)), rng.normal(4, 0.2, (15, 8))])

    train, new, is_normal = draw(), draw(), np.arange(300) < 285
    assert roc_auc_score(is_normal, scores(EvidenceOneClassSVM(), train, new, None)) > 0.99
    assert roc_auc_score(is_normal, scores(EvidenceOneClassSVM(trim=0), train, new, None)) < 0.9


def test_far_rows_are_still_ranked():
    far = scores(EvidenceOneClassSVM(), X, [[50, 0], [100, 0], [200, 0]])
    assert far[0] > far[1] > far[2]


@pytest.mark.parametrize("n", [1, 20])
def test_identical_rows_are_inliers_and_others_are_not(n):
    model = EvidenceOneClassSVM().fit(np.full((n, 2), 0.1))
    assert model.predict([[0.1, 0.1], [0.1, 1]]).tolist() == [1, -1]


@pytest.mark.parametrize("nu", ["auto", 1e-6, 0.99])
def test_nu_does_not_move_the_alarm_rate(nu):
    model = EvidenceOneClassSVM(nu=nu, trim=0).fit(X)
    assert np.mean(model.predict(X) == -1) == 0.1
    assert len(model.support_) >= model.nu_ * len(X)
    assert len(np.unique(model.evidence_grid_["nu"])) == (4 if nu == "auto" else 1)


def test_many_rows_are_sampled():
    many = np.random.default_rng(0).normal(size=(30_000, 3))
    model = EvidenceOneClassSVM(max_samples=1500, gamma=[1, 2]).fit(many)
    assert len(model.support_) <= 1500
    np.testing.assert_array_equal(model.support_vectors_, many[model.support_])
    assert np.mean(model.predict(many[:5000]) == -1) == pytest.approx(0.1, abs=0.025)


def repeated(rows, how):
    """The rows with copies of some kind, and their weights."""
    rng = np.random.default_rng(1)
    return {
        "copies": (np.tile(rows, (3, 1)), None),
        "near-copies": (np.tile(rows, (3, 1)) + rng.normal(0, 0.02, (3 * len(rows), 20)), None),
        "counts": (rows, rng.geometric(0.3, len(rows))),
        "shares": (rows, np.full(len(rows), 1 / len(rows))),
    }[how]


@pytest.mark.parametrize("how", ["copies", "near-copies", "counts", "shares"])
def test_repeats_do_not_move_the_alarm_rate_on_new_rows(how):
    train, new = np.split(np.random.default_rng(0).uniform(-2, 2, (2300, 20)), [300])
    rows, weights = repeated(train, how)
    model = EvidenceOneClassSVM(contamination=0.1, trim=0).fit(rows, sample_weight=weights)
    plain = clone(model).fit(train)
    rate, plain_rate = (np.mean(each.predict(new) == -1) for each in (model, plain))
    assert rate == pytest.approx(plain_rate, abs=0.03)
    assert model.gamma_ == pytest.approx(plain.gamma_, rel=0.01)


@pytest.mark.parametrize("how", ["copies", "near-copies"])
def test_repeats_do_not_make_probabilities_overconfident(how):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2150, 20))
    labels = rows[:, 0] + rng.normal(size=2150) > 0
    model = EvidenceSVC(C=2, gamma=0.1).fit(repeated(rows[:150], how)[0], np.tile(labels[:150], 3))
    probabilities = model.predict_proba(rows[150:])
    assert probabilities.max(axis=1).mean() < model.score(rows[150:], labels[150:]) + 0.05


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_unseen_category_is_an_outlier_where_rows_recur_by_chance(form):
    categories = np.eye(31)
    seen = categories[np.random.default_rng(0).integers(30, size=1000)]
    model = EvidenceOneClassSVM(contamination=0, standardize=False).fit(form(seen))
    assert model.predict(categories).tolist() == [1] * 30 + [-1]


@both
def test_memory_follows_the_columns_in_use(model):
    narrow = sparse.csr_array(X + np.array([0, 5]))
    wide = sparse.csr_array((narrow.data, narrow.indices * 2**29, narrow.indptr), (len(X), 2**30))
    expected = scores(model, narrow, narrow)
    tracemalloc.start()
    found = scores(model, wide, wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25
    np.testing.assert_allclose(found, expected, atol=0.02)


@both
@pytest.mark.parametrize(
    ("library", "maker"), [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "table")]
)
def test_any_data_frame_gives_the_arrays_model_and_has_its_names_checked(model, library, maker):
    frame = getattr(pytest.importorskip(library), maker)
    columns = {"a": X[:, 0].copy(), "b": X[:, 1].copy()}
    model = clone(model).set_params(gamma=1.0)
    expected = scores(model, X, X)
    np.testing.assert_allclose(
        model.fit(frame(columns), y).decision_function(frame(columns)), expected
    )
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame(dict(reversed(columns.items()))))


@both
def test_a_failed_fit_leaves_the_fitted_model_whole(model):
    model = clone(model).set_params(gamma=1.0).fit(X, y)
    expected = model.decision_function(X)
    with pytest.raises(ValueError, match="weights are zero"):
        model.fit(np.c_[X, X], y, sample_weight=0 * y)
    np.testing.assert_array_equal(model.decision_function(X), expected)


@pytest.mark.parametrize("name", ["shift_", "scale_"])
def test_a_write_to_a_derived_attribute_is_not_silently_lost(name):
    with pytest.raises(ValueError, match="read-only"):
        getattr(EvidenceOneClassSVM(gamma=1.0).fit(X), name)[0] = 3.0


@both
def test_weights_that_sum_to_one_count_as_rows(model):
    shares = np.full(len(y), 1 / len(y))
    np.testing.assert_allclose(
        scores(model, X, X_new, sample_weight=shares), scores(model, X, X_new), atol=1e-6
    )
