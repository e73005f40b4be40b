"""Scattered sums of float32 with one atomic for most terms, when there are many terms to an element.

Each element is a fixed-point number that spans all of float32, cut into limbs with room for the carries. So
sums are exact, in any order. The cuts are placed so that terms like the first few fall inside one limb.
"""

from __future__ import annotations

import math
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.device import Atomic
from jitcore.ir.dtypes import FLOAT32, FLOAT64, INDEX, INT32, INT64, UINT8
from jitcore.ir.expr import Expr, Load, Var
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction, Stage
from jitcore.ir.statement import Allocate, Assign, Block, Store
from jitcore.lower.recurrences import Step, Update

_DIGITS, _EXPONENTS, _LEAST_POWER = 24, 254, -149
_SAMPLE = 2048
# What has been added to an element, where its limbs cannot tell. NaN counts as both infinities.
_ABOVE, _BELOW, _NOT_NEGATIVE_ZERO = 1, 2, 4


def limb_count(terms: int) -> int | None:
    """None if so many `terms` leave a limb no room for the digits of one."""
    width = _width(terms)
    return (_EXPONENTS + _DIGITS) // width + 2 if width > _DIGITS else None


def _width(terms: int) -> int:
    return min(62 - terms.bit_length(), 63 - _DIGITS)


def _greatest(stage: Stage, value: Expr, name: str) -> tuple[Stage, Var]:
    result = Var(name, value.dtype)
    return replace(stage, reduction=Reduction(Step("maximum", value).combiner, (value,), (result,))), result


def exact_sums(whole: Stage, update: Update, terms: int, count: int) -> Block:
    """`whole` runs what comes before `update` at each point. `count` is the `limb_count` for `terms`."""
    store, term, width = update.store, update.term, _width(terms)
    table, bits = store.buffer, scalar.bitcast(term, INT32)
    limbs, marks = (
        Buffer.dense("limbs", INT64, [count * table.size]),
        Buffer.dense("marks", INT32, table.shape),
    )
    field, is_finite = bits >> _DIGITS - 1 & 0xFF, store.guard & scalar.is_finite(term)
    exponent = scalar.apply("maximum", field, 1) - 1

    few, slot, cell = (
        Axis.over(index.minimum(whole.points, _SAMPLE)),
        Axis.over(table.size),
        Axis.over(limbs.size),
    )
    sample, largest = _greatest(whole, scalar.select(is_finite, exponent, 0), "largest")
    sample = sample.reindexed([few], index.unravel(few.var, whole.extents))
    offset = width - 1 - scalar.apply("remainder", scalar.apply("maximum", largest, 0) + _DIGITS, width)
    old = Load(table, [slot.var])
    is_negative_zero = scalar.cast(scalar.equal(scalar.bitcast(old, INT32), INT32.limits[0]), INT32)
    unmarked = Stage((slot,), (Store.at(marks, [slot.var], scalar.constant(INT32, 0)),))
    unmarked, has_zeros = _greatest(unmarked, is_negative_zero, "has_negative_zeros")
    cleared = Stage((cell,), (Store.at(limbs, [cell.var], scalar.constant(INT64, 0)),))

    limb, digits = Var("limb", lower=0, upper=count - 2), Var("digits", INT64)
    significand = bits & (1 << _DIGITS - 1) - 1 | scalar.cast(field > 0, INT32) << _DIGITS - 1
    place = (scalar.apply(name, exponent + offset, width) for name in ("quotient", "remainder"))
    number, shift = scalar.cast(scalar.cast(next(place), UINT8), INDEX), scalar.cast(next(place), INT64)
    shifted = scalar.select(is_finite, scalar.cast(significand, INT64) << shift, 0)
    added: Block = (Assign((limb, digits), (index.minimum(number, count - 2), shifted)),)
    for step, part in enumerate((digits & (1 << width) - 1, digits >> width)):
        at = (limb + step) * table.size + store.indices[0]
        added += (Atomic(limbs, (at,), scalar.select(bits < 0, -part, part), scalar.not_equal(part, 0)),)
    mark = scalar.cast(~(term < math.inf), INT32) * _ABOVE | scalar.cast(~(term > -math.inf), INT32) * _BELOW
    mark |= scalar.select(scalar.not_equal(bits, INT32.limits[0]), has_zeros * _NOT_NEGATIVE_ZERO, 0)
    added += (Atomic(marks, store.indices, mark, store.guard & scalar.not_equal(mark, 0), "or"),)

    total, seen = scalar.constant(FLOAT64, 0), Load(marks, [slot.var])
    for step in reversed(range(count)):
        total += scalar.cast(Load(limbs, [step * table.size + slot.var]), FLOAT64) * 2.0 ** (step * width)
    total *= scalar.bitcast(scalar.cast(1023 + _LEAST_POWER - offset, INT64) << 52, FLOAT64)
    total = scalar.select(scalar.equal(total, 0) & (seen < _NOT_NEGATIVE_ZERO), -0.0, total)
    for flag, infinity in ((_ABOVE, math.inf), (_BELOW, -math.inf)):
        total = scalar.select(scalar.not_equal(seen & flag, 0), total + infinity, total)
    finish = Store.at(table, [slot.var], scalar.cast(scalar.cast(old, FLOAT64) + total, FLOAT32))
    tallied = replace(whole, body=(*whole.body, *added))
    return Allocate(limbs), Allocate(marks), cleared, unmarked, sample, tallied, Stage((slot,), (finish,))
