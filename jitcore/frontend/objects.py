"""How traced code sees everything outside itself.

Every argument, global, closure cell and attribute passes through `World.adopt`, which records a guard on
what it looked at. Arrays and changing numbers become inputs, containers are copied, and other objects are
wrapped so that reads of their attributes come back here. So a trace cannot depend on what no guard covers.
"""

from __future__ import annotations

import builtins
import contextvars
import enum
import functools
import inspect
import types
from collections.abc import Callable, Iterator, MutableMapping, MutableSequence, MutableSet
from typing import Any, ClassVar

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend.inputs import History, Inputs
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import Scope, current
from jitcore.tracing.merging import is_number

# Their functions and constants are taken never to be replaced, so reading them needs no guard.
STABLE_MODULES = frozenset(
    ["builtins", "cmath", "collections", "copy", "dataclasses", "functools", "itertools", "jitcore", "math"]
    + ["numpy", "operator", "_operator", "_functools", "scipy", "typing"]
)
MAX_CONTAINER_LENGTH = 2000
_VALUES = (str, bytes, range, np.dtype, frozenset)
_SINGLETONS = (type(None), type(Ellipsis), enum.Enum)

_INDEX_OBJECTS = tuple(type(item) for item in (np.mgrid, np.ogrid, np.r_, np.c_, np.s_))

_world: contextvars.ContextVar[World] = contextvars.ContextVar("jitcore_world")


def world() -> World:
    return _world.get()


def package_of(item: Any) -> str:
    """The top-level package that defines a module, class or function."""
    if isinstance(item, np.ufunc) or isinstance(getattr(item, "__self__", None), np.ufunc):
        return "numpy"
    name = item.__name__ if isinstance(item, types.ModuleType) else getattr(item, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


class World:
    """The guards and inputs of one trace. With `freezes`, captured arrays become constants."""

    def __init__(
        self, history: History, overlapping: list[dict[str, Any]], device_type: type, freezes: bool
    ) -> None:
        self.guards: dict[str, None] = {}
        self.held: dict[str, object] = {}
        self.inputs = Inputs(history, overlapping, self.guard, self.hold)
        self.copies: dict[int, tuple[Any, Any, str]] = {}  # containers: the copy, a copy of that, the source
        self.scopes: dict[int, tuple[object, Scope]] = {}  # where each local container was created
        self._adopted: dict[str, Any] = {}
        self._device_type, self._freezes = device_type, freezes

    def run(self, function: Callable[[], Any]) -> Any:
        token = _world.set(self)
        try:
            result = function()
        finally:
            _world.reset(token)
        for working, original, source in self.copies.values():
            if _members(working) != _members(original):
                raise UnsupportedError(
                    f"a {type(working).__name__} from outside the function is changed ({source})"
                )
        return result

    def guard(self, condition: str) -> None:
        self.guards[condition] = None

    def hold(self, item: object) -> str:
        """A name for `item` in guards and sources."""
        self.held[name := f"_{id(item):x}"] = item
        return name

    def adopt(self, item: Any, source: str, is_argument: bool = False) -> Any:
        """What traced code sees in place of `item`, which the expression `source` fetches."""
        if source not in self._adopted:
            with current().outermost():
                self._adopted[source] = self._adopt(item, source, is_argument)
        return self._adopted[source]

    def _adopt(self, item: Any, source: str, is_argument: bool) -> Any:
        kind = type(item)
        if kind is np.ndarray and self._freezes and not is_argument:
            return primitives.as_array(item)
        if kind in (np.ndarray, np.memmap) or isinstance(item, self._device_type):
            return self.inputs.array(item, source)
        if is_number(item):
            return self.inputs.number(item, source, is_argument)
        if isinstance(item, np.ndarray | np.generic | Array | Iterator):
            self.guard(f"type({source}) is {self.hold(kind)}")
            raise UnsupportedError(f"a {kind.__name__} cannot be compiled")
        if isinstance(item, _SINGLETONS) or (
            isinstance(item, type) and issubclass(item, BaseException | enum.Enum)
        ):
            self.guard(f"{source} is {self.hold(item)}")
            return item
        if isinstance(item, type | types.ModuleType) or (
            callable(item) and package_of(item) in STABLE_MODULES and not isinstance(item, functools.partial)
        ):
            self.guard(f"{source} is {self.hold(item)}")
            return self.stable(item)
        self.guard(f"type({source}) is {self.hold(kind)}")
        if isinstance(item, _VALUES):
            self.guard(f"{source} == {self.hold(item)}")
            return item
        if kind is slice:
            return slice(
                *(
                    self.adopt(getattr(item, name), f"{source}.{name}", is_argument)
                    for name in ("start", "stop", "step")
                )
            )
        if kind in (tuple, list, dict) or (isinstance(item, tuple) and hasattr(item, "_fields")):
            return self._container(item, source, is_argument)
        return Outside(item, source, is_argument)

    def stable(self, item: Any) -> Any:
        """What traced code sees in place of a module, class or function that needs no further guard."""
        if isinstance(item, np.ndarray):
            return primitives.as_array(item)
        is_plain = package_of(item if isinstance(item, type) else type(item)) in STABLE_MODULES
        if (
            isinstance(item, types.ModuleType)
            or (callable(item) and not isinstance(item, type))
            or not is_plain
            or isinstance(item, _INDEX_OBJECTS)
        ):
            return Outside(item, self.hold(item))
        return item

    def _container(self, item: Any, source: str, is_argument: bool) -> Any:
        if len(item) > MAX_CONTAINER_LENGTH:
            self.guard(f"len({source}) > {MAX_CONTAINER_LENGTH}")
            raise UnsupportedError(
                f"a {type(item).__name__} has more than {MAX_CONTAINER_LENGTH} items; use an array"
            )
        if isinstance(item, dict):
            self.guard(f"tuple({source}) == {self.hold(tuple(item))}")
            keys = {key: repr(key) if type(key) in (str, int) else self.hold(key) for key in item}
            copy: Any = {
                key: self.adopt(item[key], f"{source}[{text}]", is_argument) for key, text in keys.items()
            }
        else:
            self.guard(f"len({source}) == {len(item)}")
            members = [
                self.adopt(member, f"{source}[{number}]", is_argument) for number, member in enumerate(item)
            ]
            copy = type(item)(*members) if hasattr(item, "_fields") else type(item)(members)
        if not isinstance(item, tuple):
            self.copies[id(copy)] = copy, copy.copy(), source
        return copy


def _members(container: Any) -> list[tuple[object, int]]:
    return [
        (key, id(item))
        for key, item in (container.items() if isinstance(container, dict) else enumerate(container))
    ]


class Globals(dict[str, Any]):
    """A function's globals, adopted as it reads them."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        super().__init__(
            {name: namespace[name] for name in ("__name__", "__package__", "__spec__") if name in namespace}
        )
        self.namespace = namespace

    def __missing__(self, name: str) -> Any:
        if name in self.namespace:
            return world().adopt(self.namespace[name], f"{world().hold(self.namespace)}[{name!r}]")
        return world().stable(vars(builtins)[name])


class Outside:
    """An object whose attributes are adopted as they are read, and whose methods are traced.

    An instance that traced code made itself has no source. Its attributes hold traced values, and may be set.
    """

    __slots__ = ("_is_argument", "_item", "_source")
    call: ClassVar[Callable[..., Any]]  # set by `calls`, which knows what calling each kind of object means
    _item: Any
    _source: str | None
    _is_argument: bool

    def __init__(self, item: Any, source: str | None, is_argument: bool = False) -> None:
        for name, value in (("_item", item), ("_source", source), ("_is_argument", is_argument)):
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        item, source = self._item, self._source
        if not name.isidentifier():
            raise AttributeError(name)
        if (isinstance(item, types.ModuleType) or callable(item)) and package_of(item) in STABLE_MODULES:
            return world().stable(getattr(item, name))
        member = inspect.getattr_static(item, name, None)
        owner = item if isinstance(item, type) else type(item)
        if member is None and not isinstance(item, types.ModuleType) and hasattr(type(item), "__getattr__"):
            raise UnsupportedError(f"{owner.__name__} computes its attributes in __getattr__")
        if name not in getattr(item, "__dict__", ()) or isinstance(item, type):
            if isinstance(member, types.FunctionType | property | classmethod) or hasattr(
                member, "traced_function"
            ):
                return self._bound(member, owner, name)
            if (
                hasattr(type(member), "__get__")
                and not isinstance(member, types.MemberDescriptorType | staticmethod)
                and not name.startswith("__")
            ):
                raise UnsupportedError(f"{owner.__name__}.{name} cannot be traced")
            if source is None and member is not None and not isinstance(member, types.MemberDescriptorType):
                source = world().hold(owner)
        if source is None:
            return getattr(item, name)
        if not hasattr(item, name):
            world().guard(f"not hasattr({source}, {name!r})")
        return world().adopt(getattr(item, name), f"{source}.{name}")

    def _bound(self, member: Any, owner: type, name: str) -> Any:
        path = f"{world().hold(owner)}.{name}"
        if isinstance(member, property):
            return world().adopt(member.fget, f"{path}.fget")(self)
        if isinstance(member, classmethod):
            return functools.partial(
                world().adopt(member.__func__, f"{path}.__func__"), world().stable(owner)
            )
        if self._source is not None and hasattr(self._item, "__dict__") and owner is not self._item:
            world().guard(f"{name!r} not in {self._source}.__dict__")
        function = world().adopt(member, path)
        return function if owner is self._item else functools.partial(function, self)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._source is not None:
            raise UnsupportedError(f"the attribute {name} of an object from outside the function is set")
        if isinstance(inspect.getattr_static(self._item, name, None), property):
            raise UnsupportedError(f"the property {name} is set")
        setattr(self._item, name, value)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return Outside.call(self, arguments, keywords)

    def __eq__(self, other: object) -> Any:
        if type(self._item).__eq__ is object.__eq__ or callable(self._item):
            return identity_of(self) is identity_of(other)
        return self.__getattr__("__eq__")(other)

    def __hash__(self) -> int:
        return id(identity_of(self))

    def __bool__(self) -> bool:
        method = next((name for name in ("__bool__", "__len__") if hasattr(type(self._item), name)), None)
        return method is None or bool(_special(method)(self))


def _special(name: str) -> Callable[..., Any]:
    def method(self: Outside, *arguments: Any) -> Any:
        if isinstance(self._item, _INDEX_OBJECTS):
            return world().stable(getattr(type(self._item), name))(identity_of(self), *arguments)
        if not isinstance(getattr(type(self._item), name, None), types.FunctionType):
            raise UnsupportedError(f"{name} of a {type(self._item).__name__} cannot be traced")
        return self.__getattr__(name)(*arguments)

    return method


_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"]
for _name in [
    "len",
    "iter",
    "getitem",
    "setitem",
    "contains",
    "neg",
    "lt",
    "le",
    "gt",
    "ge",
    "enter",
    "exit",
    "str",
    "repr",
    "format",
    *_BINARY,
    *(f"r{name}" for name in _BINARY),
]:
    setattr(Outside, f"__{_name}__", _special(f"__{_name}__"))


def identity_of(item: Any) -> Any:
    """The object that `item` stands for, guarded to stay the same one."""
    if not isinstance(item, Outside):
        return item
    if item._source is not None and item._source != world().hold(item._item):
        world().guard(f"{item._source} is {world().hold(item._item)}")
    return item._item


# Hooks that keep Python objects from changing inside a region, whose body runs only once while tracing.


def created(item: Any) -> Any:
    world().scopes[id(item)] = item, current().scope
    return item


def changed(item: Any) -> Any:
    if isinstance(
        item, MutableSequence | MutableMapping | MutableSet | Iterator | Outside | types.SimpleNamespace
    ):
        _, scope = world().scopes.get(id(item), (item, current().scopes[0]))
        if scope is not current().scope:
            name = type(item._item if isinstance(item, Outside) else item).__name__
            raise UnsupportedError(
                f"a {name} changes in a loop or branch that depends on run-time values; preallocate an array instead"
            )
    return item


def consumed(items: Any) -> Any:
    return changed(items) if isinstance(items, Iterator) else items


def rebinds_outer_variables() -> None:
    if len(current().scopes) > 1:
        raise UnsupportedError(
            "a function with `nonlocal` is called in a loop or branch that depends on run-time values"
        )


def imported(item: Any) -> Any:
    if (
        package_of(item) not in STABLE_MODULES
        and not isinstance(item, types.ModuleType)
        and not is_number(item)
    ):
        raise UnsupportedError("`from ... import` inside a function is only followed for NumPy and the like")
    return world().stable(item)
