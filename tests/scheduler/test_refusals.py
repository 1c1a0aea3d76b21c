import pytest

from tests.programs import chain, matmul
from tunewright import ir
from tunewright.errors import ScheduleError
from tunewright.scheduler import Schedule


def dense():
    """Blocks b0 to b2 (scale, product, bias), with loops l0 l1, l2 l3 l4, and l5 l6."""
    a, w, k = ir.placeholder((8, 2000), name="a"), ir.placeholder((2000, 8), name="w"), ir.reduce_axis(2000)
    scale = ir.compute((8, 2000), lambda i, j: a[i, j] * 2, "scale")
    product = ir.compute((8, 8), lambda i, j: ir.sum_over(scale[i, k] * w[k, j], k), "product")
    return ir.build_program([a, w], [ir.compute((8, 8), lambda i, j: product[i, j] + 1, "bias")])


def running():
    a = ir.placeholder((4, 8))
    return ir.build_program([a], [ir.scan((4, 8), lambda i, j: a[i, j], 1)])


@pytest.mark.parametrize(
    ("program", "steps", "message"),
    [
        (dense, [("split", "l2", [None, 0])], "must be positive"),
        (dense, [("split", "l2", [None, -4])], "must be positive"),
        (dense, [("split", "l2", [None, None])], "at most one is None"),
        (dense, [("split", "l2", [2, 3])], "cover 6 of 8"),
        (dense, [("split", "l2", [None, 1 << 40])], "far too large"),
        (dense, [("split", "l2", [None, 2.5])], "integer"),
        (dense, [("split", "l2", [None, 2]), ("unroll", "l2")], "may have been split"),
        (dense, [("parallel", "l2"), ("split", "l2", [None, 2])], "already parallel"),
        (dense, [("fuse", ["l3", "l4"])], "spatial loop and k is a reduce loop"),
        (dense, [("fuse", ["l2", "l4"])], "not the only thing directly inside"),
        (dense, [("reorder", ["l2", "l5"])], "not nested"),
        (dense, [("reorder", ["l2", "l2"])], "listed twice"),
        (dense, [("vectorize", "l6"), ("reorder", ["l6", "l5"])], "must stay innermost"),
        (dense, [("compute_at", "b0", "l2"), ("reorder", ["l3", "l2"])], "side by side"),
        (dense, [("parallel", "l4")], "Use rfactor first"),
        (dense, [("vectorize", "l2")], "not an innermost loop"),
        (dense, [("unroll", "l4")], "the limit is 1024"),
        (dense, [("compute_at", "b2", "l2")], 'writes the output "bias"'),
        (dense, [("compute_at", "b0", "l5")], 'also read by "product"'),
        (dense, [("compute_at", "b0", "l0")], "itself"),
        (dense, [("compute_at", "b0", "l2"), ("compute_at", "b1", "l5")], 'already shares its loops with "scale"'),
        (dense, [("reverse_compute_at", "b2", "l4")], "no final values inside the reduce loop k"),
        (dense, [("reverse_compute_at", "b2", "l0")], "exactly one block"),
        (dense, [("reverse_compute_at", "b1", "l1")], "element by element"),
        (
            dense,
            [("split", "l3", [None, 2]), ("reorder", ["l8", "l7"]), ("reverse_compute_at", "b2", "l8")],
            "dense box",
        ),
        (dense, [("compute_inline", "b1")], 'is a reduction.*\nBlocks that can be inlined here: "scale"'),
        (dense, [("compute_inline", "b0"), ("compute_inline", "b0")], "may have been inlined"),
        (dense, [("reverse_compute_inline", "b2")], '"product" is a reduction'),
        (dense, [("cache_read", "b1", 2)], r'Its reads: 0 \("scale"\), 1 \("w"\)'),
        (dense, [("compute_at", "b0", "l2"), ("cache_read", "b1", 0)], "would not be complete"),
        (dense, [("compute_at", "b0", "l2"), ("cache_write", "b0")], "before the copy back"),
        (dense, [("compute_at", "b0", "l2"), ("merge_axes",)], "must come before"),
        (dense, [("rfactor", "l2")], "not a reduction loop"),
        (dense, [("prefetch", "b0")], "written in every call"),
        (dense, [("prefetch_read", "b1", 2)], "has no read 2"),
        (dense, [("transform_layout", "b2", [1, 0])], "is an output"),
        (dense, [("transform_layout", "b1", [0, 1], [0, 4])], "each of the 3 pieces"),
        (running, [("split", "l1", [None, 2])], "scan loop"),
        (running, [("vectorize", "l1")], "scan loop"),
        (running, [("parallel", "l1")], "scan loop"),
        (lambda: matmul(0, 4, 4), [("fuse", ["l0", "l1"])], "extent 0"),
        (lambda: chain((8,), both_outputs=True), [("compute_inline", "b0")], 'would leave "b" unwritten'),
        (lambda: chain((8,), both_outputs=True), [("reverse_compute_inline", "b1")], 'would leave "b" unwritten'),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(program, steps, message):
    schedule = Schedule(program())
    for block in schedule.blocks():
        schedule.get_loops(block)
    *accepted, (refused, *arguments) = steps
    for name, *given in accepted:
        getattr(schedule, name)(*given)
    before = schedule.program, schedule.trace
    with pytest.raises(ScheduleError, match=f"^{refused}: .*{message}"):
        getattr(schedule, refused)(*arguments)
    assert (schedule.program, schedule.trace) == before


def test_an_unknown_block_lists_the_known_ones():
    with pytest.raises(ScheduleError, match='Blocks: "scale", "product", "bias"'):
        Schedule(dense()).get_block("prodcut")
