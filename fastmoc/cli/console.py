"""What goes to standard error: progress, and one line for each warning or error."""

import io
import json
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import click

_INTERRUPTED = 130
_PIPE_CLOSED = 141
_TABLE_SUFFIX = re.compile(r"\.(csv|tsv|jsonl?|ndjson|parquet|xlsx?)\b", re.IGNORECASE)
# Windows has no SIGHUP.
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_signals_received: list[int] = []


def flag_of(parameter: click.Parameter) -> str:
    return "-C" if "-C" in parameter.opts else max(parameter.opts, key=len)


def with_flags(problem: BaseException, command: click.Command) -> str:
    """A message on one line, followed by the flags of the parameters that it names."""
    message = " ".join(str(problem).splitlines())
    named = set(getattr(problem, "parameters", ())) & set(re.findall(r"\w+", message))
    flags = [flag_of(option) for option in command.params if option.name in named]
    return f"{message} See {', '.join(flags)}." if flags else message


def is_quiet() -> bool:
    context = click.get_current_context(silent=True)
    return context is not None and context.params.get("quiet", False)


def spell(name: str, separators: str = "") -> str:
    """A name as it is, or as a JSON string if it could break its line or its column."""
    has_separator = any(separator in name for separator in separators)
    if name and name.isprintable() and not name.startswith('"') and not has_separator:
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


def printable(text: str) -> str:
    """The text with Python's escapes for whatever a terminal would obey and not show."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def shows_progress() -> bool:
    return sys.stderr.isatty() and not is_quiet()


def status(text: str = "") -> None:
    """Replace the progress line, which only a terminal shows."""
    if shows_progress():
        click.echo(f"\r\x1b[K{printable(text)}", err=True, nl=False)


def reading(name: str) -> Callable[..., Any] | None:
    """What makes the progress bar of a pass over some files, if one is shown."""
    if not shows_progress():
        return None
    from tqdm.auto import tqdm  # Slow to import.

    title = f"Reading {printable(os.path.basename(name)[-40:])}"
    return partial(tqdm, desc=title, unit="B", unit_scale=True, leave=False)


@contextmanager
def counting(title: str, n_rows: int) -> Iterator[Callable[[int], Any]]:
    """Gives what advances a progress bar over rows, if one is shown."""
    if not shows_progress():
        yield lambda _: None
        return
    from tqdm import tqdm  # Slow to import.

    status()
    with tqdm(desc=title, total=n_rows, unit="row", unit_scale=True, leave=False) as bar:
        yield bar.update


def print_table(rows: Sequence[Sequence[str]], err: bool = False) -> None:
    """The first row names the columns. They are aligned to the right."""
    status()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.rjust, row, widths)) for row in rows), err=err)


def _say(kind: str, message: str) -> None:
    status()
    click.echo(f"fastmoc: {kind}: {printable(message)}", err=True)


def _describe(error: Exception, command: click.Command) -> str:
    if isinstance(error, click.UsageError):
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        return " ".join(error.format_message().split()) + hint
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "Out of memory. Try train --stream, fewer labels at a time or a lower --rank."
    message = with_flags(error, command)
    if type(error).__name__ == "SvmlightError" and _TABLE_SUFFIX.search(str(error)):
        return f"{message}. If it is a table, train with --text and --label."
    if isinstance(error, ValueError | OSError | click.ClickException):
        return message
    return f"{type(error).__name__}: {message}"


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def _stop(number: int, _: Any) -> None:
    # A terminal that closes sends its signal twice, and the second would cut the tidying short.
    is_echo = number in _signals_received and signal.Signals(number).name == "SIGHUP"
    _signals_received.append(number)
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    if not is_echo:
        sys.exit(128 + number)


def unwind_on_signals() -> None:
    """Unwinding removes half-written and temporary files. What nohup ignores stays ignored."""
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)


class Command(click.Command):
    """A command that reports its own warnings and errors, and ends quietly when it is stopped."""

    def invoke(self, ctx: click.Context) -> None:
        def show(message: Any, *_: Any, **__: Any) -> None:
            _say("warning", with_flags(message, self))

        original = warnings.showwarning
        warnings.showwarning = show
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_PIPE_CLOSED)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except Exception as error:
            # DuckDB puts an error of its own in the place of what a signal raised.
            if _signals_received:
                ctx.exit(128 + _signals_received[0])
            # Numba and imports wrap an interrupt in errors.
            if isinstance(_root_cause(error), KeyboardInterrupt):
                ctx.exit(_INTERRUPTED)
            _say("error", _describe(error, self))
            ctx.exit(getattr(error, "exit_code", 1))
        finally:
            warnings.showwarning = original
            status()


def run(command: click.Command, arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default that of this process, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # Redirected output is written as a file is, and not in the code page of Windows.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors, newline="\n")
    try:
        return command.main(arguments, "fastmoc", standalone_mode=False) or 0
    except click.Abort:
        return _INTERRUPTED
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        _say("error", _describe(error, command))
        return error.exit_code
