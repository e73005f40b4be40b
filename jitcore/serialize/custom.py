"""CUSTOM operators: their options, and those that are known without being asked for."""

from __future__ import annotations

import enum
import inspect
import struct
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from numpy.typing import NDArray

from jitcore.ops.library import family_members
from jitcore.serialize import limits
from jitcore.tracing.operator import Operator

# An operator with an option of this name gets the bytes as they are.
RAW_OPTIONS = "custom_options"


def decoded(stored: NDArray[np.uint8] | None) -> dict[str, Any] | None:
    """The options, if they are a flexbuffer map, as is the custom but not the rule."""
    if stored is None or not stored.size:
        return {}
    try:
        root = flexbuffers.GetRoot(stored.tobytes())
        options: dict[str, Any] | None = _Walk(stored.size).value(root, 0) if root.IsMap else None
    except (struct.error, ValueError, TypeError, LookupError, OverflowError, AssertionError):
        return None
    return options


class _Walk:
    """As a reference's `Value`, which would follow parts that are shared, or hold themselves, without end."""

    def __init__(self, size: int) -> None:
        self._bytes, self._keys = limits.SHARING * size, limits.CUSTOM_OPTIONS

    def value(self, item: Any, depth: int) -> Any:
        self._bytes -= 1
        if min(self._bytes, self._keys) < 0 or depth > limits.NESTING:
            raise ValueError("the options are too large")
        if item.IsMap:
            keys, values = item.AsMap.Keys, item.AsMap.Values
            self._keys -= len(keys)
            return {self.value(keys[n], depth): self.value(values[n], depth + 1) for n in range(len(keys))}
        if item.IsVector or item.IsTypedVector:
            members = item.AsVector if item.IsVector else item.AsTypedVector
            return [self.value(members[n], depth + 1) for n in range(len(members))]
        leaf = item.Value
        self._bytes -= len(leaf) if isinstance(leaf, str | bytes | bytearray) else 0
        return leaf


def read_options(operator: Operator, stored: NDArray[np.uint8] | None) -> dict[str, Any]:
    """Raises `ValueError` unless `operator` takes all that the file gives it."""
    if RAW_OPTIONS in operator.option_parameters:
        return {RAW_OPTIONS: b"" if stored is None else stored.tobytes()}
    options = decoded(stored)
    if options is None:
        raise ValueError(f"they are no flexbuffer map, so {operator.name} must take `{RAW_OPTIONS}`")
    parameters = inspect.signature(operator.definition).parameters.values()
    unknown = options.keys() - operator.option_parameters.keys()
    if unknown and all(item.kind is not item.VAR_KEYWORD for item in parameters):
        raise ValueError(f"{operator.name} does not take {', '.join(sorted(unknown))}")
    return options


def written_options(options: Mapping[str, Any]) -> NDArray[np.uint8]:
    raw = options[RAW_OPTIONS] if RAW_OPTIONS in options else flexbuffers.Dumps(_plain(options))
    return np.frombuffer(raw, np.uint8)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [*map(_plain, value)]
    return value.value if isinstance(value, enum.Enum) else value


def _by_name(members: Iterable[object]) -> dict[str, Operator]:
    return {item.custom: item for item in members if isinstance(item, Operator) and item.custom}


def known_operators() -> dict[str, Operator]:
    return _by_name(family_members())


def declared_operators(modules: Iterable[ModuleType]) -> dict[str, Operator]:
    return _by_name(member for module in modules for member in vars(module).values())
