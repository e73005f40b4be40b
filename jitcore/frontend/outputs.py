"""What a traced function returned, as the outputs of its graph and an expression that rebuilds the rest."""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend.flow import Alternatives
from jitcore.frontend.inputs import read_only, view_of
from jitcore.frontend.lists import Collected
from jitcore.frontend.objects import Outside, World, fields_of, is_local_instance, unwrapped, with_fields
from jitcore.ir import graph
from jitcore.ir.expr import Const, Index
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind, copy_value
from jitcore.tracing.builder import Storage
from jitcore.tracing.merging import UNBOUND, is_number, variants_of


def _members(item: Any) -> list[Any]:
    if is_local_instance(item):
        return list(fields_of(unwrapped(item)).values())
    return (
        list(item.values())
        if isinstance(item, dict)
        else list(item)
        if isinstance(item, tuple | list)
        else []
    )


def arrays_in(item: Any, numbers: bool = False) -> Iterator[Array]:
    if isinstance(item, Array) or (numbers and is_number(item)):
        yield primitives.as_array(item)
    if isinstance(item, Collected):
        yield item.stacked
    for member in _members(item):
        yield from arrays_in(member, numbers)


def _python_scalar(array: Any) -> Any:
    return np.asarray(array).item()


class Outputs:
    """`expression` rebuilds the result from the program's arguments and from `results`, its tuple.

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
            text = self._array(item)
            is_locked = item.kind is Kind.ARRAY and not (item.writeable or self._on_device)
            return f"({name} := {hold(read_only) if is_locked else ''}({text}))"
        if isinstance(item, Alternatives):
            return self._alternatives(item)
        if isinstance(item, Collected):
            rows = self._output(item.stacked.read())
            return (
                f"np.asarray({rows}).tolist()"
                if item.kind is Kind.PYTHON_SCALAR
                else f"list(np.asarray({rows}))"
            )
        if id(item) in self._world.copies:
            return self._world.copies[id(item)][2]
        if isinstance(item, Outside):
            instance, source = item.__origin__
            return (
                source or f"{hold(with_fields)}({hold(type(instance))}, {self._rebuild(fields_of(instance))})"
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

    def _alternatives(self, item: Alternatives) -> str:
        options = {}
        for number, member in enumerate(item[1:]):
            if member is not UNBOUND:
                self._names.clear()  # only one of these is evaluated
                options[number] = self._rebuild(member)
        text = options.popitem()[1]
        if options:
            choice = self._array(primitives.as_array(item[0]))
            text = (
                "".join(f"{option} if {choice} == {number} else " for number, option in options.items())
                + text
            )
        return f"({text})"

    def _array(self, array: Array) -> str:
        if variants_of(array) and not self._on_device:
            options = ", ".join(map(self._array, variants_of(array)))
            return f"({options})[{self._array(primitives.as_array(array.storage.choice))}]"
        if array.kind is not Kind.ARRAY:
            if isinstance(known := array.known, Const):
                return self._world.hold(array.python_type(known.value))
            text = self._output(array.read())
            if array.kind is Kind.PYTHON_SCALAR:
                return f"{self._world.hold(_python_scalar)}({text})"
            return text if self._on_device else f"{text}[()]"
        storage, view = array.storage, array.index_map
        if view is None:
            return self._whole(storage)
        layout = view.layout(storage.strides)
        if self._on_device or layout is None or not (storage.is_input or self._views[storage] > 1):
            return self._output(array.read())
        shape, strides = (
            "".join(self._integer(size) + ", " for size in sizes) for sizes in (view.shape, layout[1])
        )
        whole, offset = self._whole(storage), self._integer(layout[0])
        return f"{self._world.hold(view_of)}({whole}, {offset}, ({shape}), ({strides}))"

    def _whole(self, storage: Storage) -> str:
        if storage in self._inputs:
            return self._inputs[storage]
        if storage not in self._wholes:
            text = self._output(Array(storage).read())
            if isinstance(storage.identity, Array) and any(twin.is_input for twin in storage.twins):
                # A branch or loop may have passed an argument straight through.
                number = self._array(primitives.as_array(storage.identity))
                inputs = ", ".join(self._inputs.values())
                text = f"({text}, {inputs})[{self._world.hold(_python_scalar)}({number})]"
            self._wholes[storage] = text
        return self._wholes[storage]
