"""What becomes of a Python variable where two paths through the program meet."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import graph, index, scalar
from jitcore.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INDEX, INT64, DType, dtype_of
from jitcore.ir.expr import Const, Expr, Index, Var
from jitcore.tracing import places, primitives
from jitcore.tracing.array import Array, Kind, copy_value, same_view
from jitcore.tracing.builder import AMBIGUOUS_WRITE, Layout, Storage, current
from jitcore.tracing.places import Placing

# The value of a variable that has not been assigned on some path.
UNBOUND: Final = type("Unbound", (), {"__repr__": lambda self: "<unbound>"})()

NumberType = tuple[DType, Kind]
# NumPy computes in these as Python does in its own number types.
WIDE = (BOOL, INT64, FLOAT64, COMPLEX128)

# Merged storage that may stand for only a part of one of its twins.
_parts: weakref.WeakSet[Storage] = weakref.WeakSet()


class MismatchError(UnsupportedError):
    """No single type describes a variable on both paths."""


def is_number(item: object) -> bool:
    if isinstance(item, Array):
        return item.kind is not Kind.ARRAY
    return type(item) in primitives.PYTHON_SCALARS or isinstance(item, np.number | np.bool_)


def variants_of(item: object) -> tuple[Array, ...]:
    """What a number may be at run time, if its type depends on the path taken."""
    return item.storage.variants if isinstance(item, Array) else ()


def has_narrow_variant(item: object) -> bool:
    """Whether computing in the common type of a number's variants could round or wrap differently."""
    is_rounded = isinstance(item, Array) and item.storage.is_rounded
    return is_rounded or any(variant.element_type not in WIDE for variant in variants_of(item))


def is_constant(item: object) -> bool:
    return item is None or isinstance(item, str | bytes | np.dtype | enum.Enum | type)


def tuple_like(model: tuple[Any, ...], members: Sequence[Any]) -> Any:
    kind: Any = type(model)
    return kind._make(members) if hasattr(kind, "_fields") else kind(members)


def same_object(left: object, right: object) -> bool:
    """Whether two paths leave a variable holding what cannot be told apart."""
    if left is right:
        return True
    if isinstance(left, Array) and isinstance(right, Array):
        return left.kind is right.kind and same_view(left, right)
    if type(left) is tuple and type(right) is tuple:
        return len(left) == len(right) and all(map(same_object, left, right))
    plain = is_number(left) or isinstance(left, str)
    return plain and type(left) is type(right) and repr(left) == repr(right)


def leaves_of(item: Any) -> list[Any]:
    """The members of nested tuples, which are merged one by one."""
    return [leaf for member in item for leaf in leaves_of(member)] if isinstance(item, tuple) else [item]


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Applies `function` across tuples of one structure, where `UNBOUND` matches any."""
    items = (first, *others)
    model = next((item for item in items if item is not UNBOUND), UNBOUND)
    if not isinstance(model, tuple):
        return function(*items)
    if any(
        item is not UNBOUND and (type(item) is not type(model) or len(item) != len(model)) for item in items
    ):
        raise MismatchError(f"a variable is a {type(model).__name__} whose make-up differs between paths")
    columns = zip(*([UNBOUND] * len(model) if item is UNBOUND else item for item in items), strict=True)
    members = [map_leaves(function, *column) for column in columns]
    return tuple_like(model, members)


@dataclass(frozen=True)
class Form:
    """The type of a variable that flows out of a branch or round a loop. An extent of None varies.

    Such a variable is three values of the graph: its contents, whether it was assigned, and its identity.
    The place of a view follows them.
    A number that has one of several `types` is held in their common type. Its identity is the position of
    its true type, and one more value follows for each type. All but the contents are dropped again unless
    something reads them.
    """

    dtype: DType
    kind: Kind
    extents: tuple[Index | None, ...] = ()
    order: tuple[int, ...] | None = None
    optional: bool = False
    writeable: bool | None = True
    types: tuple[NumberType, ...] = ()
    layout: Layout = Layout.KNOWN
    placing: Placing = Placing.WHOLE
    is_rounded: bool = False  # whether it may be an integer that its floating common type cannot hold

    @staticmethod
    def of(item: Any) -> Form:
        if isinstance(item, Array):
            optional = item.storage.assigned is not True
            writeable = item.writeable and item.storage.writeable
            types = tuple((variant.element_type, variant.kind) for variant in variants_of(item))
            form = Form(item.element_type, item.kind, item.extents, item.order, optional, writeable, types)
            form = replace(form, is_rounded=True) if item.storage.is_rounded else form
            if item.kind is not Kind.ARRAY:
                return form
            return replace(form, layout=places.layout_of(item), placing=places.placing_of(item))
        if not is_number(item):
            raise MismatchError(f"a variable holds a different {type(item).__name__} on different paths")
        return Form(
            dtype_of(type(item)), Kind.NUMPY_SCALAR if isinstance(item, np.generic) else Kind.PYTHON_SCALAR
        )

    def describe(self) -> str:
        return f"{self.dtype} {self.kind.value}" + (f" of rank {len(self.extents)}" if self.extents else "")

    @property
    def possible_types(self) -> tuple[NumberType, ...]:
        return self.types or ((self.dtype, self.kind),)

    def join(self, other: Form) -> Form:
        """The form that holds both."""
        dtype, kind = self.dtype, self.kind
        types = {*self.possible_types, *other.possible_types}
        if (dtype, kind) != (other.dtype, other.kind) or len(self.extents) != len(other.extents):
            weak = [form.kind is Kind.PYTHON_SCALAR for form in (self, other)]
            if self.extents or other.extents:
                raise MismatchError(
                    f"a variable is a {self.describe()} on one path and a {other.describe()} on another"
                )
            samples = [form.dtype.numpy.type(0) for form in (self, other)]
            dtype = dtype_of(
                np.result_type(*(x.item() if w else x for x, w in zip(samples, weak, strict=True)))
            )
            kind = Kind.PYTHON_SCALAR if all(weak) else Kind.NUMPY_SCALAR
        extents = tuple(a if a == b else None for a, b in zip(self.extents, other.extents, strict=True))
        return Form(
            dtype,
            kind,
            extents,
            self.order,
            self.optional or other.optional,
            self.writeable if self.writeable == other.writeable else None,
            tuple(sorted(types, key=lambda pair: (pair[0].numpy.num, pair[1].value)))
            if len(types) > 1
            else (),
            max(self.layout, other.layout) if self.order == other.order else Layout.UNKNOWN,
            max(self.placing, other.placing, Placing(self.order != other.order)),
            self.is_rounded or other.is_rounded,
        )

    @property
    def _place_length(self) -> int:
        return 1 + len(self.extents) if self.placing is Placing.STRIDED else 0

    def holding(self, item: Any) -> Form:
        """Widened if `item` is a Python int that may not fit, like -1 among unsigned values."""
        if self.dtype.kind in "fc":
            return replace(self, is_rounded=True) if _may_be_large(item) else self
        if isinstance(item, Array) and item.python_type is int:
            if not isinstance(known := item.known, Const):
                return replace(self, dtype=INT64) if self.dtype.is_integer and self.dtype.size < 8 else self
            item = int(known.value)
        if (
            type(item) is int
            and self.dtype.is_integer
            and not self.dtype.limits[0] <= item <= self.dtype.limits[1]
        ):
            if self.dtype.size == 8:
                raise MismatchError(f"a variable is {item} on one path and a {self.describe()} on another")
            return replace(self, dtype=INT64)
        return self

    def within(self, symbols: Callable[[Index], bool]) -> Form:
        """With every extent that fails `symbols` marked as varying."""
        return replace(self, extents=tuple(n if n is not None and symbols(n) else None for n in self.extents))

    def new_values(self) -> tuple[list[graph.Value], list[Var]]:
        """Values of this form, and the size symbols that they introduce."""
        shape = [Var("size", INDEX, 0, primitives.MAX_EXTENT) if n is None else n for n in self.extents]
        sizes = [
            size
            for size, extent in zip(shape, self.extents, strict=True)
            if extent is None and isinstance(size, Var)
        ]
        values = [
            graph.Value(self.dtype, tuple(shape), self.order),
            graph.Value(BOOL, ()),
            graph.Value(INT64, ()),
            *(graph.Value(dtype, ()) for dtype, _ in self.types if dtype is not self.dtype),
            *(graph.Value(INT64, ()) for _ in range(self._place_length)),
        ]
        return values, sizes

    def flatten(self, item: Any) -> list[graph.Value]:
        """The values for `item`. The first is new, so it may be consumed."""
        flags: list[Any] = [item is not UNBOUND, 0, *[0] * self._place_length]
        if item is UNBOUND:
            shape = [0 if extent is None else extent for extent in self.extents]
            contents = primitives.iota(shape, lambda *_: scalar.constant(self.dtype, 0)).read()
        else:
            array = primitives.as_array(item)
            flags = [array.storage.assigned, places.identity_of(array) if self.kind is Kind.ARRAY else 0]
            flags += places.place_of(array) if self._place_length else []
            if array.kind is Kind.PYTHON_SCALAR and array.element_type is INT64 and self.dtype.is_integer:
                self._check_range(Array.holding(array.contents()))
            contents = copy_value(array.contents(), self.order)
            contents = primitives.converted(Array.holding(contents), self.dtype).read()
        if self.types:
            flags[1:] = self._flatten_variants(item)
        return [contents, *places.as_values(flags)]

    def _flatten_variants(self, item: Any) -> list[Any]:
        array = primitives.as_array(0 if item is UNBOUND else item)
        positions = [0] if item is UNBOUND else list(map(self.types.index, Form.of(array).possible_types))
        given = dict(zip(positions, variants_of(array) or [array], strict=True))

        def renumbered(old: Expr) -> Expr:
            if len(positions) > 1 and positions == list(range(len(positions))):
                return old
            new = scalar.constant(INT64, positions[0])
            for number, position in enumerate(positions[1:], 1):
                new = scalar.select(scalar.equal(old, number), scalar.constant(INT64, position), new)
            return new

        values = [
            primitives.converted(Array.holding(copy_value(given[position].contents())), dtype)
            if position in given
            else dtype.numpy.type(0)
            for position, (dtype, _) in enumerate(self.types)
            if dtype is not self.dtype
        ]
        return [primitives.elementwise(renumbered, array.storage.choice), *values]

    def _check_range(self, number: Array) -> None:
        """A Python int that becomes a narrower type must not wrap."""
        if self.dtype is not INT64:
            low, high = self.dtype.limits[0], min(self.dtype.limits[1], INT64.limits[1])
            fits = primitives.elementwise(lambda x: (x >= low) & (x <= high), number)
            text = (
                f"Python integer {{}} out of bounds for {self.dtype}, which this variable is on another path"
            )
            primitives.check(fits, OverflowError, text, number)

    def wrap(self, values: Sequence[graph.Value]) -> Array:
        array = Array.holding(values[0], self.kind)
        array.storage.writeable = self.writeable
        if self.optional:
            array.storage.assigned = Array.holding(values[1])
        if self.kind is Kind.ARRAY:
            array.storage.identity = Array.holding(values[2])
            array.storage.place = tuple(map(Array.holding, values[3:])) if self._place_length else ()
            array.storage.layout, array.storage.is_lost = self.layout, self.placing is Placing.LOST
        if self.types:
            others = iter(values[3:])
            array.storage.is_rounded = self.is_rounded
            array.storage.choice = Array.holding(values[2])
            array.storage.variants = tuple(
                Array.holding(values[0] if dtype is self.dtype else next(others), kind)
                for dtype, kind in self.types
            )
            for variant in array.storage.variants:
                variant.storage.assigned = array.storage.assigned
        return array


def _may_be_large(item: Any) -> bool:
    """Whether `item` is an integer that float64 may have to round."""
    if isinstance(item, Array):
        known = item.known
        return item.element_type is INT64 and (known is None or max(map(abs, index.interval(known))) > 2**53)
    return isinstance(item, int | np.int64) and abs(int(item)) > 2**53


def join_forms(left: Any, right: Any) -> Form:
    if left is UNBOUND or right is UNBOUND:
        return replace(Form.of(right if left is UNBOUND else left), optional=True)
    return Form.of(left).join(Form.of(right)).holding(left).holding(right)


def select_number(condition: Array, left: Any, right: Any) -> Array:
    """`left if condition else right`, without a branch."""
    form = join_forms(left, right)
    pairs = zip(form.flatten(left), form.flatten(right), strict=True)
    chosen = [primitives.elementwise(scalar.select, condition, *map(Array.holding, pair)) for pair in pairs]
    return form.wrap([array.read() for array in chosen])


def possible_storages(item: Any) -> set[Storage]:
    """Every storage that `item` may share memory with at run time."""
    is_array = isinstance(item, Array) and item.kind is Kind.ARRAY
    if not is_array:
        return set()
    derivation = item.storage.derivation
    return {item.storage, *item.storage.twins, *possible_storages(derivation and derivation.source)}


def may_alias(left: Any, right: Any) -> bool:
    return isinstance(right, Array) and right.storage in possible_storages(left)


def link_twins(merged: Sequence[Array], paths: Sequence[Sequence[Any]]) -> None:
    """Records what `merged` may share memory with, given what each of them is on each path."""
    scopes = current().scopes
    for path in paths:
        for position, (array, item) in enumerate(zip(merged, path, strict=True)):
            twins = {storage for storage in possible_storages(item) if storage.scope in scopes}
            twins |= {merged[other].storage for other in range(position) if may_alias(item, path[other])}
            for twin in twins - {array.storage}:
                link(array.storage, twin)
            if twins and (item.index_map is not None or item.storage in _parts):
                _parts.add(array.storage)


def link(one: Storage, other: Storage) -> None:
    one.twins.add(other)
    other.twins.add(one)


def write_back(argument: Storage) -> None:
    """Gives an argument the writes that went to the variables which may have held it."""
    builder = current()
    latest = {storage: number for number, (storage, _, _) in enumerate(builder.journal)}
    writers = sorted(argument.twins & builder.scope.modified & latest.keys(), key=latest.__getitem__)
    for storage in writers:
        is_whole = storage not in _parts and storage.value.shape == argument.value.shape
        is_whole = is_whole and isinstance(storage.identity, Array)
        if not (is_whole and argument.writeable and storage.scope is builder.scope):
            raise UnsupportedError(AMBIGUOUS_WRITE)
    outdated = builder.scope.outdated - {argument}
    for storage in writers:
        builder.scope.outdated = set()
        is_argument = primitives.elementwise(scalar.equal, storage.identity, argument.identity)
        Array(argument).assign(
            primitives.elementwise(scalar.select, is_argument, Array(storage), Array(argument))
        )
    builder.scope.outdated = outdated
