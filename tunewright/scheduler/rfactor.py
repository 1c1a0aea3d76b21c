"""The primitive that turns one reduction loop into a dimension of partial results."""

from __future__ import annotations

from tunewright.errors import ProgramError, ScheduleError
from tunewright.ir.expr import Buffer, choose
from tunewright.ir.index import Var
from tunewright.ir.program import Block, Loop, Program, Stage, plain_nest
from tunewright.ir.rewrite import rewrite
from tunewright.scheduler.tree import Tree, require_bounds, require_work


def rfactor(tree: Tree, loop: Loop) -> tuple[Program, str]:
    if loop.role != "reduce":
        raise ScheduleError(f"{loop.var} is a {loop.role} loop, not a reduction loop.")
    block = loop.blocks[-1]
    tree.require_alone(block)
    require_work([block])
    name = tree.fresh_name(f"{block.name}_partial")
    try:
        partial = require_bounds(_partial_stage(tree, block, loop, name))
    except ProgramError as error:
        raise ScheduleError(str(error)) from None
    stage, factor = block.stage, Var(loop.var.name, loop.extent)
    value = partial.buffer[[axis.index for axis in (factor, *stage.spatial)]]
    final = Stage(stage.buffer, stage.spatial, value, stage.reducer, (factor,))
    return tree.edit({tree.nest(block): [plain_nest(name, partial), plain_nest(block.name, final)]}), name


def _partial_stage(tree: Tree, block: Block, factored: Loop, name: str) -> Stage:
    stage = block.stage
    assert stage.reducer
    axes = {loop.var: Var(loop.var.name, loop.extent) for loop in tree.around[block] if loop.role == "reduce"}
    from_loops = {var: axis.index for var, axis in axes.items()}
    value = rewrite(stage.value, {axis: block.axis_values[axis].substitute(from_loops) for axis in stage.reduce})
    # Overhanging iterations give the identity, so that every partial result has a value.
    tests = [test.substitute(from_loops) for test in block.guard if not test.variables.isdisjoint(axes)]
    value = choose(tests, value, stage.reducer.identity(value.dtype))
    factor = axes.pop(factored.var)
    buffer = Buffer(name, (factor.extent, *stage.buffer.shape), stage.buffer.dtype)
    return Stage(buffer, (factor, *stage.spatial), value, stage.reducer if axes else None, tuple(axes.values()))
