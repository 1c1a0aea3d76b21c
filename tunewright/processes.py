"""Child processes that run a module of this installation, and do not outlive their parent."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import Any

# The idle threads of a BLAS spin, and would take cores from a kernel that is being timed.
_QUIET_BLAS = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def module_command(module: str, *arguments: str, **variables: str) -> dict[str, Any]:
    """Arguments of Popen that run a module, wherever the working folder is.

    It is a new interpreter, since `multiprocessing` would run the user's script again, and forking is
    unsafe beside threads. It has a session of its own, so a terminal's Ctrl-C reaches the parent alone.
    """
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    environment = {**os.environ, "PYTHONPATH": path, **_QUIET_BLAS, **variables}
    return {"args": [sys.executable, "-P", "-m", module, *arguments], "env": environment, "start_new_session": True}


def end_with_parent(parent: int) -> None:
    """For a child to call. A closed socket would go unnoticed while a kernel runs."""

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
