"""Greatest common divisors and least common multiples, which take a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import scalar
from jitcore.ir.dtypes import DType, same_size
from jitcore.ir.expr import Expr
from jitcore.ops import arithmetic
from jitcore.ops.ufunc import Ufunc
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array


def _magnitude(x: Expr) -> Expr:
    return scalar.cast(arithmetic.absolute.element(x), same_size(x.dtype, "u"))


def _euclid(left: Array, right: Array) -> Array:
    """The unsigned greatest common divisors. All elements step together until the last is done."""

    def state(x: Array, y: Array) -> Any:
        return [primitives.truth(np.any(y) if y.ndim else y), x, y]

    def step(now: Any) -> Any:
        _, x, y = now
        larger = primitives.elementwise(lambda a, b: scalar.select(scalar.equal(b, 0), a, b), x, y)
        return state(larger, primitives.elementwise(arithmetic.remainder.element, x, y))

    first = primitives.elementwise(lambda x, _: _magnitude(x), left, right)
    second = primitives.elementwise(lambda _, y: _magnitude(y), left, right)
    divisors: Array = control.while_loop(step, state(first, second))[1]
    return divisors


class _FromDivisor(Ufunc):
    """A ufunc of two integers that `finish(x, y, divisor)` computes from unsigned magnitudes."""

    def __init__(self, original: np.ufunc, finish: Callable[[Expr, Expr, Expr], Expr]) -> None:
        def refuse(*operands: Expr) -> Expr:
            raise UnsupportedError(f"the methods of numpy.{original.__name__} cannot be compiled")

        super().__init__(original, refuse)
        self._finish = finish

    def over_arrays(self, operands: Sequence[Array], results: Sequence[DType]) -> tuple[Array, ...]:
        def element(x: Expr, y: Expr, divisor: Expr) -> Expr:
            return scalar.cast(self._finish(_magnitude(x), _magnitude(y), divisor), results[0])

        return (primitives.elementwise(element, *operands, _euclid(*operands)),)


gcd = _FromDivisor(np.gcd, lambda x, y, divisor: divisor)
lcm = _FromDivisor(np.lcm, lambda x, y, divisor: arithmetic.floor_divide.element(x, divisor) * y)
