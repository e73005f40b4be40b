"""Joining arrays along an axis, and splitting them again."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.layout import Order, common_order, in_order
from jitcore.ops.library import implements
from jitcore.ops.shapes import (
    atleast_3d,
    insert_axes,
    is_sequence,
    moveaxis,
    normalize_axis,
    ravel,
    replaced,
    same_shape,
    section,
    subscripted,
    transpose,
    with_rank,
)
from jitcore.ops.ufunc import as_type, require_cast, result_type, store_result
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import as_array

# Selecting among the pieces fuses with what makes and uses them, but every element pays for every piece.
_MOST_SELECTED_PIECES = 4


def joined(pieces: Sequence[Array], axis: int, order: Order = None) -> Array:
    """A new array of `pieces` end to end. They have one type, and equal extents on the other axes."""
    ends = index.plain_all(itertools.accumulate(piece.extents[axis] for piece in pieces))
    shape = replaced(pieces[0].extents, axis, ends[-1])
    spans = [span for span in zip(pieces, (0, *ends), ends, strict=False) if span[1] != span[2]]
    if not 0 < len(spans) <= _MOST_SELECTED_PIECES:
        result = primitives.empty(shape, pieces[0].element_type, order)
        for piece, start, end in spans:
            target = section(result, axis, start, end - start)
            target.assign(piece.viewed(target.extents, lambda *at: at))
        return result

    def placed(piece: Array, start: Index, end: Index) -> Array:
        if (known := piece.known) is not None:
            return primitives.iota(shape, lambda *_: known)
        return primitives.reindex(
            piece,
            shape,
            lambda *at: replaced(at, axis, at[axis] - start),
            lambda *at: (at[axis] >= start) & (at[axis] < end),
        )

    def before(end: Index) -> Array:
        return primitives.iota(shape, lambda *at: at[axis] < end)

    result = placed(*spans[-1])
    for piece, start, end in reversed(spans[:-1]):
        result = primitives.elementwise(scalar.select, before(end), placed(piece, start, end), result)
    return in_order(result, order)


def _members(arrays: Any) -> list[Any]:
    if not is_sequence(arrays):
        raise error_like(
            TypeError, 'arrays to join must be passed as a "sequence" type such as list or tuple'
        )
    if len(arrays) == 0:
        raise error_like(ValueError, "need at least one array to join")
    return list(arrays)


def _arrays(arrays: Any) -> list[Array]:
    return [as_array(item) for item in _members(arrays)]


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    if out is not None and dtype is not None:
        raise error_like(TypeError, "concatenate() only takes `out` or `dtype` as an argument")
    pieces = _arrays(arrays)
    dtype = dtype if out is None else out.dtype
    element_type = result_type(*pieces) if dtype is None else dtype_of(dtype)
    for piece in pieces:
        if piece.kind is not Kind.PYTHON_SCALAR:
            require_cast(piece.dtype, element_type.numpy, casting)
    if axis is None:
        pieces, axis = [ravel(piece if piece.ndim else as_type(piece, element_type)) for piece in pieces], 0
    if not pieces[0].ndim:
        raise error_like(ValueError, "zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis(axis, pieces[0].ndim)
    if any(piece.ndim != pieces[0].ndim for piece in pieces):
        raise error_like(ValueError, "all the input arrays must have same number of dimensions")
    primitives.check(
        same_shape(*[replaced(piece.extents, axis, 0) for piece in pieces]),
        ValueError,
        "all the input array dimensions except for the concatenation axis must match exactly, but the shapes "
        f"are {primitives.shape_text(*(piece.extents for piece in pieces))}",
    )
    result = joined(
        [primitives.converted(piece, element_type) for piece in pieces], axis, common_order(pieces)
    )
    if out is not None:
        primitives.check(
            same_shape(result.extents, out.extents), ValueError, "Output array is the wrong shape"
        )
    return store_result(result, out)


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    pieces = _arrays(arrays)
    alike = same_shape(*[piece.extents for piece in pieces])
    primitives.check(alike, ValueError, "all input arrays must have the same shape")
    axis = normalize_axis(axis, pieces[0].ndim + 1)
    return concatenate(
        [insert_axes(piece, [axis]) for piece in pieces], axis, out, dtype=dtype, casting=casting
    )


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    return concatenate([with_rank(piece, 2) for piece in _arrays(tup)], dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    pieces = [with_rank(piece, 1) for piece in _arrays(tup)]
    return concatenate(pieces, int(pieces[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate([atleast_3d(piece) for piece in _arrays(tup)], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    pieces = [piece if piece.ndim > 1 else transpose(with_rank(piece, 2)) for piece in _arrays(tup)]
    return concatenate(pieces, 1)


@implements(np.block)
def block(arrays: Any) -> Array:
    def leaves(item: Any, depth: int) -> list[tuple[int, int]]:
        """The depth and rank of each block."""
        if isinstance(item, tuple):
            raise error_like(TypeError, "Only lists can be used to arrange blocks, not tuples")
        if not isinstance(item, list):
            return [(depth, getattr(item, "ndim", 0))]
        return [leaf for member in _members(item) for leaf in leaves(member, depth + 1)]

    depths, ranks = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise error_like(ValueError, "List depths are mismatched")

    def assembled(item: Any, levels: int) -> Array:
        if levels:
            return concatenate([assembled(member, levels - 1) for member in item], -levels)
        return with_rank(as_array(item), max(depths[0], *ranks))

    return assembled(arrays, depths[0]) if depths[0] else as_array(arrays).copied(Kind.ARRAY)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Array:
    return concatenate([ravel(arr), ravel(values)]) if axis is None else concatenate([arr, values], axis)


# Splitting


@implements(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Array, ...]:
    array = as_array(x)
    if not array.ndim:
        raise error_like(ValueError, "Input array must be at least 1-d.")
    return tuple(moveaxis(array, axis, 0))


def _section_count(sections: Any) -> int:
    count = operator.index(sections)
    if count <= 0:
        raise error_like(ValueError, "number sections must be larger than 0.")
    return count


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    array = as_array(ary)
    axis = normalize_axis(axis, array.ndim)
    if is_sequence(indices_or_sections):
        cuts = itertools.pairwise([None, *indices_or_sections, None])
        return [subscripted(array, axis, slice(*cut)) for cut in cuts]
    count = _section_count(indices_or_sections)
    each, extra = array.extents[axis] // count, array.extents[axis] % count
    starts = [each * number + index.minimum(extra, number) for number in range(count)]
    return [
        section(array, axis, start, each + scalar.select(number < extra, 1, 0))
        for number, start in enumerate(starts)
    ]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    array = as_array(ary)
    if is_sequence(indices_or_sections):
        return array_split(array, indices_or_sections, axis)
    axis = normalize_axis(axis, array.ndim)
    if operator.index(indices_or_sections) == 0:
        raise error_like(ZeroDivisionError, "integer modulo by zero")
    extent, count = array.extents[axis], _section_count(indices_or_sections)
    primitives.check(
        scalar.equal(extent % count, 0), ValueError, "array split does not result in an equal division"
    )
    return [section(array, axis, extent // count * number, extent // count) for number in range(count)]


def _of_rank(item: Any, rank: int, function: str) -> Array:
    array = as_array(item)
    if array.ndim < rank:
        raise error_like(ValueError, f"{function} only works on arrays of {rank} or more dimensions")
    return array


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    array = _of_rank(ary, 1, "hsplit")
    return split(array, indices_or_sections, int(array.ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return split(_of_rank(ary, 2, "vsplit"), indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return split(_of_rank(ary, 3, "dsplit"), indices_or_sections, 2)
