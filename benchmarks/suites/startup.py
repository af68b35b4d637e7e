"""The first run ever, which compiles, and the second, which must not."""

from tempfile import TemporaryDirectory

from benchmarks.child import run_script
from benchmarks.data import main_corpus
from benchmarks.measure import Options, Table, rounded, target

TIMED = True
FOLLOWS_DATA = True


def run(options: Options) -> list[Table]:
    corpus = main_corpus(options)
    y, rows = corpus.y(corpus.spread(1)[0]), []
    with TemporaryDirectory() as cache:
        for name in ("First ever", "Second"):
            result = run_script("first_run", corpus.X, y, environment={"NUMBA_CACHE_DIR": cache})
            steps = ("Imports (s)", "`fit` (s)", "`predict` (s)", "In all (s)")
            seconds = [*result["seconds"], result["seconds"].sum()]
            rows.append(
                {"Process": name}
                | dict(zip(steps, map(rounded, seconds), strict=True))
                | {"Functions compiled": int(result["compiled"])}
            )
    targets = [
        target("Seconds for the first run ever", rows[0]["In all (s)"], at_most=15),
        target(
            "Functions that a second process compiles", rows[1]["Functions compiled"], at_most=0
        ),
    ]
    method = (
        f"A new process imports fastmoc, fits `MomentClassifier()` to one label of {corpus.name}'s "
        f"{corpus.X.shape[0]:,} training rows, and predicts them. The first has an empty "
        "`NUMBA_CACHE_DIR`, and the second has what the first left there. Reading the data is "
        "left out."
    )
    return [
        Table("Targets for starting", "From the table below.", targets),
        Table("A new process", method, rows),
    ]
