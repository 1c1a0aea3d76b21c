"""A bound on the work that a stored program or trace may cause.

A short document can ask for exponential work in many ways, so the work itself is counted: building
indices, bounding them, and walking expressions and loops. A step takes a microsecond or two.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from tunewright.errors import TunewrightError

_steps_left: ContextVar[list[int] | None] = ContextVar("steps_left", default=None)


class _ExhaustedError(Exception):
    pass


def spend(steps: int) -> None:
    if left := _steps_left.get():
        left[0] -= steps
        if left[0] < 0:
            raise _ExhaustedError


@contextlib.contextmanager
def limited_effort(steps: int, refusal: TunewrightError) -> Iterator[None]:
    """Raise `refusal` if the work inside takes more than `steps`, or nests deeper than Python can."""
    token = _steps_left.set([steps])
    try:
        yield
    except (_ExhaustedError, RecursionError):
        raise refusal from None
    finally:
        _steps_left.reset(token)
