"""What a traced function returned, as the outputs of its graph and an expression that rebuilds the rest."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend.changing import Changing, as_python
from jitcore.frontend.classes import original_class
from jitcore.frontend.flow import Alternatives
from jitcore.frontend.inputs import MISALIGNED, read_only, view_of
from jitcore.frontend.lists import Collected, Listed, as_numbers
from jitcore.frontend.memory import Memory
from jitcore.frontend.objects import Outside, World, fields_of, is_local_instance, unwrapped, with_fields
from jitcore.frontend.text import members_of
from jitcore.ir import graph, index
from jitcore.ir.expr import Const, Index
from jitcore.tracing import control, places, primitives
from jitcore.tracing.array import Array, Kind, copy_value
from jitcore.tracing.builder import Derivation, Layout, Storage
from jitcore.tracing.merging import UNBOUND, is_constant, is_number, possible_storages, variants_of
from jitcore.tracing.view import View

_UNTRACEABLE_VIEW = "a result may be a view of an argument or of another result; return a copy"


def _members(item: Any) -> list[Any]:
    if is_local_instance(item):
        return list(fields_of(unwrapped(item)).values())
    if isinstance(item, dict):
        return list(item.values())
    return list(item) if isinstance(item, tuple | list) else []


def _tuple_text(members: Iterable[str]) -> str:
    return f"({''.join(f'{member}, ' for member in members)})"


def arrays_in(item: Any, numbers: bool = False) -> Iterator[Array]:
    if isinstance(item, Array) or (numbers and is_number(item)):
        yield primitives.as_array(item)
    if isinstance(item, Collected):
        yield item.stacked
    if isinstance(item, Changing) and numbers:
        yield item.as_array(has_dtype=True)
    for member in _members(item):
        yield from arrays_in(member, numbers)


def _sources_of(array: Array) -> list[Array]:
    derivation = array.storage.derivation
    return [derivation.source, *_sources_of(derivation.source)] if derivation else []


def _layout(view: View, strides: Sequence[Index]) -> tuple[Index, Sequence[Index]]:
    """The offset and strides of a view that NumPy has too, even if the algebra cannot find them."""
    if layout := view.layout(strides):
        return layout
    axes = range(len(view.shape))

    def measured() -> list[Any]:
        start, *ends = (index.dot(view.at([int(k == axis) for k in axes]), strides) for axis in (-1, *axes))
        return [Array.of_index(distance) for distance in (start, *(end - start for end in ends))]

    # The map of an empty view may divide by zero.
    size = Array.of_index(index.product(view.shape))
    offset, *steps = map(primitives.as_index, control.branch(size, measured, lambda: [0] * (1 + len(axes))))
    return offset, steps


def _python_scalar(array: Any) -> Any:
    return np.asarray(array).item()


class Outputs:
    """`expression` rebuilds the result from the program's arguments and from `results`, its tuple.

    On a device, scalars stay where they are, and a view is returned as a copy. If it `assumes`, the
    expression may raise `AssumptionError`.
    """

    def __init__(self, returned: Any, world: World, on_device: bool) -> None:
        self.values: list[graph.Value] = []
        self._world, self._on_device = world, on_device
        self._inputs = {item.storage: f"input_{number}" for number, item in enumerate(world.inputs.items)}
        arrays = [
            array for array in {id(a): a for a in arrays_in(returned)}.values() if array.kind is Kind.ARRAY
        ]
        arrays += [source for array in arrays for source in _sources_of(array)]
        self._returned = {id(array) for array in arrays_in(returned)}
        self._views = collections.Counter(array.storage for array in {id(a): a for a in arrays}.values())
        self._memory: dict[Storage, str] = {}
        self.assumes = False
        self._wholes: dict[Storage, str] = {}
        self._names: dict[int, tuple[object, str]] = {}
        self.expression = self._rebuild(returned)
        if self._memory:
            # Those whose identity is fixed come last, and so prevail.
            order = sorted(self._memory, key=lambda storage: isinstance(storage.identity, int))
            pairs = "".join(self._memory[storage] for storage in order)
            self.expression = f"(memory := {world.hold(Memory)}([{pairs}])) and {self.expression}"

    def _output(self, value: graph.Value) -> str:
        self.values.append(copy_value(value, value.order) if value in self.values else value)
        return f"results[{len(self.values) - 1}]"

    def _integer(self, size: Index) -> str:
        return str(size) if isinstance(size, int) else self._array(Array.of_index(size))

    def _number(self, number: Any) -> str:
        array = primitives.as_array(number)
        return self._array(Array.holding(array.contents(), Kind.PYTHON_SCALAR))

    def _rebuild(self, item: Any) -> str:
        text, (_, origin) = self._contents(item), self._world.origins.get(id(item), (item, 0))
        if isinstance(origin, int) and not origin:
            return text
        return f"({text}, {', '.join(self._world.containers)})[{self._number(origin)}]"

    def _contents(self, item: Any) -> str:
        """What can change is built once, however many places of the result hold it."""
        if not isinstance(item, Array | Listed | Outside | list | dict):
            return self._built(item)
        if id(item) in self._names:
            return self._names[id(item)][1]
        text = self._built(item)
        self._names[id(item)] = item, (name := f"output_{len(self._names)}")
        return f"({name} := {text})"

    def _built(self, item: Any) -> str:
        hold = self._world.hold
        if isinstance(item, Array):
            is_locked = item.kind is Kind.ARRAY and not (item.writeable or self._on_device)
            return f"{hold(read_only) if is_locked else ''}({self._array(item)})"
        if isinstance(item, Alternatives):
            return self._alternatives(item)
        if isinstance(item, Collected):
            return self._list(item)
        if isinstance(item, Changing):
            return self._changing(item)
        if id(item) in self._world.copies:
            return self._world.copies[id(item)][2]
        if isinstance(item, Outside):
            instance, source = item.__origin__
            return (
                source or f"{hold(with_fields)}({hold(type(instance))}, {self._built(fields_of(instance))})"
            )
        if type(item) is dict and not any(isinstance(key, Outside | Array) for key in members_of([*item])):
            return f"{{{', '.join(f'{hold(key)}: {self._rebuild(member)}' for key, member in item.items())}}}"
        if type(item) is list:
            return f"[{', '.join(map(self._rebuild, item))}]"
        if type(item) is tuple:
            return _tuple_text(map(self._rebuild, item))
        if isinstance(item, tuple) and hasattr(item, "_fields"):
            return f"{hold(tuple.__new__)}({hold(original_class(item))}, {self._built(tuple(item))})"
        if is_constant(item) or is_number(item) or type(item) is range:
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

    def _list(self, item: Collected) -> str:
        rows = f"np.asarray({self._output(item.stacked.read())})"
        shared = [] if self._on_device else self._visible(item.borrowed)
        if len(item.types) <= 1 and not shared:
            return f"{rows}.tolist()" if item.kind is Kind.PYTHON_SCALAR else f"list({rows})"
        tags = f"np.asarray({self._output(item.tags.read())})"
        if not shared:
            return f"{self._world.hold(as_numbers)}({rows}, {tags})"
        self._remember(shared)
        self.assumes = True
        return f"memory.items({rows}, {tags})"

    def _changing(self, item: Changing) -> str:
        if self._visible(item.borrowed):
            raise UnsupportedError(_UNTRACEABLE_VIEW)
        tables = [_tuple_text(self._output(column.read()) for column in table) for table in item.tables()]
        parts = [*map(self._world.hold, (item.python_type, item.forms)), *tables]
        return f"{self._world.hold(as_python)}({', '.join(parts)})"

    def _visible(self, storages: set[Storage]) -> list[Storage]:
        """Those that the caller has, or gets."""
        return [storage for storage in (*self._inputs, *self._views) if storage in storages]

    def _remember(self, storages: list[Storage]) -> None:
        for storage in storages:
            if storage not in self._memory and not storage.derivation:
                self._memory[storage] = f"({self._number(storage.identity)}, {self._whole(storage)}), "

    def _array(self, array: Array) -> str:
        if (variants := variants_of(array)) and not (
            self._on_device and all(variant.element_type is array.element_type for variant in variants)
        ):
            return f"({', '.join(map(self._array, variants))})[{self._number(array.storage.choice)}]"
        if array.kind is not Kind.ARRAY:
            if isinstance(known := array.known, Const):
                return self._world.hold(array.python_type(known.value))
            text = self._output(array.read())
            if array.kind is Kind.PYTHON_SCALAR:
                return f"{self._world.hold(_python_scalar if self._on_device else np.ndarray.item)}({text})"
            return text if self._on_device else f"{text}[()]"
        storage = array.storage
        if storage.derivation and not self._on_device and self._is_shared(array):
            return self._derived(array, storage.derivation)
        text = self._elements(array)
        if not isinstance(storage.identity, Array) or not (twins := self._visible(storage.twins)):
            return text
        placing, place = places.placing_of(array), []
        if placing and not self._on_device:
            chosen = [twin for twin in twins if isinstance(twin.identity, Array)]
            is_misread = any(twin.layout is Layout.UNKNOWN for twin in [*chosen, *[storage] * bool(chosen)])
            if placing is places.Placing.LOST or is_misread:
                raise UnsupportedError(_UNTRACEABLE_VIEW)
            place = places.place_of(array)
            self.assumes |= bool(chosen) or self._views[storage] > 1
        self._remember([*twins, storage] if array.index_map is None or self._views[storage] > 1 else twins)
        numbers = ", ".join(map(self._number, [places.identity_of(array), *place]))
        return f"memory.find({text}, {numbers})"

    def _is_shared(self, array: Array) -> bool:
        """Whether the caller can reach the memory of `array`, which has a derivation, in another way too."""
        own = {source.storage for source in (array, *_sources_of(array))}
        if self._visible(possible_storages(array) - own):
            return True
        is_returned = any(id(source) in self._returned for source in _sources_of(array))
        return is_returned or any(storage.is_input or self._views[storage] > 1 for storage in own)

    def _derived(self, array: Array, derivation: Derivation) -> str:
        source, storage = derivation.source, array.storage
        self._views[source.storage] += 1  # so that it is a view, and not a copy
        is_exact = array.index_map is derivation.view
        shape = self._integers(array.extents if is_exact else storage.value.shape)
        text = f"{self._world.hold(derivation.function)}({self._array(source)}, {shape})"
        if is_exact:
            return text
        if derivation.view or storage.layout or array.index_map is None:
            raise UnsupportedError(_UNTRACEABLE_VIEW)
        return self._view(text, array.extents, *_layout(array.index_map, storage.strides))

    def _integers(self, sizes: Sequence[Index]) -> str:
        return _tuple_text(map(self._integer, sizes))

    def _view(self, whole: str, shape: graph.Shape, offset: Index, strides: Sequence[Index]) -> str:
        place = f"{self._integer(offset)}, {self._integers(shape)}, {self._integers(strides)}"
        return f"{self._world.hold(view_of)}({whole}, {place})"

    def _elements(self, array: Array) -> str:
        storage, view = array.storage, array.index_map
        if view is None:
            return self._whole(storage)
        is_shared = storage.is_input or self._views[storage] > 1 or self._visible(storage.twins)
        if self._on_device or not is_shared:
            return self._output(array.read())
        return self._view(self._whole(storage), view.shape, *_layout(view, storage.strides))

    def _whole(self, storage: Storage) -> str:
        if storage in self._world.inputs.copies:
            raise UnsupportedError(MISALIGNED)
        if storage in self._inputs:
            return self._inputs[storage]
        if storage not in self._wholes:
            self._wholes[storage] = self._output(Array(storage).read())
        return self._wholes[storage]
