"""How much memory does a fit need, in memory and streamed from a file?"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.child import peak_of_fastmoc, run_script
from benchmarks.data import Corpus, corpora, svmlight_rows
from benchmarks.measure import Options, Row, Table, Tables, column, rounded, span

TIMED = False
FOLLOWS_DATA = True


def hashed(X: sparse.csr_matrix, width: int) -> sparse.csr_matrix:
    """X with each column moved to a random one of `width`."""
    columns = np.random.default_rng(0).integers(width, size=X.shape[1], dtype=np.int32)
    wide = sparse.csr_matrix((X.data, columns[X.indices], X.indptr), (X.shape[0], width), copy=True)
    wide.sum_duplicates()
    return wide


def in_memory(name: str, X: sparse.csr_matrix, Y: Any) -> Row:
    size = (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes) / 1e6
    row = {"Data": name, "Labels": Y.shape[1] if Y.ndim == 2 else 1, "X (MB)": rounded(size)}
    for model in ("RareSVC", "MomentClassifier"):
        row[f"{model} (MB)"] = rounded(run_script("peak_memory", X, Y, model)["peak"] / 1e6)
    return row


def streamed(corpus: Corpus, y: np.ndarray, copies: tuple[int, ...]) -> list[Row]:
    text = "".join(map("{} {}\n".format, y.tolist(), svmlight_rows(corpus.X))).encode()
    rows = []
    with TemporaryDirectory() as folder:
        for count in copies:
            with (data := Path(folder, "data")).open("wb") as file:
                file.writelines([text] * count)
            for model in ("svc", "moment"):
                words = "train", data, Path(folder, "model"), "--stream", "--model", model
                rows.append(
                    {"`--model`": model, "Rows": count * len(y)}
                    | {"File (MB)": round(count * len(text) / 1e6)}
                    | {"Peak (MB)": rounded(peak_of_fastmoc(*words))}
                )
    return rows


def run(options: Options) -> list[Table]:
    large = corpora(options, ("gcide", "tibsid"))
    cases = [(each.name, each.X, each.y(each.spread(1)[0])) for each in large]
    (name, X, y), last = cases[0], large[-1]
    cases.append((f"{name}, hashed into 2^24 columns", hashed(X, 2**24), y))
    cases.append((last.name, last.X, last.target(last.trainable(5))))
    return [
        Table(
            "In memory",
            "This is the rise in a process's peak resident memory during `fit`, the fitted model "
            "included. The data and the compiled code are already loaded, and freed memory has "
            "been returned to the system. It needs Linux.",
            [in_memory(*case) for case in cases],
        ),
        Table(
            "Streamed",
            f"`fastmoc train --stream` fits one label from a file that holds {name} once, or ten "
            "times. The peak is that of the whole process, imports included.",
            streamed(large[0], y, (1,) if options.quick else (1, 10)),
        ),
    ]


def findings(tables: Tables) -> str:
    *_, most = rows = tables["In memory"]
    largest = tables["Streamed"][-1]["Rows"]
    peaks = column(tables["Streamed"], "Peak (MB)", Rows=largest)
    return f"""## Memory

Beyond X itself, [a fit of `RareSVC` needs](benchmarks/memory.md)
{span(column(rows[:-2], "RareSVC (MB)"), ",.0f")} MB for one label of a large corpus, and
{most["RareSVC (MB)"]:,.0f} MB for {most["Labels"]:,} labels. Streaming {largest:,} rows from a
file, the whole process peaks at {span(peaks, ",.0f")} MB."""
