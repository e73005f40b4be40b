"""How traced code sees everything outside itself.

Every argument, global, closure cell and attribute passes through `World.adopt`, which records a guard on
what it looked at. Arrays and changing numbers become inputs, containers are copied, and other objects are
wrapped so that reads of their attributes come back here. So a trace cannot depend on what no guard covers.
"""

from __future__ import annotations

import contextvars
import enum
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend.classes import is_computed, require_plain_setter, require_self_contained, traced_class
from jitcore.frontend.guards import Guards
from jitcore.frontend.inputs import Inputs
from jitcore.frontend.list_plans import ListPlans
from jitcore.frontend.packages import INDEX_OBJECTS, STABLE_PACKAGES, is_stable, package_of
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import Scope, current
from jitcore.tracing.merging import is_number

Result = TypeVar("Result")

MAX_CONTAINER_LENGTH = 2000
_VALUES = (str, bytes, range, np.dtype, frozenset)
_SINGLETONS = (type(None), type(Ellipsis), enum.Enum)

_world: contextvars.ContextVar[World] = contextvars.ContextVar("jitcore_world")


def world() -> World:
    return _world.get()


class World:
    """What one trace has taken from outside. With `freezes`, captured arrays become constants.

    `call` says what calling an `Outside` means.
    """

    def __init__(
        self,
        guards: Guards,
        inputs: Inputs,
        call: Callable[..., Any],
        device_type: type,
        freezes: bool,
        lists: ListPlans,
    ) -> None:
        self.guards, self.inputs, self.call, self.lists = guards, inputs, call, lists
        self.guard, self.hold = guards.add, guards.hold
        self.copies: dict[int, tuple[Any, Any, str]] = {}  # containers: the copy, a copy of that, the source
        # The one scope in which each local container may change; None once it may not change at all.
        self.scopes: dict[int, tuple[object, Scope | None]] = {}
        # The sources of outside containers that regions pass on. For what comes out of one, the number of
        # the source that it is at run time, counted from one; zero stands for a local container.
        self.containers: list[str] = []
        self.origins: dict[int, tuple[object, Array | int]] = {}
        self.carrying: dict[Scope, set[tuple[int, str]]] = {}  # the fields, by owner, that a region passes on
        self.has_hidden_effects = False  # inside a Numba function that is called
        self._adopted: dict[str, Any] = {}
        self._device_type, self.freezes = device_type, freezes

    def run(self, function: Callable[[], Result]) -> Result:
        token = _world.set(self)
        try:
            result = function()
            for check in self.lists.checks:
                check()
        finally:
            _world.reset(token)
        for working, original, _ in self.copies.values():
            if _members(working) != _members(original):
                raise UnsupportedError(f"a {type(working).__name__} from outside the function is changed")
        return result

    def adopt(self, item: Any, source: str, is_argument: bool = False) -> Any:
        """What traced code sees in place of `item`, which the expression `source` fetches."""
        if source not in self._adopted:
            with current().outermost():
                self._adopted[source] = self._adopt(item, source, is_argument)
        return self._adopted[source]

    def _adopt(self, item: Any, source: str, is_argument: bool) -> Any:
        kind = type(item)
        if kind is np.ndarray and self.freezes and not is_argument:
            return primitives.as_array(item)
        if is_number(item) and not isinstance(item, Array):
            return self.inputs.number(item, source, is_argument)
        if kind in (np.ndarray, np.memmap) or isinstance(item, self._device_type):
            return self.inputs.array(item, source)
        if isinstance(item, _SINGLETONS) or (
            isinstance(item, type) and issubclass(item, BaseException | enum.Enum)
        ):
            self.guards.same(source, item)
            require_self_contained(item if isinstance(item, type) else kind)
            return item
        if _is_permanent(item):
            self.guards.same(source, item)
            return self.stable(item)
        self.guards.typed(source, kind)
        if isinstance(item, _VALUES):
            self.guard(f"{source} == {self.hold(item)}")
            if kind in (range, frozenset):  # equal ones may differ, in their bounds or their members' types
                self.guard(f"{source} is {self.hold(item)} or repr({source}) == {self.hold(repr(item))}")
            return item
        if isinstance(item, np.ndarray | np.generic | Array | Iterator):
            raise UnsupportedError(f"a {kind.__name__} cannot be compiled")
        if kind is slice:
            parts = ("start", "stop", "step")
            return slice(*(self.adopt(getattr(item, p), f"{source}.{p}", is_argument) for p in parts))
        if kind in (tuple, list, dict) or (isinstance(item, tuple) and hasattr(item, "_fields")):
            return self._container(item, source, is_argument)
        return Outside(item, source)

    def origin_of(self, container: Any) -> Array | int:
        source = container.__origin__.source if isinstance(container, Outside) else None
        if id(container) in self.copies:
            source = self.copies[id(container)][2]
        if source is None:
            return self.origins.get(id(container), (container, 0))[1]
        if source not in self.containers:
            self.containers.append(source)
        return self.containers.index(source) + 1

    def stable(self, item: Any) -> Any:
        """What traced code sees in place of a module, class or function that needs no further guard."""
        if isinstance(item, np.ndarray):
            return primitives.as_array(item)
        if isinstance(item, type):
            is_plain = package_of(item) in STABLE_PACKAGES or issubclass(item, BaseException | enum.Enum)
        else:
            is_plain = package_of(type(item)) in STABLE_PACKAGES and not (
                callable(item) or isinstance(item, (types.ModuleType, *INDEX_OBJECTS))
            )
        return item if is_plain else Outside(item, self.hold(item))

    def _container(self, item: Any, source: str, is_argument: bool) -> Any:
        if len(item) > MAX_CONTAINER_LENGTH:
            self.guard(f"len({source}) > {MAX_CONTAINER_LENGTH}")
            raise UnsupportedError(
                f"a {type(item).__name__} has more than {MAX_CONTAINER_LENGTH} items; use an array"
            )
        copy: Any
        if isinstance(item, dict):
            self.guard(f"tuple({source}) == {self.hold(tuple(item))}")
            if any(type(key) is not str for key in item):  # 1, 1.0 and True are equal
                self.guard(f"tuple(map(type, {source})) == {self.hold(tuple(map(type, item)))}")
            keys = {key: repr(key) if type(key) in (str, int) else self.hold(key) for key in item}
            copy = {key: self.adopt(item[key], f"{source}[{keys[key]}]", is_argument) for key in item}
        else:
            self.guard(f"len({source}) == {len(item)}")
            members = [self.adopt(member, f"{source}[{k}]", is_argument) for k, member in enumerate(item)]
            if isinstance(item, tuple):
                return tuple.__new__(tuple_class(type(item)), members)
            copy = members
        self.copies[id(copy)] = copy, copy.copy(), source
        self.scopes[id(copy)] = copy, None
        return copy


def _traced(function: Any) -> Any:
    return world().stable(function)


def tuple_class(kind: type) -> Any:
    return kind if kind is tuple else traced_class(kind, _traced)


def _is_permanent(item: Any) -> bool:
    """Whether `item` lives as long as its module, so that guards may hold on to it."""
    is_global = isinstance(item, types.FunctionType) and "<" not in item.__qualname__ and not item.__closure__
    return is_global or isinstance(item, type | types.ModuleType) or is_stable(item)


def _members(container: Any) -> list[tuple[object, int]]:
    pairs = container.items() if isinstance(container, dict) else enumerate(container)
    return [(key, id(item)) for key, item in pairs]


class Origin(NamedTuple):
    item: Any
    source: str | None


class Outside:
    """An object whose attributes are adopted as they are read, and whose methods are traced.

    An instance that traced code made itself has no source. Its attributes hold traced values, and may be set.
    """

    # Any plain name here would hide the attribute of that name.
    __slots__ = ("__origin__",)
    __origin__: Origin

    def __init__(self, item: Any, source: str | None) -> None:
        object.__setattr__(self, "__origin__", Origin(item, source))

    def __getattr__(self, name: str) -> Any:
        (item, source), scene = self.__origin__, world()
        if not name.isidentifier():
            raise AttributeError(name)
        if is_stable(item):
            member = getattr(item, name)
            if isinstance(item, types.ModuleType) and name in vars(item):  # which a test may patch
                scene.guards.same(f"{scene.hold(vars(item))}[{name!r}]", member)
            return scene.stable(member)
        if is_generator(item) and inspect.isroutine(getattr(item, name)):
            return Outside(getattr(item, name), f"{source}.{name}")
        member = inspect.getattr_static(item, name, None)
        owner = item if isinstance(item, type) else type(item)
        if is_computed(item, name):
            raise UnsupportedError(f"{owner.__name__} computes its attributes in __getattr__")
        is_own = name in getattr(item, "__dict__", ()) and not isinstance(member, property)
        if not is_own or isinstance(item, type):
            if isinstance(member, types.FunctionType | property | classmethod) or is_jitted(member):
                return bound(self, member, owner, name)
            is_slot = isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
            if hasattr(type(member), "__get__") and not (is_slot or isinstance(member, staticmethod)):
                _guard_inherited(self, name)
                raise UnsupportedError(f"{owner.__name__}.{name} cannot be traced")
            if source is None and not is_slot:
                source = scene.hold(owner)
        if source is None:
            return getattr(item, name)
        if not hasattr(item, name):
            scene.guard(f"not hasattr({source}, {name!r})")
        return scene.adopt(getattr(item, name), f"{source}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        item, source = self.__origin__
        # `self.field += 1` stores the array that it has just changed in place.
        if isinstance(value, Array) and name in fields_of(item) and getattr(self, name) is value:
            return
        if source is not None:
            raise UnsupportedError(f"the attribute {name} of an object from outside the function is set")
        require_plain_setter(item, name)
        require_assignable(self, name)
        setattr(item, name, value)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return world().call(self, arguments, keywords)

    def __eq__(self, other: object) -> Any:
        item = self.__origin__.item
        if isinstance(other, np.dtype) and isinstance(item, type):
            return other == item
        method = inspect.getattr_static(type(item), "__eq__")
        if method is vars(object)["__eq__"] or (callable(item) and not inspect.isfunction(method)):
            return identity_of(self) is identity_of(other)
        return _special("__eq__")(self, other)

    def __ne__(self, other: object) -> Any:
        is_own = inspect.isfunction(type(self.__origin__.item).__ne__)
        return (_special("__ne__") if is_own else object.__ne__)(self, other)

    def __hash__(self) -> int:
        if isinstance(type(self.__origin__.item).__hash__, types.FunctionType):
            raise UnsupportedError(f"a {type(self.__origin__.item).__name__} is used as a key")
        return hash(identity_of(self))

    def __bool__(self) -> bool:
        kind = type(self.__origin__.item)
        method = next((name for name in ("__bool__", "__len__") if hasattr(kind, name)), None)
        return method is None or bool(_special(method)(self))


def is_generator(item: Any) -> bool:
    """Whether it draws random numbers. NumPy only imports those classes for a program that asks for them."""
    return "numpy.random" in sys.modules and isinstance(item, np.random.Generator | np.random.RandomState)


def is_jitted(item: Any) -> bool:
    return "traced_function" in getattr(item, "__dict__", ())


def _guard_inherited(outside: Outside, name: str) -> None:
    item, source = outside.__origin__
    if source is not None and hasattr(item, "__dict__") and not isinstance(item, type):
        world().guard(f"{name!r} not in {source}.__dict__")


def bound(outside: Outside, member: Any, owner: type, name: str) -> Any:
    """The method or property `member`, which `owner` has under `name`, as `outside` sees it."""
    scene, item = world(), outside.__origin__.item
    path = f"{scene.hold(owner)}.{name}"
    if isinstance(member, property):
        return scene.adopt(member.fget, f"{path}.fget")(outside)
    _guard_inherited(outside, name)
    if isinstance(member, classmethod):
        kind = scene.stable(item if isinstance(item, type) else type(item))
        return functools.partial(scene.adopt(member.__func__, f"{path}.__func__"), kind)
    function = scene.adopt(member, path)
    return function if isinstance(item, type) else functools.partial(function, outside)


def _special(name: str, optional: bool = False) -> Callable[..., Any]:
    def method(self: Outside, *arguments: Any) -> Any:
        item = self.__origin__.item
        member = getattr(type(item), name, None)
        if isinstance(item, INDEX_OBJECTS) and member is not None:
            return world().stable(member)(identity_of(self), *arguments)
        if member is None and optional:
            return NotImplemented
        if not isinstance(member, types.FunctionType):
            raise UnsupportedError(f"{name} of a {type(item).__name__} cannot be traced")
        return world().adopt(member, f"{world().hold(type(item))}.{name}")(self, *arguments)

    return method


_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_UNARY = ("abs", "neg", "pos", "invert", "complex", "float", "int", "index", "str", "repr", "format")
_OF_CONTAINERS = ("len", "iter", "reversed", "getitem", "setitem", "contains")
for _name in (*_UNARY, *_OF_CONTAINERS, "lt", "le", "gt", "ge", "enter", "exit", "delattr"):
    setattr(Outside, f"__{_name}__", _special(f"__{_name}__"))
for _name in (prefix + name for prefix in ("", "r", "i") for name in _BINARY):
    setattr(Outside, f"__{_name}__", _special(f"__{_name}__", optional=True))


def unwrapped(item: Any) -> Any:
    return item.__origin__.item if isinstance(item, Outside) else item


def is_local_instance(item: Any) -> bool:
    return isinstance(item, Outside) and item.__origin__.source is None


def identity_of(item: Any) -> Any:
    """The object that `item` stands for, guarded to stay the same one."""
    if not isinstance(item, Outside):
        return item
    (item, source), scene = item.__origin__, world()
    if source is None or source in scene.guards.held:
        return item
    try:
        scene.guard(f"{source} is {scene.hold(weakref.ref(item))}()")
    except TypeError:
        scene.guards.same(source, item)
    return item


def fields_of(instance: Any) -> dict[str, Any]:
    slots = (name for kind in type(instance).__mro__ for name in vars(kind).get("__slots__", ()))
    names = (*getattr(instance, "__dict__", ()), *(name for name in slots if not name.startswith("__")))
    return {name: getattr(instance, name) for name in names if hasattr(instance, name)}


def with_fields(kind: type, fields: dict[str, Any]) -> Any:
    instance: Any = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def carried_fields(owner: Any) -> list[str]:
    """The attributes or keys of a local object that regions pass on as they do variables."""
    item, carried = unwrapped(owner), world().inputs.carried
    if not carried or not (type(item) is dict or is_local_instance(owner)):
        return []
    return [
        name for name in (item if type(item) is dict else fields_of(item)) if (type(item), name) in carried
    ]


def require_assignable(owner: Any, name: Any) -> None:
    """Like `require_changeable`, for assigning to one attribute or key."""
    scene, scopes, item = world(), current().scopes, unwrapped(owner)
    _, scope = scene.scopes.get(id(owner), (owner, None))
    if scope in scopes[:-1] and type(name) is str and (type(item) is dict or is_local_instance(owner)):
        regions = scopes[scopes.index(scope) + 1 :]
        if all((id(item), name) in scene.carrying.get(region, ()) for region in regions):
            return
        scene.inputs.changed_fields.add((type(item), name))
    require_changeable(owner)


def require_changeable(item: Any) -> None:
    """The body of a region runs only once while tracing, so objects from before it must not change there."""
    _, scope = world().scopes.get(id(item), (item, current().scopes[0]))
    name = type(unwrapped(item)).__name__
    if id(item) in world().copies:
        raise UnsupportedError(f"a {name} from outside the function is changed")
    if scope is None:
        raise UnsupportedError(f"a {name} is changed after a branch or loop decided which {name} it is")
    if scope is not current().scope:
        raise world().lists.refusal(
            item,
            f"a {name} changes in a loop or branch that depends on run-time values; "
            "preallocate an array instead",
        )
