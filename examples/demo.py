"""Tune the feed-forward layer of BERT-base, then time it beside NumPy.

Arguments go to `tunewright tune`, as in `python examples/demo.py --seconds 30`.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import tunewright as tw

TOKENS, WIDTH, HIDDEN = 128, 768, 3072
FLOPS = 2 * TOKENS * WIDTH * HIDDEN


def layer():
    x = tw.placeholder((TOKENS, WIDTH), name="x")
    weights = tw.placeholder((WIDTH, HIDDEN), name="weights", constant=True)
    bias = tw.placeholder((HIDDEN,), name="bias", constant=True)
    k = tw.reduce_axis(WIDTH)
    product = tw.compute((TOKENS, HIDDEN), lambda i, j: tw.sum_over(x[i, k] * weights[k, j], k), "product")
    y = tw.compute((TOKENS, HIDDEN), lambda i, j: product[i, j] + bias[j], "y")
    return tw.build_program([x, weights, bias], [y])


def tune(path, db):
    """Through the command, which draws the progress."""
    command = [sys.executable, "-m", "tunewright", "tune", path, "--db", db, "--json", "--seconds", "10", *sys.argv[1:]]
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        sys.exit(finished.returncode)
    return json.loads(finished.stdout)


def seconds_for_a_call(calls):
    """Each one's lowest median over windows that take turns, since a busy machine only adds time."""
    medians = {name: [] for name in calls}
    for _ in range(3):
        for name, call in calls.items():
            times, end = [], time.perf_counter() + 0.15
            while (start := time.perf_counter()) < end or not times:
                call()
                times.append(time.perf_counter() - start)
            medians[name].append(statistics.median(times))
    return {name: min(found) for name, found in medians.items()}


def main():
    rng = np.random.default_rng(0)
    x, weights, bias = (rng.standard_normal(shape, np.float32) for shape in ((TOKENS, WIDTH), (WIDTH, HIDDEN), HIDDEN))
    constants = {"weights": weights, "bias": bias}
    print(f"Tuning y = x @ weights + bias, for {TOKENS} tokens of width {WIDTH} and {HIDDEN} outputs.\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        path, db = Path(folder, "feed_forward.json"), Path(folder, "demo.db")
        path.write_text(json.dumps(tw.program_to_json(layer())))
        default = tw.compile(path, db=db, constants=constants)
        result = tune(path, db)
        best = tw.compile(path, db=db, constants=constants, strict=True)

    np.testing.assert_allclose(best.run({"x": x})[0], x @ weights + bias, atol=1e-3)
    # NumPy comes last and alone, because its idle threads spin for a while after each call.
    time.sleep(0.3)
    seconds = seconds_for_a_call({"default": lambda: default.run({"x": x}), "best": lambda: best.run({"x": x})})
    with threadpool_limits(best.target.threads):
        seconds |= seconds_for_a_call({"NumPy": lambda: x @ weights + bias})

    peak = result["peak_gflops"]
    print(f"{result['trials']} trials in {result['seconds']:.1f} s. The result agrees with NumPy's.")
    print(
        f"On {best.target.threads} threads"
        + (f", where this CPU's measured peak is {peak:.0f} GFLOP/s:" if peak else ":")
    )
    for name, latency in seconds.items():
        rate = FLOPS / latency / 1e9
        print(f"  {name:8}{latency * 1e3:8.2f} ms{rate:8.1f} GFLOP/s" + (f"{rate / peak:6.0%} of peak" if peak else ""))


if __name__ == "__main__":
    main()
