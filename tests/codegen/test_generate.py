import dataclasses
import re

import numpy as np
import pytest

from tests.harness import HOST, assert_same_results, run_with_status
from tests.programs import chain, matmul
from tunewright import ir
from tunewright.codegen import assembly, compile_object, generate
from tunewright.errors import TunewrightError
from tunewright.ops import parse_spec
from tunewright.rules import apply_rules
from tunewright.scheduler import Schedule
from tunewright.target import Target


def innermost_loops(text):
    """The bodies of the loops that are one basic block."""
    blocks = re.finditer(r"^(\.LBB\w+):\n((?:\t.*\n)+)", text, re.MULTILINE)
    return [block[2].partition(f"{block[1]}\n")[0] for block in blocks if f"{block[1]}\n" in block[2]]


@pytest.mark.parametrize(
    ("name", "multiply_add", "stack"),
    [
        ("avx2", r"vfmadd\w+ps.*%ymm", "%rsp"),
        ("avx512", r"vfmadd\w+ps.*%zmm", "%rsp"),
        ("neon", r"fmla\s+v\d+\.4s", r"\bsp\b"),
    ],
)
@pytest.mark.parametrize("spec", ["dense:m=197,n=768,k=768", "matmul:m=127,n=129,k=131", "conv2d:height=14,width=14"])
def test_register_tiles_use_fma_and_never_spill(spec, name, multiply_add, stack):
    target = Target.named(name, 2)
    text = assembly(generate(apply_rules(parse_spec(spec).program, target).program, target).text, target)
    loops = [loop for loop in innermost_loops(text) if re.search(multiply_add, loop)]
    assert max(len(re.findall(multiply_add, loop)) for loop in loops) >= 8
    assert not [loop for loop in loops if re.search(stack, loop)]


@pytest.mark.parametrize("name", ["baseline", "riscv64-unknown-linux-gnu:generic-rv64"])
def test_any_other_cpu_gets_baseline_code(name):
    target = Target.named(name, 2)
    kernel = generate(apply_rules(matmul(20, 20, 20), target).program, target)
    assert compile_object(kernel.text, target).startswith(b"\x7fELF")
    assert "ymm" not in assembly(kernel.text, target)


def test_an_uneven_tile_has_no_test_in_its_inner_loop():
    target = Target.named("avx2", 1)
    text = assembly(generate(apply_rules(matmul(197, 48, 64, constant=True), target).program, target).text, target)
    tiles = [loop for loop in innermost_loops(text) if "vfmadd" in loop]
    assert len(tiles) == 2
    assert all(len(re.findall(r"^\tj", loop, re.MULTILINE)) == 1 for loop in tiles)


def test_a_huge_temporary_has_64_bit_offsets_and_stays_off_the_stack():
    kernel = generate(chain((1 << 17, 1 << 16)), HOST)
    assert kernel.scratch_bytes == 4 << 33
    assert re.findall(r"alloca (\S+),", kernel.text) == ["i1", "i32"]
    assert set(re.findall(r"(?:getelementptr .*,|mul|phi) (i\d+) ", kernel.text)) == {"i64"}
    assert compile_object(kernel.text, HOST)


def test_a_placed_temporary_shrinks_to_one_tile_a_thread():
    program = chain((64, 1024))
    schedule = Schedule(program)
    rows = schedule.get_loops(schedule.get_block("c"))[0]
    schedule.compute_at(schedule.get_block("b"), rows)
    schedule.parallel(rows)
    assert generate(schedule.program, HOST).scratch_bytes == 2 * 1024 * 4
    assert_same_results(program, schedule)


def test_constants_are_packed_ahead_of_the_call():
    kernel = generate(apply_rules(matmul(24, 96, 32, constant=True), HOST).program, HOST)
    weights = np.arange(32 * 96, dtype=np.float32).reshape(32, 96)
    (packed,) = kernel.prepare([weights])
    width = packed.shape[-1]
    np.testing.assert_array_equal(packed[0], weights[:, :width])
    assert kernel.scratch_bytes == 0


@pytest.mark.parametrize("bad", [-1, 5, 1 << 40])
@pytest.mark.parametrize("position", [0, 4000, 4098])
def test_an_index_out_of_range_is_reported_from_any_lane_and_thread(bad, position):
    table, rows = ir.placeholder((5,)), ir.placeholder((4099,), "int64")
    schedule = Schedule(ir.build_program([table, rows], [ir.compute((4099,), lambda i: table[ir.lookup(rows[i], 5)])]))
    outer, inner = schedule.split(schedule.get_loops(schedule.blocks()[0])[0], [None, 8])
    schedule.parallel(outer)
    schedule.vectorize(inner)
    indices = np.arange(4099) % 5
    indices[position] = bad
    assert run_with_status(schedule.program, [np.ones(5, np.float32), indices])[0] == 1


def test_names_never_reach_llvm():
    x = ir.placeholder((4,), name='x"\n}; declare')
    program = ir.build_program([x], [ir.compute((4,), lambda i: x[i], "%y = @evil")])
    assert not re.search("evil|declare", generate(program, HOST).text)
    with pytest.raises(TunewrightError, match="cannot name a kernel"):
        generate(program, HOST, "f() {")


def test_boundless_unrolling_is_refused():
    schedule = Schedule(matmul(1000, 1000, 1000))
    for loop in schedule.get_loops(schedule.blocks()[0]):
        schedule.unroll(loop)
    with pytest.raises(TunewrightError, match="Unroll less"):
        generate(schedule.program, HOST)


def test_large_packed_weights_are_prefetched_and_the_result_is_the_same():
    program = matmul(50, 400, 300, constant=True)
    schedule = apply_rules(program, HOST)
    assert "llvm.prefetch" in generate(schedule.program, HOST).text
    assert (
        "llvm.prefetch" not in generate(apply_rules(program, HOST, decisions={"b0.prefetch": False}).program, HOST).text
    )
    assert_same_results(program, schedule)


@pytest.mark.parametrize("rows", [1000, 1003])
def test_short_rows_of_a_large_input_are_prefetched_and_the_result_is_the_same(rows):
    program = matmul(rows, 40, 200)
    small_cache = dataclasses.replace(HOST, l2_bytes=256 << 10)
    schedule = apply_rules(program, small_cache, decisions={"b0.prefetch_rows": True})
    assert "llvm.prefetch" in generate(schedule.program, small_cache).text
    assert_same_results(program, schedule)
    without = apply_rules(program, small_cache, decisions={"b0.prefetch_rows": False})
    assert "llvm.prefetch" not in generate(without.program, small_cache).text
