"""Copying a contraction's operand into panels that its register tile reads from end to end."""

from __future__ import annotations

from tunewright.ir.index import Var
from tunewright.rules.contraction import dimension_of
from tunewright.scheduler import BlockRef, Schedule


def pack_operand(
    schedule: Schedule, block: BlockRef, access: int, along: Var, width: int, own: list[Var], reduced: list[Var]
) -> BlockRef:
    """Lay an operand out as [other dimensions, panel, reduction dimensions in loop order, `width` of `along`]."""
    found = schedule.block(block)
    buffer, indices = found.accesses[access]
    panel = dimension_of(along, indices, own)
    assert panel is not None
    start = indices[panel] - along.index
    is_aligned = start.constant % width == 0 and all(
        factor % width == 0 for atom, factor in start.terms.items() if atom.high
    )
    tiles = [width if dimension == panel and is_aligned else 0 for dimension in range(buffer.rank)]

    ranks: list[int] = []
    for dimension, index in enumerate(indices):
        if dimension == panel:
            ranks += [0, len(reduced) + 1] if is_aligned else [len(reduced) + 1]
        else:
            ranks.append(max((reduced.index(var) + 1 for var in index.variables if var in reduced), default=-1))
    copy = schedule.cache_read(block, found.stage.reads.index(buffer))
    schedule.transform_layout(copy, sorted(range(len(ranks)), key=ranks.__getitem__), tiles)
    return copy
