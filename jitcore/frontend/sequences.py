"""Things to loop over whose length and items may be symbolic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from jitcore.ir import index, scalar
from jitcore.ir.expr import Index
from jitcore.tracing import primitives
from jitcore.tracing.array import Array


@dataclass
class Indexed:
    """What `range`, `enumerate`, `zip` and `reversed` give when a loop over it could be a region."""

    length: Index
    item: Callable[[Index], Any]
    is_iterator: bool = True

    def _items(self) -> Iterator[Any]:
        return map(self.item, range(operator.index(Array.of_index(self.length))))

    @functools.cached_property
    def _iterator(self) -> Iterator[Any]:
        return self._items()

    def __iter__(self) -> Iterator[Any]:
        return self._iterator if self.is_iterator else self._items()

    def __next__(self) -> Any:
        return next(self._iterator)


def _range(start: Index, stop: Index, step: Index) -> Indexed:
    distance = scalar.select(step > 0, stop - start, start - stop)
    length = index.maximum(index.ceil_divide(distance, index.maximum(abs(step), 1)), 0)
    return Indexed(
        index.plain(length), lambda position: Array.of_index(start + position * step), is_iterator=False
    )


def as_indexed(items: Any) -> Indexed | None:
    if isinstance(items, range):
        return _range(items.start, items.stop, items.step)
    if isinstance(items, Array) and items.ndim:
        return Indexed(items.extents[0], lambda position: items[Array.of_index(position)], is_iterator=False)
    return items if isinstance(items, Indexed) and "_iterator" not in vars(items) else None


def traced_range(*arguments: Any) -> range | Indexed:
    bounds = [primitives.as_index(item) for item in arguments]
    if all(isinstance(bound, int) for bound in bounds) or len(bounds) > 3:
        return range(*bounds)  # type: ignore[arg-type]
    start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    primitives.check(~scalar.equal(step, 0), ValueError, "range() arg 3 must not be zero")
    return _range(start, stop, step)


def traced_enumerate(iterable: Any, start: Any = 0) -> Any:
    items, first = as_indexed(iterable), primitives.as_index(start)
    if items is None:
        return ((Array.of_index(first + count), item) for count, item in enumerate(iterable))
    return Indexed(items.length, lambda position: (Array.of_index(first + position), items.item(position)))


def traced_zip(*iterables: Any, strict: bool = False) -> Any:
    columns = [items for items in map(as_indexed, iterables) if items is not None]
    if not columns or len(columns) < len(iterables):
        return zip(*iterables, strict=strict)
    if strict:
        equal = scalar.all_of(scalar.equal(items.length, columns[0].length) for items in columns)
        primitives.check(equal, ValueError, "zip() arguments have different lengths")
    length = functools.reduce(index.minimum, (items.length for items in columns))
    return Indexed(index.plain(length), lambda position: tuple(items.item(position) for items in columns))


def traced_reversed(sequence: Any) -> Any:
    items = as_indexed(sequence)
    if items is None:
        return reversed(sequence)
    return Indexed(items.length, lambda position: items.item(items.length - 1 - position))
