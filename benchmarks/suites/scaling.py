"""How does the time depend on the size and kind of the data?"""

import pickle
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from benchmarks import peer
from benchmarks.data import Corpus, corpora
from benchmarks.measure import (
    AP,
    Options,
    Plot,
    Row,
    Table,
    Tables,
    milliseconds,
    race,
    rounded,
    span,
    timed,
)
from fastmoc import Background, MomentClassifier, RareSVC, centered_svd
from fastmoc.data.sources import StreamSource, checked_blocks
from fastmoc.datasets import make_corpus

FOLLOWS_DATA = True

MODELS = (RareSVC, MomentClassifier)
BASE = {"Rows": 50_000, "Columns": 50_000, "Positives": 250}
SIZES = {
    "Rows": (5000, 50_000, 500_000),
    "Columns": (5000, 50_000, 500_000, 5_000_000),
    "Positives": (10, 50, 250, 1250, 6250),
}


def allocated_megabytes(call: Callable[[], Any]) -> float:
    tracemalloc.start()
    try:
        call()
        return rounded(tracemalloc.get_traced_memory()[1] / 1e6)
    finally:
        tracemalloc.stop()


def embeddings(n_rows: int, width: int = 384) -> tuple[np.ndarray, np.ndarray]:
    """Synthetic unit rows with a falling spectrum, of which 0.5% are shifted."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((n_rows, width), np.float32), rng.random(n_rows) < 0.005
    X[y] += 0.2 * rng.standard_normal(width)
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0]
    X = X @ (rotation / np.sqrt(np.arange(10, width + 10))[:, None]).astype(np.float32)
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def in_products(name: str, X: Any, y: np.ndarray) -> list[Row]:
    rows, vector = [], np.ones(X.shape[1], X.dtype)
    for kind in MODELS:
        model = kind()
        fit, score = partial(model.fit, X, y), partial(model.decision_function, X)
        times = race({"Fit": fit, "Scoring": score, "product": partial(X.dot, vector)}, 7)
        product, _ = times.pop("product")
        rows.append(
            {"Data": name, "Model": kind.__name__, "`X @ v` (ms)": milliseconds(product)}
            | {job: rounded(time / product, 2) for job, (time, _) in times.items()}
            | {"Allocated in a fit (MB)": allocated_megabytes(fit)}
        )
    return rows


def growth(base: dict[str, int], sizes: dict[str, tuple[int, ...]]) -> Table:
    rows = []
    for varied, size in ((name, size) for name in sizes for size in sizes[name]):
        n_rows, width, positives = (base | {varied: size}).values()
        X, y = make_corpus(n_rows, width, prior=positives / n_rows)
        times = race({kind.__name__: partial(kind().fit, X, y) for kind in MODELS})
        rows += [
            {"Varied": varied, "Size": size, "Model": name, "Fit (ms)": milliseconds(time)}
            for name, (time, _) in times.items()
        ]
    method = (
        "One label is fitted on synthetic rows of 78 non-zeros. One size varies at a time, from "
        "{Rows:,} rows, {Columns:,} columns and {Positives} positives.".format(**base)
    )
    plot = Plot("growth", "Size", "Fit (ms)", "Model", "Varied", True, True, replaces_table=True)
    return Table("Growth", method, rows, plot)


def commonest_label(corpus: Corpus) -> Row:
    label = int(corpus.Y.getnnz(axis=0).argmax())
    y, setting = corpus.y(label), peer.fastest(corpus, False)
    ours = partial(RareSVC(pos_label=1).fit, corpus.X, y)
    times = race({"RareSVC": ours, "LIBLINEAR": partial(peer.converted(corpus).fit, y, setting)})
    row = {"Corpus": corpus.name, "Share of positives": round(y.mean(), 2)}
    for name, (time, model) in times.items():
        row[f"{name} (ms)"] = milliseconds(time)
        row[f"{name}, average precision"] = round(peer.quality(corpus, label, model)[AP], 3)
    return row


def svd(corpus: Corpus) -> Table:
    X, pca = corpus.X, PCA(16, svd_solver="arpack", random_state=0)
    calls = {
        "`centered_svd`": lambda: centered_svd(X, 16).components,
        '`PCA(svd_solver="arpack")`': lambda: pca.fit(X).components_,
    }
    rows = [
        {"Method": name, "Time (ms)": milliseconds(time)}
        | {"Captured variance": rounded((X @ components.T).var(axis=0).sum(), 4)}
        for name, (time, components) in race(calls).items()
    ]
    method = f"Sixteen components of {corpus.name}, with the variance of the projected rows."
    return Table("Centred SVD", method, rows)


class MeteredStream(StreamSource):
    """A stream that notes each pass's seconds, and the bytes that a cluster would send."""

    def __init__(self, blocks: list[Any]) -> None:
        super().__init__(lambda: checked_blocks(blocks))
        self.passes: list[tuple[float, int, int]] = []

    def reduce(self, function: Callable[..., Any], merge: Callable[..., Any]) -> Any:
        seconds, result = timed(partial(super().reduce, function, merge))
        part = function(next(iter(self.blocks())))
        self.passes.append((seconds, len(pickle.dumps(function)), len(pickle.dumps(part))))
        return result


def billion_rows(corpus: Corpus, n_blocks: int = 10) -> Table:
    Background.from_data(MeteredStream([corpus.X]))  # Loads the compiled code.
    Background.from_data(stream := MeteredStream([corpus.X] * n_blocks))
    seconds, to_worker, from_block = np.sum(stream.passes, axis=0)
    per_million = seconds * 1e6 / (corpus.X.shape[0] * n_blocks)
    row = {
        "Passes": len(stream.passes),
        "Seconds a million rows": rounded(per_million),
        "To a worker (MB)": rounded(to_worker / 1e6),
        "From a block (MB)": rounded(from_block / 1e6),
        "Scaled: seconds": rounded(per_million * 1000 / 100),
        # Merging four parts at a time adds a third as many parts again.
        "Scaled: GB sent": rounded((100 * to_worker + 1000 * from_block * 4 / 3) / 1e9),
    }
    method = (
        f"A background is built from a stream of {n_blocks} copies of {corpus.name}. The bytes "
        "are those of the pickled functions and results, over all passes. The last two columns "
        "are an estimate and no measurement: they scale this to a billion rows, in blocks of a "
        "million, on 100 cores. They assume that the blocks are in the workers' memory, that the "
        "work shares out evenly, and that every partial sum crosses the network."
    )
    return Table("An estimate for a billion rows", method, [row])


def run(options: Options) -> list[Table]:
    large, n_dense = corpora(options, ("gcide", "tibsid")), 4000 if options.quick else 200_000
    matrices = [(each.name, each.X, each.y(each.spread(1)[0])) for each in large]
    matrices.append((f"synthetic, dense float32, {n_dense:,} x 384", *embeddings(n_dense)))
    small = {"Rows": 3000, "Columns": 3000, "Positives": 30}
    return [
        Table(
            "In passes over the data",
            "No fit can be faster than reading X once, as the product `X @ v` of SciPy or NumPy "
            "does. Fitting one label of middling frequency, and scoring every row, are given in "
            "multiples of that product. Each is the median of seven runs. Allocation is the peak "
            "that `tracemalloc` sees.",
            [row for matrix in matrices for row in in_products(*matrix)],
        ),
        growth(small, {name: (n, 3 * n) for name, n in small.items()})
        if options.quick
        else growth(BASE, SIZES),
        Table(
            "Classes that are not rare",
            "The work of `RareSVC` grows with the positives, so it is least at home on the "
            "commonest label of a corpus. LIBLINEAR has the corpus's tuned C and no class weights.",
            list(map(commonest_label, corpora(options, ("rcv1", "reuters21578", "bibtex")))),
        ),
        svd(large[0]),
        billion_rows(large[-1]),
    ]


def findings(tables: Tables) -> str:
    common = tables["Classes that are not rare"]
    ratios = (rounded(row["LIBLINEAR (ms)"] / row["RareSVC (ms)"], 2) for row in common)
    return f"""## Common classes

On [the commonest label](benchmarks/scaling.md) of a corpus, `RareSVC` is only {span(ratios)} times
as fast as LIBLINEAR."""
