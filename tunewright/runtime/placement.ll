; Keeping a worker off its caller's core, on Linux.
;
; When another library's idle thread spins on the free core, Linux starts or wakes a worker beside its caller,
; sees the load as even, and leaves it there. The region then runs at one thread's speed.

declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)

; Written only when it changes, so that the line stays in both caches.
define internal void @note_callers_core(ptr %slot) nounwind {
entry:
  %noted_at = getelementptr %slot, ptr %slot, i64 0, i32 8
  %noted = load atomic i32, ptr %noted_at monotonic, align 4
  %core = call i32 @sched_getcpu()
  %same = icmp eq i32 %noted, %core
  br i1 %same, label %return, label %note
note:
  store atomic i32 %core, ptr %noted_at monotonic, align 4
  br label %return
return:
  ret void
}

; Taking the core out of the affinity mask moves the thread. The mask is then put back, so nothing stays pinned.
define internal void @leave_callers_core(ptr %slot) nounwind {
entry:
  %allowed = alloca [16 x i64]
  %others = alloca [16 x i64]
  %noted_at = getelementptr %slot, ptr %slot, i64 0, i32 8
  %noted = load atomic i32, ptr %noted_at monotonic, align 4
  %core = call i32 @sched_getcpu()
  %same = icmp eq i32 %noted, %core
  %in_mask = icmp ult i32 %core, 1024
  %crowded = and i1 %same, %in_mask
  br i1 %crowded, label %ask, label %return
ask:
  %error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %allowed)
  %known = icmp eq i32 %error, 0
  br i1 %known, label %move, label %return
move:
  %mask = load [16 x i64], ptr %allowed
  store [16 x i64] %mask, ptr %others
  %wide_core = zext i32 %core to i64
  %word_number = lshr i64 %wide_core, 6
  %bit_number = and i64 %wide_core, 63
  %word_at = getelementptr i64, ptr %others, i64 %word_number
  %word = load i64, ptr %word_at
  %bit = shl i64 1, %bit_number
  %rest = xor i64 %bit, -1
  %cleared = and i64 %word, %rest
  store i64 %cleared, ptr %word_at
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %others)
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  br label %return
return:
  ret void
}
