"""Do time and memory follow the job, at ten times its usual size?"""

from benchmarks.child import run_script
from benchmarks.measure import Options, Row, Table, rounded
from fastmoc.datasets import make_corpus

# Each job's name in the script, and what it is at its usual size.
JOBS = {
    "rows": "`RareSVC.fit` on 200,000 **rows**",
    "columns": "`RareSVC.fit` on 20,000 **columns**",
    "classes": "`RareSVC.fit` on 100 **classes**",
    "rank": "`Background.from_data` with a **rank** of 100",
    "scores": "`predict_proba` of 100 classes on 200,000 **rows**",
    "gzip": "`fastmoc train` on a gzip file of 100,000 **rows**",
    "review": "Ten rounds of a `Review` of 200,000 **rows**",
}


def run(options: Options) -> list[Table]:
    X, y = make_corpus(20_000, 20_000, prior=0.01)

    def row(job: str) -> Row:
        threads = {"OMP_NUM_THREADS": "1"}
        usual, large = (run_script("capped", X, y, job, n, environment=threads) for n in (1, 10))
        return {
            "Job": JOBS[job],
            "Time (s)": rounded(float(usual["seconds"])),
            "At ten times (s)": rounded(float(large["seconds"])),
            "Memory (MB)": rounded(usual["peak"] / 1e6),
            "At ten times (MB)": rounded(large["peak"] / 1e6),
        }

    return [
        Table(
            "Ten times the job",
            "Each job runs once on one thread, in a process that is killed past 8 GB of address "
            "space or 300 seconds. The size in bold is then multiplied by ten. The data is "
            "synthetic text of 20,000 rows by 20,000 words, repeated with noise where more "
            "is needed, and the classes are random. Memory is the rise in the peak during the job, "
            "its result included. It needs Linux. The smaller gzip file is read once, into memory. "
            "The larger is streamed, so its parsed rows go to a temporary file for later passes.",
            list(map(row, ["columns"] if options.quick else JOBS)),
        )
    ]
