"""How fast and how accurate is `TextVectorizer`, beside scikit-learn's vectoriser?"""

import json
import timeit
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from benchmarks.child import SCRIPTS, python_with, run_program
from benchmarks.data import random_rows
from benchmarks.gcide import read_paragraphs
from benchmarks.measure import FASTER, Options, Row, Table, Tables, column, race, rounded, span
from benchmarks.texts import SIB, Task, load_screening_sets, load_task
from fastmoc import RareSVC, TextVectorizer
from fastmoc.text import learning

SPEED, WHOLE, ACCURACY, EMBEDDINGS = "Speed", "From texts to a model", "Accuracy", "Embeddings"
OURS, PEER_WORDS, PEER_RUNS = "`TextVectorizer`", "Words and pairs", "Characters"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
N_SUBJECTS = 12
# LIBLINEAR's tuned cost on gcide, as on the page for one label.
PEER_C = 0.316

peer = partial(TfidfVectorizer, sublinear_tf=True, min_df=2, ngram_range=(1, 2))


def speed(name: str, texts: list[str]) -> list[Row]:
    vectorizers = {"ours": TextVectorizer(), "peer": peer(), "two": TextVectorizer(n_jobs=2)}

    def run(vectorizer: Any, method: str) -> None:
        getattr(vectorizer, method)(texts)

    rows = []
    for method in "fit_transform", "transform":
        found = race({k: partial(run, each, method) for k, each in vectorizers.items()})
        ours, theirs, two = (seconds for seconds, _ in found.values())
        rows.append(
            {"Corpus": name, "MB": round(sum(map(len, texts)) / 1e6), "Method": f"`{method}`"}
            | {"Ours (s)": rounded(ours), "scikit-learn (s)": rounded(theirs)}
            | {FASTER: rounded(theirs / ours, 2), "Two threads": round(ours / two, 2)}
        )
    return rows


def whole_job(paragraphs: list[str], tags: list[set[str]]) -> list[Row]:
    """The time is for one subject. The precision is the mean over the commonest."""
    counts = Counter(tag for each in tags for tag in each)
    Y = np.array([[name in each for name, _ in counts.most_common(N_SUBJECTS)] for each in tags])
    texts = np.array(paragraphs, object)
    is_test = random_rows(len(texts), 1 / 5)
    pipelines = {
        "`TextVectorizer`, `RareSVC`": make_pipeline(TextVectorizer(), RareSVC()),
        "`TfidfVectorizer`, `LinearSVC`": make_pipeline(peer(), LinearSVC(C=PEER_C)),
    }
    y = Y[~is_test, N_SUBJECTS // 2]
    found = race({name: partial(each.fit, texts[~is_test], y) for name, each in pipelines.items()})
    slowest = max(seconds for seconds, _ in found.values())

    def row_of(name: str) -> Row:
        seconds, pipeline = found[name]
        one_text = min(timeit.repeat(partial(pipeline.predict, paragraphs[-1:]), number=200)) / 200
        vectorizer, model = pipeline
        X, X_test = (vectorizer.transform(texts[rows]) for rows in (~is_test, is_test))
        scores = [model.fit(X, each).decision_function(X_test) for each in Y[~is_test].T]
        return {
            "Pipeline": name,
            "Time (s)": rounded(seconds),
            FASTER: rounded(slowest / seconds, 2),
            "Average precision": round(average_precision_score(Y[is_test], np.array(scores).T), 3),
            "One text (µs)": round(1e6 * one_text),
        }

    return list(map(row_of, pipelines))


def accuracy(vectorizer: Any, train: pd.DataFrame, test: pd.DataFrame) -> float:
    pipeline = make_pipeline(vectorizer, RareSVC()).fit(train.text, train.label)
    return round(pipeline.score(test.text, test.label), 3)


def accuracies(task: Task) -> Row:
    vectorizers = {
        OURS: TextVectorizer(),
        "Without runs": TextVectorizer(char_ngrams=False),
        PEER_WORDS: peer(),
        PEER_RUNS: peer(analyzer="char", ngram_range=(1, 5)),
    }
    found = {name: accuracy(each, task.train, task.test) for name, each in vectorizers.items()}
    return {"Table": task.name} | found


def rates(task: Task) -> list[Row]:
    rows = task.train[:6000]
    tables = {
        "Once": rows,
        "Twice": pd.concat([rows, rows]),
        "Also in a reply": pd.concat([rows, rows.assign(text="Re: " + rows.text + " any news?")]),
    }

    def rate(vectorizer: Any, train: pd.DataFrame) -> float:
        Y = task.target(train)
        tagger = make_pipeline(vectorizer, RareSVC(max_fpr=0.01)).fit(train.text, Y)
        is_negative = (
            task.target(task.test).reindex(columns=Y.columns, fill_value=0).to_numpy() == 0
        )
        false_alarms = tagger.predict(task.test.text) * is_negative
        return round(float(np.mean(false_alarms.sum(axis=0) / is_negative.sum(axis=0))), 4)

    return [
        {"Each text": name, OURS: rate(TextVectorizer(), train)}
        | {"Without runs": rate(TextVectorizer(char_ngrams=False), train)}
        | {PEER_WORDS: rate(peer(), train)}
        for name, train in tables.items()
    ]


def stock_phrases(task: Task) -> list[Row]:
    """The rows are drawn from few short texts, as the payees on a bank statement are."""
    phrases = task.train[task.train.text.str.len() <= 32][:300]
    odds = 1 / np.arange(1, len(phrases) + 1)
    train, test = (phrases.sample(5000, replace=True, weights=odds, random_state=s) for s in (0, 1))
    rows = []
    for name, copies in ("As it is", learning._STOCK_COPIES), ("Without the rule", 10**9):
        with patch.object(learning, "_STOCK_COPIES", copies):
            rows.append({"Vectoriser": name, "Accuracy": accuracy(TextVectorizer(), train, test)})
    return rows


def embed(texts: list[str]) -> tuple[dict[str, np.ndarray], float]:
    """Return each text's embedding, and the texts a second."""
    with TemporaryDirectory() as folder:
        Path(folder, "texts.json").write_text(json.dumps(texts), "utf-8")
        run_program(*python_with("sentence-transformers"), SCRIPTS / "embed.py", folder, ENCODER)
        with np.load(Path(folder, "result.npz")) as file:
            return dict(zip(texts, file["embeddings"], strict=True)), len(texts) / file["seconds"]


def with_embeddings(task: Task) -> list[Row]:
    train, test = (rows[~rows.label.str.contains(",")] for rows in (task.train, task.test))
    train = train[:10_000]
    embeddings, per_second = embed(sorted({*train.text, *test.text}))
    encode = FunctionTransformer(lambda texts: np.array([embeddings[text] for text in texts]))
    vectorizers = {
        OURS: TextVectorizer(),
        "Embeddings": encode,
        "Both": make_union(TextVectorizer(), encode),
    }
    return [
        {"Table": task.name, "Rows": len(rows)}
        | {name: accuracy(each, rows, test) for name, each in vectorizers.items()}
        | {"Texts embedded a second": round(per_second, -1)}
        for rows in (train.groupby("label").head(10), train)
    ]


def run(options: Options) -> list[Table]:
    quick = options.quick
    paragraphs, tags = (each[: 40_000 if quick else None] for each in read_paragraphs())
    abstracts = pd.concat(load_screening_sets()).text.tolist()[: 3000 if quick else None]
    tasks = {name: load_task(name, quick) for name in ("banking77", *SIB, "goemotions")}
    english = ["sib_eng"] if quick else ["banking77", "sib_eng", "goemotions"]
    return [
        Table(
            SPEED,
            "`TextVectorizer()` against `TfidfVectorizer(sublinear_tf=True, min_df=2, "
            "ngram_range=(1, 2))`, so both take words and pairs. Ours also keeps signs and single "
            "letters. A time is the median of three, in a warm process. The last column is the "
            "gain of `n_jobs=2`.",
            speed("abstracts", abstracts) + speed("gcide", paragraphs),
        ),
        Table(
            WHOLE,
            "Each pipeline is fitted to one subject on 80% of gcide's paragraphs, in a warm "
            f"process. `LinearSVC` has C = {PEER_C}, and is not calibrated. Average precision is "
            f"the mean of the {N_SUBJECTS} commonest subjects on the others. The last column "
            "is the time of `predict` for one paragraph.",
            whole_job(paragraphs, tags),
        ),
        Table(
            ACCURACY,
            "The accuracy of `RareSVC()` on test rows. The last two columns are `TfidfVectorizer`, "
            "with words and pairs, and with one to five characters. Our constants were chosen by "
            "cross-validation within these tables' training rows.",
            [accuracies(tasks[name]) for name in ("banking77", *SIB)],
        ),
        Table(
            "Repeated texts",
            "The false-positive rate of `RareSVC(max_fpr=0.01)` on goemotions' test rows, as a "
            "mean over its tags. It is trained on 6,000 texts.",
            rates(tasks["goemotions"]),
        ),
        Table(
            "Stock phrases",
            "Copies of a text count once, but every tenth copy of a short one counts again. These "
            "synthetic tables draw 5,000 rows from 300 short texts of goemotions, by Zipf's law.",
            stock_phrases(tasks["goemotions"]),
        ),
        Table(
            EMBEDDINGS,
            "The accuracy of `RareSVC()` on test rows, with [the recipe](../texts.md#few-examples) "
            f"that adds the embeddings of {ENCODER}. It learns from ten rows a class, and from up "
            "to 10,000 rows. Of goemotions, only the rows with one tag are used.",
            [row for name in english for row in with_embeddings(tasks[name])],
        ),
    ]


def findings(tables: Tables) -> str:
    ours, theirs = tables[WHOLE]
    gains = [row[OURS] - max(row[PEER_WORDS], row[PEER_RUNS]) for row in tables[ACCURACY]]
    return f"""## From texts to rows

[`TextVectorizer`](benchmarks/vectorizer.md) is {span(column(tables[SPEED], FASTER))} times as fast
as `TfidfVectorizer`. From gcide's paragraphs to a model, it and `RareSVC` are {ours[FASTER]:g}
times as fast as that and `LinearSVC`, at an average precision of {ours["Average precision"]:.3f}
against {theirs["Average precision"]:.3f}. On small tables in six languages, its accuracy differs by
{span(gains, "+.3f")} from the better of scikit-learn's words and characters."""
