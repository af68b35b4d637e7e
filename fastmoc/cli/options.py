"""The commands' options, and checks of them. One left out keeps the library's default."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import click
from click import option

from fastmoc.cli.console import Command, flag_of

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


class SectionedCommand(Command):
    """Its help has sections. `headings` has the title of each, by the name of its first option."""

    def __init__(self, *args: Any, headings: dict[str, str], **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.headings = headings

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        title = "Options"
        for parameter in self.get_params(ctx):
            if not isinstance(parameter, click.Option):
                continue
            title = self.headings.get(parameter.name or "", title)
            if record := parameter.get_help_record(ctx):
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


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


def _codec(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is none of Python's text encodings, such as cp1252.") from None
    return name


def _separator(text: str) -> str:
    separator = "\t" if text in ("tab", r"\t") else text
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError(f"{text!r} cannot part cells. Give one character, or tab.")
    return separator


def with_numbered_classes(settings: dict[str, Any]) -> None:
    """The classes of an svmlight file are integers, and those of a table text."""
    try:
        if "pos_label" in settings:
            settings["pos_label"] = int(settings["pos_label"])
        weights = settings.get("class_weight")
        if isinstance(weights, dict):
            settings["class_weight"] = {int(name): weight for name, weight in weights.items()}
    except ValueError:
        raise click.UsageError(
            "--pos-label and --class-weight name classes by integers here, as in 1:5,-1:1."
        ) from None


def _class_weight(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    try:
        pairs = (pair.rsplit(":", 1) for pair in text.split(","))
        return {name.strip(): float(weight) for name, weight in pairs}
    except ValueError:
        raise ValueError(f"{text!r} is not balanced, nor pairs such as 1:5,-1:1.") from None


def _liblinear_flags(counterparts: dict[str, str], switches: str = "") -> Decorator:
    """Hidden options that only say what to use instead. All but `switches` take a value."""

    def refuse(_: click.Context, parameter: click.Parameter, value: Any) -> None:
        if value:
            flag = parameter.opts[0]
            raise click.UsageError(f"{flag} is a flag of LIBLINEAR. {counterparts[flag[1:]]}")

    def hidden_option(letter: str) -> Decorator:
        return option(
            f"-{letter}",
            f"liblinear_{letter}",
            is_flag=True if letter in switches else None,
            hidden=True,
            expose_value=False,
            is_eager=True,
            callback=refuse,
        )

    return _together(*map(hidden_option, counterparts))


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
    help="Whether a row has any number of labels, each decided by itself, or just one class.  "
    "[default: as DATA shows]",
)

random_state = option("--random-state", type=int, help="The seed.  [default: 0]")
n_features = option("--n-features", type=int, help="The width. Features beyond it are ignored.")
scheduler = option(
    "--scheduler",
    metavar="ADDRESS",
    help="A Dask scheduler whose workers read DATA, at the same path, and train the labels.",
)

summary = _together(
    option(
        "--rank",
        type=int,
        help="The background's number of factors.  [default: auto for svc, and otherwise 16]",
    ),
    option(
        "--sample-size",
        type=int,
        help="How many raw rows the background keeps for thresholds.  [default: 4096]",
    ),
)

classifier = _together(
    option(
        "--model",
        type=click.Choice(["svc", "moment"]),
        help="RareSVC, or MomentClassifier, which is faster and less precise.  [default: svc, "
        "unless an option is moment's alone]",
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
        "--tol",
        type=float,
        help="Stop at this relative duality gap.  [default: 0.05 for svc, 0.001 for moment]",
    ),
    option("--max-iter", type=int, help="The most passes of the solver.  [default: 10000]"),
)

thresholds = _together(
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
        metavar="CLASS",
        help="The rare class of two.  [default: the clearly smaller one]",
    ),
    option(
        "--class-weight",
        type=_class_weight,
        metavar="balanced|CLASS:WEIGHT,...",
        help="Weigh the rows of each class.",
    ),
)

text = _together(
    option(
        "--text",
        multiple=True,
        metavar="COLUMN",
        help="DATA is a table, with texts in this column. Repeat it to join several.  [default: "
        "those that the model remembers]",
    ),
    option("--encoding", type=_codec, metavar="CODEC", help="The table's.  [default: utf-8]"),
    option(
        "--separator",
        type=_separator,
        metavar="CHAR|tab",
        help="The one between its cells.  [default: the header's]",
    ),
    option("--skip-lines", type=click.IntRange(0), metavar="N", help="The lines above its header."),
    option(
        "--no-header",
        is_flag=True,
        default=None,
        help="It has none, and its columns are named 1, 2 and so on.",
    ),
    option(
        "--quoting/--no-quoting",
        default=None,
        help="Whether quotes enclose cells.  [default: yes, but a TSV is tried both ways]",
    ),
    option(
        "--escape",
        type=click.Choice(['"', "\\"]),
        help='What stands before a quote within a quoted cell.  [default: "]',
    ),
    option(
        "--sheet", metavar="NAME", help="A workbook's sheet.  [default: the only one with data]"
    ),
)
labels = _together(
    option(
        "--label",
        multiple=True,
        metavar="COLUMN",
        help="The table's column of labels. Repeat it for several, of yes and no or of tags.",
    ),
    option(
        "--label-separator", metavar="TEXT", help="A cell holds any number of labels, split here."
    ),
    option(
        "--skip-unlabelled/--keep-unlabelled",
        default=None,
        help="Leave out the rows that nobody has labelled, or take it that no label applies to "
        "them.  [default: refuse them]",
    ),
)
group = option(
    "--group",
    metavar="COLUMN",
    help="Rows with the same cell here share a source, such as a document or a customer, and are "
    "held out together.  [default: the model's; '' is none]",
)
char_ngrams = option(
    "--char-ngrams/--no-char-ngrams",
    default=None,
    help="Also learn from runs of letters within words: more accurate on little text, and several "
    "times slower.  [default: up to four million characters]",
)
keep = _together(
    option("--keep", multiple=True, metavar="COLUMN", help="Copy this column to the output."),
    option("--keep-all", is_flag=True, default=None, help="Copy every column to the output."),
)

scoring = _together(text, columns, multilabel, n_jobs)
labelled = _together(text, labels, columns, multilabel, n_jobs)


@dataclass(frozen=True)
class TableOptions:
    """What the command line says about a table."""

    text: Sequence[str] = ()
    label: Sequence[str] = ()
    label_separator: str | None = None
    skip_unlabelled: bool | None = None
    group: str | None = None
    encoding: str | None = None
    separator: str | None = None
    skip_lines: int | None = None
    no_header: bool | None = None
    quoting: bool | None = None
    escape: str | None = None
    sheet: str | None = None

    def dialect(self) -> Any:
        from fastmoc.readers.tables import Dialect  # It imports NumPy.

        values = {field.name: vars(self).get(field.name) for field in fields(Dialect)}
        return Dialect(**{name: value for name, value in values.items() if value is not None})


_ONLY_FOR = {
    "moment": ("nu", "l1", "hard_negatives"),
    "svc": ("level", "prune"),
}
_COSTS_ONLY_FOR = {
    "moment": ("evidence",),
    "svc": ("auto", "cv"),
}


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were set, with those of a table as one. `quiet` is read from the context."""
    found = {name: value for name, value in options.items() if value not in (None, ())}
    found.pop("quiet", None)
    table = {}
    for field in fields(TableOptions):
        if field.name in found:
            table[field.name] = found.pop(field.name)

    label_columns = table.get("label", ())
    if len(set(label_columns)) < len(label_columns):
        raise click.UsageError("--label names a column twice. Name each once.")
    if len(label_columns) > 1 and "label_separator" in table:
        raise click.UsageError(
            "--label-separator splits one column. Drop it, or the other --label."
        )
    if table.get("label_separator") == "":
        raise click.UsageError("--label-separator is empty. Give the text between two labels.")
    if found.get("multilabel") is False and "label_separator" in table:
        raise click.UsageError("--no-multilabel takes each cell whole. Drop --label-separator.")
    return found | {"table": TableOptions(**table)}


def refuse(settings: dict[str, Any], names: Sequence[str], reason: str) -> None:
    """Stop at the first of these options that was set."""
    for parameter in click.get_current_context().command.params:
        if parameter.name in names and parameter.name in settings:
            raise click.UsageError(f"{flag_of(parameter)} {reason}")


def choose_estimator(settings: dict[str, Any]) -> str:
    """The class that `model` and `search` stand for. They are taken out of the settings."""
    search = settings.pop("search")
    cost = settings.get("C")
    has_moment_option = any(name in settings for name in _ONLY_FOR["moment"])
    is_moment = has_moment_option or cost in ("evidence", math.inf)
    model = settings.pop("model", "moment" if is_moment else "svc")

    # Refuse what belongs to the other model.
    other = "svc" if model == "moment" else "moment"
    remedy = f"Drop it, or pass --model {other}."
    refuse(settings, _ONLY_FOR[other], f"is not an option of --model {model}. {remedy}")
    if cost in _COSTS_ONLY_FOR[other]:
        raise click.UsageError(f"-C {cost} is for --model {other}. {remedy}")

    # -C cv is a search already, with or without --search.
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
