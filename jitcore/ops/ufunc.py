"""What all ufuncs share: type resolution, weak Python scalars, broadcasting, `out` and `where`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT16, FLOAT32, INT64, DType, dtype_of
from jitcore.ir.expr import Expr, Index
from jitcore.ops.library import implements
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.operator import Operator

Element = Callable[..., Any]


def weak_type(item: Any) -> type | None:
    """`int`, `float` or `complex` for a Python scalar, which takes the type of what it meets."""
    kind = item.python_type if isinstance(item, Array) else type(item)
    return kind if kind in (int, float, complex) else None


def result_type(*items: Any) -> DType:
    """`np.result_type`, where traced Python scalars are weak too."""
    samples = [weak() if (weak := weak_type(item)) else primitives.as_array(item).dtype for item in items]
    return dtype_of(np.result_type(*samples))


def require_cast(
    source: np.dtype[Any], target: np.dtype[Any], casting: Any, role: str = "array data"
) -> None:
    if not np.can_cast(source, target, casting):
        message = f"Cannot cast {role} from {source!r} to {target!r} according to the rule '{casting}'"
        raise error_like(TypeError, message)


def require_in_bounds(value: Index, dtype: DType, is_unused: Expr | bool = False) -> None:
    """Checks that an integer `dtype` holds the Python int `value`."""
    low, high = dtype.limits
    fits = scalar.all_of([value >= low, value <= min(high, INT64.limits[1])]) | scalar.truth(is_unused)
    primitives.check(fits, OverflowError, f"Python integer {{}} out of bounds for {dtype}", value)


def as_type(item: Any, dtype: DType) -> Array:
    """`item` converted to `dtype`. A Python int has to fit, as in NumPy."""
    if weak_type(item) is int and dtype.is_integer:
        low, high = dtype.limits
        if isinstance(item, int) and not low <= item <= high:
            raise error_like(OverflowError, f"Python integer {item} out of bounds for {dtype}")
        if isinstance(item, Array) and dtype is not INT64:
            require_in_bounds(primitives.as_index(item), dtype)
    if type(item) in primitives.PYTHON_SCALARS:
        return primitives.from_expr(
            scalar.constant(dtype, float(item) if weak_type(item) is int and not dtype.is_integer else item)
        )
    return primitives.converted(primitives.as_array(item), dtype)


def store_result(result: Array, out: Any, where: Any = True, casting: Any = "same_kind") -> Array:
    """What a function with an `out` parameter returns: `result`, or `out` with `result` written to it."""
    if out is None:
        return result
    if not isinstance(out, Array) or out.kind is not Kind.ARRAY:
        raise error_like(TypeError, "return arrays must be of ArrayType")
    require_cast(result.dtype, out.dtype, casting, "output")
    if result.ndim > out.ndim:
        shapes = primitives.shape_text(out.extents), primitives.shape_text(result.extents)
        raise error_like(
            ValueError, "output operand with shape {} doesn't match the broadcast shape {}".format(*shapes)
        )
    result = primitives.converted(result, out.element_type)
    if where is not True:
        result = primitives.elementwise(scalar.select, where, result, out)
    out.assign(primitives.fitted(result, out.extents))
    return out


def widened(x: Expr) -> Expr:
    """A float16 as the float32 that it is computed in. Other types stay."""
    return scalar.cast(x, FLOAT32) if x.dtype is FLOAT16 else x


class Ufunc:
    """A NumPy ufunc, defined by what it does to one element of each operand.

    `on_real` gets scalar expressions of the types that NumPy resolves the call to, and returns one expression
    or a tuple of them. It sees float16 as float32 unless `widens` is false. `on_complex` takes its place for
    complex operands. `validate` gets the converted arrays and `where`, to add checks. `builtin` and
    `options_table` are as for an `Operator`.
    """

    def __init__(
        self,
        original: np.ufunc | str,
        on_real: Element,
        on_complex: Element | None = None,
        *,
        validate: Callable[..., None] | None = None,
        widens: bool = True,
        builtin: str | None = None,
        options_table: str | None = None,
    ) -> None:
        self._original, self.validate, self._widens = original, validate, widens
        self._on_real, self._on_complex = on_real, on_complex or on_real
        name = getattr(original, "__name__", str(original))
        self.operator = Operator(lambda *operands: self(*operands), name, builtin, options_table)
        implements(original)(self)

    def element(self, *operands: Expr) -> Any:
        """The result for operands of resolved types, before it is rounded to float16."""
        if self._widens:
            operands = tuple(map(widened, operands))
        return (self._on_complex if operands[0].dtype.is_complex else self._on_real)(*operands)

    @property
    def original(self) -> np.ufunc:
        if isinstance(self._original, np.ufunc):
            return self._original
        module, _, name = self._original.rpartition(".")
        found: np.ufunc = getattr(importlib.import_module(module), name)
        return found

    def resolve(self, inputs: Sequence[Any], dtype: Any = None, casting: Any = "same_kind") -> list[DType]:
        """The types of the operands, then of the results, that NumPy computes this call in."""
        original = self.original
        types = [weak_type(item) or primitives.as_array(item).dtype for item in inputs]
        if all(isinstance(item, type) for item in types):
            types = [np.dtype(item) for item in types]
        fixed: dict[str, Any] = (
            {}
            if dtype is None
            else {"signature": (None,) * original.nin + (np.dtype(dtype),) * original.nout}
        )
        try:
            resolved = original.resolve_dtypes((*types, *[None] * original.nout), casting=casting, **fixed)
        except TypeError as error:
            raise error_like(TypeError, str(error)) from None
        return [dtype_of(item) for item in resolved]

    def compute(self, elements: Sequence[Expr], results: Sequence[DType]) -> tuple[Expr, ...]:
        """`element` on operands of resolved types, rounded to the types of the results."""
        values = self.element(*elements)
        values = values if isinstance(values, tuple) else (values,)
        return tuple(scalar.cast(value, dtype) for value, dtype in zip(values, results, strict=True))

    def over_arrays(self, operands: Sequence[Array], results: Sequence[DType]) -> tuple[Array, ...]:
        """`compute` at every position."""

        def result(number: int) -> Array:
            return primitives.elementwise(lambda *items: self.compute(items, results)[number], *operands)

        return tuple(map(result, range(len(results))))

    def __call__(
        self,
        *arguments: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: Any = "same_kind",
    ) -> Any:
        count, result_count = self.original.nin, self.original.nout
        inputs = [item if weak_type(item) else primitives.as_array(item) for item in arguments[:count]]
        outs = arguments[count:] or (out if isinstance(out, tuple) else (out,))
        outs = (*outs, *[None] * result_count)[:result_count]
        if where is not True and any(item is None for item in outs):
            raise UnsupportedError("`where` without `out` leaves elements uninitialized")
        types = self.resolve(inputs, dtype, casting)
        if types[count].kind == "b" and types[0].is_integer and int in map(weak_type, inputs):
            inputs, types = _exact_comparison(inputs, types)
        operands = [as_type(item, dtype) for item, dtype in zip(inputs, types, strict=False)]
        if isinstance(outs[0], Array) and not all(
            isinstance(n, int) for item in operands for n in item.extents
        ):
            # Fitting each operand to the target, rather than their broadcast, keeps `a += b` in place.
            shape = outs[0].extents
            operands = [
                primitives.fitted(item, shape[-item.ndim :]) if 0 < item.ndim <= len(shape) else item
                for item in operands
            ]
        if self.validate:
            self.validate(*operands, where=where)
        results = self.operator.record(lambda *arrays: self.over_arrays(arrays, types[count:]), operands, {})
        stored = tuple(
            store_result(result, target, where, casting) for result, target in zip(results, outs, strict=True)
        )
        return stored if result_count > 1 else stored[0]


def _exact_comparison(inputs: list[Any], types: list[DType]) -> tuple[list[Any], list[DType]]:
    """NumPy compares integers with any Python int, even one that their type cannot hold."""
    low, high = types[0].limits
    number = next(position for position, item in enumerate(inputs) if weak_type(item) is int)
    value = inputs[number]
    if isinstance(value, int) and low <= value <= high:
        return inputs, types
    if isinstance(value, int):
        inputs = [*inputs[:number], np.inf if value > high else -np.inf, *inputs[number + 1 :]]
        return inputs, [FLOAT32, FLOAT32, *types[2:]]
    wide = [types[0] if types[0].size == 8 and position != number else INT64 for position in range(2)]
    return inputs, [*wide, *types[2:]]


def ufunc(
    original: np.ufunc | str, on_complex: Element | None = None, **options: Any
) -> Callable[[Element], Ufunc]:
    return lambda on_real: Ufunc(original, on_real, on_complex, **options)
