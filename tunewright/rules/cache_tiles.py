"""Ways to group register tiles into blocks for the caches and the threads, ranked by estimated cycles."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tunewright.rules.contraction import Contraction, Operand
from tunewright.rules.register_tiles import CACHE_LINE, PARALLEL_CYCLES, RegisterTile, ranked_tiles
from tunewright.target import Target

TASK_CYCLES = 150
# What a byte costs beyond the time that prefetching hides.
L2_CYCLES_PER_BYTE = 0.003
FAR_CYCLES_PER_BYTE = 0.03
PACK_CYCLES_PER_BYTE = 0.1
MISS_CYCLES = 200

# How the vector operand reaches the tile: as it lies, through a copy made in every call, or from rows far apart.
Supply = Literal["ready", "packed", "strided"]


class Blocking(NamedTuple):
    """Register tiles to a block in each direction, and which direction the block's inner loop takes."""

    rows: int
    columns: int
    inner: str


@dataclass(frozen=True)
class Grid:
    """The loops over register tiles, by which operand they move through. `counts` are their extents."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    counts: tuple[int, ...]

    def tiles(self, loops: tuple[int, ...]) -> int:
        return math.prod(self.counts[loop] for loop in loops)

    def cuts(self, loops: tuple[int, ...]) -> dict[int, tuple[int, ...]]:
        """For each size of block, how many steps of each loop are inside it."""
        counts = [self.counts[loop] for loop in loops]
        found = {1: (1,) * len(loops)}
        for position, count in enumerate(counts):
            parts = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
            for size in sorted({-(-count // part) for part in parts} | {n for n in (2, 4, 8) if n < count}):
                steps = (*[1] * position, size, *counts[position + 1 :])
                found.setdefault(math.prod(steps), steps)
        return found

    def blocks(self, loops: tuple[int, ...], steps: tuple[int, ...]) -> int:
        return math.prod(-(-self.counts[loop] // step) for loop, step in zip(loops, steps, strict=True))


def split_operands(contraction: Contraction, tile: RegisterTile) -> tuple[Operand, Operand] | None:
    """The operand that is broadcast and the one that is loaded as vectors, if there is one of each."""
    ordered = sorted(contraction.operands, key=lambda operand: bool(operand.strides[tile.vector_loop]))
    if len(ordered) != 2 or ordered[0].strides[tile.vector_loop]:
        return None
    return ordered[0], ordered[1]


def grid_of(contraction: Contraction, tile: RegisterTile, lanes: int) -> Grid:
    sizes = {tile.vector_loop: tile.vectors * lanes, tile.row_loop: tile.rows}
    counts = tuple(-(-extent // sizes.get(loop, 1)) for loop, extent in enumerate(contraction.extents))
    loops = [loop for loop in contraction.spatial if counts[loop] > 1]
    if (operands := split_operands(contraction, tile)) is None:
        # Nothing is reused between far-apart tiles, so memory order is best.
        return Grid((), tuple(loops), (), counts)
    broadcast, vector = operands
    return Grid(
        tuple(loop for loop in loops if broadcast.strides[loop] and vector.strides[loop]),
        tuple(loop for loop in loops if not vector.strides[loop]),
        tuple(loop for loop in loops if vector.strides[loop] and not broadcast.strides[loop]),
        counts,
    )


@functools.lru_cache(maxsize=1024)
def ranked_blockings(
    contraction: Contraction, tile: RegisterTile, supply: Supply, threads: int, target: Target
) -> list[Blocking]:
    lanes = target.lanes(contraction.item_bytes)
    grid = grid_of(contraction, tile, lanes)
    batches, rows, columns = (grid.tiles(loops) for loops in (grid.batch, grid.rows, grid.columns))
    compute = ranked_tiles(contraction, threads, target)[tile]
    tile_cycles = compute / (batches * rows * columns)
    broadcast, vector = split_operands(contraction, tile) or (contraction.operands[0], None)
    row_bytes = broadcast.nbytes / (batches * rows)
    column_bytes = vector.nbytes / (batches * columns) if vector else 0
    result_bytes = math.prod(contraction.extents[loop] for loop in contraction.spatial) * contraction.item_bytes
    width_bytes = tile.vectors * lanes * contraction.item_bytes
    is_transposed = contraction.result_strides[tile.vector_loop] != 1

    def cycles(block: Blocking, row_blocks: int, column_blocks: int) -> float:
        tasks, tiles = batches * row_blocks * column_blocks, block.rows * block.columns
        # One operand's tile is held while the other's whole block streams past it.
        held, streamed, streamed_tiles = row_bytes, column_bytes, block.columns
        if block.inner == "rows":
            held, streamed, streamed_tiles = column_bytes, row_bytes, block.rows
        far = block.columns * column_bytes + block.rows * row_bytes * (rows * row_bytes > target.l2_bytes / 2)
        if streamed * streamed_tiles + held > target.l2_bytes * 0.6:
            far += streamed * tiles
        near = streamed * tiles * (streamed * streamed_tiles + held > target.l1_bytes * 0.8)
        near += held * (tiles if held + streamed > target.l1_bytes * 0.9 else tiles / streamed_tiles)
        task = tiles * tile_cycles + TASK_CYCLES + far * FAR_CYCLES_PER_BYTE + near * L2_CYCLES_PER_BYTE
        if supply == "strided":
            task += contraction.depth * MISS_CYCLES
        if supply == "packed":
            task += (
                block.columns * column_bytes * PACK_CYCLES_PER_BYTE * (1 + CACHE_LINE / (block.columns * width_bytes))
            )
        if result_bytes > target.l2_bytes and not is_transposed:
            # Short runs of the result defeat the prefetcher.
            run = width_bytes * (block.columns if block.inner == "columns" else 1)
            task += tiles * tile.rows * width_bytes / max(run, CACHE_LINE) * 10
        total = task * batches * rows * columns / tiles
        if threads == 1 or tasks == 1:
            return total
        # A last task that one thread runs alone costs more on a busy machine, so smaller ones are safer.
        return min(-(-tasks // threads) * task, total / threads + task / 2) + 0.05 * task + PARALLEL_CYCLES

    ranked = sorted(
        (cycles(block, grid.blocks(grid.rows, row_steps), grid.blocks(grid.columns, column_steps)), block)
        for block_rows, row_steps in grid.cuts(grid.rows).items()
        for block_columns, column_steps in grid.cuts(grid.columns).items()
        for inner in (
            ("columns", "rows")
            if block_rows > 1 and block_columns > 1
            else ("columns" if block_columns > 1 else "rows",)
        )
        for block in [Blocking(block_rows, block_columns, inner)]
    )
    return [block for _, block in ranked]
