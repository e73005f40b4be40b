"""The primitives that every operator is written with. Each adds one node to the graph being traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.errors import Failure, UnsupportedError, error_like, user_position
from jitcore.ir import graph, index, scalar
from jitcore.ir.combiner import Combiner, Merge
from jitcore.ir.dtypes import BOOL, INDEX, INT64, UINT64, DType, dtype_of
from jitcore.ir.expr import FALSE, TRUE, Const, Expr, Index, Var, is_apply
from jitcore.tracing.array import Array, Kind, copy_value
from jitcore.tracing.builder import current
from jitcore.tracing.view import IndexMap, positions_over

# No array can be longer on any machine, and sums of such sizes cannot overflow.
MAX_EXTENT = 1 << 48
PYTHON_SCALARS = (bool, int, float, complex)


def _value(dtype: DType, shape: Sequence[Index], order: tuple[int, ...] | None = None) -> graph.Value:
    return graph.Value(dtype, index.plain_all(shape), order)


# Making arrays


def iota(
    shape: Sequence[Index],
    element: Callable[..., Index],
    kind: Kind | None = None,
    order: tuple[int, ...] | None = None,
) -> Array:
    """The array whose element at some positions is `element(*positions)`. Indices become int64."""
    positions = positions_over(shape)
    expr = element(*positions)
    expr = expr if isinstance(expr, Expr) and expr.dtype is not INDEX else scalar.cast(expr, INT64)
    node = current().emit(
        graph.Iota, [], [_value(expr.dtype, shape, order)], positions=positions, element=expr
    )
    return Array.holding(node.outputs[0], kind)


def from_expr(expr: Index, kind: Kind = Kind.NUMPY_SCALAR) -> Array:
    """A scalar holding an expression over symbols."""
    return iota((), lambda: expr, kind)


def empty(shape: Sequence[Index], dtype: DType, order: tuple[int, ...] | None = None) -> Array:
    return Array.holding(
        current().emit(graph.Empty, [], [_value(dtype, shape, order)]).outputs[0], Kind.ARRAY
    )


def constant(data: NDArray[Any]) -> Array:
    """An array with the contents of `data`, which is not copied and must not change afterwards."""
    dtype = dtype_of(data.dtype)
    if data.ndim > 1 and data.flags.f_contiguous and not data.flags.c_contiguous:
        return constant(data.T).viewed(data.shape, lambda *at: at[::-1])
    if data.size == 1:
        return iota(data.shape, lambda *_: scalar.constant(dtype, data.flat[0]), Kind.ARRAY)
    node = current().emit(graph.Constant, [], [_value(dtype, data.shape)], data=np.ascontiguousarray(data))
    return Array.holding(node.outputs[0])


def constant_data(array: Array) -> NDArray[Any] | None:
    """The contents of `array`, if it is a whole constant or uniformly one number."""
    node, known = array.storage.value.producer, array.known
    if (
        isinstance(node, graph.Constant)
        and array.index_map is None
        and array.storage.scope is current().scope
    ):
        return node.data
    shape = [extent for extent in array.extents if isinstance(extent, int)]
    if isinstance(known, Const) and len(shape) == array.ndim:
        return np.broadcast_to(np.array(known.value, array.dtype), shape)
    return None


def as_array(item: Any) -> Array:
    """A traced array or scalar for a traced or concrete one, or for nested sequences of them."""
    if isinstance(item, Array):
        return item
    if type(item) in PYTHON_SCALARS:
        if type(item) is int and not INT64.limits[0] <= item <= INT64.limits[1]:
            raise UnsupportedError(f"the Python int {item} does not fit in 64 bits")
        return from_expr(scalar.constant(dtype_of(type(item)), item), Kind.PYTHON_SCALAR)
    if isinstance(item, np.generic):
        return from_expr(scalar.constant(dtype_of(item.dtype), item))
    if isinstance(item, Expr):
        return from_expr(item, Kind.PYTHON_SCALAR if item.dtype is INDEX else Kind.NUMPY_SCALAR)
    if type(item) is np.ndarray:
        return constant(item.copy("K"))
    if isinstance(item, list | tuple | range):
        result: Array = current().library.call(np.array, (item,), {})
        return result
    raise UnsupportedError(f"a {type(item).__name__} is used as an array")


# Sizes and checks


def as_index(item: Any) -> Index:
    """An integer scalar as an index expression."""
    if isinstance(item, Expr):
        return index.plain(item)
    if not isinstance(item, Array):
        if not hasattr(item, "__index__"):
            raise error_like(TypeError, f"'{type(item).__name__}' object cannot be interpreted as an integer")
        return int(item.__index__())
    if item.ndim or item.element_type.kind not in "biu":
        return item.__index__()  # raises the TypeError
    known = None if item.element_type is UINT64 else item.known
    if known is not None and not is_apply(position := scalar.cast(known, INDEX), "cast"):
        return index.plain(position)
    if item.element_type is UINT64:
        item = elementwise(lambda x: scalar.cast(scalar.apply("minimum", x, INT64.limits[1]), INT64), item)
    if item.kind is Kind.ARRAY:
        return symbol(item, *item.element_type.limits)
    value = item.read()
    for scope in current().scopes:
        if value in scope.symbols:
            return scope.symbols[value]
    var = current().scope.symbols[value] = symbol(item, *item.element_type.limits)
    return var


def symbol(item: Array, lower: Index | None = None, upper: Index | None = None, name: str = "n") -> Var:
    """A new symbol for an integer scalar. The caller vouches for the inclusive bounds."""
    var = Var(item.storage.value.name or name, INDEX, lower, upper)
    if (known := item.known) is not None:
        example = scalar.substitution({other: index.typical(other) for other in known.variables})(known)
        var.facts.update({"typical": int(example.value)} if isinstance(example, Const) else {})
    current().emit(graph.Symbol, [item.read()], [], var=var)
    return var


def check(condition: Array | Expr | bool, builtin: type[Exception], message: str, *details: Any) -> None:
    """Raises `builtin` unless `condition` holds throughout: now if that is known, or else at run time.

    `message` has a `{}` for each of up to three integer `details`, which are scalars or shaped like
    `condition`.
    """
    _check(condition, Failure(builtin, message, user_position()), details, [])


def checked(value: Array, condition: Array, builtin: type[Exception], message: str, *details: Any) -> Array:
    """`value`, for use only after `condition`, of the same shape, has been checked."""
    output = value.read().like() if value.index_map is None else _value(value.element_type, value.extents)
    kept = _check(condition, Failure(builtin, message, user_position()), (value, *details), [output])
    return Array.holding(output) if kept else value


def _check(
    condition: Array | Expr | bool, failure: Failure, details: Sequence[Any], outputs: list[graph.Value]
) -> bool:
    known = condition.known if isinstance(condition, Array) else scalar.truth(condition)
    if known is TRUE:
        return False
    reported = details[len(outputs) :]
    is_scalar = not isinstance(condition, Array) or not condition.extents
    if known is FALSE and is_scalar and all(isinstance(item, int | Const) for item in reported):
        raise error_like(failure.builtin, failure.message.format(*map(as_index, reported)))
    emit_check(as_array(condition), failure, [as_array(item) for item in details], outputs)
    return True


def emit_check(
    condition: Array, failure: Failure, details: Sequence[Array] = (), outputs: Sequence[graph.Value] = ()
) -> None:
    if current().open_handlers:
        raise UnsupportedError(
            "an error that depends on run-time values may be raised inside `try` or `with`"
        )
    current().emit(graph.Check, [item.read() for item in (condition, *details)], outputs, failure=failure)


def shape_text(*shapes: Sequence[Index]) -> str:
    def text(shape: Sequence[Index]) -> str:
        extents = [str(extent) if isinstance(extent, int) else "?" for extent in shape]
        return f"({','.join(extents)}{',' if len(extents) == 1 else ''})"

    return " ".join(map(text, shapes))


def broadcast_shapes(*shapes: Sequence[Index]) -> graph.Shape:
    rank = max(map(len, shapes), default=0)
    result: list[Index] = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            other = result[axis]
            if extent == 1 or extent == other:
                continue
            if other == 1:
                result[axis] = extent
                continue
            fits = scalar.equal(extent, other) | scalar.equal(extent, 1) | scalar.equal(other, 1)
            text = f"operands could not be broadcast together with shapes {shape_text(*shapes)}"
            check(fits, ValueError, text + " (sizes {} and {})", other, extent)
            if index.proves(~scalar.equal(extent, 1)) and not isinstance(other, int):
                result[axis] = extent
            elif not index.proves(scalar.equal(extent, other)):
                result[axis] = index.plain(scalar.select(scalar.equal(other, 1), extent, other))
    return tuple(result)


def broadcast(array: Array, shape: Sequence[Index]) -> Array:
    """A view of `array` with `shape`, which the caller knows it broadcasts to."""
    if array.extents == tuple(shape):
        return array
    skipped = len(shape) - array.ndim
    # A size that is only known at run time may turn out to be one, and then the axis stands still.
    moves = [
        0 if extent == 1 else scalar.select(scalar.equal(extent, full), 1, 0)
        for extent, full in zip(array.extents, shape[skipped:], strict=True)
    ]
    return array.viewed(shape, lambda *at: [i * move for i, move in zip(at[skipped:], moves, strict=True)])


def fitted(array: Array, shape: Sequence[Index]) -> Array:
    """`array` broadcast to `shape` as the right side of an assignment is, or NumPy's error."""
    shapes = shape_text(array.extents), shape_text(shape)
    text = "could not broadcast input array from shape {} into shape {}".format(*shapes)
    extra = max(array.ndim - len(shape), 0)
    for extent, full in zip(array.extents[::-1], [*shape[::-1], *[1] * extra], strict=False):
        check(scalar.equal(extent, full) | scalar.equal(extent, 1), ValueError, text)
    if extra:
        array = array.viewed(array.extents[extra:], lambda *at: (0,) * extra + at)
    return broadcast(array, shape)


# Computing


def elementwise(function: Callable[..., Expr], *arguments: Any) -> Array:
    """Applies `function`, from scalar expressions to one, across arrays that broadcast together."""
    arrays = [as_array(item) for item in arguments]
    shape = broadcast_shapes(*(array.extents for array in arrays))
    orders = {array.order for array in arrays if sum(extent != 1 for extent in array.extents) > 1}
    order = orders.pop() if len(orders) == 1 else None
    inputs, operands, elements = [], [], []
    for array in arrays:
        known = array.known
        if known is None:
            inputs.append((broadcast(array, shape) if array.extents else array).read())
            operands.append(Var("element", array.element_type))
        elements.append(operands[-1] if known is None else known)
    element = function(*elements)
    element = scalar.cast(element, INT64) if element.dtype is INDEX else element
    output = _value(element.dtype, shape, order if order and len(order) == len(shape) else None)
    if inputs:
        current().emit(graph.Map, inputs, [output], operands=tuple(operands), element=element)
    else:
        current().emit(graph.Iota, [], [output], positions=positions_over(shape), element=element)
    return Array.holding(output)


def converted(array: Array, dtype: DType) -> Array:
    """`array` itself if it has type `dtype`, or else a cast of it."""
    return array if array.element_type is dtype else elementwise(lambda x: scalar.cast(x, dtype), array)


def reindex(
    array: Array, shape: Sequence[Index], index_map: IndexMap, valid: Callable[..., Expr | bool] | None = None
) -> Array:
    """A new array like `array.viewed(shape, index_map)`, but zero wherever `valid(*positions)` is false."""
    positions = positions_over(shape)
    node = current().emit(
        graph.Reindex,
        [array.read()],
        [_value(array.element_type, shape)],
        positions=positions,
        indices=index.plain_all(index_map(*positions)),
        valid=scalar.truth(valid(*positions)) if valid else TRUE,
    )
    return Array.holding(node.outputs[0])


def _together(arrays: Sequence[Array]) -> list[Array]:
    shape = broadcast_shapes(*(array.extents for array in arrays))
    return [broadcast(array, shape) for array in arrays]


def gather(source: Array, indices: Sequence[Array]) -> Array:
    """`source[indices]`, given one integer array per axis. They must be in range and not negative."""
    indices = _together(indices)
    output = _value(source.element_type, indices[0].extents)
    current().emit(graph.Gather, [item.read() for item in (source, *indices)], [output])
    return Array.holding(output)


def scatter(
    target: Array,
    indices: Sequence[Array],
    source: Array,
    combine: Callable[[Expr, Expr], Expr] = lambda old, new: new,
    mask: Array | bool = True,
    unique: bool = False,
) -> None:
    """`target[indices] = combine(target[indices], source)` where `mask`, one position after another.

    Indices are as for `gather`, but may be anything where `mask` is false. `unique` promises that no
    element is hit twice, which lets the positions run in parallel.
    """
    target.require_writeable()
    if (view := target.index_map) is not None:

        def coordinate(axis: int) -> Array:
            return elementwise(
                lambda *at: scalar.cast(view.at([scalar.cast(i, INDEX) for i in at])[axis], INT64), *indices
            )

        shape = broadcast_shapes(source.extents, *(item.extents for item in indices))
        source, indices = broadcast(source, shape), [coordinate(axis) for axis in range(len(view.indices))]
    values = [item.read() for item in _together([source, as_array(mask), *indices])]
    base = target.storage.read()
    operands = Var("old", base.dtype), Var("new", source.element_type)
    inputs = [base, *(copy_value(value) if value is base else value for value in values)]
    node = current().emit(
        graph.Scatter, inputs, [base.like()], operands=operands, element=combine(*operands), unique=unique
    )
    target.storage.write(node.outputs[0])


def _combiner(arrays: Sequence[Array], identity: Sequence[Any], merge: Merge) -> Combiner:
    pairs = zip(arrays, identity, strict=True)
    return Combiner.of([scalar.constant(array.element_type, item) for array, item in pairs], merge)


def reduce(
    arrays: Sequence[Array], axes: Sequence[int], identity: Sequence[Any], merge: Merge
) -> list[Array]:
    """Merges tuples of elements along `axes`. `merge(left, right)` is associative and commutative."""
    arrays = _together(arrays)
    kept = [axis for axis in range(arrays[0].ndim) if axis not in axes]
    order = arrays[0].order and tuple(kept.index(axis) for axis in arrays[0].order or () if axis in kept)
    outputs = [
        _value(item.element_type, [item.extents[axis] for axis in kept], order or None) for item in arrays
    ]
    combiner = _combiner(arrays, identity, merge)
    current().emit(
        graph.Reduce, [item.read() for item in arrays], outputs, axes=tuple(axes), combiner=combiner
    )
    return [Array.holding(output) for output in outputs]


def scan(arrays: Sequence[Array], axis: int, identity: Sequence[Any], merge: Merge) -> list[Array]:
    """The inclusive running merge along `axis`. `merge(earlier, later)` is associative."""
    arrays = _together(arrays)
    outputs = [_value(item.element_type, item.extents, item.order) for item in arrays]
    combiner = _combiner(arrays, identity, merge)
    current().emit(graph.Scan, [item.read() for item in arrays], outputs, axis=axis, combiner=combiner)
    return [Array.holding(output) for output in outputs]


def callback(
    function: Callable[..., Sequence[Any]],
    arguments: Sequence[Array],
    results: Sequence[tuple[DType, Sequence[Index]]],
    description: str,
    pure: bool = True,
    fallback: bool = False,
    calls: tuple[Any, Callable[[Sequence[Any]], Any] | None] = (None, None),
) -> list[Array]:
    """Calls `function` with read-only NumPy arrays on every run. It returns one array for each result.

    `calls` is the `operator` and `arguments` of the node.
    """
    if current().open_handlers:
        raise UnsupportedError(f"{description} is called inside `try` or `with`")
    outputs = [_value(dtype, shape) for dtype, shape in results]
    fields = {"function": function, "description": description, "pure": pure, "fallback": fallback}
    fields["operator"], fields["arguments"] = calls
    current().emit(graph.Callback, [item.read() for item in arguments], outputs, **fields)
    return [Array.holding(output) for output in outputs]


def truth(item: Any) -> Array | bool:
    """What `bool(item)` gives: a Python bool if that is known, or else a traced one."""
    if not isinstance(item, Array):
        return bool(item)
    if item.extents:
        text = "The truth value of an array with {} elements is ambiguous. Use a.any() or a.all()"
        size = index.product(item.extents)
        check(scalar.equal(size, 1), ValueError, text, size)
        item = item.viewed((), lambda: (0,) * item.ndim)
    if item.element_type is not BOOL or item.kind is not Kind.PYTHON_SCALAR:
        item = elementwise(lambda x: scalar.cast(x, BOOL), item)
        item.kind = Kind.PYTHON_SCALAR
    known = item.known
    return known is TRUE if isinstance(known, Const) else item
