"""The commands, their arguments and their help. Each imports its work only when it runs."""

from typing import Any

import click
from click import argument, option

from fastmoc.cli import options
from fastmoc.cli.console import Command, status
from fastmoc.cli.options import DATA, INPUT, OUTPUT, given, refuse
from fastmoc.cli.outputs import check_output, holds_data
from fastmoc.data.errors import warn


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="fastmoc", message="fastmoc %(version)s")
def fastmoc() -> None:
    """Train and use classifiers for rare labels, on tables of texts or on svmlight files."""


_TRAIN_HEADINGS = {
    "text": "Tables",
    "zero_based": "svmlight files",
    "multilabel": "Labels and thresholds",
    "model": "The model",
    "background": "The background",
    "keep_rows": "The model's file",
    "folds": "Figures",
    "random_state": "Other options",
}


@fastmoc.command(cls=options.SectionedCommand, headings=_TRAIN_HEADINGS)
@argument("data", type=DATA, nargs=-1, metavar="DATA...")
@argument("last", type=click.Path(readable=False), metavar="MODEL")
@options.text
@options.labels
@options.group
@options.char_ngrams
@options.columns
@options.n_features
@option(
    "--stream/--no-stream",
    default=None,
    help="Hold only the positives and a sample in memory.  [default: yes for a large file]",
)
@options.scheduler
@options.multilabel
@options.thresholds
@options.classifier
@option(
    "--background",
    type=INPUT,
    help="A saved background, or a model saved with --keep-rows. DATA then needs only positives.",
)
@options.summary
@option(
    "--keep-rows",
    is_flag=True,
    help="Keep raw rows in MODEL, for update, add-label and --background.",
)
@option("--no-sample", is_flag=True, help="Leave those rows out, even with --keep-rows.")
@option(
    "-v",
    "--folds",
    type=click.IntRange(2, 1000),
    metavar="FOLDS",
    help="Print cross-validated figures, and write no model. MODEL may be left out.",
)
@options.report
@options.as_json
@options.random_state
@options.n_jobs
@options.quiet
@options.liblinear_train
@click.pass_context
def train(context: click.Context, data: tuple[str, ...], last: str, **settings: Any) -> None:
    """Fit every label of DATA, and save the result as MODEL.

    DATA is one or more files or folders of parts, or - for standard input. With --text it is
    CSV, TSV, JSON Lines or Parquet, and otherwise svmlight.
    """
    settings = given(settings)
    kind = options.choose_estimator(settings)
    if "background" in settings:
        refuse(
            settings,
            ("rank", "n_features", "char_ngrams"),
            "is fixed by --background. Drop one of them.",
        )
    if "scheduler" in settings and settings.get("stream") is False:
        raise click.UsageError("--scheduler always streams. Drop it or --no-stream.")
    if "folds" in settings:
        if settings["report"]:
            raise click.UsageError("-v writes no model to report on. Drop it or --report.")
        if settings.get("stream") or "scheduler" in settings:
            raise click.UsageError("-v holds DATA in memory. Drop it, or --stream and --scheduler.")
    elif settings["as_json"] and not settings["report"]:
        raise click.UsageError("--json is for the figures of -v FOLDS or --report. Add one.")
    elif not data:
        raise click.UsageError("Missing argument 'MODEL'.")
    else:
        OUTPUT.convert(last, None, context)
        check_output(last, [*data, settings.get("background"), settings.get("like")], "model")
    from fastmoc.cli import train as work

    if "folds" in settings and data and not holds_data(last):
        warn(UserWarning(f"-v writes no model, so {last} is ignored."))  # As LIBLINEAR does.
    elif "folds" in settings:
        data = (*data, str(DATA.convert(last, None, context)))
    work.train(data, last, kind, **settings)


@fastmoc.command(cls=Command)
@argument("data", type=DATA, nargs=-1, required=True)
@argument("output", type=OUTPUT)
@options.text
@options.char_ngrams
@options.columns
@options.n_features
@options.scheduler
@options.summary
@options.random_state
@options.n_jobs
@options.quiet
def background(data: tuple[str, ...], output: str, **settings: Any) -> None:
    """Summarise all rows of DATA, for train --background."""
    check_output(output, [*data, settings["like"]], "background")
    from fastmoc.cli import train as work

    work.build_background(data, output, **given(settings))


@fastmoc.command(cls=Command)
@argument("data", type=DATA)
@argument("model", type=INPUT)
@argument("output", type=OUTPUT, default="-")
@option("--scores", is_flag=True, help="Write decision scores, whose threshold is zero.")
@option("--probabilities", is_flag=True, help="Write each class's or label's probability.")
@option(
    "--top-k",
    type=click.IntRange(1),
    metavar="K",
    help="Write the K likeliest labels, as label:probability.",
)
@option(
    "--min-proba",
    type=options.probability_floor,
    metavar="FLOAT|threshold",
    help="With --top-k, leave out labels under this probability, or under their own thresholds.",
)
@options.keep
@option(
    "--explain",
    type=click.IntRange(1),
    metavar="N",
    help="For a table, add the N words that speak most for each label.",
)
@option("--header", is_flag=True, help="Name the columns, as the output for a table always does.")
@options.scoring
@options.quiet
@options.liblinear_predict
def predict(data: str, model: str, output: str, **settings: Any) -> None:
    """Write a row for each row of DATA: by default its labels.

    OUTPUT is a file, or by default standard output. It is a table if DATA is one: CSV or TSV,
    or by its name JSON Lines or Parquet.
    """
    check_output(output, [data, model, settings["like"]], "predictions")
    if len([name for name in ("scores", "probabilities", "top_k") if settings[name]]) > 1:
        raise click.UsageError("Choose one of --scores, --probabilities and --top-k.")
    if settings["explain"] and (settings["scores"] or settings["probabilities"]):
        raise click.UsageError("--explain is for the labels that are listed. Use it with --top-k.")
    if settings["min_proba"] is not None and not settings["top_k"]:
        raise click.UsageError("--min-proba shortens the lists of --top-k. Add that.")
    from fastmoc.cli import predict as work

    work.predict(data, model, output, **given(settings))


@fastmoc.command(cls=Command)
@argument("data", type=DATA)
@argument("model", type=INPUT)
@option(
    "--top-k",
    type=click.IntRange(1),
    metavar="K",
    help="Also measure each row's likeliest labels, from 1 to K of them.",
)
@options.as_json
@options.labelled
def evaluate(data: str, model: str, **settings: Any) -> None:
    """Measure MODEL on the labelled rows of DATA."""
    from fastmoc.cli import evaluate as work

    work.evaluate(data, model, **given(settings))


@fastmoc.command(cls=Command)
@argument("data", type=DATA, nargs=-1, required=True)
@argument("model", type=INPUT)
@options.labelled
@options.group
@options.quiet
def update(data: tuple[str, ...], model: str, **settings: Any) -> None:
    """Teach MODEL the new rows of DATA, in place.

    MODEL must have been trained with --keep-rows.
    """
    from fastmoc.cli import update as work

    work.update(data, model, **given(settings))


@fastmoc.command(cls=Command)
@argument("data", type=DATA, nargs=-1, required=True)
@argument("model", type=INPUT)
@argument("name")
@option(
    "--prior",
    type=float,
    help="The label's share of the rows to be scored.  [default: estimated]",
)
@option("--replace", "replaces", is_flag=True, help="Learn anew a label that MODEL has already.")
@options.scoring
@options.group
@options.quiet
def add_label(data: tuple[str, ...], model: str, name: str, **settings: Any) -> None:
    """Teach MODEL the label NAME, in place. Every row of DATA is an example of it.

    MODEL must have been trained with --keep-rows. Its other labels stay as they are.
    """
    from fastmoc.cli import update as work

    work.add_label(data, model, name, **given(settings))


@fastmoc.command(cls=Command)
@argument("data", type=DATA)
@argument("model", type=INPUT)
@options.labelled
@options.quiet
def recalibrate(data: str, model: str, **settings: Any) -> None:
    """Set MODEL's probabilities and thresholds anew from the checked rows of DATA, in place."""
    from fastmoc.cli import update as work

    work.recalibrate(data, model, **given(settings))


@fastmoc.command(cls=Command)
@argument("data", type=DATA)
@argument("output", type=OUTPUT, default="-")
@option(
    "-n", "--top", type=click.IntRange(1), default=100, show_default=True, help="The most to list."
)
@options.as_json
@options.keep
@options.char_ngrams
@options.labelled
@options.quiet
def label_errors(data: str, output: str, **settings: Any) -> None:
    """List the likeliest mistakes in the labels of DATA, worst first.

    OUTPUT is a table, as that of predict, or by default standard output.
    """
    check_output(output, [data, settings["like"]], "predictions")
    if settings["as_json"] and output != "-":
        raise click.UsageError("--json prints the list. Drop it, and name the output .jsonl.")
    from fastmoc.cli import label_errors as work

    work.label_errors(data, output, **given(settings))


@fastmoc.command(cls=Command)
@argument("file", type=INPUT)
@option(
    "--top-features",
    type=click.IntRange(1),
    metavar="N",
    help="Also list each label's N largest weights.",
)
@options.report
@options.as_json
def inspect(file: str, top_features: int | None, report: bool, as_json: bool) -> None:
    """Describe a saved model, background or review."""
    if as_json and not report:
        raise click.UsageError("--json is for the figures of --report. Add that.")
    if report and top_features:
        raise click.UsageError("Choose one of --report and --top-features.")
    from fastmoc.cli import inspect as work

    if report:
        work.report(file, as_json)
    else:
        work.inspect(file, top_features)


@fastmoc.command(cls=Command)
@argument("model", type=INPUT)
@argument("output", type=OUTPUT)
def export(model: str, output: str) -> None:
    """Write a linear MODEL in LIBLINEAR's format."""
    check_output(output, [model], "LIBLINEAR model")
    from fastmoc.cli import inspect as work

    work.export(model, output)


@fastmoc.command(cls=Command)
@option(
    "--rows", type=click.IntRange(1, 4_000_000), default=200_000, show_default=True, help="Rows."
)
@option(
    "--features", type=click.IntRange(1, 2**24), default=50_000, show_default=True, help="Columns."
)
def demo(rows: int, features: int) -> None:
    """Show the library at work on a synthetic corpus."""
    from fastmoc.cli.demo import run_demo

    run_demo(rows, features, click.echo, status)
