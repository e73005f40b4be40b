"""Traces the function that is transformed, and takes its arguments and results apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.frontend.calls import callee
from jitcore.frontend.mutation import created
from jitcore.frontend.text import map_members, members_of
from jitcore.ir import graph
from jitcore.ir.graph import Region, Value
from jitcore.ops.shapes import same_shape
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Scope, Storage, current
from jitcore.tracing.merging import is_constant, is_number
from jitcore.tracing.regions import leave
from jitcore.transforms.fragments import (
    free_values,
    inline,
    tidied,
)

Function = Callable[..., Any]


def rebuilt(model: Any, members: Iterator[Any], chosen: Callable[[Any], bool] = lambda item: True) -> Any:
    """Containers like `model`, with the next of `members` in place of each chosen leaf."""

    def note(item: Any) -> Any:
        for member in (
            item.values() if isinstance(item, dict) else item if isinstance(item, tuple | list) else ()
        ):
            note(member)
        return created(item)

    return note(map_members(lambda item: next(members) if chosen(item) else item, model))


def is_data(item: Any) -> bool:
    return isinstance(item, Array) or is_number(item)


class Body:
    """One traced call. Every array that it gets is a copy, so it may write to them.

    `inputs` has, for each leaf of `arguments`, None or a blank array that stands for it as a parameter.
    """

    def __init__(
        self,
        function: Function,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        inputs: Sequence[tuple[Value, Kind] | None],
    ) -> None:
        given, named = (tuple(arguments), dict(keywords)), [None] * len(members_of(dict(keywords)))
        self.parameters = [item[0] for item in inputs if item]
        with current().inside(scope := Scope()):
            leaves = [
                Array(Storage(stand_in[0]), None, stand_in[1])
                if stand_in
                else item.copied()
                if isinstance(item, Array) and item.kind is Kind.ARRAY
                else item
                for item, stand_in in zip(members_of(given), [*inputs, *named], strict=True)
            ]
            positional, keywords = rebuilt(given, iter(leaves))
            self.returned = callee(function)(*positional, **keywords)
            for item in members_of(self.returned):
                if not (is_data(item) or is_constant(item)):
                    message = (
                        "a transformed function must return arrays and numbers, in tuples, lists or dicts"
                    )
                    raise error_like(TypeError, message)
            arrays = [primitives.as_array(item) for item in members_of(self.returned) if is_data(item)]
            results, self.kinds = [array.read() for array in arrays], [array.kind for array in arrays]
        for storage in scope.written:
            writer = next(
                node for node in graph.all_nodes(scope.nodes) if scope.written[storage] in node.outputs
            )
            message = "a transformed function writes to an array from outside it; pass that as an argument"
            raise error_like(ValueError, writer.position.describe(message))
        leave([scope], [], [])
        # What is known about a captured array now may not hold in the next round of a loop around this call.
        self.region = tidied(Region(self.parameters, scope.nodes, results))
        self.captured = {value: value.like() for value in free_values(self.region)}
        graph.replace_uses(self.region, self.captured)
        self.region = tidied(self.region)

    def emit(
        self, nodes: list[graph.Node], results: list[Value], arguments: Mapping[Value, Value]
    ) -> list[Value]:
        bindings = {**arguments, **{blank: value for value, blank in self.captured.items()}}
        return inline(tidied(Region([*bindings], nodes, results)), [*bindings.values()])

    def like_returned(self, values: Sequence[Value]) -> Any:
        return rebuilt(self.returned, map(Array.holding, values, self.kinds), is_data)


class Differentiated(Body):
    """A call whose parameters are the leaves of the arguments at `chosen` positions."""

    def __init__(
        self, function: Function, arguments: Sequence[Any], keywords: Mapping[str, Any], chosen: Sequence[int]
    ) -> None:
        arrays = [
            _differentiable(item, number) if number in chosen and item is not None else None
            for number, argument in enumerate(arguments)
            for item in members_of(argument)
        ]
        self.arrays = [array for array in arrays if array is not None]
        values = [None if array is None else array.read() for array in arrays]
        inputs = [
            (v.like(), array.kind) if v and array is not None else None
            for v, array in zip(values, arrays, strict=True)
        ]
        super().__init__(function, arguments, keywords, inputs)
        self.arguments = dict(zip(self.parameters, filter(None, values), strict=True))
        self._model = tuple(argument for number, argument in enumerate(arguments) if number in chosen)

    def like_arguments(self, values: Sequence[Value]) -> Any:
        arrays = map(Array.holding, values, (array.kind for array in self.arrays))
        return rebuilt(self._model, arrays, lambda item: item is not None)


def _differentiable(item: Any, number: int) -> Array:
    if not is_data(item):
        message = (
            f"a derivative needs argument {number} to be floats, bare or in plain tuples, lists or dicts"
        )
        raise error_like(TypeError, message)
    array = primitives.as_array(item)
    if array.element_type.kind not in "fc":
        raise error_like(
            TypeError, f"argument {number} has dtype {array.dtype}, but a derivative needs floats"
        )
    return array


def paired(model: Any, given: Any, role: str) -> list[Any]:
    """What `given` has in the place of each leaf of `model`."""
    if isinstance(model, dict) and isinstance(given, dict) and model.keys() == given.keys():
        return [item for key in model for item in paired(model[key], given[key], role)]
    if isinstance(model, tuple | list) and isinstance(given, tuple | list) and len(model) == len(given):
        return [item for pair in zip(model, given, strict=True) for item in paired(*pair, role)]
    if isinstance(given, tuple | list | dict):
        raise error_like(ValueError, f"the containers of {role} do not match")
    return [given] * len(members_of(model))


def direction(item: Any, like: Value, role: str) -> Value:
    """A tangent or cotangent, as a value like the one that it belongs to."""
    if not is_data(item):
        raise error_like(TypeError, f"a {role} must be an array or a number")
    array = primitives.as_array(item)
    if not np.can_cast(array.dtype, like.dtype.numpy, "same_kind"):
        raise error_like(TypeError, f"a {role} has dtype {array.dtype}, where {like.dtype} is needed")
    shapes = primitives.shape_text(array.extents), primitives.shape_text(like.shape)
    message = "a {} has shape {}, where {} is needed".format(role, *shapes)
    primitives.check(same_shape(array.extents, like.shape), ValueError, message)
    return primitives.converted(array, like.dtype).viewed(like.shape, lambda *at: at).read()
