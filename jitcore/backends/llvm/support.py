"""What every native entry needs of CPython and NumPy, as LLVM IR that a process compiles once."""

from __future__ import annotations

from jitcore.backends.llvm.heap import HEAP_SOURCE

# PyArrayObject_fields in NumPy's ndarraytypes.h; a scalar's value follows the object header directly.
HEADER = object.__basicsize__
TYPE = HEADER - 8
DATA, _RANK, SHAPE, STRIDES, _DESCRIPTOR, _FLAGS, _HANDLER = (HEADER + n for n in (0, 8, 16, 24, 40, 48, 72))
_OWNS_DATA, ALIGNED, WRITEABLE = 0x4, 0x100, 0x400
_TRACE_DOMAIN = 389047  # np.lib.tracemalloc_domain

# What a call's status holds, beside zero and the number of a failure.
OUT_OF_MEMORY, INTERRUPTED = -1, -2
# Signal handlers get their turn every 2**26 ns, since taking the GIL from a busy thread costs 5 ms.
_TICK_BITS = 26

SUPPORT_SOURCE = f"""{HEAP_SOURCE}
@numpy_ndarray = external global i8
@numpy_memmap = external global i8
@jitcore_main_thread = external global i64
@checked = internal global i64 0

declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i8 @PyArray_EquivTypes(ptr, ptr)
declare void @Py_IncRef(ptr)
declare i32 @PyTraceMalloc_Track(i32, ptr, i64)
declare i64 @PyThread_get_thread_ident()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare i32 @timespec_get(ptr, i32)

; Whether `item` is a plain array of this dtype and rank, with all of these flags.
define zeroext i1 @jitcore_is_array(ptr %item, ptr %dtype, i32 %rank, i32 %flags) nounwind {{
entry:
  %type_at = getelementptr i8, ptr %item, i64 {TYPE}
  %type = load ptr, ptr %type_at
  %plain = icmp eq ptr %type, @numpy_ndarray
  %mapped = icmp eq ptr %type, @numpy_memmap
  %known = or i1 %plain, %mapped
  br i1 %known, label %form, label %refuse
form:
  %rank_at = getelementptr i8, ptr %item, i64 {_RANK}
  %own_rank = load i32, ptr %rank_at
  %flags_at = getelementptr i8, ptr %item, i64 {_FLAGS}
  %own_flags = load i32, ptr %flags_at
  %present = and i32 %own_flags, %flags
  %same_rank = icmp eq i32 %own_rank, %rank
  %same_flags = icmp eq i32 %present, %flags
  %same = and i1 %same_rank, %same_flags
  br i1 %same, label %elements, label %refuse
elements:
  %dtype_at = getelementptr i8, ptr %item, i64 {_DESCRIPTOR}
  %own_dtype = load ptr, ptr %dtype_at
  %identical = icmp eq ptr %own_dtype, %dtype
  br i1 %identical, label %accept, label %compare
accept:
  ret i1 true
compare:
  %answer = call i8 @PyArray_EquivTypes(ptr %own_dtype, ptr %dtype)
  %equivalent = icmp ne i8 %answer, 0
  ret i1 %equivalent
refuse:
  ret i1 false
}}

; Puts into `owner` an array that owns memory of `handler`, whose allocator is given too, and returns that
; memory. Null means a Python error, or a report in `status`. NumPy sees the shape first, to refuse a bad one.
define ptr @jitcore_new_array(ptr %status, ptr %owner, ptr %handler, ptr %allocate,
                              ptr %dtype, i32 %rank, ptr %shape, ptr %strides, i64 %bytes) nounwind {{
entry:
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr @PyArray_NewFromDescr(ptr @numpy_ndarray, ptr %dtype, i32 %rank, ptr %shape,
                                          ptr %strides, ptr %status, i32 {WRITEABLE}, ptr null)
  store ptr %array, ptr %owner
  %made = icmp ne ptr %array, null
  br i1 %made, label %fill, label %fail
fill:
  %data = call ptr %allocate(ptr null, i64 %bytes)
  %given = icmp ne ptr %data, null
  br i1 %given, label %own, label %report
own:
  %data_at = getelementptr i8, ptr %array, i64 {DATA}
  store ptr %data, ptr %data_at
  %flags_at = getelementptr i8, ptr %array, i64 {_FLAGS}
  %flags = load i32, ptr %flags_at
  %owning = or i32 %flags, {_OWNS_DATA}
  store i32 %owning, ptr %flags_at
  call void @Py_IncRef(ptr %handler)
  %handler_at = getelementptr i8, ptr %array, i64 {_HANDLER}
  store ptr %handler, ptr %handler_at
  call i32 @PyTraceMalloc_Track(i32 {_TRACE_DOMAIN}, ptr %data, i64 %bytes)
  ret ptr %data
report:
  store i64 {OUT_OF_MEMORY}, ptr %status
  %detail_at = getelementptr i64, ptr %status, i64 1
  store i64 %bytes, ptr %detail_at
  br label %fail
fail:
  ret ptr null
}}

; Whether the call has to stop, because another of its threads failed or a signal handler raised. Python only
; runs handlers on its main thread, and what one raises stays with that thread until the call returns.
define zeroext i1 @jitcore_poll(ptr %status) nounwind noinline optnone {{
entry:
  %time = alloca [2 x i64]
  %thread = call i64 @PyThread_get_thread_ident()
  %main = load i64, ptr @jitcore_main_thread
  %before = load atomic i64, ptr %status monotonic, align 8
  %is_main = icmp eq i64 %thread, %main
  %running = icmp eq i64 %before, 0
  %listens = and i1 %is_main, %running
  br i1 %listens, label %clock, label %answer
clock:
  call i32 @timespec_get(ptr %time, i32 1)
  %seconds = load i64, ptr %time
  %fraction_at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction_at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %tick = lshr i64 %now, {_TICK_BITS}
  %checked = load i64, ptr @checked
  %due = icmp ne i64 %tick, %checked
  br i1 %due, label %check, label %answer
check:
  store i64 %tick, ptr @checked
  %state = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  %raised = icmp ne i32 %outcome, 0
  br i1 %raised, label %interrupt, label %answer
interrupt:
  store atomic i64 {INTERRUPTED}, ptr %status monotonic, align 8
  br label %answer
answer:
  %after = load atomic i64, ptr %status monotonic, align 8
  %stops = icmp ne i64 %after, 0
  ret i1 %stops
}}
"""
