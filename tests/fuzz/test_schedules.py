"""The fuzzer passes on today's code, and catches faults that are planted in it."""

import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz import campaign, schedules
from tests.fuzz.campaign import Campaign, failure_of
from tests.fuzz.planting import pasted_test, planted_read
from tests.fuzz.schedules import ScheduleCase
from tests.programs import chain
from tunewright import ir
from tunewright.codegen import accumulate
from tunewright.target import Target


def run(cases_of=schedules.cases, **limits):
    lines = []
    tried = Campaign(cases_of, lines.append)
    tried.run(0, **limits)
    return tried, "\n".join(lines)


@pytest.mark.slow
def test_the_command_counts_what_it_ran():
    command = [sys.executable, "-m", "tests.fuzz", "schedules", "--seed", "0", "--count", "40"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "In all: 40 passed, 0 failed"), result.stdout


@pytest.mark.slow
def test_a_planted_miscompile_is_found_and_shrunk_to_a_test_that_fails_with_it_alone(monkeypatch):
    monkeypatch.setattr(campaign, "SHRUNK_OF_A_KIND", 1)
    with monkeypatch.context() as planting:
        # Every reduction starts from 9.
        planting.setattr(accumulate, "_so_far", lambda store, outer_reduced: ir.const(9, store.buffer.dtype))
        tried, report = run(count=20)
        assert list(tried.failures) == ["AssertionError in assert_same_results (harness.py)"]
        assert report.count("Step(") <= 4
        with pytest.raises(AssertionError, match="results differ"):
            pasted_test(report)()
    pasted_test(report)()


@pytest.mark.parametrize(
    ("buffer", "place", "side"),
    [("a", -1, None), ("a", 5, None), ("c", 5, None), ("b", -1, "start"), ("b", 5, "end")],
    ids=["before an input", "after an input", "after an output", "before a temporary", "after a temporary"],
)
def test_a_planted_read_beside_a_buffer_is_caught_though_the_results_are_right(buffer, place, side):
    case = ScheduleCase(json.dumps(ir.program_to_json(chain((5,)))), [], Target.host(1), side)
    with planted_read(lambda name, size: min(max(place, 0), 4) if name == buffer else None):
        assert failure_of(case) is None
    with planted_read(lambda name, size: place if name == buffer else None):
        assert failure_of(case).kind in ("killed by SIGSEGV", "killed by SIGBUS")


@dataclasses.dataclass
class Numbers:
    """Dies of a 7, and hangs on an 8."""

    numbers: list[int]

    def check(self):
        if 7 in self.numbers:
            os.kill(os.getpid(), signal.SIGKILL)
        while 8 in self.numbers:
            pass

    def features(self):
        return ["numbers"]

    def smaller(self):
        return (Numbers(self.numbers[:n] + self.numbers[n + 1 :]) for n in range(len(self.numbers)))

    def as_test(self, name):
        return f"{name}: {self.numbers}"


def test_a_campaign_outlives_a_crash_a_hang_and_a_broken_generator(monkeypatch):
    monkeypatch.setattr(campaign, "CPU_SECONDS_A_CASE", 0.3)
    by_seed = {0: [1], 1: [2, 7, 3], 2: [8], 4: [5]}
    tried, report = run(lambda seed: [Numbers(by_seed[seed])], count=5)
    assert tried.passed == 2
    assert re.findall(r"Seed (\d) fails: (\w+)", report) == [("1", "killed"), ("2", "no"), ("3", "KeyError")]
    assert "test_seed_1: [7]" in report
