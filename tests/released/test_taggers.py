"""The taggers that the command of release bdad8e7 wrote give their answers, and stay in use."""

import pickle
import shutil

import pandas as pd
import pytest

import fastmoc
from tests.released.data import RELEASES
from tests.released.taggers import TAGGERS, command, predict, write_tables

FOLDER = RELEASES["bdad8e7"] / "taggers"


@pytest.fixture
def folder(tmp_path):
    write_tables(tmp_path)
    return tmp_path


def assert_as_released(name, folder, model):
    predict(folder, model, folder / "tagged.csv")
    found, released = pd.read_csv(folder / "tagged.csv"), pd.read_csv(FOLDER / f"{name}.csv")
    pd.testing.assert_frame_equal(found, released, atol=1e-6)


@pytest.mark.parametrize("name", TAGGERS)
def test_its_file_and_its_pickle_give_the_released_answers(name, folder):
    assert_as_released(name, folder, FOLDER / f"{name}.model")
    fastmoc.save(pickle.loads((FOLDER / f"{name}.pkl").read_bytes()), folder / "unpickled.model")
    assert_as_released(name, folder, folder / "unpickled.model")
    command("evaluate", folder / "checked.csv", folder / "unpickled.model")


@pytest.mark.parametrize("name", ["classes_with_rows", "tags_with_rows"])
def test_with_its_rows_it_takes_an_update(name, folder):
    model = shutil.copy(FOLDER / f"{name}.model", folder)
    command("update", folder / "checked.csv", model)
    before, after = (
        fastmoc.load(path)[-1].report()["positives"] for path in (FOLDER / f"{name}.model", model)
    )
    assert after[0] == before[0] + (pd.read_csv(folder / "checked.csv").art == "yes").sum()
