"""Arithmetic between Python scalars. Ints stay index expressions where they can, so slices can use them."""

from __future__ import annotations

import fractions
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, UINT64, DType
from jitcore.ir.expr import Affine, Const, Expr, Var, as_expr
from jitcore.ir.scalar import equal, is_finite, not_equal
from jitcore.ops import arithmetic, bits, comparisons, complex_math
from jitcore.ops.ufunc import Ufunc, as_type
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array, Kind

Function = Callable[..., Any]

TOO_LARGE = "a Python int no longer fits in 64 bits"
_COMPARISONS: dict[Function, Ufunc] = {
    operator.lt: comparisons.less,
    operator.le: comparisons.less_equal,
    operator.gt: comparisons.greater,
    operator.ge: comparisons.greater_equal,
    operator.eq: comparisons.equal,
    operator.ne: comparisons.not_equal,
}
_INEXACT: dict[Function, Ufunc] = {
    operator.add: arithmetic.add,
    operator.sub: arithmetic.subtract,
    operator.mul: arithmetic.multiply,
    operator.truediv: arithmetic.divide,
    operator.floordiv: arithmetic.floor_divide,
    operator.mod: arithmetic.remainder,
    operator.neg: arithmetic.negative,
    operator.pos: arithmetic.positive,
    operator.abs: arithmetic.absolute,
}
_BITWISE = (operator.and_, operator.or_, operator.xor)
# Products of sums multiply out, so beyond this many factors in all an index is no longer worth having.
_LARGEST_POLYNOMIAL = 12


def is_python_scalar(item: object) -> bool:
    if isinstance(item, Array):
        return item.kind is Kind.PYTHON_SCALAR
    return type(item) in primitives.PYTHON_SCALARS


def type_of(item: Any) -> type:
    return item.python_type if isinstance(item, Array) else type(item)


def compute(function: Callable[..., Expr], *operands: Any) -> Any:
    """The Python scalar that `function` makes of the scalars' elements."""
    result = primitives.elementwise(function, *operands)
    result.kind = Kind.PYTHON_SCALAR
    return known.value if isinstance(known := result.known, Const) else result


def require(
    condition: Callable[..., Expr], operands: Sequence[Any], error: type[Exception], message: str
) -> None:
    primitives.check(primitives.elementwise(condition, *operands), error, message)


def evaluate(function: Function, operands: Sequence[Any]) -> Any:
    """What one of Python's operators gives."""
    types = [type_of(item) for item in operands]
    try:
        # Python itself knows which types an operator refuses.
        function(*(1 if kind is bool else kind(1) for kind in types))
    except TypeError as error:
        raise error_like(TypeError, str(error)) from None
    if function is divmod:
        return evaluate(operator.floordiv, operands), evaluate(operator.mod, operands)
    if set(types) == {bool} and function in _BITWISE:
        return compute(function, *operands)
    if set(types) <= {bool, int} and function is not operator.truediv:
        return _on_ints(function, *(as_expr(primitives.as_index(item)) for item in operands))
    dtype = COMPLEX128 if complex in types else FLOAT64
    if function in _COMPARISONS:
        return _compare(_COMPARISONS[function], operands, dtype)
    values = [as_type(item, dtype) for item in operands]
    if function is operator.pow:
        return _complex_power(*values) if dtype.is_complex else _float_power(*values)
    if function in (operator.truediv, operator.floordiv, operator.mod):
        require(lambda y: scalar.cast(y, BOOL), values[1:], ZeroDivisionError, "division by zero")
    if set(types) <= {bool, int}:
        return _ratio(*(as_expr(primitives.as_index(item)) for item in operands))
    result = compute(_INEXACT[function].element, *values)
    if function is operator.abs and dtype.is_complex:
        refuse_overflow(result, values, "absolute value too large")
    return result


# Ints


def _held(value: Expr) -> Expr:
    """An index as an int64, which wraps."""
    if isinstance(value, Const) and not _fits(value):
        raise UnsupportedError(f"the Python int {value.value} does not fit in 64 bits")
    return scalar.cast(value, INT64)


def _opaque(value: Expr) -> Any:
    return compute(lambda: value)


def _fits(value: Expr) -> bool:
    low, high = index.interval(value)
    return INT64.limits[0] <= low and high <= INT64.limits[1]


def _is_manageable(value: Expr) -> bool:
    terms, constant = index.split(value)
    size = sum(len(index.factors(term)) for term in terms)
    return size <= _LARGEST_POLYNOMIAL and all(
        abs(number) >> 63 == 0 for number in (constant, *terms.values())
    )


def _has_not_wrapped(estimate: Expr, wrapped: Expr) -> Expr:
    """A result that wrapped is off by a multiple of 2**64, which even a float estimate can see."""
    return abs(estimate - scalar.cast(wrapped, FLOAT64)) < 2.0**62


def _ring(function: Function, left: Expr, right: Expr) -> Any:
    """A sum, difference or product, checked for overflow unless the bounds of the operands rule it out."""
    result = function(left, right)
    if _fits(result):
        return Array.of_index(result)
    x, y = _held(left), _held(right)
    wrapped = function(x, y)
    factor, other = (x, y) if isinstance(x, Const) else (y, x)
    if function is operator.mul and isinstance(factor, Const):
        low, high = sorted(fractions.Fraction(end, int(factor.value)) for end in INT64.limits)
        exact = (other >= math.ceil(low)) & (other <= min(math.floor(high), INT64.limits[1]))
    elif function is operator.mul:
        exact = _has_not_wrapped(scalar.cast(x, FLOAT64) * scalar.cast(y, FLOAT64), wrapped)
    else:
        exact = ((x ^ wrapped) & ((y if function is operator.add else ~y) ^ wrapped)) >= 0
        # This is what `lower.counters` can prove.
        for count, step in ((left, right), (right, left)):
            if isinstance(count, Var) and index.is_small_step(step):
                exact = index.is_in_count_range(count) | exact
    primitives.check(exact, OverflowError, TOO_LARGE)
    return Array.of_index(result) if _is_manageable(result) else _opaque(wrapped)


def _divide(function: Function, x: Expr, y: Expr) -> Any:
    primitives.check(not_equal(y, 0), ZeroDivisionError, "integer division or modulo by zero")
    # The algebra moves multiples of the divisor out of a sum, so what is left needs room not to overflow.
    has_room = not isinstance(x, Affine) or (_fits(2 * x) and _fits(2 * y))
    if has_room and index.proves(y >= 0) and _fits(x) and _fits(y):
        return Array.of_index(function(x, y))
    if function is operator.floordiv:
        primitives.check(not_equal(x, INT64.limits[0]) | not_equal(y, -1), OverflowError, TOO_LARGE)
    result = _opaque(_INEXACT[function].element(_held(x), _held(y)))
    if function is operator.mod and index.proves(y >= 0) and isinstance(result, Array):
        return Array.of_index(primitives.symbol(result, 0, index.plain(y - 1)))
    return result


def _ratio(x: Expr, y: Expr) -> Any:
    """`x / y`, which Python rounds once even if no floats equal the operands."""

    def rounded_twice() -> Any:
        return _opaque(arithmetic.divide.element(scalar.cast(x, FLOAT64), scalar.cast(y, FLOAT64)))

    if all(max(map(abs, index.interval(item))) <= 2**53 for item in (x, y)):
        return rounded_twice()
    for constant, sign in ((x, 1), (y, -1)):
        if isinstance(constant, Const) and not _fits(constant) and constant.value % 2 == 0:
            power = constant.value & -constant.value  # scaling by it is exact
            odd = as_expr(constant.value // power)
            return (_ratio(odd, y) if sign > 0 else _ratio(x, odd)) * float(power) ** sign
    left, right = _held(x), _held(y)
    is_large = ~scalar.all_of((item >= -(2**53)) & (item <= 2**53) for item in (left, right))

    is_large = _opaque(is_large & not_equal(left, 0))
    return control.branch(is_large, lambda: [_long_division(left, right)], lambda: [rounded_twice()])[0]


def _long_division(x: Expr, y: Expr) -> Any:
    """Finds 56 bits of the quotient or more, and sets the last if anything remains, for one rounding."""
    above, below = (primitives.from_expr(scalar.cast(abs(item), UINT64)) for item in (x, y))

    def next_bit(state: list[Any]) -> list[Any]:
        _, quotient, rest, scale = state
        fits = 2 * rest >= below
        quotient = 2 * quotient + fits
        return [primitives.truth(quotient < 2**55), quotient, 2 * rest - below * fits, scale / 2]

    quotient, rest = divmod(above, below)
    scale = primitives.from_expr(scalar.select((x < 0) ^ (y < 0), scalar.constant(FLOAT64, -1), 1.0))
    state = control.while_loop(next_bit, [primitives.truth(quotient < 2**55), quotient, rest, scale])
    _, quotient, rest, scale = state
    return to_inexact((quotient | (rest != 0)) * scale, FLOAT64)


def _shift(function: Function, x: Expr, count: Expr) -> Any:
    primitives.check(count >= 0, ValueError, "negative shift count")
    if isinstance(count, Const) and count.value < 63:
        return _on_ints(
            operator.mul if function is operator.lshift else operator.floordiv, x, as_expr(1 << count.value)
        )
    value, places = _held(x), _held(count)
    if function is operator.rshift:
        return _opaque(bits.right_shift.element(value, places))
    shifted = bits.left_shift.element(value, places)
    primitives.check(equal(bits.right_shift.element(shifted, places), value), OverflowError, TOO_LARGE)
    return _opaque(shifted)


def _int_power(x: Expr, y: Expr) -> Any:
    base = Array.of_index(x)
    if isinstance(y, Const) and 0 <= y.value <= 4:
        return functools.reduce(operator.mul, [base] * y.value, 1)
    if index.proves(y < 0):
        return evaluate(operator.pow, (base, compute(lambda: scalar.cast(y, FLOAT64))))
    # The result is an int or a float according to the exponent's sign, and compiled code has to pick one.
    text = "an int is raised to an int that may be negative; make the base a float"
    if not index.proves(y >= 0) and max(index.split(y)[0].values()) < 0 and index.split(y)[1] <= 0:
        raise UnsupportedError(text)
    primitives.check(y >= 0, UnsupportedError, text)
    wrapped = arithmetic.integer_power(_held(x), _held(y))
    if isinstance(x, Const) and x.value > 1:
        exact = y <= max(n for n in range(63) if x.value**n <= INT64.limits[1])
    else:
        estimate = arithmetic.real_power(scalar.cast(x, FLOAT64), scalar.cast(y, FLOAT64))
        exact = _has_not_wrapped(estimate, wrapped)
    primitives.check(exact, OverflowError, TOO_LARGE)
    return _opaque(wrapped)


def _on_ints(function: Function, x: Expr, y: Expr | None = None) -> Any:
    if y is None:
        if function is operator.invert:
            return Array.of_index(-1 - x)
        if function is operator.pos:
            return Array.of_index(x)
        negated = _ring(operator.sub, as_expr(0), x)
        return negated if function is operator.neg else Array.of_index(abs(x))
    if function in _COMPARISONS:
        decided = _COMPARISONS[function].element(x, y)
        if not isinstance(decided, Const):
            decided = _COMPARISONS[function].element(_held(x), _held(y))
        return _opaque(decided)
    if function in (operator.add, operator.sub, operator.mul):
        return _ring(function, x, y)
    if function in (operator.floordiv, operator.mod):
        return _divide(function, x, y)
    if function in (operator.lshift, operator.rshift):
        return _shift(function, x, y)
    if function is operator.pow:
        return _int_power(x, y)
    if (
        function is operator.and_
        and isinstance(y, Const)
        and 0 <= y.value < 1 << 62
        and not y.value & y.value + 1
    ):
        return _divide(operator.mod, x, y + 1)
    return _opaque(function(_held(x), _held(y)))


# Floats and complex numbers


def _compare(comparison: Ufunc, operands: Sequence[Any], dtype: DType) -> Any:
    """Python compares an int with a float exactly, even if no float equals the int."""

    def is_exact(item: Any) -> bool:
        if type_of(item) is not int:
            return True
        return float(item) == item if isinstance(item, int) else False

    def element(x: Expr, y: Expr) -> Any:
        rounded = scalar.cast(x, dtype), scalar.cast(y, dtype)
        whole = x if x.dtype is INT64 else y
        if whole.dtype is not INT64 or max(map(abs, index.interval(whole))) <= 2**53:
            return comparison.element(*rounded)
        # If they round to the same float, that is a whole number: an int64 too, unless it is 2**63.
        top = 2.0**63 - 1024
        below = scalar.cast(scalar.apply("minimum", scalar.cast(whole, FLOAT64), top), INT64)
        float_above = scalar.cast(whole, FLOAT64) > top
        other = scalar.select(float_above, 1, below)
        own = scalar.select(float_above, 0, whole)
        exact = comparison.element(*((own, other) if whole is x else (other, own)))
        return scalar.select(comparisons.equal.element(*rounded), exact, comparison.element(*rounded))

    return compute(element, *(as_type(item, dtype) if is_exact(item) else item for item in operands))


def is_all_finite(*values: Expr) -> Expr:
    return scalar.all_of(map(comparisons.isfinite.element, values))


def refuse_overflow(result: Any, operands: Sequence[Any], message: str) -> None:
    """Python raises where a function of finite numbers is infinite."""
    require(
        lambda value, *given: ~(complex_math.has_infinity(value) & is_all_finite(*given)),
        (result, *operands),
        OverflowError,
        message,
    )


def _float_power(base: Array, exponent: Array) -> Any:
    def is_pole(x: Expr, y: Expr) -> Expr:
        return equal(x, 0) & (y < 0) & is_finite(y)

    def is_complex(x: Expr, y: Expr) -> Expr:
        return (x < 0) & (x > -math.inf) & (scalar.apply("floor", y) < y)

    operands = base, exponent
    require(
        lambda x, y: ~is_pole(x, y), operands, ZeroDivisionError, "0.0 cannot be raised to a negative power"
    )
    text = "a negative Python float to a fractional power is complex; convert it with complex() first"
    require(lambda x, y: ~is_complex(x, y), operands, UnsupportedError, text)
    result = compute(arithmetic.real_power, *operands)
    if not (isinstance(known := exponent.known, Const) and 0 <= known.value <= 1):
        refuse_overflow(result, operands, "Numerical result out of range")
    return result


def _complex_power(base: Array, exponent: Array) -> Any:
    def is_defined(z: Expr, w: Expr) -> Expr:
        real, imaginary = scalar.parts(w)
        return scalar.cast(z, BOOL) | (~(real < 0) & equal(imaginary, 0))

    require(is_defined, (base, exponent), ZeroDivisionError, "0.0 to a negative or complex power")
    result = compute(complex_math.power, base, exponent)
    require(lambda z: ~complex_math.has_infinity(z), [result], OverflowError, "complex exponentiation")
    return result


# Conversions


def to_int(number: Array, rounding: str = "trunc") -> Any:
    """A real scalar as a Python int, rounded by that operation of the IR."""
    if number.element_type.is_float:
        whole = compute(lambda x: scalar.apply(rounding, scalar.cast(x, FLOAT64)), number)
        require(lambda x: equal(x, x), [whole], ValueError, "cannot convert float NaN to integer")
        text = "cannot convert a float that is infinite or beyond 64 bits to integer"
        require(lambda x: (x >= -(2.0**63)) & (x < 2.0**63), [whole], OverflowError, text)
        return compute(lambda x: scalar.cast(x, INT64), whole)
    if number.element_type.limits[1] > INT64.limits[1]:
        require(lambda x: x <= INT64.limits[1], [number], OverflowError, TOO_LARGE)
    return Array.of_index(primitives.as_index(number))


def to_inexact(number: Any, dtype: DType) -> Any:
    return compute(lambda x: x, as_type(number, dtype))
