"""Scalar expressions, shared by every level of the compiler.

Nodes are immutable and interned, so structural equality is identity. Build them with the operators below
or the functions in `scalar` and `index`, which simplify as they go. An expression whose `lanes` exceeds
one is a vector; a scalar operand of a vector operation stands for all lanes.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from jitcore.errors import InternalError
from jitcore.ir.dtypes import BOOL, INDEX, DType

if TYPE_CHECKING:
    from jitcore.ir.buffer import Buffer

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[tuple[object, ...], Any] = weakref.WeakValueDictionary()
_NOTHING: frozenset[Any] = frozenset()
_memories: list[Any] = []

Function = TypeVar("Function", bound=Callable[..., Any])


def remembered(function: Function) -> Function:
    """For a pure function of indices, since passes ask the same questions again and again."""
    _memories.append(cached := functools.lru_cache(1 << 12)(function))
    return cast(Function, cached)


def forget() -> None:
    """Lets go of what was `remembered`, whose loads keep their buffers alive."""
    for memory in _memories:
        memory.cache_clear()


def _union(sets: Iterable[frozenset[Any]]) -> frozenset[Any]:
    result = _NOTHING
    for members in sets:
        if not members <= result:
            result = members | result if result else members
    return result


@functools.cache
def _simplifier() -> Callable[..., Expr]:
    # Looked up late, because `scalar` is built on the classes below.
    apply: Callable[..., Expr] = importlib.import_module("jitcore.ir.scalar").apply
    return apply


def _operator(name: str, swapped: bool = False) -> Callable[[Expr, Operand], Expr]:
    def method(self: Expr, other: Operand) -> Expr:
        if not isinstance(other, Operand):
            return NotImplemented
        return _simplifier()(name, other, self) if swapped else _simplifier()(name, self, other)

    return method


class Expr:
    """An expression. `==` is identity; `scalar.equal` builds a comparison."""

    __slots__ = (
        "__weakref__",
        "buffers",
        "depth",
        "dtype",
        "facts",
        "lanes",
        "operands",
        "serial",
        "variables",
    )
    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators

    dtype: DType
    lanes: int
    depth: int
    operands: tuple[Expr, ...]
    variables: frozenset[Var]
    buffers: frozenset[Buffer]
    serial: int  # creation order, which gives sums a deterministic term order
    facts: dict[str, Any]  # what analyses have already worked out about this node

    def _initialize(self, dtype: DType, operands: tuple[Expr, ...]) -> None:
        lanes, depth, variables, buffers = 1, 0, _NOTHING, _NOTHING
        for operand in operands:
            if operand.lanes > lanes:
                lanes = operand.lanes
            if operand.depth >= depth:
                depth = operand.depth + 1
            if not operand.variables <= variables:
                variables = variables | operand.variables if variables else operand.variables
            if operand.buffers:
                buffers = buffers | operand.buffers if buffers else operand.buffers
        self.dtype, self.operands, self.lanes, self.depth = dtype, operands, lanes, depth
        self.variables, self.buffers, self.serial, self.facts = variables, buffers, next(_serials), {}

    @classmethod
    def _intern(cls, dtype: DType, operands: tuple[Expr, ...], key: object, **fields: object) -> Self:
        # Operands are keyed by identity: the node keeps them alive for as long as its entry lasts.
        identity = (cls, dtype, key, *map(id, operands))
        node: Self | None = _interned.get(identity)
        if node is None:
            node = object.__new__(cls)
            node._initialize(dtype, operands)
            for name, value in fields.items():
                setattr(node, name, value)
            _interned[identity] = node
        return node

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)

    if TYPE_CHECKING:  # tells type checkers that an index constant may equal an int

        def __eq__(self, other: object) -> bool: ...
        def __hash__(self) -> int: ...

    def __neg__(self) -> Expr:
        return _simplifier()("negate", self)

    def __invert__(self) -> Expr:
        return _simplifier()("not", self)

    def __abs__(self) -> Expr:
        return _simplifier()("abs", self)

    def __bool__(self) -> bool:
        raise InternalError(f"the truth of {self!r} is only known at run time; use index.proves")

    def __repr__(self) -> str:
        from jitcore.ir.printer import Printer  # the printer needs every node class

        return Printer().expression(self)


Index = int | Expr
Operand = Expr | int | float | complex


class Const(Expr):
    """A number. Index constants compare equal to Python's ints, so shapes may mix the two."""

    __slots__ = ("value",)
    value: Any

    def __new__(cls, dtype: DType, value: int | float) -> Self:
        return cls._intern(dtype, (), value.hex() if isinstance(value, float) else value, value=value)

    def __eq__(self, other: object) -> bool:
        return self is other or (self.dtype is INDEX and isinstance(other, int) and self.value == other)

    def __hash__(self) -> int:
        return hash(self.value) if self.dtype is INDEX else id(self)


TRUE, FALSE = Const(BOOL, True), Const(BOOL, False)


class Var(Expr):
    """A named scalar: a size, a position, an argument or a register. Each one is distinct.

    An index variable may carry inclusive bounds, written over variables created before it.
    """

    __slots__ = ("lower", "name", "upper")

    def __init__(
        self,
        name: str,
        dtype: DType = INDEX,
        lower: Index | None = None,
        upper: Index | None = None,
        lanes: int = 1,
    ) -> None:
        self._initialize(dtype, ())
        self.name, self.lower, self.upper, self.lanes = name, lower, upper, lanes
        self.variables = frozenset((self,))


class Lane(Expr):
    """The vector 0, 1, ..., lanes - 1. Substituting it for a position vectorizes an expression."""

    __slots__ = ()

    def __new__(cls, lanes: int) -> Self:
        return cls._intern(INDEX, (), lanes, lanes=lanes, serial=-1)


class Affine(Expr):
    """`constant + sum(coefficient * operand)`, the normal form of index arithmetic."""

    __slots__ = ("coefficients", "constant")
    coefficients: tuple[int, ...]
    constant: int

    def __new__(cls, operands: tuple[Expr, ...], coefficients: tuple[int, ...], constant: int) -> Self:
        key = (coefficients, constant)
        return cls._intern(INDEX, operands, key, coefficients=coefficients, constant=constant)


class Apply(Expr):
    """One of the operations in `scalar.OPERATIONS`."""

    __slots__ = ("operation",)
    operation: str

    def __new__(cls, operation: str, dtype: DType, operands: tuple[Expr, ...]) -> Self:
        return cls._intern(dtype, operands, operation, operation=operation)


class Shuffle(Expr):
    """The chosen lanes of a vector."""

    __slots__ = ("selection",)
    selection: tuple[int, ...]

    def __new__(cls, vector: Expr, selection: tuple[int, ...]) -> Self:
        return cls._intern(vector.dtype, (vector,), selection, selection=selection, lanes=len(selection))


class AnyLane(Expr):
    """Whether a vector of booleans has a true lane."""

    __slots__ = ()

    def __new__(cls, vector: Expr) -> Self:
        return cls._intern(BOOL, (vector,), None, lanes=1)


class LaneCount(Expr):
    """How many lanes of a vector of booleans are true."""

    __slots__ = ()

    def __new__(cls, vector: Expr) -> Self:
        return cls._intern(INDEX, (vector,), None, lanes=1)


class Load(Expr):
    """An element of a buffer. Where `guard` is false, memory is not touched and the value is zero."""

    __slots__ = ("buffer",)
    buffer: Buffer

    def __new__(cls, buffer: Buffer, indices: Iterable[Index], guard: Expr = TRUE) -> Self:
        operands = (*map(as_expr, indices), guard)
        node = cls._intern(buffer.dtype, operands, id(buffer), buffer=buffer)
        node.buffers |= {buffer}
        return node

    @property
    def indices(self) -> tuple[Expr, ...]:
        return self.operands[:-1]

    @property
    def guard(self) -> Expr:
        return self.operands[-1]


@functools.lru_cache(maxsize=4096)
def index_constant(value: int) -> Const:
    return Const(INDEX, value)


def as_expr(value: Index) -> Expr:
    return value if isinstance(value, Expr) else index_constant(int(value))


def is_apply(expr: Index, *operations: str) -> bool:
    return isinstance(expr, Apply) and expr.operation in operations


def is_division(expr: Expr) -> bool:
    """One of integers, which can trap: the bounds of variables may have simplified away what keeps its
    divisor from zero, so it is only safe where it was written."""
    return is_apply(expr, "quotient", "remainder")


def variables_of(values: Iterable[Index]) -> frozenset[Var]:
    return _union([value.variables for value in values if isinstance(value, Expr)])


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node under `roots` once, operands first, leaving out subtrees that `enter` refuses."""
    order: list[Expr] = []
    seen: set[int] = set()
    stack: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if id(node) not in seen:
                seen.add(id(node))
                if enter is None or enter(node):
                    if node.operands:
                        stack.append((node, iter(node.operands)))
                        break
                    order.append(node)
        else:
            if (finished := stack.pop()[0]) is not None:
                order.append(finished)
    return order


def is_deep(node: Expr) -> bool:
    """Whether recursing from `node` could exhaust the stack. Visit its deep parts first, in `walk` order."""
    return node.depth > 40


def loads_in(roots: Iterable[Expr]) -> list[Load]:
    return [node for node in walk(roots, lambda node: bool(node.buffers)) if isinstance(node, Load)]
