"""An XGBoost model that ranks a workload's schedules, and learns from every workload of a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tunewright.ir import Array

if TYPE_CHECKING:
    import xgboost

# With fewer, the rules' own order of choices is a better guide.
FEWEST_SAMPLES = 16
_MOST_SAMPLES = 1500
# Training again each time the data has grown by this factor keeps its share of the time constant.
_GROWTH = 1.15
_ROUNDS = 30
_PARAMETERS = {
    "objective": "reg:squarederror",
    "tree_method": "exact",
    "max_depth": 5,
    "eta": 0.25,
    "min_child_weight": 0.5,
    "colsample_bytree": 0.7,
    # More threads would spin afterwards, while kernels are timed.
    "nthread": 1,
    "verbosity": 0,
}

# A schedule's features, and its latency. That of a failure is None.
Sample = tuple[Array, float | None]


class CostModel:
    """Predicts speed as a share of the best that is known for the workload, so higher is faster."""

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed % 2**31
        self._samples: dict[str, Sequence[Sample]] = {}
        self._booster: xgboost.Booster | None = None
        self._trained_on = 0

    def update(self, workload: str, samples: Sequence[Sample]) -> None:
        """Replace what is known of one workload. Training waits until a prediction is wanted."""
        self._samples[workload] = samples

    @property
    def is_ready(self) -> bool:
        return self._count() >= FEWEST_SAMPLES

    def predict(self, features: Sequence[Array]) -> list[float]:
        """A score for each schedule. They are all equal while there is nothing to learn from."""
        if self._count() > self._trained_on * _GROWTH:
            self._train()
        if self._booster is None or not features:
            return [0.0] * len(features)
        return [float(score) for score in self._booster.inplace_predict(np.stack(features))]

    def _count(self) -> int:
        return sum(map(len, self._informative().values()))

    def _informative(self) -> Mapping[str, Sequence[Sample]]:
        """A workload teaches nothing about order until it has two samples, and one that ran."""
        return {
            workload: samples
            for workload, samples in self._samples.items()
            if len(samples) > 1 and any(latency is not None for _, latency in samples)
        }

    def _train(self) -> None:
        import xgboost

        rows: list[Array] = []
        speeds: list[float] = []
        for samples in self._informative().values():
            # The offset keeps a timing of zero from making every other speed zero, or itself infinite.
            best = min(latency for _, latency in samples if latency is not None) + 1e-3
            rows += [features for features, _ in samples]
            speeds += [0.0 if latency is None else best / (latency + 1e-3) for _, latency in samples]
        self._trained_on = len(rows)
        kept = np.random.default_rng(self._seed).permutation(len(rows))[:_MOST_SAMPLES]
        labels = np.array(speeds, np.float32)[kept]
        # The order among the fast schedules matters; that among the slow does not.
        data = xgboost.DMatrix(np.stack(rows)[kept], labels, weight=0.2 + labels, nthread=1)
        self._booster = xgboost.train({**_PARAMETERS, "seed": self._seed}, data, _ROUNDS)
