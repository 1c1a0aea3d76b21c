"""Ctrl-C and SIGKILL at random moments of real commands: `python -m tests.fuzz.interruptions tune --seconds 60`."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tunewright import load_package
from tunewright.database import open_database
from tunewright.target import usable_cores

SPEC = "matmul:m=48,n=64,k=32"
PATIENCE_SECONDS = 60
# Until it has worked this long, the interpreter itself is starting, and prints what it likes.
_STARTING_SECONDS = 0.05
# Each command's arguments, and the seconds within which it does all that it ever does.
_COMMANDS = {
    "tune": (["tune", SPEC, "--trials", "40", "--threads", "1"], 3.0),
    "compile": (["compile", SPEC, "--output", "package"], 1.2),
    "serve": (["serve", "--port", "0", "--threads", "1"], 3.5),
    "bench": (["bench", SPEC, "--seconds", "100", "--threads", "1"], 2.5),
}


class Command(subprocess.Popen):
    """A command as a terminal runs it: in a process group of its own, with Ctrl-C not ignored."""

    def __init__(self, folder, *arguments, program=("-m", "tunewright")):
        self._log = folder / f"{time.monotonic_ns()}.log"
        with self._log.open("w") as log:
            super().__init__(
                [sys.executable, *program, *map(str, arguments)],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def printed(self):
        return self._log.read_text()

    def end_with(self, number):
        """Signal it, and check that it and all its descendants end without a traceback. Returns how many it had."""
        descendants = psutil.Process(self.pid).children(recursive=True)
        try:
            (os.killpg if number == signal.SIGINT else os.kill)(self.pid, number)
            self.send_signal(signal.SIGCONT)
            self.wait(PATIENCE_SECONDS)
            deadline = time.monotonic() + PATIENCE_SECONDS / 3
            while left := [each for each in descendants if _is_alive(each)]:
                assert time.monotonic() < deadline, f"These were left: {[each.cmdline() for each in left]}"
                time.sleep(0.02)
        finally:
            self.kill()
            for each in filter(_is_alive, descendants):
                each.kill()
        assert "Traceback" not in self.printed and "KeyboardInterrupt" not in self.printed, self.printed
        assert self.returncode in (0, 1, -number), self.printed
        return len(descendants)


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def count_records(db):
    """Also checks that the file is sound, and that the jobs and the summaries count the same records."""
    with open_database(db) as database, database.read() as connection:
        assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
        queries = ("count(*) FROM records", "total(trials) FROM jobs", "total(trials) FROM summaries")
        (count,) = {connection.exec_driver_sql(f"SELECT {query}").scalar() for query in queries}
    return count


def _try_once(folder, name, rng):
    arguments, seconds = _COMMANDS[name]
    slowness = max(1, os.getloadavg()[0] / usable_cores())
    db = folder / f"{rng.choice(['shared', time.monotonic_ns()])}.db"
    before = count_records(db) if db.exists() else 0
    had_package = (folder / "package" / "manifest.json").exists()
    numbers = rng.choice([[signal.SIGKILL], [signal.SIGINT], [signal.SIGINT], [signal.SIGINT, signal.SIGINT]])
    delay = rng.uniform(0, seconds * slowness)
    print(f"{' and '.join(number.name for number in numbers)} after {delay:.2f} s", flush=True)
    command = Command(folder, *arguments, "--db", db)
    while sum(psutil.Process(command.pid).cpu_times()[:2]) < _STARTING_SECONDS:
        time.sleep(0.005)
    time.sleep(delay)
    for number in numbers[1:]:
        os.killpg(command.pid, number)
        time.sleep(rng.uniform(0, 0.1))
    command.end_with(numbers[0])
    assert count_records(db) >= before
    if had_package:
        load_package(folder / "package")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=_COMMANDS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    rng, end, count, faults = random.Random(options.seed), time.monotonic() + options.seconds, 0, 0
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end:
            count += 1
            try:
                _try_once(Path(folder), options.command, rng)
            except AssertionError as fault:
                faults += 1
                print(f"Fault: {fault}")
    print(f"{count} interruptions, {faults} faults.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
