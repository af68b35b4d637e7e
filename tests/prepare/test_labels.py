"""A label keeps its meaning, however it is spelt and whichever call reads it."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import cross_val_score

from fastmoc import Background, RareSVC, load, save
from tests.builders import LINEAR, assert_same, corpus, text, topics

pytestmark = pytest.mark.filterwarnings("error")

ANSWERS = [
    (0, 1), ("0", "1"), ("0.0", "1.0"), ("-1", "+1"), (False, True), ("FALSE", "TRUE"),
    ("no", "Yes"), ("N", "Y"),
]  # fmt: skip


def keeping(**params):
    return RareSVC(keep_rows=True, **params)


@LINEAR
@pytest.mark.parametrize("answers", ANSWERS, ids=str)
def test_a_screened_batch_learns_its_yes(kind, answers):
    X, Y = corpus(3000, n_labels=2, share=0.04, signal=0.4)
    # The few false alarms are all of one other topic, and so lie far from the mean too.
    rows = np.r_[np.flatnonzero(Y[:, 0])[:40], np.flatnonzero(Y[:, 1] > Y[:, 0])[:8]]
    model = kind(background=Background.from_data(X)).fit(X[rows], np.array(answers)[Y[rows, 0]])
    assert model.report()["label"].tolist() == [answers[1]]
    assert (model.predict(X) == answers[1]).mean() < 0.1


@pytest.mark.parametrize("answers", ANSWERS, ids=str)
def test_a_no_alone_is_no_topic_and_a_tie_goes_to_yes(answers):
    X, y = text(share=0.5)
    with pytest.raises(ValueError, match="no positives"):
        RareSVC(background=Background.from_data(X)).fit(X[:9], [answers[0]] * 9)
    assert RareSVC().fit(X, np.array(answers)[y]).report()["label"].tolist() == [answers[1]]


@pytest.mark.parametrize(("classes", "pos_label"), [(["ham", "Spam"], "spam"), (["0", "1"], 1)])
def test_pos_label_may_be_spelt_otherwise(classes, pos_label):
    X, y = text(share=0.7)
    model = RareSVC(pos_label=pos_label).fit(X, np.array(classes)[y])
    assert model.report()["label"].tolist() == classes[1:]


@pytest.mark.parametrize(
    ("known", "later"),
    [
        ((0, 1), (-1, 1)),
        ((-1, 1), (0, 1)),
        ((0, 1), ("0", "1")),
        (("ham", "spam"), ("ham", "Spam")),
        (("ham", "spam"), ("ham", "spam ")),
        (("False", "True"), ("FALSE", "TRUE")),
        (("no", "yes"), ("false", "true")),
        (("1", "2"), ("1.0", "2.0")),
    ],
    ids=str,
)
def test_a_twin_of_a_known_class_is_refused(known, later):
    (X, y), (X_new, y_new) = text(), text(seed=1)
    model = keeping().fit(X, np.array(known)[y])
    for change in model.partial_fit, model.recalibrate:
        with pytest.raises(ValueError, match="another spelling"):
            change(X_new, np.array(later)[y_new])
    assert model.classes_.tolist() == list(known)


def test_a_twin_of_a_known_tag_is_refused_unless_both_are_listed():
    X, Y = corpus(n_labels=3)
    model = keeping().fit(X, pd.DataFrame(Y[:, :2], columns=["Ship", "Login"]))
    with pytest.raises(ValueError, match="'ship' is another spelling of the model's 'Ship'"):
        model.partial_fit(X, pd.DataFrame(Y[:, :2], columns=["ship", "Login"]))
    with pytest.raises(ValueError, match="another spelling"):
        model.add_label(X[:9], "LOGIN", replace=True)
    model.partial_fit(X, pd.DataFrame(Y, columns=["Ship", "Login", "ship"]))
    assert model.label_names_.tolist() == ["Ship", "Login", "ship"]


def test_minus_one_beside_zero_is_a_class_of_its_own():
    X, y = topics(3)
    model = keeping().fit(X[y > 0], y[y > 0] - 1)
    assert copy.copy(model).partial_fit(X, y - 1).classes_.tolist() == [-1, 0, 1]
    model.partial_fit(X[y == 0], y[y == 0] - 1, classes=[-1, 0, 1])
    assert model.classes_.tolist() == [-1, 0, 1]


def test_the_rare_class_is_chosen_once():
    X, y = text(6000, share=0.4)
    names = np.array(["ok", "fraud"])[y]
    fraud, ok = np.flatnonzero(y[:4000]), np.flatnonzero(y[:4000] == 0)
    first, more = np.r_[fraud[:300], ok[:700]], np.r_[fraud[300:700], ok[700:800]]
    model = keeping(max_fpr=0.01).fit(X[first], names[first]).partial_fit(X[more], names[more])
    with pytest.warns(UserWarning, match="rare class stays 'fraud'"):
        model.partial_fit(X[fraud[700:]], names[fraud[700:]])
    assert (model.predict(X[4000:])[y[4000:] == 0] == "fraud").mean() < 0.03
    model.set_params(pos_label="ok").partial_fit(X[ok[800:810]], names[ok[800:810]])
    assert model.report()["label"].tolist() == ["ok"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("share", [0.1, 0.8])
def test_one_column_is_a_tag_with_its_name(frame, share, tmp_path):
    X, Y = corpus(1200, n_labels=2, share=share)
    save(keeping().fit(X[:600], frame({"billing": Y[:600, 0]})), tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(X[600:700], frame({"billing": Y[600:700, 0]}))
    assert model.label_names_.tolist() == model.report()["label"].tolist() == ["billing"]
    assert model.report()["positives"] == Y[:700, 0].sum()
    assert model.top_features(label="billing") == model.top_features(label=1)

    added = copy.copy(model).add_label(X[Y[:, 1] == 1][:30], "delivery")
    assert_same(added.decision_function(X)[:, 0], model.decision_function(X))
    model.partial_fit(X[700:], frame({"delivery": Y[700:, 1], "billing": Y[700:, 0]}))
    assert added.label_names_.tolist() == model.label_names_.tolist() == ["billing", "delivery"]
    assert model.report()["positives"].tolist() == [Y[:, 0].sum(), Y[700:, 1].sum()]


def test_one_column_is_still_two_classes_to_scikit_learn():
    X, y = text()
    assert cross_val_score(RareSVC(), X, pd.DataFrame({"y": y}), scoring="roc_auc").mean() > 0.9


@pytest.mark.parametrize("columns", [None, list("abcd")])
@pytest.mark.parametrize("adds_one", [False, True])
def test_the_old_y_is_not_shifted_after_a_label_is_removed(columns, adds_one, tmp_path):
    X, Y = corpus(1200, n_labels=4)
    model = keeping().fit(X[:600], pd.DataFrame(Y[:600], columns=columns)).remove_label(0)
    if adds_one:
        model.add_label(X[:20])
    save(model, tmp_path / "model")
    model = load(tmp_path / "model")
    for change in model.partial_fit, model.recalibrate:
        with pytest.raises(ValueError, match="Name the columns"):
            change(X[600:], Y[600:])
    named = pd.DataFrame(Y[600:], columns=columns).iloc[:, 1:]
    model.partial_fit(X[600:], named if adds_one else Y[600:, 1:])
    assert model.report()["positives"][:3].tolist() == Y[:, 1:].sum(axis=0).tolist()
