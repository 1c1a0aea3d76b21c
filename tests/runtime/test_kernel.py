import gc

import numpy as np
import psutil
import pytest

from tunewright.codegen import compile_object
from tunewright.runtime import aligned_empty, load_kernel, start_runtime
from tunewright.target import Target

SINE = """
declare double @sin(double)
@ballast = constant [1000000 x i8] c"BALLAST"

define i32 @sine(ptr %arguments, ptr %scratch) {
  %both = load [2 x ptr], ptr %arguments
  %input = extractvalue [2 x ptr] %both, 0
  %output = extractvalue [2 x ptr] %both, 1
  %x = load double, ptr %input
  %y = call double @sin(double %x)
  store double %y, ptr %output
  store i8 9, ptr %scratch
  ret i32 7
}
""".replace("BALLAST", "x" * 1_000_000)


@pytest.fixture(scope="module")
def code():
    start_runtime(compile_object)
    return compile_object(SINE, Target.host())


def test_a_kernel_gets_its_arrays_its_scratch_and_the_math_library(code):
    kernel, y = load_kernel(code, "sine", 1), np.zeros(1)
    assert kernel(np.ones(1), y) == 7
    assert (y[0], kernel.scratch[0]) == (pytest.approx(np.sin(1)), 9)


def test_timing_makes_as_many_calls_as_asked(code):
    x = np.ones(1)
    load_kernel(code, "sine", 1).time([x, x], calls=3)
    assert x[0] == pytest.approx(np.sin(np.sin(np.sin(1))))


@pytest.mark.parametrize("unfit", [[1.0], np.ones(4)[::2]])
def test_what_is_not_a_dense_array_is_refused(code, unfit):
    with pytest.raises(TypeError, match="C-contiguous"):
        load_kernel(code, "sine", 1)(unfit, np.zeros(1))


def test_a_dropped_kernel_is_unloaded(code):
    before = psutil.Process().memory_info().rss
    for _ in range(200):
        load_kernel(code, "sine", 1)
    for _ in range(5):
        cycle = [load_kernel(code, "sine", 1)]
        cycle.append(cycle)
    gc.collect()
    assert psutil.Process().memory_info().rss - before < 50 * len(code)


@pytest.mark.parametrize("shape", [(), (1,), (3, 5)])
def test_aligned_arrays(shape):
    array = aligned_empty(shape, "int16")
    assert (array.shape, array.dtype, array.ctypes.data % 64) == (shape, np.int16, 0)
