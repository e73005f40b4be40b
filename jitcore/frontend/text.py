"""Text that formats traced values. It can be printed or raised, which happens at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from jitcore.errors import UnsupportedError
from jitcore.tracing.array import Array
from jitcore.tracing.merging import tuple_like, variants_of

_CONVERSIONS: dict[str, Callable[[Any], str]] = {"s": str, "r": repr, "a": ascii}


def map_members(function: Callable[[Any], Any], item: Any) -> Any:
    """Applies `function` to whatever is inside nested tuples, lists and dicts."""
    if isinstance(item, tuple | list):
        members = [map_members(function, member) for member in item]
        return tuple_like(item, members) if isinstance(item, tuple) else members
    if isinstance(item, dict):
        return {key: map_members(function, member) for key, member in item.items()}
    return function(item)


def members_of(item: Any) -> list[Any]:
    found: list[Any] = []
    map_members(found.append, item)
    return found


def is_deferred(item: Any) -> bool:
    return any(isinstance(member, Array | Text) for member in members_of(item))


class Text:
    """The string that `function` makes of `arguments` and `keywords`."""

    python_type = str

    def __init__(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> None:
        self.function = function
        self.operands = map_members(
            lambda x: x.copied() if isinstance(x, Array) else x, with_true_types((arguments, keywords))
        )

    def __add__(self, other: Any) -> Text:
        return Text(operator.add, (self, other), {})

    def __radd__(self, other: Any) -> Text:
        return Text(operator.add, (other, self), {})

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise UnsupportedError("text that formats a run-time value can only be printed or raised")

    __bool__ = __eq__ = __format__ = __hash__ = __repr__ = __getattr__ = _refuse


def with_true_types(item: Any) -> Any:
    """`item`, where a number whose type depends on the path taken is picked from its variants at run time."""
    return map_members(
        lambda x: Text(operator.getitem, (variants_of(x), x.storage.choice), {}) if variants_of(x) else x,
        item,
    )


def formatted(function: Callable[..., str], /, *arguments: Any, **keywords: Any) -> str | Text:
    if is_deferred((arguments, keywords)):
        return Text(function, arguments, keywords)
    return function(*arguments, **keywords)


def _join(*parts: Any) -> str:
    def field(value: Any, conversion: str, specification: str) -> str:
        return format(_CONVERSIONS[conversion](value) if conversion else value, specification)

    return "".join(part if isinstance(part, str) else field(*part) for part in parts)


def joined(*parts: Any) -> str | Text:
    """An f-string. Each part is a string, or a value with its conversion and format specification."""
    return formatted(_join, *parts)


def interpolated(template: str, values: Any) -> str | Text:
    return formatted(operator.mod, template, values)
