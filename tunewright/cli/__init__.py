"""The `tunewright` command. Exit status: 0; 2 for bad usage or input; 1 for anything else."""

from __future__ import annotations

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tunewright import __version__
from tunewright.cli import bench, compile, db, export, inspect, jobs, operators, serve, show, token, tune, worker
from tunewright.cli.output import printable
from tunewright.errors import TunewrightError

_INTERRUPTED = 130
# The extra that brings each package which the base install lacks.
_EXTRAS = {
    **dict.fromkeys(("alembic", "flatbuffers", "onnx", "sqlalchemy", "xgboost"), "tune"),
    **dict.fromkeys(("fastapi", "fastapi_offline", "prometheus_client", "starlette", "uvicorn"), "server"),
    "psycopg": "postgres",
    "onnxruntime": "bench",
}

app = typer.Typer(
    name="tunewright",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tunewright {__version__}")
        raise typer.Exit


@app.callback()
def _tunewright(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tune tensor programs and ONNX models for this CPU, and compile them to native code.

    \b
    Example:
      tunewright tune matmul:m=512,n=512,k=512 --seconds 10
    """


for _command in (tune, inspect, show, bench, compile, export, operators, serve, worker):
    app.command(_command.__name__.rpartition(".")[2])(_command.command)
for _group in (jobs, db, token):
    app.add_typer(_group.app, name=_group.__name__.rpartition(".")[2])


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    for stream in (sys.stdout, sys.stderr):
        # A layer's name may not fit the terminal's encoding.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Collecting the objects of large libraries on the way out takes a part of a second, to no end.
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="tunewright")
    except TunewrightError as error:
        _refuse(str(error))
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        _refuse(f"This needs {error.name}. Install it with: pip install 'tunewright[{_EXTRAS[error.name]}]'")
    except SystemExit as ending:
        sys.exit(1 if ending.code == _INTERRUPTED else ending.code)


def _refuse(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(2)
