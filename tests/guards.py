"""Memory in which an access beside a buffer traps.

An array seldom fills its pages, so it can touch the guard on one side only. Kernels are run once for each side.
"""

import contextlib
import ctypes
import dataclasses
import mmap
from unittest import mock

import numpy as np

from tunewright.codegen import emit

SIDES = ("start", "end")
POISON = 0xFF  # NaN as a float, and no valid bool
GUARD_BYTES = 1 << 18
SLOT_BYTES = 1 << 24

_libc = ctypes.CDLL(None)


def _protect(memory, protection):
    assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size), protection) == 0


def _forbidden(size):
    memory = np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), np.uint8)
    _protect(memory, 0)
    return memory


def _open(memory, start, stop):
    """The pages that hold these bytes, made writable and filled with poison."""
    pages = memory[start - start % mmap.PAGESIZE : stop + -stop % mmap.PAGESIZE]
    _protect(pages, mmap.PROT_READ | mmap.PROT_WRITE)
    pages[:] = POISON
    return pages


def guarded(size, side, values=None):
    """Bytes of poison, or a copy of the array `values` that cannot be written."""
    memory = _forbidden(2 * GUARD_BYTES + size + -size % mmap.PAGESIZE)
    start = GUARD_BYTES + (-size % mmap.PAGESIZE if side == "end" else 0)
    pages = _open(memory, start, start + size)
    # An empty slice would point to where its array starts, so the offset is given outright.
    array = np.ndarray(size, np.uint8, memory, start)
    if values is not None:
        array[:] = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        _protect(pages, mmap.PROT_READ)
    return array


class Slots:
    """Guards for a kernel's own temporaries, which otherwise lie side by side on the stack and in its scratch.

    Code that is generated inside `spread()` gives each temporary a slot of the scratch, mostly forbidden.
    """

    def __init__(self, side):
        self.side, self.largest = side, 0

    @contextlib.contextmanager
    def spread(self):
        allocate = emit._Writer.allocate

        def allocate_in_slots(writer, statement):
            moved = () if statement.in_registers else statement.buffers
            for buffer in moved:
                offset = writer.scratch_used + self._offset(buffer.nbytes)
                writer.addresses.pointers[buffer] = writer.out.pure(f"getelementptr i8, ptr %scratch, i64 {offset}", 0)
                writer.scratch_used += SLOT_BYTES
                self.largest = max(self.largest, buffer.nbytes)
            allocate(writer, dataclasses.replace(statement, buffers=statement.buffers[len(moved) :]))
            for buffer in moved:
                del writer.addresses.pointers[buffer]
                writer.scratch_used -= SLOT_BYTES

        # Accumulators are small, and must stay on the stack so that the slots follow one another evenly.
        with (
            mock.patch.object(emit._Writer, "allocate", allocate_in_slots),
            mock.patch.object(emit, "MAX_STACK_BYTES", 1 << 22),
        ):
            yield

    def _offset(self, size):
        assert size <= SLOT_BYTES - 2 * GUARD_BYTES
        return GUARD_BYTES if self.side == "start" else SLOT_BYTES - GUARD_BYTES - size

    def scratch(self, size):
        memory, offset = _forbidden(size or mmap.PAGESIZE), self._offset(self.largest)
        for slot in range(0, size, SLOT_BYTES):
            _open(memory, slot + offset, slot + offset + self.largest)
        return memory


def call_guarded(kernel, read, written, packed, slots=None):
    """(the status, the bytes of each output) of a loaded kernel. `written` are the outputs' sizes."""
    results = []
    for side in SIDES:
        before, after = ([guarded(array.nbytes, side, array) for array in arrays] for arrays in (read, packed))
        outputs = [guarded(size, side) for size in written]
        scratch = slots.scratch(kernel.scratch.size) if slots else guarded(kernel.scratch.size, side)
        results.append((kernel.call_with(scratch, *before, *outputs, *after), outputs))
    (status, outputs), (other_status, others) = results
    assert status == other_status and all(map(np.array_equal, outputs, others)), "two calls gave different results"
    return status, outputs
