"""Keeps the operands of integer products in 16 bits, where their values are known to fit.

That halves their traffic, and lets a tile multiply two terms at once.
"""

from __future__ import annotations

import functools

from jitcore.ir import scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.dtypes import INT16, INT32, DType
from jitcore.ir.expr import Apply, Const, Expr, Load, is_apply, is_deep
from jitcore.ir.stage import as_product
from jitcore.ir.statement import Allocate, Block, Statement, Store, all_statements, map_statements


def value_range(value: Expr) -> tuple[int, int]:
    """Inclusive bounds of an integer."""
    if "range" not in value.facts:
        low, high = value.dtype.limits if is_deep(value) else _unwrapped_range(value)
        wraps = low < value.dtype.limits[0] or high > value.dtype.limits[1]
        value.facts["range"] = value.dtype.limits if wraps else (low, high)
    bounds: tuple[int, int] = value.facts["range"]
    return bounds


def _unwrapped_range(value: Expr) -> tuple[int, int]:
    match value:
        case Const():
            return value.value, value.value
        case Load(buffer=Buffer(data=data)) if data is not None:
            return int(data.min(initial=0)), int(data.max(initial=0))
        case Apply(operation="cast", operands=(source,)) if not source.dtype.is_float:
            return value_range(source)
        case Apply(operation="add" | "subtract" | "minimum" | "maximum" | "select"):
            (a, b), (c, d) = map(value_range, value.operands[-2:])
            return {
                "add": (a + c, b + d),
                "subtract": (a - d, b - c),
                "minimum": (min(a, c), min(b, d)),
                "maximum": (max(a, c), max(b, d)),
                "select": (min(a, c), max(b, d)),
            }[value.operation]
    return value.dtype.limits


def fits(value: Expr, dtype: DType) -> bool:
    low, high = value_range(value)
    return dtype.limits[0] <= low and high <= dtype.limits[1]


def narrow_operands(body: Block) -> Block:
    """Needs flat memory."""
    statements = list(all_statements(body))
    operands = {
        operand.buffer
        for product in filter(None, map(as_product, statements))
        for operand in (product.left, product.right)
        if isinstance(operand, Load) and operand.dtype is INT32 and operand.buffer.space is Space.TEMPORARY
    }
    for item in statements if operands else ():
        if not isinstance(item, Allocate) and not (
            isinstance(item, Store) and (item.buffer not in operands or fits(item.value, INT16))
        ):
            operands.difference_update(item.targets, item.sources)
    if not operands:
        return body
    narrow = {buffer: Buffer.dense(buffer.name, INT16, buffer.shape) for buffer in operands}
    rewrite = scalar.Rewriter(functools.partial(_narrowed, narrow))

    def rule(statement: Statement) -> Block:
        statement = statement.map(rewrite, tuple)
        if isinstance(statement, Store) and statement.buffer in narrow:
            value = scalar.cast(statement.value, INT16)
            return (Store(narrow[statement.buffer], statement.indices, value, statement.guard),)
        if isinstance(statement, Allocate) and statement.buffer in narrow:
            return (Allocate(narrow[statement.buffer], statement.resize),)
        return (statement,)

    return map_statements(body, rule)


def _narrowed(narrow: dict[Buffer, Buffer], node: Expr) -> Expr:
    """Also drops what one layer does to make a stored level and the next undoes: a cast, and an offset."""
    if isinstance(node, Load) and node.buffer in narrow:
        return scalar.cast(Load(narrow[node.buffer], node.indices, node.guard), INT32)
    if node.dtype is not INT32 or not is_apply(node, "cast", "subtract"):
        return node
    first, last = node.operands[0], node.operands[-1]
    if is_apply(node, "cast"):
        source = first.operands[0] if is_apply(first, "cast") and first.dtype.is_integer else node
        return (
            source if source.dtype is INT32 and first.dtype.is_integer and fits(source, first.dtype) else node
        )
    if isinstance(last, Const) and last.value == 0:
        return first
    return first.operands[0] if is_apply(first, "add") and first.operands[1] is last else node
