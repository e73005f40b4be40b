"""Packs a `ModelFile` in either format. The same tables always give the same bytes."""

from __future__ import annotations

import copy
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

from jitcore.errors import ModelError
from jitcore.serialize import schema
from jitcore.serialize.container import ModelFile, copies, payloads, text

ALIGNMENT = 16
# With more data than this, all of it goes behind the flatbuffer. The rest of 2 GiB is left for the tables.
INLINE_LIMIT = 2**31 - 2**27
_SCHEMA_VERSIONS = {schema.CIRCLE: 0, schema.TFLITE: 3}


def pack(file: ModelFile, identifier: bytes) -> list[memoryview]:
    """The pieces of the file, in order. Data behind the flatbuffer is not copied."""
    tables = _converted(file, identifier)
    held = [(holder, fields, getattr(holder, fields[0])) for holder, fields in payloads(tables)]
    held = [(holder, fields, data) for holder, fields, data in held if data is not None and data.size]
    if sum(data.size for _, _, data in held) <= INLINE_LIMIT:
        return [_flatbuffer(tables, identifier)]

    def laid_out(end: int) -> list[memoryview]:
        pieces = []
        for holder, fields, data in held:
            padding = -end % ALIGNMENT
            vars(holder).update(zip(fields, (None, end + padding, data.size), strict=True))
            pieces += [memoryview(bytes(padding)), data.data]
            end += padding + data.size
        return [_flatbuffer(tables, identifier), *pieces]

    # The size of the flatbuffer does not depend on the offsets in it, so long as none is zero.
    return laid_out(len(laid_out(ALIGNMENT)[0]))


class _Builder(flatbuffers.Builder):  # type: ignore[misc]
    """Does what the Circle bindings do not: aligns data, and lays out a subgraph as TFLite does."""

    def __init__(self, identifier: bytes) -> None:
        super().__init__()
        self._is_tflite = identifier == schema.TFLITE

    def CreateNumpyVector(self, array: NDArray[Any]) -> Any:
        if array.dtype == np.uint8:
            self.Prep(ALIGNMENT, array.size)
        return super().CreateNumpyVector(array)

    def PrependInt32Slot(self, slot: int, value: int, default: int) -> None:
        # No other field has this slot and this default.
        is_moved = self._is_tflite and (slot, default) == (schema.TFLITE_DEBUG_SLOT + 1, -1)
        super().PrependInt32Slot(slot - is_moved, value, default)


def _flatbuffer(tables: Any, identifier: bytes) -> memoryview:
    builder = _Builder(identifier)
    try:
        builder.Finish(tables.Pack(builder), identifier)
    except flatbuffers.builder.BuilderSizeError:
        raise ModelError("the tables of a model cannot exceed 2 GiB") from None
    return memoryview(builder.Bytes)[builder.Head() :]


def _converted(file: ModelFile, identifier: bytes) -> Any:
    """A copy of the tables, deep enough to be laid out, with the numbering of the format."""
    if file.foreign:
        raise ModelError(f"saving would lose what Circle's schema lacks: {', '.join(file.foreign)}")
    if identifier != file.identifier and (lacking := _lacking(file, identifier)):
        raise ModelError(f"{schema.FORMAT_NAMES[identifier]} has no {', '.join(sorted(lacking))}")
    tables = copy.copy(file.tables)
    tables.version = _SCHEMA_VERSIONS[identifier]
    tables.buffers, tables.subgraphs = copies(tables.buffers), copies(tables.subgraphs)
    for subgraph in tables.subgraphs:
        subgraph.operators, subgraph.tensors = copies(subgraph.operators), copies(subgraph.tensors)
        for tensor in subgraph.tensors if identifier == schema.TFLITE else ():
            if tensor.type == schema.numbers("TensorType")["UINT4"]:
                tensor.type = schema.TFLITE_UINT4
            if _details(tensor) == "BlockwiseQuantization":
                tensor.quantization = copy.copy(tensor.quantization)
                tensor.quantization.detailsType = schema.TFLITE_BLOCKWISE
    return tables


def _details(tensor: Any) -> str:
    return schema.name_of(
        "QuantizationDetails", tensor.quantization.detailsType if tensor.quantization else 0
    )


def _lacking(file: ModelFile, identifier: bytes) -> set[str]:
    """What the model has and the other format cannot say."""
    subgraphs, types = file.tables.subgraphs, schema.numbers("TensorType")
    tensors = [tensor for subgraph in subgraphs for tensor in subgraph.tensors or ()]
    if identifier == schema.CIRCLE:
        return {f"tensor type {item.type}" for item in tensors if item.type not in types.values()}
    lacking = set()
    for tensor in tensors:
        if tensor.type < 0 and tensor.type != types["UINT4"]:
            lacking.add(f"tensor type {schema.name_of('TensorType', tensor.type)}")
        if tensor.compressionType:
            lacking.add(f"compression, as of {text(tensor.name)!r}")
        if _details(tensor) == "MXQuantization":
            lacking.add("MX quantization")
    shuffled = schema.numbers("FullyConnectedOptionsWeightsFormat")["SHUFFLED16x1FLOAT32"]
    for operator in (operator for subgraph in subgraphs for operator in subgraph.operators or ()):
        if file.operator_code(operator).builtinCode < 0:
            lacking.add(f"operator {file.builtin(operator)}")
        if getattr(operator.builtinOptions, "weightsFormat", None) == shuffled:
            lacking.add("weights format SHUFFLED16x1FLOAT32")
    return lacking
