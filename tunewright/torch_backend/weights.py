"""Keeping a compiled model for each set of weights, and noticing when they change."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence

import numpy as np
import torch

from tunewright.executable import Executable

# Elements of each weight that are compared in every call.
_SAMPLES = 8
_SAME_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Snapshot:
    """PyTorch counts the writes to a tensor, but not those through `.data` or NumPy. A sample catches most of them."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self.counted = [not weight.is_inference() for weight in weights]
        self.samples = list(map(_sample, weights))
        self.state = self.state_of(weights)

    def state_of(self, weights: Sequence[torch.Tensor]) -> list[tuple[int, int, bytes]]:
        return [
            (weight.data_ptr(), weight._version if is_counted else 0, sample.tobytes())
            for weight, is_counted, sample in zip(weights, self.counted, self.samples, strict=True)
        ]

    def holds(self, weights: Sequence[torch.Tensor]) -> bool:
        return self.state_of(weights) == self.state


def _sample(weight: torch.Tensor) -> np.ndarray:
    """A view of evenly spaced elements. It keeps the memory alive, so a new weight cannot get the same address."""
    bits = weight.detach().view(_SAME_SIZE.get(weight.element_size(), weight.dtype))
    span = 1 + sum((size - 1) * stride for size, stride in zip(bits.shape, bits.stride(), strict=True))
    count = min(bits.numel(), _SAMPLES)
    sample: np.ndarray = bits.as_strided((count,), ((span - 1) // max(count - 1, 1) if count else 1,)).numpy()
    return sample


class PackedModels:
    """Dynamo shares a graph among modules of one class, so one graph may see many sets of weights in turn."""

    def __init__(self, compile: Callable[[Sequence[torch.Tensor]], Executable]) -> None:
        self.compile = compile
        self.entries: dict[tuple[int, ...], tuple[_Snapshot, Executable, list[weakref.ref[torch.Tensor]]]] = {}
        self.lock = threading.Lock()

    def get(self, weights: Sequence[torch.Tensor]) -> Executable:
        key = tuple(map(id, weights))
        with self.lock:
            if key not in self.entries or not self.entries[key][0].holds(weights):
                self.entries.pop(key, None)  # before its successor takes as much memory again
                watchers = [weakref.ref(weight, lambda gone: self.entries.pop(key, None)) for weight in weights]
                self.entries[key] = _Snapshot(weights), self.compile(weights), watchers
            return self.entries[key][1]
