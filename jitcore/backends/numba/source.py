"""Kernels as Python that LLVM can vectorize once Numba has compiled it."""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import replace

from jitcore.backends.numba.intrinsics import COMPILED_NAMES
from jitcore.backends.polling import with_polls
from jitcore.backends.python_source import PythonWriter, python_names
from jitcore.backends.text import bare
from jitcore.ir import index
from jitcore.ir.dtypes import INDEX
from jitcore.ir.expr import TRUE, Apply, Const, Expr, Var, is_apply, walk
from jitcore.ir.loop import Kernel, LoopProgram
from jitcore.ir.statement import Assign, Block, For, Statement, Store, all_expressions, map_statements, when

# A loop that runs up to this many times, but fewer at the end of an array, gets a version for just that many.
_SHORT_LOOP = 64
# With more than this many, a loop is a tile of sums, which is best vectorized across them.
_MOST_SUMS = 8
_OWN_OPERATIONS = "multiply_add", "minimum", "maximum"


class KernelWriter(PythonWriter):
    """`expand_math` gives an elementary function as arithmetic. Those go into `helpers`, by their names."""

    def __init__(self, program: LoopProgram, expand_math: Callable[[Expr], Expr]) -> None:
        super().__init__(program, python_names(COMPILED_NAMES))
        self.helpers: dict[str, str] = {}
        self._program, self._expand = program, expand_math
        self._calls: dict[tuple[str, object], str | None] = {}
        self._sums: dict[Expr, Var] = {}

    def function(self, kernel: Kernel, name: str) -> None:
        self.kernel(replace(kernel, body=map_statements(with_polls(kernel.body), _with_whole_runs)), name)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Store) and statement.guard is not TRUE and _is_scattered(statement):
            position, value, guard = self.evaluate(statement.expressions)
            self.line(f"store_if({guard}, {self.names(statement.buffer)}, {position}, {value})")
            return
        outer = self._sums
        if isinstance(statement, For):
            self._sums = _sums_in(statement.body)
        super().statement(statement)
        self._sums = outer

    def spell(self, node: Expr, operands: list[str]) -> str:
        if not isinstance(node, Apply) or not node.dtype.is_float:
            return super().spell(node, operands)
        listed = ", ".join(map(bare, operands))
        if node in self._sums:
            return f"{node.operation}_in_any_order({listed})"
        if node.operation in _OWN_OPERATIONS:
            return f"{node.operation}({listed})"
        return f"{name}({listed})" if (name := self._helper(node)) else super().spell(node, operands)

    def _helper(self, node: Apply) -> str | None:
        key = node.operation, node.dtype
        if key not in self._calls:
            parameters = tuple(Var("x", operand.dtype) for operand in node.operands)
            value = self._expand(call := Apply(node.operation, node.dtype, parameters))
            self._calls[key] = None
            # A call to C for unusual arguments would keep the loop from being vectorized anyway.
            if value is not call and not any(is_apply(part, "rarely") for part in walk([value])):
                name = self._calls[key] = self.names.fresh(f"{node.operation}_{node.dtype.name}")
                writer = KernelWriter(self._program, lambda inner: inner)
                writer.line(f"def {name}({', '.join(map(writer.names, parameters))}):")
                with writer.indented():
                    writer.line(f"return {writer.evaluate([value])[0]}")
                self.helpers[name] = writer.source
        return self._calls[key]


def _is_scattered(store: Store) -> bool:
    """Whether data decides where it goes. Then LLVM cannot mask it, and a branch would be mispredicted."""
    return any(node.dtype is not INDEX for node in walk(store.indices))


def _sums_in(body: Block) -> dict[Expr, Var]:
    """The float sums and extremes that a loop's body uses for nothing else, so their order is free."""
    if any(statement.blocks for statement in body):
        return {}
    roots = all_expressions(body)
    uses = collections.Counter([*roots, *(operand for node in walk(roots) for operand in node.operands)])
    found = {
        value: var
        for statement in body
        if isinstance(statement, Assign)
        for var, value in zip(statement.variables, statement.values, strict=True)
        if var.dtype.is_float and uses[var] == uses[value] == 1
        if (is_apply(value, "add", "minimum", "maximum") and var in value.operands)
        or (is_apply(value, "multiply_add") and value.operands[2] is var)
    }
    return found if len(found) <= _MOST_SUMS else {}


def _with_whole_runs(statement: Statement) -> Block:
    """A constant count lets LLVM write out the terms of a sum, and add them as vectors."""
    if not isinstance(statement, For):
        return (statement,)
    sums = tuple(
        var for value, var in _sums_in(statement.body).items() if is_apply(value, "add", "multiply_add")
    )
    if not sums:
        return (statement,)
    loop: Block = (statement,)
    if (most := index.interval(statement.axis.extent)[1]) <= _SHORT_LOOP:
        whole = replace(statement, axis=statement.axis._replace(extent=most))
        loop = when(index.equal(statement.axis.extent, most), [whole], loop)
    # LLVM only reorders sums whose zeros may lose their sign, so what they start from is added afterwards.
    starts = tuple(Var("start", var.dtype) for var in sums)
    zeros = tuple(Const(var.dtype, -0.0) for var in sums)
    totals = tuple(start + var for start, var in zip(starts, sums, strict=True))
    return Assign((*starts, *sums), (*sums, *zeros)), *loop, Assign(sums, totals)
