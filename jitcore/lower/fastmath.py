"""What `fastmath` allows: a product and the sum that takes it are rounded once."""

from __future__ import annotations

from jitcore.ir import scalar
from jitcore.ir.expr import Expr, is_apply
from jitcore.ir.stage import StageProgram
from jitcore.ir.statement import map_expressions


def contract_products(program: StageProgram) -> StageProgram:
    return StageProgram(program.signature, map_expressions(program.body, scalar.Rewriter(_contract)))


def _contract(node: Expr) -> Expr:
    if not node.dtype.is_float or not is_apply(node, "add", "subtract"):
        return node
    (left, right), negates = node.operands, is_apply(node, "subtract")
    if is_apply(left, "multiply"):
        return scalar.apply("multiply_add", *left.operands, -right if negates else right)
    if is_apply(right, "multiply"):
        first, second = right.operands
        return scalar.apply("multiply_add", -first if negates else first, second, left)
    return node
