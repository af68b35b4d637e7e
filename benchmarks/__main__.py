"""`python -m benchmarks`."""

import os
from pathlib import Path

import click

# Set before NumPy loads, and inherited by every child process.
for _library in ("OMP", "OPENBLAS", "MKL"):
    os.environ[f"{_library}_NUM_THREADS"] = "1"
os.environ["VECLIB_MAXIMUM_THREADS"] = "1"


@click.command()
@click.argument("suites", nargs=-1, metavar="[SUITE... | report]")
@click.option("--quick", is_flag=True, help="Use small data, to see that everything runs.")
@click.option(
    "--data",
    metavar="NAME|FILE",
    help="Run on gcide-debian, rcv1-full (a download), synthetic, synthetic-clicks, or an "
    "svmlight file.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1),
    default=2,
    show_default=True,
    help="How many of the suites that read no clock run at once.",
)
@click.option(
    "--results",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of JSON results, and of their report, instead of the usual one.",
)
def main(
    suites: tuple[str, ...], quick: bool, data: str | None, jobs: int, results: Path | None
) -> None:
    """Run the modules of benchmarks/suites, by default all, and write their pages.

    `report` writes the pages alone, from the saved results. A full run on the prepared data
    writes to benchmarks/results and docs/. Any other run writes to a folder of benchmarks/local.
    """
    from benchmarks import runner
    from benchmarks.measure import Options
    from benchmarks.report import write_report

    options, failed = Options(quick, data), []
    folder = results or runner.results_folder(options)
    if suites != ("report",):
        known = runner.suite_names()
        if unknown := sorted(set(suites) - set(known)):
            choices = ", ".join(known)
            raise click.UsageError(f"No suite is called {unknown[0]}. Choose from {choices}.")
        runs = runner.run_suites(suites or runner.usable_suites(options), options, folder, jobs)
        failed = [name for name, succeeded in runs if not succeeded]
    elif options == Options():
        folder = results or runner.PUBLISHED
    if any(folder.glob("*.json")):
        click.echo(write_report(folder, runner.DOCS if folder == runner.PUBLISHED else folder))
    elif suites == ("report",):
        raise click.ClickException(f"{folder} has no results. Run a suite, or give --results.")
    if failed:
        raise click.ClickException(f"These suites failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
