"""What a schedule rule is."""

from __future__ import annotations

import abc

from tunewright.scheduler import BlockRef, Schedule
from tunewright.target import Target


class Rule(abc.ABC):
    """Transforms the blocks that match a pattern, and samples whatever it cannot know to be best.

    A rule is offered every block, consumers first, and returns at once from those it has no use for.
    It must depend on nothing but its arguments, so that equal decisions give equal schedules.
    """

    @abc.abstractmethod
    def apply(self, schedule: Schedule, block: BlockRef, target: Target) -> None: ...
