"""One child process, as its parent sees it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
from multiprocessing.connection import Connection
from typing import Any

from tunewright.errors import TunewrightError
from tunewright.measure.messages import READY, Failure, Request
from tunewright.processes import module_command
from tunewright.target import Target

# What `receive` gives for a message that is not yet the answer.
NOT_YET = object()


class Child:
    """Answers one request at a time."""

    def __init__(self, target: Target) -> None:
        try:
            self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the child)
        except OSError:
            raise TunewrightError("No temporary folder can be written. Free some space, or set TMPDIR.") from None
        ours, theirs = socket.socketpair()
        arguments = [str(theirs.fileno()), str(os.getpid()), json.dumps(target.to_json())]
        with theirs:
            self._process = subprocess.Popen(
                **module_command("tunewright.measure.child", *arguments, OMP_NUM_THREADS="1"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
            )
        self.connection = Connection(ours.detach())
        self.is_busy = False
        self.requests = 0
        self._has_started = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, request: Request) -> None:
        self.is_busy = True
        self.requests += 1
        # If the child has died, `receive` says how.
        with contextlib.suppress(OSError):
            self.connection.send(request)

    def receive(self) -> Any:
        try:
            answer = self.connection.recv()
        except (EOFError, OSError):
            answer = self._cause_of_death()
        if answer == READY:
            self._has_started = True
            return NOT_YET
        self.is_busy = False
        return answer

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.connection.close()
        self._errors.close()

    def _cause_of_death(self) -> Failure:
        code = self._process.wait()
        self._errors.seek(max(0, os.fstat(self._errors.fileno()).st_size - 400))
        last_words = self._errors.read().decode(errors="replace").strip()
        if not self._has_started and code >= 0:
            raise RuntimeError(f"The measuring process could not start: {last_words}")
        if code == -signal.SIGALRM:
            return Failure("timeout", "It did not finish within its time limit.")
        how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        return Failure("crash", f"The measuring process {how}. {last_words}".strip())
