import numpy as np
import pytest

import tunewright as tw
from tests.programs import matmul


def vector_sum():
    a, k = tw.placeholder((37,), name="a"), tw.reduce_axis(37)
    return tw.build_program([a], [tw.compute((), lambda: tw.sum_over(a[k], k), "total")])


@pytest.mark.parametrize(
    ("program", "inputs", "constants", "expected"),
    [
        (vector_sum(), {"a": np.arange(37, dtype=np.float32)}, {}, 666),
        (matmul(1, 1, 1, constant=True), {"a": np.float32([[3]])}, {"b": np.float32([[5]])}, [[15]]),
    ],
    ids=["a vector summed to a scalar", "a 1x1x1 matmul with constant weights"],
)
def test_a_program_with_hardly_a_choice_tunes(program, inputs, constants, expected):
    assert tw.tune(program, trials=4).trials >= 1
    assert tw.compile(program, constants=constants, strict=True).run(inputs)[0].tolist() == expected
