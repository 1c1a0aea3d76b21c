"""Work that is too slow, too large or too likely to crash for the process that answers HTTP.

Each chore is a process of its own, which reads one JSON document and writes one.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tunewright.errors import TunewrightError
from tunewright.processes import module_command

Answer = TypeVar("Answer")

_SECONDS = 300
_turns = threading.Semaphore(2)


def run_chore(chore: Callable[..., Answer], **arguments: Any) -> Answer:
    """Call one of the functions below in a new process."""
    request = json.dumps([chore.__name__, arguments]).encode()
    try:
        with _turns:
            done = subprocess.run(**module_command(__name__), input=request, stdout=subprocess.PIPE, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise TunewrightError(f"The server gave up on this after {_SECONDS} seconds.") from None
    if done.returncode:
        raise TunewrightError(f"The process that worked on this ended with status {done.returncode}.")
    answer = json.loads(done.stdout)
    if "error" in answer:
        raise TunewrightError(answer["error"])
    value: Answer = answer["value"]
    return value


def read_workloads(path: str, dims: dict[str, int]) -> list[dict[str, Any]]:
    from tunewright.frontends import load_upload
    from tunewright.graph import extract_tasks
    from tunewright.protocol.jobs import workload_fields

    return list(map(workload_fields, extract_tasks(load_upload(Path(path), dims))))


def write_code(program: Any, trace: Any, target: Any, form: str) -> str:
    from tunewright.codegen import assembly, generate
    from tunewright.ir import program_from_json
    from tunewright.scheduler import Trace, replay
    from tunewright.target import Target

    machine = Target.from_json(target)
    text = generate(replay(program_from_json(program), Trace.from_json(trace)).program, machine).text
    return text if form == "llvm" else assembly(text, machine)


def _main() -> None:
    name, arguments = json.load(sys.stdin)
    os.nice(5)
    chores: dict[str, Callable[..., Any]] = {chore.__name__: chore for chore in (read_workloads, write_code)}
    try:
        answer = {"value": chores[name](**arguments)}
    except TunewrightError as error:
        answer = {"error": str(error)}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    _main()
