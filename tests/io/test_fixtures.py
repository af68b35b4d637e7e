"""Files of every format version, and pickles, must open, and score as they did."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from fastmoc import Background, MomentClassifier, RareSVC, Review, load
from fastmoc.io.model_file import KINDS
from fastmoc.records.fields import VERSION

FIXTURES = Path(__file__).with_name("fixtures")
FILES, PICKLES = sorted(FIXTURES.glob("*/*.fastmoc")), sorted(FIXTURES.glob("*/*.pkl"))


@pytest.mark.parametrize("path", FILES + PICKLES, ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_a_fixture_scores_as_it_did(path):
    with np.load(path.with_suffix(".npz")) as file:
        expected = dict(file)
    arrays = tuple(map(expected.pop, ("data", "indices", "indptr")))
    X = sparse.csr_array(arrays, shape=tuple(expected.pop("shape")))
    loaded = load(path) if path in FILES else pickle.loads(path.read_bytes())
    assert expected
    for name, values in expected.items():
        found = getattr(loaded, name)
        found = found(X) if callable(found) else found
        if values.dtype.kind == "f":
            assert_allclose(found, values, rtol=1e-8, atol=1e-8)
        else:
            assert_array_equal(found.toarray() if sparse.issparse(found) else found, values)

    if isinstance(loaded, Background):
        return
    assert clone(loaded).get_params() == loaded.get_params()
    if isinstance(loaded, MomentClassifier | RareSVC) and loaded.background_.sample is None:
        with pytest.raises(ValueError, match="keep_rows=True"):
            loaded.add_label(X, 9)
    elif isinstance(loaded, MomentClassifier | RareSVC):
        assert 9 in loaded.add_label(X, 9).classes_
        assert np.isfinite(loaded.decision_function(X)).all()


@pytest.mark.parametrize(
    "path", [FIXTURES / "v3" / "updated.fastmoc", FIXTURES / "pickles" / "updated.pkl"]
)
def test_a_stored_history_takes_more_rows(path):
    model = load(path) if path in FILES else pickle.loads(path.read_bytes())
    before = model.report()["positives"]
    model.partial_fit(sparse.eye_array(3, model.n_features_in_), np.eye(3))
    assert_array_equal(model.report()["positives"], before + 1)


def test_a_stored_text_pipeline_scores_as_it_did():
    table, expected = (pd.read_csv(FIXTURES / "text" / f"{n}.csv") for n in ("tickets", "expected"))
    tagger = load(FIXTURES / "text" / "tickets.model")
    assert tagger.columns_["text"] == ["subject", "body"]
    assert tagger.classes_.tolist() == ["007", "billing", "login"]
    assert_allclose(tagger.predict_proba(table.subject + "\n" + table.body), expected, atol=1e-6)


def test_a_review_resumes():
    pool = np.arange(24.0).reshape(8, 3) % 7
    again = Review(pool, query=[[1.0, 0.0, 2.0]])
    again.record([5], [True], known=True)
    again.record([2, 7], [False, True])
    pickled = pickle.loads((FIXTURES / "review.pkl").read_bytes())
    for review in (Review.load(FIXTURES / "review.fastmoc", pool), pickled):
        assert (review.rows.tolist(), review.labels.tolist()) == ([5, 2, 7], [True, False, True])
        assert_array_equal(review.next(5), again.next(5))
        assert review.p_value() == pytest.approx(20 / 21)  # Rows 2 and 7 were stored as draws.


def test_each_kind_and_each_version_has_a_fixture():
    manifests = [json.loads(np.load(path)["fastmoc.json"]) for path in FILES]
    assert {manifest["kind"] for manifest in manifests} == set(KINDS)
    assert {type(pickle.loads(path.read_bytes())).__name__ for path in PICKLES} == set(KINDS)
    assert {manifest["version"] for manifest in manifests} == set(range(1, VERSION + 1))


def test_the_documented_fields_give_the_scores():
    """The linear margin of docs/model-files.md, computed with NumPy alone."""
    model = dict(np.load(FIXTURES / "v1" / "binary.fastmoc"))
    expected = dict(np.load(FIXTURES / "v1" / "binary.npz"))
    X = sparse.csr_array((expected["data"], expected["indices"], expected["indptr"])).toarray()
    scale = model["weights/scaling/scale"]
    along_factors = (X * scale) @ (scale[:, None] * model["background/factors"])
    margins = (
        X[:, model["weights/sparse/columns"]] @ model["weights/sparse/values"]
        - along_factors @ model["weights/along_factors"][0]
        - (X * scale) @ model["weights/scaling/scaled_mean"] * model["weights/along_mean"]
        - model["weights/offset"]
    )
    # The rare class sorts first here, so a high margin is a low score.
    assert_allclose(model["labels/cut"] - margins, expected["decision_function"], atol=1e-12)
