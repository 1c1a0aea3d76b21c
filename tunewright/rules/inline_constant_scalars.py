"""The rule that turns constant scalars into literals."""

from __future__ import annotations

from tunewright.rules.rule import Rule
from tunewright.scheduler import BlockRef, Schedule
from tunewright.target import Target


class InlineConstantScalars(Rule):
    """Inlines a block that reads nothing and writes one rank-0 buffer, unless that buffer is an output.

    Left as a block, the scalar would be a second producer of whatever uses it.
    """

    def apply(self, schedule: Schedule, block: BlockRef, target: Target) -> None:
        stage = schedule.block(block).stage
        is_constant_scalar = not stage.reads and not stage.axes
        if is_constant_scalar and not schedule.is_output(block) and schedule.is_alone(block):
            schedule.compute_inline(block)
