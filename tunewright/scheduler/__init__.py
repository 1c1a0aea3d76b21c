"""Schedules: the primitives that transform a program's loops, and the traces that record them."""

from tunewright.scheduler.trace import Choice, Decision, Step, Trace

__all__ = ["Choice", "Decision", "Step", "Trace"]
