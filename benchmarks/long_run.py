"""Whether memory stays flat in a long run: python benchmarks/long_run.py [WORKLOAD] [--trials N]

The exit status is 1 if the tuner and its children together grow by more than a tenth once their caches are full.
"""

import argparse
import sys
import tempfile

import psutil

import tunewright as tw

MAX_GROWTH = 0.1
STAGES = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", nargs="?", default="matmul:m=120,n=192,k=47")
    parser.add_argument("--trials", type=int, default=10_000)
    options = parser.parse_args()
    totals = []

    def watch(progress):
        if progress.trials >= (len(totals) + 1) * options.trials // STAGES:
            tuner = psutil.Process()
            ours, *children = (each.memory_info().rss / 1e6 for each in (tuner, *tuner.children(recursive=True)))
            totals.append(ours + sum(children))
            print(f"| {progress.trials:,} | {progress.seconds:.0f} | {ours:.0f} | {sum(children):.0f} |", flush=True)

    print("| Trials | Seconds | The tuner, MB | Its children, MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        result = tw.tune(options.workload, trials=options.trials, threads=2, db=f"{folder}/long.db", on_progress=watch)
    if result.trials < options.trials:
        sys.exit(f"This workload has only {result.trials} schedules. Give a larger one.")
    growth = totals[-1] / totals[0] - 1
    print(f"\nGrowth after the first {options.trials // STAGES:,} trials: {growth:.1%}.")
    if growth > MAX_GROWTH:
        sys.exit("Missed: flat memory")


if __name__ == "__main__":
    main()
