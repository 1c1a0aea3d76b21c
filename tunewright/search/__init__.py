"""Choosing which schedules of one workload to measure next."""

from tunewright.search.search import Search
from tunewright.search.space import Point, Space

__all__ = ["Point", "Search", "Space"]
