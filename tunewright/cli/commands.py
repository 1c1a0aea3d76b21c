"""The tree of commands. Each imports what it needs when it runs, so that help comes at once."""

from __future__ import annotations

from typing import Annotated

import typer

from tunewright import __version__
from tunewright.cli import bench, compile, db, export, inspect, jobs, operators, serve, show, token, tune, worker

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
