"""Python's operators: Python's own arithmetic between Python scalars, and ufuncs on anything else."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir.dtypes import FLOAT64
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
_COMPLEX_OPERATORS = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.truediv,
    operator.pow,
    operator.eq,
    operator.ne,
)
_POWERS: dict[tuple[type, float], Any] = {
    (int, 2): np.square,
    (int, -1): np.reciprocal,
    (float, 0.5): np.sqrt,
}
_NUMERIC = Array | int | float | complex | np.generic | np.ndarray


def _apply(ufunc: Any, operands: tuple[Any, ...], **keywords: Any) -> Any:
    base, exponent = operands[0], operands[-1]
    if ufunc is np.power and python_scalars.type_of(base) is np.ndarray and type(exponent) in (int, float):
        # An array's `**` has shortcuts with other types and special values than `power` has.
        shortcut = _POWERS.get((type(exponent), exponent))
        if shortcut is np.square or (shortcut and base.dtype.kind in "fc"):
            ufunc, operands = shortcut, (base,)
    return current().library.call(ufunc, operands, keywords)


def _define(function: Callable[..., Any], ufunc: Any) -> Callable[..., Any]:
    def definition(*operands: Any) -> Any:
        types = [python_scalars.type_of(item) for item in operands]
        if types == [complex, np.float64] and function in _COMPLEX_OPERATORS:
            # A float64 is a Python float too, which `complex` accepts before NumPy is asked.
            operands = operands[0], python_scalars.to_inexact(operands[1], FLOAT64)
        if all(map(python_scalars.is_python_scalar, operands)):
            return python_scalars.evaluate(function, operands)
        if not all(isinstance(item, _NUMERIC) for item in operands):
            if all(python_scalars.is_python_scalar(item) for item in operands if isinstance(item, Array)):
                return NotImplemented
            if function is operator.mul and np.ndarray not in types:
                return NotImplemented  # the sequence is repeated
            if not all(isinstance(item, _NUMERIC | list | tuple | range) for item in operands):
                if function in (operator.eq, operator.ne) and np.ndarray in types:
                    raise UnsupportedError("an array is compared with something that is not a number")
                return NotImplemented
        return _apply(ufunc, operands)

    return implements(function)(definition)


def _define_in_place(function: Callable[..., Any], ufunc: Any) -> Callable[..., Any]:
    def definition(target: Array, other: Any) -> Any:
        if target.kind is not Kind.ARRAY:
            return current().library.call(function, (target, other), {})
        return _apply(ufunc, (target, other), out=target)

    return implements(getattr(operator, f"i{function.__name__.rstrip('_')}"))(definition)


DEFINITIONS = [
    *(_define(function, ufunc) for function, ufunc in _UFUNCS.items()),
    *(
        _define_in_place(function, ufunc)
        for function, ufunc in _UFUNCS.items()
        if hasattr(operator, f"i{function.__name__.rstrip('_')}")
    ),
]
