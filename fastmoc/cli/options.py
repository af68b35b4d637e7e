"""The commands' options, and checks of them. One left out keeps the library's default."""

from collections.abc import Callable, Sequence
from typing import Any

import click
from click import option

from fastmoc.cli.console import flag_of

Decorator = Callable[[Any], Any]

DATA = click.Path(exists=True, allow_dash=True)
INPUT = click.Path(exists=True, dir_okay=False)
OUTPUT = click.Path(dir_okay=False, readable=False, allow_dash=True)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _number_or(*words: str, hint: str = "") -> Callable[[str], float | str]:
    def convert(text: str) -> float | str:
        try:
            return text if text in words else float(text)
        except ValueError:
            message = f"{text!r} is not a number, nor {' or '.join(words)}.{hint}"
            raise ValueError(message) from None

    return convert


def probability_floor(text: str) -> float | str:
    floor = _number_or("threshold")(text)
    if not (isinstance(floor, str) or 0 <= floor <= 1):
        raise ValueError(f"{text} is not a probability, from 0 to 1.")
    return floor


def _class_weight(text: str) -> str | dict[int, float]:
    if text == "balanced":
        return text
    try:
        pairs = (pair.split(":") for pair in text.split(","))
        return {int(name): float(weight) for name, weight in pairs}
    except ValueError:
        raise ValueError(f"{text!r} is not balanced, nor pairs such as 1:5,-1:1.") from None


def _liblinear_flags(counterparts: dict[str, str], switches: str = "") -> Decorator:
    """Hidden options that only say what to use instead. All but `switches` take a value."""

    def refuse(_: click.Context, parameter: click.Parameter, value: Any) -> None:
        if value:
            flag = parameter.opts[0]
            raise click.UsageError(f"{flag} is a flag of LIBLINEAR. {counterparts[flag[1:]]}")

    settings: dict[str, Any] = {
        "hidden": True,
        "expose_value": False,
        "is_eager": True,
        "callback": refuse,
    }
    return _together(
        *(
            option(
                f"-{letter}", f"liblinear_{letter}", is_flag=letter in switches or None, **settings
            )
            for letter in counterparts
        )
    )


liblinear_train = _liblinear_flags(
    {
        "s": "Choose --model svc or --model moment; --n-nonzero gives sparse weights.",
        "e": "Use --tol, which is a relative duality gap.",
        "B": "Leave it out: every model has an intercept, which --threshold moves.",
        "R": "Leave it out: the intercept is never penalised.",
        "w": "Use --class-weight, as in --class-weight 1:5 for -w1 5.",
        "n": "Use --nu for the share of positives inside the margin, or --n-jobs for threads.",
        "m": "Use --n-jobs.",
        "p": "It is for regression, and fastmoc only classifies.",
    },
    switches="R",
)
liblinear_predict = _liblinear_flags({"b": "Use --probabilities, and --header to name them."})

quiet = option("-q", "--quiet", is_flag=True, help="Print no progress and no summary.")
as_json = option(
    "--json", "as_json", is_flag=True, help="Print figures as JSON, at full precision."
)
report = option("--report", is_flag=True, help="Print each label's quality on its held-out rows.")
n_jobs = option("--n-jobs", type=int, help="Threads; -1 is every core.  [default: 1]")

columns = _together(
    option(
        "--zero-based/--one-based",
        default=None,
        help="The first feature's index.  [default: the model's or background's; else 0 if the "
        "data has that index or a header, else 1]",
    ),
    option(
        "--like",
        type=click.Path(exists=True),
        help="An svmlight file whose index base and width to share.",
    ),
)

multilabel = option(
    "--multilabel/--no-multilabel",
    default=None,
    help="Whether a row has any number of labels.  [default: yes if a header counts labels, or a "
    "row has none or several]",
)

summary = _together(
    option(
        "--rank",
        type=int,
        help="The background's number of factors.  [default: 16, or auto for svc]",
    ),
    option(
        "--sample-size",
        type=int,
        help="How many raw rows the background keeps for thresholds.  [default: 4096]",
    ),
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
        "--model",
        type=click.Choice(["moment", "svc"]),
        default="moment",
        show_default=True,
        help="MomentClassifier, or RareSVC, which is more precise where DATA has negatives.",
    ),
    option(
        "-C",
        "-c",
        "--C",
        "C",
        type=_number_or("auto", "cv", "evidence", hint=" For LIBLINEAR's -C, use --search."),
        metavar="FLOAT|auto|cv|evidence",
        help="The cost. For svc the default is auto, and cv searches. For moment it replaces --nu, "
        "evidence chooses it, and inf is the hard margin.",
    ),
    option(
        "--ridge",
        type=float,
        help="The ridge on the covariance.  [default: 200 for svc, 15 for moment]",
    ),
    option(
        "--level",
        type=_number_or("auto"),
        metavar="FLOAT|auto",
        help="svc: negatives that score above this are pushed down.  [default: auto]",
    ),
    option(
        "--prune",
        type=_number_or("auto"),
        metavar="FLOAT|auto",
        help="svc: drop small weights, up to this share of the penalty.  [default: auto]",
    ),
    option(
        "--nu",
        type=float,
        help="moment: the largest share of positives inside the margin.  [default: 0.5]",
    ),
    option("--l1", type=float, help="moment: the L1 penalty.  [default: 0]"),
    option("--n-nonzero", type=int, help="Keep at most this many features a label."),
    option(
        "--hard-negatives",
        type=float,
        help="moment: solve again against this many top negatives a positive.  [default: 0]",
    ),
    option(
        "--search",
        is_flag=True,
        help="Choose by cross-validation C for svc, or for moment whichever of --nu, --ridge and "
        "--hard-negatives are not given.",
    ),
    option("--scoring", help="The search's scikit-learn scorer.  [default: average_precision]"),
    option("--cv", type=click.IntRange(2), help="The search's number of folds.  [default: 3]"),
    option(
        "--threshold",
        type=_number_or("f1", "margin"),
        metavar="FLOAT|f1|margin",
        help="Cut at this probability, for the best F1, or on the margin.  [default: 0.5]",
    ),
    option("--max-fpr", type=float, help="Cut at this false-positive rate instead."),
    option("--min-recall", type=float, help="Cut at this recall instead."),
    option("--min-precision", type=float, help="Cut at this precision instead."),
    option(
        "--prior",
        type=float,
        help="The share of positives among the rows to be scored.  [default: counted, or with "
        "--background estimated]",
    ),
    option(
        "--pos-label",
        type=int,
        help="The rare class of two.  [default: the clearly smaller one]",
    ),
    option(
        "--class-weight",
        type=_class_weight,
        metavar="balanced|CLASS:WEIGHT,...",
        help="Weigh the rows of each class.",
    ),
    option(
        "--tol",
        type=float,
        help="Stop at this relative duality gap.  [default: 0.05 for svc, 0.001 for moment]",
    ),
    option("--max-iter", type=int, help="The most passes of the solver.  [default: 10000]"),
)

scoring = _together(columns, multilabel, n_jobs)


_ONLY_FOR = {
    "moment": ("nu", "l1", "hard_negatives"),
    "svc": ("level", "prune"),
}


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were set. `quiet` is read from the context, where it is needed."""
    return {name: value for name, value in options.items() if value is not None and name != "quiet"}


def refuse(settings: dict[str, Any], names: Sequence[str], reason: str) -> None:
    """Stop at the first of these options that was set."""
    for parameter in click.get_current_context().command.params:
        if parameter.name in names and parameter.name in settings:
            raise click.UsageError(f"{flag_of(parameter)} {reason}")


def choose_estimator(settings: dict[str, Any]) -> str:
    """The class that `model` and `search` stand for. They are taken out of the settings."""
    model, search, cost = settings.pop("model"), settings.pop("search"), settings.get("C")
    other = "svc" if model == "moment" else "moment"
    remedy = f"Drop it, or pass --model {other}."
    refuse(settings, _ONLY_FOR[other], f"is not an option of --model {model}. {remedy}")
    if cost in (("auto", "cv") if model == "moment" else ("evidence",)):
        raise click.UsageError(f"-C {cost} is for --model {other}. {remedy}")
    if search and cost != "cv":
        fixed = ("C", "l1", "n_nonzero") if model == "moment" else ("C",)
        refuse(settings, fixed, "cannot be set with --search. Drop one of them.")
    if not search and cost != "cv":
        refuse(settings, ("scoring", "cv"), "is for --search. For figures alone, use -v FOLDS.")
    if model == "moment":
        return "MomentClassifierCV" if search else "MomentClassifier"
    if search:
        settings["C"] = "cv"
    return "RareSVC"
