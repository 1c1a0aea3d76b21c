"""All that a tuner knows of one task: its trials, what is out being measured, and what needs confirming."""

from __future__ import annotations

import dataclasses
import statistics
from collections import Counter
from collections.abc import Sequence

from tunewright.records import Batch, Candidate, Task, TaskProgress, TaskState, Trial, best_trial
from tunewright.search import Search

# A task gives up when this many trials of a run have failed and none has ever run.
_HOPELESS_AFTER = 16
_FINALISTS = 4
# A trial this much slower than the fastest did not lose by noise.
_FINALIST_RATIO = 1.15
# Kernels that take this long race in smaller fields, without a default that is this far behind.
_SLOW_US, _OUTRUN_RATIO = 20_000.0, 2.0
_FEWEST_BETWEEN_RACES = 24
_RACE_ATTEMPTS = 3


class TaskTuner:
    def __init__(self, task: Task, search: Search, default: Candidate, history: Sequence[Trial], spent: int) -> None:
        self.task, self.search, self.default = task, search, default
        self.flops = task.workload.program.flops
        self.trials = {trial.candidate.trace.key: trial for trial in history}
        self.spent = spent
        self.outstanding: set[str] = set()
        self.is_racing = False
        self.is_exhausted = False
        # (trials, fastest latency) after each batch, for telling how quickly the task improves.
        self.curve: list[tuple[int, float]] = []
        self._charged = list(self.trials)[max(0, len(self.trials) - spent) :]
        # The trials, scaled by how much the last race found timings to have moved: machines drift, and
        # stored trials may have had warm weights where these are cold.
        self._today = dict(self.trials)
        # How many trials had run when the last race that was won, and the present one, were handed out.
        self._raced_at: int | None = None
        self._racing_at = 0
        self._failed_races = 0
        self._has_history = best_trial(history) is not None
        self._is_learned = False
        self._ranking: list[Trial] = []
        self.finalists: list[Trial] = []
        self._refresh()

    @property
    def state(self) -> TaskState:
        if not self._ranking and self.trials and (self.spent >= _HOPELESS_AFTER or self.is_exhausted):
            return "failed"
        return "exhausted" if self.is_exhausted else "tuning"

    @property
    def fastest_us(self) -> float | None:
        """Confirmed or not."""
        return self._ranking[0].measurement.latency_us if self._ranking else None

    @property
    def needs_default(self) -> bool:
        return self.default.trace.key not in self.trials and self.default.trace.key not in self.outstanding

    @property
    def needs_race(self) -> bool:
        """Whether anything has run since the finalists were last timed together."""
        return bool(self._ranking) and self._raced_at != len(self._ranking) and self._failed_races < _RACE_ATTEMPTS

    @property
    def has_rivals(self) -> bool:
        return len(self.finalists) > 1

    @property
    def is_resumed(self) -> bool:
        """Whether its timings are from another day, and have not been checked against today's."""
        return self._has_history and self._raced_at is None and self.needs_race and not self.is_racing

    @property
    def is_race_due(self) -> bool:
        """Races during the search keep the stored best current. They grow rarer, so they cost a small share."""
        last = self._raced_at or 0
        is_challenged = bool(self._ranking) and not self._ranking[0].measurement.confirmed
        is_time = len(self._ranking) - last >= max(_FEWEST_BETWEEN_RACES, last // 2)
        return is_challenged and is_time and self.needs_race and not self.is_racing

    def _choose_finalists(self) -> list[Trial]:
        """The default comes first, so that it wins a tie."""
        fastest = self.fastest_us or 0.0
        count = _FINALISTS if fastest <= _SLOW_US else 2
        chosen = [trial for trial in self._ranking[:count] if _latency(trial) <= fastest * _FINALIST_RATIO]
        chosen[:0] = [trial for trial in self._ranking if trial.measurement.confirmed][:_FINALISTS]
        chosen[:0] = [
            trial
            for trial in self._ranking
            if trial.candidate.trace.key == self.default.trace.key
            and _latency(trial) <= max(fastest * _OUTRUN_RATIO, _SLOW_US)
        ]
        return list({trial.candidate.trace.key: trial for trial in chosen}.values())

    def propose(self, count: int, *, breadth: int, descend: bool) -> list[Candidate]:
        if not self._is_learned:
            self.search.learn(self._today)
            self._is_learned = True
        taken = self.trials.keys() | self.outstanding
        candidates = self.search.propose(count, taken, breadth=breadth, descend=descend)
        self.is_exhausted = len(candidates) < count
        return candidates

    def expect(self, batch: Batch) -> None:
        if batch.confirm:
            self.is_racing, self._racing_at = True, len(self._ranking)
        else:
            self.outstanding |= {candidate.trace.key for candidate in batch.candidates} - self.trials.keys()

    def tell(self, batch: Batch, trials: Sequence[Trial]) -> None:
        if batch.confirm:
            self._tell_race(trials)
            return
        for trial in trials:
            if (key := trial.candidate.trace.key) not in self.trials:
                self.trials[key] = self._today[key] = trial
                self._charged.append(key)
                self.spent += 1
        keys = {candidate.trace.key for candidate in batch.candidates}
        self.outstanding = {key for key in self.outstanding - keys if key not in self.trials}
        if any(key not in self.trials for key in keys):
            self.is_exhausted = False
            self.search.reopen()
        self._refresh()

    def progress(self) -> TaskProgress:
        measurements = [self.trials[key].measurement for key in self._charged]
        failures = [measurement for measurement in measurements if measurement.status != "ok"]
        default, best = self.trials.get(self.default.trace.key), best_trial(self.trials.values())
        # A resumed task that has never run may have had nothing left to try, and still has its causes.
        causes = failures or ([] if best else [trial.measurement for trial in self.trials.values()])
        return TaskProgress(
            workload=self.task.workload.key,
            name=self.task.workload.name,
            weight=self.task.weight,
            flops=self.flops,
            trials=self.spent,
            default_latency_us=default.measurement.latency_us if default else None,
            best_latency_us=best.measurement.latency_us if best else None,
            failures=dict(Counter(measurement.status for measurement in failures)),
            last_failure=causes[-1].message if causes else "",
            state=self.state,
        )

    def _tell_race(self, trials: Sequence[Trial]) -> None:
        self.is_racing = False
        raced = {
            key: trial
            for trial in trials
            if (key := trial.candidate.trace.key) in self.trials and self.trials[key].measurement.status == "ok"
        }
        ratios = [
            after / before
            for key, trial in raced.items()
            if (after := trial.measurement.latency_us) and (before := self._today[key].measurement.latency_us)
        ]
        drift = statistics.median(ratios) if ratios else 1.0
        self._today = {key: raced.get(key) or _scaled(trial, drift) for key, trial in self._today.items()}
        self.curve = [(count, latency * drift) for count, latency in self.curve]
        self.trials.update(raced)
        self._refresh()
        if any(trial.measurement.confirmed for trial in raced.values()):
            self._raced_at, self._failed_races = min(self._racing_at, len(self._ranking)), 0
        else:
            self._failed_races += 1

    def _refresh(self) -> None:
        self._ranking = sorted(
            (trial for trial in self._today.values() if trial.measurement.status == "ok"), key=_latency
        )
        self.finalists = self._choose_finalists()
        self._is_learned = False
        if self._ranking:
            self.curve.append((len(self.trials), _latency(self._ranking[0])))


def _latency(trial: Trial) -> float:
    return trial.measurement.latency_us or 0.0


def _scaled(trial: Trial, factor: float) -> Trial:
    if trial.measurement.latency_us is None:
        return trial
    return Trial(trial.candidate, dataclasses.replace(trial.measurement, latency_us=_latency(trial) * factor))
