"""A function's variables as the state that branches and loops pass on.

Regions merge tuples member by member, so small lists, dicts and instances are packed into tuples.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from jitcore.errors import AssumptionError, UnsupportedError
from jitcore.frontend.jumps import ACTIVE, RESULT
from jitcore.frontend.mutation import frozen
from jitcore.frontend.objects import (
    Outside,
    carried_fields,
    fields_of,
    is_local_instance,
    unwrapped,
    with_fields,
    world,
)
from jitcore.frontend.text import members_of
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import current
from jitcore.tracing.merging import UNBOUND, is_constant, tuple_like
from jitcore.tracing.regions import State

_MAX_PACKED = 64


class _Packed(tuple[Any, ...]):
    """A container's members, and then its origin."""

    kind: ClassVar[type]
    keys: ClassVar[tuple[Any, ...]]


class _PackedOptional(NamedTuple):
    is_set: Any
    value: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Optional:
    """What a variable holds if it is None on some paths. Rewritten code reads it through `present`."""

    is_set: Array
    value: Any


def present(item: Any) -> Any:
    """The hook on reading a variable that is ever given None, other than to test it."""
    if not isinstance(item, Optional):
        return item
    primitives.check(item.is_set, AssumptionError, "a variable is still None where it is used")
    return item.value


@functools.lru_cache(maxsize=1024)
def _packed_type(kind: type, keys: tuple[Any, ...]) -> type[_Packed]:
    return type(kind.__name__, (_Packed,), {"kind": kind, "keys": keys})


def _contents_of(item: Any) -> dict[Any, Any] | None:
    """What is in a container that can be merged member by member."""
    if carried_fields(item):
        return None
    if type(item) is list or (type(item) is dict and all(type(key) in (str, int) for key in item)):
        return None if len(item) > _MAX_PACKED else item if type(item) is dict else dict(enumerate(item))
    if is_local_instance(item) or (
        isinstance(item, Outside) and dataclasses.is_dataclass(type(unwrapped(item)))
    ):
        return {name: getattr(item, name) for name in fields_of(unwrapped(item))}
    return None


class Packer:
    """Packs for one branch or loop. What comes out is a copy, so neither it nor its sources may change."""

    def __init__(self) -> None:
        self._packed: dict[int, tuple[Any, Any]] = {}
        self._originals: dict[int, Any] = {}

    def pack(self, item: Any) -> Any:
        if id(item) not in self._packed:
            if isinstance(item, tuple):
                packed = tuple_like(item, [self.pack(member) for member in item])
            elif (contents := _contents_of(item)) is not None:
                kind: Any = type(unwrapped(item))
                members = [*map(self.pack, contents.values()), world().origin_of(item)]
                packed = _packed_type(kind, tuple(contents))(members)
            else:
                return item
            self._packed[id(item)], self._originals[id(packed)] = (item, packed), item
        return self._packed[id(item)][1]

    def pack_optional(self, item: Any) -> Any:
        if isinstance(item, Optional):
            return _PackedOptional(item.is_set, self.pack(item.value))
        return (
            item
            if item is UNBOUND
            else _PackedOptional(item is not None, UNBOUND if item is None else self.pack(item))
        )

    def unpack(self, item: Any) -> Any:
        if not isinstance(item, tuple):
            return item
        if isinstance(item, _PackedOptional):
            if item.is_set is False or item.value is UNBOUND:
                return None
            value = self.unpack(item.value)
            return value if item.is_set is True else Optional(item.is_set, value)
        if id(item) in self._originals:
            return self._originals[id(item)]
        members = [self.unpack(member) for member in item]
        if not isinstance(item, _Packed):
            return tuple_like(item, members)
        origin, fields = members.pop(), dict(zip(item.keys, members, strict=True))
        container: Any = members if item.kind is list else fields
        if item.kind not in (list, dict):
            container = Outside(with_fields(item.kind, fields), None)
        world().origins[id(container)] = container, origin
        return frozen(container)

    def finish(self, state: State) -> State:
        """The state once paths have met."""
        merged = {type(item) for item in _tuples_in(state) if id(item) not in self._originals}
        for item, packed in self._packed.values():
            if isinstance(packed, _Packed) and type(packed) in merged:
                frozen(item)
        return [self.unpack(item) for item in state]


def _tuples_in(items: Any) -> list[Any]:
    return [found for item in items if isinstance(item, tuple) for found in (item, *_tuples_in(item))]


class _Field:
    """An attribute or an entry of a dict, in the guise of a variable's cell."""

    def __init__(self, item: Any, name: str) -> None:
        self._item, self._name, self.key = item, name, (id(item), name)

    @property
    def cell_contents(self) -> Any:
        return self._item[self._name] if type(self._item) is dict else getattr(self._item, self._name)

    @cell_contents.setter
    def cell_contents(self, value: Any) -> None:
        if type(self._item) is dict:
            self._item[self._name] = value
        else:
            object.__setattr__(self._item, self._name, value)


class Variables:
    """The variables that a branch or loop assigns. Only the `live` ones are read after it.

    Those that are `optional` may be None on some paths only.
    """

    def __init__(self, mention: Any, live: tuple[str, ...], optional: tuple[str, ...] = ()) -> None:
        scene, scopes = world(), current().scopes
        scene.inputs.has_optionals |= bool(optional)
        self._optional = optional if scene.inputs.carries_none else ()
        owners = (
            [item for item, scope in scene.scopes.values() if scope in scopes] if scene.inputs.carried else []
        )
        fields = {
            f"jitcore_field_{number}_{name}": _Field(unwrapped(owner), name)
            for number, owner in enumerate(owners)
            for name in carried_fields(owner)
        }
        cells = zip(mention.__code__.co_freevars, mention.__closure__ or (), strict=True)
        self.cells: dict[str, Any] = {**dict(cells), **fields}
        self._fields = {field.key for field in fields.values()}
        self.live, self._depth = (*live, *fields), len(scopes)

    def enter(self) -> None:
        """Notes that the regions opened since these variables were gathered pass them on."""
        if self._fields:
            world().carrying.update(dict.fromkeys(current().scopes[self._depth :], self._fields))

    def __getitem__(self, name: str) -> Any:
        try:
            return self.cells[name].cell_contents
        except ValueError:
            return UNBOUND

    def snapshot(self) -> dict[str, Any]:
        return {name: self[name] for name in self.cells}

    def restore(self, values: dict[str, Any]) -> None:
        for name, cell in self.cells.items():
            cell.cell_contents = value = values.get(name, UNBOUND)
            if value is UNBOUND:
                del cell.cell_contents
            elif isinstance(value, Array) and not (value.storage.value.name or name.startswith("jitcore_")):
                value.storage.value.name = name

    def unassigned(self) -> list[str]:
        """The variables that may yet be read, and have no value on this path."""
        has_returned = ACTIVE in self.cells and self[ACTIVE] is False
        return [name for name in self.live if self[name] is UNBOUND and name != RESULT and not has_returned]

    def require_checkable(self, unassigned: Iterable[str]) -> None:
        """Arrays and numbers know at run time whether they were assigned, but a string or None cannot."""
        for name in sorted(unassigned):
            if any(map(is_constant, members_of(self[name]))):
                raise UnsupportedError(f"{name} is only assigned on some paths; give it a value beforehand")

    def state(self, packer: Packer) -> State:
        return [
            (packer.pack_optional if name in self._optional else packer.pack)(self[name])
            for name in self.live
        ]

    def assign(self, state: State) -> None:
        self.restore(dict(zip(self.live, state, strict=True)))
