"""Add a rule of your own to the search: running sums down the columns, several vectors side by side."""

import tempfile
from pathlib import Path

import numpy as np

import tunewright as tw


class TileScans(tw.Rule):
    """Cuts the columns of a scan into strips. Each thread takes whole strips from top to bottom."""

    def apply(self, schedule, block, target):
        if [loop.role for loop in schedule.loops_around(block)] != ["scan", "spatial"]:
            return
        down, across = schedule.get_loops(block)
        lanes = target.lanes(schedule.block(block).stage.item_bytes)
        # The first choice is the default, and the search tries the others.
        vectors = schedule.sample_categorical(f"{block}.strip_vectors", [8, 2, 4, 16], kind="tile")
        strips, strip = schedule.split(across, [None, vectors * lanes])
        schedule.reorder([strips, down, strip])
        schedule.vectorize(strip)
        schedule.parallel(strips)


SHAPE = (300, 1000)
x = tw.placeholder(SHAPE, name="x")
program = tw.build_program([x], [tw.scan(SHAPE, lambda i, j: x[i, j], axis=0, name="totals")])

with tempfile.TemporaryDirectory() as folder:
    db = Path(folder, "scan.db")
    # Ours goes first. The built-in rules leave alone the loops that it has marked.
    result = tw.tune(program, trials=100, db=db, rules=[TileScans(), *tw.DEFAULT_RULES])
    # A record holds the primitives that the rule applied, so compiling does not need the rule.
    fast = tw.compile(program, db=db, strict=True)

data = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
np.testing.assert_allclose(fast.run({"x": data})[0], data.cumsum(0), atol=1e-3)
print(f"The rule's space holds {result.trials} schedules. The best takes {result.best_latency_us:.0f} us.")
