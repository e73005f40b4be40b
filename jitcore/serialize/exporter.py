"""Turns a graph into Circle operations, node by node. `idioms` then joins those that are one operator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from jitcore.errors import ModelError, UnsupportedError
from jitcore.ir import graph
from jitcore.ir.expr import Var
from jitcore.ops.catalogue import circle_operators, ufunc_operators
from jitcore.ops.products import matrix_product
from jitcore.ops.sizes import Sizes
from jitcore.serialize import schema
from jitcore.serialize.assembler import Assembler
from jitcore.serialize.elements import export_element, require_plain_arithmetic
from jitcore.serialize.idioms import fuse_idioms
from jitcore.serialize.subgraph import Operation, Subgraph, Tensor
from jitcore.serialize.views import export_view
from jitcore.tracing.array import Array

# The operators of `ops.reductions`, which hold their axes as an option and not as an operand.
_REDUCTIONS = {
    "reduce_sum": "SUM",
    "reduce_mean": "MEAN",
    **{f"reduce_{name}": f"REDUCE_{name.upper()}" for name in ("prod", "max", "min", "any", "all")},
}
_DESCRIPTIONS: dict[type[graph.Node], str] = {
    graph.Check: "a check that may raise at run time",
    graph.Empty: "an array with uninitialized elements",
    graph.For: "a loop",
    graph.Gather: "indexing by an array",
    graph.If: "a branch",
    graph.Reduce: "this kind of reduction",
    graph.Scan: "a running total",
    graph.Scatter: "a write to elements chosen by an array",
    graph.Symbol: "a size or index that is only known at run time",
    graph.Update: "a write to part of an array",
    graph.While: "a loop",
}


def export(whole: graph.Graph) -> Subgraph:
    for argument, final in whole.writes.items():
        message = f"a model cannot write to its input {argument.name!r}"
        raise ModelError(final.producer.position.describe(message) if final.producer else message)
    exporter = _Exporter(whole.inputs)
    for node in _live(list(_flattened(whole.nodes)), whole.outputs):
        try:
            exporter.node(node)
        except UnsupportedError as error:
            raise ModelError(node.position.describe(f"{error} cannot be saved yet")) from None
    inputs = [exporter.tensors[item.value] for item in whole.inputs]
    outputs = exporter.outputs(whole.outputs)
    if not outputs:
        raise ModelError(f"{whole.name} returns no arrays")
    _name(inputs + outputs, [*(item.value for item in whole.inputs), *whole.outputs], len(inputs))
    return fuse_idioms(Subgraph(whole.name, inputs, exporter.assembler.operations, outputs))


def _name(tensors: list[Tensor], values: list[graph.Value], input_count: int) -> None:
    """The items of a list argument have one name, and a view has that of its base."""
    taken = {""}
    for number, (tensor, value) in enumerate(zip(tensors, values, strict=True)):
        name = f"in{number}" if number < input_count else f"out{number - input_count}"
        tensor.name = name if value.name in taken else value.name
        while tensor.name in taken:
            tensor.name += "_"
        taken.add(tensor.name)


def _reduction(node: graph.Call) -> str | None:
    is_ours = node.operator.definition.__module__ == "jitcore.ops.reductions"
    return _REDUCTIONS.get(node.operator.name) if is_ours else None


def _is_ufunc(node: graph.Call) -> bool:
    return node.operator in ufunc_operators()


def _is_whole(node: graph.Call) -> bool:
    """Whether a call has a form of its own in a file. One that only fills in constants needs none."""
    is_product = node.operator is matrix_product and node.outputs[0].dtype.is_float
    is_constant = all(isinstance(inner, graph.Iota) for inner in node.body)
    return bool(node.operator.builtin or is_product or _reduction(node)) and not is_constant


def _flattened(nodes: Sequence[graph.Node]) -> Iterator[graph.Node]:
    for node in nodes:
        yield from _flattened(node.body) if isinstance(node, graph.Call) and not _is_whole(node) else [node]


def _live(nodes: list[graph.Node], outputs: Sequence[graph.Value]) -> list[graph.Node]:
    """The nodes that the outputs need, and those with an effect, which must not vanish unnoticed."""
    needed: set[graph.Value | Var] = set(outputs)
    kept = []
    for node in reversed(nodes):
        inside = list(graph.all_nodes([node]))
        has_effect = not isinstance(node, graph.Call) and any(
            isinstance(item, graph.Check) or (isinstance(item, graph.Callback) and not item.pure)
            for item in inside
        )
        if has_effect or not needed.isdisjoint(
            [node.var] if isinstance(node, graph.Symbol) else node.outputs
        ):
            needed.update(*(item.inputs for item in inside), node.symbols)
            kept.append(node)
    return kept[::-1]


def _static(value: graph.Value) -> tuple[int, ...]:
    shape = tuple(extent for extent in value.shape if isinstance(extent, int))
    if len(shape) < len(value.shape):
        raise UnsupportedError("an array whose size is only known at run time")
    return shape


def _blank(value: graph.Value) -> Tensor:
    return Tensor(value.dtype.numpy, _static(value))


class _Exporter:
    def __init__(self, inputs: Sequence[graph.Input]) -> None:
        self.assembler = Assembler()
        self.tensors = {item.value: _blank(item.value) for item in inputs}
        self._symbols = {item.symbol: self.tensors[item.value] for item in inputs if item.symbol is not None}

    def outputs(self, values: Sequence[graph.Value]) -> list[Tensor]:
        """Runtimes want each output computed by an operation, and listed once."""
        operations = self.assembler.operations
        unclaimed = {tensor for operation in operations for tensor in operation.outputs}
        outputs = []
        for value in values:
            tensor = self.tensors[value]
            if tensor not in unclaimed:
                inputs: list[Tensor | None] = [tensor, self.assembler.integers(tensor.shape)]
                tensor = _blank(value)
                operations.append(Operation(circle_operators()["RESHAPE"], inputs, [tensor]))
            unclaimed.discard(tensor)
            outputs.append(tensor)
        return outputs

    def node(self, node: graph.Node) -> None:
        if type(node) in _DESCRIPTIONS:
            raise UnsupportedError(_DESCRIPTIONS[type(node)])
        if isinstance(node, graph.Callback):
            raise UnsupportedError(f"a call of {node.description}")
        inputs = [self.tensors[value] for value in node.inputs]
        if isinstance(node, graph.Call) and node.operator.builtin and not _is_ufunc(node):
            results = self._builtin(node, inputs)
        else:
            results = [self._result(node, inputs, _static(node.outputs[0]))]
        self.tensors.update(zip(node.outputs, results, strict=True))

    def _result(self, node: graph.Node, inputs: list[Tensor], shape: tuple[int, ...]) -> Tensor:
        assembler = self.assembler
        if 0 in shape:
            return assembler.constant(np.empty(shape, node.outputs[0].dtype.numpy))
        match node:
            case graph.Constant():
                return assembler.constant(node.data)
            case graph.Iota():
                grids = zip(node.positions, np.indices(shape, np.int64, sparse=True), strict=True)
                used = {var: assembler.constant(grid) for var, grid in grids if var in node.element.variables}
                result = export_element(assembler, node.element, used | self._symbols)
                if result.data is not None:
                    return assembler.constant(np.broadcast_to(result.data, shape))
                return assembler.broadcast(result, shape)
            case graph.Map():
                operands = dict(zip(node.operands, inputs, strict=True))
                return assembler.broadcast(
                    export_element(assembler, node.element, operands | self._symbols), shape
                )
            case graph.Reindex():
                return export_view(assembler, node, inputs[0], shape)
            case graph.Call() if _is_ufunc(node):
                require_plain_arithmetic(node.operator.builtin, inputs[0])
                return assembler.elementwise(node.operator.builtin, inputs, node.outputs[0].dtype.numpy)
        assert isinstance(node, graph.Call)
        if (builtin := _reduction(node)) is None:
            return self._product(inputs[0], inputs[1], shape)
        require_plain_arithmetic(builtin, inputs[0])
        if not node.options["axes"]:
            return inputs[0]
        axes = assembler.integers(node.options["axes"])
        return assembler.emit(builtin, [*inputs, axes], shape, keep_dims=bool(node.options["keep_dims"]))

    def _builtin(self, node: graph.Call, inputs: list[Tensor]) -> list[Tensor]:
        operator, assembler = node.operator, self.assembler
        operands = [None if slot is None else inputs[slot] for slot in node.arguments]
        for position in schema.constant_operands(operator) | schema.constant_operands(operator, Sizes):
            if position < len(operands) and (operand := operands[position]) and operand.data is not None:
                operands[position] = assembler.integers(operand.data)
        for name, option in node.options.items():
            if isinstance(option, Array):
                raise UnsupportedError(f"the option {name}, which is only known at run time,")
        results = [_blank(value) for value in node.outputs]
        assembler.operations.append(Operation(operator, operands, results, dict(node.options)))
        return results

    def _product(self, left: Tensor, right: Tensor, shape: tuple[int, ...]) -> Tensor:
        assembler = self.assembler
        left = assembler.reshaped(left, (1, *left.shape)) if len(left.shape) == 1 else left
        right = assembler.reshaped(right, (*right.shape, 1)) if len(right.shape) == 1 else right
        full = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
        if len(right.shape) > 2:
            return assembler.reshaped(assembler.emit("BATCH_MATMUL", [left, right], full), shape)
        inputs = [left, assembler.transposed(right, (1, 0)), None]
        return assembler.reshaped(
            assembler.emit("FULLY_CONNECTED", inputs, full, keep_num_dims=len(full) > 2), shape
        )
