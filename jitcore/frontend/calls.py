"""What a call in traced code means: trace the callee, use the library's definition, or evaluate it now."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import inspect
import operator
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend import lists, mapping, numba_calls, text, variants
from jitcore.frontend.callbacks import call_outside, can_stand_in
from jitcore.frontend.classes import require_plain_setter
from jitcore.frontend.functions import traceable
from jitcore.frontend.mutation import CHANGING_METHODS, built, changed, consumed, created
from jitcore.frontend.objects import (
    Outside,
    identity_of,
    is_generator,
    is_jitted,
    tuple_class,
    unwrapped,
    world,
)
from jitcore.frontend.packages import is_library, is_pure, is_stable, module_of, package_of
from jitcore.frontend.substitutes import SUBSTITUTES, is_stand_in
from jitcore.ops.library import NumpyLibrary, display_name, is_traced
from jitcore.tracing import primitives
from jitcore.tracing.builder import current
from jitcore.tracing.merging import tuple_like, variants_of
from jitcore.tracing.operator import Operator

_SELF_TRACING_MODULES = ("jitcore.ops", "jitcore.tracing", "jitcore.transformations")
_NUMERIC_PACKAGES = ("numpy", "scipy", "math", "cmath")
# These treat their arguments as any Python code would, so stand-ins for objects do not mislead them.
_GENERIC_PACKAGES = ("builtins", "collections", "functools", "itertools", "operator")
_CHANGING_FUNCTIONS = (
    *(operator.setitem, operator.iadd, operator.iconcat, operator.imul, operator.isub),
    *(operator.iand, operator.ior, operator.ixor),
)


class TracingLibrary(NumpyLibrary):
    def __init__(self) -> None:
        super().__init__(call_outside)

    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if function is np.ndarray.__array_namespace__:
            return world().stable(np.empty(0).__array_namespace__(**keywords))
        if function is np.ndarray.tolist and (items := lists.of_long_vector(arguments[0])) is not None:
            return items
        if lists.is_collected((arguments, dict(keywords))):
            return lists.call_with_arrays(function, arguments, keywords)
        if function is not print and any(map(variants_of, text.members_of((arguments, dict(keywords))))):
            return variants.call(self._call_definition, function, arguments, keywords)
        return self._call_definition(function, arguments, keywords)

    def _call_definition(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if not can_stand_in(function, arguments, keywords) or self.implementation(function) is None:
            return super().call(function, arguments, keywords)
        try:
            with current().transaction():
                return super().call(function, arguments, keywords)
        except UnsupportedError:
            return call_outside(function, arguments, keywords)


def callee(function: Any) -> Any:
    """The hook around whatever rewritten code calls."""
    if isinstance(function, type) and not issubclass(function, BaseException):
        return lambda *arguments, **keywords: _call_library(function, arguments, keywords)
    is_unbound = isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType)
    if is_unbound and function.__name__ in CHANGING_METHODS:
        return lambda owner, *arguments, **keywords: _consuming(
            function, changed(owner), *arguments, **keywords
        )
    if inspect.isfunction(function) and inspect.isgeneratorfunction(function):
        return lambda *arguments, **keywords: created(function(*arguments, **keywords))
    if not isinstance(function, types.BuiltinMethodType | types.MethodType | types.MethodWrapperType):
        return function
    owner = function.__self__
    if function.__name__ in CHANGING_METHODS:
        changed(owner)
    if isinstance(owner, str) and function.__name__ == "format":
        return functools.partial(text.formatted, function)
    if isinstance(owner, np.generic):
        return lambda *arguments, **keywords: _traced_result(function(*arguments, **keywords))
    if (
        isinstance(owner, tuple | enum.Enum)
        and isinstance(function, types.MethodType)
        and not is_library(function)
    ):
        return functools.partial(world().stable(function.__func__), owner)
    return functools.partial(_consuming, function)


def _consuming(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return method(*map(consumed, arguments), **keywords)


def call(outside: Outside, arguments: Sequence[Any], keywords: Mapping[str, Any], hooks: object) -> Any:
    item, source = outside.__origin__

    def part(name: str) -> Any:
        return world().adopt(getattr(item, name), f"{source}.{name}")

    if isinstance(item, Operator):
        is_ours = package_of(item.definition) == "jitcore"
        return identity_of(outside).trace(
            item.definition if is_ours else part("definition"), arguments, keywords
        )
    if is_jitted(item):
        return callee(part("traced_function"))(*arguments, **keywords)
    if numba_calls.is_numba(item):
        return numba_calls.call(outside, arguments, keywords)
    if isinstance(item, np.vectorize):
        options = {name: part(name) for name in ("signature", "cache")}
        options["excluded"] = bool(item.excluded)
        return mapping.vectorize(part("pyfunc"), part("otypes"), **options)(*arguments, **keywords)
    if isinstance(item, functools.partial):
        return callee(part("func"))(*part("args"), *arguments, **{**part("keywords"), **keywords})
    if is_generator(getattr(item, "__self__", None)):
        if source not in world().guards.held:
            world().guard(f"{source}.__name__ == {item.__name__!r}")
            world().guards.typed(f"{source}.__self__", type(item.__self__))
        return call_outside(outside, arguments, keywords)
    if not is_library(item):
        if isinstance(item, types.MethodType):
            return part("__func__")(part("__self__"), *arguments, **keywords)
        if isinstance(item, types.FunctionType):
            return created(traceable(item, f"{source}", hooks)(*arguments, **keywords))
        if isinstance(item, type):
            return _instantiate(item, arguments, keywords)
    if inspect.isfunction(type(item).__call__) and not is_library(type(item)):
        return outside.__getattr__("__call__")(*arguments, **keywords)
    if package_of(type(item)) == "jitcore" or module_of(item).startswith(_SELF_TRACING_MODULES):
        return created(identity_of(outside)(*arguments, **keywords))  # such as a loaded model
    if not is_stable(item) and not inspect.isroutine(item) and not isinstance(item, type):
        raise UnsupportedError(f"calling a {type(item).__name__} cannot be compiled")
    return _call_library(identity_of(outside), arguments, keywords)


def _call_library(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    given = (*map(consumed, arguments), *keywords.values())
    for item in given:
        if isinstance(item, types.BuiltinMethodType) and item.__name__ in CHANGING_METHODS:
            changed(item.__self__)  # it is about to be called where no hook sees that
    if function in SUBSTITUTES:
        result = SUBSTITUTES[function](*arguments, **keywords)
        if result is not NotImplemented:
            return created(result)
    if isinstance(function, type) and issubclass(function, tuple) and not is_library(function):
        return _instantiate(function, arguments, keywords)
    if function in _CHANGING_FUNCTIONS:
        changed(arguments[0])
    library, package = current().library, package_of(function)
    definition = library.implementation(function)
    traced = is_traced(given) or (package in _NUMERIC_PACKAGES and lists.is_collected(given))
    calls_back = any(callable(unwrapped(item)) and not isinstance(item, type) for item in given)
    is_wanted = traced or calls_back or package == "builtins" or getattr(definition, "creates", False)
    if definition is not None and package != "operator" and is_wanted:
        return created(library.call(function, arguments, keywords))
    if not is_pure(function) or (traced and package in _NUMERIC_PACKAGES):
        return library.call(function, arguments, keywords)
    if package not in _GENERIC_PACKAGES and (
        traced or calls_back or any(map(is_stand_in, text.members_of(given)))
    ):
        raise UnsupportedError(f"{display_name(function)} of these arguments cannot be compiled")
    if function in (map, filter, functools.reduce, functools.partial) and arguments:
        arguments = (callee(arguments[0]), *arguments[1:])
    is_new = function in (list, sorted, collections.deque)
    return (built if is_new else created)(_traced_result(function(*arguments, **keywords)))


def _traced_result(result: Any) -> Any:
    """The result of a call that was evaluated while tracing, with its arrays as constants."""
    if isinstance(result, np.ndarray):
        array = primitives.as_array(result)
        array.storage.writeable = result.flags.writeable
        return array
    if isinstance(result, tuple | list) and any(isinstance(item, np.ndarray) for item in result):
        members = [_traced_result(item) for item in result]
        return members if isinstance(result, list) else tuple_like(result, members)
    return result


def _instantiate(kind: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return tuple_class(kind)(*arguments, **keywords)
    if kind.__new__ is not object.__new__ or inspect.isfunction(type(kind).__call__):
        raise UnsupportedError(f"{kind.__name__} has its own __new__ or metaclass")
    instance = created(Outside(object.__new__(kind), None))
    if kind.__init__ is object.__init__:
        object.__init__(unwrapped(instance), *arguments, **keywords)
    elif hasattr(kind, "__dataclass_fields__") and kind.__init__.__code__.co_filename == "<string>":
        _initialize_dataclass(instance, arguments, keywords)
    else:
        instance.__getattr__("__init__")(*arguments, **keywords)
    return instance


def _initialize_dataclass(instance: Outside, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """What the generated `__init__` does. It has no source, and is full of what needs hooks."""
    item, scene = unwrapped(instance), world()
    given = inspect.signature(item.__init__).bind(*arguments, **keywords).arguments
    fields = dataclasses.fields(item)
    if len(fields) < len(item.__dataclass_fields__) and hasattr(item, "__post_init__"):
        raise UnsupportedError(f"{type(item).__name__} has an InitVar or ClassVar, and __post_init__")
    for field in fields:
        require_plain_setter(item, field.name, item.__dataclass_params__.frozen)
        if field.name in given:
            object.__setattr__(item, field.name, given[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            factory = scene.adopt(field.default_factory, scene.hold(field.default_factory))
            object.__setattr__(item, field.name, callee(factory)())
        elif field.default is not dataclasses.MISSING:
            default = field.default
            is_plain = type(default) in primitives.PYTHON_SCALARS
            object.__setattr__(
                item, field.name, default if is_plain else scene.adopt(default, scene.hold(default))
            )
    if hasattr(item, "__post_init__"):
        instance.__getattr__("__post_init__")()
