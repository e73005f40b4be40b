"""Parses a Circle or TFLite file. The bindings verify nothing, so what is used is checked here."""

from __future__ import annotations

import collections
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from circle_schema import circle
from numpy.typing import NDArray

from jitcore.errors import ModelError
from jitcore.ops.catalogue import circle_operators
from jitcore.ops.options import TensorType
from jitcore.serialize import schema
from jitcore.serialize.subgraph import Operation, Subgraph, Tensor

_TYPES = {member.value: member.dtype for member in TensorType}
_NAMES_SHOWN = 3


def read(data: bytes) -> Subgraph:
    """The main subgraph. Its constants are views of `data` where that is aligned."""
    if not data:
        raise ModelError("the file is empty")
    if data[4:8] not in (schema.CIRCLE, schema.TFLITE):
        raise ModelError("not a Circle or TFLite model: bytes 4 to 8 are neither CIR0 nor TFL3")
    try:
        model = circle.Model.ModelT.InitFromPackedBuf(data, 0)
    except (struct.error, ValueError, TypeError, IndexError):
        raise _damaged("it refers to data beyond its end") from None
    if not model.subgraphs:
        raise _damaged("it has no subgraph")
    reader = _Reader(model, data)
    subgraphs = [reader.subgraph(stored) for stored in model.subgraphs]
    if reader.unsupported:
        lists = (f"{kind}: {_listed(kind, [*names])}" for kind, names in sorted(reader.unsupported.items()))
        raise ModelError(f"not supported yet: {'; '.join(lists)}")
    _verify_order(subgraphs[0])
    return subgraphs[0]


def _damaged(cause: str) -> ModelError:
    return ModelError(f"the file is truncated or damaged: {cause}")


def _listed(kind: str, names: list[str]) -> str:
    """Every operator and option, but only the first few tensors."""
    if not kind.endswith("tensors") or len(names) <= _NAMES_SHOWN:
        return ", ".join(sorted(names))
    return f"{', '.join(names[:_NAMES_SHOWN])} and {len(names) - _NAMES_SHOWN} more"


def _vector(stored: Any) -> tuple[int, ...]:
    return () if stored is None else tuple(map(int, stored))


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _entry(entries: Sequence[Any] | None, number: int, kind: str) -> Any:
    if entries is None or not 0 <= number < len(entries):
        raise _damaged(f"there is no {kind} {number}")
    return entries[number]


class _Reader:
    """Goes on past what is not supported, so that one error can list all of it."""

    def __init__(self, model: Any, data: bytes) -> None:
        self._model, self._data = model, data
        self.unsupported: dict[str, dict[str, None]] = collections.defaultdict(dict)

    def subgraph(self, stored: Any) -> Subgraph:
        tensors = [self._tensor(item, number) for number, item in enumerate(stored.tensors or ())]
        operations = [self._operation(item, tensors) for item in stored.operators or ()]
        inputs, outputs = (
            [_entry(tensors, number, "tensor") for number in _vector(numbers)]
            for numbers in (stored.inputs, stored.outputs)
        )
        return Subgraph(_text(stored.name) or "main", inputs, [item for item in operations if item], outputs)

    def _tensor(self, stored: Any, number: int) -> Tensor:
        name, shape = _text(stored.name) or f"tensor_{number}", _vector(stored.shape)
        if min(shape, default=0) < 0:
            raise _damaged(f"the tensor {name!r} has the shape {shape}")
        dtype, quantization = _TYPES.get(stored.type, np.dtype(np.void)), stored.quantization
        is_scaled = quantization and quantization.scale is not None and len(quantization.scale)
        features = {
            schema.name_of("TensorType", stored.type): stored.type not in _TYPES,
            # Converters leave ranges and scales on float tensors, where they mean nothing.
            "quantized": dtype.kind != "f" and (is_scaled or (quantization and quantization.detailsType)),
            "sparse": stored.sparsity is not None,
            "variable": stored.isVariable,
            "compressed or external": stored.compressionType,
        }
        open_axes = frozenset(axis for axis, n in enumerate(_vector(stored.shapeSignature)) if n < 0)
        tensor = Tensor(dtype, shape, name, None, open_axes)
        for feature in filter(features.get, features):
            self.unsupported[f"{feature} tensors"][repr(name)] = None
        if not any(features.values()):
            tensor.data = self._contents(tensor, stored.buffer)
        return tensor

    def _contents(self, tensor: Tensor, number: int) -> NDArray[Any] | None:
        if number == 0 and not self._model.buffers:
            return None
        buffer = _entry(self._model.buffers, number, "buffer")
        # Files beyond 2 GiB keep their data behind the flatbuffer.
        is_behind = buffer.offset > 1
        raw = (
            memoryview(self._data)[buffer.offset : buffer.offset + buffer.size] if is_behind else buffer.data
        )
        size, wanted = 0 if raw is None else len(raw), math.prod(tensor.shape) * tensor.dtype.itemsize
        if not size and not is_behind:
            return None if wanted else np.empty(tensor.shape, tensor.dtype)
        if size != wanted:
            raise _damaged(f"the tensor {tensor.name!r} needs {wanted} bytes, but has {size}")
        stored = np.frombuffer(raw, tensor.dtype.newbyteorder("<")).reshape(tensor.shape)
        return np.require(stored, tensor.dtype, "A")

    def _operation(self, stored: Any, tensors: list[Tensor]) -> Operation | None:
        code = _entry(self._model.operatorCodes, stored.opcodeIndex, "operator code")
        # Old files fill only the one-byte field, and Circle's own codes are negative: the larger will not do.
        is_extended = code.deprecatedBuiltinCode in (0, schema.EXTENDED_CODE)
        name = schema.name_of(
            "BuiltinOperator", code.builtinCode if is_extended else code.deprecatedBuiltinCode
        )
        operator = circle_operators().get(name)
        if operator is None:
            self.unsupported["operators"][f"{name} {_text(code.customCode)}".strip()] = None
            return None
        inputs = [None if n == -1 else _entry(tensors, n, "tensor") for n in _vector(stored.inputs)]
        operation = Operation(
            operator, inputs, [_entry(tensors, n, "tensor") for n in _vector(stored.outputs)]
        )
        for position, role in schema.constant_operands(operator).items():
            if any(tensor and tensor.data is None for tensor in inputs[position : position + 1]):
                self.unsupported["operators"][f"{name} with a computed {role}"] = None
        kind = schema.name_of("BuiltinOptions", stored.builtinOptionsType)
        if operator.option_parameters and kind not in (operator.options_table, "NONE"):
            raise _damaged(f"{name} has {kind} for its options")
        try:
            operation.options = schema.read_options(operation, stored.builtinOptions)
        except ValueError as error:
            self.unsupported["options"][f"{name} ({error})"] = None
        return operation


def _verify_order(subgraph: Subgraph) -> None:
    defined = set(subgraph.inputs)

    def require_defined(tensors: Sequence[Tensor | None]) -> None:
        for tensor in tensors:
            if tensor is not None and tensor.data is None and tensor not in defined:
                raise _damaged(f"the tensor {tensor.name!r} is used before anything computes it")

    for operation in subgraph.operations:
        require_defined(operation.inputs)
        defined.update(operation.outputs)
    require_defined(subgraph.outputs)
    if not subgraph.outputs:
        raise _damaged("it has no outputs")
