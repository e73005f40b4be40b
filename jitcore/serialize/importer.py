"""Builds the graph of a `Subgraph` by calling its operators."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from jitcore.errors import InternalError, JitcoreError, ModelError, Position, UnsupportedError
from jitcore.ir import graph
from jitcore.ir.buffer import dense_strides
from jitcore.ir.dtypes import dtype_of
from jitcore.ops.library import NumpyLibrary, display_name
from jitcore.ops.recurrent import gru
from jitcore.ops.sizes import Sizes
from jitcore.ops.subgraphs import densify
from jitcore.serialize import limits, quantized
from jitcore.serialize.reader import require_supported
from jitcore.serialize.schema import RESULT_COUNTS, constant_operands
from jitcore.serialize.subgraph import Operation, Subgraph, Tensor
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind, copy_value
from jitcore.tracing.builder import Builder, current

# The shape of an input, and its strides in elements unless it is row-major.
Layout = tuple[tuple[int, ...], tuple[int, ...] | None]


@dataclass(frozen=True)
class OperatorPosition(Position):
    """Where in a model something comes from. `line` numbers an operator of the outermost subgraph."""

    place: str

    def __str__(self) -> str:
        return self.place

    def describe(self, message: str) -> str:
        return f"{self.file}: {self.place}: {message}"


def build_graph(source: str, subgraph: Subgraph, layouts: Sequence[Layout]) -> graph.Graph:
    """The outputs are row-major, and each has memory of its own.

    The subgraph's variables follow its inputs, here and in `layouts`, and their next values its outputs.
    """
    require_supported(subgraph)
    variables = subgraph.variables
    inputs = [
        graph.Input(
            graph.Value(dtype_of(tensor.dtype), shape, name=tensor.name), steps or dense_strides(shape)
        )
        for tensor, (shape, steps) in zip(subgraph.inputs + variables, layouts, strict=True)
    ]
    values = [item.value for item in inputs]
    outputs: list[graph.Value] = []
    with Builder(NumpyLibrary(_refuse)).activate() as builder:
        results = trace(source, subgraph, [Array.holding(value, Kind.ARRAY) for value in values])
        for tensor, result in zip(subgraph.outputs + variables, results, strict=True):
            value = result.read()
            if (
                value.order
                or value in outputs
                or value in values
                or isinstance(value.producer, graph.Constant)
            ):
                value = copy_value(value)
            value.name = tensor.name
            outputs.append(value)
    return graph.Graph(subgraph.name, inputs, builder.prologue + builder.scope.nodes, outputs)


def trace(source: str, subgraph: Subgraph, inputs: Sequence[Array]) -> list[Array]:
    """Adds the operators to the trace that is under way. Variables are passed as in `build_graph`."""
    require_supported(subgraph)
    try:
        return _trace(source, subgraph, subgraph.variables, *inputs)
    except UnsupportedError as error:
        raise ModelError(str(error)) from None


def _trace(source: str, subgraph: Subgraph, variables: list[Tensor], *inputs: Array) -> list[Array]:
    """Raises `UnsupportedError`, which a branch or a loop does not put off until run time."""
    if len(inputs) != len(subgraph.inputs + variables):
        counts = f"{len(subgraph.inputs)} inputs, not {len(inputs) - len(variables)}"
        raise UnsupportedError(f"the subgraph {subgraph.name!r} takes {counts}")
    arrays = dict(zip(subgraph.inputs + variables, inputs, strict=True))
    # Converters do not mark every size that follows an open one, so only the file's own example is compared.
    is_example = all(array.extents == tensor.shape for tensor, array in arrays.items())

    def array_of(tensor: Tensor) -> Array:
        if tensor not in arrays:
            assert tensor.data is not None
            arrays[tensor] = primitives.constant(tensor.data)
        return arrays[tensor]

    for number, operation in enumerate(subgraph.operations):
        place = f"operator {number} ({operation.operator.builtin or operation.operator.name})"
        start = len(current().scope.nodes)
        operands = [None if tensor is None else array_of(tensor) for tensor in operation.inputs]
        try:
            if operation.subgraphs:
                results = _call_subgraphs(
                    source, operation, [*operands, *map(array_of, variables)], variables
                )
                updated: Sequence[Tensor | None] = variables
            else:
                results = _call(operation, operands)
                updated = [operation.inputs[position] for position in operation.operator.state]
            count = len(results) - len(updated)
            if count != len(operation.outputs):
                raise ModelError(f"it has {count} results, but the file lists {len(operation.outputs)}")
            is_example = is_example and not _has_computed_shape(operation, results)
            for tensor, result in zip(operation.outputs, results, strict=False):
                _compare(tensor, result, is_example)
                arrays[tensor] = result
            for state, result in zip(updated, results[count:], strict=True):
                if state is not None and state.is_variable:
                    _compare(state, result, with_shape=True)
                    arrays[state] = result
        except InternalError:
            raise
        except (JitcoreError, TypeError, ValueError, IndexError, ArithmeticError, MemoryError) as error:
            raise UnsupportedError(f"{place}: {error}") from None
        _locate(current().scope.nodes[start:], OperatorPosition(source, number, place))
    return [array_of(tensor) for tensor in subgraph.outputs + variables]


def _locate(nodes: Sequence[graph.Node], position: OperatorPosition) -> None:
    """Kernels and run-time errors name the operator, rather than the line that happened to call the model."""
    for node in graph.all_nodes(nodes):
        inner = node.position
        is_inner = isinstance(inner, OperatorPosition)
        node.position = replace(position, place=f"{position}: {inner}") if is_inner else position
        if isinstance(node, graph.Check):
            node.failure = replace(node.failure, position=node.position)


def _call(operation: Operation, operands: list[Array | None]) -> tuple[Array, ...]:
    """Where one operator of the file becomes a traced call. The next values of its state come last."""
    operator = operation.operator
    for position, parameter in enumerate(inspect.signature(operator.definition).parameters.values()):
        is_required = (
            parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        )
        if is_required and all(item is None for item in operands[position:][:1]):
            raise ModelError(f"its input {parameter.name!r} is missing")
    # Each result is traced, so their number is compared first.
    for name in RESULT_COUNTS & operation.options.keys() if operator.builtin else ():
        if (count := operation.options[name]) != len(operation.outputs):
            raise ModelError(f"its option {name} is {count}, but it has {len(operation.outputs)} outputs")
    # Unrecorded, DENSIFY leaves a constant for the operators after it to see.
    call = operator.definition if operator is densify else operator

    def plain(arguments: Sequence[Array | None]) -> tuple[Array, ...]:
        returned = call(*arguments, **operation.options)
        if operator is gru and [len(tensor.shape) for tensor in operation.outputs] == [2]:
            # Files declare the last state with or without its time axis.
            returned = returned.reshape(-1, returned.shape[2])
        return returned if isinstance(returned, tuple) else (returned,)

    return quantized.call(operation, operands, plain)


def _call_subgraphs(
    source: str, operation: Operation, operands: list[Array | None], variables: list[Tensor]
) -> tuple[Array, ...]:
    """IF or WHILE. The variables go through it after its own operands and results."""
    if any(operand is None for operand in operands):
        raise ModelError("an input is missing")
    if operation.operator.builtin == "WHILE" and operation.subgraphs[0].variables:
        raise ModelError("its condition uses variable tensors")
    functions = [functools.partial(_trace, source, called, variables) for called in operation.subgraphs]
    options = dict(zip(operation.operator.option_parameters, functions, strict=True))
    results: tuple[Array, ...] = operation.operator.definition(*operands, **options)
    return results


def _has_computed_shape(operation: Operation, results: Sequence[Array]) -> bool:
    """From such an operation on, the shapes in a file are only placeholders."""
    positions = constant_operands(operation.operator, Sizes) if operation.operator.builtin else {}
    sizes = [tensor for position, tensor in enumerate(operation.inputs) if position in positions]
    return any(tensor and tensor.data is None for tensor in sizes) or any(
        not isinstance(extent, int) for result in results for extent in result.extents
    )


def _compare(tensor: Tensor, result: Array, with_shape: bool) -> None:
    """A file that disagrees with us about a result means something that we do not compute."""
    sizes = [extent if isinstance(extent, int) else 1 for extent in result.extents]
    limits.require_shape(sizes, result.dtype.itemsize, f"its result {tensor.name!r}")
    # A tensor without a shape may be a scalar, or left for the runtime to work out.
    if result.dtype != tensor.dtype or (with_shape and tensor.shape and not tensor.admits(result.extents)):
        raise ModelError(
            f"it gives {result.dtype} {result.extents}, "
            f"but the file declares {tensor.dtype} {tensor.shape} for {tensor.name!r}"
        )


def _refuse(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> NoReturn:
    raise UnsupportedError(f"{display_name(function)} cannot be compiled")
