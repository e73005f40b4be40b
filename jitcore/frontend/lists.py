"""A list that a loop appends to is a preallocated array, so that the loop can stay a region."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from jitcore.errors import AssumptionError, UnsupportedError
from jitcore.frontend.objects import world
from jitcore.frontend.packages import package_of
from jitcore.frontend.sequences import Indexed
from jitcore.frontend.text import map_members, members_of
from jitcore.ir import graph, index, scalar
from jitcore.ir.dtypes import FLOAT64, INT64, UINT64, DType, dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.attributes import LONGEST_LIST
from jitcore.ops.python_scalars import is_python_scalar
from jitcore.tracing import control, places, primitives, regions
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Scope, Storage, current
from jitcore.tracing.merging import (
    WIDE,
    Form,
    NumberType,
    has_narrow_variant,
    is_number,
    link,
    possible_storages,
    select_number,
    variants_of,
)

# Room is set aside for every append that may happen, so a loop's bound has to be within reason.
_MAX_UNUSED_BYTES = 1 << 31
_JOINS = (np.stack, np.concatenate, np.vstack)
_TELL_LISTS_FROM_ARRAYS = (np.block, np.histogramdd)
# A list that mixes these holds them in their common type, and tags each with its position here.
_NUMBER_TYPES = [(dtype, kind) for dtype in WIDE for kind in (Kind.PYTHON_SCALAR, Kind.NUMPY_SCALAR)]


def _types_of(item: Any) -> frozenset[NumberType]:
    types = frozenset(Form.of(item).possible_types)
    return types if types.issubset(_NUMBER_TYPES) else frozenset()


def _store(rows: Array, tags: Array, row: Index, item: Any) -> None:
    """An array's tag is its identity. A number's is its type, and its value if it is whole."""
    array = primitives.as_array(item)
    contents = primitives.converted(array, rows.element_type)
    rows.viewed(array.extents, lambda *at: (row, *at)).assign(contents)
    tag: list[Any] = [places.identity_of(array) if array.kind is Kind.ARRAY else 0, 0]
    if _types_of(array):
        for position, variant in enumerate(variants_of(array) or [array]):
            own = [_NUMBER_TYPES.index((variant.element_type, variant.kind))]
            is_chosen = primitives.elementwise(scalar.equal, array.storage.choice, position)
            pairs = zip([*own, variant if variant.element_type is INT64 else 0], tag, strict=True)
            tag = [primitives.elementwise(scalar.select, is_chosen, *pair) for pair in pairs]
    for column, value in enumerate(tag):
        tags.viewed((), lambda column=column: (row, column)).assign(primitives.as_array(value))


def as_numbers(rows: Any, tags: Any) -> list[Any]:
    """The list that a program's `rows` and `tags` stand for."""
    numbers = []
    for value, (position, whole) in zip(rows, tags, strict=True):
        dtype, kind = _NUMBER_TYPES[position]
        number = whole if dtype is INT64 else dtype.numpy.type(value if dtype.is_complex else value.real)
        numbers.append(number.item() if kind is Kind.PYTHON_SCALAR else number)
    return numbers


class Listed(Indexed):
    """A list whose items are in arrays."""

    def as_array(self, has_dtype: bool) -> Array:
        """What NumPy makes of the list, which needs to find a dtype in it unless it `has_dtype`."""
        raise NotImplementedError

    @property
    def number_kind(self) -> Kind | None:
        """The kind of its items, if they are numbers of one type."""
        raise NotImplementedError

    def as_list(self) -> Listed:
        """`list(self)`."""
        raise NotImplementedError


class Collected(Listed):
    """A finished list: the rows of `stacked`, as objects of `kind`. It cannot be changed.

    If it has several `types` of number, or arrays that may be `borrowed` memory, `tags` say which.
    """

    def __init__(
        self, stacked: Array, tags: Array, kind: Kind, types: frozenset[NumberType], borrowed: set[Storage]
    ) -> None:
        super().__init__(stacked.extents[:1], lambda position: self[Array.of_index(position)], list)
        self.stacked, self.tags, self.types, self.borrowed = stacked, tags, types, borrowed
        self.kind = next(iter(types))[1] if len(types) == 1 else kind

    @staticmethod
    def of_numbers(vector: Array, kind: Kind) -> Collected:
        tags = primitives.empty((vector.extents[0], 2), INT64)
        return Collected(vector, tags, kind, frozenset({(vector.element_type, kind)}), set())

    def with_columns(self, stacked: Array, tags: Array) -> Collected:
        tags = tags.viewed((stacked.extents[0], 2), lambda *at: at)
        return Collected(stacked, tags, self.kind, self.types, self.borrowed)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.with_columns(self.stacked[key], self.tags[key])
        key = Array.of_index(primitives.as_index(key))
        item = self.stacked[key]
        if len(self.types) <= 1:
            return item if item.kind is self.kind else item.copied(self.kind)
        position, whole = self.tags[key]

        def as_type(dtype: DType, kind: Kind) -> Array:
            return (whole if dtype is INT64 else primitives.converted(item, dtype)).copied(kind)

        first, *others = sorted(map(_NUMBER_TYPES.index, self.types))
        number = as_type(*_NUMBER_TYPES[first])
        for other in others:
            number = select_number(position == other, as_type(*_NUMBER_TYPES[other]), number)
        return number

    def _refuse_change(self, *arguments: Any) -> NoReturn:
        raise world().lists.refusal(self, "a list that a loop has built is changed")

    append = extend = insert = pop = reverse = clear = _refuse_change
    __setitem__ = __delitem__ = __iadd__ = __add__ = __radd__ = _refuse_change

    @property
    def number_kind(self) -> Kind | None:
        return self.kind if len(self.types) <= 1 and self.stacked.ndim == 1 else None

    def as_list(self) -> Listed:
        return self.with_columns(self.stacked, self.tags)

    def as_array(self, has_dtype: bool) -> Array:
        dtype, may_be_empty = self.stacked.element_type, has_dtype or self.stacked.element_type is FLOAT64
        if self.stacked.ndim > 1 or not may_be_empty:
            primitives.check(self.length > 0, AssumptionError, "a list that becomes an array is empty")
        if not has_dtype and any(other is not dtype for other, _ in self.types):
            widest = self.tags[:, 0] >= _NUMBER_TYPES.index((dtype, Kind.PYTHON_SCALAR))
            text = f"a list that becomes an array has no {dtype} in it"
            primitives.check(widest.any() | (Array.of_index(self.length) == 0), AssumptionError, text)
        if has_dtype and len(self.types) > 1:
            require_exact(self.tags[:, 1], dtype)
        return self.stacked.copied()

    def shared_with(self, variables: list[Any]) -> Collected:
        """In Python a list holds the arrays themselves, so a later write to one would show in it."""
        rows = self.stacked.storage
        if self.kind is Kind.ARRAY:
            items = [item for item in members_of(variables) if _may_be_item(item, rows.value.dtype)]
            for storage in {rows}.union(*map(possible_storages, items)):
                link(rows, storage)
        return self

    @staticmethod
    def like(sample: Any, items: list[Any]) -> Collected:
        """A list of the same type as `sample` that holds `items`."""
        if not isinstance(sample, Collected):
            raise UnsupportedError("a loop never reaches its `append`")
        rows = primitives.empty((len(items), *sample.stacked.extents[1:]), sample.stacked.element_type)
        tags = primitives.empty((len(items), 2), INT64)
        for row, item in enumerate(items):
            _store(rows, tags, row, item)
        return Collected(rows, tags, sample.kind, sample.types, sample.borrowed)

    def joined(self, columns: tuple[Array, Array], more: Any) -> tuple[Array, Array]:
        """`columns`, which are like this list's rows and tags, followed by those of `more`."""
        added, (rows, tags) = Collected.like(more, []).stacked, columns
        if (added.dtype, added.extents[1:]) != (rows.dtype, rows.extents[1:]):
            raise UnsupportedError("a loop appends items of different types or shapes to a list")
        self.types |= more.types
        self.borrowed |= more.borrowed
        call = current().library.call
        return call(np.concatenate, ((rows, more.stacked),), {}), call(
            np.concatenate, ((tags, more.tags),), {}
        )


@dataclass
class _Buffer:
    rows: Array
    tags: Array
    count: Array
    blank: graph.Value
    setup: list[graph.Node]  # the nodes that make both, which belong before the loop
    types: frozenset[NumberType] = frozenset()


class Collector:
    """Stands for a list while a loop is traced. `capacity` appends may happen.

    If every iteration appends exactly once, the loop sets `position`, and the length stays known.
    """

    def __init__(self, first: list[Any], capacity: Index) -> None:
        self.position: Index | None = None
        self._first, self._capacity = first, capacity
        self._buffers: dict[Form, _Buffer] = {}  # types change between the passes over a loop's body
        self._appended: list[tuple[Array, int]] = []  # each item, and the length of the journal then
        builder = current()
        self._scopes = list(builder.scopes)
        self._start, self._mark = len(builder.scope.nodes), len(builder.journal)

    @contextlib.contextmanager
    def _before_loop(self) -> Iterator[list[graph.Node]]:
        builder, scope = current(), self._scopes[-1]
        scopes, nodes = builder.scopes, scope.nodes
        builder.scopes, scope.nodes = self._scopes, []
        try:
            yield scope.nodes
        finally:
            builder.scopes, scope.nodes = scopes, nodes

    def _buffer(self, form: Form, extents: graph.Shape) -> _Buffer:
        if form not in self._buffers:
            shape = (len(self._first) + self._capacity, *extents)
            size = index.plain(index.product(shape) * form.dtype.size)
            if self.position is None and isinstance(size, int) and size > _MAX_UNUSED_BYTES:
                raise UnsupportedError("a list may grow too long to set memory aside for it")
            with self._before_loop() as setup:
                rows = primitives.empty(shape, form.dtype)
                tags = primitives.empty((shape[0], 2), INT64)
                count = primitives.as_array(len(self._first)).copied(Kind.ARRAY)
            self._buffers[form] = _Buffer(rows, tags, count, rows.storage.value, setup)
        return self._buffers[form]

    def append(self, item: Any) -> None:
        if not (isinstance(item, Array) or is_number(item)):
            raise world().lists.refusal(self._first, f"a loop appends a {type(item).__name__} to a list")
        array, builder = primitives.as_array(item), current()
        if array.kind is Kind.ARRAY and not array.ndim:
            raise UnsupportedError("a loop appends an array of rank zero to a list")
        if has_narrow_variant(array):
            reason = "a loop appends a number whose type depends on the path taken to a list"
            raise world().lists.refusal(self._first, reason)
        buffer = self._buffer(_form_of(array), array.extents)
        buffer.types |= _types_of(array)
        if self.position is None:
            row: Index = primitives.symbol(buffer.count, 0, buffer.rows.extents[0] - 1)
            buffer.count.assign(primitives.from_expr(row + 1))
        else:
            row = self.position + len(self._first)
        _store(buffer.rows, buffer.tags, row, array)
        self._appended.append((array, len(builder.journal)))

    def finish(self, state: Sequence[Any]) -> Collected | list[Any]:
        """The list after the loop, which left its variables holding `state`."""
        used = [(form, b) for form, b in self._buffers.items() if b.rows.storage.value is not b.blank]
        if not used:
            return self._first
        (form, buffer), nodes = used[0], self._scopes[-1].nodes
        is_outer = regions.bound_outside(Scope(nodes[self._start :]))
        fits = all(_fits(item, form) for item in self._first)
        if len(used) > 1 or not fits or not all(map(is_outer, buffer.rows.extents)):
            reason = "a loop appends items of different types or shapes to a list"
            raise world().lists.refusal(self._first, reason)
        held = [*((item, self._mark) for item in self._first), *self._appended]
        require_unchanged([(item, mark, self._scopes) for item, mark in held], self._mark)
        for row, item in enumerate(self._first):
            _store(buffer.rows, buffer.tags, row, item)
        nodes[self._start : self._start] = buffer.setup
        length = buffer.rows.extents[0]
        if self.position is None:
            length = primitives.symbol(buffer.count, len(self._first), length)
        stacked = buffer.rows.viewed((length, *buffer.rows.extents[1:]), lambda *at: at)
        appended = [array for array, _ in self._appended]
        types = buffer.types.union(*map(_types_of, self._first))
        borrowed = set().union(*map(possible_storages, [*self._first, *appended]))
        whole = Collected(buffer.rows, buffer.tags, form.kind, types, borrowed)
        return whole.with_columns(stacked, buffer.tags).shared_with([*self._first, *appended, *state])


def require_unchanged(items: Iterable[tuple[Any, int, Sequence[Scope]]], start: int) -> None:
    """Refuses writes since `start`, a length of the journal, to an array that a list may hold by then.

    Each item comes with that length when it was put there, and the scopes around the loop that did it.
    """
    journal = current().journal

    def written_since(mark: int) -> set[Storage]:
        return {storage for storage, _, _ in journal[mark:]}

    def is_carried(storage: Storage) -> bool:
        return isinstance(storage.identity, Array)

    written = written_since(start)
    for item, mark, scopes in items:
        shared = possible_storages(item)
        is_older = any(storage in written and storage.scope in scopes for storage in shared)
        may_return = any(
            is_carried(s) and _may_be_item(Array(s), item.element_type) for s in written if shared
        )
        if is_older or may_return or (shared and not shared.isdisjoint(written_since(mark))):
            raise UnsupportedError("an array is written in place after it was appended to a list")


def require_exact(column: Any, common: DType) -> None:
    """For items that pass through their `common` type on the way to a dtype that was asked for."""
    if column.element_type.is_integer and not common.is_integer:
        fits = ((column >= -(2**53)) & (column <= 2**53)).all()
        primitives.check(fits, AssumptionError, "a list mixes floats with integers beyond 2**53")


def _form_of(item: Any) -> Form:
    """What the items of one list have in common."""
    form = Form.of(item)
    return Form(form.dtype, Kind.NUMPY_SCALAR if _types_of(item) else form.kind, form.extents)


def _fits(item: Any, form: Form) -> bool:
    if not (isinstance(item, Array) or is_number(item)):
        return False
    own = _form_of(item)
    if _types_of(item) and (form.dtype, form.kind) in _NUMBER_TYPES:
        return WIDE.index(own.dtype) <= WIDE.index(form.dtype)
    return own == form and not has_narrow_variant(item)


def _may_be_item(item: Any, dtype: DType) -> bool:
    return bool(possible_storages(item)) and item.element_type is dtype


def of_long_vector(array: Array) -> Collected | None:
    """`array.tolist()`, if that has too many items to trace one by one."""
    length = array.extents[0] if array.ndim == 1 else 0
    if (isinstance(length, int) and length <= LONGEST_LIST) or array.element_type is UINT64:
        return None
    dtype = dtype_of(type(array.dtype.type().item()))
    return Collected.of_numbers(primitives.converted(array.copied(), dtype), Kind.PYTHON_SCALAR)


def is_collected(item: Any) -> bool:
    return any(isinstance(member, Listed) for member in members_of(item))


def call_with_arrays(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls a NumPy function or operator, which takes a list as it would the array of its items."""
    others = [item for item in arguments if not isinstance(item, Listed)]
    # A NumPy scalar makes an array of a list, unless it is asked to repeat it.
    declines = is_number if function is operator.mul else is_python_scalar
    if package_of(function) == "operator" and all(map(declines, others)):
        return NotImplemented
    library = current().library
    if package_of(function) == "builtins" or function in _TELL_LISTS_FROM_ARRAYS:
        given = map_members(lambda x: list(x) if isinstance(x, Listed) else x, (arguments, dict(keywords)))
        return library.call(function, *given)
    if function in _JOINS and isinstance(arguments[0], Listed):
        primitives.check(arguments[0].length > 0, ValueError, "need at least one array to concatenate")
    dtype = arguments[1] if function in (np.array, np.asarray) and arguments[1:] else keywords.get("dtype")
    has_dtype = dtype is not None or function in (operator.getitem, operator.setitem)
    arguments, keywords = map_members(
        lambda item: item.as_array(has_dtype) if isinstance(item, Listed) else item,
        (arguments, dict(keywords)),
    )
    joins = function in _JOINS and isinstance(arguments[0], Array)
    if not joins or len(arguments) + len(keywords) > 1 + ("axis" in keywords):
        return library.call(function, arguments, keywords)
    # These would go through the rows one by one.
    stacked, axis = arguments[0], keywords.get("axis", 0)
    if function is np.stack or (function is np.vstack and stacked.ndim == 2):
        return library.call(np.moveaxis, (stacked, 0, axis), {}).copy()
    if stacked.ndim < 2 or not isinstance(axis, int) or axis:
        return library.call(function, arguments, keywords)
    count, rows, *rest = stacked.shape
    return stacked.reshape(count * rows, *rest)


def fold(function: Callable[[Any, Any], Any], *arguments: Any, **keywords: Any) -> Any:
    """`sum`, `max` or `min` of a collected list."""
    if len(arguments) != 1 or keywords or not isinstance(items := arguments[0], Listed):
        return NotImplemented
    items = items.settled()
    skipped = int(function is not operator.add)
    sample = regions.attempt(Scope(), lambda: [items.item(0)])
    if not skipped and isinstance(sample, list) and possible_storages(sample[0]):
        primitives.check(items.length > 0, AssumptionError, "a `sum` of no arrays is the number 0")
        start, skipped = 0 + items.item(0), 1
    elif not skipped:
        start = 0
    else:
        primitives.check(items.length > 0, ValueError, f"{function.__name__}() arg is an empty sequence")
        start = items.item(0)

    def step(position: Index, state: list[Any]) -> list[Any]:
        return [current().library.call(function, (state[0], items.item(position + skipped)), {})]

    return control.for_loop(items.length - skipped, step, [start])[0]
