"""Reductions and scans: one operator where Circle has it, or else a loop over the axis."""

from __future__ import annotations

from collections.abc import Sequence

from jitcore.ir import index
from jitcore.ir.combiner import Combiner
from jitcore.ir.expr import Apply, Index
from jitcore.serialize import products, regions
from jitcore.serialize.assembler import Assembler, Operand
from jitcore.serialize.elements import evaluate

_REDUCERS = {"add": "SUM", "multiply": "REDUCE_PROD", "maximum": "REDUCE_MAX", "minimum": "REDUCE_MIN"}
_LOGICAL_REDUCERS = {"or": "REDUCE_ANY", "and": "REDUCE_ALL"}


def reduced(
    assembler: Assembler, builtin: str, tensor: Operand, axes: Sequence[int], keep_dims: bool = False
) -> Operand:
    if not axes:
        return tensor
    extents = [1 if k in axes else n for k, n in enumerate(tensor.extents) if keep_dims or k not in axes]
    if builtin == "SUM" and (total := products.contracted(assembler, tensor, axes)):
        return assembler.reshaped(total, extents)
    inputs = [assembler.widened(builtin, tensor), assembler.integers(axes)]
    return assembler.converted(assembler.emit(builtin, inputs, extents, keep_dims=keep_dims), tensor.dtype)


def _reducer(combiner: Combiner) -> str | None:
    merged = combiner.merged[0]
    if isinstance(merged, Apply) and set(merged.operands) == {*combiner.left, *combiner.right}:
        return (_LOGICAL_REDUCERS if merged.dtype.kind == "b" else _REDUCERS).get(merged.operation)
    return None


def export_reduce(
    assembler: Assembler, inputs: Sequence[Operand], axes: Sequence[int], combiner: Combiner
) -> list[Operand]:
    if builtin := _reducer(combiner):
        return [reduced(assembler, builtin, inputs[0], axes)]
    extents = inputs[0].extents
    kept = [axis for axis in range(len(extents)) if axis not in axes]
    shape = [extents[axis] for axis in kept]
    stacked = [index.product(extents[axis] for axis in axes), *shape]
    stacks = [assembler.reshaped(assembler.transposed(item, [*axes, *kept]), stacked) for item in inputs]
    return [assembler.reshaped(item, shape) for item in _in_turn(assembler, stacks, 0, combiner, False)]


def export_scan(
    assembler: Assembler, inputs: Sequence[Operand], axis: int, combiner: Combiner
) -> list[Operand]:
    if _reducer(combiner) != "SUM":
        return _in_turn(assembler, inputs, axis, combiner, True)
    (terms,) = inputs
    sums = assembler.emit(
        "CUMSUM", [assembler.widened("CUMSUM", terms), assembler.integer(axis)], terms.extents
    )
    return [assembler.converted(sums, terms.dtype)]


def _in_turn(
    assembler: Assembler, inputs: Sequence[Operand], axis: int, combiner: Combiner, keeps_all: bool
) -> list[Operand]:
    """The last partial results, or all of them."""
    count, extents = len(inputs), inputs[0].extents
    turn = index.Axis.over(extents[axis])
    starts: list[Index] = [turn.var if k == axis else 0 for k in range(len(extents))]
    layer = [1 if k == axis else extent for k, extent in enumerate(extents)]

    def step(inner: Assembler, carried: Sequence[Operand]) -> list[Operand]:
        operands = [*carried[:count], *(inner.block(item, starts, layer) for item in inputs)]
        variables = dict(zip(combiner.left + combiner.right, operands, strict=True))
        merged = [inner.broadcast(evaluate(inner, item, variables), layer) for item in combiner.merged]
        return merged + [inner.updated(*pair, starts) for pair in zip(carried[count:], merged, strict=False)]

    identity = [assembler.broadcast(evaluate(assembler, item, {}), layer) for item in combiner.identity]
    return regions.repeat(assembler, turn, [*identity, *(inputs if keeps_all else ())], step)[-count:]
