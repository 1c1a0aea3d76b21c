"""Making a schedule again from its trace, within a bound on the work."""

from __future__ import annotations

from tunewright.errors import ScheduleError
from tunewright.ir.effort import limited_effort
from tunewright.ir.program import Program
from tunewright.scheduler.recording import PRIMITIVES
from tunewright.scheduler.schedule import Schedule
from tunewright.scheduler.trace import Trace

MAX_SCHEDULING_EFFORT = 5_000_000


def scheduling_effort(program: Program) -> int:
    """The steps that one schedule may take. Most kernels need 2,000, and Winograd's method 70,000."""
    return min(MAX_SCHEDULING_EFFORT, 500_000 + sum(20_000 + 50 * len(block.stage.nodes) for block in program.blocks))


def replay(program: Program, trace: Trace) -> Schedule:
    """The schedule that a trace records. Any step that does not fit exactly is an error."""
    refusal = ScheduleError("The trace takes too long to replay. Use fewer steps, or inline and fuse less.")
    with limited_effort(scheduling_effort(program), refusal):
        return _replay(program, trace)


def _replay(program: Program, trace: Trace) -> Schedule:
    schedule = Schedule(program)
    for number, step in enumerate(trace.steps, 1):
        try:
            if step.primitive not in PRIMITIVES:
                raise ScheduleError(f"there is no such primitive. Choices: {', '.join(PRIMITIVES)}.")
            PRIMITIVES[step.primitive](schedule, **step.arguments)
            if schedule.steps[-1].results != step.results:
                raise ScheduleError(f"here it gives {', '.join(schedule.steps[-1].results) or 'nothing'}.")
        except ScheduleError as error:
            raise ScheduleError(f"Step {number} of the trace, {step}, does not fit this program: {error}") from None
    for name, value in trace.decisions.items():
        schedule.sample_categorical(name, [value])
    return schedule
