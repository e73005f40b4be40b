"""Products in which neighbouring results share their inputs, as in a grouped convolution.

The division of a position that says so hides the product's shape from the tiles.
"""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import TRUE, Const, Expr, Load, is_apply
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, as_product
from jitcore.ir.statement import Allocate, Block, Statement, Store

# A group of fewer results leaves most lanes empty.
_WIDE_GROUP = 8


def without_groups(stage: Statement) -> Block:
    """Each group becomes a product of its own. Narrow ones with one input each get copies of it instead."""
    product = as_product(stage)
    if (
        product is None
        or not isinstance(stage, Stage)
        or not stage.axes
        or stage.axes[-1] not in product.batch
    ):
        return (stage,)
    *outer, (position, extent) = stage.axes
    for operand in (product.left, product.right):
        if not isinstance(operand, Load):
            continue
        for term, step in index.split(operand.indices[0])[0].items():
            if not is_apply(term, "floordiv") or term.operands[0] is not position:
                continue
            if not isinstance(divisor := term.operands[1], Const) or extent % divisor.value != 0:
                continue
            size, is_used = (
                divisor.value,
                index.typical(operand.buffer.size) <= 4 * index.typical(stage.points),
            )
            if size < _WIDE_GROUP and step == 1 and is_used and operand.guard is TRUE:
                return _with_copies(stage, operand, term, size)
            group, member = Axis.over(extent // size, "group"), Axis.over(size)
            return (
                stage.reindexed(
                    [*outer, group, member], [*stage.positions[:-1], group.var * size + member.var]
                ),
            )
    return (stage,)


def _with_copies(stage: Stage, operand: Load, group: Expr, size: int) -> Block:
    source, (inner, *epilogue) = operand.buffer, stage.body
    copies, element = Buffer.dense(source.name, source.dtype, [source.size * size]), Axis.over(source.size)
    stores = (Store.at(copies, [element.var * size + n], Load(source, [element.var])) for n in range(size))
    own = Load(copies, [(operand.indices[0] - group) * size + stage.positions[-1]])
    reading = replace(stage, body=(inner.map(scalar.replacement({operand: own}), tuple), *epilogue))
    return Allocate(copies), Stage((element,), tuple(stores), label=stage.label), reading
