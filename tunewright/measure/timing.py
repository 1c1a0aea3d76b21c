"""How long to time a kernel for, and what to make of the samples."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# Makes that many calls back to back, and returns the seconds that they took.
Timer = Callable[[int], float]

# A sample is long enough to dwarf the clock, and short enough that most miss the scheduler's interruptions.
_SAMPLE_SECONDS = 200e-6
_MOST_CALLS = 2000
_TRIAL_SECONDS = 4e-3
# From here on, waking threads and warming caches are a small part of one call.
_LONG_CALL = 2e-3
_VERY_LONG_CALL = 0.1
_LOSER_RATIO = 1.25
_WINDOW_SECONDS = 2e-3
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 40


@dataclass(frozen=True)
class Timing:
    seconds: float
    noise: float = 0.0


def time_trial(timer: Timer, first_call: float, best: float | None) -> Timing:
    """Time a kernel whose checked call took `first_call`, for no longer than its chance of beating `best` merits."""
    losing = math.inf if best is None else best * _LOSER_RATIO
    if first_call > _VERY_LONG_CALL or first_call > max(_LONG_CALL, 1.5 * losing):
        return Timing(first_call)
    is_long = first_call > _LONG_CALL
    calls = 1 if is_long else _calibrate(timer)
    samples = [first_call] if is_long else []
    while len(samples) < 3 or (sum(samples) * calls < _TRIAL_SECONDS and len(samples) < 32):
        samples.append(timer(calls) / calls)
        if len(samples) >= (2 if is_long else 4) and min(samples) > losing:
            break
    return _summary(samples)


def time_interleaved(timers: Sequence[Timer], estimates: Sequence[float], seconds: float) -> list[Timing]:
    """Time kernels in turns, so that whatever else the machine does weighs on all of them alike."""
    calls = [
        1 if estimate > _LONG_CALL else _calibrate(timer) for timer, estimate in zip(timers, estimates, strict=True)
    ]
    round_seconds = sum(max(estimate, _WINDOW_SECONDS) for estimate in estimates)
    rounds = max(_FEWEST_ROUNDS, min(_MOST_ROUNDS, int(seconds / round_seconds)))
    medians: list[list[float]] = [[] for _ in timers]
    for turn in range(rounds):
        for place in range(len(timers)):
            number = (turn + place) % len(timers)
            window = [timers[number](calls[number])]
            while sum(window) < _WINDOW_SECONDS and len(window) < 16:
                window.append(timers[number](calls[number]))
            medians[number].append(statistics.median_low(window) / calls[number])
    return [_summary(samples) for samples in medians]


def trial_seconds(latency: float) -> float:
    """About how long a kernel of this latency takes to check and time."""
    return 2 * _TRIAL_SECONDS + latency * (1 if latency > _VERY_LONG_CALL else 3)


def race_seconds(latency: float) -> float:
    """About the least that a kernel of this latency adds to a confirmation."""
    return _TRIAL_SECONDS + (1 + _FEWEST_ROUNDS) * max(latency, _WINDOW_SECONDS)


def _calibrate(timer: Timer) -> int:
    """The calls that make one sample. Finding out also wakes the threads and warms the caches."""
    calls = 1
    timer(calls)
    while (elapsed := timer(calls)) < _SAMPLE_SECONDS / 2 and calls < _MOST_CALLS:
        calls = min(_MOST_CALLS, math.ceil(calls * _SAMPLE_SECONDS / max(elapsed, 1e-8)))
    return calls


def _summary(samples: Sequence[float]) -> Timing:
    """The lower quartile: neighbours only ever add time, but the very least is luck."""
    ordered = sorted(samples)
    quarter = len(ordered) // 4
    low, high = ordered[quarter], ordered[-1 - quarter]
    return Timing(low, (high - low) / low if low > 0 else 0.0)
