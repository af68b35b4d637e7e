import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastmoc import (
    Background,
    EvidenceOneClassSVM,
    EvidenceSVC,
    MomentClassifier,
    RareSVC,
    Review,
    moment_path,
)
from fastmoc.datasets import make_corpus
from fastmoc.plotting import (
    EvidenceDisplay,
    HeldOutDisplay,
    PathDisplay,
    ReviewDisplay,
    ScoreDisplay,
)
from tests import builders

plt.switch_backend("agg")
MOONS = make_moons(60, noise=0.2, random_state=0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def corpus():
    return make_corpus(1000, 500, words_per_row=30, prior=0.05)


def legend(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def test_review_draws_the_rows_found_and_where_it_could_first_stop(corpus):
    X, y = corpus
    review, could_stop = Review(X), []
    review.record(y.argmax(), True)
    assert ReviewDisplay.from_review(review).stopping_line_ is None
    could_stop.append(False)
    for row in review.next(899):
        review.record(row, y[row])
        could_stop.append(review.can_stop(0.8, 0.9))
    display = ReviewDisplay.from_review(review, recall=0.8, confidence=0.9)
    np.testing.assert_array_equal(display.line_.get_ydata()[1:], y[review.rows].cumsum())
    assert display.stopping_line_.get_xdata()[0] == could_stop.index(True) + 1
    assert legend(display)[0] == f"{review.labels.sum()} found in 900 rows"
    assert display.ax_.get_xlim() == (0, 1000)


def test_scores_of_one_label_among_many_by_name_number_or_class():
    X, Y = make_corpus(1000, 500, n_labels=3, words_per_row=30, prior=0.05)
    frame = pd.DataFrame(Y.toarray(), columns=["art", "law", "sea"])
    model = make_pipeline(RareSVC()).fit(X, frame)
    expected = model.decision_function(X)[frame["sea"] == 1, 2]
    for y, label in (frame, "sea"), (frame[["sea", "art"]], "sea"), (Y, "sea"), (Y.toarray(), 2):
        display = ScoreDisplay.from_estimator(model, X, y, label=label)
        np.testing.assert_array_equal(display.positive_scores, expected)
    with pytest.raises(ValueError, match="one of 'art', 'law', 'sea'"):
        ScoreDisplay.from_estimator(model, X, frame, label="sky")
    classes = np.where(frame.any(axis=1), frame.idxmax(axis=1), "none")
    model = RareSVC().fit(X, classes)
    np.testing.assert_array_equal(
        ScoreDisplay.from_estimator(model, X, classes, label="law").positive_scores,
        model.decision_function(X)[classes == "law", 1],
    )


def test_scores_keep_the_models_rare_class_on_a_batch_that_is_mostly_positive(corpus):
    X, y = corpus
    batch = np.append(np.flatnonzero(y), np.flatnonzero(y == 0)[:10])
    display = ScoreDisplay.from_estimator(RareSVC().fit(X, y), X[batch], y[batch])
    assert len(display.positive_scores) == 50


def test_path_draws_every_used_feature_and_names_the_largest(corpus):
    path = moment_path(*corpus, C=0.1, n_steps=5, ratio=0.1)
    names = [f"word{j}" for j in range(500)]
    display = PathDisplay.from_path(path, feature_names=names, n_named=3)
    coef = path.coef.toarray()
    largest = np.argsort(-np.abs(coef).max(axis=0))[:3]
    assert legend(display) == [names[j] for j in largest]
    for line, j in zip(display.lines_, largest, strict=True):
        np.testing.assert_array_equal(line.get_data(), [path.l1, coef[:, j]])
    assert len(display.other_lines_.get_segments()) == coef.any(axis=0).sum() - 3
    assert [int(t.get_text()) for t in display.count_axis_.get_xticklabels()] == [*path.n_nonzero]
    assert display.ax_.xaxis_inverted()


def test_path_shows_a_zero_penalty_in_a_very_wide_model():
    coef = sparse.csr_array(([1.0, 2.0], [2**30, 2**30], [0, 1, 2]), (2, 2**30 + 1))
    display = PathDisplay([0.5, 0.0], coef).plot()
    left, right = display.ax_.get_xlim()
    assert right <= 0 < 0.5 <= left
    assert legend(display) == [str(2**30)]


def test_path_prints_odd_words_as_they_are():
    names = ["_private", "$^$"]
    display = PathDisplay([2, 1], [[0, 0], [2, 1]], feature_names=names).plot()
    display.figure_.canvas.draw()
    assert legend(display) == names


def test_path_of_zeros_has_no_lines():
    assert PathDisplay([2, 1], np.zeros((2, 3))).plot().lines_ == []


def test_evidence_has_a_line_for_each_cost_and_marks_the_choice():
    svc = EvidenceSVC(gamma=[4.0, 0.25, 1.0], C=[1.0, 8.0])
    display = EvidenceDisplay.from_estimator(make_pipeline(StandardScaler(), svc).fit(*MOONS))
    grid = svc.evidence_grid_
    relative = grid["log_evidence"] - grid["log_evidence"].max()
    assert legend(display)[:2] == ["C = 1", "C = 8"]
    for line, C in zip(display.lines_, [1, 8], strict=True):
        expected = np.column_stack([grid["gamma"], relative])[grid["C"] == C]
        assert line.get_xydata().tolist() == sorted(expected.tolist())
    assert display.best_marker_.get_xydata().tolist() == [[svc.gamma_, 0]]


@pytest.mark.parametrize(
    ("model", "along", "line"),
    [
        (EvidenceSVC(gamma=2.0, C=[0.1, 0.5]), "C", "gamma = 2"),
        (EvidenceOneClassSVM(gamma=[0.1, 0.5]), "gamma", "nu = 0.5"),
        (EvidenceOneClassSVM(gamma=2.0, nu=[0.1, 0.5]), "nu", "gamma = 2"),
    ],
)
def test_evidence_runs_along_the_parameter_that_varies(model, along, line):
    display = EvidenceDisplay.from_estimator(model.fit(*MOONS))
    assert (display.ax_.get_xlabel(), legend(display)[:-1]) == (along, [line])
    assert display.lines_[0].get_xdata().tolist() == [0.1, 0.5]


def test_scores_of_a_worked_example():
    ax = Figure().subplots()
    y, scores = [0, 0, 0, 0, 1, 1], [-1, -1, -1, 3, 2, 5]
    display = ScoreDisplay.from_predictions(y, scores, threshold=2, n_bins=2, ax=ax)
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert (display.fpr_, display.recall_, display.fpr_bound_) == (0.25, 0.5, 3 / (3 + 2**2))
    assert display.negative_histogram_.get_data().values.tolist() == [0.75, 0.25]
    assert display.positive_histogram_.get_data().values.tolist() == [0, 1]
    assert display.threshold_line_.get_xdata() == [2, 2]
    assert display.bound_line_.get_xydata()[-1].tolist() == [5, 3 / (3 + 5**2)]
    assert "Its worst case: 42.9%" in legend(display)


@given(st.lists(st.integers(-9, 9), min_size=1), st.integers(-12, 12))
def test_the_drawn_rate_is_right_and_never_above_the_bound(negatives, threshold):
    display = ScoreDisplay(negatives, [0], threshold=threshold).plot(Figure().subplots())
    cuts, rate = display.fpr_line_.get_data()
    np.testing.assert_allclose(rate, (np.array(negatives) > cuts[:, None]).mean(axis=1))
    assert (rate <= display.bound_line_.get_ydata() + 1e-12).all()


@pytest.mark.parametrize("classes", [["common", "rare"], ["usual", "rare"]])
def test_scores_agree_with_predict_whichever_class_sorts_first(corpus, classes):
    X, y = corpus[0], np.array(classes)[corpus[1]]
    # Without a sample, the model cannot know that the background has these rows.
    background = Background.from_data(X, sample_size=0)
    model = MomentClassifier(max_fpr=0.05, background=background).fit(X, y)
    display = ScoreDisplay.from_estimator(model, X, y)
    flagged = model.predict(X) == "rare"
    assert display.recall_ == flagged[y == "rare"].mean()
    assert display.fpr_ == pytest.approx(flagged[y != "rare"].mean())
    assert display.fpr_bound_ == pytest.approx(model.fpr_bound_, rel=0.05)


def test_a_detectors_outliers_are_the_positives():
    detector = EvidenceOneClassSVM(gamma=1.0).fit(MOONS[0])
    X, y = np.vstack([MOONS[0], [[9, 9]]]), [1] * 60 + [-1]
    assert ScoreDisplay.from_estimator(detector, X, y).recall_ == 1
    with pytest.raises(ValueError, match=r"predicts, \[-1, 1\]"):
        ScoreDisplay.from_estimator(detector, *MOONS)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (PathDisplay([1], np.ones((2, 3))).plot, "one l1 for each"),
        (PathDisplay([1], np.ones((1, 3)), feature_names=["a"]).plot, "3 feature_names"),
        (EvidenceDisplay({"gamma": [1]}).plot, "lacks"),
        (lambda: EvidenceDisplay.from_estimator(EvidenceSVC()), "Pass a fitted"),
        (lambda: ScoreDisplay.from_predictions([0, 0], [1, 2]), "two classes, not 1"),
        (lambda: ScoreDisplay.from_predictions([0, 1], [1, np.nan]), "y_score contains NaN"),
        (lambda: ScoreDisplay.from_predictions([0, 1], [1, 2, 3]), "inconsistent"),
        (lambda: ScoreDisplay.from_predictions([0, 1], [1, 2], pos_label=2), "pos_label"),
        (
            lambda: ScoreDisplay.from_estimator(
                MomentClassifier().fit(np.eye(3).repeat(2, 0), [0, 0, 1, 1, 2, 2]), np.eye(3), None
            ),
            "scores 3 labels",
        ),
    ],
)
def test_bad_input_is_explained_and_leaves_no_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not plt.get_fignums()


def test_without_matplotlib_importing_works_and_drawing_names_the_extra():
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from fastmoc.plotting import ScoreDisplay\n"
        "ScoreDisplay([0], [1]).plot()"
    )
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert stderr.strip().endswith("fastmoc with its plot extra.")


def test_the_held_out_curve_is_drawn_with_its_threshold():
    X, Y = builders.corpus(n_labels=2, signal=0.15)
    model = MomentClassifier(min_recall=0.7).fit(X, Y)
    display, report = HeldOutDisplay.from_estimator(model, label=1), model.report()
    np.testing.assert_array_equal(display.line_.get_data(), model.held_out_curve(1)[1::-1])
    assert np.ravel(display.threshold_marker_.get_data()).tolist() == [
        report["recall"][1],
        report["precision"][1],
    ]
    with pytest.raises(ValueError, match="without labelled negatives"):
        HeldOutDisplay.from_estimator(model.add_label(X[:20]), label=2)
