"""Work that is too slow, too large or too likely to crash for the process that answers HTTP.

Each chore is a process of its own, which reads one JSON document and writes one.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from tunewright.errors import TunewrightError

_SECONDS = 300
_turns = threading.Semaphore(2)


def module_command(module: str, *arguments: str, **variables: str) -> dict[str, Any]:
    """Arguments of Popen that run a module of this installation, wherever the working folder is."""
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    # The idle threads of a BLAS spin, and would disturb a worker's timings on this machine.
    environment = {**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", **variables}
    return {"args": [sys.executable, "-P", "-m", module, *arguments], "env": environment, "start_new_session": True}


def run_chore(name: str, **arguments: Any) -> Any:
    request = json.dumps([name, arguments]).encode()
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
    return answer["value"]


def _workloads(path: str, dims: dict[str, int]) -> list[dict[str, Any]]:
    from tunewright.frontends import load_upload
    from tunewright.graph import extract_tasks
    from tunewright.ir import program_to_json

    return [
        {
            "program": program_to_json(task.workload.program),
            "name": task.workload.name[:1024],
            "weight": task.weight,
            "layers": [layer[:1024] for layer in task.layers[:10_000]],
        }
        for task in extract_tasks(load_upload(Path(path), dims))
    ]


def _code(program: Any, trace: Any, target: Any, form: str) -> str:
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
    try:
        answer = {"value": _workloads(**arguments) if name == "workloads" else _code(**arguments)}
    except TunewrightError as error:
        answer = {"error": str(error)}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    _main()
