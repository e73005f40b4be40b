"""Builds the graph of a `Subgraph` by calling its operators."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jitcore.errors import InternalError, JitcoreError, ModelError, UnsupportedError
from jitcore.ir import graph
from jitcore.ir.buffer import dense_strides
from jitcore.ir.dtypes import dtype_of
from jitcore.ops.library import NumpyLibrary, display_name
from jitcore.serialize.subgraph import Operation, Subgraph, Tensor
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind, copy_value
from jitcore.tracing.builder import Builder

# The shape of an input, and its strides in elements unless it is row-major.
Layout = tuple[tuple[int, ...], tuple[int, ...] | None]


def build_graph(subgraph: Subgraph, layouts: Sequence[Layout]) -> graph.Graph:
    """The outputs are row-major, and each has memory of its own."""
    inputs = [
        graph.Input(
            graph.Value(dtype_of(tensor.dtype), shape, name=tensor.name), steps or dense_strides(shape)
        )
        for tensor, (shape, steps) in zip(subgraph.inputs, layouts, strict=True)
    ]
    values = [item.value for item in inputs]
    outputs: list[graph.Value] = []
    with Builder(NumpyLibrary(_refuse)).activate() as builder:
        results = trace(subgraph, [Array.holding(value, Kind.ARRAY) for value in values])
        for tensor, result in zip(subgraph.outputs, results, strict=True):
            value = result.read()
            if value.order or value in outputs or value in values or tensor.data is not None:
                value = copy_value(value)
            value.name = tensor.name
            outputs.append(value)
    return graph.Graph(subgraph.name, inputs, builder.prologue + builder.scope.nodes, outputs)


def trace(subgraph: Subgraph, inputs: Sequence[Array]) -> list[Array]:
    """Adds the operators to the trace that is under way."""
    arrays = dict(zip(subgraph.inputs, inputs, strict=True))
    # Converters do not mark every size that follows an open one, so only the file's own example is compared.
    is_example = all(array.extents == tensor.shape for tensor, array in arrays.items())

    def array_of(tensor: Tensor) -> Array:
        if tensor not in arrays:
            assert tensor.data is not None
            arrays[tensor] = primitives.constant(tensor.data)
        return arrays[tensor]

    for number, operation in enumerate(subgraph.operations):
        operands = [None if tensor is None else array_of(tensor) for tensor in operation.inputs]
        try:
            results = _call(operation, operands)
            for tensor, result in zip(operation.outputs, results, strict=True):
                _compare(tensor, result, is_example)
                arrays[tensor] = result
        except InternalError:
            raise
        except (JitcoreError, TypeError, ValueError) as error:
            raise ModelError(f"operator {number} ({operation.operator.builtin}): {error}") from None
    return [array_of(tensor) for tensor in subgraph.outputs]


def _call(operation: Operation, operands: list[Array | None]) -> tuple[Array, ...]:
    operator = operation.operator
    for position, parameter in enumerate(inspect.signature(operator.definition).parameters.values()):
        is_required = parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL
        if is_required and all(item is None for item in operands[position:][:1]):
            raise ModelError(f"its input {parameter.name!r} is missing")
    returned = operator(*operands, **operation.options)
    results = returned if isinstance(returned, tuple) else (returned,)
    if len(results) != len(operation.outputs):
        raise ModelError(f"it has {len(results)} results, but the file lists {len(operation.outputs)}")
    return results


def _compare(tensor: Tensor, result: Array, with_shape: bool) -> None:
    """A file that disagrees with us about a result means something that we do not compute."""
    # A tensor without a shape may be a scalar, or left for the runtime to work out.
    if result.dtype != tensor.dtype or (with_shape and tensor.shape and not tensor.admits(result.extents)):
        raise ModelError(
            f"it gives {result.dtype} {result.extents}, but the file declares {tensor.dtype} {tensor.shape}"
        )


def _refuse(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> NoReturn:
    raise UnsupportedError(f"{display_name(function)} cannot be compiled")
