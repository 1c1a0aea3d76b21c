import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runtime.kernels import Census
from tunewright.codegen import compile_object
from tunewright.runtime.loader import build_runtime

CORES = 6


@pytest.fixture(scope="module")
def census():
    """A pool that believes in six cores, whatever this machine has."""
    return Census(build_runtime(compile_object, CORES))


@pytest.mark.parametrize("threads", [1, 2, 3, 6, 1024])
def test_each_iteration_runs_once(census, threads):
    for count in (0, 1, 2, 5, 31, 32, 33, 97, 10_007):
        assert max(census.slots_used(count, threads), default=0) < CORES


def test_workers_take_part_and_wake_after_sleeping(census):
    assert census.reaches(3)
    time.sleep(0.05)
    assert census.reaches(3)


def test_callers_overlap_with_regions_of_changing_width(census):
    def call(seed):
        rng = random.Random(seed)
        return all(census.slots_used(rng.randrange(1, 200), rng.randrange(1, 5)) for _ in range(400))

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(call, range(8)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_workers_of_its_own(census):
    assert census.reaches(2)
    child = os.fork()
    if not child:
        try:
            os._exit(0 if census.reaches(2) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert census.reaches(2)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_a_worker_that_leaves_its_callers_core_keeps_its_mask(census):
    assert census.reaches(CORES)
    allowed = os.sched_getaffinity(0)
    try:
        for core in sorted(allowed)[:4]:
            os.sched_setaffinity(0, {core})
            assert census.reaches(CORES)
    finally:
        os.sched_setaffinity(0, allowed)

    def masks_are_whole():
        time.sleep(0.01)
        return all(os.sched_getaffinity(int(thread)) == allowed for thread in os.listdir("/proc/self/task"))

    assert any(masks_are_whole() for _ in range(200))
