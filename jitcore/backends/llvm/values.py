"""Expressions as LLVM instructions."""

from __future__ import annotations

import contextlib
import functools
import operator
import struct
from collections.abc import Callable, Iterator, Sequence, Set

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, FLOAT32, INDEX, INT32, INT64, DType
from jitcore.ir.expr import (
    Affine,
    AnyLane,
    Apply,
    Const,
    Expr,
    Index,
    Lane,
    LaneCount,
    Load,
    Shuffle,
    Var,
    as_expr,
    is_apply,
    is_deep,
    walk,
)
from jitcore.ir.statement import Place

# Spelled for floats, signed integers and unsigned ones.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "remainder": ("", "srem", "urem"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    **{name: ("", name, name) for name in ("and", "or", "xor")},
}
_INTRINSICS = {
    "multiply_add": ("fmuladd", "", ""),
    "abs": ("fabs", "", ""),
    "minimum": ("", "smin", "umin"),
    "maximum": ("", "smax", "umax"),
    **{name: (name, "", "") for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
}


def type_of(dtype: DType, lanes: int = 1) -> str:
    name = (
        "i1"
        if dtype is BOOL
        else ("float" if dtype is FLOAT32 else "double")
        if dtype.is_float
        else f"i{dtype.bits}"
    )
    return name if lanes == 1 else f"<{lanes} x {name}>"


def mangled(dtype: DType, lanes: int) -> str:
    """How the name of an intrinsic mentions a type."""
    return (f"v{lanes}" if lanes > 1 else "") + f"{'f' if dtype.is_float else 'i'}{dtype.bits}"


def literal(dtype: DType, value: float) -> str:
    if dtype.is_float:
        return "0x" + struct.pack(">d", value).hex().upper()
    return str(value).lower() if dtype is BOOL else str(value)


def lane_numbers(numbers: Sequence[int], kind: str = "i32") -> str:
    return f"<{', '.join(f'{kind} {number}' for number in numbers)}>"


def fixed_part(offset: Index) -> Index:
    """Of an offset that comes from data or differs by lane, the terms that do neither."""
    if not isinstance(offset, Affine) or not (offset.buffers or offset.lanes > 1):
        return 0
    terms, constant = index.split(offset)
    return index.plain(
        index.combine(
            [item for item in terms.items() if item[0].lanes == 1 and not item[0].buffers], constant
        )
    )


class ValueWriter:
    """Appends the instructions of one function. Variables and buffers are SSA values, kept in `values`."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations
        self.lines: list[str] = []
        self.values: dict[Place, str] = {}
        self.label = "entry"
        self._known: dict[tuple[Expr, int], str] = {}
        self._invariant: dict[tuple[Expr, int], str] = {}  # computed ahead of the loops being written
        self._steady_terms: dict[frozenset[tuple[Expr, int]], Expr] = {}  # sums among those
        self._count = 0

    def fresh(self, stem: str = "%t") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def emit(self, instruction: str) -> str:
        name = self.fresh()
        self.lines.append(f"  {name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        self.declarations.setdefault(
            name, f"declare {result} @{name}({', '.join(kind for kind, _ in arguments)})"
        )
        text = f"call {result} @{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})"
        if result != "void":
            return self.emit(text)
        self.do(text)
        return ""

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def forget(self) -> None:
        """Drops the values of expressions, after memory or a variable has changed."""
        self._known = dict(self._invariant)

    @contextlib.contextmanager
    def hoisting(self, roots: Sequence[Expr], changing: Set[Place], is_innermost: bool) -> Iterator[None]:
        """Computes now the scalar parts of `roots` that a loop leaves alone. LLVM's code generator only moves
        single cheap instructions, and a division is neither."""

        def is_invariant(node: Expr) -> bool:
            return node.lanes == 1 and not node.buffers and node.variables.isdisjoint(changing)

        outer = self._invariant
        nodes = [item for node in walk(roots, lambda node: not is_invariant(node)) for item in node.operands]
        nodes += [as_expr(fixed_part(node)) for node in (*roots, *nodes) if node.buffers]
        sums = (node for node in (*roots, *nodes) if isinstance(node, Affine) and is_innermost)
        parts = {
            node: index.combine(item for item in index.split(node)[0].items() if is_invariant(item[0]))
            for node in sums
            if not is_invariant(node)
        }
        nodes += parts.values()
        wanted = (
            node
            for node in dict.fromkeys(nodes)
            if node.operands and node.variables and is_invariant(node)
            if (node, 1) not in outer
        )
        safe = [node for node in wanted if not scalar.may_trap([node])]
        self._invariant = outer | {(node, 1): self.value(node) for node in safe}
        self._steady_terms = {
            frozenset(index.split(part)[0].items()): part
            for part in parts.values()
            if (part, 1) in self._invariant and isinstance(part, Affine)
        }
        yield
        self._invariant, self._steady_terms = outer, {}
        self.forget()

    def either(self, condition: str, kind: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        """The value of one of two pieces of code, of which only that one runs."""
        labels, known, arms = [self.fresh(stem) for stem in ("then", "else", "join")], self._known, []
        self.do(f"br i1 {condition}, label %{labels[0]}, label %{labels[1]}")
        for label, arm in zip(labels, (then, otherwise), strict=False):
            self.start(label)
            self._known = dict(known)
            arms.append(f"[{arm()}, %{self.label}]")
            self.do(f"br label %{labels[2]}")
        self.start(labels[2])
        self._known = known
        return self.emit(f"phi {kind} {', '.join(arms)}") if kind != "void" else ""

    def splat(self, value: str, element: str, lanes: int) -> str:
        if not value.startswith("%"):
            return f"splat ({element} {value})"
        first = self.emit(f"insertelement <{lanes} x {element}> poison, {element} {value}, i32 0")
        return self.shuffle(first, element, lanes, [0] * lanes)

    def shuffle(self, vector: str, element: str, lanes: int, selection: Sequence[int]) -> str:
        kind, chosen = f"<{lanes} x {element}>", f"<{len(selection)} x i32> {lane_numbers(selection)}"
        return self.emit(f"shufflevector {kind} {vector}, {kind} zeroinitializer, {chosen}")

    def value(self, expr: Index, lanes: int = 1) -> str:
        """`expr` with at least `lanes` lanes."""
        expr = as_expr(expr)
        key = expr, max(lanes, expr.lanes)
        if key not in self._known:
            if is_deep(expr) and expr.lanes >= lanes:
                self._prepare(expr)
            widened = expr.lanes < lanes
            text = (
                self.splat(self.value(expr), type_of(expr.dtype), lanes) if widened else self._compute(expr)
            )
            self._known[key] = text
        return self._known[key]

    def _prepare(self, root: Expr) -> None:
        """Evaluates the deep parts of `root` from the bottom up, except what is rarely needed."""
        lazy: set[Expr] = set()

        def enter(node: Expr) -> bool:
            lazy.update(node.operands[1:2] if is_apply(node, "rarely") else ())
            return is_deep(node) and node not in lazy and (node, node.lanes) not in self._known

        for node in walk([root], enter)[:-1]:
            self.value(node)

    def load(self, node: Load) -> str:
        raise NotImplementedError

    def _compute(self, node: Expr) -> str:
        match node:
            case Const():
                return literal(node.dtype, node.value)
            case Var():
                return self.values[node]
            case Lane():
                return lane_numbers(range(node.lanes), "i64")
            case Affine():
                return self._affine(node)
            case Load():
                return self.load(node)
            case AnyLane(operands=(vector,)):
                return self.emit(f"icmp ne i64 {self._bits(vector)}, 0")
            case LaneCount(operands=(vector,)):
                return self.call("i64", "llvm.ctpop.i64", ("i64", self._bits(vector)))
            case Apply(operation="compress", operands=(mask, vector)):
                return self._compress(mask, vector)
            case Shuffle(operands=(vector,), selection=(lane,)):
                return self.emit(
                    f"extractelement {type_of(node.dtype, vector.lanes)} {self.value(vector)}, i32 {lane}"
                )
            case Shuffle(operands=(vector,)):
                return self.shuffle(self.value(vector), type_of(node.dtype), vector.lanes, node.selection)
        assert isinstance(node, Apply)
        return self._lane_comparison(node) or self._apply(node)

    def _bits(self, mask: Expr) -> str:
        bits = self.emit(f"bitcast {type_of(BOOL, mask.lanes)} {self.value(mask)} to i{mask.lanes}")
        return bits if mask.lanes == 64 else self.emit(f"zext i{mask.lanes} {bits} to i64")

    def _compress(self, mask: Expr, vector: Expr) -> str:
        """A table has the permutation for each mask. LLVM makes one instruction of this, on words."""
        lanes, dtype = mask.lanes, vector.dtype
        if dtype.size < INT32.size:
            return self.value(scalar.cast(scalar.compress(mask, scalar.cast(vector, INT32)), dtype))
        each = dtype.size // INT32.size
        count, table = lanes * each, f"@compress_{lanes}_{each}"
        self.declarations.setdefault(table, _compression_table(table, lanes, each))
        row = self.emit(f"getelementptr <{count} x i8>, ptr {table}, i64 {self._bits(mask)}")
        kind = type_of(INT32, count)
        sources = self.emit(
            f"zext <{count} x i8> {self.emit(f'load <{count} x i8>, ptr {row}, align 1')} to {kind}"
        )
        words = self.emit(f"bitcast {type_of(dtype, lanes)} {self.value(vector, lanes)} to {kind}")
        result = "poison"
        for word in range(count):
            source = self.emit(f"extractelement {kind} {sources}, i32 {word}")
            taken = self.emit(f"extractelement {kind} {words}, i32 {source}")
            result = self.emit(f"insertelement {kind} {result}, i32 {taken}, i32 {word}")
        return self.emit(f"bitcast {kind} {result} to {type_of(dtype, lanes)}")

    def _affine(self, node: Affine) -> str:
        terms, kind = list(zip(node.operands, node.coefficients, strict=True)), type_of(INDEX, node.lanes)
        # What is the same in every lane is summed as a scalar.
        uniform = [term for term in terms if term[0].lanes < node.lanes]
        if node.lanes == 1:
            steady = max((key for key in self._steady_terms if key <= {*terms}), key=len, default=None)
            if steady:
                terms = [(self._steady_terms[steady], 1), *(term for term in terms if term not in steady)]
        start = index.combine(uniform, _wrapped(node.constant))
        total = None if start == 0 else self.value(start, node.lanes)
        for term, coefficient in terms:
            if term.lanes == node.lanes:
                value = self.value(term)
                if coefficient != 1:
                    value = self.emit(f"mul {kind} {value}, {self.value(_wrapped(coefficient), node.lanes)}")
                total = value if total is None else self.emit(f"add {kind} {total}, {value}")
        assert total is not None
        return total

    def _lane_comparison(self, node: Apply) -> str | None:
        """A comparison of positions that differ by their lane alone, done in 32 bits rather than 64."""
        if (
            node.operation not in ("less", "less_equal")
            or node.lanes == 1
            or node.operands[0].dtype is not INDEX
        ):
            return None
        slack = node.operands[1] - node.operands[0]
        parts = None if index.may_overflow(slack) else index.linear_in(slack, Lane(node.lanes))
        if parts is None or not isinstance(parts[0], int) or abs(parts[0]) > 1 << 20:
            return None
        slope, reach = parts[0], abs(parts[0]) * node.lanes + 1
        clamped = self.emit(f"trunc i64 {self.value(index.clamp(parts[1], -reach, reach))} to i32")
        numbers = lane_numbers([-slope * lane for lane in range(node.lanes)])
        limits = self.splat(clamped, "i32", node.lanes)
        return self.emit(f"{_INSTRUCTIONS[node.operation][1]} <{node.lanes} x i32> {numbers}, {limits}")

    def _narrow_positions(self, node: Apply) -> str | None:
        """Evenly spaced positions as 32-bit integers, or as floats by way of those, without 64-bit lanes."""
        source, lanes = node.operands[0], node.lanes
        source = scalar.cast(source, INDEX) if source.dtype is INT64 else source
        fits = source.dtype is INDEX and max(map(abs, index.interval(source))) <= INT32.limits[1]
        is_wanted = source.dtype is INDEX and (node.dtype is INT32 or (node.dtype.is_float and fits))
        parts = index.linear_in(source, Lane(lanes)) if is_wanted and lanes > 1 else None
        if parts is None or not isinstance(parts[0], int) or abs(parts[0]) * lanes > INT32.limits[1]:
            return None
        start, kind = self.value(scalar.cast(parts[1], INT32), lanes), type_of(INT32, lanes)
        total = self.emit(f"add {kind} {start}, {lane_numbers([parts[0] * lane for lane in range(lanes)])}")
        return (
            total
            if node.dtype is INT32
            else self.emit(f"sitofp {kind} {total} to {type_of(node.dtype, lanes)}")
        )

    def _apply(self, node: Apply) -> str:
        operation, lanes, first, last = node.operation, node.lanes, node.operands[0], node.operands[-1]
        dtype = last.dtype
        kind, column = type_of(dtype, lanes), 0 if dtype.is_float else 1 if dtype.kind == "i" else 2
        if (simpler := _in_simpler_terms(node)) is not None:
            return self.value(simpler, lanes)
        if operation == "cast" and (narrow := self._narrow_positions(node)) is not None:
            return narrow
        if operation == "rarely":
            usual, exact = self.value(last, lanes), scalar.select(*node.operands)
            return self.either(
                self.value(scalar.any_lane(first)), kind, lambda: self.value(exact), lambda: usual
            )
        if operation == "select":
            chosen = ", ".join(f"{kind} {self.value(item, lanes)}" for item in node.operands[1:])
            return self.emit(
                f"select {type_of(BOOL, first.lanes)} {self.value(first)}, {chosen}, !unpredictable !{{}}"
            )
        operands = [self.value(item, lanes) for item in node.operands]
        if operation in _INSTRUCTIONS:
            return self.emit(f"{_INSTRUCTIONS[operation][column]} {kind} {', '.join(operands)}")
        if operation in _INTRINSICS:
            name = f"llvm.{_INTRINSICS[operation][column]}.{mangled(dtype, lanes)}"
            return self.call(kind, name, *((kind, operand) for operand in operands))
        if operation == "negate":
            return self.emit(f"fneg {kind} {operands[0]}")
        if operation in ("floordiv", "mod"):
            return self._floor_division(node, kind, operands[0])
        if operation in ("cast", "bitcast"):
            return self._convert(node, kind, operands[0])
        return self._library_call(node, operands)

    def _floor_division(self, node: Apply, kind: str, dividend: str) -> str:
        value, step = node.operands[0], index.plain(node.operands[1])
        # Not left to the algebra, whose proofs do not hold in idle lanes or ahead of a loop's checks.
        positive = max(step, 1) if isinstance(step, int) else Apply("maximum", INDEX, (step, as_expr(1)))
        divisor = self.value(positive, node.lanes)
        if isinstance(step, int) and step.bit_count() == 1:
            instruction, amount = (
                ("ashr", step.bit_length() - 1) if node.operation == "floordiv" else ("and", step - 1)
            )
            return self.emit(f"{instruction} {kind} {dividend}, {self.value(amount, node.lanes)}")
        if index.nonnegative(value):
            return self.emit(
                f"{'udiv' if node.operation == 'floordiv' else 'urem'} {kind} {dividend}, {divisor}"
            )
        # Complementing a negative dividend, and then the quotient, rounds down.
        sign = self.emit(f"ashr {kind} {dividend}, {self.value(63, node.lanes)}")
        quotient = self.emit(f"udiv {kind} {self.emit(f'xor {kind} {dividend}, {sign}')}, {divisor}")
        quotient = self.emit(f"xor {kind} {quotient}, {sign}")
        if node.operation == "floordiv":
            return quotient
        return self.emit(f"sub {kind} {dividend}, {self.emit(f'mul {kind} {quotient}, {divisor}')}")

    def _convert(self, node: Apply, kind: str, value: str) -> str:
        source, target, result = node.operands[0].dtype, node.dtype, type_of(node.dtype, node.lanes)
        if kind == result:
            return value
        if node.operation == "bitcast":
            instruction = "bitcast"
        elif source.is_float and target.is_float:
            instruction = "fpext" if target.size > source.size else "fptrunc"
        elif source.is_float:
            # Out of range, this keeps what the processor gives, as NumPy does.
            return self.emit(
                f"freeze {result} "
                + self.emit(f"fpto{'s' if target.kind == 'i' else 'u'}i {kind} {value} to {result}")
            )
        elif target.is_float:
            instruction = "sitofp" if source.kind == "i" else "uitofp"
        else:
            instruction = "trunc" if target.size < source.size else "sext" if source.kind == "i" else "zext"
        return self.emit(f"{instruction} {kind} {value} to {result}")

    def _library_call(self, node: Apply, operands: list[str]) -> str:
        name, element, kind = (
            node.operation + "f" * (node.dtype is FLOAT32),
            type_of(node.dtype),
            type_of(node.dtype, node.lanes),
        )
        if node.lanes == 1:
            return self.call(element, name, *((element, operand) for operand in operands))
        result = "poison"
        for lane in range(node.lanes):
            arguments = [
                (element, self.emit(f"extractelement {kind} {operand}, i32 {lane}")) for operand in operands
            ]
            result = self.emit(
                f"insertelement {kind} {result}, {element} {self.call(element, name, *arguments)}, i32 {lane}"
            )
        return result


@functools.cache
def _compression_table(name: str, lanes: int, each: int) -> str:
    rows = (
        bytes(word for word in range(lanes * each) if bits >> word // each & 1).ljust(lanes * each, b"\0")
        for bits in range(1 << lanes)
    )
    text = "".join(f"\\{byte:02X}" for row in rows for byte in row)
    return f'{name} = internal constant [{len(text) // 3} x i8] c"{text}", align 8'


def _wrapped(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def _in_simpler_terms(node: Apply) -> Expr | None:
    """Operations that LLVM lacks, or has with another meaning or a slower one."""
    first, last, dtype = node.operands[0], node.operands[-1], node.dtype
    if node.operation in ("minimum", "maximum") and dtype.is_float:
        first, last = (last, first) if isinstance(first, Const) else (first, last)
        beats = operator.gt if node.operation == "maximum" else operator.lt
        # One instruction on x86 gives its second operand for a NaN; only the other's NaN needs more.
        if isinstance(last, Const) and last.value == last.value and last.value != 0:
            return scalar.select(beats(last, first), last, first)
        if isinstance(last, Const) and last.value == 0:
            return scalar.select(last >= first if node.operation == "maximum" else last <= first, last, first)
        return scalar.select(scalar.is_nan(first), first, scalar.select(beats(first, last), first, last))
    if node.operation == "not":
        return first ^ scalar.constant(dtype, True if dtype is BOOL else -1)
    if dtype.is_integer and node.operation in ("negate", "abs"):
        return 0 - first if node.operation == "negate" else scalar.apply("maximum", first, 0 - first)
    return None
