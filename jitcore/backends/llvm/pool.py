"""The thread pool, as LLVM IR.

`jitcore_launch(kernel, context, tasks)` gives each thread a range of the tasks, the same one every time, so
that its data stays in that core's cache; a thread that runs out takes from the others. The caller works
too, and runs alone if another caller has the pool. Idle workers spin for a moment, because the next kernel
usually follows at once, and then sleep on one of CPython's own locks, which every platform has.
"""

from __future__ import annotations

# A pause is 40 to 140 cycles on x86, so workers spin for 100 to 300 microseconds.
_SPINS = {"x86_64": 5000}
_PLAIN_SPINS = 200_000
_PAUSES = {
    "x86_64": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "aarch64": ("declare void @llvm.aarch64.hint(i32)", "call void @llvm.aarch64.hint(i32 1)"),
}
# The state is lines of 128 bytes, so that what different threads write never shares a cache line. The very
# first word says that the pool is taken. From "threads" on, each has a line: tasks left, asleep, its lock.
_FIELDS = {
    **{"started": (0, 1), "nap": (0, 2)},
    **{"epoch": (1, 0), "kernel": (1, 1), "context": (1, 2), "tasks": (1, 3)},
    **{"done": (2, 0), "threads": (3, 0)},
}


def pool_source(threads: int, architecture: str) -> str:
    """All of the pool's state is in `jitcore_pool`, and zeroing that restarts it."""
    declaration, pause = _PAUSES.get(architecture, ("", ""))
    spins = _SPINS.get(architecture, _PLAIN_SPINS)
    field = {
        name: f"getelementptr (%line, ptr @jitcore_pool, i64 {a}, i64 {b})"
        for name, (a, b) in _FIELDS.items()
    }
    return f"""
%line = type [16 x i64]
@jitcore_pool = global [{threads + 3} x %line] zeroinitializer, align 128

{declaration}
declare i1 @jitcore_poll(ptr)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)

; Runs tasks until none is left. The job is only read after a claim, which keeps it from ending.
define internal void @drain(i64 %worker) nounwind {{
entry:
  br label %next_range
next_range:
  %step = phi i64 [0, %entry], [%step_after, %exhausted]
  %before = phi i64 [0, %entry], [%count, %exhausted]
  %sum = add i64 %worker, %step
  %owner = urem i64 %sum, {threads}
  %left_at = getelementptr %line, ptr {field["threads"]}, i64 %owner
  br label %look
look:
  %count = phi i64 [%before, %next_range], [%count, %claim], [%count_after, %run]
  %left = load atomic i64, ptr %left_at monotonic, align 8
  %none = icmp eq i64 %left, 0
  br i1 %none, label %exhausted, label %claim
claim:
  %fewer = sub i64 %left, 1
  %exchange = cmpxchg ptr %left_at, i64 %left, i64 %fewer acquire monotonic
  %won = extractvalue {{ i64, i1 }} %exchange, 1
  br i1 %won, label %run, label %look
run:
  %kernel = load ptr, ptr {field["kernel"]}
  %context = load ptr, ptr {field["context"]}
  %tasks = load i64, ptr {field["tasks"]}
  %following = add i64 %owner, 1
  %scaled = mul i64 %following, %tasks
  %rounded = add i64 %scaled, {threads - 1}
  %end = udiv i64 %rounded, {threads}
  %task = sub i64 %end, %left
  call void %kernel(ptr %context, i64 %task, i64 %worker)
  %count_after = add i64 %count, 1
  br label %look
exhausted:
  %step_after = add i64 %step, 1
  %more = icmp ult i64 %step_after, {threads}
  br i1 %more, label %next_range, label %report
report:
  atomicrmw add ptr {field["done"]}, i64 %count release
  ret void
}}

define internal void @work(ptr %number) nounwind {{
entry:
  %worker = ptrtoint ptr %number to i64
  %asleep_at = getelementptr %line, ptr {field["threads"]}, i64 %worker, i64 1
  %lock_at = getelementptr %line, ptr {field["threads"]}, i64 %worker, i64 2
  %lock = load ptr, ptr %lock_at
  br label %serve
serve:
  %seen = load atomic i64, ptr {field["epoch"]} acquire, align 8
  call void @drain(i64 %worker)
  br label %spin
spin:
  %spins = phi i64 [0, %serve], [%spins_after, %pause]
  %epoch = load atomic i64, ptr {field["epoch"]} monotonic, align 8
  %same = icmp eq i64 %epoch, %seen
  br i1 %same, label %pause, label %serve
pause:
  {pause}
  %spins_after = add i64 %spins, 1
  %patient = icmp ult i64 %spins, {spins}
  br i1 %patient, label %spin, label %doze
doze:
  store atomic i64 1, ptr %asleep_at seq_cst, align 8
  %last = load atomic i64, ptr {field["epoch"]} seq_cst, align 8
  %idle = icmp eq i64 %last, %seen
  br i1 %idle, label %sleep, label %rouse
rouse:
  ; If the caller cleared the flag first, it releases the lock too, and that has to be taken.
  %was = atomicrmw xchg ptr %asleep_at, i64 0 seq_cst
  %unnoticed = icmp eq i64 %was, 1
  br i1 %unnoticed, label %serve, label %sleep
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %serve
}}

define internal ptr @held_lock() nounwind noinline optnone {{
  %lock = call ptr @PyThread_allocate_lock()
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  ret ptr %lock
}}

; A worker that cannot be started is not missed: the others take its tasks.
define internal void @start() nounwind noinline optnone {{
entry:
  store i64 1, ptr {field["started"]}
  %nap = call ptr @held_lock()
  store ptr %nap, ptr {field["nap"]}
  br label %spawn
spawn:
  %worker = phi i64 [1, %entry], [%worker_after, %spawn]
  %lock = call ptr @held_lock()
  %lock_at = getelementptr %line, ptr {field["threads"]}, i64 %worker, i64 2
  store ptr %lock, ptr %lock_at
  %number = inttoptr i64 %worker to ptr
  call i64 @PyThread_start_new_thread(ptr @work, ptr %number)
  %worker_after = add i64 %worker, 1
  %more = icmp ult i64 %worker_after, {threads}
  br i1 %more, label %spawn, label %finish
finish:
  ret void
}}

define void @jitcore_launch(ptr %kernel, ptr %context, i64 %tasks) nounwind {{
entry:
  %several = icmp sgt i64 %tasks, {1 if threads > 1 else (1 << 63) - 1}
  br i1 %several, label %reserve, label %alone
reserve:
  %exchange = cmpxchg ptr @jitcore_pool, i64 0, i64 1 acquire monotonic
  %free = extractvalue {{ i64, i1 }} %exchange, 1
  br i1 %free, label %reserved, label %alone
alone:
  %task = phi i64 [0, %entry], [0, %reserve], [%task_after, %one]
  %remains = icmp slt i64 %task, %tasks
  br i1 %remains, label %one, label %finish
one:
  call void %kernel(ptr %context, i64 %task, i64 0)
  %task_after = add i64 %task, 1
  br label %alone
reserved:
  %started = load i64, ptr {field["started"]}
  %cold = icmp eq i64 %started, 0
  br i1 %cold, label %start, label %post
start:
  call void @start()
  br label %post
post:
  store ptr %kernel, ptr {field["kernel"]}
  store ptr %context, ptr {field["context"]}
  store i64 %tasks, ptr {field["tasks"]}
  store atomic i64 0, ptr {field["done"]} monotonic, align 8
  br label %share
share:
  %owner = phi i64 [0, %post], [%owner_after, %share]
  %begin = phi i64 [0, %post], [%end, %share]
  %owner_after = add i64 %owner, 1
  %scaled = mul i64 %owner_after, %tasks
  %rounded = add i64 %scaled, {threads - 1}
  %end = udiv i64 %rounded, {threads}
  %length = sub i64 %end, %begin
  %left_at = getelementptr %line, ptr {field["threads"]}, i64 %owner
  store atomic i64 %length, ptr %left_at release, align 8
  %unshared = icmp ult i64 %owner_after, {threads}
  br i1 %unshared, label %share, label %announce
announce:
  atomicrmw add ptr {field["epoch"]}, i64 1 seq_cst
  br label %look
look:
  %worker = phi i64 [1, %announce], [%worker_after, %awake]
  %asleep_at = getelementptr %line, ptr {field["threads"]}, i64 %worker, i64 1
  %asleep = load atomic i64, ptr %asleep_at seq_cst, align 8
  %dozing = icmp eq i64 %asleep, 1
  br i1 %dozing, label %notice, label %awake
notice:
  %was = atomicrmw xchg ptr %asleep_at, i64 0 seq_cst
  %sleeping = icmp eq i64 %was, 1
  br i1 %sleeping, label %wake, label %awake
wake:
  %lock_at = getelementptr %line, ptr {field["threads"]}, i64 %worker, i64 2
  %lock = load ptr, ptr %lock_at
  call void @PyThread_release_lock(ptr %lock)
  br label %awake
awake:
  %worker_after = add i64 %worker, 1
  %exists = icmp ult i64 %worker_after, {threads}
  %needed = icmp ult i64 %worker_after, %tasks
  %more = and i1 %exists, %needed
  br i1 %more, label %look, label %join
join:
  call void @drain(i64 0)
  br label %wait
wait:
  %spins = phi i64 [0, %join], [%spins_after, %pause], [%spins, %doze]
  %done = load atomic i64, ptr {field["done"]} acquire, align 8
  %complete = icmp eq i64 %done, %tasks
  br i1 %complete, label %release, label %pause
pause:
  {pause}
  %spins_after = add i64 %spins, 1
  %patient = icmp ult i64 %spins, {2 * spins}
  br i1 %patient, label %wait, label %doze
doze:
  ; The worker that is waited for may need this very core.
  %nap = load ptr, ptr {field["nap"]}
  call i32 @PyThread_acquire_lock_timed(ptr %nap, i64 20, i32 0)
  ; The workers see in the status, which the context starts with, if a signal handler raised.
  %status = load ptr, ptr %context
  call i1 @jitcore_poll(ptr %status)
  br label %wait
release:
  store atomic i64 0, ptr @jitcore_pool release, align 8
  br label %finish
finish:
  ret void
}}
"""


def pool_bytes(threads: int) -> int:
    return 128 * (threads + 3)
