"""Checks an operator's options against their annotations, and converts them to plain Python values."""

from __future__ import annotations

import enum
import inspect
import numbers
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.tracing.array import Array

_UNIONS = (typing.Union, types.UnionType)


def annotation_of(parameter: inspect.Parameter, definition: Callable[..., Any]) -> Any:
    """Resolved on its own, since those of the operands may only mean something to a type checker."""
    if parameter.annotation is parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    try:
        hints = typing.get_type_hints(holder, getattr(inspect.unwrap(definition), "__globals__", {}))
    except NameError as error:
        message = f"the type of the option {parameter.name} of {definition.__name__} is unknown: {error}"
        raise error_like(TypeError, message) from None
    return hints[parameter.name]


def checked_option(operator: str, name: str, annotation: Any, value: Any) -> Any:
    subject = f"the option {name} of {operator}"
    value = _known(value, subject)
    try:
        return _converted(annotation, value)
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise error_like(kind, f"{subject} must be {_described(annotation)}, not {value!r}") from None


def _known(value: Any, subject: str) -> Any:
    """Asking for a traced number's value makes the frontend trace again with that number compiled in."""
    if isinstance(value, Array):
        if value.ndim:
            raise error_like(TypeError, f"{subject} cannot be an array; make it a positional parameter")
        return value.concrete(subject)
    return type(value)(_known(item, subject) for item in value) if type(value) in (tuple, list) else value


def _converted(annotation: Any, value: Any) -> Any:
    origin, members = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    value = value.item() if isinstance(value, np.generic) and annotation is not Any else value
    if origin in _UNIONS:
        # A value keeps its own type where that is among them: 2 stays an int for `float | int`.
        for member in sorted(members, key=lambda member: member is not type(value)):
            try:
                return _converted(member, value)
            except (TypeError, ValueError):
                continue
        raise TypeError
    if origin is Literal:
        if not any(type(member) is type(value) and member == value for member in members):
            raise ValueError
        return value
    if origin is tuple:
        if not isinstance(value, tuple | list | range):
            raise TypeError
        if not members or members[-1] is ...:
            members = (members[0] if members else Any,) * len(value)
        return tuple(_converted(*pair) for pair in zip(members, value, strict=True))
    if isinstance(origin, enum.EnumType):
        return _member(origin, value)
    if origin in (bool, int, float, complex, str, types.NoneType):
        if not _fits(origin, value):
            raise TypeError
        return None if value is None else origin(value)
    return value


def _fits(kind: type, value: Any) -> bool:
    if kind is bool:
        return isinstance(value, int) and value in (0, 1)  # files store some flags as integers
    wider = {int: numbers.Integral, float: numbers.Real, complex: numbers.Complex}
    return isinstance(value, wider.get(kind, kind)) and not isinstance(value, bool)


def _member(kind: Any, value: Any) -> Any:
    try:
        return kind(value)
    except UnsupportedError:
        raise
    except ValueError:
        named = [member for name, member in kind.__members__.items() if name.lower() == str(value).lower()]
        if not named:
            raise
        return named[0]


def _described(annotation: Any) -> str:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _UNIONS:
        return " or ".join(map(_described, members))
    if origin is Literal:
        return f"one of {', '.join(map(repr, members))}"
    if isinstance(annotation, enum.EnumType):
        return f"one of {', '.join(annotation.__members__)}"
    if annotation is types.NoneType:
        return "None"
    name = str(annotation).replace("typing.", "") if origin else annotation.__name__
    return f"an {name}" if annotation is int else f"a {name}"
