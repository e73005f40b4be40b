"""One call of each transformation, on traced arguments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from jitcore.errors import error_like
from jitcore.frontend.text import members_of
from jitcore.ir import scalar
from jitcore.ir.graph import Region, Value
from jitcore.ops.shapes import moveaxis, normalize_axis
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.transformations.bodies import Body, Differentiated, Function, direction, is_data, paired, rebuilt
from jitcore.transforms import emission
from jitcore.transforms.autodiff.forward import push_forward
from jitcore.transforms.autodiff.reverse import pull_back
from jitcore.transforms.batching import batch
from jitcore.transforms.fragments import (
    Cloner,
    free_values,
    inline,
    is_effect,
    nodes_in,
    symbols_bound,
    tidied,
)


def value_and_grad(
    function: Function, argnums: Any, has_aux: bool, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Any, Any]:
    numbers = [*map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums])]
    if not all(-len(arguments) <= number < len(arguments) for number in numbers):
        raise error_like(
            TypeError, f"argnums is {argnums}, but there are {len(arguments)} positional arguments"
        )
    numbers = [number % len(arguments) for number in numbers]
    if len(set(numbers)) < len(numbers):
        raise error_like(ValueError, f"argnums is {argnums}, which repeats an argument")
    body = Differentiated(function, arguments, keywords, numbers)
    if has_aux and not (isinstance(body.returned, tuple | list) and len(body.returned) == 2):
        raise error_like(TypeError, "with has_aux, the function must return a pair")
    region = body.region
    if not is_data(body.returned[0] if has_aux else body.returned):
        raise error_like(
            TypeError, "a gradient needs a function that returns one real number; see has_aux and vjp"
        )
    if (loss := region.results[0]).shape or not loss.dtype.is_float:
        found = f"{loss.dtype} of shape {primitives.shape_text(loss.shape)}"
        raise error_like(TypeError, f"a gradient needs a function that returns one real number, not {found}")
    with emission.recording() as backward:
        cotangents = pull_back(region, body.parameters, [(loss, emission.filled(loss.dtype, (), 1))])
    values = body.emit(region.nodes + backward, region.results + cotangents, body.arguments)
    gradients = dict(zip(sorted(numbers), body.like_arguments(values[len(region.results) :]), strict=True))
    chosen = tuple(gradients[number] for number in numbers)
    return body.like_returned(values), chosen if isinstance(argnums, Sequence) else chosen[0]


def grad(function: Function, argnums: Any, has_aux: bool, *call: Any) -> Any:
    value, gradient = value_and_grad(function, argnums, has_aux, *call)
    return (gradient, value[1]) if has_aux else gradient


def jvp(function: Function, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, Any]:
    primals, tangents = arguments
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise error_like(
            TypeError, "primals and tangents must be tuples or lists, with a member for each argument"
        )
    pairs = zip(members_of(primals), paired(primals, tangents, "primals and tangents"), strict=True)
    given = [tangent for primal, tangent in pairs if primal is not None]
    body = Differentiated(function, primals, keywords, range(len(primals)))
    blanks, results = {value: value.like() for value in body.parameters}, body.region.results
    directions = {
        blank: direction(item, blank, "tangent") for blank, item in zip(blanks.values(), given, strict=True)
    }
    with emission.recording() as nodes:
        inexact = [*filter(emission.is_inexact, results)]
        changes = iter(push_forward(body.region, blanks, inexact))
        outputs = [next(changes) if v in inexact else emission.filled(v.dtype, v.shape) for v in results]
    values = body.emit(nodes, results + outputs, body.arguments | directions)
    return body.like_returned(values), body.like_returned(values[len(results) :])


def vjp(function: Function, primals: Sequence[Any]) -> tuple[Any, Function]:
    body = Differentiated(function, primals, {}, range(len(primals)))
    region = body.region
    seeds = [(value, value.like()) for value in region.results if emission.is_inexact(value)]
    with emission.recording() as nodes:
        cotangents = pull_back(region, body.parameters, seeds)
    backward = tidied(Region([seed for _, seed in seeds], nodes, cotangents))
    # The pullback gets its own copy of all that it reads, so that nothing written in between can matter.
    needed, symbols = free_values(backward), symbols_bound(region.nodes)
    with emission.recording() as nodes:
        numbers = [emission.tabulated((), lambda var=var: var) for var in symbols]
    values = body.emit(region.nodes + nodes, region.results + numbers + needed, body.arguments)
    count = len(region.results)

    def pullback(cotangent: Any) -> Any:
        cloner = Cloner({}, {})
        for var, number in zip(symbols, values[count:], strict=False):
            emission.bind(cloner.symbol(var), number)
        pairs = zip(
            members_of(body.returned), paired(body.returned, cotangent, "result and cotangent"), strict=True
        )
        given = [item for result, item in pairs if is_data(result)]
        given = [
            item for item, value in zip(given, region.results, strict=True) if emission.is_inexact(value)
        ]
        blanks = [*map(cloner.blank, [*backward.parameters, *needed])]
        arguments = [*map(functools.partial(direction, role="cotangent"), given, blanks)]
        kept = zip(values[count + len(symbols) :], blanks[len(given) :], strict=True)
        arguments += [emission.resized(value, blank.shape) for value, blank in kept]
        clone = cloner.region(Region([], backward.nodes, backward.results))
        return body.like_arguments(inline(Region(blanks, clone.nodes, clone.results), arguments))

    return body.like_returned(values), pullback


def repeatable_result(function: Function, primals: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    body = Differentiated(function, primals, keywords, range(len(primals)))
    for node in filter(is_effect, nodes_in(body.region.nodes)):
        message = "outside jit, vjp runs its function twice, which would repeat this; call vjp inside jit"
        raise error_like(ValueError, node.position.describe(message))
    return body.like_returned(body.emit(body.region.nodes, body.region.results, body.arguments))


def pulled_back(function: Function, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    return vjp(function, arguments[0])[1](*arguments[1:], **keywords)


def vmap(
    function: Function, in_axes: Any, out_axes: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    stacks: list[Array | None] = []
    for item, axis in zip(
        members_of(arguments), paired(arguments, in_axes, "in_axes and the arguments"), strict=True
    ):
        if axis is not None and item is not None and not (isinstance(item, Array) and item.ndim):
            raise error_like(
                ValueError, "vmap can only map over arrays with an axis; give others an axis of None"
            )
        stacks.append(
            None if axis is None or item is None else moveaxis(item, normalize_axis(axis, item.ndim), 0)
        )
    mapped = [stack for stack in stacks if stack is not None]
    if not mapped:
        raise error_like(ValueError, "vmap needs an argument to map over")
    extent = mapped[0].extents[0]
    for stack in mapped:
        sizes = extent, stack.extents[0]
        primitives.check(
            scalar.equal(*sizes), ValueError, "vmap got axes of different sizes: {} and {}", *sizes
        )
    inputs = [
        None
        if stack is None
        else (
            Value(stack.element_type, stack.extents[1:]),
            Kind.ARRAY if stack.ndim > 1 else Kind.NUMPY_SCALAR,
        )
        for stack in stacks
    ]
    body = Body(function, arguments, keywords, inputs)
    values = [stack.viewed((extent, *stack.extents[1:]), lambda *at: at).read() for stack in mapped]
    blanks = [value.like() for value in values]
    with emission.recording() as nodes:
        results = batch(body.region, dict(zip(body.parameters, blanks, strict=True)), extent)
    outputs = map(Array.holding, body.emit(nodes, results, dict(zip(blanks, values, strict=True))))
    pairs = zip(
        members_of(body.returned), paired(body.returned, out_axes, "out_axes and the result"), strict=True
    )
    axes = [axis for item, axis in pairs if is_data(item)]
    if any(axis is None for axis in axes):
        raise error_like(ValueError, "out_axes needs an axis for every result")
    return rebuilt(
        body.returned, (moveaxis(array, 0, axis) for array, axis in zip(outputs, axes, strict=True)), is_data
    )
