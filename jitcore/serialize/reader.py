"""Works out what the subgraphs of a `ModelFile` compute, and checks all that running them relies on."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitcore.errors import ModelError
from jitcore.ops.catalogue import circle_operators
from jitcore.ops.options import TensorType
from jitcore.serialize import custom, schema
from jitcore.serialize.container import ModelFile, damaged, entry, text, vector
from jitcore.serialize.sparsity import densified
from jitcore.serialize.subgraph import Operation, Quantization, Subgraph, Tensor
from jitcore.tracing.operator import Operator

_TYPES = {member.value: member.dtype for member in TensorType}
_NAMES_SHOWN = 3
_MAX_NESTING = 16


class Signature(NamedTuple):
    """A way into a model: a subgraph, and other names for its inputs and outputs."""

    subgraph: Subgraph
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]


def read(
    file: ModelFile, custom_operators: Mapping[str, Operator] | None = None
) -> tuple[Subgraph, dict[str, Signature]]:
    """The main subgraph and the signatures. Constants are views of the file where that is aligned."""
    reader = _Reader(file, {**custom.known_operators(), **(custom_operators or {})})
    main = reader.subgraph(0)
    return main, {text(item.signatureKey): reader.signature(item) for item in file.tables.signatureDefs or ()}


def require_supported(subgraph: Subgraph) -> None:
    if subgraph.unsupported:
        raise ModelError(f"not supported: {listing(subgraph.unsupported)}")
    if not subgraph.outputs:
        raise damaged("it has no outputs")


def listing(unsupported: list[tuple[str, str]]) -> str:
    kinds = collections.defaultdict(list)
    for kind, name in dict.fromkeys(unsupported):
        kinds[kind].append(name)
    return "; ".join(f"{kind}: {_listed(kind, names)}" for kind, names in sorted(kinds.items()))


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
        self._open[-1].unsupported.append((kind, name))

    def signature(self, stored: Any) -> Signature:
        subgraph, tensors = self.subgraph(stored.subgraphIndex), self._tensors[stored.subgraphIndex]
        inputs, outputs = (
            {text(item.name): entry(tensors, item.tensorIndex, "tensor") for item in items or ()}
            for items in (stored.inputs, stored.outputs)
        )
        subgraph = replace(subgraph, inputs=[*inputs.values()], outputs=[*outputs.values()])
        _verify_order(subgraph)
        return Signature(subgraph, tuple(inputs), tuple(outputs))

    def subgraph(self, number: int) -> Subgraph:
        if number in self._subgraphs:
            return self._subgraphs[number]
        if len(self._open) == _MAX_NESTING:
            raise damaged(f"a subgraph calls itself, or calls are nested more than {_MAX_NESTING} deep")
        stored = entry(self._file.tables.subgraphs, number, "subgraph")
        foreign = [("parts of the file", name) for name in self._file.foreign]
        subgraph = Subgraph(text(stored.name) or "main", [], [], [], foreign)
        self._open.append(subgraph)
        tensors = [self._tensor(item, position) for position, item in enumerate(stored.tensors or ())]
        subgraph.inputs, subgraph.outputs = _chosen(tensors, stored.inputs), _chosen(tensors, stored.outputs)
        operations = [self._operation(item, tensors) for item in stored.operators or ()]
        subgraph.operations = [item for item in operations if item]
        _verify_order(subgraph)
        self._subgraphs[number], self._tensors[number] = self._open.pop(), tensors
        return subgraph

    def _tensor(self, stored: Any, number: int) -> Tensor:
        name, shape = text(stored.name) or f"tensor_{number}", vector(stored.shape)
        # Some converters mark an open size in the shape itself.
        sizes = [*enumerate(shape), *enumerate(vector(stored.shapeSignature))]
        open_axes = frozenset(axis for axis, extent in sizes if extent < 0)
        shape = tuple(1 if extent < 0 else extent for extent in shape)
        tensor = Tensor(_TYPES.get(stored.type, np.dtype(np.void)), shape, name, None, open_axes)
        tensor.is_variable = bool(stored.isVariable)
        # Converters leave ranges and scales on float tensors, where they mean nothing.
        parameters = stored.quantization if tensor.dtype.kind in "iu" else None
        tensor.quantization = _quantization(tensor, parameters)
        features = {
            schema.name_of("TensorType", stored.type): stored.type not in _TYPES,
            "blockwise or custom quantized": parameters and parameters.detailsType,
            "compressed": stored.compressionType,
        }
        for feature in filter(features.get, features):
            self._refuse(f"{feature} tensors", repr(name))
        if stored.type in _TYPES and not stored.compressionType:
            tensor.data = _contents(tensor, self._file.contents(stored), stored.sparsity)
        return tensor

    def _operation(self, stored: Any, tensors: list[Tensor]) -> Operation | None:
        name, custom_name = self._file.builtin(stored), None
        operator = schema.CONTROL_OPERATORS.get(name) or circle_operators().get(name)
        if name == "CUSTOM":
            custom_name = text(self._file.operator_code(stored).customCode)
            operator = self._custom_operators.get(custom_name)
        inputs = [None if n == -1 else entry(tensors, n, "tensor") for n in vector(stored.inputs)]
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
                operation.options = self._builtin_options(operation, stored)
            else:
                operation.options = custom.read_options(operator, stored.customOptions)
        except ValueError as error:
            self._refuse("options", f"{self._file.operator_name(stored)} ({error})")
        return operation

    def _builtin_options(self, operation: Operation, stored: Any) -> dict[str, Any]:
        operator, name = operation.operator, operation.operator.builtin
        for position, role in schema.constant_operands(operator).items():
            if any(tensor and tensor.data is None for tensor in operation.inputs[position : position + 1]):
                self._refuse("operators", f"{name} with a computed {role}")
        kind = schema.name_of("BuiltinOptions", stored.builtinOptionsType)
        if operator.option_parameters and kind not in (operator.options_table, "NONE"):
            raise damaged(f"{name} has {kind} for its options")
        return schema.read_options(operation, stored.builtinOptions)

    def _called(self, builtin: str, options: Any) -> tuple[Subgraph, ...]:
        numbers = schema.called_subgraphs(builtin, options)
        if numbers is None:
            raise damaged(f"{builtin} does not name its subgraphs")
        called = tuple(map(self.subgraph, numbers))
        self._open[-1].unsupported += dict.fromkeys(item for other in called for item in other.unsupported)
        return called


def _chosen(tensors: list[Tensor], numbers: Any) -> list[Tensor]:
    return [entry(tensors, number, "tensor") for number in vector(numbers)]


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
            return densified(raw.view(stored_type).astype(tensor.dtype), tensor.shape, sparsity)
        except (ValueError, IndexError) as error:
            raise damaged(f"the sparse tensor {tensor.name!r} is inconsistent: {error}") from None
    if wanted and not raw.size:
        return None
    if raw.size != wanted:
        raise damaged(f"the tensor {tensor.name!r} needs {wanted} bytes, but has {raw.size}")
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
        defined.update(operation.outputs)
    require_defined(subgraph.outputs)
