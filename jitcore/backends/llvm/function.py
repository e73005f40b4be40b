"""Statements as LLVM basic blocks.

Control flow is structured, so phi nodes are placed directly and no optimization pass has to run.
"""

from __future__ import annotations

from collections.abc import Callable

from jitcore.backends.llvm.memory import ZEROS, MemoryWriter
from jitcore.backends.llvm.values import type_of
from jitcore.backends.polling import BUDGET, Poll
from jitcore.errors import InternalError
from jitcore.ir.buffer import Space
from jitcore.ir.expr import Var
from jitcore.ir.loop import Kernel, LoopProgram
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    For,
    If,
    Place,
    Statement,
    Store,
    While,
    all_statements,
    contains,
)

_LIKELY = '!0 = !{!"branch_weights", i32 2000, i32 1}'
_ATTRIBUTES = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'


def type_of_place(place: Place) -> str:
    return type_of(place.dtype, place.lanes) if isinstance(place, Var) else "ptr"


class FrameWriter(MemoryWriter):
    """A function with stack memory, as a module of its own."""

    def field(self, pointer: str, offset: int) -> str:
        return self.emit(f"getelementptr i8, ptr {pointer}, i64 {offset}")

    def read(self, kind: str, pointer: str, offset: int = 0) -> str:
        return self.emit(f"load {kind}, ptr {self.field(pointer, offset)}")

    def write(self, kind: str, value: str, pointer: str, offset: int = 0) -> None:
        self.do(f"store {kind} {value}, ptr {self.field(pointer, offset)}")

    def require(self, condition: str, otherwise: str) -> None:
        label = self.fresh("next")
        self.do(f"br i1 {condition}, label %{label}, label %{otherwise}, !prof !0")
        self.start(label)

    def text(self, header: str, is_hot: bool = True) -> str:
        """A function that is not hot compiles in less than half the time."""
        # LLVM 22 aborts on some vector code when it does not optimize, such as a masked maximum of bytes.
        is_hot = is_hot or any("shufflevector" in line for line in self.lines)
        function = [
            f"define {header} #0{'' if is_hot else ' noinline optnone'} {{",
            "entry:",
            *self.stack,
            *self.lines,
            "}",
        ]
        return "\n".join([*function, "", *self.declarations.values(), ZEROS, _ATTRIBUTES, _LIKELY])


class FunctionWriter(FrameWriter):
    """The function has a block called `failed`, and `status` points to where a failure is reported."""

    def __init__(self, program: LoopProgram) -> None:
        super().__init__()
        self.program = program
        self.status = ""

    def block(self, block: Block) -> None:
        position = 0
        while position < len(block):
            woven = self.store_interleaved(block[position : position + 4])
            if not woven:
                self.statement(block[position])
            position += woven or 1
            self.forget()

    def statement(self, statement: Statement) -> None:
        match statement:
            case Assign():
                pairs = zip(statement.variables, statement.values, strict=True)
                self.values.update([(var, self.value(value, var.lanes)) for var, value in pairs])
            case Store():
                self.store(statement)
            case For(axis=(position, extent)):
                limit, self.values[position] = self.value(extent), "0"

                def advance() -> None:
                    self.values[position] = self.emit(f"add nuw nsw i64 {self.values[position]}, 1")

                self._loop(
                    statement, lambda: self.emit(f"icmp slt i64 {self.values[position]}, {limit}"), advance
                )
                del self.values[position]
            case While():
                self._loop(statement, lambda: self.value(statement.condition), lambda: None)
            case If():
                self._branch(statement)
            case Check():
                self._check(statement)
            case Poll():
                self._poll(statement)
            case Allocate(buffer=buffer) if buffer.space is Space.PRIVATE:
                assert isinstance(buffer.size, int)
                self.values[buffer] = self.on_stack("i8", buffer.size * buffer.dtype.size, 64)
            case _:
                raise InternalError(f"{type(statement).__name__} has no meaning in a CPU kernel")

    def _changed(self, statement: Statement) -> list[Place]:
        """What has a value before `statement` and may have another after it. Storing changes no pointer."""
        written = statement.writes
        resizes = Allocate in statement.kinds
        return [place for place in self.values if place in written and (resizes or isinstance(place, Var))]

    def _join(self, places: list[Place], arrivals: list[tuple[str, dict[Place, str]]]) -> None:
        for place in places:
            sources = ", ".join(f"[{values[place]}, %{label}]" for label, values in arrivals)
            self.values[place] = self.emit(f"phi {type_of_place(place)} {sources}")

    def _loop(self, loop: For | While, test: Callable[[], str], advance: Callable[[], None]) -> None:
        statements = all_statements(loop.body)
        roots = [
            expr for item in statements for expr in item.expressions[: 1 if isinstance(item, Check) else None]
        ]
        with self.hoisting(roots, loop.writes, not contains(loop.body, For, While)):
            self._rotated_loop(loop, test, advance)

    def _rotated_loop(self, loop: For | While, test: Callable[[], str], advance: Callable[[], None]) -> None:
        """The test comes once before the loop and then at its bottom, where it costs a single branch."""
        body, done, carried = self.fresh("loop"), self.fresh("done"), self._changed(loop)
        runs = isinstance(loop, For) and isinstance(loop.axis.extent, int) and loop.axis.extent > 0
        self.do(f"br label %{body}" if runs else f"br i1 {test()}, label %{body}, label %{done}")
        before = self.label, dict(self.values)
        self.start(body)
        slot, names = len(self.lines), {place: self.fresh() for place in carried}
        self.values.update(names)
        self.forget()
        self.block(loop.body)
        advance()
        self.do(f"br i1 {test()}, label %{body}, label %{done}")
        after = self.label, self.values
        self.lines[slot:slot] = [
            f"  {name} = phi {type_of_place(place)} "
            f"[{before[1][place]}, %{before[0]}], [{after[1][place]}, %{after[0]}]"
            for place, name in names.items()
        ]
        self.start(done)
        self.values = dict(before[1])
        self._join(carried, [after] if runs else [before, after])

    def _branch(self, branch: If) -> None:
        labels, changed, before = (
            [self.fresh(stem) for stem in ("then", "else", "join")],
            self._changed(branch),
            self.values,
        )
        if branch.is_rare:
            self.do(
                f"br i1 {self.value(~branch.condition)}, label %{labels[1]}, label %{labels[0]}, !prof !0"
            )
        else:
            self.do(f"br i1 {self.value(branch.condition)}, label %{labels[0]}, label %{labels[1]}")
        arrivals = []
        for label, block in zip(labels, branch.blocks, strict=False):
            self.start(label)
            self.values = dict(before)
            self.forget()
            self.block(block)
            arrivals.append((self.label, self.values))
            self.do(f"br label %{labels[2]}")
        self.start(labels[2])
        self.values = before
        self._join(changed, arrivals)

    def _poll(self, poll: Poll) -> None:
        left = self.emit(f"sub i64 {self.values[poll.budget]}, {self.value(poll.work)}")
        before, ask, onward = self.label, self.fresh("ask"), self.fresh("onward")
        self.do(f"br i1 {self.emit(f'icmp sge i64 {left}, 0')}, label %{onward}, label %{ask}, !prof !0")
        self.start(ask)
        self.do(
            f"br i1 {self.call('i1', 'jitcore_poll', ('ptr', self.status))}, label %failed, label %{onward}"
        )
        self.start(onward)
        self.values[poll.budget] = self.emit(f"phi i64 [{left}, %{before}], [{BUDGET}, %{ask}]")

    def _check(self, check: Check) -> None:
        report, first, passed = self.fresh("report"), self.fresh("first"), self.fresh("passed")
        self.do(f"br i1 {self.value(check.condition)}, label %{passed}, label %{report}, !prof !0")
        self.start(report)
        # Of several threads that fail, one gets to fill in the message.
        number = self.program.failures.index(check.failure) + 1
        exchange = self.emit(f"cmpxchg ptr {self.status}, i64 0, i64 {number} monotonic monotonic")
        self.do(
            f"br i1 {self.emit(f'extractvalue {{ i64, i1 }} {exchange}, 1')}, label %{first}, label %failed"
        )
        self.start(first)
        for position, detail in enumerate(check.details, 1):
            self.write("i64", self.value(detail), self.status, 8 * position)
        self.do("br label %failed")
        self.start(passed)


def kernel_module(
    program: LoopProgram, kernel: Kernel, name: str, write_body: Callable[[FunctionWriter], object]
) -> str:
    """The context holds the status pointer, then the kernel's buffers and scalars, eight bytes each."""
    writer = FunctionWriter(program)
    writer.values.update({kernel.task: "%task", kernel.worker: "%worker"})
    writer.status = writer.read("ptr", "%context")
    places: tuple[Place, ...] = (*kernel.buffers, *kernel.scalars)
    for position, place in enumerate(places, 1):
        writer.values[place] = writer.read(type_of_place(place), "%context", 8 * position)
    write_body(writer)
    writer.lines += ["  ret void", "failed:", "  ret void"]
    return writer.text(f"void @{name}(ptr %context, i64 %task, i64 %worker)")
