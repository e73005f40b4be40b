"""Python's operators: Python's own arithmetic between Python scalars, and ufuncs on anything else."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.ops import python_scalars
from jitcore.ops.library import implements
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import current

_UFUNCS: dict[Callable[..., Any], Any] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.matmul: np.matmul,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
    divmod: np.divmod,
}


def _define(function: Callable[..., Any], ufunc: Any) -> Callable[..., Any]:
    def definition(*operands: Any) -> Any:
        if all(map(python_scalars.is_python_scalar, operands)):
            return python_scalars.evaluate(function, operands)
        is_array = any(isinstance(item, Array) and item.kind is not Kind.PYTHON_SCALAR for item in operands)
        allowed = (Array, int, float, complex, np.generic, np.ndarray, *((list, tuple) if is_array else ()))
        if not all(isinstance(item, allowed) for item in operands):
            return NotImplemented
        return current().library.call(ufunc, operands, {})

    return implements(function)(definition)


def _define_in_place(function: Callable[..., Any], ufunc: Any) -> Callable[..., Any]:
    def definition(target: Array, other: Any) -> Any:
        if target.kind is not Kind.ARRAY:
            return current().library.call(function, (target, other), {})
        return current().library.call(ufunc, (target, other), {"out": target})

    return implements(getattr(operator, f"i{function.__name__.rstrip('_')}"))(definition)


DEFINITIONS = [
    *(_define(function, ufunc) for function, ufunc in _UFUNCS.items()),
    *(
        _define_in_place(function, ufunc)
        for function, ufunc in _UFUNCS.items()
        if hasattr(operator, f"i{function.__name__.rstrip('_')}")
    ),
]
