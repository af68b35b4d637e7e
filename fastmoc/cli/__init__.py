"""The `fastmoc` command. Only the command that runs imports NumPy, Numba or scikit-learn."""

import atexit
import gc
import sys
from typing import NoReturn

from fastmoc.cli.commands import fastmoc
from fastmoc.cli.console import run, unwind_on_signals


def main() -> NoReturn:
    """Run the command line, and exit with its status."""
    # Collecting garbage during imports, and again at exit, takes a fifth of a short run.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    unwind_on_signals()
    sys.exit(run(fastmoc))
