"""Checks on a finished candidate, which spare the trial of one that cannot win."""

from __future__ import annotations

import math

from tunewright.errors import ScheduleError
from tunewright.ir.program import Program
from tunewright.rules.access import instructions, trips
from tunewright.target import Target

MAX_INSTRUCTIONS = 8000
MAX_REPEATED_WORK = 4
# Less work than this is quick however often it is repeated.
NEGLIGIBLE_WORK = 1 << 16


def limit_code_size(program: Program, target: Target) -> None:
    total = 0
    for block, loops in program.walk():
        lanes = target.lanes(block.stage.item_bytes)
        copies = math.prod(
            -(-loop.extent // lanes) if loop.kind == "vectorized" else loop.extent
            for loop in loops
            if loop.kind in ("vectorized", "unrolled")
        )
        total += copies * instructions(block.stage)
    if total > MAX_INSTRUCTIONS:
        raise ScheduleError(f"The candidate unrolls to about {total} instructions, which is slow to build and to run.")


def limit_repeated_work(program: Program, target: Target) -> None:
    needed = sum(block.stage.iterations * instructions(block.stage) for block in program.blocks)
    done = sum(trips(loops) * instructions(block.stage) for block, loops in program.walk())
    if done > MAX_REPEATED_WORK * needed + NEGLIGIBLE_WORK:
        raise ScheduleError(f"The candidate does {done / max(needed, 1):.0f} times the work that is needed.")


POSTPROCESSORS = (limit_code_size, limit_repeated_work)
