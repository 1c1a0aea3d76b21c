import math

import numpy as np
import pytest

from tests.measure.programs import matmul, tiled
from tunewright import ir
from tunewright.cost_model import FEATURE_NAMES, extract_features
from tunewright.scheduler import Schedule
from tunewright.target import Target

AVX2 = Target("x86_64-unknown-linux-gnu", "x86-64-v3", "avx2", threads=4)


def features(schedule, target=AVX2):
    return dict(zip(FEATURE_NAMES, extract_features(schedule.program, target, schedule.decisions), strict=True))


def test_a_register_tile_is_described():
    found = features(tiled(matmul(120, 128, 64), 6, 16))
    assert found["work"] == 2 * 120 * 128 * 64
    assert (found["block0_vectors"], found["block0_unrolled"], found["block0_lane_use"]) == (2, 6, 1)
    assert found["block0_accumulation"] == 64
    assert found["block0_register_pressure"] == (12 + 2 + 1) / 16
    assert found["block0_loads_per_operation"] == pytest.approx((6 + 2) / 24)
    assert (found["block0_repetition"], found["block0_guards"], found["block0_strided_accesses"]) == (1, 0, 0)


def test_features_are_relative_to_the_target():
    avx512 = Target("x86_64-unknown-linux-gnu", "x86-64-v4", "avx512", threads=4)
    found = features(tiled(matmul(120, 128, 64), 6, 8), avx512)
    assert (found["block0_lane_use"], found["block0_register_pressure"]) == (0.5, 8 / 32)


def test_an_overhanging_tile_and_an_uneven_share_of_threads_show():
    found = features(tiled(matmul(25, 16, 8), 6, 16, parallel=True))
    assert found["block0_repetition"] == pytest.approx(30 / 25)
    assert (found["block0_guards"], found["block0_parallel_balance"], found["serial_share"]) == (1, 5 / 8, 0)


def test_a_strided_vector_shows():
    schedule = Schedule(matmul(16, 16, 16))
    i, j, k = schedule.get_loops(schedule.get_block("c"))
    schedule.reorder([j, k, i])
    schedule.vectorize(i)
    assert features(schedule)["block0_strided_accesses"] == 2


def test_what_fits_in_a_cache_is_fetched_once():
    found = features(Schedule(matmul(256, 256, 256)))
    assert found["total_l3_traffic"] * found["work"] == pytest.approx(3 * 256 * 256 * 4)
    # The second operand does not fit in L1, so every row of the result reads all of it again.
    assert found["total_l1_traffic"] * found["work"] == pytest.approx(256 * 256 * 256 * 4, rel=0.02)


def test_packing_shortens_the_stride_and_is_not_counted_as_work():
    schedule = tiled(matmul(96, 512, 512, constant=True), 6, 16)
    plain = features(schedule)
    schedule.transform_layout(schedule.cache_read(schedule.get_block("c"), 1), [1, 0, 2], [0, 16])
    packed = features(schedule)
    assert (plain["block0_inner_stride"], packed["block0_inner_stride"]) == (512 * 4, 16 * 4)
    assert (packed["blocks"], packed["packed_weights"]) == (1, 1)


def test_a_temporary_placed_in_its_consumer_stays_in_the_cache():
    x = ir.placeholder((1024, 1024))
    doubled = ir.compute(x.shape, lambda i, j: x[i, j] * 2.0, "doubled")
    schedule = Schedule(ir.build_program([x], [ir.compute(x.shape, lambda i, j: doubled[i, j] + 1.0, "y")]))
    apart = features(schedule)
    schedule.compute_at(schedule.get_block("doubled"), schedule.get_loops(schedule.get_block("y"))[0])
    placed = features(schedule)
    assert placed["total_l2_traffic"] == pytest.approx(apart["total_l2_traffic"] / 2, rel=0.01)
    assert (apart["unplaced_temporaries"], placed["unplaced_temporaries"]) == (8, 0)


def test_the_rank_of_a_decision_is_a_feature():
    schedule = Schedule(matmul(2, 2, 2), decisions={"unroll": 8})
    schedule.sample_categorical("unroll", [1, 2, 4, 8], "unroll")
    assert (features(schedule)["unroll_rank"], features(schedule)["changed_decisions"]) == (2, 1)


@pytest.mark.parametrize("shape", [(), (2, 3), (0, 3), (1, 1)])
def test_a_program_with_no_reads_has_features(shape):
    found = features(Schedule(ir.build_program([], [ir.compute(shape, lambda *i: 1.0)])))
    assert all(math.isnan(value) if name.startswith("block1") else np.isfinite(value) for name, value in found.items())


def test_an_index_read_from_data_has_features():
    table, ids = ir.placeholder((100, 8)), ir.placeholder((5,), "int64")
    program = ir.build_program([table, ids], [ir.compute((5, 8), lambda i, j: table[ir.lookup(ids[i], 100), j])])
    assert features(Schedule(program))["block0_iterations"] == 40
