"""The README's commands and examples run in its order, and its table is that of the benchmarks."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
# These flags keep the long commands short. The tests are only collected, as this is one of them.
SHORTER = {
    "fastmoc demo": "--rows 4000 --features 2000",
    "pytest": "--collect-only -n0 tests/test_readme.py",
    "python -m benchmarks one_label": "--quick --data synthetic --results {folder}",
}


def run_command(line, folder):
    """Run it in this environment, in place of the one that `uv run` would make."""
    command = re.fullmatch(r"uv run (?:--with \w+ )?([^#]+?) *(#.*)?", line)[1]
    flags = SHORTER.get(command, "").format(folder=shlex.quote(str(folder)))
    words = shlex.split(f"{command.removeprefix('python -m ')} {flags}")
    done = subprocess.run(
        [sys.executable, "-m", *words],
        cwd=ROOT if command in SHORTER else folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{line}\n{done.stderr}"


def test_every_command_and_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", README, re.DOTALL | re.MULTILINE):
        assert language in ("python", "sh")
        if language == "python":
            exec(block, names)
        else:
            for line in block.splitlines():
                run_command(line, tmp_path)

    assert names["X"].shape == (200_000, 50_000)
    assert 100 < (names["small"].coef_ != 0).sum() < 400
    assert (tmp_path / "one_label.json").is_file()
    tagged, new = pd.read_csv("tagged.csv"), pd.read_csv("new.csv")
    assert tagged.id.equals(new.id)
    assert (tagged.label_1 == new.topic).mean() > 0.6


def test_the_table_has_the_published_figures():
    record = json.loads((ROOT / "benchmarks/results/one_label.json").read_text("utf-8"))
    plain, weighted = ({row["Corpus"]: row for row in t["rows"]} for t in record["tables"][:2])
    rows = re.findall(r"^\| ([\w-]+)[^|]*\| [\d,]+ x [\d,]+ \| (.+) \|$", README, re.MULTILINE)
    assert {"gcide", "tibsid", "hiv"} <= {name for name, _ in rows}
    for name, cells in rows:
        assert list(map(float, cells.split("|"))) == [
            plain[name]["Times as fast"],
            weighted[name]["Times as fast"],
            plain[name]["Average precision, ours"],
            plain[name]["Average precision, theirs"],
            weighted[name]["Average precision, theirs"],
        ]
