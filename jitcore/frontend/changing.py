"""Lists and deques that run-time loops and branches change in any way: stacks, queues and tables.

Such a list is a window on arrays with room to spare, which regions write to as to any others. Tracing learns
by failing which lists have to be, and what they hold, and then starts again.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from jitcore.errors import AssumptionError, UnsupportedError, error_like
from jitcore.frontend.classes import original_class
from jitcore.frontend.list_plans import Site
from jitcore.frontend.lists import Listed, require_exact, require_unchanged
from jitcore.frontend.objects import world
from jitcore.frontend.sequences import Indexed, as_indexed
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import FLOAT64, DType, dtype_of
from jitcore.ir.expr import Index
from jitcore.tracing import control, places, primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Scope, Storage, current
from jitcore.tracing.merging import UNBOUND, Form, is_number, leaves_of, link, map_leaves, possible_storages

# At either end, a list has room for this many numbers plus twice those of the inputs. Memory that it
# never reaches is never touched. One that outgrows it makes the call run in NumPy.
ROOM = 1 << 22
_LARGEST_ITEM = ROOM // 2048
_FULL = "a list grows longer than the room that was set aside for it"


def _widened(form: Any, item: Any) -> Form:
    if not (is_number(item) or (isinstance(item, Array) and item.ndim)):
        raise UnsupportedError(f"a list that changes at run time holds a {type(item).__name__}")
    own = Form.of(item)
    own = Form(own.dtype, own.kind, own.extents, types=own.types, writeable=None, is_rounded=own.is_rounded)
    size = index.product(own.extents)  # type: ignore[arg-type]
    if (
        not isinstance(size, int)
        or size > _LARGEST_ITEM
        or (form is not UNBOUND and form.extents != own.extents)
    ):
        raise UnsupportedError("a list that changes at run time holds arrays that are large or vary in shape")
    joined: Form = own if form is UNBOUND else form.join(own)
    return joined.holding(item) if joined.types else joined


def _dtypes(form: Form) -> list[DType]:
    """Of the arrays that hold one member of the items: its value, and which type it has and its variants."""
    dtypes = [value.dtype for value in form.new_values()[0]]
    return [form.dtype, *dtypes[2:]] if form.types else [form.dtype]


def _by_type(form: Form, columns: Sequence[Any]) -> list[Any]:
    others = iter(columns[2:])
    return [columns[0] if dtype is form.dtype else next(others) for dtype, _ in form.possible_types]


def as_python(container: type, forms: Any, *tables: Sequence[Any]) -> Any:
    """What the arrays that a program returns for a list stand for."""

    def members(form: Form) -> Sequence[Any]:
        columns = [*map(np.asarray, next(supply))]
        kinds = (kind for _, kind in form.possible_types)
        pairs = zip(_by_type(form, columns), kinds, strict=True)
        options = [column.tolist() if kind is Kind.PYTHON_SCALAR else [*column] for column, kind in pairs]
        return [options[choice][row] for row, choice in enumerate(columns[1])] if form.types else options[0]

    def items(part: Any) -> Sequence[Any]:
        if not isinstance(part, tuple):
            return members(part)
        return [*map(getattr(original_class(part), "_make", tuple), zip(*map(items, part), strict=True))]

    supply = iter(tables)
    return container(() if forms is UNBOUND else items(forms))


class Changing(Listed):
    """Its items are numbers, small arrays of one shape, or tuples of those."""

    def __init__(self, site: Site, python_type: type, first: Sequence[Any] = ()) -> None:
        self.python_type, self._site, scene = python_type, site, world()
        self.forms = scene.lists.forms.get(site, UNBOUND)
        for item in {id(item): item for item in first}.values():
            self.forms = self._learn(item)
        self.borrowed: set[Storage] = set()
        self._arrays: list[tuple[Array, int, list[Scope]]] = []
        self._mark, self._resizes = len(current().journal), 0
        self._loops: set[Scope] = set()  # the bodies of loops over it
        forms: list[Form] = [] if self.forms is UNBOUND else leaves_of(self.forms)
        sizes = [index.product(item.declaration.value.shape) for item in scene.inputs.items]
        widest = max((index.product(form.extents) for form in forms), default=1)  # type: ignore[arg-type]
        self._middle = index.plain((ROOM + 2 * sum(sizes)) // index.maximum(widest, 1) + len(first))
        self._room = 2 * self._middle
        self._tables = [
            [primitives.empty((self._room, *form.extents), dtype) for dtype in _dtypes(form)]  # type: ignore[arg-type]
            for form in forms
        ]
        self._start, self._length = (primitives.from_expr(n).copied(Kind.ARRAY) for n in (self._middle, 0))
        scene.lists.checks.append(lambda: require_unchanged(self._arrays, self._mark))
        self.extend(first)

    # Storage

    def _learn(self, item: Any) -> Any:
        plans = world().lists
        forms = map_leaves(_widened, plans.forms.get(self._site, UNBOUND), item)
        if () in (forms, *(forms if isinstance(forms, tuple) else ())):
            raise UnsupportedError("a list that changes at run time holds an empty tuple")
        plans.forms[self._site] = forms
        return forms

    def _window(self) -> tuple[Index, Index]:
        return primitives.symbol(self._start, 0, self._room), primitives.symbol(self._length, 0, self._room)

    def _rows(self, first: Index, count: Index) -> list[list[Array]]:
        def part(column: Array) -> Array:
            return column.viewed((count, *column.extents[1:]), lambda row, *at: (first + row, *at))

        return [[*map(part, table)] for table in self._tables]

    def tables(self) -> list[list[Array]]:
        """For each member of the items, the arrays that hold it."""
        return self._rows(*self._window())

    def _resize(self, length: Index, start: Index | None = None) -> None:
        if not self._loops.isdisjoint(current().scopes):
            raise UnsupportedError("a list changes its length during a loop over it; use `while`")
        self._resizes += 1
        self._length.assign(primitives.from_expr(length))
        if start is not None:
            self._start.assign(primitives.from_expr(start))

    def _grow(self, count: Index) -> tuple[Index, Index]:
        """The window before `count` more rows."""
        start, length = self._window()
        primitives.check(start + length + count <= self._room, AssumptionError, _FULL)
        self._resize(length + count)
        return start, length

    def _store(self, row: Index, item: Any, count: Index = 1) -> None:
        if self._learn(item) != self.forms:
            world().lists.is_stale = True  # this trace is only good for learning more
            return
        builder = current()
        for form, leaf, table in zip(
            leaves_of(self.forms), leaves_of(item), self._rows(row, count), strict=True
        ):
            primitives.as_array(leaf).read()  # which may never have been assigned
            value, _, *rest = form.flatten(leaf)
            for column, part in zip(table, [value, *rest], strict=False):
                column.assign(primitives.broadcast(Array.holding(part, Kind.ARRAY), column.extents))
            if form.kind is Kind.ARRAY:
                self._arrays.append((leaf, len(builder.journal), builder.scopes[:-1]))
                self.borrowed |= possible_storages(leaf)

    def _load(self, row: Index, message: str = "") -> Any:
        if self.forms is UNBOUND:  # nothing is ever put in it, as far as tracing has seen
            raise error_like(IndexError, message)
        supply = iter(self._tables)

        def member(form: Form) -> Array:
            parts = [column.viewed(form.extents, lambda *at: (row, *at)).read() for column in next(supply)]  # type: ignore[arg-type]
            flags = places.as_values([True, 0])
            array = form.wrap([parts[0], flags[0], *(parts[1:] or flags[1:])])
            if form.kind is Kind.ARRAY:  # in Python it is the very array that was put there
                array.storage.is_lost = True
                for storage in self.borrowed:
                    if storage.is_input:
                        link(array.storage, storage)
            else:
                array.storage.writeable = True
            return array

        return map_leaves(member, self.forms)

    def _move(self, target: Index, source: Index, count: Index) -> None:
        for new, old in zip(self._rows(target, count), self._rows(source, count), strict=True):
            for column, part in zip(new, old, strict=True):
                column.assign(part.copied())

    def _locate(self, key: Any, message: str) -> tuple[Index, Index, Index]:
        """The window, and the position in it that `key` stands for."""
        (start, length), position = self._window(), primitives.as_index(key)
        primitives.check((-length <= position) & (length > position), IndexError, message)
        return start, length, index.plain(scalar.select(index.less(position, 0), length + position, position))

    # Reading

    @property
    def length(self) -> Index:  # type: ignore[override]
        return self._window()[1]

    def settled(self) -> Indexed:
        (start, length), resizes = self._window(), self._resizes

        def item(position: Index) -> Any:
            if self._resizes != resizes:
                raise UnsupportedError("a list changes its length while an iterator is open on it")
            if not isinstance(position, int):
                self._loops.add(current().scope)
            return self._load(start + position)

        return Indexed([length], item, self.python_type)

    def __iter__(self) -> NoReturn:
        raise UnsupportedError("the length of a list is only known at run time")

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            start, _, position = self._locate(
                key, message := f"{self.python_type.__name__} index out of range"
            )
            return self._load(start + position, message)
        self._require(list)
        start, length = self._window()
        rows = primitives.iota([length], lambda at: at)[key]
        copy = Changing((*self._site, "copy"), list)
        chosen = Indexed(
            rows.extents, lambda at: self._load(start + primitives.as_index(rows[Array.of_index(at)])), list
        )
        copy.extend(chosen)
        return copy

    def copy(self) -> Changing:
        return self._joined(self.python_type, self)

    def __add__(self, other: Any) -> Any:
        return self._joined(list, self, other) if self._is_list_like(other) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return self._joined(list, other, self) if self._is_list_like(other) else NotImplemented

    def _is_list_like(self, other: Any) -> bool:
        return self.python_type is getattr(other, "python_type", type(other)) is list

    def _joined(self, python_type: type, *parts: Any) -> Changing:
        whole = Changing((*self._site, "copy"), python_type)
        for part in parts:
            whole.extend(part)
        return whole

    @property
    def number_kind(self) -> Kind | None:
        is_plain = isinstance(self.forms, Form) and not (self.forms.types or self.forms.extents)
        return self.forms.kind if is_plain else None

    def as_list(self) -> Changing:
        return self._joined(list, self)

    def as_array(self, has_dtype: bool) -> Array:
        members = self.forms if isinstance(self.forms, tuple) else (self.forms,)
        if not all(isinstance(form, Form) for form in members):
            raise UnsupportedError("a list of nothing, or of nested tuples, becomes an array")
        dtype = dtype_of(np.result_type(*(own.numpy for form in members for own, _ in form.possible_types)))
        tables, parts = self.tables(), []
        has_widest: Any = False
        for form, table in zip(members, tables, strict=True):
            choice = table[1] if form.types else primitives.iota(table[0].extents[:1], lambda _: 0)
            part, *others = (primitives.converted(column, dtype) for column in _by_type(form, table))
            for position, other in enumerate(others, 1):
                part = primitives.elementwise(scalar.select, choice == position, other, part)
            for position, (own, _) in enumerate(form.possible_types):
                has_widest = has_widest | (own is dtype and (choice == position).any())
            parts.append(part)
            for column in _by_type(form, table) if has_dtype else ():
                require_exact(column, dtype)
        stacked: Any = np.stack(parts, 1) if isinstance(self.forms, tuple) else parts[0].copied()
        is_empty = primitives.from_expr(index.equal(stacked.extents[0], 0))
        if stacked.ndim > 1 or not (has_dtype or dtype is FLOAT64):
            primitives.check(~is_empty, AssumptionError, "a list that becomes an array is empty")
        if not has_dtype and any(form.types or form.dtype is not dtype for form in members):
            text = f"a list that becomes an array has no {dtype} in it"
            primitives.check(is_empty | has_widest, AssumptionError, text)
        return primitives.as_array(stacked)

    # Changing

    def _require(self, python_type: type) -> None:
        if self.python_type is not python_type:
            raise UnsupportedError(f"a {self.python_type.__name__} is used as a {python_type.__name__}")

    def __setitem__(self, key: Any, item: Any) -> None:
        if isinstance(key, slice):
            raise UnsupportedError("a slice is assigned to in a list that changes at run time")
        start, _, position = self._locate(key, f"{self.python_type.__name__} assignment index out of range")
        self._store(start + position, item)

    def __delitem__(self, key: Any) -> None:
        self._remove(key, f"{self.python_type.__name__} assignment index out of range")

    def append(self, item: Any) -> None:
        start, length = self._grow(1)
        self._store(start + length, item)

    def extend(self, items: Any) -> None:
        if (sequence := as_indexed(items)) is not None:
            start, length = self._grow(sequence.length)

            def step(position: Index, state: list[Any]) -> list[Any]:
                self._store(start + length + position, sequence.item(position))
                return state

            control.for_loop(sequence.length, step, [])
            return
        items = list(items)
        if len(items) > 1 and all(item is items[0] for item in items):
            start, length = self._grow(len(items))
            self._store(start + length, items[0], len(items))
        elif len(items) > control.SHORT_LOOP and {*map(type, items)} in ({int}, {float}, {bool}):
            table, kind = primitives.constant(np.array(items)), Kind.PYTHON_SCALAR
            self.extend(Indexed([len(items)], lambda at: table[Array.of_index(at)].copied(kind), list))
        else:
            for item in items:
                self.append(item)

    def __iadd__(self, items: Any) -> Any:
        if isinstance(items, Array):  # NumPy's own addition goes first, and gives an array
            return NotImplemented
        self.extend(items)
        return self

    def insert(self, key: Any, item: Any) -> None:
        if (position := primitives.as_index(key)) == 0:
            start, length = self._window()
            primitives.check(start > 0, AssumptionError, _FULL)
            self._resize(length + 1, start - 1)
            self._store(start - 1, item)
            return
        start, length = self._grow(1)
        position = index.clamp(scalar.select(index.less(position, 0), length + position, position), 0, length)
        self._move(start + position + 1, start + position, index.maximum(length - position, 0))
        self._store(start + position, item)

    def appendleft(self, item: Any) -> None:
        self._require(collections.deque)
        self.insert(0, item)

    def _remove(self, key: Any, message: str) -> Any:
        if isinstance(key, slice):
            raise UnsupportedError("a slice is deleted from a list that changes at run time")
        start, length, position = self._locate(key, message)
        item = self._load(start + position, message)
        if position == 0:  # a queue's window moves on, and starts over when it is empty
            self._resize(length - 1, scalar.select(index.equal(length, 1), self._middle, start + 1))
            return item
        if position != length - 1:
            self._move(start + position, start + position + 1, index.maximum(length - 1 - position, 0))
        self._resize(length - 1)
        return item

    def pop(self, *key: Any) -> Any:
        if key:
            self._require(list)
            return self._remove(*key, "pop index out of range")  # type: ignore[call-arg]
        return self._remove(
            -1, "pop from empty list" if self.python_type is list else "pop from an empty deque"
        )

    def popleft(self) -> Any:
        self._require(collections.deque)
        return self._remove(0, "pop from an empty deque")

    def clear(self) -> None:
        self._resize(0, self._middle)

    def reverse(self) -> None:
        for table in self.tables():
            for column in table:
                column.assign(column[::-1].copied())


def contains(items: Listed, wanted: Any) -> Any:
    """`wanted in items`, for numbers and tuples of them."""
    sequence, members = items.settled(), wanted if isinstance(wanted, tuple) else (wanted,)

    def step(position: Index, state: list[Any]) -> list[Any]:
        item = sequence.item(position)
        own = item if isinstance(item, tuple) else (item,)
        is_alike = isinstance(wanted, tuple) == isinstance(item, tuple) and len(own) == len(members)
        if not is_alike or not all(map(is_number, (*own, *members))):
            raise UnsupportedError("`in` searches a list of run-time length for what is unlike its items")
        is_equal: Any = True
        for one, other in zip(own, members, strict=True):
            is_equal = is_equal & primitives.truth(one == other)
        return [state[0] | is_equal]

    for member in filter(is_number, members):
        primitives.check(primitives.truth(member == member), AssumptionError, "a list is searched for a NaN")
    return control.for_loop(sequence.length, step, [False])[0]
