"""What a traced function returned, as the outputs of its graph and an expression that rebuilds the rest."""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend.inputs import view_of
from jitcore.frontend.objects import Outside, World
from jitcore.ir import graph
from jitcore.ir.expr import Const, Index
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind, copy_value
from jitcore.tracing.builder import Storage
from jitcore.tracing.merging import is_number


def _members(item: Any) -> list[Any]:
    if isinstance(item, Outside) and item._source is None:
        return list(_fields(item._item).values())
    return (
        list(item.values())
        if isinstance(item, dict)
        else list(item)
        if isinstance(item, tuple | list)
        else []
    )


def _fields(instance: Any) -> dict[str, Any]:
    slots = (name for kind in type(instance).__mro__ for name in vars(kind).get("__slots__", ()))
    return {
        name: getattr(instance, name)
        for name in (*getattr(instance, "__dict__", ()), *slots)
        if hasattr(instance, name)
    }


def arrays_in(item: Any) -> Iterator[Array]:
    if isinstance(item, Array):
        yield item
    for member in _members(item):
        yield from arrays_in(member)


def _instance(kind: type, fields: dict[str, Any]) -> Any:
    instance = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _python_scalar(array: Any) -> Any:
    return np.asarray(array).item()


class Outputs:
    """`expression` rebuilds the result from `results`, the program's tuple, and `inputs`, its arguments.

    On a device, scalars stay where they are, and a view is returned as a copy.
    """

    def __init__(self, returned: Any, world: World, on_device: bool) -> None:
        self.values: list[graph.Value] = []
        self._world, self._on_device = world, on_device
        self._inputs = {item.storage: f"input_{number}" for number, item in enumerate(world.inputs.items)}
        self._views = collections.Counter(
            array.storage for array in {id(a): a for a in arrays_in(returned)}.values()
        )
        self._wholes: dict[Storage, str] = {}
        self._names: dict[int, str] = {}
        self.expression = self._rebuild(returned)

    def _output(self, value: graph.Value) -> str:
        self.values.append(copy_value(value, value.order) if value in self.values else value)
        return f"results[{len(self.values) - 1}]"

    def _integer(self, size: Index) -> str:
        return str(size) if isinstance(size, int) else self._array(Array.of_index(size))

    def _rebuild(self, item: Any) -> str:
        hold = self._world.hold
        if isinstance(item, Array):
            if id(item) in self._names:
                return self._names[id(item)]
            self._names[id(item)] = name = f"output_{len(self._names)}"
            return f"({name} := {self._array(item)})"
        if id(item) in self._world.copies:
            return self._world.copies[id(item)][2]
        if isinstance(item, Outside):
            return (
                item._source
                or f"{hold(_instance)}({hold(type(item._item))}, {self._rebuild(_fields(item._item))})"
            )
        members = (
            "".join(f"{self._rebuild(member)}, " for member in _members(item))
            if not isinstance(item, dict)
            else ""
        )
        if type(item) is dict and not any(isinstance(key, Outside) for key in item):
            return (
                "{" + ", ".join(f"{hold(key)}: {self._rebuild(member)}" for key, member in item.items()) + "}"
            )
        if type(item) in (tuple, list):
            return f"({members})" if type(item) is tuple else f"[{members}]"
        if isinstance(item, tuple) and hasattr(item, "_fields"):
            return f"{hold(type(item))}({members})"
        if (
            item is None
            or is_number(item)
            or isinstance(item, str | bytes | type | range | np.dtype | enum.Enum)
        ):
            return hold(item)
        raise UnsupportedError(f"a {type(item).__name__} is returned")

    def _array(self, array: Array) -> str:
        if array.kind is not Kind.ARRAY:
            if isinstance(known := array.known, Const):
                return self._world.hold(array.python_type(known.value))
            text = self._output(array.read())
            if array.kind is Kind.PYTHON_SCALAR:
                return f"{self._world.hold(_python_scalar)}({text})"
            return text if self._on_device else f"{text}[()]"
        storage, view = array.storage, array.view
        if view is None:
            return self._whole(storage)
        layout = view.layout(storage.strides)
        if self._on_device or layout is None or not (storage.is_input or self._views[storage] > 1):
            return self._output(array.read())
        shape, strides = (
            "".join(self._integer(size) + ", " for size in sizes) for sizes in (view.shape, layout[1])
        )
        return f"{self._world.hold(view_of)}({self._whole(storage)}, {self._integer(layout[0])}, ({shape}), ({strides}))"

    def _whole(self, storage: Storage) -> str:
        if storage in self._inputs:
            return self._inputs[storage]
        if storage not in self._wholes:
            text = self._output(Array(storage).read())
            if isinstance(storage.identity, Array) and any(twin.is_input for twin in storage.twins):
                # A branch or loop may have passed an argument straight through.
                number = self._array(primitives.as_array(storage.identity))
                text = f"({text}, {', '.join(self._inputs.values())})[{self._world.hold(_python_scalar)}({number})]"
            self._wholes[storage] = text
        return self._wholes[storage]
