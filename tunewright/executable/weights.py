"""All of a model's weights in one array, packed as its kernels read them and in the order in which they do."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tunewright.codegen import Kernel
from tunewright.ir import Array, Buffer
from tunewright.ir.dtypes import ITEM_BYTES
from tunewright.runtime import ALIGNMENT, aligned_empty, aligned_size

# Left free at the start, for a package to say which code these weights were packed for.
HEADER_BYTES = ALIGNMENT


@dataclass(frozen=True)
class Weights:
    """`packed` has the offsets of each call's arrays, and `unpacked` those of constants that are read as they are."""

    bytes: Array
    packed: list[list[int]]
    unpacked: dict[str, int]


def pack_weights(
    constants: Mapping[str, Array],
    kernels: Sequence[Kernel],
    operands: Sequence[tuple[str, ...]],
    unpacked: Sequence[str],
) -> Weights:
    """One allocation gets huge pages where many would not, and is what a package writes to its file."""
    sizes = {0: HEADER_BYTES}
    end = HEADER_BYTES

    def reserve(size: int) -> int:
        nonlocal end
        start, end = end, end + aligned_size(max(size, 1))
        sizes[start] = size
        return start

    # A layer that runs again with the same weights, as in an unrolled loop, shares them.
    calls = list(zip(kernels, operands, strict=True))
    starts = {
        (kernel, values): [reserve(_packed_bytes(kernel, buffer)) for buffer in kernel.packed]
        for kernel, values in dict.fromkeys(calls)
    }
    plain = {value: reserve(constants[value].nbytes) for value in dict.fromkeys(unpacked)}
    whole = aligned_empty((end,), np.uint8)

    def store(start: int, array: Array) -> None:
        assert array.nbytes == sizes[start]
        np.ndarray(array.shape, array.dtype.name, whole, start)[...] = array
        whole[start + array.nbytes : start + aligned_size(max(array.nbytes, 1))] = 0

    store(0, np.zeros(HEADER_BYTES, np.uint8))
    # One layer at a time, so that no second packed copy of the whole model ever exists.
    for (kernel, values), offsets in starts.items():
        for start, array in zip(offsets, kernel.prepare([constants[value] for value in values]), strict=True):
            store(start, array)
    for value, start in plain.items():
        store(start, constants[value])
    return Weights(whole, [starts[call] for call in calls], plain)


def _packed_bytes(kernel: Kernel, buffer: Buffer) -> int:
    layout = kernel.program.layouts.get(buffer)
    return math.prod(layout.shape(buffer.shape) if layout else buffer.shape) * ITEM_BYTES[buffer.dtype]
