"""Fuzz one of our readers, guided by coverage: `python -m tests.fuzz.readers trace --seconds 60`.

Only a TunewrightError may come out, and quickly. The first input of each other outcome is saved.
"""

import argparse
import contextlib
import importlib
import io
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

from tests.fuzz.readers_damage import damage

# Of this process's own time, and generous, since instrumented code is several times slower.
_SLOW_SECONDS = 10
_LONGEST_INPUT = 1 << 16
# Coverage is taken of this module and of what it imports. The rest runs at full speed.
_COVERED = {"program": "ir", "trace": "scheduler", "spec": "ops", "export": "database.ingest", "manifest": "executable"}


class _TooSlow(BaseException):
    pass


class _Campaign:
    def __init__(self, name, seconds):
        with atheris.instrument_imports(include=["tunewright"]), contextlib.redirect_stderr(io.StringIO()):
            importlib.import_module(f"tunewright.{_COVERED[name]}")
        from tests.fuzz.readers_targets import READERS, WORDS
        from tunewright.errors import TunewrightError

        self.reader, self.words, self.refusal = READERS[name], WORDS, TunewrightError
        self.seeds = self.reader.seeds()
        self.corpus = Path(tempfile.mkdtemp(prefix="tunewright-corpus-"))
        for number, seed in enumerate(self.seeds):
            (self.corpus / str(number)).write_text(json.dumps(seed))
        self.name, self.end = name, time.process_time() + seconds
        self.inputs, self.accepted, self.slowest, self.faults = 0, 0, 0.0, set()

    def mutate(self, data, most_bytes, seed):
        rng = random.Random(seed)
        try:
            document = json.loads(data)
        except (ValueError, RecursionError):
            return json.dumps(rng.choice(self.seeds)).encode()
        if isinstance(document, str):
            document = atheris.Mutate(document.encode(errors="replace"), 400).decode(errors="replace")
        elif rng.random() < 0.05:
            return atheris.Mutate(data, most_bytes)
        for _ in range(rng.choice([1, 1, 2, 4])):
            damage(document, rng.choice(self.seeds), self.words, rng)
        return json.dumps(document).encode()[:most_bytes]

    def try_one(self, data):
        started = time.process_time()
        if started > self.end:
            self._finish()
        try:
            document = json.loads(data)
        except (ValueError, RecursionError):
            return
        self.inputs += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, _SLOW_SECONDS)
        try:
            self.reader.read(document)
            self.accepted += 1
        except self.refusal:
            pass
        except (Exception, _TooSlow) as error:
            self._report(error, data)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        self.slowest = max(self.slowest, time.process_time() - started)

    def _report(self, error, data):
        place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
        if (kind := (type(error), place.filename, place.lineno)) not in self.faults:
            self.faults.add(kind)
            with tempfile.NamedTemporaryFile(prefix=f"tunewright-{self.name}-", suffix=".json", delete=False) as file:
                file.write(data)
            print(f"Fault, with the input {file.name}:", *traceback.format_exception(error, limit=-6), flush=True)

    def _finish(self):
        counts = f"{self.inputs} inputs, {self.accepted} accepted, {len(self.faults)} faults"
        print(f"{self.name}: {counts}. The slowest took {self.slowest:.2f} s.", flush=True)
        shutil.rmtree(self.corpus)
        # libFuzzer never returns, and would take an ordinary exit for a crash.
        os._exit(bool(self.faults))


def _give_up(*_):
    raise _TooSlow


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=_COVERED)
    parser.add_argument("--seconds", type=float, default=60, help="of one core")
    parser.add_argument("--seed", type=int, default=0, help="0 draws one")
    options = parser.parse_args()
    campaign = _Campaign(options.reader, options.seconds)
    signal.signal(signal.SIGVTALRM, _give_up)
    flags = [f"-seed={options.seed}", f"-max_len={_LONGEST_INPUT}", "-mutate_depth=2", "-cross_over=0", "-verbosity=0"]
    # libFuzzer's own limits are on the wall clock, which a busy machine would trip.
    flags += ["-timeout=100000", "-report_slow_units=100000", f"-artifact_prefix={tempfile.gettempdir()}/"]
    atheris.Setup([sys.argv[0], str(campaign.corpus), *flags], campaign.try_one, custom_mutator=campaign.mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
