"""The `tunewright` command. Exit status: 0; 2 for bad usage or input; 1 for anything else.

This module imports next to nothing, because a Ctrl-C that comes before `main` prints a traceback.
"""

import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    try:
        from tunewright.cli.running import run

        run(sys.argv[1:] if arguments is None else arguments)
    except BaseException as error:
        if _follows_ctrl_c(error):
            sys.exit(1)
        raise


def _follows_ctrl_c(error: BaseException | None) -> bool:
    """A library that is interrupted while it is imported may raise an error of its own."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None
