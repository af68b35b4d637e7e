"""Options that commands share. One left out keeps the library's default."""

from collections.abc import Callable
from typing import Any

import click
from click import option

Decorator = Callable[[Any], Any]

INPUT = click.Path(exists=True, dir_okay=False)
OUTPUT = click.Path(dir_okay=False, readable=False, allow_dash=True)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _number_or(*words: str) -> Callable[[str], float | str]:
    def convert(text: str) -> float | str:
        try:
            return text if text in words else float(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a number, nor {' or '.join(words)}.") from None

    return convert


n_jobs = option("--n-jobs", type=int, help="Threads; -1 is every core.  [default: 1]")

columns = _together(
    option(
        "--zero-based/--one-based",
        default=None,
        help="The first feature's index.  [default: the model's or background's; else 0 if the "
        "data has that index or a header, else 1]",
    ),
    option("--like", type=INPUT, help="An svmlight file whose index base and width to share."),
)

multilabel = option(
    "--multilabel/--no-multilabel",
    default=None,
    help="Whether a row has any number of labels.  [default: yes if there is a header, or a row "
    "has none or several]",
)

summary = _together(
    option("--rank", type=int, help="The background's number of factors.  [default: 16]"),
    option("--n-features", type=int, help="The width. Features beyond it are ignored."),
    option("--random-state", type=int, help="The seed.  [default: 0]"),
    n_jobs,
    option(
        "--scheduler",
        metavar="ADDRESS",
        help="A Dask scheduler whose workers read DATA, at the same path.",
    ),
)

classifier = _together(
    option(
        "--nu", type=float, help="The largest share of positives inside the margin.  [default: 0.5]"
    ),
    option(
        "-C",
        "--C",
        "C",
        type=_number_or("evidence"),
        metavar="FLOAT|evidence",
        help="Solve the C form at this cost, and ignore --nu. inf is the hard margin.",
    ),
    option("--l1", type=float, help="The L1 penalty.  [default: 0]"),
    option("--n-nonzero", type=int, help="Keep at most this many features a label."),
    option("--ridge", type=float, help="The ridge on the covariance.  [default: 15]"),
    option(
        "--hard-negatives",
        type=float,
        help="Solve again against this many top-scoring negatives a positive.  [default: 0]",
    ),
    option(
        "--threshold",
        type=_number_or("f1", "margin"),
        metavar="FLOAT|f1|margin",
        help="Cut at this probability, for the best F1, or on the margin.  [default: 0.5]",
    ),
    option("--max-fpr", type=float, help="Cut at this false-positive rate instead."),
    option("--min-recall", type=float, help="Cut at this recall instead."),
    option("--prior", type=float, help="The share of positives among the rows to be scored."),
    option("--pos-label", type=int, help="The rare class of two.  [default: the smaller class]"),
    option("--tol", type=float, help="Stop at this relative duality gap.  [default: 0.001]"),
    option("--max-iter", type=int, help="The most passes over the positives.  [default: 10000]"),
)

scoring = _together(columns, multilabel, n_jobs)


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
