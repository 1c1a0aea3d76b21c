"""Auto-tuning for tensor programs on CPUs."""

__version__ = "0.1.0"
