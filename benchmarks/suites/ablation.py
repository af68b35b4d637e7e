"""What does each special case and constant earn? This page is for maintainers."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import normalize

from benchmarks import special_cases
from benchmarks.data import ACCESS, FEW_FIELDS, NOT_TEXT, Corpus, corpora
from benchmarks.measure import AP, AUC, Options, Row, Table, in_words, rounded, timed
from fastmoc import MomentClassifier, RareSVC

FOLLOWS_DATA = True

N_LABELS = 16
OTHER_DATA = (*NOT_TEXT, ACCESS, FEW_FIELDS)
LOSS, RECALL = "Log-loss", "Recall"
# Each takes a label's truth, scores and probabilities.
MEASURES: dict[str, Callable[..., float]] = {
    AP: lambda y, scores, _: average_precision_score(y, scores),
    AUC: lambda y, scores, _: roc_auc_score(y, scores),
    RECALL: lambda y, scores, _: y[scores > 0].sum() / y.sum(),
    LOSS: lambda y, _, p: -np.log(np.where(y, p, 1 - p).clip(1e-15)).mean(),
}


@dataclass(frozen=True)
class Job:
    """A model, and the measure that a group of constants is meant to serve.

    Each variant maps parameters of the model, or dotted names below `fastmoc`, to other values.
    """

    model: Any
    measure: str
    variants: list[dict[str, Any]]
    near_copies: bool = False
    data: tuple[str, ...] = ("reuters21578", "bibtex", "ohsumed")


def each(name: str, *values: Any) -> list[dict[str, Any]]:
    return [{name: value} for value in values]


JOBS = [
    Job(
        RareSVC(),
        AP,
        [
            *each("C", 0.3, 1.0),
            *each("level", 0.05, 0.16),
            *each("ridge", 50, 800),
            *each("prune", 0.02, 0.1),
            *each("tol", 1e-3, 0.1),
            *each("training.tuning._USUAL_C", 0.16, 0.64),
            *each("training.tuning._TOL", 0.002, 0.2),
            *each("training.tuning._BALANCED_LEVEL", 0.04, 0.12),
            *each("training.tuning._BALANCE_SLOPE", 0),
            *each("training.svc._INNER_SHARE", 0.03),
            *each("training.svc._MINED_PER_POSITIVE", 6, 100),
            *each("training.svc._MIN_MINED", 50),
            *each("training.svc._MAX_MINED_ENTRIES", 2**16),
            *each("background.moments._CAP_PARTS", 20, 100),
            *each("rank", 16),
        ],
    ),
    Job(
        RareSVC(),
        AUC,
        [
            *each("level", 0.05, 0.16),
            *each("training.tuning._USUAL_C", 0.16, 0.64),
            *each("rank", 16),
        ],
    ),
    Job(
        RareSVC(),
        AUC,
        [
            *each("C", 0.3),
            *each("training.tuning._USUAL_C", 0.16, 0.64),
            *each("training.tuning._TOL", 0.002, 0.2),
            *each("training.svc._INNER_SHARE", 0.03),
        ],
        data=OTHER_DATA,
    ),
    Job(
        RareSVC(),
        LOSS,
        each("training.look_alikes._CHANCE_SHARE", 0.1, 0.5, 1.0),
        data=OTHER_DATA,
    ),
    Job(
        MomentClassifier(),
        AUC,
        [
            *each("background.factors._PILOT_COLUMNS", 512),
            *each("background.factors._PILOT_WORK", 10**9),
            *each("background.factors._STRONG_SHARE", 0),
        ],
    ),
    Job(
        MomentClassifier(hard_negatives=3),
        AP,
        [
            *each("training.moment._LEVELS", (0.0, 1.0), (0.2, 0.4)),
        ],
    ),
    Job(
        RareSVC(n_nonzero=30),
        AP,
        [
            *each("solver.greedy._GROWTH", 0.1, 2.0),
            *each("solver.greedy._SWEEPS", 4),
            *each("solver.greedy._NEAR", 0.8, 1.1),
            *each("solver.subset._LEAST_POOL", 100_000),
        ],
    ),
    Job(RareSVC(), LOSS, each("model.calibration.KNEE", 1.0, 1000.0)),
    Job(MomentClassifier(), LOSS, each("model.calibration.KNEE", 1.0, 1000.0)),
    Job(
        RareSVC(min_recall=0.9),
        RECALL,
        [
            *each("solver.dual._MAX_FOLD_TOL", 0.001),
            *each("solver.dual._SEEN_GAP_FACTOR", 0.3),
        ],
    ),
    Job(
        RareSVC(min_recall=0.9),
        RECALL,
        [
            *each("background.near_copies._NEAR", 0.0, 0.5),
            *each("background.near_copies._CHANCE", 1),
            *each("background.near_copies._REACH", 16),
        ],
        near_copies=True,
    ),
]


@cache
def with_near_copies(corpus: Corpus) -> Corpus:
    """Every training row twice, the second time without a tenth of its words."""
    copies = corpus.X.copy()
    copies.data *= np.random.default_rng(0).random(copies.nnz) > 0.1
    copies.eliminate_zeros()
    X = normalize(sparse.vstack([corpus.X, copies], "csr"))
    Y = sparse.vstack([corpus.Y, corpus.Y], "csc")
    return replace(corpus, X=X, Y=Y, X_test=normalize(corpus.X_test))


def attempt(job: Job, folds: list[Corpus], variant: dict[str, Any]) -> tuple[float, np.ndarray]:
    """The seconds of fitting, and the job's measure for each label."""
    model, total, scores = clone(job.model), 0.0, []
    with ExitStack() as patches, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There are too few positives")
        for name, value in variant.items():
            if "." in name:
                patches.enter_context(patch(f"fastmoc.{name}", value))
            else:
                model.set_params(**{name: value})
        for fold in folds:
            labels, rows = (
                fold.spread(N_LABELS),
                with_near_copies(fold) if job.near_copies else fold,
            )
            total += timed(partial(model.fit, rows.X, rows.target(labels)))[0]
            margins = model.decision_function(rows.X_test).reshape(-1, len(labels)).T
            probabilities = model.predict_proba(rows.X_test).T[-len(labels) :]
            scores += map(MEASURES[job.measure], map(rows.y_test, labels), margins, probabilities)
    return total, np.array(scores)


def current_value(job: Job, name: str) -> Any:
    return resolve_name(f"fastmoc.{name}") if "." in name else job.model.get_params()[name]


def table(job: Job, options: Options) -> Table:
    folds = [corpus.validation for corpus in corpora(options, job.data)]
    attempt(job, folds[:1], {})  # Loads the compiled code.
    seconds, usual = attempt(job, folds, {})

    def row(variant: dict[str, Any]) -> Row:
        [(name, value)] = variant.items()
        time, scores = attempt(job, folds, variant)
        return {
            "Name": f"`{name}`",
            "Value": str(current_value(job, name)),
            "Instead": str(value),
            "Change": round((scores - usual).mean(), 5) + 0,
            "Standard error": round(stats.sem(scores - usual), 5),
            "Time, as a ratio": rounded(time / seconds, 2),
        }

    method = f"As it stands, the mean on {in_words(c.name for c in folds)} is {usual.mean():.4f}."
    if job.near_copies:
        method += " Every training row is given twice, once without a tenth of its words."
    title = f"{job.measure} of `{job.model}`" + ", with near-copies" * job.near_copies
    if job.data == OTHER_DATA:
        title += ", on data that is not text"
    return Table(title, method, list(map(row, job.variants)))


def run(options: Options) -> list[Table]:
    method = (
        f"One value changes at a time. The measure is the mean over up to {N_LABELS} labels of "
        "each corpus, on validation rows, and the standard error "
        "is that of the paired differences. A change within two of them may be chance. Times are "
        "single runs, and so are rough. Constants that only guard against rounding, or that cap "
        "the work on data far larger than this, are left out."
    )
    return [
        special_cases.table(options),
        Table("Constants", method, []),
        *(table(job, options) for job in JOBS),
    ]
