"""Where each field of a table lies and what it holds, in Circle and in TFLite.

The schema is only published as generated accessors, so each is called once on a stand-in that notes what it
asks for.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from circle_schema import circle
from flatbuffers.number_types import Int8Flags, Uint32Flags

from jitcore.serialize import schema

# An accessor does not tell which union it reads.
_UNIONS = {
    "builtinOptions": "BuiltinOptions",
    "builtinOptions2": "BuiltinOptions2",
    "details": "QuantizationDetails",
    "arraySegments": "SparseIndexVector",
    "arrayIndices": "SparseIndexVector",
}


class Kind(enum.Enum):
    """With what `Field.detail` is for each."""

    NUMBER = enum.auto()  # its flags from `flatbuffers.number_types`
    NUMBERS = enum.auto()  # likewise
    STRING = enum.auto()
    TABLE = enum.auto()  # its name
    TABLES = enum.auto()  # likewise
    UNION = enum.auto()  # the name of the table for each number
    FOREIGN = enum.auto()  # as NUMBER, but anything other than zero is something that the tables lack


class Field(NamedTuple):
    name: str
    kind: Kind
    detail: Any = None


class Layout(NamedTuple):
    """`fields` are by slot, with None for one that is no longer used. `new` makes the table's defaults."""

    new: Any
    fields: tuple[Field | None, ...]


class _Probe:
    """Stands in for the `flatbuffers.table.Table` behind an accessor."""

    Bytes, Pos = b"", 0

    def __init__(self) -> None:
        self.slot, self.flags = 0, None

    def Offset(self, offset: int) -> int:
        self.slot = offset // 2 - 2
        return 1

    def Get(self, flags: Any, place: int) -> None:
        self.flags = flags

    def _nothing(self, *arguments: Any) -> int:
        return 0

    String = Vector = Indirect = Union = _nothing


def _members(union: str, is_tflite: bool) -> Mapping[int, str]:
    members = {number: name for name, number in schema.numbers(union).items() if number}
    if is_tflite and union == "QuantizationDetails":
        return {1: members[1], schema.TFLITE_BLOCKWISE: "BlockwiseQuantization"}
    return members


def _field(view: Any, name: str, is_tflite: bool) -> tuple[int, Field]:
    probe = view._tab = _Probe()
    accessor = name[0].upper() + name[1:]
    is_vector = hasattr(view, f"{accessor}IsNone")
    result = getattr(view, accessor)(*[0] * is_vector)
    if name in _UNIONS:
        field = Field(name, Kind.UNION, _members(_UNIONS[name], is_tflite))
    elif probe.flags:
        field = Field(name, Kind.NUMBERS if is_vector else Kind.NUMBER, probe.flags)
    elif hasattr(result, "_tab"):
        field = Field(name, Kind.TABLES if is_vector else Kind.TABLE, type(result).__name__)
    else:
        field = Field(name, Kind.STRING)
    return probe.slot, field


@functools.cache
def layout_of(table: str, is_tflite: bool) -> Layout:
    module = getattr(circle, table)
    new, view = getattr(module, f"{table}T"), getattr(module, table)()
    fields = dict(_field(view, name, is_tflite) for name in vars(new()))
    if table == "SubGraph" and is_tflite:
        fields[schema.TFLITE_DEBUG_SLOT] = fields.pop(schema.TFLITE_DEBUG_SLOT + 1)
    elif table == "SubGraph":
        # Old Circle schemas kept it in that slot.
        fields[schema.TFLITE_DEBUG_SLOT] = Field("the data format CHANNELS_FIRST", Kind.FOREIGN, Int8Flags)
    elif table == "Tensor" and is_tflite:
        fields[schema.TFLITE_EXTERNAL_SLOT] = Field("external buffers", Kind.FOREIGN, Uint32Flags)
    # Unused slots at the end count too, and only the builder is told of them.
    counts: list[int] = []
    getattr(module, f"{table}Start")(SimpleNamespace(StartObject=counts.append))
    return Layout(new, tuple(map(fields.get, range(counts[0]))))
