"""Trying random cases in child processes, counting them, and shrinking those that fail.

A case has `check()`, which raises if it fails; `features()`, the words under which it is counted; `smaller()`,
which yields simpler cases; and `as_test(name)`, its source as a test.
"""

import collections
import contextlib
import faulthandler
import itertools
import os
import resource
import signal
import time
import traceback
from multiprocessing import Pipe
from typing import NamedTuple

# Time on the CPU, so that a busy machine does not look like a hang.
CPU_SECONDS_A_CASE = 30
SEEDS_A_CHILD = 100
SECONDS_BETWEEN_TOTALS = 15
SHRUNK_OF_A_KIND = 5
SHRINKING_ATTEMPTS = 200


class Failure(NamedTuple):
    """Failures of one `kind` are taken for the same fault while shrinking."""

    kind: str
    details: str = ""


class Campaign:
    """`cases_of(seed)` yields one seed's cases, and the same ones each time."""

    def __init__(self, cases_of, report=print):
        self.cases_of, self.report = cases_of, report
        self.passed, self.features, self.failures = 0, collections.Counter(), collections.Counter()

    def run(self, seed, *, count=None, seconds=None):
        """From `seed` on, until so many cases were tried or so much time has passed."""
        started = reported = time.monotonic()
        with contextlib.closing(self._outcomes(seed)) as outcomes, contextlib.suppress(KeyboardInterrupt):
            for last_seed, case, failure in itertools.islice(outcomes, count):
                if failure:
                    self._explain(last_seed, case, failure)
                else:
                    self.passed += 1
                    self.features.update(case.features())
                now = time.monotonic()
                if seconds is not None and now - started >= seconds:
                    break
                if now - reported >= SECONDS_BETWEEN_TOTALS:
                    reported = now
                    self.report(f"Seeds {seed} to {last_seed}: {self._totals()}")
        self.report(f"Reached: {', '.join(f'{name} {number}' for name, number in sorted(self.features.items()))}")
        for kind, number in self.failures.most_common():
            self.report(f"{number} times: {kind}")
        self.report(f"In all: {self._totals()}")

    def _totals(self):
        return f"{self.passed} passed, {self.failures.total()} failed"

    def _outcomes(self, seed):
        """(seed, case, failure or None) without end. A failure ends its seed, and its child, whose state is suspect."""
        while True:
            case, seeds = None, range(seed, seed + SEEDS_A_CHILD)
            with contextlib.closing(_from_child(self._try_seeds, seeds)) as messages:
                for message in messages:
                    if isinstance(message, Failure):
                        yield seed, case, message
                    elif isinstance(message, int):
                        seed = message
                    elif message is None:
                        yield seed, case, None
                        case = None
                    else:
                        case = message
            seed += 1

    def _try_seeds(self, send, seeds):
        for seed in seeds:
            send(seed)
            for case in self.cases_of(seed):
                send(case)
                case.check()
                send(None)

    def _explain(self, seed, case, failure):
        self.failures[failure.kind] += 1
        self.report(f"Seed {seed} fails: {failure.kind}")
        if self.failures[failure.kind] > SHRUNK_OF_A_KIND:
            return
        # Without a case, it was making one that failed.
        if case:
            case, failure = shrink(case, failure)
        self.report("\n".join([failure.details, case.as_test(f"test_seed_{seed}") if case else "", ""]))


def failure_of(case):
    with contextlib.closing(_from_child(lambda send: case.check())) as messages:
        return next(messages, None)


def shrink(case, failure):
    """The simplest case found that fails in the same way, with its failure."""
    candidates, position, has_shrunk = case.smaller(), 0, False
    for _ in range(SHRINKING_ATTEMPTS):
        if (candidate := next(candidates, None)) is None:
            if not has_shrunk:
                break
            candidates, position, has_shrunk = case.smaller(), 0, False
        elif (found := failure_of(candidate)) and found.kind == failure.kind:
            # Go on from the same place: what did not help before seldom does now.
            case, failure, has_shrunk = candidate, found, True
            candidates = itertools.islice(case.smaller(), position, None)
        else:
            position += 1
    return case, failure


def _from_child(work, *arguments):
    """What `work(send, *arguments)` sends from a forked child, and then a `Failure` if it raises or is killed."""
    receiver, sender = Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            receiver.close()
            _work_as_child(sender, work, arguments)
        finally:
            os._exit(0)
    sender.close()
    try:
        with receiver, contextlib.suppress(EOFError):
            while True:
                yield receiver.recv()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGPROF:
        yield Failure(f"no result in {CPU_SECONDS_A_CASE} s")
    elif status:
        yield Failure(f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}")


def _work_as_child(sender, work, arguments):
    def send(message):
        sender.send(message)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_A_CASE)

    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_A_CASE)
    try:
        work(send, *arguments)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} in {frame.name} ({os.path.basename(frame.filename)})"
        send(Failure(kind, "".join(traceback.format_exception(error, limit=-4))))
