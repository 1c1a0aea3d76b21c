from tests.programs import elementwise, matmul
from tunewright.scheduler import Schedule

TILED = """\
program(a: float32[20, 8], const b: float32[8, 32]) -> (c: float32[20, 32]):
    prepared b_cache: float32[8, 32] stored as [2, 8, 16]
    for i0 in range(8):
        for i1 in range(32):
            block b_cache:
                b_cache[i0, i1] = b[i0, i1]
    for i_0 in parallel(4):
        for k in range(8):
            for i_1 in unrolled(6):
                for j in vectorized(32):
                    block c(i = i_0 * 6 + i_1) if i_0 * 6 + i_1 < 20:
                        c[i, j] = sum(a[i, k] * b_cache[k, j] for k)"""


def test_a_scheduled_matmul():
    schedule = Schedule(matmul(20, 32, 8, constant=True))
    block = schedule.get_block("c")
    i, j, k = schedule.get_loops(block)
    outer, rows = schedule.split(i, [None, 6])
    schedule.reorder([outer, k, rows, j])
    schedule.parallel(outer)
    schedule.unroll(rows)
    schedule.vectorize(j)
    schedule.transform_layout(schedule.cache_read(block, 1), [1, 0, 2], [0, 16])
    assert str(schedule) == TILED


def test_shared_parts_are_printed_once():
    def squared_often(x):
        for _ in range(60):
            x = x * x
        return x

    assert len(str(elementwise(squared_often, "float32", length=4)).splitlines()) == 63
