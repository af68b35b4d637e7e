"""How good is a model of a few words, and how long does it take?"""

from functools import partial
from itertools import product
from statistics import median

import numpy as np

from benchmarks import peer
from benchmarks.data import Corpus, corpora
from benchmarks.measure import (
    AP,
    FASTER,
    Options,
    Row,
    Table,
    Tables,
    column,
    milliseconds,
    race,
    rounded,
    span,
    timed,
)
from fastmoc import MomentClassifier, RareSVC, moment_path

FOLLOWS_DATA = True
NAMES = ("gcide", "tibsid", "rcv1", "reuters21578")
SIZES, PATH_PEER_SIZE = (20, 50, 200), 50
N_COMMON, N_SPREAD, N_PATHS = 4, 8, 10
MODELS, PATHS = "A set number of words", "The L1 path"
OURS, THEIRS, LEAST = "`RareSVC`", "LIBLINEAR", "On the worst label"


def compare(corpus: Corpus, size: int) -> Row:
    runs = []
    for label in sorted({*corpus.commonest(N_COMMON), *corpus.spread(N_SPREAD)}):
        y, setting = corpus.y(label), peer.l1_setting(corpus, label, size)
        calls = {
            OURS: partial(RareSVC(n_nonzero=size, pos_label=1).fit, corpus.X, y),
            THEIRS: partial(peer.converted(corpus).fit, y, setting),
        }
        (time, ours), (peer_time, theirs) = race(calls).values()
        moment = MomentClassifier(n_nonzero=size, pos_label=1).fit(corpus.X, y)
        scores = [peer.quality(corpus, label, model)[AP] for model in (ours, moment, theirs)]
        weighted = peer.label_ranking(corpus, label, peer.l1_setting(corpus, label, size, True))[AP]
        runs.append([*scores, weighted, np.count_nonzero(theirs.coef_), time, peer_time])
    *scores, words, times, peer_times = np.array(runs).T
    titles = OURS, "`MomentClassifier`", THEIRS, peer.WEIGHTED
    return (
        {"Corpus": corpus.name, "Words": size, "LIBLINEAR's words": round(words.mean())}
        | {title: round(each.mean(), 3) for title, each in zip(titles, scores, strict=True)}
        | {"Ours (ms)": milliseconds(median(times)), FASTER: rounded(median(peer_times / times), 2)}
        | {LEAST: rounded(min(peer_times / times), 2)}
    )


def paths(corpus: Corpus) -> Row:
    runs = []
    moment_path(corpus.X, corpus.y(corpus.spread(1)[0]), pos_label=1)  # Loads the compiled code.
    for label in corpus.commonest(N_PATHS):
        y, setting = corpus.y(label), peer.l1_setting(corpus, label, PATH_PEER_SIZE)
        time, path = timed(partial(moment_path, corpus.X, y, pos_label=1))
        peer_time = timed(partial(peer.converted(corpus).fit, y, setting))[0]
        runs.append([path.dual_gap.max(), time, peer_time])
    gaps, times, peer_times = np.array(runs).T
    return {
        "Corpus": corpus.name,
        "Largest gap": rounded(gaps.max(), 2),
        "Path (ms)": milliseconds(median(times)),
        FASTER: rounded(median(peer_times / times), 2),
        LEAST: rounded(min(peer_times / times), 2),
    }


def run(options: Options) -> list[Table]:
    texts, sizes = corpora(options, NAMES), SIZES[:1] if options.quick else SIZES
    return [
        Table(
            MODELS,
            "The four columns of models give the mean average precision on test rows, over a "
            f"corpus's {N_COMMON} commonest labels and {N_SPREAD} spread from rare to common. Ours "
            "have `n_nonzero` and otherwise their defaults. LIBLINEAR is `-s 5`, without class "
            "weights and with them, at a C found beforehand to keep as many words, which some rare "
            "labels never reach. `RareSVC` is timed from the raw matrix to a calibrated model, "
            "against LIBLINEAR's training alone at that one C, without weights. The time and the "
            "ratio are medians over the labels.",
            [compare(corpus, size) for corpus, size in product(texts, sizes)],
        ),
        Table(
            PATHS,
            f"`moment_path(X, y)` on each corpus's {N_PATHS} commonest labels, from the raw matrix "
            "to 20 calibrated models, of which the last has thousands of words. The gap is the "
            "largest of any step, and `tol` is 0.001. The time is a median over the labels, and "
            f"the ratio is to a single fit of that LIBLINEAR with {PATH_PEER_SIZE} words.",
            [paths(corpus) for corpus in texts],
        ),
    ]


def findings(tables: Tables) -> str:
    rows = tables[MODELS]
    gains = (row[OURS] - max(row[THEIRS], row[peer.WEIGHTED]) for row in rows)
    return f"""## Small models

With [{span(column(rows, "Words"))} words](benchmarks/small_models.md), the average precision of
`RareSVC(n_nonzero=...)` differs by {span(gains, "+.3f")} from that of LIBLINEAR with an L1 penalty
and as many words. It is {span(column(rows, FASTER))} times as fast as one such fit."""
