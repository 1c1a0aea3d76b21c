"""Lowering: while a part of a buffer is reused from cache, the part after it is fetched, a little each step."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Set

from tunewright.codegen.statements import Body, For, Prefetch, Statement, Store, map_body, map_children, walk
from tunewright.ir.bounds import sweep
from tunewright.ir.dtypes import ITEM_BYTES
from tunewright.ir.expr import Buffer, Load
from tunewright.ir.index import weighted_sum
from tunewright.ir.rewrite import loads

CACHE_LINE = 64
MAX_LINES_A_STEP = 4


def insert_prefetches(body: Body, buffers: Set[Buffer]) -> Body:
    if not buffers:
        return body
    added: dict[Statement, list[Prefetch]] = {}
    for statement, around in walk(body):
        for load in loads(statement.value) if isinstance(statement, Store) else ():
            if load.buffer in buffers and not load.operands and (prefetches := _ahead_of(load, around)):
                added[[loop for loop in around if not loop.is_static][-1]] = prefetches

    def insert(statement: Statement) -> Body:
        result = map_children(statement, insert)
        if isinstance(result, For) and statement in added:
            result = dataclasses.replace(result, body=(*added[statement], *result.body))
        return (result,)

    return map_body(body, insert)


def _ahead_of(load: Load, around: tuple[For, ...]) -> list[Prefetch]:
    """Nothing where no loop reuses the buffer: a single pass is what hardware prefetches well."""
    (index,) = load.indices
    reusing = [depth for depth, loop in enumerate(around) if loop.kind == "serial" and loop.var not in index.variables]
    if not reusing or any(loop.kind == "parallel" for loop in around[reusing[0] :]):
        return []
    inner = around[reusing[0] :]
    while inner[-1].is_static:
        inner = inner[:-1]
    part = sweep(index, {loop.var for loop in around[reusing[0] :]})
    if any(loop.is_static for loop in inner) or part.extent >= load.buffer.size:
        return []
    counts = [loop.count for loop in inner]
    steps = [math.ceil(part.extent / math.prod(counts[: depth + 1])) for depth in range(len(inner))]
    line = CACHE_LINE // ITEM_BYTES[load.dtype]
    ahead = part.base + weighted_sum(zip((loop.var.index for loop in inner), steps, strict=True), part.extent)
    return [Prefetch(load.buffer, ahead + start) for start in range(0, steps[-1], line)[:MAX_LINES_A_STEP]]
