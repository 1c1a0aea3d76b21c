"""Schedule a dense layer by hand, print its loops and its trace, and run it."""

import numpy as np

import tunewright as tw

ROWS, COLUMNS, DEPTH = 197, 256, 128

x = tw.placeholder((ROWS, DEPTH), name="x")
w = tw.placeholder((DEPTH, COLUMNS), name="w", constant=True)
k = tw.reduce_axis(DEPTH)
product = tw.compute((ROWS, COLUMNS), lambda i, j: tw.sum_over(x[i, k] * w[k, j], k), "product")
relu = tw.compute((ROWS, COLUMNS), lambda i, j: tw.maximum(product[i, j], 0), "relu")

schedule = tw.Schedule(tw.build_program([x, w], [relu]))
block = schedule.get_block("product")
i, j, depth = schedule.get_loops(block)

# A register tile of 6 rows by 16 columns. 6 does not divide 197: the last 5 rows get a tile of their own.
row_tiles, rows = schedule.split(i, [None, 6])
column_tiles, columns = schedule.split(j, [None, 16])
schedule.reorder([column_tiles, row_tiles, depth, rows, columns])
schedule.unroll(rows)
schedule.vectorize(columns)
schedule.parallel(column_tiles)

# The weights in panels of 16 columns. They are constant, so this copy is made once.
panels = schedule.cache_read(block, 1)
schedule.transform_layout(panels, order=[1, 0, 2], tiles=[0, 16])

# The activation, on each tile as it leaves the registers.
epilogue = schedule.get_block("relu")
schedule.reverse_compute_at(epilogue, row_tiles)
schedule.vectorize(schedule.get_loops(epilogue)[-1])

print(schedule, schedule.trace, sep="\n\n")

rng = np.random.default_rng(0)
inputs, weights = rng.standard_normal((ROWS, DEPTH), np.float32), rng.standard_normal((DEPTH, COLUMNS), np.float32)
(result,) = tw.compile(schedule, constants={"w": weights}).run({"x": inputs})
np.testing.assert_allclose(result, np.maximum(inputs @ weights, 0), atol=1e-3)
print("\nThe result agrees with NumPy's.")
