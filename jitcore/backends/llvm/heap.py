"""The allocator of results and temporaries, as LLVM IR. It is also a NumPy memory handler (NEP 49).

Fresh pages cost more than most kernels, so large blocks are kept when they are given back. A result comes
back when NumPy frees its data, which is when nothing can see it any more.
"""

from __future__ import annotations

# The most that a process keeps in blocks that nothing uses. Those that came back first are freed first.
KEPT_BYTES = 512 << 20
_KEPT_BLOCKS = 64
# The C library reuses smaller blocks by itself.
_SMALLEST_KEPT = 32 << 10
ALIGNMENT = 64
# A block is preceded by its capacity and by the address that the system gave.
_PADDING = ALIGNMENT + 16
_NAME = "jitcore" + r"\00" * 120

# Large blocks come from NumPy's own allocator, which asks for huge pages where the user allows them. A thread
# that finds the shelf in use goes straight to the system, so none ever waits, not even in a forked child.
HEAP_SOURCE = f"""
%allocator = type {{ ptr, ptr, ptr, ptr, ptr }}
%kept = type {{ i64, ptr }}
@numpy_allocator = external global %allocator
@jitcore_handler = global {{ [127 x i8], i8, %allocator }} {{
  [127 x i8] c"{_NAME}", i8 1,
  %allocator {{ ptr null, ptr @jitcore_allocate, ptr @zeroed, ptr @resized, ptr @jitcore_release }} }}
@busy = internal global i32 0
@count = internal global i64 0
@total = internal global i64 0
@shelf = internal global [{_KEPT_BLOCKS} x %kept] zeroinitializer

declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
declare ptr @memmove(ptr, ptr, i64)
declare ptr @memset(ptr, i32, i64)

define internal ptr @take(i64 %position) nounwind {{
  %place = getelementptr %kept, ptr @shelf, i64 %position
  %entry = load %kept, ptr %place
  %capacity = extractvalue %kept %entry, 0
  %total = load i64, ptr @total
  %total_after = sub i64 %total, %capacity
  store i64 %total_after, ptr @total
  %count = load i64, ptr @count
  %count_after = sub i64 %count, 1
  store i64 %count_after, ptr @count
  %later = sub i64 %count_after, %position
  %bytes = mul i64 %later, 16
  %next = getelementptr %kept, ptr %place, i64 1
  call ptr @memmove(ptr %place, ptr %next, i64 %bytes)
  %block = extractvalue %kept %entry, 1
  ret ptr %block
}}

define internal void @dispose(ptr %block, i64 %capacity) nounwind {{
  %start_at = getelementptr ptr, ptr %block, i64 -2
  %start = load ptr, ptr %start_at
  %bytes = add i64 %capacity, {_PADDING}
  %context = load ptr, ptr @numpy_allocator
  %free = load ptr, ptr getelementptr (%allocator, ptr @numpy_allocator, i64 0, i32 4)
  call void %free(ptr %context, ptr %start, i64 %bytes)
  ret void
}}

; Frees the oldest blocks until the shelf has a place to spare, and holds no more than `limit`.
define internal void @shrink(i64 %limit) nounwind {{
entry:
  br label %look
look:
  %total = load i64, ptr @total
  %count = load i64, ptr @count
  %heavy = icmp ugt i64 %total, %limit
  %full = icmp eq i64 %count, {_KEPT_BLOCKS}
  %over = or i1 %heavy, %full
  br i1 %over, label %evict, label %finish
evict:
  %capacity = load i64, ptr @shelf
  %block = call ptr @take(i64 0)
  call void @dispose(ptr %block, i64 %capacity)
  br label %look
finish:
  ret void
}}

define ptr @jitcore_allocate(ptr %unused, i64 %size) nounwind {{
entry:
  %small = icmp ult i64 %size, {_SMALLEST_KEPT}
  br i1 %small, label %plain, label %large
plain:
  %small_bytes = add i64 %size, {_PADDING}
  %small_start = call ptr @PyMem_RawMalloc(i64 %small_bytes)
  %refused = icmp eq ptr %small_start, null
  br i1 %refused, label %fail, label %label
large:
  ; Eight capacities to each doubling, so that a block also serves sizes that are near its own.
  %zeros = call i64 @llvm.ctlz.i64(i64 %size, i1 true)
  %spare = lshr i64 {(1 << 60) - 1}, %zeros
  %last = sub i64 %size, 1
  %filled = or i64 %last, %spare
  %rounded = add i64 %filled, 1
  %absurd = icmp ult i64 %zeros, 2
  br i1 %absurd, label %fail, label %reserve
reserve:
  %was = atomicrmw xchg ptr @busy, i32 1 acquire
  %count = load atomic i64, ptr @count monotonic, align 8
  %mine = icmp eq i32 %was, 0
  br i1 %mine, label %search, label %fresh
search:
  %above = phi i64 [%count, %reserve], [%position, %compare]
  %position = sub i64 %above, 1
  %none = icmp eq i64 %above, 0
  br i1 %none, label %missing, label %compare
compare:
  %place = getelementptr %kept, ptr @shelf, i64 %position
  %offered = load i64, ptr %place
  %fits = icmp eq i64 %offered, %rounded
  br i1 %fits, label %found, label %search
found:
  %recycled = call ptr @take(i64 %position)
  store atomic i32 0, ptr @busy release, align 4
  ret ptr %recycled
missing:
  store atomic i32 0, ptr @busy release, align 4
  br label %fresh
fresh:
  %retried = phi i1 [false, %reserve], [false, %missing], [true, %empty]
  %bytes = add i64 %rounded, {_PADDING}
  %context = load ptr, ptr @numpy_allocator
  %malloc = load ptr, ptr getelementptr (%allocator, ptr @numpy_allocator, i64 0, i32 1)
  %large_start = call ptr %malloc(ptr %context, i64 %bytes)
  %given = icmp ne ptr %large_start, null
  br i1 %given, label %label, label %short
short:
  br i1 %retried, label %fail, label %reserve_again
reserve_again:
  %was_again = atomicrmw xchg ptr @busy, i32 1 acquire
  %mine_again = icmp eq i32 %was_again, 0
  br i1 %mine_again, label %empty, label %fail
empty:
  call void @shrink(i64 0)
  store atomic i32 0, ptr @busy release, align 4
  br label %fresh
label:
  %start = phi ptr [%small_start, %plain], [%large_start, %fresh]
  %capacity = phi i64 [%size, %plain], [%rounded, %fresh]
  %beyond = getelementptr i8, ptr %start, i64 {_PADDING - 1}
  %block = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 {-ALIGNMENT})
  %start_at = getelementptr ptr, ptr %block, i64 -2
  store ptr %start, ptr %start_at
  %capacity_at = getelementptr i64, ptr %block, i64 -1
  store i64 %capacity, ptr %capacity_at
  ret ptr %block
fail:
  ret ptr null
}}

define void @jitcore_release(ptr %unused, ptr %block, i64 %unused_size) nounwind {{
entry:
  %nothing = icmp eq ptr %block, null
  br i1 %nothing, label %finish, label %weigh
weigh:
  %capacity_at = getelementptr i64, ptr %block, i64 -1
  %capacity = load i64, ptr %capacity_at
  %small = icmp ult i64 %capacity, {_SMALLEST_KEPT}
  br i1 %small, label %plain, label %large
plain:
  %start_at = getelementptr ptr, ptr %block, i64 -2
  %start = load ptr, ptr %start_at
  call void @PyMem_RawFree(ptr %start)
  ret void
large:
  %limit = sub i64 {KEPT_BYTES}, %capacity
  %huge = icmp slt i64 %limit, 0
  br i1 %huge, label %drop, label %reserve
reserve:
  %was = atomicrmw xchg ptr @busy, i32 1 acquire
  %mine = icmp eq i32 %was, 0
  br i1 %mine, label %keep, label %drop
keep:
  call void @shrink(i64 %limit)
  %count = load i64, ptr @count
  %place = getelementptr %kept, ptr @shelf, i64 %count
  store i64 %capacity, ptr %place
  %block_at = getelementptr %kept, ptr %place, i64 0, i32 1
  store ptr %block, ptr %block_at
  %count_after = add i64 %count, 1
  store i64 %count_after, ptr @count
  %total = load i64, ptr @total
  %total_after = add i64 %total, %capacity
  store i64 %total_after, ptr @total
  store atomic i32 0, ptr @busy release, align 4
  ret void
drop:
  call void @dispose(ptr %block, i64 %capacity)
  ret void
finish:
  ret void
}}

define internal ptr @zeroed(ptr %unused, i64 %count, i64 %each) nounwind noinline optnone {{
entry:
  %size = call i64 @llvm.umul.fix.sat.i64(i64 %count, i64 %each, i32 0)
  %block = call ptr @jitcore_allocate(ptr null, i64 %size)
  %given = icmp ne ptr %block, null
  br i1 %given, label %clear, label %finish
clear:
  call ptr @memset(ptr %block, i32 0, i64 %size)
  br label %finish
finish:
  ret ptr %block
}}

; NumPy calls this for `ndarray.resize`.
define internal ptr @resized(ptr %unused, ptr %old, i64 %size) nounwind noinline optnone {{
entry:
  %block = call ptr @jitcore_allocate(ptr null, i64 %size)
  %given = icmp ne ptr %block, null
  %had = icmp ne ptr %old, null
  %moves = and i1 %given, %had
  br i1 %moves, label %move, label %finish
move:
  %capacity_at = getelementptr i64, ptr %old, i64 -1
  %capacity = load i64, ptr %capacity_at
  %common = call i64 @llvm.umin.i64(i64 %capacity, i64 %size)
  call ptr @memmove(ptr %block, ptr %old, i64 %common)
  call void @jitcore_release(ptr null, ptr %old, i64 0)
  br label %finish
finish:
  ret ptr %block
}}
"""
