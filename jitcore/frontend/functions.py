"""Makes a copy of a user's function that can be traced: hooked code, on adopted globals and cells."""

from __future__ import annotations

import builtins
import dis
import functools
import types
from typing import Any

from jitcore.errors import UnsupportedError
from jitcore.frontend.expressions import HOOKS
from jitcore.frontend.mutation import CHANGING_METHODS
from jitcore.frontend.objects import Outside, world
from jitcore.frontend.rewrite import rewritten_code
from jitcore.tracing.builder import current
from jitcore.tracing.merging import is_constant, is_number

_REFUSED = {"LOAD_BUILD_CLASS": "defines a class", "MATCH_CLASS": "matches a class pattern"}
_NEED_HOOKS = {
    "IMPORT_NAME": "imports",
    "PUSH_EXC_INFO": "handles errors",
    "IS_OP": "uses `is`",
    "MATCH_SEQUENCE": "matches a sequence",
    "MATCH_MAPPING": "matches a mapping",
}


class Globals(dict[str, Any]):
    """A function's globals, adopted as it reads them."""

    def __init__(self, namespace: dict[str, Any], is_hooked: bool) -> None:
        names = ("__name__", "__package__", "__spec__")
        super().__init__({name: namespace[name] for name in names if name in namespace})
        self.namespace, self.is_hooked = namespace, is_hooked

    def __missing__(self, name: str) -> Any:
        scene = world()
        if name in self.namespace:
            return scene.adopt(self.namespace[name], f"{scene.hold(self.namespace)}[{name!r}]")
        scene.guard(f"{name!r} not in {scene.hold(self.namespace)}")
        item = vars(builtins)[name]
        if not self.is_hooked and item in (type, super):
            return Outside(item, scene.hold(item))  # no hook would see the call
        return scene.stable(item)


def traceable(function: types.FunctionType, source: str, hooks: object) -> types.FunctionType:
    code, scene = function.__code__, world()
    scene.guards.same(f"{source}.__code__", code)
    if source not in scene.guards.held:
        scene.guards.same(f"{source}.__globals__", function.__globals__)
    hooked = rewritten_code(code, function.__globals__)
    _refuse_effects(code, set(code.co_freevars), hooked is not None)
    cells = {HOOKS: types.CellType(hooks)}
    for number, (name, cell) in enumerate(zip(code.co_freevars, function.__closure__ or (), strict=True)):
        cells[name] = types.CellType()
        try:
            contents = cell.cell_contents
        except ValueError:
            continue
        cells[name].cell_contents = scene.adopt(contents, f"{source}.__closure__[{number}].cell_contents")
    code = hooked or code
    copy = types.FunctionType(
        code,
        Globals(function.__globals__, hooked is not None),
        function.__name__,
        _defaults(function, source),
        tuple(cells[name] for name in code.co_freevars),
    )
    if function.__kwdefaults__:
        copy.__kwdefaults__ = scene.adopt(function.__kwdefaults__, f"{source}.__kwdefaults__")
    return copy


def _defaults(function: types.FunctionType, source: str) -> Any:
    defaults, scene = function.__defaults__, world()
    if not defaults:
        return None
    if source in scene.guards.held and all(is_number(x) or x is None or type(x) is str for x in defaults):
        scene.guards.same(f"{source}.__defaults__", defaults)  # one guard covers them all
        return defaults
    return scene.adopt(defaults, f"{source}.__defaults__")


@functools.lru_cache(maxsize=256)
def _instructions(code: types.CodeType) -> tuple[tuple[str, Any], ...]:
    """The code's instructions, but for `is None` and the like, which traced values cannot confuse."""
    found: list[tuple[str, Any]] = []
    for item in dis.get_instructions(code):
        if item.opname != "IS_OP" or found[-1][0] != "LOAD_CONST" or not is_constant(found[-1][1]):
            found.append((item.opname, item.argval))
    return tuple(found)


def _refuse_effects(code: types.CodeType, outer: set[str], is_hooked: bool) -> None:
    """Refuses code that changes the outside, or reaches it, in ways that no hook would notice."""
    for name, argument in _instructions(code):
        is_outer = name in ("STORE_DEREF", "DELETE_DEREF") and argument in outer
        if is_outer or name in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            raise UnsupportedError(f"{code.co_name} assigns to {argument}, which is outside the function")
        if name in _REFUSED:
            raise UnsupportedError(f"{code.co_name} {_REFUSED[name]}")
        if not is_hooked and name in _NEED_HOOKS:
            raise UnsupportedError(f"{code.co_name} {_NEED_HOOKS[name]}, and its source is not at hand")
        if not is_hooked and len(current().scopes) > 1 and _may_change_object(name, argument):
            raise UnsupportedError(f"{code.co_name} may change an object, and its source is not at hand")
        if isinstance(argument, types.CodeType):
            _refuse_effects(argument, outer & set(argument.co_freevars), is_hooked)


def _may_change_object(name: str, argument: Any) -> bool:
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        return argument in CHANGING_METHODS - {"add", "subtract", "sort"}  # these are NumPy's as well
    return name in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
