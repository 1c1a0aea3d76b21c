"""Running a scheduled program so that a stray or missing write shows."""

import ctypes
import mmap

import numpy as np

from tunewright.codegen import compile_object, generate
from tunewright.ir import evaluate
from tunewright.runtime import load_kernel, start_runtime
from tunewright.target import Target

HOST = Target.host(2)
GUARD_BYTES = 256
POISON = 0xFF  # NaN as a float, and no valid bool

_libc = ctypes.CDLL(None)


class Guarded:
    """An array between poison and a page that traps. A stray access brings in NaN, is found, or faults."""

    def __init__(self, shape, dtype, values=None):
        size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
        end = -(-(GUARD_BYTES + size) // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + end), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        memory[:end] = POISON
        self.poison = memory[: end - size]
        self.array = memory[end - size : end].view(dtype).reshape(shape)
        if values is not None:
            self.array[...] = values

    def is_intact(self):
        return (self.poison == POISON).all()


def sample_inputs(program, seed=0):
    """Small multiples of 1/4, so that sums and products are exact in any order. Integers suit as indices."""
    rng = np.random.default_rng(seed)

    def sample(buffer):
        if buffer.dtype.startswith("float"):
            return rng.integers(-8, 9, buffer.shape) / 4
        return rng.integers(0, 2 if buffer.dtype in ("bool", "int64") else 5, buffer.shape)

    return [np.asarray(sample(buffer)).astype(buffer.dtype) for buffer in program.inputs]


def run_with_status(program, inputs, target=HOST):
    start_runtime(compile_object)
    kernel = generate(program, target)
    loaded = load_kernel(compile_object(kernel.text, target), kernel.symbol, kernel.scratch_bytes)
    given = list(zip(program.inputs, inputs, strict=True))
    variables = [array for buffer, array in given if buffer not in program.constants]
    packed = kernel.prepare([array for buffer, array in given if buffer in program.constants])
    variables, packed = ([Guarded(a.shape, a.dtype, a) for a in arrays] for arrays in (variables, packed))
    outputs = [Guarded(buffer.shape, buffer.dtype) for buffer in program.outputs]
    scratch = Guarded((kernel.scratch_bytes,), np.uint8)
    status = loaded.call_with(scratch.array, *(each.array for each in [*variables, *outputs, *packed]))
    assert all(each.is_intact() for each in [*variables, *outputs, *packed, scratch]), "wrote outside a buffer"
    return status, [each.array for each in outputs]


def run(program, inputs, target=HOST):
    status, outputs = run_with_status(program, inputs, target)
    assert status == 0
    return outputs


def assert_same_results(program, schedule, target=HOST, inputs=None):
    """The schedule's machine code agrees with the unscheduled program in NumPy."""
    inputs = sample_inputs(program) if inputs is None else inputs
    for got, expected in zip(run(schedule.program, inputs, target), evaluate(program, inputs), strict=True):
        message = f"\n{schedule.trace}\n{schedule}"
        if expected.dtype.kind == "f":
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(got.reshape(expected.shape), expected, 1e-4, 1e-5 * scale, err_msg=message)
        else:
            np.testing.assert_array_equal(got.reshape(expected.shape), expected, err_msg=message)
