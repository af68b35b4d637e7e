"""Do the talk's two AUC tables and its ROC curves hold on the nearest data that can be had?"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.metrics import roc_auc_score, roc_curve

from benchmarks import peer
from benchmarks.cache import remembered
from benchmarks.data import SITES, Corpus, corpora, load_sites, random_rows, split, table_names
from benchmarks.measure import AUC, Options, Plot, Row, Table, Tables, rounded, span
from benchmarks.rivals import SAMPLED, Rival, rival_ranking
from fastmoc import MomentClassifier, MomentClassifierCV, RareSVC

TIMED = False
FOLLOWS_DATA = True

N_TOPICS, N_TUNING_SPLITS = 6, 3
# The positives and negatives of the talk's PhosS, PhosT and PhosY.
TALK_SIZES = dict(zip(SITES, ((613, 10_798), (140, 9_051), (136, 5_103)), strict=True))
TALK_SIGNIFICANCE = 0.01
SAMPLING = Rival(SAMPLED, 1)
TALK_METHODS = ("MomentClassifier", peer.WEIGHTED, "Sampling")
MODELS = (MomentClassifier(), MomentClassifierCV(scoring="roc_auc"), RareSVC())
METHODS = (*(type(model).__name__ for model in MODELS), *TALK_METHODS[1:])
RATES = np.unique(np.r_[np.geomspace(1e-3, 1, 25), np.linspace(0.04, 1, 25)].round(4))
# The talk's own results, in the order of TALK_METHODS.
TALK_PROTEINS = {
    "PhosS": ("77.2 ± 0.7", "76.8 ± 0.8", "74.3 ± 1.1"),
    "PhosT": ("77.4 ± 1.7", "73.0 ± 2.0", "72.0 ± 1.5"),
    "PhosY": ("76.2 ± 1.5", "72.8 ± 1.7", "70.1 ± 2.1"),
    "CAM": ("78.2 ± 0.5", "78.1 ± 0.5", "75.3 ± 0.4"),
}
TALK_TOPICS = {
    "RCV1 topic 2": ("89.7 ± 1.0", "89.9 ± 1.4", "87.7 ± 1.2"),
    "RCV1 topic 9": ("96.1 ± 0.7", "96.3 ± 0.8", "94.1 ± 1.3"),
    "RCV1 topic 25": ("95.1 ± 0.8", "94.3 ± 1.6", "93.7 ± 1.2"),
    "RCV1 topic 33": ("96.0 ± 0.4", "95.7 ± 0.6", "93.9 ± 0.7"),
    "RCV1 topic 59": ("96.1 ± 0.4", "95.9 ± 1.4", "95.0 ± 0.6"),
    "RCV1 topic 84": ("96.9 ± 0.8", "96.4 ± 1.5", "96.3 ± 0.9"),
}
PROTOCOL = (
    "This is the test AUC in percent over {splits} random splits, with a 95% t interval for the "
    "mean. `MomentClassifier` and `RareSVC` have their defaults, and `MomentClassifierCV` searches "
    "for AUC inside each split's training rows. Sampling is LIBLINEAR on as many random negatives "
    "as positives. The p-values are two-sided paired t-tests against `MomentClassifier`; splits "
    "share rows, so both they and the intervals are optimistic. Each peer's C is chosen once, on "
    "validation rows, and kept for all splits: {chosen}. "
)


Resplit = Callable[[Corpus, int], Corpus]


def at_talk_size(corpus: Corpus, seed: int) -> Corpus:
    """As many sites of each class as the talk had, with a quarter of their proteins held out."""
    X = sparse.vstack([corpus.X, corpus.X_test], "csr")
    y, rng = np.r_[corpus.y(0), corpus.y_test(0)], np.random.default_rng(seed)
    n_positives, n_negatives = TALK_SIZES[corpus.name]
    positives = rng.permutation(np.flatnonzero(y == 1))[:n_positives]
    negatives = rng.permutation(np.flatnonzero(y == 0))[:n_negatives]
    rows = np.sort(np.r_[positives, negatives])
    proteins = corpus.groups[rows]
    is_test = random_rows(len(rows), 0.25, seed, proteins)
    return split(corpus.name, X[rows], y[rows, None], is_test, corpus.label_names, proteins)


def roc(corpus: Corpus, label: int, model: Any) -> list[float]:
    """The AUC, and then the recall at each of RATES."""
    y, scores = corpus.y_test(label), model.decision_function(corpus.X_test)
    return [roc_auc_score(y, scores), *np.interp(RATES, *roc_curve(y, scores)[:2])]


@remembered
def peer_rocs(
    corpus: Corpus, label: int, weighted: peer.Setting, sampling: peer.Setting, _rates: list[float]
) -> list[list[float]]:
    sampled = SAMPLING.fit(corpus, corpus.y(label), sampling)
    return [roc(corpus, label, fit) for fit in (peer.fit(corpus, label, weighted), sampled)]


def tuned_peers(splits: list[Corpus]) -> list[peer.Setting]:
    """The cost-sensitive and the sampling peer, each at its best mean AUC on validation rows."""

    def tuned(measure: Callable[..., Row], *extra: Rival) -> peer.Setting:
        def score(setting: peer.Setting) -> float:
            return np.mean([peer.validated(each, measure, setting, *extra)[AUC] for each in splits])

        return peer.best_setting(splits[0], True, score)

    return [tuned(peer.label_ranking), tuned(rival_ranking, SAMPLING)]


def experiment(corpus: Corpus, resplit: Resplit, n_splits: int) -> tuple[np.ndarray, str]:
    """Results of `roc` by label, method and split; and the peers' settings."""
    # A split of one label has too few positives to choose C alone.
    is_one_label = corpus.Y.shape[1] == 1
    others = (resplit(corpus, n_splits + 1 + number) for number in range(N_TUNING_SPLITS))
    settings, results = tuned_peers(list(others) if is_one_label else [corpus]), []
    for seed in range(1, n_splits + 1):
        rows, by_label = resplit(corpus, seed), []
        for label in corpus.spread(N_TOPICS):
            models = (clone(model).set_params(pos_label=1) for model in MODELS)
            ours = [roc(rows, label, model.fit(rows.X, rows.y(label))) for model in models]
            by_label.append(ours + peer_rocs(rows, label, *settings, RATES.tolist()))
        results.append(by_label)
    chosen = "`{}` and `{}` on {name}".format(*settings, name=corpus.name)
    return np.transpose(results, (1, 2, 0, 3)), chosen


def comparison(aucs: np.ndarray) -> dict[str, Any]:
    """Means, intervals and p-values, from AUCs by method and split."""
    half_widths = stats.t.ppf(0.975, aucs.shape[1] - 1) * stats.sem(aucs, axis=1)
    cells = zip(METHODS, aucs.mean(axis=1), half_widths, strict=True)
    row: dict[str, Any] = {
        name: f"{100 * mean:.1f} ± {100 * half:.1f}" for name, mean, half in cells
    }
    for name, theirs in zip(METHODS[-2:], aucs[-2:], strict=True):
        p = 1.0 if np.array_equal(aucs[0], theirs) else stats.ttest_rel(aucs[0], theirs).pvalue
        row[f"p: {name}"] = "< 0.001" if p < 0.001 else f"{p:.3f}"
    return row


def tables(
    kind: str,
    data: list[Corpus],
    resplit: Resplit,
    n_splits: int,
    talk: dict[str, tuple[str, ...]],
    caveat: str,
) -> list[Table]:
    rows, curves, chosen = [], [], []
    for corpus in data:
        results, settings = experiment(corpus, resplit, n_splits)
        chosen.append(settings)
        for label, result in zip(corpus.spread(N_TOPICS), results, strict=True):
            topic = f" {corpus.label_names[label]}" if len(corpus.label_names) > 1 else ""
            row = {"Data": corpus.name + topic, "Positives": resplit(corpus, 1).Y[:, label].nnz}
            rows.append(row | comparison(result[..., 0]))
        for method, recalls in zip(METHODS, results[..., 1:].mean(axis=(0, 2)), strict=True):
            curves += [
                {"Data": corpus.name, "Method": method, "False-positive rate": x, "Recall": y}
                for x, y in zip(RATES, map(rounded, recalls), strict=True)
            ]
    for name, cells in talk.items():
        rows.append({"Data": f"The talk: {name}"} | dict(zip(TALK_METHODS, cells, strict=True)))
    method = PROTOCOL.format(splits=n_splits, chosen="; ".join(chosen)) + caveat
    plot = Plot(
        f"roc_{kind}", "False-positive rate", "Recall", "Method", "Data",
        log_x=kind == "text", replaces_table=True,
    )  # fmt: skip
    averaged = "Recall at each false-positive rate, averaged over the splits and labels above."
    return [
        Table(f"AUC on {kind}", method, rows),
        Table(f"ROC curves on {kind}", averaged, curves, plot),
    ]


def run(options: Options) -> list[Table]:
    result = []
    if not options.data and (names := table_names("phospho_")):
        caveat = (
            "The talk's four tables could not be had, so its rows show the pattern and not "
            "comparable scores. Each split draws as many positives and negatives from our table "
            "as the talk's had: 613 and 10,798 for S, 140 and 9,051 for T, and 136 and 5,103 for "
            "Y. Rows are one-hot and scaled to unit length, and a quarter of the proteins are held "
            "out."
        )
        sites, n_splits = list(map(load_sites, names)), 3 if options.quick else 20
        result += tables("proteins", sites, at_talk_size, n_splits, TALK_PROTEINS, caveat)
    caveat = (
        "The talk used about 200,000 RCV1 stories, and its topic numbers cannot be matched to "
        "ours. The prepared rcv1 has a tenth of those rows; gcide has as many, but shorter. The "
        "labels are spread from rare to common, and the tf-idf weights are the same in every split."
    )
    texts = corpora(options, ("rcv1", "gcide"))
    n_splits = 3 if options.quick else 5
    return result + tables("text", texts, Corpus.resplit, n_splits, TALK_TOPICS, caveat)


def lead(row: Row, ours: str, theirs: str) -> float:
    return float(row[ours].split()[0]) - float(row[theirs].split()[0])


def verdict(rows: list[Row], theirs: str) -> str:
    """Whether `MomentClassifier` beats that peer as significantly as the talk says."""
    n_wins = sum(
        lead(row, "MomentClassifier", theirs) > 0
        and float(row[f"p: {theirs}"].split()[-1]) < TALK_SIGNIFICANCE
        for row in rows
    )
    return f"holds on {n_wins} of our {len(rows)} tables" if n_wins else "does not hold here"


def findings(tables: Tables) -> str:
    def own_rows(kind: str) -> list[Row]:
        return [row for row in tables[f"AUC on {kind}"] if "Positives" in row]

    def leads(kind: str) -> str:
        return span(
            (lead(row, "MomentClassifier", peer.WEIGHTED) for row in own_rows(kind)), "+.1f"
        )

    kinds = [kind for kind in ("text", "proteins") if f"AUC on {kind}" in tables]
    differences = " and ".join(f"{leads(kind)} on {kind}" for kind in kinds)
    claims = ""
    if "proteins" in kinds:
        sites = own_rows("proteins")
        claims = (
            f"The talk's claim that it beats that SVM on proteins {verdict(sites, peer.WEIGHTED)}. "
            f"Its claim that it beats sampling {verdict(sites, 'Sampling')}."
        )
    return f"""## The talk's experiments

We [repeat them](benchmarks/talk.md) on the nearest data that can be had. In points of AUC,
`MomentClassifier` differs from a cost-sensitive SVM by {differences}. {claims}"""
