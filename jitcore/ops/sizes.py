"""Operands that hold sizes or positions, which a model may compute as it runs.

Converters derive most of them from SHAPE through a few small operators. Those are followed back while
tracing, so that a size is only left to run time if it really depends on data.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Annotated

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import graph, index, scalar
from jitcore.ir.dtypes import FLOAT64
from jitcore.ir.expr import Const, Expr, Index, Var
from jitcore.ops.masking import local_values
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import current
from jitcore.tracing.primitives import MAX_EXTENT

# Marks an operand that is read with `entries`. Files hold it as int32 if it is a constant.
Sizes = Annotated[Array, "sizes"]

_Place = tuple[int, ...]
# Sizes come from short vectors, by short chains of nodes.
_MOST_ELEMENTS, _MOST_STEPS = 64, 100


def entries(operand: Array, role: str, *shape: int) -> list[Index]:
    """The numbers in an operand of `shape`, or else in a scalar or vector, in row-major order.

    They are clamped to just beyond the largest extent, so that their sums cannot overflow.
    """
    extents = [extent for extent in operand.extents if isinstance(extent, int)]
    count = math.prod(extents)
    if len(extents) < operand.ndim or (count and not operand.element_type.is_integer):
        raise error_like(TypeError, f"the {role} must be a fixed number of integers")
    if count != math.prod(shape or [count]) or operand.ndim > max(len(shape), 1):
        wanted = f"have the shape {shape}" if shape else "be a vector"
        raise error_like(ValueError, f"the {role} must {wanted}, not {operand.extents}")
    folder, value = _Folder(), operand.read()

    def entry(place: _Place) -> Index:
        try:
            number: Index = int(folder.element(value, place, _MOST_STEPS).value)
        except _UnknownError:
            number = primitives.as_index(operand[place] if place else operand)
        return index.plain(index.clamp(number, -MAX_EXTENT - 1, MAX_EXTENT + 1))

    return [entry(place) for place in np.ndindex(*extents)]


def entry(operand: Array, role: str) -> Index:
    return entries(operand, role, 1)[0]


def natural(numbers: Iterable[Index], role: str) -> list[Index]:
    """`numbers`, once they are known not to be negative."""
    checked = []
    for number in numbers:
        primitives.check(number >= 0, ValueError, f"the {role} must not be negative, but is {{}}", number)
        checked.append(index.plain(index.maximum(number, 0)))
    return checked


def require_addressable(factors: Iterable[Index]) -> None:
    """Refuses a shape with so many elements that counting them could overflow."""
    count = scalar.constant(FLOAT64, 1)
    for factor in factors:
        count = count * scalar.cast(index.maximum(factor, 1), FLOAT64)
    primitives.check(count <= float(MAX_EXTENT), ValueError, "the result would be too big")


def shape_from(operand: Array) -> list[Index]:
    extents = natural(entries(operand, "shape"), "size")
    require_addressable(extents)
    return extents


class _UnknownError(Exception):
    """An element depends on data."""


def _constant(expr: Index, variables: Sequence[Var], values: Sequence[Index]) -> Const:
    result = scalar.substitution(dict(zip(variables, values, strict=True)))(expr)
    if not isinstance(result, Const):
        raise _UnknownError
    return result


def _place(node: graph.Reindex | graph.Update, at: _Place) -> _Place:
    return tuple(_constant(coordinate, node.positions, at).value for coordinate in node.indices)


def _places(shape: Sequence[Index]) -> Iterable[_Place]:
    extents = [extent for extent in shape if isinstance(extent, int)]
    if len(extents) < len(shape) or math.prod(extents) > _MOST_ELEMENTS:
        raise _UnknownError
    return np.ndindex(*extents)


class _Folder:
    """Works out single elements of values from the nodes that made them."""

    def __init__(self) -> None:
        self.element = functools.cache(self._element)
        # A loop may yet write to what comes from outside it.
        self._settled = local_values() if len(current().scopes) > 1 else None

    def _element(self, value: graph.Value, at: _Place, steps: int) -> Const:
        is_inside = all(index.proves(n > i) and i >= 0 for i, n in zip(at, value.shape, strict=True))
        if not (steps and is_inside and (self._settled is None or value in self._settled)):
            raise _UnknownError

        def of(source: graph.Value, place: _Place = at) -> Const:
            return self.element(source, place if source.shape else (), steps - 1)

        result: Expr
        match node := value.producer:
            case graph.Constant():
                result = scalar.constant(value.dtype, node.data[at])
            case graph.Iota():
                result = _constant(node.element, node.positions, at)
            case graph.Map():
                result = _constant(node.element, node.operands, [*map(of, node.inputs)])
            case graph.Reindex():
                is_valid = _constant(node.valid, node.positions, at).value
                result = of(node.inputs[0], _place(node, at)) if is_valid else scalar.constant(value.dtype, 0)
            case graph.Gather():
                result = of(node.inputs[0], tuple(of(item).value for item in node.inputs[1:]))
            case graph.Check():
                result = of(node.inputs[1])
            case graph.Update():
                base, source = node.inputs
                hits = [place for place in _places(source.shape) if _place(node, place) == at]
                result = of(source, hits[0]) if hits else of(base)
            case graph.Reduce(inputs=[source]):
                (result,) = node.combiner.identity
                for place in _places(source.shape):
                    if tuple(i for axis, i in enumerate(place) if axis not in node.axes) == at:
                        (result,) = node.combiner([result], [of(source, place)])
            case _:
                raise _UnknownError
        return _constant(result, (), ())
