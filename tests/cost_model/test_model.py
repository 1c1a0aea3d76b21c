import numpy as np
import pytest

from tunewright.cost_model import FEWEST_SAMPLES, CostModel


def samples(count, seed, scale=1.0):
    rows = np.random.default_rng(seed).random((count, 6), np.float32)
    return [(row, scale * (1 + 3 * abs(row[0] - 0.3) + row[1])) for row in rows]


def test_unseen_schedules_are_ranked_from_workloads_of_any_size():
    model = CostModel()
    model.update("small", samples(60, 0))
    model.update("large", samples(60, 1, scale=1e4))
    rows, latencies = zip(*samples(200, 2), strict=True)
    assert np.corrcoef(model.predict(rows), latencies)[0, 1] < -0.85


def test_it_learns_as_results_arrive():
    model, data = CostModel(), samples(100, 0)
    low, high = np.full(6, 0.1, np.float32), np.full(6, 0.9, np.float32)
    model.update("w", [(row, 1 + row[2]) for row, _ in data[:30]])
    assert np.argmax(model.predict([low, high])) == 0
    model.update("w", [(row, 2 - row[2]) for row, _ in data])
    assert np.argmax(model.predict([low, high])) == 1


def test_failures_rank_last():
    model = CostModel()
    model.update("w", [(row, None if row[3] > 0.5 else 5.0) for row, _ in samples(50, 0)])
    rows = [row for row, _ in samples(50, 1)]
    runs, fails = model.predict([r for r in rows if r[3] < 0.4]), model.predict([r for r in rows if r[3] > 0.6])
    assert min(runs) > max(fails)


@pytest.mark.parametrize(
    "latencies",
    [[], [3.0], [1.0, 2.0], [0.0, 0.0], [None, None], [0.0, 1.0, None] * 10],
    ids=["no timings", "one", "exactly two", "all zero", "all failed", "a zero among others"],
)
def test_training_survives(latencies):
    model = CostModel()
    rows = [row for row, _ in samples(len(latencies), 0)]
    model.update("w", list(zip(rows, latencies, strict=True)))
    scores = model.predict([np.zeros(6, np.float32), np.full(6, np.nan, np.float32)])
    assert np.isfinite(scores).tolist() == [True, True]
    assert model.predict([]) == []
    assert model.is_ready == (len(latencies) >= FEWEST_SAMPLES)
