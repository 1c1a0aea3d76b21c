"""Which task gets the next batch: the one whose next trials should cut the model's latency most."""

from __future__ import annotations

from collections.abc import Sequence

from tunewright.measure.timing import trial_seconds
from tunewright.tuner.task import TaskTuner

# Roughly what proposing and building add to each trial.
_BUILD_SECONDS = 0.03
_RECENT_TRIALS = 24
# With no other evidence, the n-th trial is expected to gain this share of the latency, divided by n.
_PRIOR_GAIN = 0.1
_LEAST_HEADROOM = 0.2


def seconds_per_trial(task: TaskTuner) -> float:
    """From latencies alone, never from a clock, so that equal measurements lead to equal proposals."""
    return _BUILD_SECONDS + trial_seconds((task.fastest_us or 0.0) / 1e6)


def most_promising(open_tasks: Sequence[TaskTuner], all_tasks: Sequence[TaskTuner], *, by_time: bool) -> TaskTuner:
    """`by_time` says that seconds are what is scarce, so a task whose trials take longer must promise more."""
    best_rate = max(map(_rate, all_tasks))
    typical_us = max(task.fastest_us or 1.0 for task in all_tasks)

    def promise(task: TaskTuner) -> float:
        tried = len(task.tried) + len(task.outstanding)
        # A kernel that is near the best arithmetic rate of any has little left to gain.
        headroom = max(_LEAST_HEADROOM, 1 - _rate(task) / best_rate) if best_rate else 1.0
        gain = _PRIOR_GAIN * headroom / (tried + 4) + _recent_gain(task) / (1 + len(task.outstanding))
        # A task that has nothing that runs is as urgent as the slowest.
        saving = task.task.weight * (typical_us if task.fastest_us is None else task.fastest_us) * gain
        return saving / seconds_per_trial(task) if by_time else saving

    return max(open_tasks, key=promise)


def _rate(task: TaskTuner) -> float:
    return task.flops / task.fastest_us if task.fastest_us else 0.0


def _recent_gain(task: TaskTuner) -> float:
    """The share of its latency that the task has lately gained in a trial, discounted because gains dwindle."""
    if not task.curve:
        return 0.0
    count, latency = task.curve[-1]
    earlier = [point for point in task.curve if point[0] <= count - _RECENT_TRIALS]
    _, before = earlier[-1] if earlier else task.curve[0]
    return max(0.0, 1 - latency / before) / (4 * _RECENT_TRIALS) if before else 0.0
