; What the pool must do for itself in a program without Python: count the usable cores, and hear of forks.
; This is for Linux, and relies on the declarations in `placement.ll`.

@unified_quota = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@legacy_quota = private constant [36 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_quota_us\00"
@legacy_period = private constant [37 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_period_us\00"
@read_mode = private constant [2 x i8] c"r\00"
@two_numbers = private constant [10 x i8] c"%lld %lld\00"

declare i32 @pthread_atfork(ptr, ptr, ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)
declare i1024 @llvm.ctpop.i1024(i1024)
declare i64 @llvm.umax.i64(i64, i64)

define internal i64 @first_use() nounwind {
  %mask = alloca i1024
  %quota_at = alloca i64
  %period_at = alloca i64
  call i32 @pthread_atfork(ptr null, ptr null, ptr @tunewright_forget_threads)

  ; The call fails on a machine with more than 1024 cores, and then all bits stay set.
  store i1024 -1, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask)
  %bits = load i1024, ptr %mask
  %set = call i1024 @llvm.ctpop.i1024(i1024 %bits)
  %allowed = trunc i1024 %set to i64

  ; No quota reads as "max" or as -1. Either way it stays the largest number.
  store i64 -1, ptr %quota_at
  store i64 1, ptr %period_at
  call void @read_numbers(ptr @legacy_quota, ptr %quota_at, ptr %period_at)
  call void @read_numbers(ptr @legacy_period, ptr %period_at, ptr %period_at)
  call void @read_numbers(ptr @unified_quota, ptr %quota_at, ptr %period_at)
  %quota = load i64, ptr %quota_at
  %period = load i64, ptr %period_at
  %divisor = call i64 @llvm.umax.i64(i64 %period, i64 1)
  %paid_for = udiv i64 %quota, %divisor
  %usable = call i64 @llvm.umin.i64(i64 %allowed, i64 %paid_for)
  %cores = call i64 @llvm.umax.i64(i64 %usable, i64 1)
  ret i64 %cores
}

define internal void @read_numbers(ptr %path, ptr %first, ptr %second) nounwind {
entry:
  %file = call ptr @fopen(ptr %path, ptr @read_mode)
  %missing = icmp eq ptr %file, null
  br i1 %missing, label %return, label %read
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @two_numbers, ptr %first, ptr %second)
  call i32 @fclose(ptr %file)
  br label %return
return:
  ret void
}
