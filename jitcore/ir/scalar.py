"""The scalar operations that every backend spells, and the constructors that simplify them.

Simplification never changes a result: floats keep their roundings and signs, and
integers wrap. Arithmetic is defined on machine types alone; float16 and complex values are taken apart
with `parts` or `cast`, computed on, and put together again.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import InternalError
from jitcore.ir import index
from jitcore.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INDEX, INT32, INT64, UINT16, UINT32, DType
from jitcore.ir.expr import (
    FALSE,
    TRUE,
    Affine,
    AnyLane,
    Apply,
    Const,
    Expr,
    Index,
    Lane,
    LaneCount,
    Load,
    Operand,
    Shuffle,
    Var,
    as_expr,
    is_apply,
    is_deep,
    is_division,
    remembered,
    walk,
)

# Float functions that keep their names from C's math library, with their number of operands.
MATH_FUNCTIONS = {
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan"], 1),
    **dict.fromkeys(["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"], 1),
    **dict.fromkeys(["erf", "erfc", "lgamma", "tgamma"], 1),
    **dict.fromkeys(["pow", "atan2", "hypot", "fmod"], 2),
}
COMPARISONS = ("less", "less_equal", "equal", "not_equal")

# Each operation with the kinds of operand it takes and, where it can be folded, its NumPy equivalent.
OPERATIONS: dict[str, tuple[str, Callable[..., Any] | None]] = {
    "add": ("iuf", np.add),
    "subtract": ("iuf", np.subtract),
    "multiply": ("iuf", np.multiply),
    "divide": ("f", np.divide),
    "multiply_add": ("f", None),  # a * b + c, rounded once or twice, whichever is faster
    "negate": ("iuf", np.negative),
    "abs": ("if", np.abs),
    "minimum": ("iuf", np.minimum),  # NaN wins
    "maximum": ("iuf", np.maximum),
    "quotient": ("iu", None),  # rounds to zero; the divisor is never 0, nor -1 under the lowest integer
    "remainder": ("iu", None),
    "floordiv": ("i", None),  # indices only
    "mod": ("i", None),
    "and": ("biu", np.bitwise_and),
    "or": ("biu", np.bitwise_or),
    "xor": ("biu", np.bitwise_xor),
    "not": ("biu", np.invert),
    "shift_left": ("iu", np.left_shift),  # the count lies within the width
    "shift_right": ("iu", np.right_shift),
    "less": ("iuf", np.less),
    "less_equal": ("iuf", np.less_equal),
    "equal": ("biuf", np.equal),
    "not_equal": ("biuf", np.not_equal),
    "sqrt": ("f", np.sqrt),
    "floor": ("f", np.floor),
    "ceil": ("f", np.ceil),
    "trunc": ("f", np.trunc),
    "rint": ("f", np.rint),
    "copysign": ("f", np.copysign),
    **dict.fromkeys(MATH_FUNCTIONS, ("f", None)),
}

_INDEX_OPERATIONS: dict[str, Callable[..., Expr]] = {
    "add": lambda a, b: index.combine([(a, 1), (b, 1)]),
    "subtract": lambda a, b: index.combine([(a, 1), (b, -1)]),
    "negate": lambda a: index.combine([(a, -1)]),
    "abs": lambda a: index.maximum(a, -a),
    "multiply": index.multiply,
    "floordiv": index.floordiv,
    "mod": index.mod,
    "minimum": index.minimum,
    "maximum": index.maximum,
    "less": index.less,
    "less_equal": index.less_equal,
    "equal": index.equal,
    "not_equal": lambda a, b: ~index.equal(a, b),
}


def constant(dtype: DType, value: Any) -> Expr:
    """`value` converted to `dtype` as a NumPy cast would."""
    if dtype is INDEX:
        return as_expr(int(value))
    if dtype.is_integer and isinstance(value, int):
        low = dtype.limits[0]
        return Const(dtype, (value - low) % (1 << dtype.bits) + low)
    if type(value) is float and (dtype is FLOAT64 or (dtype is FLOAT32 and 1e-30 < abs(value) < 1e30)):
        return Const(dtype, float(dtype.numpy.type(value)))
    with np.errstate(all="ignore"):
        stored = np.array([value]).astype(dtype.numpy)
    if dtype.is_compound:
        part = dtype.parts[0]
        return assemble(dtype, [Const(part, item) for item in stored.view(part.numpy).tolist()])
    return Const(dtype, stored.item())


def _unify(operands: Sequence[Operand]) -> tuple[Expr, ...]:
    """Gives Python numbers the type of the expressions beside them."""
    dtype = next((operand.dtype for operand in operands if isinstance(operand, Expr)), INDEX)
    exprs = tuple(item if isinstance(item, Expr) else constant(dtype, item) for item in operands)
    if any(expr.dtype is not dtype for expr in exprs):
        raise InternalError(f"operands of different types: {[expr.dtype for expr in exprs]}")
    return exprs


def apply(operation: str, *arguments: Operand) -> Expr:
    """An operation from `OPERATIONS` on operands of one machine type."""
    first, last = arguments[0], arguments[-1]
    if (type(first) is int or getattr(first, "dtype", None) is INDEX) and (
        type(last) is int or getattr(last, "dtype", None) is INDEX
    ):
        return _apply_to_indices(operation, *arguments)
    operands = _unify(arguments)
    dtype = operands[0].dtype
    if dtype is INDEX:
        return _INDEX_OPERATIONS[operation](*operands)
    kinds, fold = OPERATIONS[operation]
    if dtype.kind not in kinds or dtype.is_compound or operation in ("floordiv", "mod"):
        raise InternalError(f"{operation} is not defined on {dtype}")
    result = BOOL if operation in COMPARISONS else dtype
    simpler = (_simplify_float if dtype.is_float else _simplify_exact)(operation, operands)
    if simpler is None and fold and all(isinstance(operand, Const) for operand in operands):
        with np.errstate(all="ignore"):
            return Const(result, fold(*map(_as_numpy, operands)).item())
    return Apply(operation, result, operands) if simpler is None else simpler


@remembered
def _apply_to_indices(operation: str, *operands: Operand) -> Expr:
    return _INDEX_OPERATIONS[operation](*operands)


def _as_numpy(expr: Expr) -> Any:
    assert isinstance(expr, Const)
    return expr.dtype.numpy.type(expr.value)


def _simplify_float(operation: str, operands: tuple[Expr, ...]) -> Expr | None:
    """A sum starts from zero, which only changes a term that is a negative zero."""
    if operation == "add" and isinstance(operands[0], Const) and operands[0].value == 0:
        term = operands[1]
        if is_apply(term, "abs", "exp") or (is_apply(term, "multiply") and len({*term.operands}) == 1):
            return term
    return None


def _simplify_exact(operation: str, operands: tuple[Expr, ...]) -> Expr | None:
    first, last = operands[0], operands[-1]
    if operation == "not":
        if first is TRUE or first is FALSE:
            return truth(first is FALSE)
        return first.operands[0] if is_apply(first, "not") else None
    if operation in COMPARISONS and (positions := _as_indices(operands)):
        return apply(operation, *positions)
    if operation in ("and", "or") and first is last:
        return first
    for known, other in ((last, first), (first, last)):
        if not isinstance(known, Const):
            continue
        if known.dtype is BOOL and operation in ("and", "or"):
            return other if known.value == (operation == "and") else known
        if (operation, known.value) in (("add", 0), ("multiply", 1), ("or", 0), ("xor", 0)):
            return other
    return None


def _as_indices(operands: Sequence[Expr]) -> list[Expr] | None:
    """The operands as indices, if they are all constants or indices held in an int64."""
    positions = [cast(operand, INDEX) for operand in operands if operand.dtype is INT64]
    return positions if positions and not any(is_apply(item, "cast") for item in positions) else None


def equal(left: Operand, right: Operand) -> Expr:
    return apply("equal", left, right)


def not_equal(left: Operand, right: Operand) -> Expr:
    return apply("not_equal", left, right)


def is_nan(value: Expr) -> Expr:
    return not_equal(value, value) if value.dtype.is_float else FALSE


def is_finite(value: Expr) -> Expr:
    return abs(value) < math.inf if value.dtype.is_float else TRUE


def truth(condition: Expr | bool) -> Expr:
    return condition if isinstance(condition, Expr) else TRUE if condition else FALSE


def all_of(conditions: Iterable[Expr | bool]) -> Expr:
    result: Expr = TRUE
    for condition in conditions:
        result = result & truth(condition)
    return result


def any_lane(condition: Expr) -> Expr:
    return AnyLane(condition) if condition.lanes > 1 else condition


def select(condition: Expr | bool, if_true: Operand, if_false: Operand) -> Expr:
    """One of two values. Both are evaluated, so neither may trap."""
    condition, (first, second) = truth(condition), _unify((if_true, if_false))
    if isinstance(condition, Const) or first is second:
        return second if condition is FALSE else first
    if first.dtype.is_compound:
        pairs = zip(parts(first), parts(second), strict=True)
        return assemble(first.dtype, [select(condition, a, b) for a, b in pairs])
    if first is TRUE and second is FALSE:
        return condition
    return Apply("select", first.dtype, (condition, first, second))


def rarely(condition: Expr, unusual: Expr, usual: Expr) -> Expr:
    """Like `select`, but `unusual` is only evaluated if some lane needs it. For vector targets alone."""
    if isinstance(condition, Const):
        return select(condition, unusual, usual)
    return Apply("rarely", usual.dtype, (condition, unusual, usual))


def compress(mask: Expr, vector: Expr) -> Expr:
    """The lanes where `mask` holds, followed by anything. For vector targets alone, and up to 32 bytes."""
    return Apply("compress", vector.dtype, (mask, vector))


def parts(value: Expr) -> tuple[Expr, ...]:
    """The machine values inside `value`: real and imaginary parts, a float16's bits, or just itself."""
    if not value.dtype.is_compound:
        return (value,)
    if is_apply(value, "assemble"):
        return value.operands
    names = ("first_part", "second_part")
    return tuple(Apply(name, part, (value,)) for name, part in zip(names, value.dtype.parts, strict=False))


def assemble(dtype: DType, pieces: Sequence[Expr]) -> Expr:
    """The inverse of `parts`."""
    if not dtype.is_compound:
        return pieces[0]
    whole = pieces[0].operands[0] if is_apply(pieces[0], "first_part") else None
    if whole is not None and whole.dtype is dtype and parts(whole) == tuple(pieces):
        return whole
    return Apply("assemble", dtype, tuple(pieces))


def bitcast(value: Expr, dtype: DType) -> Expr:
    """The same bits as another type of the same size."""
    if value.dtype is dtype:
        return value
    if FLOAT16 in (value.dtype, dtype):
        return assemble(dtype, [bitcast(parts(value)[0], dtype.parts[0])])
    if value.dtype.is_integer and dtype.is_integer:
        return cast(value, dtype)
    if is_apply(value, "bitcast"):
        return bitcast(value.operands[0], dtype)
    # A NaN's payload would not survive the trip through a Python float.
    if isinstance(value, Const) and (folded := _as_numpy(value).view(dtype.numpy).item()) == folded:
        return Const(dtype, folded)
    return Apply("bitcast", dtype, (value,))


def cast(value: Index, dtype: DType) -> Expr:
    """`value` converted as NumPy's `astype` does."""
    value = as_expr(value)
    source = value.dtype
    if source is dtype:
        return value
    if source is FLOAT16:
        return cast(_from_half(parts(value)[0]), dtype)
    if dtype.is_complex:
        pieces = parts(value) if source.is_complex else (value, constant(dtype.parts[0], 0))
        return assemble(dtype, [cast(piece, dtype.parts[0]) for piece in pieces])
    if source.is_complex:
        real, imaginary = parts(value)
        return cast(real, BOOL) | cast(imaginary, BOOL) if dtype is BOOL else cast(real, dtype)
    if dtype is FLOAT16:
        return assemble(FLOAT16, [_to_half(value)])
    if dtype is BOOL:
        return not_equal(value, 0)
    if isinstance(value, Const):
        return constant(dtype, _as_numpy(value).astype(dtype.numpy) if source.is_float else value.value)
    if is_apply(value, "cast") and {source, dtype} == {INDEX, INT64} and value.operands[0].dtype is dtype:
        return value.operands[0]
    is_widened = source is INT64 and is_apply(value, "cast") and value.operands[0].dtype.kind in "biu"
    if is_widened and dtype.is_integer and dtype.size < source.size:
        return cast(value.operands[0], dtype)
    if source.is_float and dtype.is_integer and dtype.name not in ("int32", "int64", "uint64"):
        # Processors convert to wide integers only, so out-of-range values wrap from there.
        return cast(cast(value, INT32 if dtype.size < 4 else INT64), dtype)
    return Apply("cast", dtype, (value,))


def _from_half(bits: Expr) -> Expr:
    wide = cast(bits, UINT32)
    magnitude = wide & 0x7FFF
    normal = (magnitude << 13) + select(magnitude >= 0x7C00, constant(UINT32, 224 << 23), 112 << 23)
    subnormal = bitcast(cast(magnitude, FLOAT32) * 2.0**-24, UINT32)
    return bitcast(select(magnitude < 0x400, subnormal, normal) | (wide & 0x8000) << 16, FLOAT32)


def _to_half(value: Expr) -> Expr:
    single = cast(value, FLOAT32)
    bits = bitcast(single, UINT32)
    if value.dtype is FLOAT64:
        # Rounding to odd on the way keeps the second rounding from seeing a tie that was not there.
        back = cast(single, FLOAT64)
        bits = (bits - cast(abs(back) > abs(value), UINT32)) | cast(not_equal(back, value), UINT32)
    magnitude = bits & 0x7FFFFFFF
    normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    # Adding one half leaves the value in the low bits, in units of the smallest subnormal.
    subnormal = bitcast(bitcast(magnitude, FLOAT32) + 0.5, UINT32) - (126 << 23)
    finite = select(magnitude < 113 << 23, subnormal, apply("minimum", normal, 0x7C00))
    return cast(select(magnitude > 0x7F800000, 0x7E00, finite) | (bits >> 16 & 0x8000), UINT16)


# Rewriting


def rebuild(node: Expr, operands: Sequence[Expr]) -> Expr:
    """`node` over other operands, simplified again."""
    if all(map(operator.is_, operands, node.operands)):
        return node
    match node:
        case Affine():
            return index.combine(zip(operands, node.coefficients, strict=True), node.constant)
        case Load():
            if operands[-1] is FALSE:
                return constant(node.dtype, 0)
            return Load(node.buffer, operands[:-1], operands[-1])
        case Shuffle():
            return Shuffle(operands[0], node.selection)
        case AnyLane():
            return any_lane(operands[0])
        case LaneCount():
            return LaneCount(operands[0])
        case Apply(operation="compress"):
            return compress(*operands)
        case Apply(operation="cast"):
            return cast(operands[0], node.dtype)
        case Apply(operation="bitcast"):
            return bitcast(operands[0], node.dtype)
        case Apply(operation="select"):
            return select(*operands)
        case Apply(operation="rarely"):
            return rarely(*operands)
        case Apply(operation="assemble"):
            return assemble(node.dtype, operands)
        case Apply(operation="first_part" | "second_part"):
            return parts(operands[0])[node.operation == "second_part"]
    assert isinstance(node, Apply)
    return apply(node.operation, *operands)


class Rewriter:
    """Rebuilds expressions from the leaves up, visiting each node once however often it is called.

    `rule` gets each node after its operands were rewritten. Subtrees that `enter` refuses are kept whole.
    """

    def __init__(self, rule: Callable[[Expr], Expr], enter: Callable[[Expr], bool] | None = None) -> None:
        self._rule, self._enter = rule, enter
        # By identity, which hashes faster; each entry keeps its node alive.
        self._done: dict[int, tuple[Expr, Expr]] = {}

    def __call__(self, root: Index) -> Expr:
        if not isinstance(root, Expr):
            root = as_expr(root)
        if is_deep(root):
            for node in walk([root], lambda node: is_deep(node) and self._is_pending(node)):
                self._visit(node)
        return self._visit(root)

    def _is_pending(self, node: Expr) -> bool:
        return id(node) not in self._done and (self._enter is None or self._enter(node))

    def _visit(self, node: Expr) -> Expr:
        if entry := self._done.get(id(node)):
            return entry[1]
        if self._enter is not None and not self._enter(node):
            return node
        result = rebuild(node, list(map(self._visit, node.operands))) if node.operands else node
        # What simplified to something else is made of parts that were rewritten already.
        if type(result) is type(node) and (not isinstance(node, Apply) or is_apply(result, node.operation)):
            result = self._rule(result)
        self._done[id(node)] = node, result
        return result


def substitution(values: Mapping[Var, Index]) -> Rewriter:
    """Replaces variables, all at once."""
    names = frozenset(values)
    return Rewriter(
        lambda node: as_expr(values[node]) if isinstance(node, Var) else node,
        lambda node: not names.isdisjoint(node.variables),
    )


def replacement(values: Mapping[Expr, Expr]) -> Callable[[Index], Expr]:
    """Replaces whole subexpressions, the outermost first. What is put in their place is left as it is."""
    done = dict(values)

    def replace(root: Index) -> Expr:
        for node in walk([as_expr(root)], lambda node: node not in done):
            done[node] = rebuild(node, [done[operand] for operand in node.operands])
        return done[as_expr(root)]

    return replace


def guarded(guard: Expr) -> Rewriter:
    """Where `guard` is false, keeps every load from touching memory and every division from trapping."""
    return Rewriter(lambda node: under_guard(node, guard), lambda node: guard is not TRUE and node.depth > 0)


def under_guard(node: Expr, guard: Expr) -> Expr:
    """What `guarded` does to one node."""
    if isinstance(node, Load):
        return rebuild(node, [*node.indices, node.guard & guard])
    if is_division(node) and not isinstance(node.operands[1], Const):
        return rebuild(node, [node.operands[0], select(guard, node.operands[1], 1)])
    return node


def may_trap(roots: Iterable[Expr]) -> bool:
    """Whether `roots` must not be evaluated where they would not have been."""
    return any(map(is_division, walk(roots)))


def cost(roots: Iterable[Expr]) -> int:
    """Roughly how many simple instructions evaluating `roots` takes."""
    total = 0
    for node in walk(roots):
        if isinstance(node, Apply):
            slow = node.operation in ("divide", "sqrt", "quotient", "remainder", "floordiv", "mod")
            total += 20 if node.operation in MATH_FUNCTIONS else 6 if slow else 1
        elif not isinstance(node, Const | Var | Lane | Affine):
            total += 1
    return total
