"""Tuning on this machine: the tuner's batches go to a measurer, and their results to the database."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from tunewright.cost_model import FEWEST_SAMPLES
from tunewright.database import Database
from tunewright.measure import Measurer
from tunewright.records import Budget, Progress, Task, Trial
from tunewright.rules import Rule
from tunewright.tuner.tuner import Tuner

# The probe takes a tenth of a second or two, which smaller budgets cannot spare.
_PROBE_FROM_SECONDS, _PROBE_FROM_TRIALS = 5.0, 100


def tune_locally(
    tasks: Sequence[Task],
    budget: Budget,
    measurer: Measurer,
    database: Database,
    *,
    name: str,
    seed: int,
    rules: Sequence[Rule] | None,
    started: float,
    on_progress: Callable[[Progress], object],
) -> Progress:
    """Tune, counting seconds from `started` on the monotonic clock.

    Ctrl-C ends the search, confirms what was found, and only then raises KeyboardInterrupt. A second one does not wait.
    """
    target = measurer.target
    history = {task.workload.key: database.history(task.workload.key, target) for task in tasks}
    tuner = Tuner(
        tasks, target, budget, seed=seed, rules=rules, history=history, clock=lambda: time.monotonic() - started
    )
    # XGBoost is slow to import, and the first builds leave this process idle.
    importer = threading.Thread(target=importlib.import_module, args=["xgboost"], daemon=True)
    if (budget.trials or FEWEST_SAMPLES) + sum(map(len, history.values())) >= FEWEST_SAMPLES:
        importer.start()

    def wait_for_imports() -> None:
        if importer.is_alive():
            importer.join()

    wants_probe = (budget.seconds or math.inf) >= _PROBE_FROM_SECONDS and (
        budget.trials or math.inf
    ) >= _PROBE_FROM_TRIALS
    peak = None
    with (
        _deferred_interrupt(measurer.interrupt) as interrupted,
        database.local_run(tasks, target, name=name, trials=budget.trials, seconds=budget.seconds, seed=seed) as run,
    ):
        while True:
            if interrupted.is_set() or run.cancelled:
                tuner.finish()
                run.interrupted()
            on_progress(dataclasses.replace(tuner.progress(), state="running", job=run.id, peak_gflops=peak))
            asked = time.monotonic()
            if (batch := tuner.ask()) is None:
                break
            search_seconds = time.monotonic() - asked
            if batch.seconds is not None:
                batch = dataclasses.replace(batch, seconds=batch.seconds - search_seconds)
            trials: list[Trial] = []
            try:
                for trial in measurer.measure(batch, wait_for_imports):
                    trials.append(trial)
            finally:
                run.add(batch.workload.key, trials, search_seconds=search_seconds, confirm=batch.confirm)
            tuner.tell(batch, trials)
            if wants_probe and trials and not interrupted.is_set():
                wants_probe, peak = False, _probe(measurer, database)
        was_stopped = interrupted.is_set() or run.cancelled
    result = dataclasses.replace(_concluded(tuner.progress(), was_stopped), job=run.id, peak_gflops=peak)
    on_progress(result)
    if interrupted.is_set():
        raise KeyboardInterrupt
    return result


def _probe(measurer: Measurer, database: Database) -> float | None:
    """The peak is only shown, so a probe that was cut short does not end the run."""
    with contextlib.suppress(RuntimeError):
        machine = measurer.probe()
        database.describe_target(measurer.target, machine.peak_gflops, machine.bandwidth_gbs)
        return machine.peak_gflops
    return None


def _concluded(progress: Progress, was_stopped: bool) -> Progress:
    state, note = "finished", ""
    unmeasured = sum(task.best_latency_us is None and not task.trials for task in progress.tasks)
    if was_stopped:
        state, note = "cancelled", "Stopped early. All that was measured is stored, and another run goes on from there."
    elif all(task.state == "failed" for task in progress.tasks):
        state = "failed"
    elif unmeasured:
        note = f"The budget ran out before {unmeasured} of the {len(progress.tasks)} kernels were measured."
    elif all(task.state != "tuning" for task in progress.tasks):
        note = "Every schedule that the rules offer has been measured."
    return dataclasses.replace(progress, state=state, note=note)


@contextlib.contextmanager
def _deferred_interrupt(on_interrupt: Callable[[], object]) -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into an event, so that it cannot land inside a write or a message."""
    interrupted = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return

    def handle(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupted.set()
        on_interrupt()

    signal.signal(signal.SIGINT, handle)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
