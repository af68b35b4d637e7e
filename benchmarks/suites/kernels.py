"""On dense tables, how do our kernels compare with `SVC` and with boosted trees?"""

from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.model_selection import GroupShuffleSplit, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.data import load_table, table_names
from benchmarks.measure import Options, Table, Tables, mean_row, timed
from fastmoc import KernelMomentClassifier, MomentClassifier, RareSVC

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
SEEDS = (100, 101, 102)
OURS, PEER = "KernelMomentClassifier", "SVC"
NYSTROEM, TREES = "Nystroem, RareSVC", "Boosted trees"
MODELS = {
    OURS: KernelMomentClassifier,
    PEER: partial(SVC, class_weight="balanced"),
    "n_landmarks=None": partial(KernelMomentClassifier, n_landmarks=None),
    "MomentClassifier": MomentClassifier,
    "RareSVC": RareSVC,
    TREES: partial(HistGradientBoostingClassifier, early_stopping=False, random_state=0),
}


def standardised(table: dict[str, np.ndarray], train: np.ndarray, test: np.ndarray) -> Split:
    X, X_test = (table["X"][rows].astype(np.float64) for rows in (train, test))
    scaler = StandardScaler().fit(X)
    return scaler.transform(X), table["y"][train], scaler.transform(X_test), table["y"][test]


def table_split(name: str, seed: int) -> Split:
    table = load_table(name)
    rows = np.arange(len(table["y"]))
    parts = train_test_split(rows, test_size=0.4, stratify=table["y"], random_state=seed)
    return standardised(table, *parts)


def measure_split(X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray) -> tuple:
    """Every model's AUC and average precision, and how the default one's promises hold."""
    models = {name: make().fit(X, y) for name, make in MODELS.items()}
    features = Nystroem(gamma=0.5 / X.shape[1], n_components=min(500, len(X)), random_state=0)
    models[NYSTROEM] = make_pipeline(features, RareSVC()).fit(X, y)
    scores = {name: model.decision_function(X_test) for name, model in models.items()}
    aucs, precisions = (
        {name: measure(y_test, each) for name, each in scores.items()}
        for measure in (roc_auc_score, average_precision_score)
    )
    ours, negatives, positives = models[OURS], X_test[y_test == 0], X_test[y_test == 1]
    return (
        aucs,
        precisions,
        {
            "False positives at max_fpr=0.05": ours.set_threshold(max_fpr=0.05)
            .predict(negatives)
            .mean(),
            "Recall at min_recall=0.8": ours.set_threshold(min_recall=0.8)
            .predict(positives)
            .mean(),
            "Log loss": log_loss(y_test, ours.predict_proba(X_test)),
            "Linear log loss": log_loss(y_test, models["MomentClassifier"].predict_proba(X_test)),
        },
    )


def on_tables(quick: bool) -> list[Table]:
    names, seeds = (["imb_oil"], SEEDS[:1]) if quick else (table_names("imb_"), SEEDS)
    results = {name: [measure_split(*table_split(name, seed)) for seed in seeds] for name in names}
    results["Mean"] = [result for each in results.values() for result in each]
    aucs, precisions, promises = (
        [{"Table": name, **mean_row([r[part] for r in each])} for name, each in results.items()]
        for part in range(3)
    )
    return [
        Table(
            "Kernels on imbalanced tables",
            f"Test AUC over {len(seeds)} stratified 60/40 splits, columns standardised. Every "
            "model has its defaults, and SVC has balanced class weights. Our defaults were chosen "
            "by cross-validation inside the training rows of the first split, which overlap the "
            "test rows of the others. The trees are scikit-learn's HistGradientBoostingClassifier "
            "without early stopping, and Nystroem has gamma=0.5/d and 500 components.",
            aucs,
        ),
        Table("The top of the ranking", "Average precision of the same fits.", precisions),
        Table(
            "Kernel thresholds and probabilities on new rows",
            "KernelMomentClassifier() on the same splits, with MomentClassifier's log loss.",
            promises,
        ),
    ]


def on_phosphorylation(quick: bool) -> Table:
    table = load_table("phospho_t")
    splitter = GroupShuffleSplit(1, train_size=0.04 if quick else 0.3, random_state=0)
    train, test = next(splitter.split(table["y"], groups=table["group"]))
    test = np.random.default_rng(0).choice(test, 500 if quick else 4000, replace=False)
    X, y, X_test, y_test = standardised(table, train, test)
    for make in (KernelMomentClassifier, MomentClassifier):
        make().fit(X[:1000], y[:1000]).predict(X[:10])
    measured = {}
    models = {name: MODELS[name]() for name in (PEER, OURS, "MomentClassifier")}
    if not quick:
        models["n_landmarks=1500"] = KernelMomentClassifier(n_landmarks=1500)
    for name, model in models.items():
        fit_seconds, _ = timed(partial(model.fit, X, y))
        measured[name] = fit_seconds, *timed(partial(model.decision_function, X_test))
    return Table(
        "Kernels on phospho_t",
        f"{len(y):,} training rows and {len(y_test):,} test rows of other proteins, dense and "
        "standardised, on one thread. Our fit includes the background, thresholds and "
        "probabilities, and no compilation. SVC has balanced class weights and no probabilities. "
        "Its time is quadratic in the rows, so only 30% of the proteins are trained on.",
        [
            {
                "Model": name,
                "Fit (s)": round(fit_seconds, 2),
                "Fit, times as fast as SVC": round(measured[PEER][0] / fit_seconds, 1),
                "Scoring, times as fast as SVC": round(measured[PEER][1] / score_seconds, 1),
                "AUC": round(roc_auc_score(y_test, scores), 3),
                "Average precision": round(average_precision_score(y_test, scores), 3),
            }
            for name, (fit_seconds, score_seconds, scores) in measured.items()
        ],
    )


def run(options: Options) -> list[Table]:
    return [*on_tables(options.quick), on_phosphorylation(options.quick)]


def findings(tables: Tables) -> str:
    *rows, mean = tables["The top of the ranking"]
    most_behind = max(row[TREES] - row[NYSTROEM] for row in rows)
    return f"""## Tables of numbers

On [small imbalanced tables](benchmarks/kernels.md), the mean average precision is {mean[OURS]:.3f}
for `{OURS}`, {mean[PEER]:.3f} for a class-weighted `SVC`, {mean[NYSTROEM]:.3f} for `Nystroem`
before `RareSVC`, and {mean[TREES]:.3f} for boosted trees. On one table, the trees are
{most_behind:.2f} ahead of `Nystroem`."""
