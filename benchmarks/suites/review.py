"""How much of a pool does `Review` have you read, and does it stop safely?"""

import gzip
import json
from collections.abc import Iterator
from statistics import median

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks.cache import remembered
from benchmarks.child import python_with, run_script
from benchmarks.data import DATA, Corpus, load_corpus
from benchmarks.measure import Options, Table, Tables, column, in_words, milliseconds, span, timed
from benchmarks.scripts.screening import rounds, screen, share_to_recall
from fastmoc import Review

SEEDS = 10
ASREVIEW = "asreview==3.0.8"
LOGISTIC_C = 10.0
RARE = range(50, 301)
RANKING, STOPPING = "Share of the pool read to reach 95% recall", "Stopping a review"


def _pool(name: str, X: sparse.csr_matrix, Y: sparse.spmatrix) -> Corpus:
    """All the rows, with a column of labels for each seed."""
    Y = sparse.csc_matrix(Y, dtype=np.int8)
    return Corpus(name, X, Y, X[:0], Y[:0], np.arange(Y.shape[1]).astype(str))


def screening_pools(n_seeds: int) -> Iterator[Corpus]:
    for path in sorted((DATA / "reviews").iterdir()):
        with gzip.open(path) as file:
            records = list(map(json.loads, file))
        # These are the features of ASReview's default model.
        vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, max_df=0.95)
        X = vectorizer.fit_transform([record["text"] for record in records]).sorted_indices()
        yield _pool(path.name.split(".")[0], X, [[each["label"]] * n_seeds for each in records])


def corpus_pool(name: str) -> Corpus:
    corpus = load_corpus(name)
    X, Y = sparse.vstack([corpus.X, corpus.X_test]), sparse.vstack([corpus.Y, corpus.Y_test])
    rare = np.flatnonzero(np.isin(Y.getnnz(axis=0), RARE))
    return _pool(name, X, Y.tocsc()[:, np.random.default_rng(0).choice(rare, SEEDS, False)])


def labels_of(pool: Corpus) -> list[np.ndarray]:
    return list(pool.Y.T.toarray() > 0)


@remembered
def asreview_shares(pool: Corpus, requirement: str) -> list[float]:
    python = python_with(requirement)
    return run_script("screening", pool.X, pool.Y, python=python)["shares"].tolist()


@remembered
def logistic_shares(pool: Corpus, C: float) -> list[float]:
    def share(seed: int, y: np.ndarray) -> float:
        rng = np.random.default_rng([seed, 1])

        def choose(read: np.ndarray, size: int) -> np.ndarray:
            unread = np.delete(np.arange(len(y)), read)
            guessed = rng.choice(unread, min(100, len(unread)), replace=False)
            model = LogisticRegression(C=C, class_weight="balanced", solver="liblinear")
            model.fit(pool.X[np.r_[read, guessed]], np.r_[y[read], np.zeros(len(guessed), bool)])
            return unread[np.argsort(-(pool.X @ model.coef_[0])[unread])[:size]]

        return screen(y, seed, choose)

    return [share(seed, y) for seed, y in enumerate(labels_of(pool))]


def run_review(X: sparse.csr_matrix, y: np.ndarray, seed: int) -> tuple[float, float, float]:
    """The share read to 95% recall, and the share read and the recall when it could stop."""
    review = Review(X)
    for read in rounds(y, seed, lambda _, size: review.next(size)):
        new = read[len(review.rows) :]
        review.record(new, y[new])
        if reached := share_to_recall(y, read):
            break
    while not review.can_stop(recall=0.9, confidence=0.95):
        new = review.next(len(review.rows) // 2)
        review.record(new, y[new])
    stop = review.stopping_point(recall=0.9, confidence=0.95)
    return reached, stop / len(y), review.labels[:stop].sum() / y.sum()


def _mean(values: np.ndarray) -> float:
    return round(float(np.mean(values)), 3)


def screening_tables(pools: list[Corpus], quick: bool) -> list[Table]:
    ours = {
        pool.name: np.array([run_review(pool.X, y, seed) for seed, y in enumerate(labels_of(pool))])
        for pool in pools
    }
    ranking, stopping = [], []
    for pool in pools:
        reached, share, recall = ours[pool.name].T
        row = {"Pool": pool.name, "Review": _mean(reached)}
        row["Logistic regression"] = _mean(logistic_shares(pool, LOGISTIC_C))
        if not quick:
            row["ASReview"] = _mean(asreview_shares(pool, ASREVIEW))
        ranking.append(row)
        stopping.append(
            {
                "Pool": pool.name,
                "Rows": pool.X.shape[0],
                "Positives": round(pool.Y.sum() / len(recall)),
                "Share read": _mean(share),
                "Mean recall": _mean(recall),
                "Least recall": round(recall.min(), 3),
                "Runs": len(recall),
                "With a recall of 0.9": int(np.sum(recall >= 0.9)),
            }
        )
    means = {key: _mean([row[key] for row in ranking]) for key in list(ranking[0])[1:]}
    return [
        Table(
            RANKING,
            f"Means over {pools[0].Y.shape[1]} seeds. A run starts from one random positive, and "
            "its batches grow by 10% from one row. In rcv1 and tibsid, each seed also draws a "
            f"label with {RARE[0]} to {RARE[-1]} positives. All methods get the same tf-idf rows, "
            "which for the five screening sets are ASReview's default features. Logistic "
            "regression is continuous active learning, with 100 random unread rows as extra "
            f"negatives in each round. ASReview is the default model of {ASREVIEW}. The settings "
            "of Review and of logistic regression were chosen on other seeds of ACEInhibitors and "
            "Nagtegaal, and on other labels of rcv1, reuters21578 and tibsid. The other three "
            "screening sets had no say in those settings.",
            [*ranking, {"Pool": "Mean"} | means],
        ),
        Table(
            STOPPING,
            "The same runs, at the first row after which can_stop(recall=0.9, confidence=0.95) "
            "was true. The recall is the true one. Past 95% recall, each batch is half as long "
            "as the review so far.",
            stopping,
        ),
    ]


def round_time(pool: Corpus) -> Table:
    y, review = labels_of(pool)[0], Review(pool.X)
    rows, vector = np.flatnonzero(y)[:1], np.ones(pool.X.shape[1])

    def one_round() -> np.ndarray:
        review.record(rows, y[rows])
        return review.next(20)

    times = []
    while len(review.rows) < 700:
        seconds, rows = timed(one_round)
        if len(review.rows) >= 500:
            times.append((seconds, timed(lambda: pool.X @ vector)[0]))
    ours, product = map(median, zip(*times, strict=True))
    return Table(
        "One round of a review",
        "Recording 20 answers, refitting and choosing the next 20 rows, with 500 to 700 rows read. "
        "Medians of ten rounds on one thread, beside SciPy's product of the pool with a vector.",
        [
            {
                "Pool": pool.name,
                "Round (ms)": milliseconds(ours),
                "X @ v (ms)": milliseconds(product),
                "Ratio": round(ours / product, 2),
            }
        ],
    )


def run(options: Options) -> list[Table]:
    if options.quick:
        pools = [next(screening_pools(2))]
    else:
        pools = [*screening_pools(SEEDS), corpus_pool("rcv1"), corpus_pool("tibsid")]
    return [*screening_tables(pools, options.quick), round_time(pools[-1])]


def findings(tables: Tables) -> str:
    mean, stops = tables[RANKING][-1], tables[STOPPING]
    peers = in_words(
        f"{mean[title]:.1%} for {name}"
        for title, name in (
            ("ASReview", "ASReview"),
            ("Logistic regression", "logistic regression"),
        )
        if title in mean
    )
    n_runs, n_safe = (sum(column(stops, title)) for title in ("Runs", "With a recall of 0.9"))
    return f"""## Reviews

Asked for a recall of 0.9, the stopping test of [`Review`](benchmarks/review.md) delivered that in
{n_safe} of {n_runs} runs, after reading {span(column(stops, "Share read"), ".0%")} of the pool.
With hindsight, 95% of the relevant rows were in the first {mean["Review"]:.1%} of a pool on
average, against {peers}."""
