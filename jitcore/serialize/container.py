"""Everything in a Circle or TFLite file, as tables of the Circle schema that are views of its bytes."""

from __future__ import annotations

import copy
import functools
import io
import mmap
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from circle_schema import circle
from numpy.typing import NDArray

from jitcore.errors import ModelError
from jitcore.serialize import schema

# An archive ends with this record, which is 22 bytes long, and a comment.
_ZIP_END, _ZIP_END_REACH = b"PK\5\6", 22 + 0xFFFF


@dataclass(frozen=True)
class ModelFile:
    """`tables` is a `ModelT` with Circle's numbering, whichever format the `identifier` says it came in.

    `foreign` names what the file has and the tables have no place for. Such a model neither runs nor saves.
    """

    tables: Any
    identifier: bytes = schema.CIRCLE
    foreign: tuple[str, ...] = ()
    source: bytes | mmap.mmap = b""

    def attachments(self) -> list[tuple[zipfile.ZipInfo, bytes]]:
        """Files such as lists of labels, which TFLite's metadata tools append as a zip archive."""
        if _ZIP_END not in self.source[-_ZIP_END_REACH:]:
            return []
        stream = io.BytesIO(self.source)
        if not zipfile.is_zipfile(stream):
            return []
        try:
            with zipfile.ZipFile(stream) as archive:
                return [(member, archive.read(member)) for member in archive.infolist()]
        except (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, EOFError) as error:
            raise damaged(f"its zip archive cannot be read: {error}") from None

    def operator_code(self, operator: Any) -> Any:
        return entry(self.tables.operatorCodes, operator.opcodeIndex, "operator code")

    def builtin(self, operator: Any) -> str:
        return schema.name_of("BuiltinOperator", self.operator_code(operator).builtinCode)

    def operator_name(self, operator: Any) -> str:
        """The builtin, followed by the name of a CUSTOM operator."""
        return f"{self.builtin(operator)} {text(self.operator_code(operator).customCode)}".strip()

    def contents(self, holder: Any) -> NDArray[np.uint8]:
        """The bytes of a tensor or an item of metadata. A tensor that is computed has none."""
        if holder.buffer == 0 and not self.tables.buffers:
            return np.empty(0, np.uint8)
        data = entry(self.tables.buffers, holder.buffer, "buffer").data
        return np.empty(0, np.uint8) if data is None else data


def damaged(cause: str) -> ModelError:
    return ModelError(f"the file is truncated or damaged: {cause}")


def entry(entries: Sequence[Any] | None, number: int, kind: str) -> Any:
    if entries is None or not 0 <= number < len(entries):
        raise damaged(f"there is no {kind} {number}")
    return entries[number]


def copies(tables: list[Any] | None) -> list[Any]:
    """Tables whose fields can be set without changing the originals."""
    return [*map(copy.copy, tables or ())]


def vector(stored: Any) -> tuple[int, ...]:
    return () if stored is None else tuple(map(int, stored))


def text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def unpack(data: bytes | mmap.mmap) -> ModelFile:
    """The bindings verify nothing, so damage shows as a read beyond the end, or later as a bad reference."""
    if not len(data):
        raise ModelError("the file is empty")
    identifier = data[4:8]
    if identifier not in (schema.CIRCLE, schema.TFLITE):
        raise ModelError("not a Circle or TFLite model: bytes 4 to 8 are neither CIR0 nor TFL3")
    try:
        root = circle.Model.Model.GetRootAs(data)
        tables = circle.Model.ModelT.InitFromObj(root)
        foreign = [*_foreign_fields(root._tab, tables)]
        for number, subgraph in enumerate(tables.subgraphs or ()):
            foreign += _adopt_subgraph(root.Subgraphs(number), subgraph, identifier == schema.TFLITE)
    except (struct.error, ValueError, TypeError, IndexError, OverflowError):
        raise damaged("it refers to data beyond its end") from None
    if not tables.subgraphs:
        raise damaged("it has no subgraph")
    for code in tables.operatorCodes or ():
        # Old files fill only the one-byte field, and Circle's own codes are negative: the larger will not do.
        if code.deprecatedBuiltinCode not in (0, schema.EXTENDED_CODE):
            code.builtinCode = code.deprecatedBuiltinCode
        code.deprecatedBuiltinCode = min(code.builtinCode, schema.EXTENDED_CODE)
    _attach_trailing_data(tables, np.frombuffer(data, np.uint8))
    return ModelFile(tables, identifier, tuple(dict.fromkeys(foreign)), data)


def _attach_trailing_data(tables: Any, whole: NDArray[np.uint8]) -> None:
    """A flatbuffer ends at 2 GiB, so larger files keep their data behind it."""
    for holder, (data, offset, size) in payloads(tables):
        start, length = getattr(holder, offset), getattr(holder, size)
        if start > 1:
            if start + length > whole.size:
                raise damaged("it refers to data beyond its end")
            setattr(holder, data, whole[start : start + length])
        vars(holder).update({offset: 0, size: 0})


def payloads(tables: Any) -> Iterator[tuple[Any, tuple[str, str, str]]]:
    """Each table whose bytes may lie behind the flatbuffer, and its fields: bytes, offset and size."""
    for buffer in tables.buffers or ():
        yield buffer, ("data", "offset", "size")
    for subgraph in tables.subgraphs:
        for operator in subgraph.operators or ():
            yield operator, ("customOptions", "largeCustomOptionsOffset", "largeCustomOptionsSize")


def _adopt_subgraph(view: Any, subgraph: Any, is_tflite: bool) -> Iterator[str]:
    """Reads again what the formats lay out differently, and yields what has no place in the tables."""
    yield from _foreign_fields(view._tab, subgraph)
    if place := _place(view._tab, schema.TFLITE_DEBUG_SLOT):
        if is_tflite:
            (subgraph.debugMetadataIndex,) = struct.unpack_from("<i", view._tab.Bytes, place)
        elif view._tab.Bytes[place]:
            yield "the data format CHANNELS_FIRST"  # which old Circle schemas kept in that slot
    for number, operator in enumerate(subgraph.operators or ()):
        stored = view.Operators(number)
        yield from _foreign_fields(stored._tab, operator)
        yield from _foreign_fields(stored.BuiltinOptions(), operator.builtinOptions)
        yield from _foreign_fields(stored.BuiltinOptions2(), operator.builtinOptions2)
    for number, tensor in enumerate(subgraph.tensors or ()):
        stored = view.Tensors(number)
        yield from _foreign_fields(stored._tab, tensor)
        if is_tflite:
            yield from _adopt_tflite_tensor(stored, tensor)


def _adopt_tflite_tensor(view: Any, tensor: Any) -> Iterator[str]:
    if tensor.type == schema.TFLITE_UINT4:
        tensor.type = schema.numbers("TensorType")["UINT4"]
    if _place(view._tab, schema.TFLITE_EXTERNAL_SLOT):
        yield "external buffers"
    quantization, kinds = tensor.quantization, schema.numbers("QuantizationDetails")
    if quantization is None or quantization.detailsType <= kinds["CustomQuantization"]:
        return
    if quantization.detailsType != schema.TFLITE_BLOCKWISE:
        yield f"quantization details of kind {quantization.detailsType}"
        return
    details, quantization.detailsType = view.Quantization().Details(), kinds["BlockwiseQuantization"]
    quantization.details = circle.QuantizationDetails.QuantizationDetailsCreator(
        quantization.detailsType, details
    )
    yield from _foreign_fields(details, quantization.details)


def _place(view: Any, slot: int) -> int:
    """Where a field of a table lies in the file, or zero if it is left out."""
    offset: int = view.Offset(4 + 2 * slot)
    return offset and view.Pos + offset


@functools.cache
def _slot_count(name: str) -> int:
    """The bindings tell how many fields a table has only to the builder that they start it on."""
    counts: list[int] = []
    getattr(getattr(circle, name), f"{name}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


def _foreign_fields(view: Any, table: Any) -> Iterator[str]:
    """The fields of a later schema, which the bindings would drop in silence."""
    if view is None:
        return
    if table is None:
        yield "a table from a later schema"
        return
    name = type(table).__name__.removesuffix("T")
    (distance,) = struct.unpack_from("<i", view.Bytes, view.Pos)
    (vtable_size,) = struct.unpack_from("<H", view.Bytes, view.Pos - distance)
    for slot in range(_slot_count(name), vtable_size // 2 - 2):
        if _place(view, slot):
            yield f"field {slot} of {name}"
