"""Calls on a number whose type depends on the path taken, like the result of `max(x[0], 0.1)`.

It is held in the common type of its variants. Where that could change the result of a call, the call is
traced once for each variant, and a branch chooses between them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import AssumptionError, Failure, UnsupportedError
from jitcore.frontend.packages import package_of
from jitcore.frontend.text import map_members, members_of
from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT64
from jitcore.ops.python_scalars import is_python_scalar, type_of
from jitcore.ops.ufunc import result_type
from jitcore.tracing import control, places, primitives, regions
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Scope, current
from jitcore.tracing.merging import Form, MismatchError, has_narrow_variant, is_number, variants_of

Call = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]

_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
# These depend on the value of a number, and not on its type.
_BY_VALUE = (operator.getitem, operator.setitem, operator.index, bool, int, float, *_COMPARISONS)
# Python's floats and NumPy's do these alike, and never raise.
_ALIKE = (
    *(operator.add, operator.sub, operator.mul, operator.iadd, operator.isub, operator.imul),
    *(operator.neg, operator.pos, operator.abs, abs),
)
_IN_PLACE = (
    *(operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ifloordiv, operator.imod),
    *(operator.ipow, operator.iand, operator.ior, operator.ixor, operator.ilshift, operator.irshift),
    operator.setitem,
)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, divmod)


def call(plain: Call, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """`plain(function, arguments, keywords)`, where `plain` takes a number to have its common type."""
    given = tuple(arguments), dict(keywords)
    number = next(filter(variants_of, members_of(given)), None)
    if number is None or function in (min, max):  # which only compare and choose
        return plain(function, arguments, keywords)
    is_target = keywords.get("out") is number or (function in _IN_PLACE and arguments[0] is number)
    if is_target and any(variant.kind is Kind.ARRAY for variant in variants_of(number)):
        raise UnsupportedError("a variable that is an array on one path and a scalar on another is changed")
    common, variants = Array.holding(number.read(), number.kind), variants_of(number)

    def given_as(variant: Array) -> Any:
        return call(plain, function, *map_members(lambda item: variant if item is number else item, given))

    def is_chosen(positions: Sequence[int]) -> Array:
        return primitives.elementwise(
            lambda x: ~scalar.all_of(scalar.not_equal(x, position) for position in positions),
            number.storage.choice,
        )

    def from_position(position: int) -> list[Any]:
        if position == len(variants) - 1:
            return [given_as(variants[position])]
        return control.branch(
            is_chosen([position]), lambda: [given_as(variants[position])], lambda: from_position(position + 1)
        )

    if _only_kind_differs(number, function, arguments):
        result = given_as(common)
        positions = [position for position, variant in enumerate(variants) if is_python_scalar(variant)]
        return _of_either_kind(result, is_chosen(positions))
    if not _type_matters(number, function, arguments, keywords) and _has_one_type(plain, function, given):
        return given_as(common)
    try:
        with current().transaction():
            return from_position(0)[0]
    except MismatchError:
        return given_as(_usual(number))


def _usual(number: Array) -> Array:
    """Arrays cannot have several types. The widest variant is what a loop that has run leaves behind."""
    variants = variants_of(number)
    ranks = [(v.element_type is number.element_type, v.kind is number.kind) for v in variants]
    usual = ranks.index(max(ranks))
    text = "the dtype of an array depends on the path taken, and a number is not a "
    is_usual = primitives.elementwise(scalar.equal, number.storage.choice, usual)
    primitives.check(is_usual, AssumptionError, text + Form.of(variants[usual]).describe())
    return variants[usual]


def dtype_attribute(item: Any) -> Any:
    """The hook on `item.dtype`."""
    return (_usual(item) if len({v.element_type for v in variants_of(item)}) > 1 else item).dtype


def _only_kind_differs(number: Array, function: Any, arguments: Sequence[Any]) -> bool:
    """Whether a Python float and a float64 give the same value, each as its own kind of number."""
    is_double = all(v.element_type is FLOAT64 and v.kind is not Kind.ARRAY for v in variants_of(number))
    others = [item for item in arguments if item is not number]
    is_real = all(is_python_scalar(x) and not variants_of(x) and type_of(x) in (int, float) for x in others)
    is_exact = all(type_of(x) is float or (isinstance(x, int) and abs(x) < 2**53) for x in others)
    divides = function in (operator.truediv, operator.itruediv) and type(arguments[1]) in (int, float)
    is_safe = function in _ALIKE or (function in _COMPARISONS and is_exact) or (divides and arguments[1] != 0)
    return is_double and is_real and is_safe


def _of_either_kind(number: Array, is_python: Array) -> Array:
    dtype = number.element_type
    form = Form(dtype, Kind.NUMPY_SCALAR).join(Form(dtype, Kind.PYTHON_SCALAR))
    position = form.types.index((dtype, Kind.PYTHON_SCALAR))
    choice = primitives.elementwise(scalar.select, is_python, position, 1 - position)
    return form.wrap(places.as_values([number, True, choice]))


def _has_one_type(plain: Call, function: Any, given: Any) -> bool:
    """Whether the result has the same type when all numbers are at their first variant, their second..."""
    if function in (operator.setitem, bool, int, float):
        return True

    def types(position: int) -> object:
        def pick(item: Any) -> Any:
            return variants[min(position, len(variants) - 1)] if (variants := variants_of(item)) else item

        result = regions.attempt(Scope(), lambda: members_of(plain(function, *map_members(pick, given))))
        if isinstance(result, Failure):
            return position
        forms = (Form.of(item) for item in result if isinstance(item, Array) or is_number(item))
        return [form.possible_types for form in forms]

    first, *others = map(types, range(max(len(variants_of(item)) for item in members_of(given))))
    return all(other == first for other in others)


def _may_be_python(item: Any) -> bool:
    return any(map(is_python_scalar, variants_of(item) or [item]))


def _is_exact(number: Array) -> bool:
    """Whether the common type holds the value of each variant."""
    dtype = number.element_type
    is_double = dtype is FLOAT64 and all(variant.element_type.is_float for variant in variants_of(number))
    return dtype.is_integer or is_double or not has_narrow_variant(number)


def _type_matters(
    number: Array, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> bool:
    if function is operator.setitem and arguments[2] is number:
        return not (_is_exact(number) or arguments[0].element_type is number.element_type)
    if function is operator.getitem and not number.element_type.is_integer:
        return True
    if function in _DIVISIONS and all(map(_may_be_python, arguments)) and isinstance(arguments[1], Array):
        return True  # only Python's numbers raise ZeroDivisionError
    others = [item for item in arguments if item is not number]
    is_arithmetic = isinstance(function, np.ufunc) or package_of(function) == "operator"
    is_binary = is_arithmetic and function is not operator.getitem and not keywords and len(arguments) == 2
    if is_binary and others and (isinstance(others[0], Array) or is_number(others[0])):
        other = Form.of(others[0])
        if other.kind is not Kind.PYTHON_SCALAR and not has_narrow_variant(others[0]):
            common = result_type(number, others[0])
            if any(result_type(variant, others[0]) is not common for variant in variants_of(number)):
                return True
            return not (_is_exact(number) or common is number.element_type)
    return has_narrow_variant(number) and not (function in _BY_VALUE and _is_exact(number))
