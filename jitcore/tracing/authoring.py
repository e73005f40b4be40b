"""Arrays defined one element at a time: `compute` from indices, and `elementwise` from other elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import graph
from jitcore.ir.dtypes import INDEX, DType
from jitcore.ir.expr import Index, Var
from jitcore.ir.index import Axis
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Scope, current, is_tracing
from jitcore.tracing.lifting import Lifter, can_lift
from jitcore.tracing.merging import is_number
from jitcore.tracing.operator import Operator
from jitcore.tracing.regions import leave

_NOT_NUMBERS = "the function for one element must return a number, or a tuple of numbers"


def compute(shape: Any, function: Callable[..., Any]) -> Any:
    """The array whose element at some indices is `function(*indices)`; a tuple of arrays for tuples.

    Subscripts mean what they do in NumPy. To reduce, call NumPy's reductions on slices or on another
    `compute`: `compute((n, m), lambda i, j: compute(depth, lambda k: a[i, k] * b[k, j]).sum())`.
    Outside `jit` and operators, `function` is simply called for each element.
    """
    extents = [*map(primitives.as_index, shape if isinstance(shape, tuple | list) else [shape])]
    if not is_tracing():
        return _tabulate_eagerly(extents, function)
    for extent in extents:
        primitives.check(extent >= 0, ValueError, "negative dimensions are not allowed")
    return _tabulate(extents, lambda *at: function(*map(Array.of_index, at)), Kind.ARRAY)


class Elementwise(Operator):
    """An operator whose definition takes and returns numbers."""

    def record(
        self, definition: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        return super().record(functools.partial(_broadcast, definition), arguments, options)

    def eagerly(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
        arguments, options = self.bind(arguments, options)
        shape = np.broadcast_shapes(*map(np.shape, arguments))
        columns = [x if x is None or is_number(x) else np.broadcast_to(x, shape) for x in arguments]

        def element(*at: int) -> Any:
            return self.definition(*(x[at] if isinstance(x, np.ndarray) else x for x in columns), **options)

        return _each(lambda array: array[()], _tabulate_eagerly(shape, element))


def elementwise(definition: Callable[..., Any]) -> Elementwise:
    """Makes an operator of scalar code, with any branches and loops. It broadcasts like a ufunc."""
    return Elementwise(definition)


def _broadcast(definition: Callable[..., Any], /, *operands: Array | None, **options: Any) -> Any:
    shape = primitives.broadcast_shapes(*(item.extents for item in operands if item is not None))

    def member(item: Array | None, at: Sequence[Index]) -> Array | None:
        if item is None or item.kind is not Kind.ARRAY:
            return item
        return primitives.broadcast(item, shape).viewed((), lambda: at).copied(Kind.NUMPY_SCALAR)

    return _tabulate(shape, lambda *at: definition(*(member(item, at) for item in operands), **options), None)


def _each(function: Callable[[Any], Any], result: Any) -> Any:
    return tuple(map(function, result)) if isinstance(result, tuple) else function(result)


def _members(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _as_scalar(item: Any) -> Array:
    if not (isinstance(item, Array) or is_number(item)) or (array := primitives.as_array(item)).ndim:
        raise error_like(TypeError, _NOT_NUMBERS)
    return array


def _tabulate(shape: Sequence[Index], element: Callable[..., Any], kind: Kind | None) -> Any:
    """Whole-array nodes where there are any for what `element` does, since they fuse; or else a loop nest."""
    # An index into nothing has no bounds that could hold, but the types of the results are still wanted.
    axes = [Axis(Var("i", INDEX, 0), 0) if extent == 0 else Axis.over(extent, "i") for extent in shape]
    with current().inside(scope := Scope()):
        sample = element(*(axis.var for axis in axes))
        values: list[graph.Value] = [_as_scalar(item).read() for item in _members(sample)]
    if 0 in shape or scope.written or not can_lift(scope.nodes, axes):
        arrays = _fill(shape, element, [value.dtype for value in values])
        arrays = arrays if shape else [array.copied(kind or Kind.NUMPY_SCALAR) for array in arrays]
    else:
        leave([scope], [], [])
        lifter = Lifter(axes)
        lifter.lift(scope.nodes)
        arrays = [Array.holding(lifter.whole(value), kind) for value in values]
    return tuple(arrays) if isinstance(sample, tuple) else arrays[0]


def _fill(shape: Sequence[Index], element: Callable[..., Any], dtypes: Sequence[DType]) -> list[Array]:
    arrays = [primitives.empty(shape, dtype) for dtype in dtypes]

    def nest(*at: Index) -> control.State:
        if len(at) < len(shape):
            return control.for_loop(shape[len(at)], lambda position, _: nest(*at, position), [])
        for array, item in zip(arrays, _members(element(*at)), strict=True):
            array.viewed((), lambda: at).assign(primitives.converted(_as_scalar(item), array.element_type))
        return []

    nest()
    return arrays


def _tabulate_eagerly(shape: Sequence[Any], element: Callable[..., Any]) -> Any:
    results = [element(*at) for at in np.ndindex(*shape)]

    def gathered(column: Sequence[Any]) -> Any:
        if not all(is_number(item) or (isinstance(item, np.ndarray) and not item.ndim) for item in column):
            raise error_like(TypeError, _NOT_NUMBERS)
        # Python's numbers give way to NumPy's, as they do where two branches meet.
        kinds = {getattr(item, "dtype", type(item)): item for item in column}
        return np.array(column, np.result_type(*kinds.values() or [float])).reshape(shape)

    if results and isinstance(results[0], tuple):
        return tuple(map(gathered, zip(*results, strict=True)))
    return gathered(results)
