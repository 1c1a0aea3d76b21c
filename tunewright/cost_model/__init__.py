"""Ranking schedules without running them."""

from tunewright.cost_model.features import FEATURE_NAMES, extract_features
from tunewright.cost_model.model import FEWEST_SAMPLES, CostModel

__all__ = ["FEATURE_NAMES", "FEWEST_SAMPLES", "CostModel", "extract_features"]
