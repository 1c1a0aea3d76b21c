"""Write a program of your own, print it, tune it and run it: squared distances from points to centres."""

import tempfile
from pathlib import Path

import numpy as np

import tunewright as tw

POINTS, CENTRES, WIDTH = 500, 100, 64

points = tw.placeholder((POINTS, WIDTH), name="points")
centres = tw.placeholder((CENTRES, WIDTH), name="centres", constant=True)
k = tw.reduce_axis(WIDTH)


def squared_distance(point, centre):
    difference = points[point, k] - centres[centre, k]
    return tw.sum_over(difference * difference, k)


program = tw.build_program([points, centres], [tw.compute((POINTS, CENTRES), squared_distance, "distances")])
print(program)

rng = np.random.default_rng(0)
x, c = rng.standard_normal((POINTS, WIDTH), np.float32), rng.standard_normal((CENTRES, WIDTH), np.float32)
with tempfile.TemporaryDirectory() as folder:
    db = Path(folder, "distances.db")
    result = tw.tune(program, trials=16, db=db)
    fast = tw.compile(program, db=db, constants={"centres": c})

(distances,) = fast.run({"points": x})
np.testing.assert_allclose(distances, np.square(x[:, None] - c).sum(-1), rtol=1e-4)
print(f"{result.best_latency_us:.0f} us after {result.trials} trials, and the result agrees with NumPy's.")
