"""Reads a flatbuffer into the tables of the Circle schema, and checks each offset and length before its use.

The generated bindings check nothing, so they never see a file's bytes. The time is linear in the size of
the tables, whatever they share; data is not touched.
"""

from __future__ import annotations

import collections
import mmap
import struct
from typing import Any

import numpy as np

from jitcore.errors import ModelError
from jitcore.serialize import limits
from jitcore.serialize.layout import Field, Kind, layout_of

_OFFSET, _DISTANCE, _SIZES = struct.Struct("<I"), struct.Struct("<i"), struct.Struct("<HH")
# The most tables of a kind in one file. Any other kind is bounded by the file's size.
_COUNTS = {
    "SubGraph": (limits.SUBGRAPHS, "subgraphs"),
    "SignatureDef": (limits.SIGNATURES, "signatures"),
    "Tensor": (limits.TENSORS, "tensors"),
    "Buffer": (limits.TENSORS, "buffers"),
    "Operator": (limits.OPERATORS, "operators"),
    "OperatorCode": (limits.OPERATORS, "operator codes"),
}


def damaged(cause: str) -> ModelError:
    return ModelError(f"the file is truncated or damaged: {cause}")


class _OutsideError(Exception):
    """`path` is filled in, from the inside out, as this passes through the tables."""

    def __init__(self, cause: str) -> None:
        self.cause, self.path = cause, ""


class Decoder:
    """`foreign` gathers what the file has and the tables have no place for."""

    def __init__(self, data: bytes | mmap.mmap, is_tflite: bool) -> None:
        self.foreign: dict[str, None] = {}
        self._data, self._size, self._is_tflite = data, len(data), is_tflite
        self._unspent = limits.SHARING * len(data)
        self._counts: collections.Counter[str] = collections.Counter()
        self._plans: dict[tuple[str, int], tuple[Any, int, list[tuple[int, Field]]]] = {}

    def model(self) -> Any:
        try:
            return self._table("Model", self._target(0))
        except _OutsideError as error:
            raise damaged(f"{error.path.lstrip('.') or 'the root table'} {error.cause}") from None

    def trailing(self, start: int, size: int, subject: str) -> Any:
        """Bytes that a table gives the place of, because they lie behind the flatbuffer."""
        try:
            self._claim(start, size)
        except _OutsideError as error:
            raise damaged(f"{subject} {error.cause}") from None
        return np.frombuffer(self._data, np.uint8, size, start)

    def _claim(self, start: int, size: int) -> None:
        if start < 0 or start + size > self._size:
            raise _OutsideError(f"needs bytes {start:,} to {start + size:,}, but there are {self._size:,}")
        self._unspent -= size
        if self._unspent < 0:
            raise _OutsideError(f"repeats shared parts to over {limits.SHARING} times the size of the file")

    def _target(self, place: int) -> int:
        """Where the offset at `place` leads. Both tables and vectors start with four bytes."""
        target: int = place + _OFFSET.unpack_from(self._data, place)[0]
        self._claim(target, 4)
        return target

    def _plan(self, name: str, vtable: int) -> tuple[Any, int, list[tuple[int, Field]]]:
        """How to make a table, its size, and the offset of each field in it. Many tables share a vtable."""
        self._claim(vtable, _SIZES.size)
        own_size, _ = _SIZES.unpack_from(self._data, vtable)
        if own_size < _SIZES.size or own_size % 2:
            raise _OutsideError(f"has a vtable of {own_size} bytes")
        self._claim(vtable, own_size)
        new, fields = layout_of(name, self._is_tflite)
        size, present = 4, []
        for slot, offset in enumerate(struct.unpack_from(f"<{own_size // 2 - 2}H", self._data, vtable + 4)):
            if offset and slot >= len(fields):
                self.foreign[f"field {slot} of {name}"] = None
                break
            if offset and (field := fields[slot]):
                is_inline = field.kind in (Kind.NUMBER, Kind.FOREIGN)
                size = max(size, offset + (field.detail.bytewidth if is_inline else _OFFSET.size))
                present.append((offset, field))
        return self._plans.setdefault((name, vtable), (new, size, present))

    def _table(self, name: str, start: int) -> Any:
        vtable = start - _DISTANCE.unpack_from(self._data, start)[0]
        new, size, present = self._plans.get((name, vtable)) or self._plan(name, vtable)
        self._claim(start, size)
        table = new()
        for offset, field in present:
            try:
                self._fill(table, field, start + offset)
            except _OutsideError as error:
                error.path = f".{field.name}{error.path}"
                raise
        return table

    def _fill(self, table: Any, field: Field, place: int) -> None:
        name, kind, detail = field
        if kind is Kind.NUMBER:
            setattr(table, name, detail.packer_type.unpack_from(self._data, place)[0])
        elif kind is Kind.NUMBERS:
            start, count = self._vector(place, detail.bytewidth)
            setattr(table, name, np.frombuffer(self._data, detail.packer_type.format, count, start))
        elif kind is Kind.STRING:
            start, count = self._vector(place, 1)
            setattr(table, name, self._data[start : start + count])
        elif kind is Kind.TABLE:
            setattr(table, name, self._table(detail, self._target(place)))
        elif kind is Kind.TABLES:
            setattr(table, name, self._tables(detail, *self._vector(place, _OFFSET.size)))
        elif kind is Kind.FOREIGN:
            if detail.packer_type.unpack_from(self._data, place)[0]:
                self.foreign[name] = None
        elif (number := getattr(table, f"{name}Type")) in detail:  # which has the slot before the union's
            setattr(table, name, self._table(detail[number], self._target(place)))
        elif number:
            self.foreign[f"{name} of kind {number}"] = None

    def _vector(self, place: int, item_size: int) -> tuple[int, int]:
        target = self._target(place)
        (count,) = _OFFSET.unpack_from(self._data, target)
        self._claim(target + 4, count * item_size)
        return target + 4, count

    def _tables(self, name: str, start: int, count: int) -> list[Any]:
        if name in _COUNTS:
            self._counts[name] += count
            limit, unit = _COUNTS[name]
            limits.require(self._counts[name], limit, "the model", unit)
        tables: list[Any] = []
        try:
            for place in range(start, start + 4 * count, 4):
                tables.append(self._table(name, self._target(place)))
        except _OutsideError as error:
            error.path = f"[{len(tables)}]{error.path}"
            raise
        return tables
