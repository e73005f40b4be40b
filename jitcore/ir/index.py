"""The integer algebra of sizes and positions.

Index expressions are kept as sums of products, so equal ones are usually the same node. Division rounds
down and its divisor is positive. Comparisons are decided from the bounds of variables, see `nonnegative`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.expr import (
    FALSE,
    TRUE,
    Affine,
    Apply,
    Const,
    Expr,
    Index,
    Lane,
    Var,
    as_expr,
    is_apply,
    remembered,
    walk,
)

Terms = dict[Expr, int]

# Stands in for a size that is only known at run time, wherever a cost has to be estimated.
TYPICAL_SIZE = 1000
# And for the distance between two such positions, like the length of a row of a sparse matrix.
_TYPICAL_DISTANCE = 24
# A count that starts within half of this, and only takes small steps, never gets further from zero.
COUNT_RANGE = 1 << 62
_SMALL_STEP = 16
# How many bounds one proof may substitute in a row. Loop nests and clamped slices need about six.
_PROOF_DEPTH = 10
_TYPE_LIMITS = {(1 << bits) - less for bits in (31, 32, 48, 63) for less in (0, 1, 2)}
_SERIAL = operator.attrgetter("serial")


class Axis(NamedTuple):
    """A position that runs from zero up to, and not including, `extent`."""

    var: Var
    extent: Index

    @staticmethod
    def over(extent: Index, name: str = "i") -> Axis:
        extent = limit = plain(extent)
        # Wherever the position exists its range is not empty, so a clamp at zero says nothing about it.
        if isinstance(extent, Apply) and extent.operation == "maximum" and 0 in extent.operands:
            limit = next(operand for operand in extent.operands if operand != 0)
        return Axis(Var(name, INDEX, 0, plain(limit - 1)), extent)


def plain(value: Index) -> Index:
    """`value` as a Python int if it is constant."""
    if isinstance(value, Expr):
        return int(value.value) if isinstance(value, Const) else value
    return int(value)


def plain_all(values: Iterable[Index]) -> tuple[Index, ...]:
    return tuple(map(plain, values))


def product(values: Iterable[Index]) -> Index:
    result: Index = 1
    for value in values:
        result = result * value
    return plain(result)


def dot(left: Iterable[Index], right: Iterable[Index]) -> Index:
    return plain(combine([(a * b, 1) for a, b in zip(left, right, strict=True)]))


def ceil_divide(value: Index, divisor: Index) -> Index:
    return plain((value + (divisor - 1)) // divisor)


def unravel(position: Index, shape: Sequence[Index]) -> tuple[Index, ...]:
    """The row-major coordinates of `position`, which must lie inside `shape`."""
    coordinates = []
    for extent in reversed(shape[1:]):
        divisor = extent if isinstance(extent, Expr) else max(extent, 1)
        coordinates.append(position % divisor)
        position = position // divisor
    return plain_all([position, *reversed(coordinates)][: len(shape)])


# Sums and products


def split(value: Index) -> tuple[Terms, int]:
    """The coefficient of each term, and the constant."""
    if isinstance(value, Affine):
        return dict(zip(value.operands, value.coefficients, strict=True)), value.constant
    if isinstance(value, Const):
        return {}, value.value
    return ({value: 1}, 0) if isinstance(value, Expr) else ({}, int(value))


def combine(scaled: Iterable[tuple[Index, int]], constant: int = 0) -> Expr:
    """`constant + sum(value * scale)`."""
    terms: Terms = {}
    for value, scale in scaled:
        if isinstance(value, Affine):
            constant += value.constant * scale
            for term, coefficient in zip(value.operands, value.coefficients, strict=True):
                terms[term] = terms.get(term, 0) + coefficient * scale
        elif isinstance(value, Const):
            constant += value.value * scale
        elif isinstance(value, Expr):
            terms[value] = terms.get(value, 0) + scale
        else:
            constant += int(value) * scale
    if 0 in terms.values():
        terms = {term: coefficient for term, coefficient in terms.items() if coefficient}
    if not terms:
        return as_expr(constant)
    if len(terms) == 1:
        ((term, coefficient),) = terms.items()
        return term if (coefficient, constant) == (1, 0) else Affine((term,), (coefficient,), constant)
    if (rejoined := _rejoin_division(terms, constant)) is not None:
        return rejoined
    operands = tuple(sorted(terms, key=_SERIAL))
    return Affine(operands, tuple(map(terms.__getitem__, operands)), constant)


def _rejoin_division(terms: Terms, constant: int) -> Expr | None:
    """Turns `(x // d) * d + x % d` back into `x`, which is how a reshape of dense memory disappears."""
    for term, coefficient in terms.items():
        if is_apply(term, "mod"):
            value, divisor = term.operands
            partner, offset = split(multiply(floordiv(value, divisor), divisor))
            if partner and all(terms.get(part) == scale * coefficient for part, scale in partner.items()):
                rest = [(part, scale) for part, scale in terms.items() if part is not term]
                rest = [(part, scale) for part, scale in rest if part not in partner]
                return combine([*rest, (value, coefficient)], constant - offset * coefficient)
    return None


def factors(term: Expr) -> list[Expr]:
    if is_apply(term, "multiply"):
        return [*factors(term.operands[0]), term.operands[1]]
    return [term]


def _monomial(parts: Iterable[Expr]) -> Expr:
    ordered = sorted(parts, key=_SERIAL)
    result = ordered[0] if ordered else as_expr(1)
    for part in ordered[1:]:
        result = Apply("multiply", INDEX, (result, part))
    return result


@remembered
def multiply(left: Index, right: Index) -> Expr:
    if isinstance(right, int):
        return combine([(left, right)])
    (left_terms, left_constant), (right_terms, right_constant) = split(left), split(right)
    scaled: list[tuple[Index, int]] = [(left, right_constant)]
    for term, coefficient in right_terms.items():
        scaled.append((term, coefficient * left_constant))
        for other, scale in left_terms.items():
            scaled.append((_monomial(factors(term) + factors(other)), coefficient * scale))
    return combine(scaled)


@remembered
def linear_in(value: Index, position: Expr) -> tuple[Index, Index] | None:
    """`(slope, rest)` with `value == slope * position + rest`; None if `position` occurs any other way."""

    def occurs(expr: Expr) -> bool:
        return expr.lanes > 1 if isinstance(position, Lane) else position in expr.variables

    terms, constant = split(value)
    slope, rest = [], []
    for term, coefficient in terms.items():
        if not occurs(term):
            rest.append((term, coefficient))
            continue
        parts = factors(term)
        if [part for part in parts if occurs(part)] != [position]:
            return None
        slope.append((_monomial(part for part in parts if part is not position), coefficient))
    return plain(combine(slope)), plain(combine(rest, constant))


def known_multiple(value: Index) -> int:
    """The largest number that is known to divide `value`; 0 if `value` is zero."""
    terms, constant = split(value)
    for term, coefficient in terms.items():
        if is_apply(term, "minimum", "maximum", "mod"):
            coefficient *= math.gcd(*map(known_multiple, term.operands))
        elif is_apply(term, "multiply"):
            coefficient *= math.prod(map(known_multiple, term.operands))
        elif isinstance(term, Var) and isinstance(term.lower, int) and term.lower == term.upper:
            coefficient *= term.lower
        constant = math.gcd(constant, coefficient)
    return abs(constant)


# Division


def _divide_terms(value: Index, divisor: Index) -> tuple[Expr, Expr]:
    """`(quotient, rest)` with `value == quotient * divisor + rest`, taking the terms that divide exactly."""
    terms, constant = split(value)
    divisor_terms, step = split(divisor)
    if len(divisor_terms) + bool(step) != 1:
        return as_expr(0), as_expr(value)
    needed: list[Expr] = []
    for term, coefficient in divisor_terms.items():
        needed, step = factors(term), coefficient
    quotient, rest = [], []
    for term, coefficient in terms.items():
        parts = factors(term)
        if coefficient % step == 0 and all(parts.count(part) >= needed.count(part) for part in needed):
            for part in needed:
                parts.remove(part)
            quotient.append((_monomial(parts), coefficient // step))
        else:
            rest.append((term, coefficient))
    whole, constant = (0, constant) if needed else divmod(constant, step)
    return combine(quotient, whole), combine(rest, constant)


def _common_block(value: Expr, divisor: Index) -> tuple[Expr, Expr, int] | None:
    """`(high, low, block)` with `value == high * block + low`, `0 <= low < block`, block dividing divisor."""
    if isinstance(divisor, int):
        for block in sorted({math.gcd(scale, divisor) for scale in split(value)[0].values()} - {1}):
            high, low = _divide_terms(value, block)
            if _within(low, block):
                return high, low, block
    return None


def _within(value: Index, extent: Index) -> bool:
    return nonnegative(value) and nonnegative(extent - 1 - value)


@remembered
def floordiv(value: Index, divisor: Index) -> Expr:
    divisor = plain(divisor)
    quotient, rest = _divide_terms(value, divisor)
    if rest == 0 or _within(rest, divisor):
        return quotient
    if isinstance(divisor, int):
        if blocks := _common_block(rest, divisor):
            return quotient + floordiv(blocks[0], divisor // blocks[2])
        if is_apply(rest, "floordiv") and isinstance(rest.operands[1], Const):
            return quotient + floordiv(rest.operands[0], rest.operands[1] * divisor)
    return quotient + Apply("floordiv", INDEX, (rest, as_expr(divisor)))


@remembered
def mod(value: Index, divisor: Index) -> Expr:
    divisor = plain(divisor)
    _, rest = _divide_terms(value, divisor)
    if rest == 0 or (isinstance(divisor, int) and known_multiple(rest) % divisor == 0):
        return as_expr(0)
    if _within(rest, divisor):
        return rest
    if blocks := _common_block(rest, divisor):
        high, low, block = blocks
        return mod(high, divisor // block) * block + low
    return Apply("mod", INDEX, (rest, as_expr(divisor)))


# Order


def minimum(left: Index, right: Index) -> Expr:
    return _extreme("minimum", 1, left, right)


def maximum(left: Index, right: Index) -> Expr:
    return _extreme("maximum", -1, left, right)


def clamp(value: Index, lowest: Index, highest: Index) -> Index:
    return plain(minimum(maximum(value, lowest), highest))


@remembered
def _extreme(operation: str, sign: int, left: Index, right: Index) -> Expr:
    pair = as_expr(left), as_expr(right)
    for first, second in (pair, pair[::-1]):
        if nonnegative(combine([(second, sign), (first, -sign)])):
            return first
    # An inner clamp that this one would undo anyway, as in `maximum(maximum(n - 2, 0) - 2, 0)`.
    for first, second in (pair, pair[::-1]):
        for term, coefficient in split(first)[0].items() if isinstance(second, Const) else ():
            if coefficient == 1 and is_apply(term, operation) and isinstance(term.operands[1], Const):
                rest = first - term
                if nonnegative(combine([(rest + term.operands[1], sign), (second, -sign)])):
                    return _extreme(operation, sign, rest + term.operands[0], second)
    return Apply(operation, INDEX, tuple(sorted(pair, key=lambda e: (isinstance(e, Const), e.serial))))


@remembered
def less_equal(left: Index, right: Index) -> Expr:
    if interval(left)[1] <= interval(right)[0]:
        return TRUE
    if interval(left)[0] > interval(right)[1]:
        return FALSE
    slack = combine([(right, 1), (left, -1)])
    if nonnegative(slack):
        return TRUE
    if nonnegative(-1 - slack):
        return FALSE
    return Apply("less_equal", BOOL, (as_expr(left), as_expr(right)))


@remembered
def less(left: Index, right: Index) -> Expr:
    if interval(left)[1] < interval(right)[0]:
        return TRUE
    decided = less_equal(left + 1, right)
    return decided if isinstance(decided, Const) else Apply("less", BOOL, (as_expr(left), as_expr(right)))


def equal(left: Index, right: Index) -> Expr:
    if left == right:
        return TRUE
    below, above = less_equal(left, right), less_equal(right, left)
    if below is FALSE or above is FALSE:
        return FALSE
    return TRUE if below is above is TRUE else Apply("equal", BOOL, (as_expr(left), as_expr(right)))


def proves(condition: Expr | bool) -> bool:
    """Whether `condition` is known to hold. False means unknown as well as untrue."""
    return condition is TRUE or condition is True


def interval(value: Index) -> tuple[int, int]:
    """Constant inclusive bounds. They may exceed 64 bits, which is how a possible overflow shows."""
    if not isinstance(value, Expr):
        return value, value
    if "interval" not in value.facts:
        value.facts["interval"] = _interval(value)
    bounds: tuple[int, int] = value.facts["interval"]
    return bounds


def is_in_count_range(value: Index) -> Expr:
    return less_equal(-COUNT_RANGE, value) & less_equal(value, COUNT_RANGE)


def may_overflow(value: Expr) -> bool:
    """Whether arithmetic that the compiler made up, like the gap between the sides of a comparison, has an
    integer of the user's in it that could be near the limits of 64 bits. No size or product of sizes is."""

    def is_wide(node: Expr) -> bool:
        return node.dtype is INDEX and max(map(abs, interval(node))) > COUNT_RANGE

    sources = (node for node in walk([value], is_wide) if isinstance(node, Var) or is_apply(node, "cast"))
    return any("typical" not in node.facts for node in sources)


def is_small_step(value: Index) -> bool:
    return max(map(abs, interval(value))) <= _SMALL_STEP


def _interval(expr: Expr) -> tuple[int, int]:
    low, high = expr.dtype.limits
    match expr:
        case Const():
            return expr.value, expr.value
        case Lane():
            return 0, expr.lanes - 1
        case Var():
            return (
                low if expr.lower is None else max(low, interval(expr.lower)[0]),
                high if expr.upper is None else min(high, interval(expr.upper)[1]),
            )
        case Affine():
            low = high = expr.constant
            for term, coefficient in zip(expr.operands, expr.coefficients, strict=True):
                ends = sorted(end * coefficient for end in interval(term))
                low, high = low + ends[0], high + ends[1]
        case Apply(operation="cast", operands=(source,)) if source.dtype.kind in "biu":
            if low <= interval(source)[0] and interval(source)[1] <= high:
                return interval(source)
        case Apply(operation=operation, operands=(*_, left, right)) if (
            expr.dtype is INDEX or operation == "select"
        ):
            (a, b), (c, d) = interval(left), interval(right)
            if operation == "multiply":
                corners = [a * c, a * d, b * c, b * d]
            elif operation == "floordiv":
                corners = [end // max(divisor, 1) for end in (a, b) for divisor in (c, d)]
            else:
                corners = {
                    "mod": [0, max(d, 1) - 1],
                    "minimum": [min(a, c), min(b, d)],
                    "maximum": [max(a, c), max(b, d)],
                    "select": [a, b, c, d],
                }.get(operation, [low, high])
            return min(corners), max(corners)
    return low, high


def nonnegative(value: Index, depth: int = _PROOF_DEPTH) -> bool:
    """Whether `value >= 0` can be proved.

    The newest term is replaced by a bound written over older ones until constants decide. So with
    `j < i < n`, the claim `n - j` becomes `n - i + 1` and then `2`.
    """
    low, high = interval(value)
    if low >= 0 or high < 0 or depth == 0 or not isinstance(value, Expr):
        return low >= 0
    proved, tried_depth = value.facts.get("nonnegative", (False, 0))
    if not proved and tried_depth < depth:
        term, coefficient = max(split(value)[0].items(), key=lambda item: _age(item[0]))
        rest = combine([(value, 1), (term, -coefficient)])
        scale, alternatives = _bounds_of(term, upper=coefficient < 0)
        proved = any(
            all(nonnegative(combine([(rest, scale), (bound, coefficient)]), depth - 1) for bound in cases)
            for cases in alternatives
        )
        value.facts["nonnegative"] = proved, depth
    return bool(proved)


def _age(term: Expr) -> tuple[int, int]:
    return max([var.serial for var in term.variables], default=-1), term.serial


def _bounds_of(term: Expr, upper: bool) -> tuple[int, list[list[Index]]]:
    """Ways to bound `scale * term`. Within one way, the bound is whichever of its cases is the weakest."""
    constant: list[Index] = [interval(term)[upper]]
    match term:
        case Var() if (bound := term.upper if upper else term.lower) is not None:
            return 1, [[bound]]
        case Apply(operation="minimum" | "maximum", operands=(left, right)):
            if (term.operation == "minimum") == upper:
                return 1, [[left], [right]]
            return 1, [[left, right]]
        case Apply(operation="select", operands=(_, left, right)):
            return 1, [[left, right]]
        case Apply(operation="floordiv", operands=(value, Const(value=divisor))):
            return divisor, [[value if upper else value - (divisor - 1)]]
        case Apply(operation="floordiv", operands=(value, _)) if upper and interval(value)[0] >= 0:
            return 1, [[value]]
        case Apply(operation="mod", operands=(_, divisor)) if upper:
            return 1, [[divisor - 1]]
        case Apply(operation="multiply"):
            *older, newest = sorted(factors(term), key=_age)
            if all(interval(part)[0] >= 0 for part in older):
                scale, ways = _bounds_of(newest, upper)
                return scale, [[multiply(_monomial(older), bound) for bound in cases] for cases in ways]
    return 1, [constant]


def bound_over(value: Index, known: frozenset[Var] | set[Var], upper: bool = True) -> Index | None:
    """An upper (or lower) bound of `value` that mentions only `known` variables, if there is a useful one."""
    terms, constant = split(value)
    scaled = []
    for term, coefficient in terms.items():
        bound = _bound_term(term, known, upper == (coefficient > 0))
        if bound is None:
            return None
        scaled.append((bound, coefficient))
    return plain(combine(scaled, constant))


def _bound_term(term: Expr, known: frozenset[Var] | set[Var], upper: bool) -> Index | None:
    if term.variables <= known and not term.buffers:
        return term
    if is_apply(term, "floordiv") and isinstance(term.operands[1], Const):
        inner = bound_over(term.operands[0], known, upper)
        return None if inner is None else inner // term.operands[1]
    weakest, strongest = (maximum, minimum) if upper else (minimum, maximum)
    best: Index | None = None
    scale, alternatives = _bounds_of(term, upper)
    for cases in alternatives:
        bounds = [bound for case in cases if (bound := bound_over(case, known, upper)) is not None]
        # The limits of the type itself are true bounds, but say nothing.
        if len(bounds) == len(cases) and not any(
            isinstance(b, int) and abs(b) in _TYPE_LIMITS for b in bounds
        ):
            bound = weakest(bounds[0], bounds[-1]) // scale
            best = bound if best is None else strongest(best, bound)
    return best


def _is_guessed(var: Var) -> bool:
    return (
        "typical" not in var.facts and not isinstance(var.upper, Expr) and interval(var)[1] >= (1 << 31) - 1
    )


def typical(value: Index) -> int:
    """A plausible run-time value, for cost estimates only."""
    return _typical(value) if isinstance(value, Expr) else value


@remembered
def _typical(value: Expr) -> int:
    if "typical" in value.facts:
        return int(value.facts["typical"])
    if isinstance(value, Var):
        if _is_guessed(value) or value.lower is None or value.upper is None:
            return max(TYPICAL_SIZE, interval(value)[0])
        return (typical(value.lower) + typical(value.upper)) // 2
    if value.dtype is not INDEX:
        return TYPICAL_SIZE
    values = [typical(operand) for operand in value.operands]
    match value:
        case Affine():
            guessed = [
                scale
                for term, scale in zip(value.operands, value.coefficients, strict=True)
                if any(map(_is_guessed, term.variables))
            ]
            if guessed and sum(guessed) == 0:
                return _TYPICAL_DISTANCE
            return value.constant + sum(a * b for a, b in zip(values, value.coefficients, strict=True))
        case Apply(operation="multiply"):
            return values[0] * values[1]
        case Apply(operation="floordiv"):
            return values[0] // max(values[1], 1)
        # Few positions count from the end, and taking the larger arm would leave nothing of a slice.
        case Apply(operation="select", operands=(Apply(operation="less", operands=(at, Const(value=0))), *_)):
            return values[1 if typical(at) < 0 else 2]
        case Apply(operation="minimum" | "maximum" | "select"):
            return (min if value.operation == "minimum" else max)(values[-2:])
    low, high = interval(value)
    return min(max(TYPICAL_SIZE, low), high)
