"""The examples check their own results, so here they only have to run and say so."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("write_a_program", "after 16 trials, and the result agrees"),
        ("schedule_by_hand", "in vectorized(16):"),
        ("custom_rule", "space holds 4 schedules"),
    ],
)
def test_an_example_runs(name, expected):
    finished = subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stderr
    assert expected in finished.stdout
