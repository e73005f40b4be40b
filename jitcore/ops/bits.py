"""Ufuncs on the bits of integers."""

from __future__ import annotations

import operator

import numpy as np

from jitcore.ir import scalar
from jitcore.ir.dtypes import same_size
from jitcore.ir.expr import Expr
from jitcore.ops import arithmetic
from jitcore.ops.ufunc import Ufunc, ufunc

bitwise_and = Ufunc(np.bitwise_and, operator.and_)
bitwise_or = Ufunc(np.bitwise_or, operator.or_)
bitwise_xor = Ufunc(np.bitwise_xor, operator.xor)
invert = Ufunc(np.invert, operator.invert)


def _unsigned(x: Expr) -> Expr:
    return scalar.cast(x, same_size(x.dtype, "u"))


@ufunc(np.left_shift)
def left_shift(x: Expr, count: Expr) -> Expr:
    width = x.dtype.bits
    return scalar.select(_unsigned(count) < width, x << (count & width - 1), 0)


@ufunc(np.right_shift)
def right_shift(x: Expr, count: Expr) -> Expr:
    width = x.dtype.bits
    shifted = x >> scalar.cast(scalar.apply("minimum", _unsigned(count), width - 1), x.dtype)
    return shifted if x.dtype.kind == "i" else scalar.select(count < width, shifted, 0)


@ufunc(np.bitwise_count)
def bitwise_count(x: Expr) -> Expr:
    # Sums of neighbouring bits, pairs and nibbles; the product then adds the bytes up in the highest one.
    x = _unsigned(arithmetic.absolute.element(x))
    ones = x.dtype.limits[1] // 0xFF
    x = x - (x >> 1 & 0x55 * ones)
    x = (x & 0x33 * ones) + (x >> 2 & 0x33 * ones)
    return (x + (x >> 4) & 0x0F * ones) * ones >> x.dtype.bits - 8
