"""Checking and timing a whole model: default schedules, tuned ones, and a peer."""

from tunewright.executable.bench.comparison import TOLERANCE, Comparison, Result, compare_systems

__all__ = ["TOLERANCE", "Comparison", "Result", "compare_systems"]
