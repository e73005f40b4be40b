"""Calls that have no definition in the library run in Python, from inside the compiled program."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import (
    AssumptionError,
    JitcoreError,
    UnsupportedError,
    copied_error,
    error_fields,
    user_position,
)
from jitcore.frontend import predictions
from jitcore.frontend.objects import Outside, identity_of, unwrapped, world
from jitcore.frontend.packages import is_stable
from jitcore.frontend.text import Text, is_deferred, map_members, members_of, with_true_types
from jitcore.ir import graph
from jitcore.ir.dtypes import BOOL
from jitcore.ir.expr import Const
from jitcore.ops.library import display_name
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import current
from jitcore.tracing.merging import is_constant, is_number

_GENERATOR_MAKERS = ("numpy.random.default_rng", "numpy.random.mtrand.RandomState")
_SEEDERS = ("numpy.random.seed",)


class _Slot:
    """Marks what a template lacks until run time. `fetch` gets it from the callback's arrays."""

    def __init__(self, fetch: Callable[[Sequence[Any]], Any]) -> None:
        self.fetch = fetch


class Private(_Slot):
    """A function whose effects nothing outside the call can see, so that the call may be repeated."""


def has_visible_effects(nodes: Sequence[graph.Node]) -> bool:
    """Whether running `nodes` twice would show, other than in the arrays that they write."""
    calls = (node for node in graph.all_nodes(nodes) if isinstance(node, graph.Callback))
    return any(node.fallback and not (node.pure or isinstance(node.operator, Private)) for node in calls)


def _filler(template: Any) -> Callable[[Sequence[Any]], Any]:
    """From a callback's arrays to `template` with its slots filled. The template is only searched now."""
    if isinstance(template, _Slot):
        return template.fetch
    if not any(isinstance(member, _Slot) for member in members_of(template)):
        return lambda _: template
    if isinstance(template, dict):
        named = [(key, _filler(member)) for key, member in template.items()]
        return lambda values: {key: fill(values) for key, fill in named}
    fillers = [_filler(member) for member in template]
    if type(template) is list and len(fillers) == 1:
        (only,) = fillers
        return lambda values: [only(values)]
    kind = getattr(type(template), "_make", type(template))
    return lambda values: kind([fill(values) for fill in fillers])


def _template(item: Any, arrays: list[Array]) -> Any:
    """`item` with nothing of the trace left in it. Its traced values are added to `arrays`."""

    def replace(member: Any) -> Any:
        if isinstance(member, Array):
            if member.kind is not Kind.ARRAY and isinstance(known := member.known, Const):
                return member.python_type(known.value)
            number, kind = len(arrays), member.kind
            arrays.append(member)
            if kind is Kind.ARRAY:
                return _Slot(operator.itemgetter(number))
            return _Slot(lambda values: predictions.as_kind(values[number], kind))
        if isinstance(member, Text):
            function, operands = member.function, _filler(_template(member.operands, arrays))
            return _Slot(lambda values: _apply(function, *operands(values)))
        if is_number(member) or is_constant(member) or is_stable(unwrapped(member)) or type(member) is range:
            return unwrapped(member)
        raise UnsupportedError(f"a {type(unwrapped(member)).__name__} is passed to code that is not compiled")

    return map_members(replace, item)


def _apply(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    return function(*arguments, **keywords)


def _lent(item: Any) -> Any:
    """A slot for the object that `item` stands for in each call."""
    if not isinstance(item, Outside) or (source := item.__origin__.source) is None:
        return _template(item, [])
    guards = world().guards
    if source in guards.held:
        return unwrapped(item)
    loan, number = guards.loan, guards.lend(source)
    return _Slot(lambda _: loan.objects[number])


def emit_call(
    function: Any,
    operands: tuple[Sequence[Any], Mapping[str, Any]],
    predict: Callable[[Callable[[Sequence[Any]], Any], list[Array]], Any],
    description: str,
    pure: bool = True,
    fallback: bool = False,
) -> Any:
    """Calls `function` on every run, with `operands`: its arguments and keywords.

    `predict(fill, arrays)` gives the result with a `Prediction` for each array or number in it.
    `fill(values)` is the operands with `values` in place of the traced `arrays`.
    """
    arrays: list[Array] = []
    positional, named = (_filler(_template(part, arrays)) for part in (list(operands[0]), dict(operands[1])))

    def fill(values: Sequence[Any]) -> Any:
        return tuple(positional(values)), named(values)

    predicted, callee = predict(fill, arrays), _filler(function)
    expected = [item for item in members_of(predicted) if item is not None]
    layouts, position = [(item.dtype.numpy, item.fixed_shape) for item in expected], user_position()

    def run(*values: Any) -> list[Any]:
        returned = callee(values)(*positional(values), **named(values))
        # A loop may come here millions of times, and nearly always for one array.
        is_usual = type(returned) is np.ndarray and len(layouts) == 1
        if is_usual and returned.dtype == layouts[0][0] and layouts[0][1] in (None, returned.shape):
            return [returned]
        results = [np.asarray(item) for item in members_of(returned) if item is not None]
        for result, (dtype, shape) in zip(results, layouts, strict=True):
            if result.dtype != dtype or shape not in (None, result.shape):
                text = f"{description} returned {result.dtype}{list(result.shape)}, unlike when it was traced"
                raise JitcoreError(position.describe(text))
        return results

    count = len(arrays)

    def run_and_compare(*values: Any) -> list[Any]:
        returned = callee(values)(*positional(values), **named(values))
        found = [np.asarray(item) for item in members_of(returned) if item is not None]
        fits = [n for item in found for n in item.shape] == [*map(int, values[count:])]
        fits = fits and [item.dtype for item in found] == [dtype for dtype, _ in layouts]
        return [*(found if fits else [0] * len(layouts)), fits]

    results = [(item.dtype, item.shape) for item in expected]
    if any(item.is_guess for item in expected):
        sizes = [primitives.from_expr(n) for item in expected for n in item.shape]
        *made, fits = primitives.callback(
            run_and_compare, arrays + sizes, [*results, (BOOL, ())], description, pure, fallback
        )
        primitives.check(fits, AssumptionError, f"{description} returns an unusual shape")
    else:
        made = primitives.callback(run, arrays, results, description, pure, fallback, (function, fill))
    outputs = iter(made)
    return map_members(lambda item: item and Array(next(outputs).storage, None, item.kind), predicted)


def can_stand_in(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether to call `function` itself if its definition refuses these arguments."""
    # A definition may only be asking for the value of a number, which the next attempt will give it.
    members = members_of((arguments, dict(keywords)))
    has_number = any(isinstance(item, Array) and item.kind is not Kind.ARRAY for item in members)
    return predictions.is_predictable(function) and not has_number


def call_outside(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if function is print:
        return _print(arguments, dict(keywords))
    original = unwrapped(function)
    name = display_name(original)
    if predictions.is_random(original):
        return _draw(_lent(function), predictions.private_twin(original), arguments, keywords)
    if name in _GENERATOR_MAKERS:
        return LocalGenerator(original, arguments, keywords)
    if name in _SEEDERS:
        return _for_effect(original, arguments, keywords, name)
    if arguments and predictions.is_of_distribution(unwrapped(arguments[0]), original):
        distribution, *arguments = identity_of(arguments[0]), *arguments[1:]
        function, name = (
            getattr(distribution, original.__name__),
            f"scipy.stats.{distribution.name}.{original.__name__}",
        )
    if not predictions.is_predictable(function):
        raise UnsupportedError(f"{name} cannot be compiled")
    if function is np.linalg.lstsq:
        return _least_squares(arguments, keywords)
    predict, is_library_call = predictions.predictor(function, name), predictions.is_library_call(function)
    # One that can raise LinAlgError has to run even if only that is asked of it.
    is_pure = "linalg" not in name
    return emit_call(function, (arguments, keywords), predict, name, is_pure, fallback=not is_library_call)


def _for_effect(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], name: str) -> None:
    emit_call(function, (arguments, keywords), lambda *_: None, name, pure=False, fallback=True)


def _draw(method: Any, twin: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    name = f"numpy.random's {twin.__name__}"
    if twin.__name__ == "shuffle":
        return _shuffle(method, arguments, keywords, name)
    predict = predictions.by_probing(twin, name)
    return emit_call(method, (arguments, keywords), predict, name, pure=False, fallback=True)


def _shuffle(method: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], name: str) -> None:
    """A callback cannot write to its arguments, so it shuffles a copy."""
    if not arguments or not isinstance(array := arguments[0], Array) or not array.ndim:
        raise UnsupportedError(f"{name} is only called for an array")

    def shuffled(values: Sequence[Any], items: Any, *rest: Any, **named: Any) -> Any:
        _filler(method)(values)(items := items.copy(), *rest, **named)
        return items

    slot = (Private if isinstance(method, Private) else _Slot)(
        lambda values: functools.partial(shuffled, values)
    )
    like = predictions.Prediction(array.element_type, array.extents, Kind.ARRAY)
    array.assign(emit_call(slot, (arguments, keywords), lambda *_: like, name, pure=False, fallback=True))


class LocalGenerator:
    """A generator that the function makes itself, which each call does anew."""

    def __init__(self, maker: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        self._twin, self._held = maker(0), (held := threading.local())

        def make(*seed: Any, **named: Any) -> None:
            held.generator = maker(*seed, **named)

        _for_effect(Private(lambda _: make), arguments, keywords, display_name(maker))

    def __getattr__(self, name: str) -> Any:
        if not predictions.is_random(twin := getattr(self._twin, name)):
            raise UnsupportedError(f"{name} of a random generator cannot be compiled")
        held = self._held
        method = Private(lambda _: getattr(held.generator, name))
        return lambda *arguments, **keywords: _draw(method, twin, arguments, keywords)

    @property
    def python_type(self) -> type:
        return type(self._twin)


def _print(arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
    file = _filler(_lent(keywords.pop("file", None)))

    def write(*items: Any, **options: Any) -> None:
        print(*items, file=file(()), **options)

    _for_effect(write, with_true_types(arguments), keywords, "print")


def _padded_least_squares(*arguments: Any, **keywords: Any) -> tuple[Any, ...]:
    solution, residuals, *rest = np.linalg.lstsq(*arguments, **keywords)
    padded = np.zeros(solution.shape[1:] or 1, residuals.dtype)
    padded[: residuals.size] = residuals
    return solution, padded, residuals.size, *rest


def _least_squares(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
    """There are only residuals if the matrix turns out to have full rank."""
    name = display_name(np.linalg.lstsq)
    predict = predictions.by_probing(_padded_least_squares, name)
    solution, padded, count, *rest = emit_call(_padded_least_squares, (arguments, keywords), predict, name)
    length = primitives.symbol(count, 0, padded.extents[0])
    return solution, padded.viewed([length], lambda position: [position]), *rest


def raising(error: Any) -> Any:
    """The hook on `raise`. An error that holds traced values is built again, and raised, at run time."""
    kind = error if isinstance(error, type) else type(error)
    if issubclass(kind, BaseException) and not issubclass(kind, Exception):  # which would end the trace
        raise UnsupportedError(f"raising {kind.__name__} cannot be compiled")
    if not isinstance(error, Exception) or len(current().scopes) == 1:
        return error
    deferred = {name: value for name, value in error_fields(error).items() if is_deferred(value)}
    position = user_position()

    def fail(**fields: Any) -> None:
        raise copied_error(error, position, **fields)

    if deferred:
        emit_call(
            fail,
            ((), with_true_types(deferred)),
            lambda *_: None,
            f"raise {kind.__name__}",
            pure=False,
        )
        for name in deferred:  # the error outlives the trace, and its values must not
            object.__setattr__(error, name, ())
    return error
