"""`tunewright worker`"""

from __future__ import annotations

from typing import Annotated

import typer

from tunewright.cli.options import Threads, TokenFile, token_from


def command(
    server: Annotated[str, typer.Option(metavar="URL", help="The server to work for.", show_default=False)],
    threads: Threads = None,
    name: Annotated[str | None, typer.Option(help="What to list it as.", show_default="the host name")] = None,
    token_file: TokenFile = None,
    supervised: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
) -> None:
    """Measure candidates on this machine for a server, until SIGTERM or Ctrl-C.

    \b
    Example:
      tunewright worker --server http://127.0.0.1:8000 --threads 2
    """
    from tunewright.daemons import start_logging, stop_request

    stop = stop_request(supervised=supervised)
    start_logging()
    from tunewright.worker import run_worker

    run_worker(server, token_from(token_file), threads, name, stop)
