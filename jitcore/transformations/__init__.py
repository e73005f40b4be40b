"""`grad`, `value_and_grad`, `jvp`, `vjp` and `vmap`: they trace a function, and transform its graph."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.api import Jitted
from jitcore.compiler import Compiler
from jitcore.errors import UnsupportedError, error_like
from jitcore.frontend.objects import world
from jitcore.frontend.packages import package_of
from jitcore.frontend.text import map_members
from jitcore.tracing.builder import is_tracing
from jitcore.tracing.operator import Operator, op
from jitcore.transformations import calls
from jitcore.transformations.bodies import Function


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that returns a real number, with respect to the arguments at `argnums`.

    It has the structure, shapes and types of those arguments. With `has_aux`, `function` returns a pair whose
    second member is not differentiated, and the result is `(gradient, aux)`.
    """
    return _transformed(calls.grad, function, argnums, has_aux)


def value_and_grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)`."""
    return _transformed(calls.value_and_grad, function, argnums, has_aux)


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`function` of each slice along `in_axes` of its arguments, with results stacked along `out_axes`.

    Each is an axis, or containers of axes that match the outer containers of the arguments or results. An
    argument whose axis is None is passed whole, as keywords are.
    """
    return _transformed(calls.vmap, function, in_axes, out_axes)


def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`function(*primals)`, and its derivative in the direction of `tangents`."""
    result: tuple[Any, Any] = _transformed(calls.jvp, function)(primals, tangents)
    return result


def vjp(function: Function, *primals: Any) -> tuple[Any, Function]:
    """`function(*primals)`, and a function from a cotangent of that to the cotangents of `primals`.

    Outside `jit`, that function runs `function` again on a copy of `primals`.
    """
    if is_tracing():
        return calls.vjp(function, primals)
    result = _transformed(calls.repeatable_result, function)(*primals)
    kept = map_members(lambda item: item.copy() if isinstance(item, np.ndarray) else item, primals)
    return result, functools.partial(_transformed(calls.pulled_back, function), kept)


@op
def stop_gradient(x: Any) -> Any:
    """`x`, as a constant to derivatives."""
    return x


stop_gradient.derivative(lambda cotangent, result, x: None)


# Inside and outside a trace


class _Transformed:
    """The source of a compiled transformation: calling it while tracing applies `transform`."""

    def __init__(self, transform: Function, function: Function, options: tuple[Any, ...]) -> None:
        self.transform, self.function, self.options = transform, function, options
        name = getattr(function, "__name__", "function")
        self.__name__, self.__doc__ = (
            f"{transform.__name__}_{name}",
            f"`jitcore.{transform.__name__}` of `{name}`.",
        )
        if transform in (calls.grad, calls.value_and_grad, calls.vmap):
            with contextlib.suppress(ValueError):  # some builtins have none
                self.__signature__ = inspect.Signature([*inspect.signature(function).parameters.values()])

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not is_tracing():
            # `jit` has fallen back on NumPy, which has no derivatives. Tracing again raises the reason.
            Jitted(self, Compiler(), strict=True).trace(*arguments, **keywords)
            raise UnsupportedError(f"{self.__name__} cannot be compiled for these arguments")
        function = world().adopt(self.function, world().hold(self.function))
        return self.transform(function, *self.options, arguments, keywords)


@functools.lru_cache(maxsize=64)
def _compiled(transform: Function, function: Function, options: _Options) -> Function:
    return Jitted(_Transformed(transform, function, options.items), Compiler(), strict=False)


class _Options:
    """Axes and positions in any containers, as a key."""

    def __init__(self, items: tuple[Any, ...]) -> None:
        self.items = map_members(lambda item: item, items)

    def __hash__(self) -> int:
        return hash(repr(self.items))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Options) and repr(self.items) == repr(other.items)


def _transformed(transform: Function, function: Function, *options: Any) -> Function:
    if not callable(function):
        name = transform.__name__
        raise error_like(TypeError, f"{name} takes a function, not {type(function).__name__}")
    if is_tracing():
        return lambda *arguments, **keywords: transform(function, *options, arguments, keywords)
    # `grad(f)(x)` in a Python loop finds the code that the first round compiled.
    make = _compiled.__wrapped__ if type(function).__hash__ is None else _compiled
    return make(transform, function, _Options(options))


def _traced_backward(operator: Operator) -> Function | None:
    if package_of(operator.definition) == "jitcore":
        return operator.backward
    backward: Function | None = world().adopt(operator.backward, f"{world().hold(operator)}.backward")
    return backward


Operator.traced_backward = staticmethod(_traced_backward)
