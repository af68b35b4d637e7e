"""`fastmoc evaluate`."""

from collections.abc import Iterator
from typing import Any

from fastmoc.cli.figures import Verdicts, judge, measure, measure_top, print_figures
from fastmoc.cli.loading import open_rows
from fastmoc.cli.predictor import open_model
from fastmoc.data.errors import name_some, warn


def evaluate(
    data: str,
    path: str,
    *,
    as_json: bool = False,
    top_k: int | None = None,
    n_jobs: int | None = None,
    **settings: Any,
) -> None:
    predictor = open_model(path, n_jobs)
    blocks = open_rows([data], settings, predictor.columns).labelled_blocks(predictor.labels)

    def batches() -> Iterator[Verdicts]:
        return (verdicts for X, y in blocks() for verdicts in judge(predictor, X, y))

    result = measure(batches, predictor.label_names)
    if top_k:
        result["top_k"] = measure_top(predictor, blocks(), top_k)

    n_known = len(predictor.labels)
    if unknown := result["labels"][n_known:]:
        message = (
            f"{data} has the label {name_some(row['label'] for row in unknown)}, which {path} "
            f"lacks, {sum(row['positives'] for row in unknown):,} times in all. Every row with "
            "such a label counts as a mistake."
        )
        warn(UserWarning(message))
    if all(row["auc"] is None for row in result["labels"][:n_known]):
        message = (
            f"No label of {path} has both positives and negatives in {data}, so there is no AUC. "
            "Check that the two name their labels alike."
        )
        warn(UserWarning(message))
    print_figures(result, as_json)
