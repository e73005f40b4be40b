"""Python's numeric builtins, and the constructors of NumPy's scalars.

A definition of a builtin gets every call of it, so whatever is not traced goes on to the real one.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, COMPLEX128, ELEMENT_TYPES, FLOAT64, DType
from jitcore.ir.expr import Expr
from jitcore.ops import complex_math, floats
from jitcore.ops.library import implements
from jitcore.ops.python_scalars import compute, to_inexact, to_int, type_of
from jitcore.ops.ufunc import as_type, result_type
from jitcore.tracing import control, merging, primitives
from jitcore.tracing.array import Array, Kind

Function = Callable[..., Any]

# Each item that `any` or `all` may stop at nests one more branch.
_LONGEST_SEARCH = 32


def _on_traced(builtin: Function) -> Callable[[Function], Function]:
    """Defines the calls of `builtin` that have a traced argument."""

    def define(definition: Function) -> Function:
        @functools.wraps(definition)
        def call(*arguments: Any, **keywords: Any) -> Any:
            traced = any(isinstance(item, Array) for item in (*arguments, *keywords.values()))
            return (definition if traced else builtin)(*arguments, **keywords)

        return implements(builtin)(call)

    return define


def as_number(item: Any, allow_complex: bool = False) -> Any:
    """`item`, after the checks that Python makes of something it is to use as a number."""
    if not isinstance(item, Array):
        if not merging.is_number(item):
            raise UnsupportedError(f"a {type(item).__name__} is used as a number")
        return item
    if item.ndim:
        # Whether an array of one element converts depends on the version of NumPy.
        raise UnsupportedError("an array is converted to a Python number")
    if item.element_type.is_complex and not allow_complex:
        if item.kind is Kind.PYTHON_SCALAR:
            raise error_like(TypeError, "must be real number, not complex")
        raise UnsupportedError("a complex number is converted to a real one")
    return item


# Conversions


@_on_traced(bool)
def to_bool(item: Array, /) -> Any:
    return primitives.truth(item)


@_on_traced(int)
def truncate(item: Array, /) -> Any:
    return to_int(as_number(item))


@_on_traced(float)
def to_float(item: Array, /) -> Any:
    return to_inexact(as_number(item), FLOAT64)


@_on_traced(complex)
def to_complex(real: Any = 0, imag: Any = None) -> Any:
    if imag is None:
        return to_inexact(as_number(real, allow_complex=True), COMPLEX128)
    if any(issubclass(type_of(item), complex) for item in (real, imag)):
        raise UnsupportedError("a complex number is made of complex parts")
    return compute(complex_math.of, *(as_type(as_number(item), FLOAT64) for item in (real, imag)))


@implements(operator.index)
def to_index(item: Array, /) -> Any:
    if item.ndim or not (item.element_type.is_integer or item.python_type is bool):
        raise error_like(
            TypeError, f"'{item.python_type.__name__}' object cannot be interpreted as an integer"
        )
    return to_int(item)


@implements(np.ndarray.item)
def item(array: Array, /) -> Any:
    text = "can only convert an array of size 1 to a Python scalar"
    primitives.check(scalar.equal(index.product(array.extents), 1), ValueError, text)
    only, dtype = array.viewed((), lambda: (0,) * array.ndim), array.element_type
    if dtype.kind in "fc":
        return to_inexact(only, COMPLEX128 if dtype.is_complex else FLOAT64)
    return primitives.truth(only) if dtype is BOOL else to_int(only)


@implements(float.is_integer, np.float32.is_integer, np.float16.is_integer, np.float64.is_integer)
def is_integer(number: Array, /) -> Any:
    return compute(lambda x: scalar.equal(x - scalar.apply("trunc", x), 0), as_type(number, FLOAT64))


def _scalar_constructor(dtype: DType) -> Function:
    def construct(value: Any, /) -> Array:
        array = primitives.as_array(value)
        if array.kind is Kind.PYTHON_SCALAR and dtype is not BOOL:
            number = as_number(array, allow_complex=dtype.is_complex)
            array = as_type(to_int(number) if dtype.is_integer else number, dtype)
        elif isinstance(value, list | tuple):
            return np.array(value, dtype.numpy)  # type: ignore[return-value]
        array = primitives.converted(array, dtype)
        return array if array.ndim else array.copied(Kind.NUMPY_SCALAR)

    return implements(dtype.numpy.type)(construct)


DEFINITIONS = [_scalar_constructor(dtype) for dtype in ELEMENT_TYPES]


# Arithmetic


@_on_traced(pow)
def power(base: Any, exp: Any) -> Any:
    return base**exp


def _round_exactly(x: Expr, digits: int) -> Expr:
    """Python rounds the exact product with a power of ten, so a tie that rounding made is not one."""

    def halves(value: Expr) -> tuple[Expr, Expr]:
        spread = value * (2.0**27 + 1)
        high = spread - (spread - value)
        return high, value - high

    factor = scalar.constant(FLOAT64, 10**digits * 1.0)
    product, (a, b), (c, d) = x * factor, halves(x), halves(factor)
    error = a * c - product + a * d + b * c + b * d
    nearest = scalar.apply("rint", product)
    false_tie = scalar.equal(abs(product - nearest), 0.5) & scalar.not_equal(error, 0)
    whole = scalar.select(false_tie, product + scalar.apply("copysign", 0.5, error), nearest)
    return scalar.select(abs(product) < 2.0**53, scalar.apply("copysign", whole / factor, x), x)


@_on_traced(round)
def rounded(number: Any, ndigits: Any = None) -> Any:
    array = primitives.as_array(number)
    if array.kind is Kind.ARRAY or array.element_type.is_complex or array.python_type is np.bool_:
        raise error_like(TypeError, f"type {array.python_type.__name__} doesn't define __round__ method")
    if ndigits is None:
        return to_int(array, "rint")
    if array.kind is Kind.NUMPY_SCALAR:
        return floats.around(array, ndigits)
    # Beyond 22 digits, a power of ten is no longer a float.
    if not 0 <= (digits := operator.index(ndigits)) <= 22:
        raise UnsupportedError(f"a Python number is rounded to {digits} digits")
    return (
        compute(lambda x: _round_exactly(x, digits), array) if array.element_type.is_float else to_int(array)
    )


# Over iterables


def _length(array: Array) -> Any:
    if not array.ndim:
        raise error_like(TypeError, f"'{array.python_type.__name__}' object is not iterable")
    return array.extents[0]


@implements(sum)
def total(iterable: Any, /, start: Any = 0) -> Any:
    if not isinstance(iterable, Array):
        return sum(iterable, start)
    if _length(iterable) == 0:
        return start
    return start + np.sum(iterable, axis=0, dtype=result_type(start, iterable).numpy)


def _choose(condition: Any, challenger: Any, holder: Any) -> Any:
    """`challenger if condition else holder`, without a branch if both are numbers."""
    condition = primitives.truth(condition)
    if isinstance(condition, bool) or not (merging.is_number(challenger) and merging.is_number(holder)):
        return control.branch(condition, lambda: [challenger], lambda: [holder])[0]
    return merging.select_number(condition, challenger, holder)


def _in_order(beats: Function, left: Any, right: Any) -> Any:
    """`beats(left, right)`, where the first members of tuples that differ decide."""
    if not (type(left) is type(right) is tuple and left and right):
        return beats(left, right)
    is_tied = left[0] is right[0] or left[0] == right[0]
    arms = (
        lambda pair=pair: [primitives.truth(_in_order(beats, *pair))]
        for pair in ((left[1:], right[1:]), (left[0], right[0]))
    )
    return control.branch(is_tied, *arms)[0]


def _extreme(builtin: Function, beats: Function, of_indices: Function, of_array: Function) -> Function:
    def better(holder: Any, challenger: Any) -> Any:
        pair = holder, challenger
        if all(type_of(one) is int for one in pair):
            return Array.of_index(of_indices(*map(primitives.as_index, pair)))
        return _choose(_in_order(beats, challenger, holder), challenger, holder)

    def better_by_key(holder: Any, challenger: Any) -> Any:
        wins = _in_order(beats, challenger[0], holder[0])
        return tuple(_choose(wins, new, old) for new, old in zip(challenger, holder, strict=True))

    def extreme(*arguments: Any, key: Function | None = None, **default: Any) -> Any:
        if len(arguments) == 1 and isinstance(array := arguments[0], Array) and key is None and not default:
            primitives.check(_length(array) > 0, ValueError, f"{builtin.__name__}() arg is an empty sequence")
            if array.ndim == 1 and not array.element_type.is_complex:
                # No comparison with a NaN holds, so one is only ever the result by coming first.
                return of_array(
                    np.where(array == array, array, array[0]) if array.element_type.is_float else array
                )
        items = list(arguments[0]) if len(arguments) == 1 else arguments
        if not items or (default and len(arguments) > 1) or default.keys() - {"default"}:
            return builtin(*([items] if len(arguments) == 1 else items), **default)
        if key is None:
            return functools.reduce(better, items)
        return functools.reduce(better_by_key, [(key(one), one) for one in items])[1]

    return implements(builtin)(extreme)


smallest = _extreme(min, operator.lt, index.minimum, np.min)
largest = _extreme(max, operator.gt, index.maximum, np.max)


def _search(items: Iterator[Any], wanted: bool, depth: int = 0) -> Any:
    """`wanted` if some item has that truth. As in Python, the items after it are never evaluated."""
    for one in items:
        truth = primitives.truth(one)
        if isinstance(truth, Array):
            if depth == _LONGEST_SEARCH:
                raise UnsupportedError("`any` or `all` of a long generator; use np.any or np.all")
            outcomes = [lambda: [wanted], lambda: [_search(items, wanted, depth + 1)]]
            return control.branch(truth, *(outcomes if wanted else outcomes[::-1]))[0]
        if truth is wanted:
            return wanted
    return not wanted


def _quantifier(builtin: Function, of_array: Function, combine: Function) -> Function:
    def quantify(iterable: Any, /) -> Any:
        if isinstance(iterable, Array) and iterable.ndim == 1:
            return primitives.truth(of_array(iterable))
        if type(iterable) in (list, tuple) and all(map(merging.is_number, iterable)):
            return functools.reduce(combine, map(primitives.truth, iterable), builtin(()))
        return _search(iter(iterable), builtin is any)

    return implements(builtin)(quantify)


some = _quantifier(any, np.any, operator.or_)
every = _quantifier(all, np.all, operator.and_)
