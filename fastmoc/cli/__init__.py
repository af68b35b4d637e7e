"""The `fastmoc` command. Only the command that runs imports NumPy, Numba or scikit-learn."""

import signal
import sys
from typing import NoReturn

from fastmoc.cli.commands import fastmoc
from fastmoc.cli.console import run


def main() -> NoReturn:
    """Run the command line, and exit with its status."""
    # Unwinding removes a half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(run(fastmoc, sys.argv[1:]))
