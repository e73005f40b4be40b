"""The host program as a CPython builtin: it checks its arguments, allocates, releases the GIL and runs.

Its `self` is a tuple of the Python objects that it needs, so the machine code holds no addresses.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitcore.backends.llvm.function import FunctionWriter
from jitcore.backends.llvm.values import type_of
from jitcore.ir import index
from jitcore.ir.buffer import Buffer, Space, dense_strides
from jitcore.ir.expr import Index, Var, variables_of
from jitcore.ir.loop import FAILURE_DETAILS, Kernel, Launch, LoopProgram
from jitcore.ir.statement import (
    Allocate,
    ArrayView,
    Block,
    Callback,
    For,
    ScalarArgument,
    Statement,
    While,
    all_statements,
)

# PyArrayObject_fields in NumPy's ndarraytypes.h; a scalar's value follows the object header directly.
_HEADER = object.__basicsize__
_DATA, _RANK, _SHAPE, _STRIDES, _DESCRIPTOR, _FLAGS = (_HEADER + offset for offset in (0, 8, 16, 24, 40, 48))
_TYPE = _HEADER - 8
_ALIGNED, _WRITEABLE = 0x100, 0x400

_ARRAY = "numpy:ndarray"
_STACK_WORKSPACE = 16 << 10
# One workspace up to this size is kept between calls, since fresh pages cost more than most kernels.
KEPT_WORKSPACE = 256 << 20
# Slots start on a cache line, and not all at the same place in a page, where they would evict each other.
_SLOT_ALIGNMENT, _SLOT_STAGGER = 64, 320
# Giving up the GIL and taking it back costs as much as a few hundred iterations.
_BRIEF_ITERATIONS = 2000


def _iterations(block: Block) -> float:
    """An upper bound on the statements that `block` runs."""
    total = 0.0
    for statement in block:
        inner = statement.kernel.body if isinstance(statement, Launch) else sum(statement.blocks, ())
        counted = isinstance(statement, For | Launch)
        repeats = (
            index.interval(statement.expressions[0])[1]
            if counted
            else np.inf
            if isinstance(statement, While)
            else 1
        )
        total += repeats * (1 + _iterations(inner))
    return total


class EntryWriter(FunctionWriter):
    def __init__(self, program: LoopProgram, declarations: dict[str, str]) -> None:
        super().__init__(program, declarations)
        self.objects: list[Any] = []
        self.outlined: dict[Kernel, str] = {}
        self._releases_gil = _iterations(program.body) > _BRIEF_ITERATIONS
        self._thread = self.on_stack("ptr")
        self._context = self.on_stack(
            "i64", 1 + max((len(k.buffers) + len(k.scalars) for k in program.kernels), default=0)
        )
        self._views = {view.buffer: view for view in program.signature.results}
        allocations = [item for item in all_statements(program.body) if isinstance(item, Allocate)]
        # Each of these holds what has to be given back however the call ends: an array, or raw memory.
        self._owners = {item.buffer: self.on_stack("ptr") for item in allocations}
        known, resized = program.signature.variables, {item.buffer for item in allocations if item.resize}
        self._early = [
            b for b, view in self._views.items() if variables_of(view.shape) <= known and b not in resized
        ]

    def function(self) -> str:
        signature = self.program.signature
        for number, argument in enumerate(signature.arguments):
            item = self.read("ptr", "%arguments", 8 * number)
            if isinstance(argument, ArrayView):
                self._bind_array(item, argument, number in signature.written)
            else:
                self._bind_scalar(item, argument)
        self._refuse_overlaps()
        self.status, workspace = self.on_stack("i64", 1 + FAILURE_DETAILS), self.on_stack("ptr")
        for slot in (self.status, self._thread, workspace, *self._owners.values()):
            self.write("ptr", "null", slot)
        for number, buffer in enumerate(self.program.constants):
            self.values[buffer] = self.read("ptr", self._object("constant", number), _DATA)
        borrows = self._lay_out_workspace(workspace)
        for buffer in self._early:
            self._allocate_result(buffer)
        self._release_gil()
        self.block(self.program.body)
        self.do("br label %failed")
        self.start("failed")
        self._finish(workspace if borrows else None)
        self.start("refused")
        answer = self._object("name", "builtins:NotImplemented")
        self.call("void", "Py_IncRef", ("ptr", answer))
        self.do(f"ret ptr {answer}")
        return self.text("ptr @entry(ptr %self, ptr %arguments, i64 %count)")

    def _object(self, *description: Any) -> str:
        """One of the objects that `objects.resolve` knows how to describe."""
        if list(description) not in self.objects:
            self.objects.append(list(description))
        return self.read("ptr", "%self", tuple.__basicsize__ + 8 * self.objects.index(list(description)))

    # Arguments

    def _expect(self, comparison: str) -> None:
        self.require(self.emit(f"icmp {comparison}"), "refused")

    def _match(self, size: Index, actual: str, unless: str = "false") -> None:
        if isinstance(size, Var) and size not in self.values:
            self.values[size] = actual
            low, high = index.interval(size)
            fits = self.emit(f"icmp ule i64 {self.emit(f'sub i64 {actual}, {low}')}, {high - low}")
        else:
            fits = self.emit(f"icmp eq i64 {actual}, {self.value(size)}")
        self.require(self.emit(f"or i1 {fits}, {unless}"), "refused")

    def _bind_scalar(self, item: str, argument: ScalarArgument) -> None:
        kind = self._object("name", f"{argument.type.__module__}:{argument.type.__qualname__}")
        self._expect(f"eq ptr {self.read('ptr', item, _TYPE)}, {kind}")
        if argument.type is int:
            overflow = self.on_stack("i32")
            value = self.call("i64", "PyLong_AsLongLongAndOverflow", ("ptr", item), ("ptr", overflow))
            self._expect(f"eq i32 {self.read('i32', overflow)}, 0")
            self._match(argument.variables[0], value)
            return
        for position, var in enumerate(argument.variables):
            self.values[var] = self.read(type_of(var.dtype), item, _HEADER + position * var.dtype.size)

    def _bind_array(self, item: str, view: ArrayView, written: bool) -> None:
        kind = self.read("ptr", item, _TYPE)
        plain, mapped = (
            self.emit(f"icmp eq ptr {kind}, {self._object('name', known)}")
            for known in (_ARRAY, "numpy:memmap")
        )
        self.require(self.emit(f"or i1 {plain}, {mapped}"), "refused")
        descriptors = (
            ("ptr", self.read("ptr", item, _DESCRIPTOR)),
            ("ptr", self._object("dtype", view.dtype.numpy.name)),
        )
        self._expect(f"ne i8 {self.call('i8', 'PyArray_EquivTypes', *descriptors)}, 0")
        self._expect(f"eq i32 {self.read('i32', item, _RANK)}, {len(view.shape)}")
        flags = _ALIGNED | _WRITEABLE * written
        present = self.emit(f"and i32 {self.read('i32', item, _FLAGS)}, {flags}")
        self._expect(f"eq i32 {present}, {flags}")
        shape, strides = self.read("ptr", item, _SHAPE), self.read("ptr", item, _STRIDES)
        extents = [self.read("i64", shape, 8 * axis) for axis in range(len(view.shape))]
        for size, actual in zip(view.shape, extents, strict=True):
            self._match(size, actual)
        for axis, stride in enumerate(view.strides if 0 not in view.shape else ()):
            if view.shape[axis] != 1:
                step = self.read("i64", strides, 8 * axis)
                count = self.emit(f"sdiv i64 {step}, {view.dtype.size}")
                self._expect(f"eq i64 {self.emit(f'mul i64 {count}, {view.dtype.size}')}, {step}")
                self._match(stride, count, unless=self.emit(f"icmp eq i64 {extents[axis]}, 1"))
        origin = self.value(-view.origin * view.dtype.size)
        self.values[view.buffer] = self.emit(
            f"getelementptr i8, ptr {self.read('ptr', item, _DATA)}, i64 {origin}"
        )

    def _refuse_overlaps(self) -> None:
        signature = self.program.signature
        arrays = {
            n: item.buffer
            for n, item in enumerate(signature.arguments)
            if isinstance(item, ArrayView) and item.span != 0
        }
        for written in (number for number in arrays if number in signature.written):
            for other in (number for number in arrays if number > written or number not in signature.written):
                pair = arrays[written], arrays[other]
                apart = [
                    self.emit(f"icmp ule ptr {self.address(a, a.size)}, {self.values[b]}")
                    for a, b in (pair, pair[::-1])
                ]
                self.require(self.emit(f"or i1 {apart[0]}, {apart[1]}"), "refused")

    # Memory

    def _new_array(
        self, dtype: np.dtype[Any], shape: Sequence[Index], strides: Sequence[Index], owner: str
    ) -> str:
        sizes = self.on_stack("i64", 2 * len(shape) + 1)
        for position, size in enumerate([*shape, *(stride * dtype.itemsize for stride in strides)]):
            self.write("i64", self.value(size), sizes, 8 * position)
        descriptor = self._object("dtype", dtype.name)
        self.call("void", "Py_IncRef", ("ptr", descriptor))
        steps = self.field(sizes, 8 * len(shape)) if strides else "null"
        pointers = [
            ("ptr", value) for value in (self._object("name", _ARRAY), descriptor, sizes, steps, "null")
        ]
        array = self.call(
            "ptr",
            "PyArray_NewFromDescr",
            *pointers[:2],
            ("i32", str(len(shape))),
            *pointers[2:],
            ("i32", "0"),
            ("ptr", "null"),
        )
        self.write("ptr", array, owner)
        self.require(self.emit(f"icmp ne ptr {array}, null"), "failed")
        return array

    def _allocate_result(self, buffer: Buffer) -> None:
        view, owner = self._views[buffer], self._owners[buffer]
        if buffer not in self._early:
            self.call("void", "Py_DecRef", ("ptr", self.read("ptr", owner)))
        row_major = view.strides == dense_strides(view.shape)
        array = self._new_array(view.dtype.numpy, view.shape, () if row_major else view.strides, owner)
        self.values[buffer] = self.read("ptr", array, _DATA)

    def _lay_out_workspace(self, owner: str) -> bool:
        """Returns whether the workspace is an array, borrowed or new, rather than stack memory."""
        offsets: list[Index] = [0]
        for slot in self.program.workspace:
            offsets.append(
                index.plain(
                    offsets[-1]
                    + index.ceil_divide(slot.size, _SLOT_ALIGNMENT) * _SLOT_ALIGNMENT
                    + _SLOT_STAGGER
                )
            )
        size = offsets[-1]
        on_stack = isinstance(size, int) and size <= _STACK_WORKSPACE
        if on_stack:
            base = self.on_stack("i8", index.typical(size), _SLOT_ALIGNMENT)
        else:
            self.declarations["jitcore_workspace"] = "@jitcore_workspace = external global ptr"
            kept = self.read("ptr", "@jitcore_workspace")
            self.write("ptr", "null", "@jitcore_workspace")
            self.write("ptr", kept, owner)
            fits = self.either(
                self.emit(f"icmp ne ptr {kept}, null"),
                "i1",
                lambda: self._holds(kept, self.value(size + _SLOT_ALIGNMENT)),
                lambda: "false",
            )

            def renew() -> str:
                self.call("void", "Py_DecRef", ("ptr", kept))
                return self._new_array(np.dtype(np.uint8), [size + _SLOT_ALIGNMENT], (), owner)

            start = self.field(
                self.read("ptr", self.either(fits, "ptr", lambda: kept, renew), _DATA), _SLOT_ALIGNMENT - 1
            )
            base = self.call("ptr", "llvm.ptrmask.p0.i64", ("ptr", start), ("i64", str(-_SLOT_ALIGNMENT)))
        for slot, offset in zip(self.program.workspace, offsets, strict=False):
            self.values.update(
                dict.fromkeys(
                    slot.buffers, self.emit(f"getelementptr i8, ptr {base}, i64 {self.value(offset)}")
                )
            )
        return not on_stack

    def _holds(self, array: str, size: str) -> str:
        return self.emit(f"icmp sge i64 {self.read('i64', self.read('ptr', array, _SHAPE))}, {size}")

    # The GIL

    def _release_gil(self) -> None:
        if self._releases_gil:
            self.write("ptr", self.call("ptr", "PyEval_SaveThread"), self._thread)

    def _take_gil(self) -> None:
        if self._releases_gil:
            thread = self.read("ptr", self._thread)
            self.either(
                self.emit(f"icmp ne ptr {thread}, null"),
                "void",
                lambda: self.call("void", "PyEval_RestoreThread", ("ptr", thread)),
                str,
            )
            self.write("ptr", "null", self._thread)

    @contextlib.contextmanager
    def _holding_gil(self) -> Iterator[None]:
        self._take_gil()
        yield
        self._release_gil()

    def _call_python(self, function: str, numbers: Sequence[str]) -> str:
        self.declarations["format"] = (
            '@format = internal constant [5 x i8] c"LLLL\\00"\n'
            "declare ptr @PyObject_CallFunction(ptr, ptr, ...)"
        )
        arguments = ", ".join(f"i64 {number}" for number in [*numbers, "0", "0", "0"][:4])
        return self.emit(
            f"call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr {function}, ptr @format, {arguments})"
        )

    # Statements

    def statement(self, statement: Statement) -> None:
        match statement:
            case Launch():
                self._launch(statement)
            case Allocate(buffer=buffer) if buffer.space is Space.RESULT:
                if buffer not in self._early:
                    with self._holding_gil():
                        self._allocate_result(buffer)
            case Allocate(buffer=buffer) if buffer.space is Space.TEMPORARY:
                self.call("void", "PyMem_RawFree", ("ptr", self.read("ptr", self._owners[buffer])))
                sizes = ("i64", self.value(buffer.size)), ("i64", str(buffer.dtype.size))
                self.values[buffer] = memory = self.call("ptr", "PyMem_RawCalloc", *sizes)
                self.write("ptr", memory, self._owners[buffer])
                self.write(
                    "i64",
                    self.emit(f"sext i1 {self.emit(f'icmp eq ptr {memory}, null')} to i64"),
                    self.status,
                )
                self._stop_on_failure()
            case Callback():
                self._callback(statement)
            case _:
                super().statement(statement)

    def _stop_on_failure(self) -> None:
        self.require(self.emit(f"icmp eq i64 {self.read('i64', self.status)}, 0"), "failed")

    def _launch(self, launch: Launch) -> None:
        kernel = launch.kernel
        if launch.tasks == 1 and (self.loop_depth or len(self.program.kernels) == 1):
            outer = dict(self.values)
            self.values.update({kernel.task: "0", kernel.worker: "0"})
            self.block(kernel.body)
            self.values = outer
            return
        name = self.outlined.setdefault(kernel, f"kernel{len(self.outlined)}")
        fields = [("ptr", self.status), *(("ptr", self.values[buffer]) for buffer in kernel.buffers)]
        fields += [(type_of(value.dtype), self.value(value)) for value in launch.scalars]
        for position, (kind, value) in enumerate(fields):
            self.write(kind, value, self._context, 8 * position)
        if launch.tasks == 1:
            self.do(f"call void @{name}(ptr {self._context}, i64 0, i64 0)")
        else:
            self.call(
                "void",
                "jitcore_launch",
                ("ptr", f"@{name}"),
                ("ptr", self._context),
                ("i64", self.value(launch.tasks)),
            )
        if kernel.may_fail:
            self._stop_on_failure()

    def _callback(self, callback: Callback) -> None:
        fields = []
        forms = [
            [[view.dtype.numpy.name, len(view.shape)] for view in views]
            for views in (callback.arguments, callback.results)
        ]
        for view in callback.arguments + callback.results:
            fields += [
                ("ptr", self.values[view.buffer]),
                *(("i64", self.value(size)) for size in view.shape + view.strides),
            ]
        table = self.on_stack("i64", len(fields) + 1)
        for position, (kind, value) in enumerate(fields):
            self.write(kind, value, table, 8 * position)
        with self._holding_gil():
            result = self._call_python(
                self._object("callback", self.program.callbacks.index(callback), *forms),
                [self.emit(f"ptrtoint ptr {table} to i64")],
            )
            self.require(self.emit(f"icmp ne ptr {result}, null"), "failed")
            self.call("void", "Py_DecRef", ("ptr", result))

    def _finish(self, workspace: str | None) -> None:
        """The one way out once anything is held. A failure is in the status, or is a Python error already."""
        self._take_gil()
        for buffer, owner in self._owners.items():
            if buffer.space is Space.TEMPORARY:
                self.call("void", "PyMem_RawFree", ("ptr", self.read("ptr", owner)))
        if workspace:
            array, kept = self.read("ptr", workspace), self.read("ptr", "@jitcore_workspace")
            too_large = self.either(
                self.emit(f"icmp ne ptr {array}, null"),
                "i1",
                lambda: self._holds(array, str(KEPT_WORKSPACE)),
                lambda: "true",
            )
            self.write(
                "ptr", self.emit(f"select i1 {too_large}, ptr {kept}, ptr {array}"), "@jitcore_workspace"
            )
            self.call(
                "void", "Py_DecRef", ("ptr", self.emit(f"select i1 {too_large}, ptr {array}, ptr {kept}"))
            )
        results = [self.read("ptr", self._owners[view.buffer]) for view in self.program.signature.results]
        report = [self.read("i64", self.status, 8 * position) for position in range(1 + FAILURE_DETAILS)]
        self.require(self.emit(f"icmp eq i64 {report[0]}, 0"), "raise")
        self.require(self.emit(f"icmp eq ptr {self.call('ptr', 'PyErr_Occurred')}, null"), "abandon")
        packed = self.call("ptr", "PyTuple_New", ("i64", str(len(results))))
        self.require(self.emit(f"icmp ne ptr {packed}, null"), "abandon")
        for position, result in enumerate(results):
            self.write("ptr", result, packed, tuple.__basicsize__ + 8 * position)
        self.do(f"ret ptr {packed}")
        self.start("raise")
        self._call_python(self._object("raise"), report)
        self.do("br label %abandon")
        self.start("abandon")
        for result in results:
            self.call("void", "Py_DecRef", ("ptr", result))
        self.do("ret ptr null")
