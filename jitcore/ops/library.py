"""Finds the definition of a NumPy function. A definition marks itself with `implements`."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Final, TypeVar

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.tracing.array import Array

Definition = TypeVar("Definition", bound=Callable[..., Any])
# The default of parameters for which None means something else.
NOT_GIVEN: Final[Any] = object()

# Importing every family takes longer than compiling a small function, so the usual ones are asked first.
_SEARCH_ORDER = (
    ("operators", "arithmetic", "comparisons", "bits", "attributes", "indexing", "shapes", "conversion"),
    ("elementary", "reductions", "extrema", "selection", "creation", "python_builtins"),
    ("products", "statistics", "floats", "joining", "ranges", "python_math"),
    (),
)


def implements(*functions: object, creates: bool = False) -> Callable[[Definition], Definition]:
    """Marks the definition of NumPy functions, `np.ndarray` members, builtins or `operator` functions.

    A function of an optional package is named by a string, such as "scipy.special.erf". A call without
    traced arguments goes to the original, unless the definition `creates` an array that is cheaper to
    describe than to store.
    """

    def mark(definition: Definition) -> Definition:
        vars(definition).update(implemented=functions, creates=creates)
        return definition

    return mark


def family_members(families: Sequence[str] = ()) -> Iterator[Any]:
    """What these modules of this package, or all of them, define or list in `DEFINITIONS`."""
    for name in families or [module.name for module in pkgutil.iter_modules([os.path.dirname(__file__)])]:
        members = vars(importlib.import_module(f"{__package__}.{name}"))
        yield from (*members.values(), *members.get("DEFINITIONS", ()))


@functools.cache
def definitions(families: tuple[str, ...] = ()) -> dict[object, Callable[..., Any]]:
    marked = (item for item in family_members(families) if "implemented" in getattr(item, "__dict__", ()))
    return {function: member for member in marked for function in member.implemented}


def definition_of(function: object) -> Callable[..., Any] | None:
    if type(function).__hash__ is None:
        return None
    found = (table[function] for table in map(definitions, _SEARCH_ORDER) if function in table)
    return next(found, None)


def is_traced(item: object) -> bool:
    if isinstance(item, list | tuple):
        return any(map(is_traced, item))
    if isinstance(item, slice):
        return is_traced((item.start, item.stop, item.step))
    return is_traced(list(item.values())) if isinstance(item, dict) else isinstance(item, Array)


def display_name(function: Any) -> str:
    owner = getattr(function, "__self__", None) or getattr(function, "__objclass__", None)
    prefix = getattr(owner, "__name__", None) or getattr(function, "__module__", None) or "numpy"
    return f"{prefix}.{getattr(function, '__name__', type(function).__name__)}".removeprefix("builtins.")


class NumpyLibrary:
    """`unknown` serves the calls that have no definition."""

    def __init__(self, unknown: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]) -> None:
        self._unknown = unknown

    def implementation(self, function: Any) -> Callable[..., Any] | None:
        owner = getattr(function, "__self__", None)
        if isinstance(owner, np.ufunc):
            ufunc, method = self.implementation(owner), definition_of(getattr(np.ufunc, function.__name__))
            return functools.partial(method, ufunc) if ufunc and method else None
        if (definition := definition_of(function)) is not None:
            return definition
        if isinstance(function, np.ufunc) or str(getattr(function, "__module__", "")).startswith("scipy."):
            table = definitions()
            for name in (name for name in table if isinstance(name, str)):
                module, _, member = name.rpartition(".")
                if getattr(sys.modules.get(module), member, None) is function:
                    return table[name]
        return None

    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        definition = self.implementation(function)
        if definition is None:
            return self._unknown(function, arguments, keywords)
        try:
            return definition(*arguments, **keywords)
        except TypeError as error:
            try:
                inspect.signature(definition).bind(*arguments, **keywords)
            except TypeError:
                raise UnsupportedError(f"{display_name(function)} with these arguments: {error}") from None
            raise
