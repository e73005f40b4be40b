"""Rewrites operations into the forms that runtimes have fast kernels for, and drops those left unused.

A rule looks at one operation and what feeds it, and may return another that computes the same tensor.
"""

from __future__ import annotations

import collections
from collections.abc import Set
from dataclasses import replace

import numpy as np

from jitcore.ops.catalogue import circle_operators
from jitcore.ops.options import Activation
from jitcore.serialize.subgraph import Operation, Subgraph, Tensor

_ACTIVATION = "fused_activation_function"


def fuse_idioms(subgraph: Subgraph, effects: Set[Tensor]) -> Subgraph:
    """`effects` are kept though nothing uses them."""
    for rule in (_softmax, _bias, _rectifier):
        subgraph = _pruned(subgraph, effects)
        flow, operations = _Flow(subgraph), []
        for operation in subgraph.operations:
            operations.append(rule(operation, flow) or operation)
            flow.producers.update(dict.fromkeys(operation.outputs, operations[-1]))
        subgraph = replace(subgraph, operations=operations)
    return _pruned(subgraph, effects)


def _pruned(subgraph: Subgraph, effects: Set[Tensor]) -> Subgraph:
    needed: set[Tensor | None] = {*subgraph.outputs, *effects}
    kept = []
    for operation in reversed(subgraph.operations):
        if not needed.isdisjoint(operation.outputs):
            needed.update(operation.inputs)
            kept.append(operation)
    return replace(subgraph, operations=kept[::-1])


class _Flow:
    def __init__(self, subgraph: Subgraph) -> None:
        self.producers: dict[Tensor | None, Operation] = {}
        self._uses = collections.Counter(item for step in subgraph.operations for item in step.inputs)
        self._uses.update(subgraph.outputs)

    def made_by(self, tensor: Tensor | None, builtin: str) -> Operation | None:
        """The producer of `tensor`, if it is that operator without an activation."""
        producer = self.producers.get(tensor)
        return producer if producer and _is_plain(producer, builtin) else None

    def sole_source(self, tensor: Tensor | None) -> Operation | None:
        """The producer of `tensor`, if it has no activation and nothing else needs its result."""
        producer = self.producers.get(tensor)
        is_free = producer and self._uses[tensor] == 1 and _is_plain(producer, producer.operator.builtin)
        return producer if is_free else None


def _is_plain(operation: Operation, builtin: str | None) -> bool:
    activation = Activation(operation.options.get(_ACTIVATION, Activation.NONE))
    return operation.operator.builtin == builtin and activation is Activation.NONE


def _softmax(division: Operation, flow: _Flow) -> Operation | None:
    def is_along_rows(result: Tensor | None, builtin: str, source: Tensor | None) -> bool:
        assert result and source
        if result.signature != (*source.signature[:-1], 1) and (result.shape or len(source.shape) != 1):
            return False
        kept = flow.made_by(result, "RESHAPE")  # as in `x.max(-1)[..., None]`
        reduction = flow.made_by(kept.inputs[0] if kept else result, builtin)
        if not reduction or reduction.inputs[0] is not source or not (axes := reduction.inputs[1]):
            return False
        return np.asarray(axes.data).ravel().tolist() in ([-1], [len(source.shape) - 1])

    if not _is_plain(division, "DIV") or not (powers := flow.made_by(division.inputs[0], "EXP")):
        return None
    if not (shifted := flow.made_by(powers.inputs[0], "SUB")):
        return None
    x, largest = shifted.inputs
    if is_along_rows(largest, "REDUCE_MAX", x) and is_along_rows(
        division.inputs[1], "SUM", powers.outputs[0]
    ):
        return Operation(circle_operators()["SOFTMAX"], [x], division.outputs)
    return None


def _bias(addition: Operation, flow: _Flow) -> Operation | None:
    for product, bias in (addition.inputs, addition.inputs[::-1]) if _is_plain(addition, "ADD") else ():
        layer = flow.sole_source(product)
        if not layer or layer.operator.builtin != "FULLY_CONNECTED" or any(layer.inputs[2:]):
            continue
        assert product and bias
        if product.signature != addition.outputs[0].signature:
            continue
        if bias.data is not None and bias.shape[-1:] == product.signature[-1:] == (bias.data.size,):
            bias = (
                bias if len(bias.shape) == 1 else Tensor(bias.dtype, bias.shape[-1:], data=bias.data.ravel())
            )
        if not bias.open_axes and bias.signature == product.signature[-1:]:
            return replace(layer, inputs=[*layer.inputs[:2], bias], outputs=addition.outputs)
    return None


def _rectifier(maximum: Operation, flow: _Flow) -> Operation | None:
    for x, floor in (maximum.inputs, maximum.inputs[::-1]) if _is_plain(maximum, "MAXIMUM") else ():
        assert x and floor
        if (
            floor.data is None
            or floor.data.any()
            or x.dtype.kind != "f"
            or x.signature != maximum.outputs[0].signature
        ):
            continue
        source = flow.sole_source(x)
        if source and _ACTIVATION in source.operator.option_parameters:
            return replace(
                source, outputs=maximum.outputs, options=source.options | {_ACTIVATION: Activation.RELU}
            )
        return Operation(circle_operators()["RELU"], [x], maximum.outputs)
    return None
