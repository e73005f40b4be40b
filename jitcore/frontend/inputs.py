"""Arrays and scalars from outside a function become the inputs of its graph.

Each is known by its *source*: a Python expression that fetches it again on a later call.
"""

from __future__ import annotations

import collections
import keyword
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from jitcore.errors import UnsupportedError
from jitcore.frontend.guards import Guards
from jitcore.ir import graph, index
from jitcore.ir.buffer import dense_strides, memory_order
from jitcore.ir.dtypes import INDEX, INT64, dtype_of
from jitcore.ir.expr import Index, Var, variables_of
from jitcore.tracing.array import SELF_OVERLAP, Array, Kind
from jitcore.tracing.builder import Storage
from jitcore.tracing.primitives import MAX_EXTENT

# A size or captured number is compiled in for its first values, and left to run time from then on.
_SPECIALIZED_VALUES = 2
_ASSUMED_SIZE = 256
MISALIGNED = "an array's elements are not aligned in memory"
_SMALL = (1 << 31) - 1


@dataclass
class History:
    """What earlier traces of one function saw, and which sources tracing needs the values of."""

    seen: dict[object, set[object]] = field(default_factory=lambda: collections.defaultdict(set))
    pinned: set[str] = field(default_factory=set)
    # The attributes and keys, by type of object, that are assigned in loops and branches.
    carried: set[tuple[type, str]] = field(default_factory=set)
    # Whether regions pass on variables that may be None, which costs a test wherever they are read.
    carries_none: bool = False
    # The sizes that the user asked to leave open, by source and axis. They are never pinned.
    opened: dict[tuple[str, int], Var] = field(default_factory=dict)

    def keeps_changing(self, key: object, value: object) -> bool:
        if len(self.seen[key]) <= _SPECIALIZED_VALUES:
            self.seen[key].add(value)
        return len(self.seen[key]) > _SPECIALIZED_VALUES


@dataclass(frozen=True)
class Input:
    source: str
    example: Any
    declaration: graph.Input
    storage: Storage


class Inputs:
    """`overlapping` lists groups of arrays, by source, that share memory and so have to share storage."""

    def __init__(
        self,
        history: History,
        overlapping: list[dict[str, Any]],
        guards: Guards,
    ) -> None:
        self.items: list[Input] = []
        self.symbolic: set[str] = set()  # sources with something left to run time that could be pinned
        self.loops: set[str] = set()  # loops that became regions, but could be unrolled
        self.carried = history.carried
        self.changed_fields: set[tuple[type, str]] = set()  # assigned in a region, but not carried
        self.carries_none, self.has_optionals = history.carries_none, False
        self.copies: set[Storage] = set()  # aligned copies, good only while no input is written or returned
        self.read_only: list[str] = []
        self._history, self._guard, self._hold = history, guards.add, guards.hold
        self._groups = {source: group for group in overlapping for source in group}
        self._spans: dict[int, Storage] = {}
        self._sizes: dict[int, Var] = {}

    def _add(self, source: str, example: Any, declaration: graph.Input) -> Storage:
        names = [name for name in re.findall(r"[A-Za-z]\w*", source) if not keyword.iskeyword(name)]
        declaration.value.name = names[-1] if names else "input"
        storage = Storage(declaration.value, declaration.strides)
        storage.is_input = True
        self.items.append(Input(source, example, declaration, storage))
        return storage

    def is_unrolled(self, loop: str) -> bool:
        self.loops.add(loop)
        return loop in self._history.pinned

    def number(self, value: Any, source: str, is_argument: bool) -> Any:
        """A traced scalar for `value`, or `value` itself if it is compiled in."""
        kind = type(value)
        fixed = (
            kind is bool
            or source in self._history.pinned
            or (kind is int and not INT64.limits[0] <= value <= INT64.limits[1])
        )
        if fixed or not (is_argument or self._history.keeps_changing(source, repr(value))):
            held = self._hold(value)
            # Zeros differ by sign and NaN equals nothing, but both have their own text.
            is_odd = value != value or (value == 0 and kind not in (int, bool)) or np.iscomplexobj(value)
            test = f"repr({source}) == {repr(value)!r}" if is_odd else f"{source} == {held}"
            self._guard(f"{source} is {held} or type({source}) is {self._hold(kind)} and {test}")
            return value
        self.symbolic.add(source)
        symbol = _bounded("n", value, signed=True) if kind is int else None
        storage = self._add(source, value, graph.Input(graph.Value(dtype_of(kind), ()), (), kind, symbol))
        if symbol is not None:
            symbol.name = storage.value.name
            return Array.of_index(symbol)
        return Array(
            storage, None, Kind.NUMPY_SCALAR if isinstance(value, np.generic) else Kind.PYTHON_SCALAR
        )

    def array(self, array: Any, source: str) -> Array:
        dtype = dtype_of(array.dtype)
        if type(array) is np.ndarray and not array.flags.aligned:
            self._guard(f"type({source}) is {self._hold(np.ndarray)} and not {source}.flags.aligned")
            copy = self.array(np.copy(array), f"{self._hold(np.copy)}({source})")
            self.copies.add(copy.storage)
            return copy
        for item in () if isinstance(array, np.ndarray) else self.items:
            if item.example is array:  # which is the only way for device arrays to overlap
                self._guard(f"{source} is {item.source}")
                return Array(item.storage)
        strides = _element_strides(array)
        writeable = not isinstance(array, np.ndarray) or array.flags.writeable
        if source in self._groups:
            return self._part_of_span(array, source, strides)
        shape = tuple(self._extent(source, axis, extent) for axis, extent in enumerate(array.shape))
        order = memory_order(
            [0 if extent == 1 else stride for extent, stride in zip(array.shape, strides, strict=True)]
        )
        dense = dense_strides(array.shape, order)
        if 0 in array.shape or all(
            n == 1 or a == b for n, a, b in zip(array.shape, strides, dense, strict=True)
        ):
            steps = dense_strides(shape, order)
        else:
            steps = tuple(self._stride(source, axis, stride) for axis, stride in enumerate(strides))
        value = graph.Value(dtype, shape, None if order == tuple(sorted(order)) else order)
        storage = self._add(source, array, graph.Input(value, steps))
        storage.writeable = writeable
        if not writeable:
            self.read_only.append(source)
        return Array(storage)

    def require_separate_elements(self, item: Input) -> None:
        """For an input that is written: every pass takes different indices for different memory."""
        value, strides = item.declaration.value, item.declaration.strides
        if not isinstance(item.example, np.ndarray) or strides == dense_strides(value.shape, value.order):
            return
        overlaps = _overlaps_itself(item.example)
        if variables_of([*value.shape, *strides]):
            self._guard(f"{self._hold(_overlaps_itself)}({item.source}) is {overlaps}")
        if overlaps:
            raise UnsupportedError(SELF_OVERLAP)

    def _extent(self, source: str, axis: int, extent: int) -> Index:
        if (source, axis) in self._history.opened:
            return self._history.opened[source, axis]
        if (
            not self._history.keeps_changing((source, "extent", axis), extent)
            or source in self._history.pinned
            or not extent
        ):
            return extent
        self.symbolic.add(source)
        # Sizes that are equal now are taken to stay equal; the guards notice when they do not.
        return self._sizes.setdefault(extent, _bounded("size", extent))

    def _stride(self, source: str, axis: int, stride: int) -> Index:
        changing = self._history.keeps_changing((source, "stride", axis), stride)
        return _bounded("stride", stride) if changing and abs(stride) > 1 else stride

    def _part_of_span(self, array: Any, source: str, strides: tuple[int, ...]) -> Array:
        group = self._groups[source]
        if len({member.dtype for member in group.values()}) > 1 or not all(
            m.flags.writeable for m in group.values()
        ):
            raise UnsupportedError("arguments that overlap in memory differ in dtype, or one is read-only")
        low = min(byte_bounds(member)[0] for member in group.values())
        count = (max(byte_bounds(member)[1] for member in group.values()) - low) // array.itemsize
        offset, misfit = divmod(address(array) - low, array.itemsize)
        if misfit:
            raise UnsupportedError("arguments overlap in memory by part of an element")
        layout = self._hold((array.dtype, array.shape, array.strides))
        self._guard(f"type({source}) is {self._hold(np.ndarray)} and {source}.flags.writeable")
        self._guard(f"({source}.dtype, {source}.shape, {source}.strides) == {layout}")
        if id(group) not in self._spans:
            whole = f"{self._hold(view_of)}({source}, {-offset}, ({count},), (1,))"
            declaration = graph.Input(graph.Value(dtype_of(array.dtype), (count,)), (1,))
            self._spans[id(group)] = self._add(whole, view_of(array, -offset, (count,), (1,)), declaration)
        where = self._hold(address)
        span = next(item for item in self.items if item.storage is self._spans[id(group)])
        self._guard(f"{where}({source}) - {where}({span.source}) == {offset * array.itemsize}")
        return Array(span.storage).viewed(array.shape, lambda *at: [offset + index.dot(at, strides)])


def address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


def view_of(array: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """A view of the memory around `array`. `offset`, from its start, and `strides` count elements."""
    as_strided = np.lib.stride_tricks.as_strided
    start = as_strided(array, (2,), (offset * array.itemsize,))[1:]
    return as_strided(start, shape, [stride * array.itemsize for stride in strides])


def _overlaps_itself(array: Any) -> bool:
    """Whether some axis steps less far than the finer ones reach, as those of a sliding window do."""
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach and array.size:
            return True
        reach += stride * (extent - 1)
    return False


def _element_strides(array: Any) -> tuple[int, ...]:
    pairs = [
        (0, 0) if extent == 1 else divmod(stride, array.itemsize)
        for extent, stride in zip(array.shape, array.strides, strict=True)
    ]
    if (isinstance(array, np.ndarray) and not array.flags.aligned) or any(rest for _, rest in pairs):
        raise UnsupportedError(MISALIGNED)
    return tuple(stride for stride, _ in pairs)


def _bounded(name: str, example: int, signed: bool = False) -> Var:
    """A symbol for numbers like `example`. Narrow bounds spare overflow checks and allow 32-bit indices."""
    limit = _SMALL if abs(example) <= _SMALL else INT64.limits[1] if signed else MAX_EXTENT
    least = 0 if signed else 1
    var = (
        Var(name, INDEX, least, limit)
        if example >= 0
        else Var(name, INDEX, -limit - (signed and limit > _SMALL), -1)
    )
    # A size that keeps changing may grow, so what is scheduled for it has to suit larger ones as well.
    var.facts["typical"] = (
        max(example, _ASSUMED_SIZE) if name == "size" or (signed and example > 8) else example
    )
    return var
