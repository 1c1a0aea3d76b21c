"""A kernel written by hand, which shows what the pool did with it."""

import numpy as np

from tunewright.codegen import compile_object
from tunewright.target import Target

# Arguments: (iterations, threads, pause), visits of each iteration, the slot of each, and a count for each slot
# of the tasks that are in it. A task that finds its slot occupied adds 1000 to its visits.
_CENSUS = """
declare void @tunewright_parallel_for(ptr, ptr, i64, i64)
declare i32 @usleep(i32)

define internal void @task(ptr %arguments, i64 %begin, i64 %end, i64 %slot) {
entry:
  %all = load [4 x ptr], ptr %arguments
  %settings = extractvalue [4 x ptr] %all, 0
  %visits = extractvalue [4 x ptr] %all, 1
  %slots = extractvalue [4 x ptr] %all, 2
  %occupants = extractvalue [4 x ptr] %all, 3
  %occupant = getelementptr i64, ptr %occupants, i64 %slot
  %others = atomicrmw add ptr %occupant, i64 1 seq_cst
  %penalty = mul i64 %others, 1000
  %mark = add i64 %penalty, 1
  %pause_at = getelementptr i64, ptr %settings, i64 2
  %pause = load i32, ptr %pause_at
  %hurry = icmp eq i32 %pause, 0
  br i1 %hurry, label %loop, label %sleep
sleep:
  call i32 @usleep(i32 %pause)
  br label %loop
loop:
  %i = phi i64 [%begin, %entry], [%begin, %sleep], [%next, %loop]
  %visit = getelementptr i64, ptr %visits, i64 %i
  atomicrmw add ptr %visit, i64 %mark monotonic
  %slot_at = getelementptr i64, ptr %slots, i64 %i
  store i64 %slot, ptr %slot_at
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  atomicrmw sub ptr %occupant, i64 1 seq_cst
  ret void
}

define i32 @census(ptr %arguments, ptr %scratch) {
  %settings = load ptr, ptr %arguments
  %both = load [2 x i64], ptr %settings
  %count = extractvalue [2 x i64] %both, 0
  %threads = extractvalue [2 x i64] %both, 1
  call void @tunewright_parallel_for(ptr @task, ptr %arguments, i64 %count, i64 %threads)
  ret i32 0
}
"""


class Census:
    def __init__(self, runtime):
        self.runtime = runtime
        self.library = runtime.load([compile_object(_CENSUS, Target.host())], ["census"])

    def slots_used(self, count, threads, pause_us=0):
        """Runs one region, and asserts that each iteration ran once, alone in a slot that exists."""
        visits, slots, occupants = (np.zeros(size, np.int64) for size in (count + 1, count, 1024))
        settings = np.int64([count, threads, pause_us])
        self.runtime.call(self.library["census"], np.empty(0), settings, visits, slots, occupants)
        assert visits.tolist() == [1] * count + [0]
        assert all(0 <= slot < threads for slot in set(slots.tolist()))
        return set(slots.tolist())

    def reaches(self, threads):
        """Whether workers take part. The caller never waits for one, so on a busy machine that may take tries."""
        return any(len(self.slots_used(64, threads, pause_us=2000)) == threads for _ in range(200))
