"""Timing many schedules of one workload so that a machine's slow spells cancel out."""

from tunewright.records import Batch, Candidate

# The packed weights of a larger field would push one another out of the cache.
FIELD = 12


class RelativeTimings:
    """Each schedule is checked, and then timed in turns with the default. Its figure is its share of that one's."""

    def __init__(self, measurer, workload, default, *, cold=False, seconds_each=0.016):
        self.measurer, self.workload, self.default = measurer, workload, default
        self.cold, self.seconds_each = cold, seconds_each
        self.known = {default.key: 1.0}

    def of(self, traces):
        """The figure of each trace, or None where it failed. No trace is timed twice."""
        new = list({trace.key: trace for trace in traces if trace.key not in self.known}.values())
        for start in range(0, len(new), FIELD):
            field = tuple(map(Candidate, [self.default, *new[start : start + FIELD]]))
            batch = Batch(self.workload, field, True, self.cold, race_seconds=self.seconds_each * len(field))
            timed = {trial.candidate.trace.key: trial.measurement.latency_us for trial in self.measurer.measure(batch)}
            yardstick = timed.get(self.default.key)
            self.known |= {
                key: latency / yardstick if latency and yardstick else None for key, latency in timed.items()
            }
        return [self.known.get(trace.key) for trace in traces]
