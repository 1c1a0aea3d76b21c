"""What a program may not be."""

import pytest

from tunewright import ir
from tunewright.errors import ProgramError
from tunewright.ir.program import Stage, program_of_stages

A = ir.placeholder((8,), name="a")
K = ir.reduce_axis(8)


def build(shape, element):
    return ir.build_program([A], [ir.compute(shape, element, "y")])


@pytest.mark.parametrize(
    ("shape", "element", "message"),
    [
        ((), lambda: ir.reduce_over("subtract", A[K], K), "must be associative"),
        ((8,), lambda i: A[i + 1], "out of bounds.*from 1 to 8"),
        ((8,), lambda i: ir.when(i >= 1, A[i - 2], 0), "out of bounds"),
        ((8,), lambda i: ir.select(A[i] > 0, A[i - 1], 0), "out of bounds"),
        ((8,), lambda i: A[K], "does not reduce over"),
        ((8,), lambda i: ir.sum_over(A[i], i), "its own dimensions"),
        ((8,), lambda i: ir.sum_over(A[K], K) * A[i], "not a number or an expression"),
        ((8,), lambda i: ir.sum_over(A[K] > 0, K), "sum of bool"),
        ((8,), lambda i: A[i] + A[i].astype("int32"), "mixes float32 and int32"),
        ((8,), lambda i: A[i].astype("uint8") + 300, "not a value of type uint8"),
        ((8,), lambda i: A[i] + i, "index_value"),
        ((8,), lambda i: A[i, i], "1 dimensions but is given 2"),
        ((8,), lambda i: max(A[i], 0), "no truth value"),
        ((8,), lambda i: ir.placeholder((8,), name="stray")[i], '"stray", which is neither an input'),
        ((8, 8), lambda i: A[i], "2 dimensions, but its function takes 1"),
        ((-1,), lambda i: A[i], "negative extent"),
        ((1 << 30, 1 << 30), lambda i, j: A[0], "more than 2\\^48"),
    ],
)
def test_a_faulty_program_is_refused_when_it_is_built(shape, element, message):
    with pytest.raises(ProgramError, match=message):
        build(shape, element)


def test_a_block_that_reads_the_buffer_it_writes_is_refused():
    y, i = ir.Buffer("y", (8,), "float32"), ir.Var("i", 8)
    with pytest.raises(ProgramError, match="which it writes itself"):
        ir.verify(program_of_stages([], [y], [Stage(y, (i,), y[i.index] + 1)], []))


def test_an_input_cannot_be_an_output():
    with pytest.raises(ProgramError, match="listed twice"):
        ir.build_program([A], [A])


def test_conditions_bound_the_reads_on_both_sides():
    program = build((16,), lambda i: ir.when(i < 8, A[i], A[i - 8]))
    assert program.outputs[0].shape == (16,)


def test_a_long_chain_of_blocks_needs_no_recursion():
    tensor = A
    for number in range(1500):
        tensor = ir.compute((8,), lambda i, before=tensor: before[i] + 1, f"step{number}")
    assert len(ir.build_program([A], [tensor]).blocks) == 1500
