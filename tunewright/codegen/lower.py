"""The lowering driver: from a scheduled program to statements that can be written out one by one."""

from __future__ import annotations

from collections.abc import Mapping

from tunewright.codegen.accumulate import hold_accumulators
from tunewright.codegen.allocate import allocate_buffers
from tunewright.codegen.bind import bind_blocks
from tunewright.codegen.interiors import specialise_interiors
from tunewright.codegen.prefetch import insert_prefetches
from tunewright.codegen.remainders import specialise_remainders
from tunewright.codegen.statements import Body
from tunewright.ir import Buffer, Program, verify
from tunewright.target import Target


def lower(program: Program, target: Target) -> tuple[Body, Mapping[Buffer, Buffer]]:
    """The statements, and the flat buffer that stands in them for each of the program's."""
    verify(program)
    body = bind_blocks(program, target)
    body, flat_buffers = allocate_buffers(body, program, target)
    body = hold_accumulators(body, target)
    prefetched = {flat: buffer for buffer, flat in flat_buffers.items() if buffer in program.prefetched}
    panels = {flat for flat, buffer in prefetched.items() if buffer in program.prepared}
    body = insert_prefetches(body, panels, prefetched.keys() - panels)
    body = specialise_remainders(body)
    body = specialise_interiors(body)
    return body, flat_buffers
