"""Writes scalar expressions: as constants where they depend on positions alone, or else as operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import scalar
from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.expr import Affine, Apply, Const, Expr, Var, walk
from jitcore.serialize.assembler import Assembler
from jitcore.serialize.subgraph import Tensor

_BUILTINS = {
    **{name: name.upper() for name in ("add", "abs", "minimum", "maximum", "sqrt", "floor", "ceil", "pow")},
    **{name: name.upper() for name in ("exp", "log", "sin", "cos", "tanh", *scalar.COMPARISONS)},
    **{"subtract": "SUB", "multiply": "MUL", "divide": "DIV", "negate": "NEG", "rint": "ROUND"},
    "select": "SELECT_V2",
}
_LOGICAL_BUILTINS = {"and": "LOGICAL_AND", "or": "LOGICAL_OR", "not": "LOGICAL_NOT", "xor": "NOT_EQUAL"}
_FOLDS: dict[str, Callable[..., Any] | None] = {
    **{name: fold or getattr(np, name, None) for name, (_, fold) in scalar.OPERATIONS.items()},
    **{"floordiv": np.floor_divide, "remainder": np.fmod, "select": np.where},
    "multiply_add": lambda a, b, c: a * b + c,
}


def require_plain_arithmetic(builtin: str, tensor: Tensor) -> None:
    """Refuses the types that runtimes would take for quantized numbers, or that they only do logic on."""
    is_narrow = tensor.dtype.kind in "iu" and tensor.dtype.itemsize < 4
    is_logic = builtin.startswith(("LOGICAL", "REDUCE_A")) or builtin in ("EQUAL", "NOT_EQUAL")
    if builtin != "SELECT_V2" and (is_narrow or (tensor.dtype.kind == "b" and not is_logic)):
        raise UnsupportedError(f"{builtin} on {tensor.dtype}")


def export_element(assembler: Assembler, element: Expr, variables: Mapping[Var, Tensor]) -> Tensor:
    """The result may still have to be broadcast to its node's shape."""
    for var, tensor in variables.items():
        # Some conversions are many steps here, but one CAST in a file.
        if element is scalar.cast(var, element.dtype):
            return assembler.converted(tensor, element.dtype.numpy)
    tensors: dict[Expr, Tensor] = {}
    for node in walk([element]):
        operands = [tensors[operand] for operand in node.operands]
        if isinstance(node, Var):
            if node not in variables:
                raise UnsupportedError("a size or index that is only known at run time")
            tensors[node] = variables[node]
        elif all(operand.data is not None for operand in operands):
            with np.errstate(all="ignore"):
                data = _evaluated(node, [operand.data for operand in operands])
                tensors[node] = assembler.constant(np.asarray(data).astype(node.dtype.numpy))
        else:
            tensors[node] = _computed(assembler, node, operands)
    return tensors[element]


def _evaluated(node: Expr, operands: list[Any]) -> Any:
    match node:
        case Const():
            return np.array(node.value, node.dtype.numpy)
        case Affine():
            return (
                sum(item * scale for item, scale in zip(operands, node.coefficients, strict=True))
                + node.constant
            )
        case Apply(operation="cast"):
            return operands[0]
        case Apply(operation="bitcast" | "assemble"):
            return np.stack(np.broadcast_arrays(*operands), -1).view(node.dtype.numpy)[..., 0]
        case Apply() if fold := _FOLDS.get(node.operation):
            return fold(*operands)
    raise UnsupportedError(f"the {node.dtype} operation {getattr(node, 'operation', '')}")


def _computed(assembler: Assembler, node: Expr, operands: list[Tensor]) -> Tensor:
    if not isinstance(node, Apply) or (node.dtype is INDEX and node.operation != "cast"):
        raise UnsupportedError("arithmetic on Python ints that are only known at run time")
    if node.operation == "cast":
        return assembler.converted(operands[0], node.dtype.numpy)
    builtin = (_BUILTINS | _LOGICAL_BUILTINS if node.dtype is BOOL else _BUILTINS).get(node.operation)
    if builtin is None:
        raise UnsupportedError(f"the {node.operands[0].dtype} operation {node.operation}")
    require_plain_arithmetic(builtin, operands[0])
    return assembler.elementwise(builtin, operands, node.dtype.numpy)
