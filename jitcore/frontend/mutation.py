"""Hooks that notice changes to Python objects, which a region or a later call would not repeat."""

from __future__ import annotations

import collections
import sys
from collections.abc import Iterator, MutableMapping, MutableSequence, MutableSet
from typing import Any, TypeVar

import numpy as np

from jitcore.errors import UnsupportedError, is_library_frame
from jitcore.frontend.changing import Changing
from jitcore.frontend.list_plans import Site
from jitcore.frontend.lists import Listed
from jitcore.frontend.objects import Outside, require_assignable, require_changeable, world
from jitcore.frontend.sequences import Indexed, Once, as_indexed
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import current
from jitcore.tracing.merging import variants_of

Item = TypeVar("Item")

CHANGING_METHODS = frozenset({
    "add", "append", "appendleft", "clear", "difference_update", "discard", "extend", "extendleft", "insert",
    "intersection_update", "move_to_end", "pop", "popitem", "popleft", "remove", "reverse", "rotate", "send",
    "setdefault", "sort", "subtract", "symmetric_difference_update", "update", "__delitem__", "__iadd__",
    "__next__", "__setitem__",
})  # fmt: skip
_CHANGEABLE = (MutableSequence, MutableMapping, MutableSet, Iterator, np.ndarray)


def created(item: Item) -> Item:
    if isinstance(item, (*_CHANGEABLE, Outside)):
        world().scopes.setdefault(id(item), (item, current().scope))
    return item


def built(item: Any) -> Any:
    """Like `created`, for what nothing else holds yet, so that a list may give way to one in arrays."""
    if type(item) is list or (type(item) is collections.deque and item.maxlen is None):
        if (site := _site()) in (plans := world().lists).forms:
            return Changing(site, type(item), [*item])
        plans.sites[id(item)] = item, site
    return created(item)


def _site() -> Site:
    frame = sys._getframe()
    while is_library_frame(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def gathered(container: type, *arguments: Any, **keywords: Any) -> Any:
    """`list(items)` or `deque(items)`, if only the run knows how many there are."""
    if len(arguments) != 1 or keywords:
        return NotImplemented
    if container is list and isinstance(arguments[0], Listed):
        return arguments[0].as_list()
    is_open = isinstance(arguments[0], Array | Indexed) and not isinstance(arguments[0], Once)
    items = as_indexed(arguments[0]) if is_open and world().lists.may_learn else None
    if items is None or isinstance(items.length, int):
        return NotImplemented
    (whole := Changing(_site(), container)).extend(items)
    return whole


def frozen(item: Item) -> Item:
    world().scopes[id(item)] = item, None
    return item


def changed(item: Item) -> Item:
    if isinstance(item, _CHANGEABLE):
        require_changeable(item)
    return item


def consumed(items: Item) -> Item:
    return changed(items) if isinstance(items, Iterator) else items


class DefaultDict(collections.defaultdict[Any, Any]):
    """Reading a missing key changes it."""

    def __missing__(self, key: Any) -> Any:
        changed(self)
        return super().__missing__(key)


def is_copy(item: Any) -> bool:
    """Whether `item` is a container that stands for another one, whose identity it does not have."""
    return world().scopes.get(id(item), (item, current().scope))[1] is None


class _Target:
    """A container that is assigned into."""

    def __init__(self, container: Any) -> None:
        self.container = container

    def __getitem__(self, key: Any) -> Any:
        return changed(self.container[key])  # only an augmented assignment reads its target

    def __setitem__(self, key: Any, value: Any) -> None:
        # `table[key] += 1` stores the array that it has just changed in place.
        container = self.container
        is_present = isinstance(container, list) or (isinstance(container, dict) and key in container)
        if not (isinstance(value, Array) and is_present and container[key] is value):
            if type(container) is dict:
                require_assignable(container, key)
            else:
                changed(container)
            container[key] = value

    def __delitem__(self, key: Any) -> None:
        del changed(self.container)[key]


def subscripted(container: Any) -> Any:
    return container if isinstance(container, Array | Outside) else _Target(container)


class _Owner:
    """An object whose attribute is assigned to."""

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "__owner__", owner)

    def __getattr__(self, name: str) -> Any:
        return changed(getattr(self.__owner__, name))  # as for a `_Target`

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__owner__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__owner__, name)


def attributed(owner: Any) -> Any:
    if not isinstance(owner, Array | Outside | BaseException):
        raise UnsupportedError(f"an attribute of a {type(owner).__name__} is set")
    return _Owner(owner)


def snapshot(term: Any) -> Any:
    """A `sum` adds each term of a generator before the next is made, which may write to the same array."""
    return (
        term.copied()
        if isinstance(term, Array) and term.kind is Kind.ARRAY and not variants_of(term)
        else term
    )


def rebinds_outer_variables() -> None:
    if len(current().scopes) > 1:
        raise UnsupportedError(
            "a function with `nonlocal` is called in a loop or branch that depends on run-time values"
        )
