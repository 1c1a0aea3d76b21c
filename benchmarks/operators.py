"""Single operators against ONNX Runtime: python benchmarks/operators.py [NAME ...] [--awkward]

Each file is tuned from an empty database. Then the systems take turns, each in a process of its own, and
each one's lowest figure counts. The exit status is 1 if a limit below is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
import psutil
from peers import suite

PEERS = Path(__file__).parent / "peers"
MIN_MEAN_SPEED = 1.0
MIN_SPEED = 0.6
MIN_TRIALS_A_SECOND = {"matmul_128": 10}
MAX_MEGABYTES = 1000

# Primes, a single row, few channels, very long rows and small feature maps.
AWKWARD = {
    "matmul_primes": lambda: suite.matmul(251, 509, 127),
    "dense_one_row": lambda: suite.dense(1, 1000, 2048),
    "dense_narrow": lambda: suite.dense(1021, 10, 300),
    "conv_few_channels": lambda: suite.conv_relu(61, 3, 5, 3),
    "conv_small_map": lambda: suite.conv_relu(7, 512, 512, 3),
    "conv_strided": lambda: suite.conv_relu(29, 48, 96, 3, stride=2),
    "depthwise_small_map": lambda: suite.conv_relu(14, 576, 576, 3, group=576),
    "attention_primes": lambda: suite.attention(5, 197, 40),
    "softmax_long_rows": lambda: suite.softmax(3, 50257),
    "layer_norm_short_rows": lambda: suite.layer_norm(3137, 97),
}


def tune(path, db, options):
    """The command's report, with the most memory that it and its children held together."""
    flags = ["--seconds", str(options.seconds), "--threads", str(options.threads), "--db", db, "--json"]
    with tempfile.TemporaryFile() as report, tempfile.TemporaryFile() as progress:
        process = psutil.Popen(
            [sys.executable, "-m", "tunewright", "tune", path, *flags], stdout=report, stderr=progress
        )
        peak = 0
        while process.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.5)
        report.seek(0)
        progress.seek(0)
        if process.returncode:
            sys.exit(progress.read().decode())
        return json.load(report) | {"megabytes": peak / 1e6}


def timed(script, *arguments):
    command = [sys.executable, PEERS / script, *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def compare(name, build, folder, options):
    """Prints one row. Returns our speed over the peer's, the default's over ours, and the limits missed."""
    path, db = folder / f"{name}.onnx", folder / f"{name}.db"
    onnx.save(build(), path)
    tuning = tune(path, db, options)
    runs = {"peer": [], "default": [], "tuned": []}
    for _ in range(options.rounds):
        runs["peer"].append(timed("run_onnxruntime.py", path, options.threads))
        runs["default"].append(timed("run_tunewright.py", path, folder / "absent.db", options.threads))
        runs["tuned"].append(timed("run_tunewright.py", path, db, options.threads))
    peer, default, tuned = (min(run["latency_us"] for run in found) for found in runs.values())
    rate = tuning["trials"] / tuning["seconds"]
    cells = [f"{peer:,.0f}", f"{default:,.0f}", f"{tuned:,.0f}", f"{peer / tuned:.2f}x", f"{rate:.0f}"]
    print(f"| {name} | {' | '.join(cells)} | {tuning['megabytes']:.0f} |", flush=True)
    limits = {
        "answer": all(run["correct"] for run in runs["default"] + runs["tuned"]),
        "speed": peer / tuned >= MIN_SPEED,
        "trial rate": rate >= MIN_TRIALS_A_SECOND.get(name, 0),
        "memory": tuning["megabytes"] < MAX_MEGABYTES,
    }
    return peer / tuned, tuned / default, [f"{name}: {limit}" for limit, is_kept in limits.items() if not is_kept]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these files")
    parser.add_argument("--awkward", action="store_true", help="awkward shapes in place of the twelve files")
    parser.add_argument("--seconds", type=float, default=10, help="of tuning, for each file")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    known = suite.SUITE | AWKWARD
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no {unknown[0]}. Choices: {', '.join(known)}")
    names = options.names or (AWKWARD if options.awkward else suite.SUITE)

    print("| File | ONNX Runtime, us | Default, us | Tuned, us | Tuned speed | Trials a second | Memory, MB |")
    print(f"{'|---' * 7}|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        speeds, defaults, misses = zip(
            *(compare(name, known[name], Path(folder), options) for name in names), strict=True
        )
    mean = statistics.geometric_mean(speeds)
    print(f"\nGeometric mean: {mean:.2f}x ONNX Runtime's speed, the lowest {min(speeds):.2f}x.")
    print(f"The default schedules reach {statistics.geometric_mean(defaults):.0%} of the tuned speed.")
    if missed := [miss for found in misses for miss in found] + ["the geometric mean"] * (mean < MIN_MEAN_SPEED):
        sys.exit(f"Missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
