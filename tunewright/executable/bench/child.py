"""The process that holds one system of a comparison, and answers `systems.Hosted`."""

from __future__ import annotations

import contextlib
import sys
from multiprocessing.connection import Connection

from tunewright.errors import TunewrightError
from tunewright.processes import end_with_parent


def _serve(connection: Connection) -> None:
    try:
        system = connection.recv()()
        while True:
            function, arguments = connection.recv()
            connection.send(function(system, *arguments))
    except TunewrightError as error:
        connection.send(error)
        while True:
            connection.recv()


if __name__ == "__main__":
    end_with_parent(int(sys.argv[2]))
    with Connection(int(sys.argv[1])) as parent, contextlib.suppress(EOFError, OSError):
        _serve(parent)
