"""Integers that stand for real numbers: conversions in both directions, and fixed-point rescaling."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.errors import error_like
from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT32, INT32, INT64, dtype_of
from jitcore.ir.expr import Expr
from jitcore.ops.options import require_one_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import Operator

# One for the tensor, or one for each channel of its last axis.
Factor = np.float64 | NDArray[np.float64]
# Adding 0.5 itself would carry the float just below it up to 1.
_ALMOST_HALF = np.nextafter(np.float32(0.5), np.float32(0))


def folded(function: Callable[[Any], Any], array: Array) -> Array:
    """`function(array)`, which NumPy works out right now if `array` is a constant."""
    data = primitives.constant_data(array)
    if data is None:
        return primitives.as_array(function(array))
    with np.errstate(all="ignore"):
        return primitives.constant(np.asarray(function(data)))


def nearest(real: Any) -> Any:
    """Rounds float32, with halves going away from zero."""
    return np.trunc(real + np.copysign(_ALMOST_HALF, real))


@dataclass(frozen=True, eq=False)
class Grid:
    """The reals `scale * (level - zero_point)`, for each level of `dtype`.

    Both parameters broadcast against the tensor. The methods take NumPy arrays and traced ones alike.
    """

    dtype: np.dtype[Any]
    scale: Any
    zero_point: Any

    @property
    def reach(self) -> int:
        """The furthest that a level can be from the zero point, on a grid with only one."""
        limits = np.iinfo(self.dtype)
        return max(int(self.zero_point) - limits.min, limits.max - int(self.zero_point))

    def offsets(self, levels: Any, dtype: type[np.signedinteger[Any]] = np.int32) -> Any:
        """The levels counted from the zero point, so that 0 means zero."""
        return np.subtract(levels, self.zero_point.astype(dtype), dtype=dtype)

    def reals(self, levels: Any) -> Any:
        offsets = self.offsets(levels, np.int32 if self.dtype.itemsize < 4 else np.int64)
        return offsets.astype(np.float32) * self.scale

    def levels(self, reals: Any) -> Any:
        """The nearest levels. NaN gets the lowest."""
        limits = np.iinfo(self.dtype)
        highest = np.float32(limits.max - (limits.max >> 24))  # the last that float32 holds exactly
        levels = nearest(reals / self.scale) + self.zero_point.astype(np.float32)
        levels = np.minimum(np.where(levels > limits.min, levels, np.float32(limits.min)), highest)
        # Going through int32 keeps the conversion in vector registers.
        return levels.astype(np.promote_types(self.dtype, np.int32)).astype(self.dtype)


def spanned(reals: Any, axes: tuple[int, ...], is_asymmetric: bool) -> tuple[Any, Any]:
    """`reals` as offsets from the zero point of an 8-bit grid that just spans them along `axes`, and its
    scale. The scale carries any NaN."""
    if is_asymmetric:
        low, high = reals.min(axes, keepdims=True, initial=0), reals.max(axes, keepdims=True, initial=0)
        steps, span = 255, high - low
    else:
        steps, span = 127, np.abs(reals).max(axes, keepdims=True, initial=0)
    # A span that is too small to invert is as good as none.
    inverse = np.where(span > 1e-36, steps / span, 0)
    offsets = nearest(reals * inverse)
    if is_asymmetric:
        offsets = np.minimum(offsets, nearest(low * inverse) + steps)
    # The limits tell the schedules that the offsets fit in 16 bits.
    whole = primitives.elementwise(lambda x: _clamped(scalar.cast(x, INT32), -steps, steps), offsets)
    return whole, span / steps


class Rounding(enum.Enum):
    """The ways in which LiteRT's reference kernels multiply an integer by a real number."""

    TWICE = enum.auto()  # after a 31-bit multiplier, halves up, and again after the shift, halves outwards
    ONCE = enum.auto()  # a 31-bit multiplier; halves go outwards
    COARSE = enum.auto()  # a 15-bit multiplier, which leaves room for a total of 48; halves go up


def rescaled(
    total: Array,
    factor: Factor,
    rounding: Rounding,
    reach: float = np.inf,
    finish: Callable[[Expr], Expr] = lambda x: x,
    is_rectified: bool = False,
) -> Array:
    """`finish(total * factor)` in integers alone. A product beyond 2**30 may saturate there.

    No total is further from zero than `reach`. If `is_rectified`, `finish` treats all below zero as zero.
    """
    bits, wide = (15, INT64) if rounding is Rounding.COARSE else (31, INT32)
    fraction, exponent = np.frexp(factor)
    multiplier = np.floor(fraction * 2.0**31 + 0.5)
    multiplier = np.minimum(np.floor(multiplier / 2.0 ** (31 - bits) + 0.5), 2**bits - 1)
    multiplier = np.where(exponent < bits - 62, 0, multiplier)
    left, right = np.clip(exponent, 0, 30), np.clip(-exponent, 0, 62 - bits)
    if rounding is Rounding.TWICE and np.all(reach * 2.0**left < 2**29):
        return _rounded_twice(total, multiplier, left, np.minimum(right, 30), finish, is_rectified)

    def element(x: Expr, multiplier: Expr, left: Expr, right: Expr) -> Expr:
        x = scalar.cast(x, wide)
        if np.any(exponent > 0):
            room = ((1 << 62 - bits) - 1) >> scalar.cast(left, wide)
            x = _clamped(x, -room, room) << scalar.cast(left, wide)
        product = scalar.cast(x, INT64) * scalar.cast(multiplier, INT64)
        if rounding is Rounding.TWICE:
            high = scalar.cast((product + (1 << 30)) >> 31, INT32)
            nudge = scalar.apply("maximum", (0x40000000 >> 31 - right) + (high >> 31), 0)
            return finish((high + nudge) >> right)
        if rounding is Rounding.ONCE:
            product = product + scalar.cast(x >> 31, INT64)
        halves = product >> scalar.cast(right + (bits - 1), INT64)
        return finish(scalar.cast((halves + 1) >> 1, wide))

    parameters = (compact(item.astype(np.int32)) for item in (multiplier, left, right))
    return primitives.elementwise(element, total, *parameters)


def _rounded_twice(
    total: Array, multiplier: Any, left: Any, right: Any, finish: Callable[[Expr], Expr], is_rectified: bool
) -> Array:
    """With two bits to spare, the upper half of the product holds all that either rounding looks at."""

    def element(x: Expr, multiplier: Expr, left: Expr, right: Expr, halves: Expr, outwards: Expr) -> Expr:
        x = scalar.cast(x, INT32)
        doubled = scalar.cast(scalar.cast(x << left, INT64) * scalar.cast(multiplier, INT64) >> 32, INT32)
        return finish((doubled + (halves if is_rectified else halves + (x >> 31 & outwards))) >> right)

    parameters = multiplier, left + 2, right + 1, (1 << right) | 1, np.where(right > 0, -2, 0)
    return primitives.elementwise(element, total, *(compact(item.astype(np.int32)) for item in parameters))


def requantized(
    total: Array, unit: Factor, grid: Grid, limits: Sequence[int], rounding: Rounding, reach: float = np.inf
) -> Array:
    """The levels nearest to `total * unit` within `limits`, on a grid with one scale."""
    zero_point = int(grid.zero_point)

    def finish(offset: Expr) -> Expr:
        low, high = (max(min(limit - zero_point, 1 << 30), -1 << 30) for limit in limits)
        return scalar.cast(_clamped(offset, low, high) + zero_point, dtype_of(grid.dtype))

    return rescaled(total, unit / np.float64(grid.scale), rounding, reach, finish, limits[0] >= zero_point)


def compact(parameter: NDArray[Any]) -> Any:
    """A scalar if all the values agree, so that kernels hold it as a literal."""
    return parameter.flat[0] if np.all(parameter == parameter.flat[0]) else parameter


def _clamped(x: Expr, low: Expr | int, high: Expr | int) -> Expr:
    return scalar.apply("minimum", scalar.apply("maximum", x, low), high)


class _Conversion(Operator):
    """A file keeps scales on its tensors, so a call that passes one is recorded as plain arithmetic."""

    def record(
        self, definition: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        if all(item is None for item in arguments[1:]):
            return super().record(definition, arguments, options)
        return definition(*(None if item is None else primitives.as_array(item) for item in arguments))


def _given_grid(dtype: np.dtype[Any], scale: Array | None, zero_point: Array | None) -> Grid:
    if dtype.kind not in "iu" or (zero_point is not None and not zero_point.element_type.is_integer):
        raise error_like(TypeError, "quantized values and zero points must be integers")
    if scale is None:
        raise error_like(TypeError, "quantized values need a scale")
    shift = 0 if zero_point is None else zero_point
    return Grid(dtype, primitives.converted(scale, FLOAT32), primitives.elementwise(lambda x: x, shift))


def _quantize(x: Array, scale: Array | None = None, zero_point: Array | None = None) -> Any:
    """`x / scale + zero_point`, rounded and saturated to the type of `zero_point`, or to int8 without one."""
    require_one_type(x, floating=True)
    grid = _given_grid(
        np.dtype(np.int8) if zero_point is None else zero_point.element_type.numpy, scale, zero_point
    )
    return grid.levels(primitives.converted(x, FLOAT32))


def _dequantize(x: Array, scale: Array | None = None, zero_point: Array | None = None) -> Any:
    """`scale * (x - zero_point)` in float32. Without parameters, it widens float16."""
    if x.element_type.is_float and scale is None and zero_point is None:
        return primitives.converted(x, FLOAT32)
    return _given_grid(x.element_type.numpy, scale, zero_point).reals(x)


quantize = _Conversion(_quantize, "quantize", "QUANTIZE")
dequantize = _Conversion(_dequantize, "dequantize", "DEQUANTIZE")
