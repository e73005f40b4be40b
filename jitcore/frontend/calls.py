"""What a call in traced code means: trace the callee, use the library's definition, or evaluate it now."""

from __future__ import annotations

import dis
import functools
import importlib
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend import sequences
from jitcore.frontend.callbacks import call_outside
from jitcore.frontend.objects import (
    STABLE_MODULES,
    Globals,
    Outside,
    changed,
    created,
    identity_of,
    package_of,
    world,
)
from jitcore.frontend.rewrite import HOOKS, rewritten_code
from jitcore.ops.library import NumpyLibrary, display_name, is_traced
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import current
from jitcore.tracing.operator import Operator

_PURE_BUILTINS = frozenset(
    ["abs", "all", "any", "bin", "callable", "chr", "divmod", "format", "getattr", "hasattr", "hex", "iter", "len", "max", "min", "oct", "ord", "pow", "repr", "round", "sorted", "sum"]
)
# NumPy's and SciPy's functions are pure, but for these modules and names.
_IMPURE_MODULES = ("numpy.random", "numpy.lib._npyio_impl", "numpy.testing", "scipy.io", "scipy.stats")
_IMPURE_NAMES = frozenset(
    ["fromfile", "load", "loadtxt", "genfromtxt", "save", "savez", "savez_compressed", "savetxt", "memmap", "seterr", "set_printoptions"]
)
_CHANGING_METHODS = frozenset(
    ["add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem", "popleft", "remove", "reverse", "setdefault", "sort", "update"]
)


def _type_of(item: Any) -> type:
    return (
        item.python_type
        if isinstance(item, Array)
        else type(item._item if isinstance(item, Outside) else item)
    )


def _classes(kinds: Any) -> Any:
    return tuple(map(_classes, kinds)) if isinstance(kinds, tuple) else identity_of(kinds)


_BUILTINS: dict[object, Callable[..., Any]] = {
    range: sequences.traced_range,
    enumerate: sequences.traced_enumerate,
    zip: sequences.traced_zip,
    reversed: sequences.traced_reversed,
    isinstance: lambda item, kinds: issubclass(_type_of(item), _classes(kinds)),
    type: lambda item: world().stable(_type_of(item)),
    next: lambda iterator, *default: next(changed(iterator), *default),
}


def callee(function: Any) -> Any:
    """The hook around whatever rewritten code calls."""
    if isinstance(function, type) and not issubclass(function, BaseException):
        return lambda *arguments, **keywords: _call_library(function, arguments, keywords)
    if isinstance(function, types.BuiltinMethodType) and function.__name__ in _CHANGING_METHODS:
        changed(function.__self__)
    if (
        isinstance(function, types.MethodType)
        and isinstance(function.__self__, tuple)
        and package_of(function) not in STABLE_MODULES
    ):
        return functools.partial(world().stable(function.__func__), function.__self__)
    return function


def _call(outside: Outside, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    item, source = outside._item, outside._source

    def part(name: str) -> Any:
        return world().adopt(getattr(item, name), f"{source}.{name}")

    if isinstance(item, Operator):
        is_ours = package_of(item.definition) == "jitcore"
        return item.trace(item.definition if is_ours else part("definition"), arguments, keywords)
    for wrapped in ("traced_function", "py_func"):  # our own decorator's, and Numba's
        if hasattr(type(item), wrapped) or wrapped in getattr(item, "__dict__", ()):
            return part(wrapped)(*arguments, **keywords)
    if isinstance(item, functools.partial):
        return part("func")(*part("args"), *arguments, **{**part("keywords"), **keywords})
    if isinstance(item, types.MethodType) and not _is_library(item):
        return part("__func__")(part("__self__"), *arguments, **keywords)
    if isinstance(item, types.FunctionType) and not _is_library(item):
        return _traceable(item, f"{source}")(*arguments, **keywords)
    if isinstance(item, type) and not _is_library(item):
        return _instantiate(item, arguments, keywords)
    if isinstance(getattr(type(item), "__call__", None), types.FunctionType) and not _is_library(type(item)):  # noqa: B004
        return outside.__getattr__("__call__")(*arguments, **keywords)
    return _call_library(identity_of(outside), arguments, keywords)


Outside.call = staticmethod(_call)


class TracingLibrary(NumpyLibrary):
    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if function is np.ndarray.__array_namespace__:
            return world().stable(np.empty(0).__array_namespace__(**keywords))
        return super().call(function, arguments, keywords)


def _is_library(item: Any) -> bool:
    return (
        package_of(item) in STABLE_MODULES
        or (package_of(item) in sys.stdlib_module_names - {"__main__", "test"}
        and _is_standard(item))
    )


def _is_standard(item: Any) -> bool:
    """A user's module may be named like one of Python's own, such as `statistics` or `signal`."""
    path = getattr(sys.modules.get(item.__module__), "__file__", None)
    return path is None or path.startswith(sys.base_prefix)


def is_pure(function: Any) -> bool:
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    if package_of(function) == "builtins":
        return name in _PURE_BUILTINS or (isinstance(function, type) and function is not super)
    is_method = type(getattr(function, "__self__", None)).__module__.startswith(_IMPURE_MODULES)
    return package_of(function) in STABLE_MODULES and not (
        module.startswith(_IMPURE_MODULES) or is_method or name in _IMPURE_NAMES
    )


def _call_library(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if type(function).__hash__ is not None and function in _BUILTINS:
        return created(_BUILTINS[function](*arguments, **keywords))
    if isinstance(function, type) and issubclass(function, tuple) and not _is_library(function):
        return function(*arguments, **keywords)
    library = current().library
    definition = library.implementation(function)
    traced = is_traced((arguments, dict(keywords)))
    calls_back = any(isinstance(item, Outside | types.FunctionType) for item in (*arguments, *keywords.values()))
    if function is type(np.s_).__getitem__:
        return function(*arguments)
    if definition is not None and (
        traced or calls_back or getattr(definition, "creates", False) or package_of(function) == "builtins"
    ):
        return library.call(function, arguments, keywords)
    if not is_pure(function) or (traced and package_of(function) in ("numpy", "scipy", "math", "cmath")):
        return call_outside(function, arguments, keywords, is_pure(function))
    if package_of(function) == "copy" and any(
        isinstance(item, Outside) or is_traced(item) for item in arguments
    ):
        raise UnsupportedError(f"{display_name(function)} of this object cannot be traced")
    return created(traced_result(function(*arguments, **keywords)))


def traced_result(result: Any) -> Any:
    """The result of a call that was evaluated while tracing, with its arrays as constants."""
    if isinstance(result, np.ndarray):
        return primitives.as_array(result)
    if isinstance(result, tuple | list) and any(isinstance(item, np.ndarray) for item in result):
        members = map(traced_result, result)
        return type(result)(*members) if hasattr(result, "_fields") else type(result)(members)
    return result


def _instantiate(kind: type, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return kind(*arguments, **keywords)
    if kind.__new__ is not object.__new__ or type(kind).__call__ is not type.__call__:  # type: ignore[comparison-overlap]
        raise UnsupportedError(f"{kind.__name__} has its own __new__ or metaclass")
    instance = created(Outside(object.__new__(kind), None))
    initializer = getattr(kind, "__init__")  # noqa: B009
    if (
        hasattr(kind, "__dataclass_fields__")
        and initializer.__code__.co_filename.startswith("<")
        and not hasattr(kind, "__post_init__")
    ):
        initializer(instance._item, *arguments, **keywords)
    elif initializer is not object.__init__:
        instance.__getattr__("__init__")(*arguments, **keywords)
    return instance


def _traceable(function: types.FunctionType, source: str) -> types.FunctionType:
    """A copy of `function` that runs its rewritten code, if there is any, on adopted globals and cells."""
    code, scene = function.__code__, world()
    scene.guard(
        f"{source}.__code__ is {scene.hold(code)} and {source}.__globals__ is {scene.hold(function.__globals__)}"
    )
    hooked = rewritten_code(code, function.__globals__)
    _refuse_effects(code, set(code.co_freevars), hooked is not None)
    cells = {HOOKS: types.CellType(importlib.import_module("jitcore.frontend.flow"))}
    for number, (name, cell) in enumerate(zip(code.co_freevars, function.__closure__ or (), strict=True)):
        filled = cell != types.CellType()
        path = f"{source}.__closure__[{number}].cell_contents"
        cells[name] = types.CellType(scene.adopt(cell.cell_contents, path)) if filled else types.CellType()
    code = hooked or code
    defaults = function.__defaults__ and scene.adopt(function.__defaults__, f"{source}.__defaults__")
    closure = tuple(cells[name] for name in code.co_freevars)
    copy = types.FunctionType(code, Globals(function.__globals__), function.__name__, defaults, closure)
    copy.__kwdefaults__ = function.__kwdefaults__ and scene.adopt(
        function.__kwdefaults__, f"{source}.__kwdefaults__"
    )
    return copy


@functools.lru_cache(maxsize=256)
def _instructions(code: types.CodeType) -> tuple[tuple[str, Any], ...]:
    return tuple((item.opname, item.argval) for item in dis.get_instructions(code))


def _refuse_effects(code: types.CodeType, outer: set[str], is_hooked: bool) -> None:
    """Refuses code that changes the outside, or reaches it, in ways that no hook would notice."""
    for name, argument in _instructions(code):
        if name in ("STORE_GLOBAL", "DELETE_GLOBAL") or (
            name in ("STORE_DEREF", "DELETE_DEREF") and argument in outer
        ):
            raise UnsupportedError(
                f"{code.co_name} assigns to {argument}, which is outside the compiled function"
            )
        if name == "LOAD_BUILD_CLASS" or (not is_hooked and name in ("IMPORT_NAME", "CHECK_EXC_MATCH")):
            raise UnsupportedError(
                f"{code.co_name} defines a class, or imports or catches without its source at hand"
            )
        if isinstance(argument, types.CodeType):
            _refuse_effects(argument, outer & set(argument.co_freevars), is_hooked)
