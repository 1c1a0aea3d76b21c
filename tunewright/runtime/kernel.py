"""Calling one compiled kernel with NumPy arrays."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence

import numpy as np

from tunewright.ir import Array
from tunewright.runtime.arrays import aligned_empty
from tunewright.runtime.loader import current_runtime


class LoadedKernel:
    """Arrays come in the kernel's order: inputs, outputs, packed constants. Their sizes are not checked."""

    def __init__(self, code: bytes, symbol: str, scratch_bytes: int) -> None:
        runtime = current_runtime()
        self._call = runtime.call
        self._library = runtime.load([code], [symbol])
        self._function = self._library[symbol]
        self.scratch = aligned_empty((scratch_bytes,), np.uint8)

    def __call__(self, *arrays: Array) -> int:
        """The kernel's status. This uses `scratch`, so it is for one caller at a time."""
        return self.call_with(self.scratch, *arrays)

    def call_with(self, scratch: Array, *arrays: Array) -> int:
        _require_arrays([scratch, *arrays])
        return self._call(self._function, scratch, *arrays)

    def time(self, arrays: Sequence[Array], calls: int) -> float:
        """The seconds that `calls` calls take, back to back."""
        _require_arrays(arrays)
        call, arguments = self._call, (self._function, self.scratch, *arrays)
        start = time.perf_counter()
        for _ in itertools.repeat(None, calls):
            call(*arguments)
        return time.perf_counter() - start


def load_kernel(code: bytes, symbol: str, scratch_bytes: int) -> LoadedKernel:
    """Load object code, after `start_runtime`. It is unloaded when the result is dropped."""
    return LoadedKernel(code, symbol, scratch_bytes)


def _require_arrays(arrays: Sequence[Array]) -> None:
    for array in arrays:
        if not isinstance(array, np.ndarray) or not array.flags.c_contiguous:
            raise TypeError("A kernel takes C-contiguous NumPy arrays only.")
