"""Calls on a number whose type depends on the path taken, like the result of `max(x[0], 0.1)`.

It is held in the common type of its variants. Where that could change the result of a call, the call is
traced once for each variant, and a branch chooses between them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend.packages import package_of
from jitcore.frontend.text import map_members, members_of
from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT64
from jitcore.ops.python_scalars import is_python_scalar
from jitcore.ops.ufunc import result_type
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import current
from jitcore.tracing.merging import Form, has_narrow_variant, is_number, variants_of

Call = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]

# These depend on the value of a number, and not on its type.
_BY_VALUE = (
    *(operator.getitem, operator.setitem, operator.index, bool, int, float),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
)
_IN_PLACE = (
    *(operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ifloordiv, operator.imod),
    *(operator.ipow, operator.iand, operator.ior, operator.ixor, operator.ilshift, operator.irshift),
    operator.setitem,
)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, divmod)


def call(plain: Call, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """`plain(function, arguments, keywords)`, where `plain` takes a number to have its common type."""
    # Outside regions a branch between numbers costs nothing, so there even the type of a result is kept.
    keeps_type = len(current().scopes) == 1 and all(map(is_number, arguments))
    return _call(plain, function, keeps_type, tuple(arguments), dict(keywords))


def _call(plain: Call, function: Any, keeps_type: bool, *given: Any) -> Any:
    arguments, keywords = given
    number = next(filter(variants_of, members_of(given)), None)
    if number is None or function in (min, max):  # which only compare and choose
        return plain(function, arguments, keywords)
    is_target = keywords.get("out") is number or (function in _IN_PLACE and arguments[0] is number)
    if is_target and any(variant.kind is Kind.ARRAY for variant in variants_of(number)):
        raise UnsupportedError("a variable that is an array on one path and a scalar on another is changed")
    common = Array.holding(number.read(), number.kind)

    def given_as(variant: Array) -> Any:
        replaced = map_members(lambda item: variant if item is number else item, given)
        return _call(plain, function, keeps_type, *replaced)

    def from_position(position: int) -> list[Any]:
        variant, *later = variants_of(number)[position:]
        if not later:
            return [given_as(variant)]
        is_chosen = primitives.elementwise(lambda x: scalar.equal(x, position), number.storage.choice)
        return control.branch(is_chosen, lambda: [given_as(variant)], lambda: from_position(position + 1))

    if keeps_type or _type_matters(number, function, arguments, keywords):
        return from_position(0)[0]
    return given_as(common)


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
