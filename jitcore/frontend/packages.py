"""Tells the user's code from library code, and library functions with side effects from those without."""

from __future__ import annotations

import inspect
import sys
import types
from typing import Any

import numpy as np

from jitcore.tracing.operator import Operator

# Their functions and classes are known by identity, and are not looked into.
STABLE_PACKAGES = frozenset({
    "builtins", "cmath", "collections", "copy", "dataclasses", "functools", "itertools", "jitcore", "math",
    "numpy", "operator", "scipy", "typing",
})  # fmt: skip
INDEX_OBJECTS = tuple(type(item) for item in (np.mgrid, np.ogrid, np.r_, np.c_, np.s_))
# These ship with the compiler, but stand for a user's code and are traced like it.
_USER_PROGRAMS = ("jitcore.demo", "jitcore.testing.programs")

_PURE_BUILTINS = frozenset({
    "abs", "all", "any", "bin", "chr", "divmod", "format", "hex", "iter", "len", "max", "min", "oct", "ord",
    "pow", "repr", "round", "sorted", "sum",
})  # fmt: skip
# The functions of the other stable packages are pure, but for these modules and names.
_IMPURE_MODULES = (
    "jitcore", "numpy.lib._npyio_impl", "numpy.random", "numpy.testing", "scipy.cluster", "scipy.datasets",
    "scipy.io", "scipy.optimize", "scipy.sparse", "scipy.stats",
)  # fmt: skip
_IMPURE_NAMES = frozenset({
    "cache", "datetime64", "delitem", "fromfile", "fromregex", "genfromtxt", "get_printoptions", "geterr",
    "info", "load", "loadtxt", "lru_cache", "memmap", "methodcaller", "open_memmap", "printoptions", "save",
    "savetxt", "savez", "savez_compressed", "set_printoptions", "seterr", "seterrcall", "show_config",
    "show_runtime", "singledispatch",
})  # fmt: skip


def module_of(item: Any) -> str:
    """The name of the module that defines a module, class or function."""
    owner = getattr(item, "__self__", None)
    if isinstance(item, np.ufunc) or isinstance(owner, np.ufunc):
        return "numpy"
    if isinstance(item, types.ModuleType):
        return item.__name__
    if isinstance(item, types.FunctionType):
        name = item.__globals__.get("__name__")  # `functools.wraps` forges `__module__`
    elif isinstance(item, types.MethodType):
        return module_of(item.__func__)
    else:
        name = getattr(getattr(item, "__objclass__", item), "__module__", None)
        if name is None and isinstance(item, types.BuiltinMethodType) and isinstance(owner, type):
            name = owner.__module__
    return name if isinstance(name, str) else ""


def package_of(item: Any) -> str:
    module = module_of(item)
    package = module if module in _USER_PROGRAMS else module.partition(".")[0]
    return package.removeprefix("_") if package in sys.stdlib_module_names else package


def is_stable(item: Any) -> bool:
    """Whether `item` is a module, class or function of a stable package, with no state of its own."""
    kinds = (types.ModuleType, type, np.ufunc, type(np.sum), Operator)
    if not (isinstance(item, kinds) or inspect.isroutine(item) or inspect.isdatadescriptor(item)):
        return False
    owner = getattr(item, "__self__", None)
    is_unbound = owner is None or isinstance(owner, kinds)
    return package_of(item) in STABLE_PACKAGES and is_unbound and not _wraps_user_code(item)


def _wraps_user_code(item: Any) -> bool:
    """As what `functools.singledispatch`, `np.errstate` and `np.frompyfunc` make of a function does."""
    if isinstance(item, np.ufunc):
        return item.ntypes == 1 and "O" in item.types[0]
    is_foreign = isinstance(item, types.FunctionType) and package_of(item) != "jitcore"
    return is_foreign and package_of(inspect.unwrap(item)) not in STABLE_PACKAGES


def is_library(item: Any) -> bool:
    package = package_of(item)
    if package not in sys.stdlib_module_names:
        return package in STABLE_PACKAGES
    # A user's module may be named like one of Python's own, such as `statistics` or `signal`.
    path = getattr(sys.modules.get(module_of(item)), "__file__", None)
    return package in STABLE_PACKAGES or path is None or path.startswith(sys.base_prefix)


def is_pure(function: Any) -> bool:
    """Whether a call can be evaluated once while tracing, and stand for every later one."""
    if not is_stable(function):
        return False
    name = getattr(function, "__name__", "")
    if package_of(function) == "builtins":
        return (
            name in _PURE_BUILTINS or name == "fromkeys" or (isinstance(function, type) and name != "super")
        )
    return not (module_of(function).startswith(_IMPURE_MODULES) or name in _IMPURE_NAMES)
