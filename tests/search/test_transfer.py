import dataclasses

from tests.search.synthetic import TARGET, Splits, task_of
from tunewright.frontends import load
from tunewright.graph import extract_tasks
from tunewright.search import Space, transfer


def splits(*choices):
    return Space(task_of().workload.program, TARGET, [Splits(*choices)])


def space_of(spec, target=TARGET):
    return Space(extract_tasks(load(spec))[0].workload.program, target)


def decision(point, subject):
    return next(each for each in point.decisions if each.name.endswith(subject))


def test_what_tuning_changed_carries_over_and_the_rest_is_chosen_afresh():
    source = splits([2, 4], [3, 6]).at({"size1": 6})
    space = splits([8, 2], [5, 6])
    assert transfer(source, space).trace.decisions == {"size0": 8, "size1": 6}
    assert transfer(source, space, whole=True).trace.decisions == {"size0": 2, "size1": 6}


def test_a_size_that_is_not_offered_becomes_the_nearest():
    source = splits([1, 12]).at({"size0": 12})
    assert transfer(source, splits([1, 4, 10, 40])).trace.decisions == {"size0": 10}


def test_a_change_that_the_new_space_rejects_is_left_out():
    source = splits([1, 2], [1, 2]).at({"size0": 2, "size1": 2})
    space = Space(task_of().workload.program, TARGET, [Splits([1, 2], [1, 2], rejects=lambda sizes: sizes[0] == 2)])
    assert transfer(source, space).trace.decisions == {"size0": 1, "size1": 2}


def test_a_register_tile_carries_over_to_another_shape_and_epilogue():
    known = space_of("dense:m=96,n=192,k=128,bias=false")
    tile = decision(known.default, "register_tile")
    source = known.at({tile.name: tile.choices[1]})
    moved = transfer(source, space_of("dense:m=192,n=192,k=160"))
    assert decision(moved, "register_tile").value == tile.choices[1]


def test_another_cpu_keeps_the_tile_that_fits_its_registers():
    wide = space_of("matmul:m=96,n=192,k=128", dataclasses.replace(TARGET, isa="avx512"))
    tile, unroll = (decision(wide.default, subject) for subject in ("register_tile", "unroll"))
    source = wide.at({tile.name: tile.choices[1], unroll.name: 1})
    space = space_of("matmul:m=96,n=192,k=128")
    moved = transfer(source, space)
    assert decision(moved, "register_tile").value == decision(space.default, "register_tile").value
    assert decision(moved, "unroll").value == 1
