"""The code that a user's class runs without a call in sight: operators, properties and setters.

An instance is usually wrapped, which brings that code under the hooks. Tuples and enums have to stay what
they are, so a tuple gets a subclass that traces it, and the code of an enum must not need the hooks.
"""

from __future__ import annotations

import dis
import enum
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

from jitcore.errors import UnsupportedError
from jitcore.frontend.packages import is_library, is_stable
from jitcore.tracing.builder import is_tracing

# Names that give code an effect, or let it tell a traced value from a real one.
_NEED_HOOKS = frozenset({"input", "isinstance", "open", "print", "random", "type"})


def is_computed(item: Any, name: str) -> bool:
    if isinstance(type(item).__getattribute__, types.FunctionType):
        return True
    is_missing = inspect.getattr_static(item, name, item) is item
    return is_missing and hasattr(type(item), "__getattr__")


def require_plain_setter(item: Any, name: str, is_frozen: bool = False) -> None:
    """The `__init__` of a dataclass that `is_frozen` goes round its `__setattr__`."""
    member = inspect.getattr_static(type(item), name, None)
    is_described = hasattr(type(member), "__set__") and not isinstance(member, types.MemberDescriptorType)
    if is_described or (inspect.isfunction(type(item).__setattr__) and not is_frozen):
        raise UnsupportedError(f"{type(item).__name__} has code of its own for setting {name}")


def _implicit_members(kind: type) -> Iterator[tuple[str, Any, types.FunctionType]]:
    """The user's functions in `kind` that are not plain methods, each after its name and what holds it."""
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    for name, member in members.items():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        is_implicit = function is not member or name.startswith("__")
        if is_implicit and inspect.isfunction(function) and not is_library(function):
            yield name, member, function


def require_self_contained(kind: type) -> None:
    """Refuses an enum or tuple class if code of its own would run unseen, and look beyond its arguments."""
    if not issubclass(kind, tuple | enum.Enum):
        return
    for name, _, function in _implicit_members(kind):
        if (issubclass(kind, enum.Enum) or name == "__new__") and _looks_outside(
            function.__code__, function, kind
        ):
            raise UnsupportedError(
                f"{kind.__name__}.{name} cannot be traced, and uses more than its arguments"
            )


def _looks_outside(code: types.CodeType, function: types.FunctionType, kind: type) -> bool:
    names = {item.argval for item in dis.get_instructions(code) if item.opname.endswith("_GLOBAL")}
    used = [function.__globals__[name] for name in names & function.__globals__.keys()]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    inner = (item for item in code.co_consts if isinstance(item, types.CodeType))
    return (
        not _NEED_HOOKS.isdisjoint(code.co_names)
        or not all(is_stable(item) or any(item is base for base in kind.__mro__) for item in used)
        or any(_looks_outside(item, function, kind) for item in inner)
    )


@functools.lru_cache(maxsize=256)
def traced_class(kind: type, traced: Callable[[Any], Any]) -> Any:
    """The class that instances of the tuple class `kind` have in a trace. `traced` hooks a function."""

    def hooked(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **keywords: (traced(function) if is_tracing() else function)(
            *arguments, **keywords
        )

    require_self_contained(kind)
    members = {
        name: hooked(function) if member is function else property(hooked(function))
        for name, member, function in _implicit_members(kind)
        if member is function or isinstance(member, property)
    }
    if not members:
        return kind
    return type(kind.__name__, (kind,), {"__original__": kind, "__hash__": kind.__hash__, **members})


def original_class(item: Any) -> Any:
    return vars(type(item)).get("__original__", type(item))
