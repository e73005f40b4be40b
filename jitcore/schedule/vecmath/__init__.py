"""Elementary functions as plain arithmetic, so that they run in vector lanes and fuse with their users.

Each keeps NaN, infinities, signed zeros and subnormals, and is as accurate as docs/accuracy.md says, whether
or not multiplications and additions fuse. Some have a short way for usual arguments, joined by `rarely` to
one that is right for all: either more arithmetic or the library's function.
"""

from __future__ import annotations

from collections.abc import Callable

from jitcore.ir.expr import Apply, Expr
from jitcore.schedule.vecmath import (
    algebraic,
    arcs,
    circular,
    exponential,
    hyperbolic,
    logarithm,
    powers,
    special,
)

_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "pow": powers.power,
    "cbrt": powers.cbrt,
    "sin": circular.sin,
    "cos": circular.cos,
    "tan": circular.tan,
    "asin": arcs.asin,
    "acos": arcs.acos,
    "atan": arcs.atan,
    "atan2": arcs.atan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
    "atanh": hyperbolic.atanh,
    "erf": special.erf,
    "erfc": special.erfc,
    "lgamma": special.lgamma,
    "tgamma": special.tgamma,
    "hypot": algebraic.hypot,
    "fmod": algebraic.fmod,
}


def expand(node: Expr) -> Expr:
    """`node` as arithmetic if it is a function defined here, or else unchanged."""
    if isinstance(node, Apply) and node.operation in _FUNCTIONS:
        return _FUNCTIONS[node.operation](*node.operands)
    return node
