"""Things to loop over whose length and items may be symbolic."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import FLOAT64, INT64
from jitcore.ir.expr import Index
from jitcore.ops.shapes import normalize_axis, subscripted
from jitcore.tracing import primitives
from jitcore.tracing.array import Array


class Indexed:
    """A sequence that a loop can run over as a region. It stands for an object of `python_type`.

    `factors` multiply to the length, and each is the extent of one loop in a nest.
    """

    def __init__(self, factors: Sequence[Index], item: Callable[[Index], Any], python_type: type) -> None:
        self.factors, self.item, self.python_type = index.plain_all(factors), item, python_type
        self.length = index.plain(index.product(self.factors))

    def settled(self) -> Indexed:
        """The sequence as it is now, for a loop to run over."""
        return self

    def __len__(self) -> int:
        return operator.index(Array.of_index(self.length))

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(len(self)))

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise UnsupportedError(f"a {self.python_type.__name__} of run-time values is compared or printed")

    __eq__ = __repr__ = _refuse


class Once(Indexed):
    """An iterator, which a region can only run over while nothing has been taken from it."""

    rest: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self.rest is None:
            self.rest = super().__iter__()
        return next(self.rest)

    def __bool__(self) -> bool:
        return True

    def finish(self, completely: bool) -> None:
        def unknown() -> NoReturn:
            raise UnsupportedError("an iterator is used again after a loop left it at a run-time position")

        self.rest = iter(()) if completely else iter(unknown, None)


def _range(start: Index, stop: Index, step: Index) -> Indexed:
    distance = scalar.select(step > 0, stop - start, start - stop)
    length = index.maximum(index.ceil_divide(distance, index.maximum(index.maximum(step, -step), 1)), 0)
    return Indexed([length], lambda position: Array.of_index(start + position * step), range)


def as_indexed(items: Any) -> Indexed | None:
    if isinstance(items, range):
        return _range(items.start, items.stop, items.step)
    if isinstance(items, Array) and items.ndim:
        return Indexed(items.extents[:1], lambda position: items[Array.of_index(position)], np.ndarray)
    is_started = isinstance(items, Once) and items.rest is not None
    return items.settled() if isinstance(items, Indexed) and not is_started else None


def _taken(iterables: Sequence[Any]) -> list[Indexed] | None:
    """All of `iterables` for another iterator to draw on, if each can be indexed."""
    columns = [items for items in map(as_indexed, iterables) if items is not None]
    iterators = [items for items in columns if isinstance(items, Once)]
    if not columns or len(columns) < len(iterables) or len(set(map(id, iterators))) < len(iterators):
        return None
    for items in iterators:
        items.finish(completely=False)
    return columns


def traced_length(items: Any) -> Any:
    is_sized = isinstance(items, Indexed) and not isinstance(items, Once)
    return Array.of_index(items.length) if is_sized else NotImplemented


def traced_range(*arguments: Any) -> range | Indexed:
    bounds = [primitives.as_index(item) for item in arguments]
    if all(isinstance(bound, int) for bound in bounds) or len(bounds) > 3:
        return range(*bounds)  # type: ignore[arg-type]
    start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    primitives.check(~scalar.equal(step, 0), ValueError, "range() arg 3 must not be zero")
    return _range(start, stop, step)


def traced_enumerate(iterable: Any, start: Any = 0) -> Any:
    columns, first = _taken([iterable]), primitives.as_index(start)
    if columns is None and isinstance(first, int):
        return enumerate(iterable, first)
    if columns is None:
        return ((Array.of_index(first + count), item) for count, item in enumerate(iterable))
    items = columns[0]
    return Once(items.factors, lambda at: (Array.of_index(first + at), items.item(at)), enumerate)


def traced_zip(*iterables: Any, strict: bool = False) -> Any:
    columns = _taken(iterables)
    if columns is None:
        return zip(*iterables, strict=strict)
    length = functools.reduce(index.minimum, (items.length for items in columns))
    # Python only notices unequal lengths when the shortest ends, so the error is in one more item.
    equal = scalar.all_of(scalar.equal(items.length, length) for items in columns if strict)

    def item(position: Index) -> tuple[Any, ...]:
        primitives.check(
            equal | index.less(position, length), ValueError, "zip() arguments have different lengths"
        )
        return tuple(items.item(position) for items in columns)

    return Once([length + scalar.select(equal, 0, 1)], item, zip)


def traced_reversed(sequence: Any) -> Any:
    items = None if isinstance(sequence, Once) else as_indexed(sequence)
    if items is None:
        return reversed(sequence)
    return Once([items.length], lambda position: items.item(items.length - 1 - position), reversed)


def _grid(columns: Sequence[Indexed], python_type: type) -> Once:
    lengths = [items.length for items in columns]

    def item(position: Index) -> tuple[Any, ...]:
        members = []
        for items in reversed(columns):
            divisor = index.maximum(items.length, 1)
            members.append(items.item(index.plain(position % divisor)))
            position = position // divisor
        return tuple(reversed(members))

    return Once(lengths or [1], item, python_type)


def traced_product(*iterables: Any, repeat: int = 1) -> Any:
    # An array's elements are all read before the first item, so only ranges can be read on the way.
    columns = [items for items in map(as_indexed, iterables) if items is not None]
    if len(columns) < len(iterables) or any(items.python_type is not range for items in columns):
        return NotImplemented
    return _grid(columns * repeat, itertools.product)


def traced_pairs(iterable: Any, r: Any) -> Any:
    """`itertools.combinations` of two from a range."""
    items = as_indexed(iterable)
    if items is None or items.python_type is not range or primitives.as_index(r) != 2:
        return NotImplemented
    last = items.length - 1
    count = index.plain(items.length * index.maximum(last, 0) // 2)

    def pair(position: Index) -> tuple[Any, Any]:
        # Counted from the end, the pairs with the same first item make rows of one, two, three...
        rest = index.plain(count - 1 - position)
        if isinstance(rest, int):
            row: Index = (math.isqrt(8 * rest + 1) - 1) // 2
        else:
            root = scalar.cast(scalar.apply("sqrt", scalar.cast(8 * rest + 1, FLOAT64)), INT64)
            row = primitives.symbol(primitives.from_expr((root - 1) >> 1), 0, index.plain(last - 1))
        return items.item(index.plain(last - 1 - row)), items.item(
            index.plain(last - rest + row * (row + 1) // 2)
        )

    return Once([count], pair, itertools.combinations)


def traced_pairwise(iterable: Any) -> Any:
    if not isinstance(iterable, Array) or iterable.ndim != 1:
        return NotImplemented
    previous = iterable.copied()  # each item is read once, whatever the loop writes afterwards

    def pair(position: Index) -> tuple[Any, Any]:
        first, second = previous[Array.of_index(position)], iterable[Array.of_index(position + 1)]
        previous[Array.of_index(position + 1)] = second
        return first, second

    return Once([index.maximum(iterable.extents[0] - 1, 0)], pair, itertools.pairwise)


def traced_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    """`np.split` into a number of pieces that only the run knows, for looping over."""
    cuts = indices_or_sections
    if not isinstance(cuts, Array) or cuts.ndim != 1 or isinstance(cuts.extents[0], int):
        return NotImplemented
    array = primitives.as_array(ary)
    axis = normalize_axis(axis, array.ndim)
    ends = np.concatenate([[0], cuts, [array.shape[axis]]])

    def piece(position: Index) -> Any:
        return subscripted(array, axis, slice(*(ends[Array.of_index(position + k)] for k in (0, 1))))

    return Indexed([cuts.extents[0] + 1], piece, list)


def traced_ndindex(*shape: Any) -> Once:
    extents = [*map(primitives.as_index, shape[0] if shape and isinstance(shape[0], tuple) else shape)]
    for extent in extents:
        primitives.check(extent >= 0, ValueError, "negative dimensions are not allowed")
    return _grid([_range(0, extent, 1) for extent in extents], np.ndindex)


def traced_ndenumerate(array: Any) -> Once:
    array = primitives.as_array(array)
    grid = traced_ndindex(*array.extents)
    return Once(grid.factors, lambda position: (at := grid.item(position), array[at]), np.ndenumerate)
