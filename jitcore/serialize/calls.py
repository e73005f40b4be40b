"""Named operators: which ones are saved whole, and how. The others are replaced by their definitions."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import graph, index
from jitcore.ir.expr import Const
from jitcore.ops import extrema, reductions
from jitcore.ops.catalogue import ufunc_operators
from jitcore.ops.options import TensorType
from jitcore.ops.products import matrix_product
from jitcore.ops.python_scalars import TOO_LARGE
from jitcore.ops.selection import select_v2
from jitcore.ops.sizes import Sizes
from jitcore.serialize import custom, kernels, products, schema
from jitcore.serialize.assembler import INT32, Assembler, Operand
from jitcore.serialize.folds import reduced
from jitcore.tracing.array import Array

# These hold their axes as an option and not as an operand.
_REDUCTIONS = {
    reductions.reduce_sum: "SUM",
    reductions.reduce_mean: "MEAN",
    reductions.reduce_prod: "REDUCE_PROD",
    reductions.reduce_max: "REDUCE_MAX",
    reductions.reduce_min: "REDUCE_MIN",
    reductions.reduce_any: "REDUCE_ANY",
    reductions.reduce_all: "REDUCE_ALL",
}
_SEARCHES = {extrema.reduce_argmax: "ARG_MAX", extrema.reduce_argmin: "ARG_MIN"}
_DIVISIONS = ("FLOOR_DIV", "FLOOR_MOD")


def expanded(whole: graph.Graph, narrow: bool) -> graph.Graph:
    """A copy that has only the calls that a file has a form for."""
    return replace(whole, nodes=list(_expanded(whole.nodes, narrow)), writes=dict(whole.writes))


def _expanded(nodes: Sequence[graph.Node], narrow: bool) -> Iterator[graph.Node]:
    for node in nodes:
        if isinstance(node, graph.Call) and not _is_whole(node, narrow):
            yield from _expanded(node.body, narrow)
        elif not _is_about_limits(node):
            regions = {
                name: replace(item, nodes=list(_expanded(item.nodes, narrow)))
                for name, item in vars(node).items()
                if isinstance(item, graph.Region)
            }
            vars(node := copy.copy(node)).update(regions)
            yield node


def _is_about_limits(node: graph.Node) -> bool:
    """In a model Python ints wrap as NumPy's do, and running out of memory is the runtime's to report."""
    return isinstance(node, graph.Check) and (
        node.failure.message == TOO_LARGE or node.failure.builtin is MemoryError
    )


def _is_whole(node: graph.Call, narrow: bool) -> bool:
    operator = node.operator
    if operator.custom:
        return True
    # A runtime would keep an operator's state from one run to the next, which the traced call does not.
    if operator.state or operator is select_v2 or all(isinstance(item, graph.Iota) for item in node.body):
        return False
    if operator is matrix_product:
        # XNNPACK fails on empty matrices. With a vector, multiplying and summing costs little more.
        is_full = all(index.proves(extent > 0) for value in node.inputs for extent in value.shape)
        return node.outputs[0].dtype.is_float and (is_full or all(len(v.shape) > 1 for v in node.inputs))
    if operator in _REDUCTIONS or operator in _SEARCHES:
        return operator is not reductions.reduce_mean or node.outputs[0].dtype.is_float
    if operator.builtin and operator in ufunc_operators():
        last = node.inputs[-1].producer
        if operator.builtin == "POW" and isinstance(last, graph.Iota) and isinstance(last.element, Const):
            return node.outputs[0].dtype.is_compound  # its definition multiplies where it can
        types = {kernels.working_type(operator.builtin, value.dtype.numpy) for value in node.inputs}
        return len(types) == 1 and (
            operator.builtin in _DIVISIONS
            or node.inputs[0].dtype.is_complex
            or kernels.has_kernel(operator.builtin, kernels.stored_type(types.pop(), narrow))
        )
    return bool(operator.builtin)


def export_call(assembler: Assembler, node: graph.Call, inputs: Sequence[Operand]) -> list[Operand]:
    operator, options, result = node.operator, node.options, node.outputs[0]
    if operator is matrix_product:
        product = products.product(assembler, *(assembler.widened("BATCH_MATMUL", item) for item in inputs))
        return [assembler.converted(assembler.reshaped(product, result.shape), result.dtype.numpy)]
    if operator in _REDUCTIONS:
        return [reduced(assembler, _REDUCTIONS[operator], inputs[0], options["axes"], options["keep_dims"])]
    if operator in _SEARCHES:
        positions = _search(assembler, _SEARCHES[operator], inputs[0], options["axes"])
        return [assembler.reshaped(positions, result.shape)]
    if operator not in ufunc_operators():
        return _as_declared(assembler, node, inputs)
    if operator.builtin in _DIVISIONS and result.dtype.is_integer:
        return [assembler.broadcast(_integer_division(assembler, operator.builtin, *inputs), result.shape)]
    computed = assembler.elementwise(operator.builtin, *inputs, dtype=assembler.stored(result.dtype.numpy))
    return [assembler.broadcast(computed, result.shape)]


def _integer_division(assembler: Assembler, builtin: str, x: Operand, y: Operand) -> Operand:
    """Runtimes fail on a divisor of zero, where NumPy gives zero."""
    if y.compact.data is not None and y.compact.data.all():
        return assembler.elementwise(builtin, x, y)
    zero, one = (assembler.constant(number, y.dtype) for number in (0, 1))
    is_zero = assembler.elementwise("EQUAL", y, zero, dtype=bool)
    result = assembler.elementwise(builtin, x, assembler.elementwise("SELECT_V2", is_zero, one, y))
    return assembler.elementwise("SELECT_V2", is_zero, zero, result)


def _search(assembler: Assembler, builtin: str, tensor: Operand, axes: Sequence[int]) -> Operand:
    """`axes` is one axis, or all of them."""
    tensor, axis = (tensor, axes[0]) if len(axes) == 1 else (assembler.flattened(tensor), 0)
    inputs, dtype = [assembler.widened(builtin, tensor), assembler.integer(axis)], assembler.stored(np.int64)
    extents = tensor.extents[:axis] + tensor.extents[axis + 1 :]
    return assembler.emit(builtin, inputs, extents, dtype, output_type=dtype)


def _as_declared(assembler: Assembler, node: graph.Call, inputs: Sequence[Operand]) -> list[Operand]:
    """A call of one of Circle's own operators, or of a CUSTOM one."""
    operator = node.operator
    operands = [None if slot is None else inputs[slot] for slot in node.arguments]
    options = {name: _option(name, item) for name, item in node.options.items()}
    if operator.custom:
        try:
            custom.written_options(options)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            raise UnsupportedError(f"the options of {operator.custom} as a flexbuffer") from None
    else:
        for position in schema.constant_operands(operator) | schema.constant_operands(operator, Sizes):
            if position < len(operands) and (operand := operands[position]) is not None:
                known = operand if operand.known is None else assembler.constant(_within_int32(operand.known))
                operands[position] = assembler.converted(known, INT32)
        for name, parameter in operator.option_parameters.items():
            if isinstance(parameter.default, TensorType):
                options[name] = assembler.stored(TensorType(options[name]).dtype)
        options |= dict.fromkeys(schema.RESULT_COUNTS & options.keys(), len(node.outputs))
        if first := next(filter(None, operands), None):
            kernels.require_kernel(operator.builtin, first.dtype)
    results = [assembler.blank(value.dtype.numpy, value.shape) for value in node.outputs]
    assembler.record(operator, operands, results, **options)
    return results


def _within_int32(numbers: Any) -> Any:
    """Only the ends of slices can lie beyond, and those are clamped anyway."""
    limits = np.iinfo(INT32)
    return np.clip(numbers.astype(np.int64), limits.min, limits.max).astype(INT32)


def _option(name: str, item: Any) -> Any:
    if isinstance(item, Array):
        raise UnsupportedError(f"the option {name}, which is only known at run time")
    return item.tolist() if isinstance(item, np.generic | np.ndarray) else item
