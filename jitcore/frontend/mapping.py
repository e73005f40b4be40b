"""NumPy's functions that apply a function of the user's, and Python's `sorted`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from jitcore.errors import AssumptionError, UnsupportedError
from jitcore.frontend.lists import Collected, Listed
from jitcore.frontend.objects import identity_of, unwrapped
from jitcore.frontend.variants import dtype_attribute
from jitcore.ir import index
from jitcore.ir.dtypes import dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.shapes import normalize_axis
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import current
from jitcore.tracing.merging import is_number, select_number

_MOST_SORTED = 8


def _over(shape: Sequence[Index], skipped: int, body: Callable[[tuple[Any, ...]], None]) -> None:
    """Calls `body` with each position in `shape` but the first `skipped`."""

    def step(position: Index, state: list[Any]) -> list[Any]:
        body(tuple(map(Array.of_index, index.unravel(position + skipped, shape))))
        return state

    control.for_loop(index.product(shape) - skipped, step, [])


def _as_array(item: Any) -> Any:
    """Through the library, which knows numbers of several types and lists of run-time length."""
    return primitives.as_array(current().library.call(np.asarray, (item,), {}))


def apply_along_axis(func1d: Callable[..., Any], axis: Any, arr: Any, *rest: Any, **keywords: Any) -> Any:
    array: Any = _as_array(arr)
    axis = normalize_axis(axis, array.ndim)
    rows: Any = np.moveaxis(array, axis, -1)
    shape, text = rows.extents[:-1], "Cannot apply_along_axis when any iteration dimensions are 0"
    primitives.check(index.less(0, index.product(shape)), ValueError, text)
    # The first result decides the dtype and shape of all.
    first = _as_array(func1d(rows[(0,) * len(shape)], *rest, **keywords))
    results: Any = primitives.empty((*shape, *first.extents), dtype_of(dtype_attribute(first)))
    results[(0,) * len(shape)] = first
    _over(shape, 1, lambda at: results.__setitem__(at, _as_array(func1d(rows[at], *rest, **keywords))))
    outer = range(len(shape))
    return results.transpose([*outer[:axis], *range(len(shape), results.ndim), *outer[axis:]])


def vectorize(pyfunc: Any = None, otypes: Any = None, *others: Any, **options: Any) -> Callable[..., Any]:
    if pyfunc is None or others or any(options.values()):
        raise UnsupportedError("np.vectorize with options other than `otypes` cannot be compiled")
    return functools.partial(_vectorized, pyfunc, otypes)


def _vectorized(function: Callable[..., Any], otypes: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if keywords or not arguments or (otypes is not None and len(otypes) != 1):
        raise UnsupportedError("a vectorized function with keywords or several results cannot be compiled")
    arrays = [*map(_as_array, arguments)]
    shape = primitives.broadcast_shapes(*(array.extents for array in arrays))
    if otypes is None:
        text = "cannot call `vectorize` on size 0 inputs unless `otypes` is set"
        primitives.check(index.less(0, index.product(shape)), ValueError, text)
        sample = function(*(array[(0,) * array.ndim] for array in arrays))
        otypes = [dtype_attribute(_as_array(sample)) if is_number(sample) else object]
    results: Any = primitives.empty(shape, dtype_of(identity_of(otypes[0])))

    def fill(at: tuple[Any, ...]) -> None:
        # NumPy goes through arrays of objects, so the function sees Python's own numbers.
        result = function(*(primitives.broadcast(array, shape)[at].item() for array in arrays))
        if not is_number(result):
            raise UnsupportedError("a vectorized function returns what is not a number")
        results[at] = result

    _over(shape, 0, fill)
    return results


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *rest: Any, **keywords: Any) -> Any:
    x = _as_array(x)
    conditions = [condlist] if isinstance(condlist, Array) and condlist.ndim == 1 else list(condlist)
    if not x.ndim or any(not isinstance(item, Array) or item.ndim != x.ndim for item in conditions):
        raise UnsupportedError("np.piecewise is only compiled for conditions that are shaped like its array")
    masks = [item.astype(bool) for item in conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~functools.reduce(np.logical_or, masks))
    if len(funclist) != len(masks):
        raise UnsupportedError("np.piecewise has a different number of conditions and functions")
    result = np.zeros_like(x)

    def fill(mask: Any, piece: Any) -> list[Any]:
        result[mask] = piece(x[mask], *rest, **keywords) if callable(unwrapped(piece)) else piece
        return []

    for mask, piece in zip(masks, funclist, strict=True):
        is_used = mask.any() if callable(unwrapped(piece)) else True
        control.branch(is_used, functools.partial(fill, mask, piece), list)
    return result


def from_iterable(iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = iter if isinstance(iter, Listed) else [*iter]
    if count != -1 or not (items.number_kind if isinstance(items, Listed) else all(map(is_number, items))):
        raise UnsupportedError("np.fromiter is only compiled for all the numbers of an iterable")
    return current().library.call(np.array, (items, dtype), {})


class Polynomial:
    """An `np.poly1d` that is only ever called."""

    python_type = np.poly1d

    def __init__(self, coefficients: Any) -> None:
        self._coefficients = _as_array(coefficients)
        if self._coefficients.ndim != 1:
            raise UnsupportedError("np.poly1d is only compiled for a vector of coefficients")

    def __call__(self, x: Any) -> Any:
        return current().library.call(np.polyval, (self._coefficients, x), {})

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise UnsupportedError("an np.poly1d is only compiled where it is called")

    __bool__ = __eq__ = __repr__ = _refuse


def sorted_numbers(items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    """A vector, a list of run-time length, or a few numbers of which some are traced."""
    if key is not None or not isinstance(reverse, bool):
        return NotImplemented
    if type(items) in (list, tuple):
        is_traced = all(map(is_number, items)) and any(isinstance(item, Array) for item in items)
        return (
            _insertion_sort([*items], reverse) if is_traced and len(items) <= _MOST_SORTED else NotImplemented
        )
    kind = Kind.NUMPY_SCALAR
    if isinstance(items, Listed) and (only := items.number_kind) is not None:
        items, kind = items.as_array(has_dtype=True), only
    if not isinstance(items, Array) or items.ndim != 1 or items.element_type.is_complex:
        return NotImplemented
    vector: Any = items
    _require_ordered(vector)
    ordered: Any = np.sort(vector[::-1], kind="stable")[::-1] if reverse else np.sort(vector, kind="stable")
    return Collected.of_numbers(ordered, kind)


def _require_ordered(numbers: Any) -> None:
    """Where Python's sort leaves a NaN depends on the comparisons that it happens to make."""
    primitives.check(numbers == numbers, AssumptionError, "`sorted` meets a NaN")


def _insertion_sort(items: list[Any], reverse: bool) -> list[Any]:
    for item in items if len(items) > 2 else ():
        _require_ordered(item)
    for end in range(1, len(items)):
        for at in range(end, 0, -1):
            left, right = items[at - 1 : at + 1]
            swaps = primitives.as_array(left < right if reverse else right < left)
            items[at - 1 : at + 1] = select_number(swaps, right, left), select_number(swaps, left, right)
    return items
