"""The commands, their arguments and their help. Each imports its work only when it runs."""

from typing import Any

import click
from click import argument, option

from fastmoc.cli import options
from fastmoc.cli.options import INPUT, OUTPUT, given
from fastmoc.cli.outputs import check_output


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="fastmoc", message="fastmoc %(version)s")
def fastmoc() -> None:
    """Find rare classes in svmlight files, plain or compressed."""


@fastmoc.command()
@argument("data", type=INPUT)
@argument("model", type=OUTPUT)
@option(
    "--background",
    type=INPUT,
    help="A saved background, or a model that holds one. DATA then needs only positives.",
)
@options.classifier
@options.summary
@options.columns
@options.multilabel
@option(
    "--stream/--no-stream",
    default=None,
    help="Hold only the positives and a sample in memory.  [default: yes for a large file]",
)
@option("--no-sample", is_flag=True, help="Leave the background's raw rows out of MODEL.")
def train(data: str, model: str, **settings: Any) -> None:
    """Fit every label of DATA, and save the result as MODEL."""
    check_output(model, [data, settings["background"], settings["like"]])
    if settings["scheduler"] and settings["stream"] is False:
        raise click.UsageError("--scheduler always streams. Drop it or --no-stream.")
    for name in ("rank", "n_features"):
        if settings["background"] and settings[name] is not None:
            flag = name.replace("_", "-")
            raise click.UsageError(f"--{flag} is fixed by --background. Drop one of them.")
    from fastmoc.cli import training

    training.train(data, model, **given(settings))


@fastmoc.command()
@argument("data", type=INPUT, nargs=-1, required=True)
@argument("output", type=OUTPUT)
@option(
    "--sample-size",
    type=int,
    help="How many raw rows to keep for thresholds; 0 keeps none.  [default: 4096]",
)
@options.summary
@options.columns
def background(data: tuple[str, ...], output: str, **settings: Any) -> None:
    """Summarise all rows of DATA, for train --background."""
    check_output(output, [*data, settings["like"]])
    from fastmoc.cli import training

    training.build_background(data, output, **given(settings))


@fastmoc.command()
@argument("data", type=INPUT)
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
@options.scoring
def predict(data: str, model: str, output: str, **settings: Any) -> None:
    """Write a line for each row of DATA: by default its labels.

    OUTPUT is a file, or by default standard output. Columns of scores and probabilities are in
    the order of the classes that inspect shows.
    """
    check_output(output, [data, model, settings["like"]], is_text=True)
    if settings["scores"] + settings["probabilities"] + bool(settings["top_k"]) > 1:
        raise click.UsageError("Choose one of --scores, --probabilities and --top-k.")
    from fastmoc.cli import prediction

    prediction.predict(data, model, output, **given(settings))


@fastmoc.command()
@argument("data", type=INPUT)
@argument("model", type=INPUT)
@option("--json", "as_json", is_flag=True, help="Print JSON, at full precision.")
@options.scoring
def evaluate(data: str, model: str, **settings: Any) -> None:
    """Measure MODEL on the labelled rows of DATA."""
    from fastmoc.cli import evaluation

    evaluation.evaluate(data, model, **given(settings))


@fastmoc.command()
@argument("file", type=INPUT)
@option(
    "--top-features",
    type=click.IntRange(1),
    metavar="N",
    help="Also list each label's N largest weights.",
)
def inspect(file: str, top_features: int | None) -> None:
    """Describe a saved model or background."""
    from fastmoc.cli import saved

    saved.inspect(file, top_features)


@fastmoc.command()
@argument("model", type=INPUT)
@argument("output", type=OUTPUT)
def export(model: str, output: str) -> None:
    """Write a linear MODEL in LIBLINEAR's format."""
    check_output(output, [model])
    from fastmoc.cli import saved

    saved.export(model, output)


@fastmoc.command()
@option("--rows", type=click.IntRange(1), default=200_000, show_default=True, help="Rows.")
@option("--features", type=click.IntRange(1), default=50_000, show_default=True, help="Columns.")
def demo(rows: int, features: int) -> None:
    """Show the library at work on a synthetic corpus."""
    from fastmoc.demo import run_demo

    run_demo(rows, features, click.echo)
