"""The rule that leaves the others the fewest and longest axes to work with."""

from __future__ import annotations

import contextlib

from tunewright.errors import ScheduleError
from tunewright.rules.rule import Rule
from tunewright.scheduler import BlockRef, Schedule
from tunewright.target import Target


class MergeAxes(Rule):
    """Turns a 1x1 convolution into a matmul, and an elementwise block over 7x7 maps into one long loop."""

    def apply(self, schedule: Schedule, block: BlockRef, target: Target) -> None:
        # Merging makes all loops anew, which would undo what an earlier rule has arranged.
        is_plain = all(step.primitive in ("compute_inline", "merge_axes") for step in schedule.steps)
        if is_plain and block == schedule.blocks()[-1]:
            with contextlib.suppress(ScheduleError):
                schedule.merge_axes()
