"""Frozen values that cross processes: what to tune, what to try, and what came of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tunewright.ir import Program, workload_key
from tunewright.scheduler import Trace

# Raise this when a trace compiles to code of another speed, so that timings are not mixed.
CODEGEN_VERSION = 1

Status = Literal["ok", "build_error", "crash", "timeout", "wrong_result"]


@dataclass(frozen=True, eq=False)
class Workload:
    """An unscheduled program. `name` is for people, such as `matmul 128x128x128`, and is not in the key."""

    program: Program
    name: str

    @cached_property
    def key(self) -> str:
        return workload_key(self.program)


@dataclass(frozen=True)
class Task:
    """A workload that a model runs `weight` times a call, as the layers named in `layers`."""

    workload: Workload
    weight: float = 1
    layers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Candidate:
    """A schedule to try. `predicted` is the cost model's score before the trial; higher is faster."""

    trace: Trace
    is_default: bool = False
    predicted: float | None = None


@dataclass(frozen=True)
class Measurement:
    """Only an `ok` measurement has a latency, and only a failed one has a message."""

    status: Status
    latency_us: float | None = None
    message: str = ""
    # The timings' relative spread, as a sign of a noisy machine.
    noise: float = 0.0
    # Timed again, interleaved with its rivals, so that it may become the best.
    confirmed: bool = False
    build_seconds: float = 0.0
    run_seconds: float = 0.0


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    measurement: Measurement
