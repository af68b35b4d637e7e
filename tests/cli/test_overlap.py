"""Commands that run at the same time on one model."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fastmoc import load
from fastmoc.cli import update


@pytest.mark.parametrize("command", ["update", "recalibrate"])
def test_a_new_model_is_not_undone_by_a_command_that_began_earlier(cli, data, monkeypatch, command):
    def read_and_be_overtaken(path, read=update.read_estimator):
        saved = read(path)
        with ThreadPoolExecutor() as other:
            other.submit(cli, "train multiclass model").result()
        return saved

    cli("train binary model --keep-rows")
    with open("new", "w") as file:
        file.write("1 1:2 4:2\n-1 2:2\n" * 20)
    monkeypatch.setattr(update, "read_estimator", read_and_be_overtaken)
    assert "written by another program meanwhile" in cli(f"{command} new model", 1).err
    assert load("model").classes_.tolist() == [5, 6, 7]
