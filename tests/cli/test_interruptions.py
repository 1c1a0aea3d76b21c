"""Signals at chosen moments, and runs side by side. `tests.fuzz.interruptions` tries random moments."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.fuzz.interruptions import PATIENCE_SECONDS, SPEC, Command, count_records
from tests.server.harness import eventually
from tunewright.cli import running

FROZEN = str(Path(__file__).with_name("frozen.py"))
TUNE = ("tune", SPEC, "--trials", 6, "--threads", 1)


def frozen_at(moment, folder, *arguments):
    command = Command(folder, *arguments, program=(FROZEN, moment))
    assert os.WIFSTOPPED(os.waitpid(command.pid, os.WUNTRACED)[1]), command.printed
    return command


def test_ctrl_c_while_starting(tmp_path):
    command = frozen_at("starting", tmp_path, *TUNE)
    command.end_with(signal.SIGINT)
    assert (command.returncode, command.printed) == (1, "")


def test_ctrl_c_in_a_finaliser_is_not_lost(run, monkeypatch):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def command(*arguments, **options):
        Interrupted()
        for _ in range(PATIENCE_SECONDS * 100):
            time.sleep(0.01)

    monkeypatch.setattr(sys, "unraisablehook", sys.__unraisablehook__)
    monkeypatch.setattr(running, "app", command)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run() == (1, "", "")
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "number", "fewest_records"),
    [
        ("migrating", signal.SIGKILL, 0),
        ("building", signal.SIGINT, 1),
        ("timing", signal.SIGKILL, 1),
        ("storing", signal.SIGKILL, 1),
    ],
)
def test_an_interrupted_tune_leaves_its_records_and_no_process(tmp_path, moment, number, fewest_records):
    command = frozen_at(moment, tmp_path, *TUNE)
    assert command.end_with(number) >= 1
    assert command.returncode == (1 if number == signal.SIGINT else -number)
    assert fewest_records <= count_records(os.environ["TUNEWRIGHT_DB"]) <= 6


@pytest.mark.slow
def test_a_killed_server_takes_its_workers_and_their_children_along(tmp_path):
    server = Command(tmp_path, "serve", "--port", 0, "--threads", 1)
    try:
        eventually(lambda: "The worker is ready." in server.printed or server.poll() is not None)
    finally:
        assert server.end_with(signal.SIGKILL) >= 3


@pytest.mark.slow
def test_a_killed_bench_takes_its_systems_along(tmp_path):
    bench = Command(tmp_path, "bench", "relu:shape=4", "--seconds", 3600, "--threads", 1)
    try:
        eventually(lambda: "Timing" in bench.printed or bench.poll() is not None)
        (system,) = psutil.Process(bench.pid).children()
        before = system.cpu_times().user
        eventually(lambda: system.cpu_times().user > before + 0.1)
    finally:
        bench.end_with(signal.SIGKILL)


@pytest.mark.slow
def test_two_runs_share_a_new_database(tmp_path):
    commands = [Command(tmp_path, *TUNE, "--seed", seed) for seed in range(2)]
    assert [command.wait(2 * PATIENCE_SECONDS) for command in commands] == [0, 0], [each.printed for each in commands]
    # A candidate that both have measured is stored once.
    assert 6 <= count_records(os.environ["TUNEWRIGHT_DB"]) <= 12
