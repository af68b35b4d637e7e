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
    help="Run on gcide-debian, rcv1-full (a download), synthetic, or an svmlight file.",
)
@click.option(
    "--timed/--untimed",
    default=None,
    help="Only the suites that need a quiet machine, or only those that do not.",
)
@click.option(
    "--results",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of JSON results, and of their report, instead of the usual one.",
)
def main(
    suites: tuple[str, ...], quick: bool, data: str | None, timed: bool | None, results: Path | None
) -> None:
    """Run the modules of benchmarks/suites, by default all, or `report` their results.

    A full run on the prepared data writes to benchmarks/results, which is reported in docs/.
    Any other run, and its report, goes to a folder of benchmarks/local.
    """
    from benchmarks import runner
    from benchmarks.measure import Options

    options = Options(quick, data)
    if suites == ("report",):
        from benchmarks.report import write_report

        if results is None:
            results = runner.local_folder(options) if quick or data else runner.PUBLISHED
        if not any(results.glob("*.json")):
            raise click.ClickException(f"{results} has no results. Run a suite, or give --results.")
        click.echo(write_report(results, runner.DOCS if results == runner.PUBLISHED else results))
        return
    known = runner.suite_names()
    if unknown := sorted(set(suites) - set(known)):
        raise click.UsageError(f"No suite is called {unknown[0]}. Choose from {', '.join(known)}.")
    folder = results or runner.results_folder(options)
    if failed := runner.run_suites(suites, options, folder, timed):
        raise click.ClickException(f"These suites failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
