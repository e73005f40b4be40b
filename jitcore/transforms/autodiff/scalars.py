"""The derivative of each scalar operation, and of expressions made of them.

Note [Zero times anything]
    A factor of exactly zero cancels an infinite or undefined one. So the side that `np.where` does not choose
    adds nothing to a gradient, even where its own slope is NaN. The test is on the product, because a test of
    the factor alone would flatten the second derivative wherever the first one is zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jitcore.ir import scalar
from jitcore.ir.expr import Apply, Const, Expr, Var, walk
from jitcore.ir.scalar import apply, equal, select
from jitcore.transforms.emission import plus

_STEPS = ("floor", "ceil", "trunc", "rint")
_PARTS = ("first_part", "second_part")
_ERF = 2 / math.sqrt(math.pi)


def _digamma(x: Expr) -> Expr:
    """By reflection, ten steps of the recurrence, and the asymptotic series."""
    z = select(x < 0.5, 1 - x, x)
    far = z + 10
    series = scalar.constant(x.dtype, 0)
    for coefficient in (691 / 32760, 1 / 132, 1 / 240, 1 / 252, 1 / 120, 1 / 12):
        series = (coefficient - series) / (far * far)
    value = apply("log", far) - 0.5 / far - series - plus(*(1 / (z + step) for step in range(10)))
    return select(x < 0.5, value - math.pi / apply("tan", math.pi * (x - apply("rint", x))), value)


def _square(x: Any) -> Any:
    return x * x


# The slope at `x`, where the result is `y`; `call(name, x)` applies an operation. Those that NumPy defines
# for complex numbers are written to hold for them too.
SLOPES: dict[str, Callable[[Callable[..., Any], Any, Any], Any]] = {
    "sqrt": lambda call, x, y: 0.5 / y,
    "cbrt": lambda call, x, y: 1 / (3 * y * y),
    "exp": lambda call, x, y: y,
    "exp2": lambda call, x, y: y * math.log(2),
    "expm1": lambda call, x, y: call("exp", x),
    "log": lambda call, x, y: 1 / x,
    "log2": lambda call, x, y: 1 / math.log(2) / x,
    "log10": lambda call, x, y: 1 / math.log(10) / x,
    "log1p": lambda call, x, y: 1 / (1 + x),
    "sin": lambda call, x, y: call("cos", x),
    "cos": lambda call, x, y: -call("sin", x),
    "tan": lambda call, x, y: 1 + y * y,
    "asin": lambda call, x, y: 1 / call("sqrt", (1 - x) * (1 + x)),
    "acos": lambda call, x, y: -1 / call("sqrt", (1 - x) * (1 + x)),
    "atan": lambda call, x, y: 1 / (1 + x * x),
    "sinh": lambda call, x, y: call("cosh", x),
    "cosh": lambda call, x, y: call("sinh", x),
    "tanh": lambda call, x, y: (1 - y) * (1 + y),
    "asinh": lambda call, x, y: 1 / call("cosh", y),
    "acosh": lambda call, x, y: 1 / (call("sqrt", x - 1) * call("sqrt", x + 1)),
    "atanh": lambda call, x, y: 1 / ((1 - x) * (1 + x)),
    "erf": lambda call, x, y: _ERF * call("exp", -_square(x)),
    "erfc": lambda call, x, y: -_ERF * call("exp", -_square(x)),
    "lgamma": lambda call, x, y: _digamma(x),
    "tgamma": lambda call, x, y: y * _digamma(x),
}


def _is_ordinary(x: Expr) -> bool:
    return isinstance(x, Const) and x.value != 0 and math.isfinite(x.value)


def times(x: Expr, y: Expr) -> Expr:
    """See Note [Zero times anything]."""
    for known, other in ((x, y), (y, x)):
        if isinstance(known, Const) and known.value in (0, 1):
            return other if known.value else known
    if _is_ordinary(x) or _is_ordinary(y):
        return x * y
    return select(scalar.is_nan(x * y) & (equal(x, 0) | equal(y, 0)), 0, x * y)


def _over(x: Expr, y: Expr) -> Expr:
    return (
        x / y if _is_ordinary(x) or _is_ordinary(y) else select(scalar.is_nan(x / y) & equal(x, 0), 0, x / y)
    )


def _signed(change: Expr, x: Expr) -> Expr:
    return select(x < 0, -change, select(equal(x, 0), 0, change))


def _scaled(node: Apply, slot: int, change: Expr, result: Expr) -> Expr:
    """`change` times the slope of a real operation, whose value is `result`, in one operand."""
    x, other = node.operands[slot], node.operands[slot - 1]
    match node.operation, slot:
        case ("add", _) | ("subtract" | "fmod", 0) | ("multiply_add", 2) | ("cast", _):
            return change
        case "subtract" | "negate", _:
            return -change
        case "multiply" | "multiply_add", _:
            return times(change, node.operands[1 - slot])
        case "divide", 0:
            return _over(change, other)
        case "divide", 1:
            return times(change, -(result / x))
        case "select", _:
            return select(node.operands[0], *((change, 0) if slot == 1 else (0, change)))
        case "maximum" | "minimum", _:
            loses = x < other if node.operation == "maximum" else x > other
            return select(loses, 0, select(equal(x, other), change * 0.5, change))
        case "abs", _:
            return _signed(change, x)
        case "copysign", _:
            return _signed(change * apply("copysign", 1, other), x)
        case "fmod", _:
            return times(change, -apply("rint", (other - result) / x))
        case "pow", 0:
            return times(change, times(other, apply("pow", x, other - 1)))
        case "pow", _:
            return times(change, times(result, apply("log", other)))
        case "hypot", _:
            return times(change, _over(x, result))
        case "atan2", _:
            size = apply("hypot", x, other)
            return times(change, _over(_over(-other if slot else other, size), size))
    return times(change, SLOPES[node.operation](apply, x, result))


def _live_slots(node: Expr) -> Iterable[int]:
    """The operands that `node` changes smoothly with. Integers count, since they may hold a float's bits."""
    if not isinstance(node, Apply) or node.dtype.kind == "b" or node.operation in _STEPS:
        return ()
    if node.operation == "cast" and node.dtype.is_float != node.operands[0].dtype.is_float:
        return ()
    return {"select": (1, 2), "copysign": (0,)}.get(node.operation, range(len(node.operands)))


def path(element: Expr, variables: Iterable[Var]) -> list[Expr]:
    """The nodes through which `element` changes with `variables`, operands first."""
    varying: dict[Expr, None] = dict.fromkeys(variables)
    for node in walk([element]):
        if any(node.operands[slot] in varying for slot in _live_slots(node)):
            varying[node] = None
    useful = {element}
    for node in reversed(varying):
        if node in useful:
            useful.update(node.operands[slot] for slot in _live_slots(node))
    return [node for node in varying if node in useful]


def _as_part(whole: Expr, slot: int, part: Expr) -> Expr:
    zero = scalar.constant(part.dtype, 0)
    return scalar.assemble(whole.dtype, (zero, part) if slot else (part, zero))


def _through(node: Expr, slot: int, change: Expr, result: Expr, backwards: bool) -> Expr:
    assert isinstance(node, Apply)
    operand = node.operands[slot]
    if node.operation == "assemble":
        return scalar.parts(change)[slot] if backwards else _as_part(node, slot, change)
    if node.operation in _PARTS:
        part = _PARTS.index(node.operation)
        return _as_part(operand, part, change) if backwards else scalar.parts(change)[part]
    return scalar.cast(_scaled(node, slot, change, result), (operand if backwards else node).dtype)


def tangent_of(element: Expr, result: Expr, tangents: Mapping[Var, Expr]) -> Expr:
    """`result` stands for the value of `element`, so that it need not be computed again."""
    changes: dict[Expr, Expr] = {**tangents}  # type: ignore[dict-item]
    for node in path(element, tangents):
        terms = [
            _through(node, slot, changes[node.operands[slot]], result if node is element else node, False)
            for slot in _live_slots(node)
            if node.operands[slot] in changes
        ]
        changes[node] = plus(*terms) if terms else changes[node]
    return changes.get(element, scalar.constant(element.dtype, 0))


def cotangent_of(var: Var, element: Expr, result: Expr, cotangent: Expr) -> Expr:
    """The share of `var` in the cotangent of `element`, whose value `result` stands for."""
    terms: dict[Expr, list[Expr]] = {node: [] for node in path(element, [var])}
    terms[element] = [cotangent]
    for node in reversed(terms):
        for slot in _live_slots(node):
            if node.operands[slot] in terms:
                change = _through(node, slot, plus(*terms[node]), result if node is element else node, True)
                terms[node.operands[slot]].append(change)
    return plus(*terms[var]) if var in terms else scalar.constant(var.dtype, 0)
