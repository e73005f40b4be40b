"""Runs one NumPy function on device arrays, for their operators, methods and NumPy's dispatch."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jitcore.api import Jitted
from jitcore.backends.base import DeviceArray
from jitcore.compiler import Compiler
from jitcore.errors import FallbackWarning, UnsupportedError, user_position
from jitcore.frontend.inputs import read_only
from jitcore.frontend.text import map_members, members_of
from jitcore.ops.library import display_name
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import current


def apply(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    members = members_of(given := (arguments, dict(keywords)))
    arrays = [item for item in members if isinstance(item, DeviceArray)]
    # An array that appears twice, as in `x += 1`, is passed once, so that the trace knows it is the same.
    places: dict[int, int] = {}
    firsts = tuple(
        places.setdefault(id(x), n) if isinstance(x, DeviceArray) else n for n, x in enumerate(members)
    )
    arguments_once, keywords_once = _refilled(
        given, (x if firsts[n] == n else None for n, x in enumerate(members))
    )
    try:
        jitted = _jitted(
            function, firsts, arrays[0].backend.name if arrays else None
        )  # none if it was `like`
        result, views = jitted(*arguments_once, **keywords_once)
    except UnsupportedError:
        return _on_host(function, arguments, keywords, arrays)
    for item, is_view in zip(members_of(result), views, strict=True):
        if is_view and isinstance(item, DeviceArray):
            item.stands_for_view = True
    return result


def _refilled(structure: Any, members: Iterator[Any]) -> Any:
    return map_members(lambda _: next(members), structure)


class _Operation:
    """Traces a function, and says which of its results NumPy would give as views of an argument."""

    def __init__(self, function: Any, firsts: tuple[int, ...]) -> None:
        self.function, self.firsts, self.__name__ = function, firsts, function.__name__

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        members = members_of(given := (arguments, keywords))
        result = current().library.call(self.function, *_refilled(given, (members[n] for n in self.firsts)))
        return result, [*map(_is_view_of_input, members_of(result))]


def _is_view_of_input(item: Any) -> bool:
    is_view = isinstance(item, Array) and item.kind is Kind.ARRAY and item.index_map is not None
    return is_view and bool(item.storage.is_input)


@functools.cache
def _jitted(function: Any, firsts: tuple[int, ...], backend: str | None) -> Jitted[..., Any]:
    return Jitted(_Operation(function, firsts), Compiler(backend), strict=True)


def _on_host(
    function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], arrays: Sequence[DeviceArray]
) -> Any:
    """The copies are read-only, so a function that would write to one fails and does not lose the write."""
    position = user_position()
    message = f"{position}: {display_name(function)} cannot be compiled, so it runs in NumPy, on the host"
    warnings.warn_explicit(message, FallbackWarning, position.file, position.line)
    copies = {id(array): read_only(array.download()) for array in arrays}
    arguments, keywords = map_members(lambda item: copies.get(id(item), item), (arguments, dict(keywords)))
    return function(*arguments, **keywords)
