"""The rule that gives contractions of 8-bit integers the target's dot-product instructions."""

from __future__ import annotations

from tunewright.rules.access import free_loops, handles, inline_padding
from tunewright.rules.rule import Rule
from tunewright.scheduler import BlockRef, Schedule
from tunewright.scheduler.tensorize import byte_product, can_group, narrow_factors
from tunewright.target import Target


class Tensorize(Rule):
    """Groups four bytes to a word where the target multiplies those, and otherwise two widened to 16 bits.

    Widening is what keeps AVX2 exact: its instruction for bytes saturates.
    """

    def apply(self, schedule: Schedule, block: BlockRef, target: Target) -> None:
        found = schedule.block(block)
        if not (factors := narrow_factors(found.stage)) or not schedule.is_alone(block):
            return
        is_bytes = byte_product(factors) in target.dot_products
        if not is_bytes and "dot_int16" not in target.dot_products:
            return
        group = 4 if is_bytes else 2
        free = {loop.var: loop for loop in free_loops(schedule, block)}
        axes = {
            number: free[var]
            for number, axis in enumerate(found.stage.reduce)
            if (var := found.axis_values[axis].as_var) in free and var and can_group(factors, axis)
        }
        # The least padding first, and among equals the innermost. -1 leaves the block as it is.
        ranked = sorted(axes, key=lambda number: (-axes[number].extent % group / axes[number].extent, -number))
        if not axes or (choice := schedule.sample_categorical(f"{block}.dot_axis", [*ranked, -1])) < 0:
            return
        for words in schedule.tensorize(handles(schedule, block, [axes[choice]])[0], group):
            inline_padding(schedule, words)
