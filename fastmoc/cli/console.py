"""What goes to standard error: progress, and one line for each warning or error."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from itertools import count

import click

_INTERRUPTED, _PIPE_CLOSED = 130, 141

# The library's messages name Python parameters. The look-arounds spare file names and quotes.
_START, _END = r"(?<![\w/\\.'-])", r"(?![\w/\\'-]|\.\w)"
_PLAIN = "C|l1|nu|ridge|rank|threshold|prior|tol"
_JOINED = (
    "n_nonzero|hard_negatives|max_fpr|min_recall|pos_label|max_iter|n_jobs|random_state|"
    "sample_size|n_features|zero_based"
)
_SWITCHES = {
    "zero_based=True": "--zero-based",
    "zero_based=False": "--one-based",
    "multilabel=True": "--multilabel",
    "multilabel=False": "--no-multilabel",
    "like= ": "--like with ",
    "background=.": "--background.",
    ", tol or ridge": ", --tol or --ridge",
    "Raise nu or set C;": "Raise --nu or set -C;",
    " Leave it None.": " Leave it out.",
    "leave the rest at None": "leave the rest out",
    "y has only one class": "The data has only one class",
    "y has no positives": "The data has no positives",
    "and y is ": "and the data is ",
    "multiclass y,": "multiclass data,",
    "Pass an indicator matrix (LabelBinarizer)": "Pass --multilabel",
}
_PARAMETER = re.compile(
    rf"{_START}(?:({_PLAIN}|{_JOINED})=|({_JOINED}){_END}|({_PLAIN})(?= must| and| does| \(un))"
)


def with_flags(message: str) -> str:
    """A message of the library on one line, in the words of the command line."""

    def flag(match: re.Match[str]) -> str:
        name = match[1] or match[2] or match[3]
        return "--" + name.replace("_", "-") + (" " if match[1] else "")

    for words, replacement in _SWITCHES.items():
        message = message.replace(words, replacement)
    return " ".join(_PARAMETER.sub(flag, message).splitlines())


def status(text: str = "") -> None:
    """Replace the progress line, which only a terminal shows."""
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{text}", err=True, nl=False)


def reading(path: str) -> Callable[[int, int], None]:
    """A progress callback for all the passes over one file."""
    passes = count(1)
    number, last = 0, sys.maxsize

    def report(done: int, size: int) -> None:
        nonlocal number, last
        number, last = next(passes) if done < last else number, done
        status(f"Reading {os.path.basename(path)[-40:]}, pass {number}: {done / max(size, 1):.0%}")

    return report


def _say(kind: str, message: str) -> None:
    status()
    click.echo(f"fastmoc: {kind}: {message}", err=True)


def _describe(error: Exception) -> str:
    if isinstance(error, click.UsageError):
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        return " ".join(error.format_message().split()) + hint
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "Out of memory. Try train --stream, fewer labels at a time or a lower --rank."
    is_expected = isinstance(error, ValueError | OSError | click.ClickException)
    return with_flags(str(error) if is_expected else f"{type(error).__name__}: {error}")


def run(command: click.Command, arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(
                "warning", with_flags(str(message))
            )
            with command.make_context("fastmoc", list(arguments)) as context:
                command.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:  # Numba and imports wrap an interrupt in other errors.
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            return _INTERRUPTED
        _say("error", _describe(error))
        return getattr(error, "exit_code", 1)
    finally:
        status()
    return 0
