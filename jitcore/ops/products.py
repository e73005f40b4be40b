"""Matrix and tensor products. Each is a broadcast product and a sum, known to schedules as a contraction."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import scalar
from jitcore.ir.dtypes import BOOL, dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.folds import fold, join_complex, split_complex, widened
from jitcore.ops.layout import is_row_major, row_major_copy
from jitcore.ops.library import implements
from jitcore.ops.reductions import only_output, store_whole, total
from jitcore.ops.shapes import as_list, insert_axes, moveaxis, normalize_axis, replaced, reshape, same_shape
from jitcore.ops.ufunc import require_cast, store_result
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.operator import op
from jitcore.tracing.primitives import as_array, converted


def contract(left: Array, right: Array, axes: tuple[int, ...]) -> Array:
    """The row-major sum along `axes` of the product of two arrays of one type that broadcast together."""
    dtype = left.element_type
    if dtype.is_complex:
        # Four real products, for which there is a tuned kernel.
        (a, b), (c, d) = split_complex(left), split_complex(right)
        real = contract(a, c, axes) - contract(b, d, axes)
        return join_complex(real, contract(a, d, axes) + contract(b, c, axes))
    terms = primitives.elementwise(
        lambda x, y: x & y if dtype is BOOL else x * y, widened(left), widened(right)
    )
    kept = [axis for axis in terms.order or () if axis not in axes]
    # A reduction lays its result out like its operand. The copy is fused away.
    terms = terms if kept == sorted(kept) else row_major_copy(terms)
    return converted(fold(np.add, terms, axes), dtype)


def with_extent(array: Array, axis: int, extent: Index) -> Array:
    """`array` with the size of `axis` written as `extent`, which the caller has checked that it equals."""
    return array.viewed(replaced(array.extents, axis, extent), lambda *at: at)


@op
def matrix_product(left: Array, right: Array) -> Array:
    """`left @ right` for operands of one type whose inner extents agree."""
    right = with_extent(right, max(right.ndim - 2, 0), left.extents[-1])
    if right.ndim == 1:
        return contract(left, right, (left.ndim - 1,))
    if left.ndim > 1:
        right = insert_axes(right, [right.ndim - 2])
    left = insert_axes(left, [left.ndim])
    return contract(left, right, (max(left.ndim, right.ndim) - 2,))


class Tensor(NamedTuple):
    """An array with a label for each axis. Wherever a label occurs, it stands for the same extent."""

    array: Array
    labels: tuple[Hashable, ...]

    def arranged(self, labels: Sequence[Hashable]) -> Array:
        """The view with an axis per label: the diagonal if it is repeated, of extent one if it is absent."""
        extents = dict(zip(self.labels, self.array.extents, strict=True))
        shape = [extents.get(label, 1) for label in labels]
        return self.array.viewed(shape, lambda *at: [at[labels.index(label)] for label in self.labels])


def tensor_product(left: Tensor, right: Tensor, kept: Sequence[Hashable]) -> Array:
    """The product with an axis for each label in `kept`, summed over the others, which both tensors have."""
    summed = [label for label in dict.fromkeys(left.labels + right.labels) if label not in kept]
    if not summed:
        return as_array(left.arranged(kept) * right.arranged(kept))
    if kept and kept[-1] not in right.labels:
        left, right = right, left
    if len(summed) == 1 and len(kept) > 1 and kept[-2] not in right.labels and kept[-1] not in left.labels:
        *batch, row, column = kept
        operands = left.arranged([*batch, row, *summed]), right.arranged([*batch, *summed, column])
        return as_array(matrix_product(*operands))
    labels = [*kept, *summed]
    return contract(left.arranged(labels), right.arranged(labels), tuple(range(len(kept), len(labels))))


# Operands and results


def promoted(items: Sequence[Any], dtype: Any = None, casting: Any = "same_kind") -> list[Array]:
    """The operands of a product in one type. Python scalars are not weak here."""
    arrays = [as_array(item) for item in items]
    common = np.result_type(*(array.dtype for array in arrays)) if dtype is None else np.dtype(dtype)
    for array in arrays:
        require_cast(array.dtype, common, casting, "an operand")
    return [converted(array, dtype_of(common)) for array in arrays]


def _require_aligned(name: str, left: Array, left_axis: int, right: Array, right_axis: int) -> None:
    depths = left.extents[left_axis], right.extents[right_axis]
    message = (
        f"{name}: shapes {primitives.shape_text(left.extents, right.extents)} not aligned ({{}} != {{}})"
    )
    primitives.check(scalar.equal(*depths), ValueError, message, *depths)


def require_ranks(name: str, arrays: Sequence[Array], ranks: Sequence[int]) -> None:
    for number, (array, rank) in enumerate(zip(arrays, ranks, strict=True)):
        if array.ndim < rank:
            message = f"{name}: operand {number} does not have enough dimensions ({array.ndim} < {rank})"
            raise error_like(ValueError, message)


def _conjugate(array: Array) -> Array:
    return as_array(np.conjugate(array)) if array.element_type.is_complex else array


def _store_core(result: Array, out: Any, core_rank: int, casting: Any) -> Array:
    """The `out` of a generalized ufunc: leading axes broadcast, but the last `core_rank` have to match."""
    target = only_output(out)
    if target is not None and core_rank:
        fits = same_shape(result.extents[-core_rank:], target.extents[-core_rank:])
        primitives.check(fits, ValueError, "the output operand has a mismatch in its core dimensions")
    return store_result(result, target, casting=casting)


# Generalized ufuncs


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    left, right = promoted((x1, x2), dtype, casting)
    require_ranks("matmul", (left, right), (1, 1))
    _require_aligned("matmul", left, -1, right, max(right.ndim - 2, 0))
    return _store_core(matrix_product(left, right), out, (left.ndim > 1) + (right.ndim > 1), casting)


def _along_last(name: str, left: Array, right: Array) -> Array:
    _require_aligned(name, left, -1, right, -1)
    right = with_extent(right, right.ndim - 1, left.extents[-1])
    return contract(left, right, (max(left.ndim, right.ndim) - 1,))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(
    x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    left, right = promoted((x1, x2), dtype, casting)
    require_ranks("vecdot", (left, right), (1, 1))
    result = _along_last("vecdot", _conjugate(moveaxis(left, axis, -1)), moveaxis(right, axis, -1))
    return _store_core(result, out, 0, casting)


# These two are named by strings because NumPy 2.1 lacks them.
@implements("numpy.matvec")
def matvec(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    matrix, vector = promoted((x1, x2), dtype, casting)
    require_ranks("matvec", (matrix, vector), (2, 1))
    return _store_core(_along_last("matvec", matrix, insert_axes(vector, [vector.ndim - 1])), out, 1, casting)


@implements("numpy.vecmat")
def vecmat(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    vector, matrix = promoted((x1, x2), dtype, casting)
    require_ranks("vecmat", (vector, matrix), (1, 2))
    row = insert_axes(_conjugate(vector), [vector.ndim - 1])
    return _store_core(_along_last("vecmat", row, moveaxis(matrix, -2, -1)), out, 1, casting)


# Sums over pairs of axes


def _summed_over(name: str, left: Array, right: Array, pairs: Sequence[tuple[int, int]]) -> Array:
    """The product whose axes are those of `left` and then those of `right` that are in no pair."""
    labels = list(range(left.ndim, left.ndim + right.ndim))
    for left_axis, right_axis in pairs:
        _require_aligned(name, left, left_axis, right, right_axis)
        right, labels[right_axis] = with_extent(right, right_axis, left.extents[left_axis]), left_axis
    kept = sorted({*range(left.ndim)} ^ {*labels})
    result = tensor_product(Tensor(left, tuple(range(left.ndim))), Tensor(right, tuple(labels)), kept)
    return result if result.order is None else row_major_copy(result)


@implements(np.dot, np.ndarray.dot)
def dot(a: Any, b: Any, out: Any = None) -> Array:
    left, right = promoted((a, b))
    if not left.ndim or not right.ndim:
        result = as_array(left * right)
    elif right.ndim > 2:
        result = _summed_over("dot", left, right, [(left.ndim - 1, right.ndim - 2)])
    else:
        _require_aligned("dot", left, -1, right, 0)
        result = matrix_product(left, right)
    if (target := only_output(out)) is None:
        return result
    if target.element_type is not result.element_type or not is_row_major(target):
        raise error_like(
            ValueError, "output array is not acceptable (must have the right type and be a C-Array)"
        )
    store_whole(result, target)
    return target if result.ndim else result


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Array:
    left, right = promoted((a, b))
    if left.extents == right.extents:
        return contract(_conjugate(left), right, tuple(range(left.ndim)))
    return _along_last("vdot", _conjugate(reshape(left, -1)), reshape(right, -1))


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Array:
    left, right = promoted((a, b))
    if not left.ndim or not right.ndim:
        return as_array(left * right)
    return _summed_over("inner", left, right, [(left.ndim - 1, right.ndim - 1)])


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    left, right = promoted((a, b))
    given = axes if isinstance(axes, Sequence) else (range(-operator.index(axes), 0), range(axes))
    sides = []
    for array, side in zip((left, right), given, strict=True):
        numbers = [operator.index(axis) for axis in as_list(side)]
        sides.append([normalize_axis(axis, array.ndim) for axis in numbers])
        if len(set(sides[-1])) != len(numbers):
            raise error_like(ValueError, "duplicate axes are not allowed in tensordot")
    if len(sides[0]) != len(sides[1]):
        raise error_like(ValueError, "shape-mismatch for sum")
    result = _summed_over("tensordot", left, right, list(zip(*sides, strict=True)))
    return result if result.ndim else result.copied(Kind.ARRAY)


@implements(np.trace, np.ndarray.trace)
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Array:
    return total(np.diagonal(as_array(a), offset, axis1, axis2), -1, dtype, out)


@implements(np.linalg.trace)
def matrix_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Array:
    matrix, power = as_array(a), operator.index(n)
    if matrix.ndim < 2:
        message = f"{matrix.ndim}-dimensional array given. Array must be at least two-dimensional"
        raise error_like(np.linalg.LinAlgError, message)
    message = "Last 2 dimensions of the array must be square"
    primitives.check(scalar.equal(*matrix.extents[-2:]), np.linalg.LinAlgError, message)
    if power < 0:
        raise UnsupportedError("a negative matrix power")
    if power == 0:
        dtype = matrix.element_type
        return primitives.iota(matrix.extents, lambda *at: scalar.cast(scalar.equal(*at[-2:]), dtype))
    squares = [matrix]
    for _ in range(power.bit_length() - 1):
        squares.append(matrix_product(squares[-1], squares[-1]))
    return functools.reduce(matrix_product, (item for bit, item in enumerate(squares) if power >> bit & 1))
