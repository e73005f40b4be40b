"""Works out what the subgraphs of a `ModelFile` compute, and checks all that running them relies on."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitcore.errors import ModelError
from jitcore.ops.catalogue import circle_operators
from jitcore.serialize import custom, schema
from jitcore.serialize.container import ModelFile, printable, text, vector
from jitcore.serialize.decoder import damaged
from jitcore.serialize.sparsity import densified
from jitcore.serialize.subgraph import Operation, Quantization, Subgraph, Tensor
from jitcore.serialize.verifier import tensor_name
from jitcore.tracing.operator import Operator

_NAMES_SHOWN, _FOREIGN_SHOWN = 3, 16


class Signature(NamedTuple):
    """A way into a model: a subgraph, and other names for its inputs and outputs."""

    subgraph: Subgraph
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]


def read(
    file: ModelFile, custom_operators: Mapping[str, Operator] | None = None
) -> tuple[Subgraph, dict[str, Signature]]:
    """The main subgraph and the signatures of a verified file. Constants are views of it where aligned."""
    reader = _Reader(file, {**custom.known_operators(), **(custom_operators or {})})
    main = reader.subgraph(0)
    return main, {text(item.signatureKey): reader.signature(item) for item in file.tables.signatureDefs or ()}


def require_supported(subgraph: Subgraph) -> None:
    if subgraph.unsupported:
        is_custom = any(name.startswith("CUSTOM ") for _, name in subgraph.unsupported)
        advice = (
            ". Serve a CUSTOM name with load(..., custom={name: op}), or with the command's --custom FILE.py"
        )
        raise ModelError(f"not supported: {listing(subgraph.unsupported)}{advice * is_custom}")
    if not subgraph.outputs:
        raise damaged("it has no outputs")


def listing(unsupported: Iterable[tuple[str, str]]) -> str:
    kinds = collections.defaultdict(list)
    for kind, name in dict.fromkeys(unsupported):
        kinds[kind].append(name)
    return printable("; ".join(f"{kind}: {_listed(kind, names)}" for kind, names in sorted(kinds.items())))


def _listed(kind: str, names: list[str]) -> str:
    """Every operator and option, but only the first few tensors."""
    if not kind.endswith("tensors") or len(names) <= _NAMES_SHOWN:
        return ", ".join(sorted(names))
    return f"{', '.join(names[:_NAMES_SHOWN])} and {len(names) - _NAMES_SHOWN} more"


class _Reader:
    """Goes on past what is not supported, so that one error can list all of it."""

    def __init__(self, file: ModelFile, custom_operators: Mapping[str, Operator]) -> None:
        self._file, self._custom_operators = file, custom_operators
        self._subgraphs: dict[int, Subgraph] = {}
        self._tensors: dict[int, list[Tensor]] = {}
        self._open: list[Subgraph] = []  # the subgraph being read, after those that call it

    def _refuse(self, kind: str, name: str) -> None:
        self._open[-1].unsupported[kind, name] = None

    def signature(self, stored: Any) -> Signature:
        subgraph, tensors = self.subgraph(stored.subgraphIndex), self._tensors[stored.subgraphIndex]
        inputs, outputs = (
            {text(item.name): tensors[item.tensorIndex] for item in items or ()}
            for items in (stored.inputs, stored.outputs)
        )
        subgraph = replace(subgraph, inputs=[*inputs.values()], outputs=[*outputs.values()])
        _verify_order(subgraph)
        return Signature(subgraph, tuple(inputs), tuple(outputs))

    def subgraph(self, number: int) -> Subgraph:
        if number in self._subgraphs:
            return self._subgraphs[number]
        stored = self._file.tables.subgraphs[number]
        foreign = dict.fromkeys(("parts of the file", name) for name in self._file.foreign[:_FOREIGN_SHOWN])
        subgraph = Subgraph(text(stored.name) or "main", [], [], [], foreign)
        self._open.append(subgraph)
        tensors = [self._tensor(item, position) for position, item in enumerate(stored.tensors or ())]
        subgraph.inputs, subgraph.outputs = _chosen(tensors, stored.inputs), _chosen(tensors, stored.outputs)
        operations = [self._operation(item, n, tensors) for n, item in enumerate(stored.operators or ())]
        subgraph.operations = [item for item in operations if item]
        _verify_order(subgraph)
        self._subgraphs[number], self._tensors[number] = self._open.pop(), tensors
        return subgraph

    def _tensor(self, stored: Any, number: int) -> Tensor:
        name, shape = tensor_name(stored, number), vector(stored.shape)
        # Some converters mark an open size in the shape itself.
        sizes = [*enumerate(shape), *enumerate(vector(stored.shapeSignature))]
        open_axes = frozenset(axis for axis, extent in sizes if extent < 0)
        shape = tuple(1 if extent < 0 else extent for extent in shape)
        tensor = Tensor(schema.DTYPES.get(stored.type, np.dtype(np.void)), shape, name, None, open_axes)
        tensor.is_variable = bool(stored.isVariable)
        # Converters leave ranges and scales on float tensors, where they mean nothing.
        parameters = stored.quantization if tensor.dtype.kind in "iu" else None
        tensor.quantization = _quantization(tensor, parameters)
        features = {
            schema.name_of("TensorType", stored.type): stored.type not in schema.DTYPES,
            "blockwise or custom quantized": parameters and parameters.detailsType,
            "compressed": stored.compressionType,
        }
        for feature in filter(features.get, features):
            self._refuse(f"{feature} tensors", repr(name))
        if stored.type in schema.DTYPES and not stored.compressionType:
            tensor.data = _contents(tensor, self._file.contents(stored), stored.sparsity)
        return tensor

    def _operation(self, stored: Any, number: int, tensors: list[Tensor]) -> Operation | None:
        name, custom_name = self._file.builtin(stored), None
        operator = schema.CONTROL_OPERATORS.get(name) or circle_operators().get(name)
        if name == "CUSTOM":
            custom_name = text(self._file.operator_code(stored).customCode)
            operator = self._custom_operators.get(custom_name)
        inputs = [None if n == -1 else tensors[n] for n in vector(stored.inputs)]
        outputs = _chosen(tensors, stored.outputs)
        if operator is None:
            self._refuse("operators", self._file.operator_name(stored))
            return None
        operation = Operation(operator, inputs, outputs)
        operation.intermediates = tuple(_chosen(tensors, stored.intermediates))
        if name in schema.CONTROL_OPERATORS:
            operation.subgraphs = self._called(name, stored.builtinOptions)
            return operation
        try:
            if custom_name is None:
                operation.options = self._builtin_options(operation, number, stored)
            else:
                operation.options = custom.read_options(operator, stored.customOptions)
        except ValueError as error:
            self._refuse("options", f"{self._file.operator_name(stored)} ({error})")
        return operation

    def _builtin_options(self, operation: Operation, number: int, stored: Any) -> dict[str, Any]:
        operator, name = operation.operator, operation.operator.builtin
        for position, role in schema.constant_operands(operator).items():
            if any(tensor and tensor.data is None for tensor in operation.inputs[position : position + 1]):
                self._refuse("operators", f"{name} with a computed {role}")
        kind = schema.name_of("BuiltinOptions", stored.builtinOptionsType)
        if operator.option_parameters and kind not in (operator.options_table, "NONE"):
            raise damaged(f"operator {number} ({name}) has {kind} for its options")
        return schema.read_options(operation, stored.builtinOptions)

    def _called(self, builtin: str, options: Any) -> tuple[Subgraph, ...]:
        called = tuple(map(self.subgraph, schema.called_subgraphs(builtin, options) or ()))
        for other in called:
            self._open[-1].unsupported |= other.unsupported
        return called


def _chosen(tensors: list[Tensor], numbers: Any) -> list[Tensor]:
    return [tensors[number] for number in vector(numbers)]


def _quantization(tensor: Tensor, stored: Any) -> Quantization | None:
    if stored is None or stored.scale is None or not len(stored.scale):
        return None
    scale, zero_point = (
        np.array(stored.scale, np.float32),
        np.array(vector(stored.zeroPoint) or [0], np.int64),
    )
    # Real files give the bias of a depthwise convolution the axis of its filter.
    axis = stored.quantizedDimension if len(scale) > 1 and len(tensor.shape) > 1 else 0
    fits = len(scale) == 1 or (axis >= 0 and tensor.shape[axis : axis + 1] == scale.shape)
    if not fits or len(zero_point) not in (1, len(scale)):
        counts = f"{len(scale)} scales and {len(zero_point)} zero points along axis {axis}"
        raise damaged(f"the tensor {tensor.name!r} of shape {tensor.shape} has {counts}")
    return Quantization(scale, np.resize(zero_point, scale.shape), axis)


def _contents(tensor: Tensor, raw: NDArray[np.uint8], sparsity: Any) -> NDArray[Any] | None:
    stored_type, wanted = tensor.dtype.newbyteorder("<"), math.prod(tensor.shape) * tensor.dtype.itemsize
    if sparsity is not None:
        try:
            values = raw != 0 if tensor.dtype.kind == "b" else raw.view(stored_type).astype(tensor.dtype)
            return densified(values, tensor.shape, sparsity)
        except (ValueError, IndexError) as error:
            raise damaged(f"the sparse tensor {tensor.name!r} is inconsistent: {error}") from None
    if wanted and not raw.size:
        return None
    if raw.size != wanted:
        raise damaged(f"the tensor {tensor.name!r} needs {wanted} bytes, but has {raw.size}")
    if tensor.dtype.kind == "b" and raw.max(initial=0) > 1:
        raw = np.minimum(raw, 1)  # kernels take a boolean for 0 or 1
    return np.require(raw.view(stored_type).reshape(tensor.shape), tensor.dtype, "A")


def _verify_order(subgraph: Subgraph) -> None:
    if subgraph.unsupported:
        return  # operations and data are missing
    defined = set(subgraph.inputs)

    def require_defined(tensors: Sequence[Tensor | None]) -> None:
        for tensor in tensors:
            if tensor and tensor.data is None and not tensor.is_variable and tensor not in defined:
                raise damaged(f"the tensor {tensor.name!r} is used before anything computes it")

    for operation in subgraph.operations:
        require_defined(operation.inputs)
        for tensor in operation.outputs:
            if tensor in defined or (tensor.data is not None and tensor.data.size and not tensor.is_variable):
                raise damaged(f"the tensor {tensor.name!r} is computed, but already has a value")
            defined.add(tensor)
    require_defined(subgraph.outputs)
