"""Writes scalar expressions: as constants where they depend on positions alone, or else as operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, INDEX, INT32, INT64
from jitcore.ir.expr import TRUE, Affine, Apply, Const, Expr, Var, is_apply, walk
from jitcore.serialize import kernels
from jitcore.serialize.spellings import SPELLINGS

if TYPE_CHECKING:
    from jitcore.serialize.assembler import Assembler, Operand

_BUILTINS = {
    **{name: name.upper() for name in ("add", "abs", "minimum", "maximum", "sqrt", "floor", "ceil", "pow")},
    **{name: name.upper() for name in ("exp", "log", "sin", "cos", "tanh", "atan2", *scalar.COMPARISONS)},
    **{"subtract": "SUB", "multiply": "MUL", "divide": "DIV", "negate": "NEG", "rint": "ROUND"},
    **{"floordiv": "FLOOR_DIV", "mod": "FLOOR_MOD", "xor": "BITWISE_XOR", "select": "SELECT_V2"},
}
_LOGICAL_BUILTINS = {"and": "LOGICAL_AND", "or": "LOGICAL_OR", "not": "LOGICAL_NOT", "xor": "NOT_EQUAL"}
_FOLDS: dict[str, Callable[..., Any] | None] = {
    **{name: fold or getattr(np, name, None) for name, (_, fold) in scalar.OPERATIONS.items()},
    **{"floordiv": np.floor_divide, "remainder": np.fmod, "select": np.where},
}


def evaluate(assembler: Assembler, element: Expr, variables: Mapping[Var, Operand]) -> Operand:
    """`element` over `variables` and the symbols. The result may have yet to be broadcast."""
    for var, tensor in variables.items():
        # These conversions are many steps here, but one CAST in a file.
        if (var.dtype.is_compound or element.dtype.is_compound) and element is scalar.cast(
            var, element.dtype
        ):
            return assembler.converted(tensor, element.dtype.numpy)
    narrowed = scalar.Rewriter(_for_int32)(element) if assembler.narrow else element
    return _Evaluation(assembler, variables).of(narrowed)


def _for_int32(node: Expr) -> Expr:
    """`node` for when its int64 values are held in int32."""
    if not isinstance(node, Apply) or node.operands[-1].dtype not in (INDEX, INT64):
        return node
    first, last = node.operands[0], node.operands[-1]
    # An int32 is within any bound that it cannot hold, such as the limit on an array's size.
    if isinstance(last, Const) and last.value > INT32.limits[1]:
        return {"less": TRUE, "less_equal": TRUE, "minimum": first}.get(node.operation, node)
    if node.operation == "shift_right" and any(map(_is_long_product, walk([first]))):
        raise UnsupportedError("fixed-point arithmetic without int64")
    return node


def _is_long_product(node: Expr) -> bool:
    casts = [item for item in node.operands if is_apply(item, "cast")]
    return is_apply(node, "multiply") and any(item.operands[0].dtype is INT32 for item in casts)


def _type_of(node: Expr) -> np.dtype[Any]:
    """Indices are int32 wherever their bounds allow it, since runtimes have more kernels for that."""
    if node.dtype is INDEX:
        low, high = index.interval(node)
        if INT32.limits[0] <= low and high <= INT32.limits[1]:
            return INT32.numpy
    return node.dtype.numpy


class _Evaluation:
    def __init__(self, assembler: Assembler, variables: Mapping[Var, Operand]) -> None:
        self._assembler, self._variables = assembler, variables
        self._tensors: dict[Expr, Operand] = {}

    def of(self, element: Expr) -> Operand:
        for node in walk([element], lambda node: node not in self._tensors):
            operands = [self._tensors[operand].compact for operand in node.operands]
            self._tensors[node] = self._assembler.converted(self._node(node, operands), _type_of(node))
        return self._tensors[element]

    def _node(self, node: Expr, operands: list[Operand]) -> Operand:
        assembler = self._assembler
        if isinstance(node, Var):
            if (tensor := self._variables.get(node) or assembler.symbols.get(node)) is None:
                raise UnsupportedError("a size that no array or scalar of the model holds")
            return tensor
        if all(item.data is not None for item in operands):
            # Constants are stored narrow, but folded in the type that the expression means.
            arrays = [
                np.asarray(item.data, e.dtype.numpy) for item, e in zip(operands, node.operands, strict=True)
            ]
            with np.errstate(all="ignore"):
                if (data := _folded(node, arrays)) is not None:
                    return assembler.constant(np.asarray(data).astype(_type_of(node)))
        if isinstance(node, Apply) and node.operation == "cast":
            return operands[0]
        if node.operands[-1].dtype is INDEX:
            numbers = [*node.coefficients, node.constant] if isinstance(node, Affine) else []
            parts = [node, *node.operands, *(Const(INDEX, number) for number in numbers)]
            widest = np.result_type(*(_type_of(part) for part in parts if part.dtype is INDEX))
            operands = [
                item if item.dtype.kind == "b" else assembler.converted(item, widest) for item in operands
            ]
        if isinstance(node, Affine):
            return self._sum(node, operands)
        assert isinstance(node, Apply)
        if node.dtype is INDEX and node.operation in ("floordiv", "mod"):
            # A size that is divided by may be zero where there are no positions, but runtimes still look.
            if index.interval(node.operands[1])[0] < 1:
                operands[1] = assembler.elementwise("MAXIMUM", operands[1], assembler.constant(1, widest))
            if node.operation == "floordiv":
                operands = [*map(self._as_int32, operands)]
        builtin = (_BUILTINS | _LOGICAL_BUILTINS if node.dtype is BOOL else _BUILTINS).get(node.operation)
        if builtin is None or not kernels.has_kernel(builtin, operands[-1].dtype):
            spell = SPELLINGS.get(node.operation)
            if spell and (spelled := spell(*node.operands)) is not None:
                return self.of(spelled)
        if builtin is None:
            source = node.operands[0].dtype
            raise UnsupportedError(
                f"this arithmetic on {source}"
                if source.is_compound
                else f"the {source} operation {node.operation}"
            )
        return assembler.elementwise(builtin, *operands, dtype=bool if node.dtype is BOOL else None)

    def _as_int32(self, tensor: Operand) -> Operand:
        """Indices are nearly always small, even when their bounds do not show it. The run fails otherwise."""
        assembler, narrow = self._assembler, self._assembler.converted(tensor, INT32.numpy)
        if narrow is not tensor and (tensor.data is None or np.any(tensor.data != narrow.data)):
            again = assembler.converted(narrow, tensor.dtype)
            assembler.require(assembler.elementwise("EQUAL", again, tensor, dtype=bool))
        return narrow

    def _sum(self, node: Affine, operands: list[Operand]) -> Operand:
        assembler, dtype = self._assembler, operands[0].dtype
        known = np.array(node.constant)
        terms = []
        for tensor, scale in zip(operands, node.coefficients, strict=True):
            if tensor.data is not None:
                known = known + tensor.data.astype(np.int64) * scale
            elif scale == 1:
                terms.append(tensor)
            else:
                terms.append(assembler.elementwise("MUL", tensor, assembler.constant(scale, dtype)))
        total, *others = [*terms, *([assembler.constant(known, dtype)] if known.any() else [])]
        for term in others:
            total = assembler.elementwise("ADD", total, term)
        return total


def _folded(node: Expr, operands: list[Any]) -> Any:
    match node:
        case Const():
            return np.array(node.value, node.dtype.numpy)
        case Affine():
            pairs = zip(operands, node.coefficients, strict=True)
            return sum(item * scale for item, scale in pairs) + node.constant
        case Apply(operation="cast"):
            return operands[0]
        case Apply(operation="bitcast" | "assemble"):
            return np.stack(np.broadcast_arrays(*operands), -1).view(node.dtype.numpy)[..., 0]
        case Apply() if fold := _FOLDS.get(node.operation):
            return fold(*operands)
    return None
