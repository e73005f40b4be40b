"""Elementary functions as plain arithmetic, so that they run in vector lanes and fuse with their users.

Each keeps NaN, infinities, signed zeros and subnormals, and is within 4 ULP over its whole range, whether or
not multiplications and additions fuse. Some leave unusual arguments to C's function, through `rarely`.
"""

from __future__ import annotations

from collections.abc import Callable

from jitcore.ir.expr import Apply, Expr
from jitcore.schedule.vecmath import algebraic, circular, exponential, logarithm

_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "pow": logarithm.power,
    "sin": circular.sin,
    "cos": circular.cos,
    "tan": circular.tan,
    "atan": circular.atan,
    "atan2": circular.atan2,
    "hypot": algebraic.hypot,
    "fmod": algebraic.fmod,
}


def expand(node: Expr) -> Expr:
    """`node` as arithmetic if it is a function defined here, or else unchanged."""
    if isinstance(node, Apply) and node.operation in _FUNCTIONS:
        return _FUNCTIONS[node.operation](*node.operands)
    return node
