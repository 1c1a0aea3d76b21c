"""All of a model's weights in one array, packed as its kernels read them and in the order in which they do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tunewright.codegen import Kernel
from tunewright.ir import Array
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
    operands: Sequence[Sequence[str]],
    unpacked: Sequence[str],
) -> Weights:
    """One allocation gets huge pages where many would not, and is what a package writes to its file."""
    pieces: list[tuple[int, Array]] = []
    size = HEADER_BYTES

    def place(array: Array) -> int:
        nonlocal size
        pieces.append((size, array))
        size += aligned_size(array.nbytes)
        return pieces[-1][0]

    # A layer that runs again with the same weights, as in an unrolled loop, shares them.
    shared: dict[tuple[str, ...], list[int]] = {}
    packed = []
    for kernel, values in zip(kernels, operands, strict=True):
        key = (kernel.symbol, *values)
        if key not in shared:
            shared[key] = list(map(place, kernel.prepare([constants[value] for value in values])))
        packed.append(shared[key])
    offsets = {value: place(constants[value]) for value in dict.fromkeys(unpacked)}

    whole = aligned_empty((size,), np.uint8)
    whole[:HEADER_BYTES] = 0
    # Pages are committed as they are filled, and each piece is let go once it is copied.
    while pieces:
        start, array = pieces.pop()
        np.ndarray(array.shape, array.dtype.name, whole, start)[...] = array
        whole[start + array.nbytes : start + aligned_size(array.nbytes)] = 0
    return Weights(whole, packed, offsets)
