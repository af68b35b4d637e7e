"""From thirty examples and an unlabelled corpus, how much of a topic is found?"""

from itertools import product
from typing import Any

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.data import Corpus, corpora
from benchmarks.measure import Options, Row, Table, Tables, column, mean_row, span
from fastmoc import Background, MomentClassifier, RareSVC

TIMED = False
FOLLOWS_DATA = True
N_EXAMPLES, N_LABELS, N_DRAWS, TOP, RATE = 30, 40, 3, 100, 0.01
ALONE, BATCH, WHOLE = "Thirty examples", "A hand-picked batch", "All of a label's rows"
F1, NEAR = "F1", "Within a factor of 2"


def topics(corpus: Corpus) -> list[int]:
    """The commonest labels, of which the examples are half or less."""
    return corpus.commonest(N_LABELS, at_least=2 * N_EXAMPLES)


def judge(corpus: Corpus, label: int, model: Any, true_share: Any) -> Row:
    """`true_share` is the same model, with the share of positives given."""
    X, y = corpus.X_test, corpus.y_test(label)
    ratio, best = model.prior_ / corpus.y(label).mean(), np.argsort(-model.decision_function(X))
    return {
        f"Relevant in the top {TOP}": y[best[:TOP]].sum(),
        F1: f1_score(y, model.predict(X)),
        "F1 at the true share": f1_score(y, true_share.predict(X)),
        NEAR: 0.5 <= ratio <= 2,
        "Over twice": ratio > 2,
        f"Rate at `max_fpr={RATE}`": model.set_threshold(max_fpr=RATE).predict(X)[y == 0].mean(),
    }


def measure(corpus: Corpus, background: Background, kind: Any, job: str) -> Row:
    rng, runs = np.random.default_rng(0), []
    for label, _ in product(topics(corpus), range(1 if job == WHOLE else N_DRAWS)):
        y = corpus.y(label)
        positives, negatives = (rng.permutation(np.flatnonzero(y == side)) for side in (1, 0))
        rows = positives if job == WHOLE else positives[:N_EXAMPLES]
        rows = np.r_[rows, negatives[:N_EXAMPLES]] if job == BATCH else rows
        models = (
            kind(background=background, pos_label=1, prior=prior).fit(corpus.X[rows], y[rows])
            for prior in (None, y.mean())
        )
        runs.append(judge(corpus, label, *models))
    return {"Corpus": corpus.name, "Model": kind.__name__} | mean_row(runs)


def run(options: Options) -> list[Table]:
    texts = [(each, Background.from_data(each.X)) for each in corpora(options) if topics(each)]

    def table(job: str, method: str, *kinds: Any) -> Table:
        return Table(job, method, [measure(*x, kind, job) for x, kind in product(texts, kinds)])

    return [
        table(
            ALONE,
            f"The background is of all training rows. Each of up to {N_LABELS} commonest labels "
            f"with {2 * N_EXAMPLES} positives or more is fitted on {N_EXAMPLES} of them, drawn "
            f"{N_DRAWS} times, with no `prior`. The figures are means on the test rows. Two "
            "columns give the share of fits whose `prior_` is that near the label's share, or that "
            "far above it. Where many rows on a subject lack its label, as in gcide and tibsid, "
            "they count as mistakes here. The estimate's constants were chosen on the training "
            "rows of these corpora.",
            RareSVC,
            MomentClassifier,
        ),
        table(BATCH, f"The same, with {N_EXAMPLES} random negatives beside the examples.", RareSVC),
        table(WHOLE, "The same, with all the positives and no negatives.", RareSVC),
    ]


def findings(tables: Tables) -> str:
    rows = [row for row in tables[ALONE] if row["Model"] == "RareSVC"]
    if not rows:
        return ""
    return f"""## A topic from thirty examples

From [{N_EXAMPLES} examples and a background](benchmarks/few_examples.md), with no `prior`,
`RareSVC` has a mean F1 of {span(column(rows, F1), ".2f")}. It is under 0.25 on
{sum(f1 < 0.25 for f1 in column(rows, F1))} corpora of {len(rows)}.
Its `prior_` is within a factor of two of the label's share
in {span(column(rows, NEAR), ".0%")} of the fits."""
