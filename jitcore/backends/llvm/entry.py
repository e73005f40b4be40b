"""The host program as a CPython builtin: it checks its arguments, allocates, releases the GIL and runs.

Its `self` is a tuple of the Python objects that it needs, so the machine code holds no addresses.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitcore.backends.llvm.function import FunctionWriter
from jitcore.backends.llvm.heap import ALIGNMENT
from jitcore.backends.llvm.support import (
    ALIGNED,
    DATA,
    HEADER,
    OUT_OF_MEMORY,
    SHAPE,
    STRIDES,
    TYPE,
    WRITEABLE,
)
from jitcore.backends.llvm.values import type_of
from jitcore.backends.polling import with_polls
from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space, dense_strides
from jitcore.ir.dtypes import FLOAT64, INDEX
from jitcore.ir.expr import Affine, Expr, Index, Var, as_expr, is_apply, variables_of
from jitcore.ir.loop import FAILURE_DETAILS, Kernel, Launch, LoopProgram
from jitcore.ir.statement import (
    Allocate,
    ArrayView,
    Assign,
    Block,
    Callback,
    For,
    ScalarArgument,
    Statement,
    While,
    all_statements,
    contains,
    map_blocks,
)

_TOO_MANY_BYTES = 1 << 62
_STACK_WORKSPACE = 16 << 10
# Slots start on a cache line, and not all at the same place in a page, where they would evict each other.
_SLOT_STAGGER = 320
# Giving up the GIL and taking it back costs as much as a few hundred iterations.
_BRIEF_ITERATIONS = 2000


def _iterations(block: Block) -> float:
    """An upper bound on the statements that `block` runs."""
    total = 0.0
    for statement in block:
        inner = statement.kernel.body if isinstance(statement, Launch) else sum(statement.blocks, ())
        repeats = np.inf if isinstance(statement, While) else 1
        if isinstance(statement, For | Launch):
            repeats = index.interval(statement.expressions[0])[1]
        total += repeats * (1 + _iterations(inner))
    return total


def _magnitude(size: Expr) -> Expr:
    """A bound on `size` and on the steps to it, in floats, which do not wrap."""
    if not size.operands or size.buffers or max(map(abs, index.interval(size))) < _TOO_MANY_BYTES:
        return abs(scalar.cast(size, FLOAT64))
    parts = [_magnitude(operand) for operand in size.operands if operand.dtype is INDEX]
    if isinstance(size, Affine):
        parts = [part * float(abs(scale)) for part, scale in zip(parts, size.coefficients, strict=True)]
    join = operator.mul if is_apply(size, "multiply") else operator.add
    return functools.reduce(join, parts) if parts else abs(scalar.cast(size, FLOAT64))


def _inlined(block: Block, everywhere: bool) -> Block:
    """`block` with the kernels of a single task written out where a loop launches them, or `everywhere`."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Launch) and statement.tasks == 1 and everywhere:
            kernel = statement.kernel
            result += [Assign((kernel.task, kernel.worker), (as_expr(0),) * 2), *kernel.body]
        else:
            inside = everywhere or isinstance(statement, For | While)
            result.append(map_blocks(statement, functools.partial(_inlined, everywhere=inside)))
    return tuple(result)


class EntryWriter(FunctionWriter):
    """The kernels that it does not write out in place are in `outlined`, with the names that it calls."""

    def __init__(self, program: LoopProgram, inlines: bool) -> None:
        super().__init__(program)
        self.objects: list[Any] = []
        self.outlined: dict[Kernel, str] = {}
        self.uses_pool = False
        self._inlines = inlines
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

    def module(self) -> str:
        signature = self.program.signature
        for number, argument in enumerate(signature.arguments):
            item = self.read("ptr", "%arguments", 8 * number)
            if isinstance(argument, ArrayView):
                self._bind_array(item, argument, number in signature.written)
            else:
                self._bind_scalar(item, argument)
        self._refuse_overlaps()
        self.status, workspace = self.on_stack("i64", 1 + FAILURE_DETAILS, 16), self.on_stack("ptr")
        for slot in (self.status, self._thread, workspace, *self._owners.values()):
            self.write("ptr", "null", slot)
        for number, buffer in enumerate(self.program.constants):
            self.values[buffer] = self.read("ptr", self._object("constant", number), DATA)
        borrows = self._lay_out_workspace(workspace)
        for buffer in self._early:
            self._allocate_result(buffer)
        self._release_gil()
        body = self.program.body
        body = _inlined(body, len(self.program.kernels) == 1) if self._inlines else body
        self.block(with_polls(body))
        self.do("br label %failed")
        self.start("failed")
        self._finish(workspace if borrows else None)
        self.start("refused")
        answer = self._object("name", "builtins:NotImplemented")
        self.call("void", "Py_IncRef", ("ptr", answer))
        self.do(f"ret ptr {answer}")
        return self.text(
            "ptr @entry(ptr %self, ptr %arguments, i64 %count)",
            not self.uses_pool or contains(body, For, While),
        )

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
        self._expect(f"eq ptr {self.read('ptr', item, TYPE)}, {kind}")
        if argument.type is int:
            overflow = self.on_stack("i32")
            value = self.call("i64", "PyLong_AsLongLongAndOverflow", ("ptr", item), ("ptr", overflow))
            self._expect(f"eq i32 {self.read('i32', overflow)}, 0")
            self._match(argument.variables[0], value)
            return
        for position, var in enumerate(argument.variables):
            self.values[var] = self.read(type_of(var.dtype), item, HEADER + position * var.dtype.size)

    def _bind_array(self, item: str, view: ArrayView, written: bool) -> None:
        form = [
            ("ptr", self._object("dtype", view.dtype.numpy.name)),
            ("i32", str(len(view.shape))),
            ("i32", str(ALIGNED | WRITEABLE * written)),
        ]
        self.require(self.call("i1", "jitcore_is_array", ("ptr", item), *form), "refused")
        shape, strides = self.read("ptr", item, SHAPE), self.read("ptr", item, STRIDES)
        extents = [self.read("i64", shape, 8 * axis) for axis in range(len(view.shape))]
        for size, actual in zip(view.shape, extents, strict=True):
            self._match(size, actual)
        for axis, stride in enumerate(view.strides if 0 not in view.shape else ()):
            if view.shape[axis] != 1:
                step = self.read("i64", strides, 8 * axis)
                if isinstance(stride, int) and isinstance(view.shape[axis], int):
                    self._expect(f"eq i64 {step}, {stride * view.dtype.size}")
                    continue
                count = self.emit(f"sdiv i64 {step}, {view.dtype.size}")
                self._expect(f"eq i64 {self.emit(f'mul i64 {count}, {view.dtype.size}')}, {step}")
                self._match(stride, count, unless=self.emit(f"icmp eq i64 {extents[axis]}, 1"))
        origin = self.value(-view.origin * view.dtype.size)
        self.values[view.buffer] = self.emit(
            f"getelementptr i8, ptr {self.read('ptr', item, DATA)}, i64 {origin}"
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

    def _bytes(self, count: Index, itemsize: int) -> str:
        """A size that would wrap around becomes one that no allocator grants."""
        size = count * itemsize
        if isinstance(size, int):
            return str(min(size, _TOO_MANY_BYTES))
        if index.interval(size)[1] < _TOO_MANY_BYTES:
            return self.value(size)
        fits = self.value(_magnitude(size) < float(_TOO_MANY_BYTES))
        return self.emit(f"select i1 {fits}, i64 {self.value(size)}, i64 {_TOO_MANY_BYTES}")

    def _allocate(self, size: str, owner: str) -> str:
        memory = self.call("ptr", "jitcore_allocate", ("ptr", "null"), ("i64", size))
        self.write("ptr", memory, owner)
        granted, refused = self.fresh("granted"), self.fresh("refused")
        self.do(f"br i1 {self.emit(f'icmp ne ptr {memory}, null')}, label %{granted}, label %{refused}")
        self.start(refused)
        self.write("i64", str(OUT_OF_MEMORY), self.status)
        self.write("i64", size, self.status, 8)
        self.do("br label %failed")
        self.start(granted)
        return memory

    def _release(self, owner: str) -> None:
        self.call("void", "jitcore_release", ("ptr", "null"), ("ptr", self.read("ptr", owner)), ("i64", "0"))

    def _allocate_result(self, buffer: Buffer) -> None:
        view, owner = self._views[buffer], self._owners[buffer]
        if buffer not in self._early:
            self.call("void", "Py_DecRef", ("ptr", self.read("ptr", owner)))
        rank, itemsize = len(view.shape), view.dtype.size
        strides = () if view.strides == dense_strides(view.shape) else view.strides
        sizes = self.on_stack("i64", 2 * rank + 1)
        for position, size in enumerate([*view.shape, *(stride * itemsize for stride in strides)]):
            self.write("i64", self.value(size), sizes, 8 * position)
        self.declarations["jitcore_allocate"] = "declare ptr @jitcore_allocate(ptr, i64)"
        handler, dtype = self._object("handler"), self._object("dtype", view.dtype.numpy.name)
        self.values[buffer] = memory = self.call(
            "ptr",
            "jitcore_new_array",
            *(("ptr", value) for value in (self.status, owner, handler, "@jitcore_allocate", dtype)),
            ("i32", str(rank)),
            ("ptr", sizes),
            ("ptr", self.field(sizes, 8 * rank) if strides else "null"),
            ("i64", self._bytes(index.product(view.shape), itemsize)),
        )
        self.require(self.emit(f"icmp ne ptr {memory}, null"), "failed")

    def _lay_out_workspace(self, owner: str) -> bool:
        """Returns whether the workspace is allocated, rather than on the stack."""
        offsets: list[Index] = [0]
        for slot in self.program.workspace:
            padded = index.ceil_divide(slot.size, ALIGNMENT) * ALIGNMENT + _SLOT_STAGGER
            offsets.append(index.plain(offsets[-1] + padded))
        size = offsets[-1]
        on_stack = isinstance(size, int) and size <= _STACK_WORKSPACE
        base = (
            self.on_stack("i8", index.typical(size), ALIGNMENT)
            if on_stack
            else self._allocate(self._bytes(size, 1), owner)
        )
        for slot, offset in zip(self.program.workspace, offsets, strict=False):
            start = self.emit(f"getelementptr i8, ptr {base}, i64 {self.value(offset)}")
            self.values.update(dict.fromkeys(slot.buffers, start))
        return not on_stack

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
                self._release(self._owners[buffer])
                size = self._bytes(buffer.size, buffer.dtype.size)
                self.values[buffer] = self._allocate(size, self._owners[buffer])
            case Callback():
                self._callback(statement)
            case _:
                super().statement(statement)

    def _launch(self, launch: Launch) -> None:
        kernel = launch.kernel
        name = self.outlined.setdefault(kernel, f"kernel{len(self.outlined)}")
        fields = [("ptr", self.status), *(("ptr", self.values[buffer]) for buffer in kernel.buffers)]
        fields += [(type_of(value.dtype), self.value(value)) for value in launch.scalars]
        for position, (kind, value) in enumerate(fields):
            self.write(kind, value, self._context, 8 * position)
        if launch.tasks == 1:
            self.call("void", name, ("ptr", self._context), ("i64", "0"), ("i64", "0"))
        else:
            self.uses_pool, self.declarations[name] = True, f"declare void @{name}(ptr, i64, i64)"
            self.call(
                "void",
                "jitcore_launch",
                ("ptr", f"@{name}"),
                ("ptr", self._context),
                ("i64", self.value(launch.tasks)),
            )
        self.require(self.emit(f"icmp eq i64 {self.read('i64', self.status)}, 0"), "failed")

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
                self._release(owner)
        if workspace:
            self._release(workspace)
        results = [self.read("ptr", self._owners[view.buffer]) for view in self.program.signature.results]
        report = [self.read("i64", self.status, 8 * position) for position in range(1 + FAILURE_DETAILS)]
        self.require(self.emit(f"icmp eq ptr {self.call('ptr', 'PyErr_Occurred')}, null"), "abandon")
        self.require(self.emit(f"icmp eq i64 {report[0]}, 0"), "raise")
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
