"""The loop IR as Python. Numba compiles the kernels' text, and the same text runs as it stands."""

from __future__ import annotations

import builtins
import keyword
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jitcore.backends.polling import BUDGET, Poll
from jitcore.backends.text import SourceWriter, bare
from jitcore.errors import InternalError
from jitcore.ir import index
from jitcore.ir.dtypes import BOOL, ELEMENT_TYPES, INDEX, INT64, DType
from jitcore.ir.expr import TRUE, Affine, Apply, Const, Expr, Load, Var
from jitcore.ir.loop import FAILURE_DETAILS, Kernel, LoopProgram
from jitcore.ir.printer import Names, affine_text
from jitcore.ir.statement import Assign, Block, Check, For, If, Statement, Store, While

_INFIX = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floordiv": "//", "mod": "%"},
    **{"and": "&", "or": "|", "xor": "^", "shift_left": "<<", "shift_right": ">>"},
    **{"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="},
}
_WRAPPING = {"add": "+", "subtract": "-", "negate": "-", "multiply": "*", "shift_left": "<<"}
# Operations that NumPy has under another name. The rest of its own go by theirs.
_NUMPY_NAMES = {
    name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")
}
_RESERVED = "status", "runtime", "resources", "host", "should_stop"
SPECIAL_FUNCTIONS = {"erf": math.erf, "erfc": math.erfc, "lgamma": math.lgamma, "tgamma": math.gamma}
# CPython builds a longer tuple from a list, which Numba does not always recognise.
_LONGEST_TUPLE = 30


def _like_c(name: str, function: Callable[[float], float]) -> Callable[[float], float]:
    def call(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.copysign(math.inf, x) if name == "tgamma" else math.inf
        except ValueError:
            return math.inf if name == "lgamma" else math.copysign(math.inf, x) if x == 0 else math.nan

    return call


def _convert(value: Any, kind: type[np.generic]) -> Any:
    return np.asarray(value).astype(kind)[()]


def _power(base: Any, exponent: Any) -> Any:
    """For a lone exponent of 0.5 NumPy takes a square root, which differs from C's `pow` at -inf and -0."""
    return np.power([base, base], [exponent, exponent])[0]


def truncated(dividend: Any, divisor: Any) -> Any:
    """The quotient rounded to zero."""
    quotient = dividend // divisor
    return quotient + (quotient < 0 and quotient * divisor != dividend)


def _first_to_fail(status: Any, number: int) -> bool:
    """Uncompiled, each thread has a status of its own."""
    status[0] = number
    return True


def _reinterpret(value: Any, source: type[np.generic], kind: type[np.generic]) -> Any:
    return source(value).view(kind)


def interpreter_namespace() -> dict[str, Any]:
    """What the text refers to, for running it uncompiled."""
    special = {name: _like_c(name, function) for name, function in SPECIAL_FUNCTIONS.items()}
    types = {type_name(dtype): dtype.numpy.type for dtype in ELEMENT_TYPES}
    return {
        "np": np,
        "inf": math.inf,
        "nan": math.nan,
        "convert": _convert,
        "first_to_fail": _first_to_fail,
        "power": _power,
        "truncated": truncated,
        "reinterpret": _reinterpret,
        **special,
        **types,
        **{f"{dtype.name}_dtype": dtype.numpy for dtype in ELEMENT_TYPES},
    }


def type_name(dtype: DType) -> str:
    return "bool_" if dtype is BOOL else dtype.numpy.name


def python_names(taken: Iterable[str] = ()) -> Names:
    return Names([*keyword.kwlist, *vars(builtins), *interpreter_namespace(), *_RESERVED, *taken])


class PythonWriter(SourceWriter):
    """Indices are Python ints and everything else a NumPy scalar, whose type each operation keeps."""

    def __init__(self, program: LoopProgram, names: Names) -> None:
        super().__init__(names)
        self.failures = {failure: number for number, failure in enumerate(program.failures, 1)}

    def define(self, name: str, node: Expr, text: str) -> None:
        self.line(f"{name} = {text}")

    def spell(self, node: Expr, operands: list[str]) -> str:
        match node:
            case Const(value=value):
                plain = node.dtype in (INDEX, BOOL)
                return repr(value) if plain else f"{type_name(node.dtype)}({value!r})"
            case Var():
                return self.names(node)
            case Affine():
                return f"({affine_text(node, operands)})"
            case Load():
                text = f"{self.names(node.buffer)}[{bare(operands[0])}]"
                text = {INDEX: f"int({text})", BOOL: f"({text} != 0)"}.get(node.dtype, text)
                return (
                    text
                    if node.guard is TRUE
                    else f"({text} if {operands[1]} else {type_name(node.dtype)}(0))"
                )
        assert isinstance(node, Apply)
        return self._operation(node, operands)

    def _operation(self, node: Apply, operands: list[str]) -> str:
        operation, dtype, kind = node.operation, node.dtype, type_name(node.dtype)
        first, last, listed = operands[0], operands[-1], ", ".join(map(bare, operands))
        if operation == "select":
            return f"({operands[1]} if {first} else {last})"
        if operation == "bitcast":
            return f"reinterpret({listed}, {type_name(node.operands[0].dtype)}, {kind})"
        if operation == "cast":
            exact = dtype.is_float or np.can_cast(node.operands[0].dtype.numpy, dtype.numpy)
            text = f"{kind}({listed})" if exact else f"convert({listed}, {kind})"
            return f"int({listed if exact else text})" if dtype is INDEX else text
        if dtype is BOOL and operation in ("and", "or", "not"):
            return f"(not {first})" if operation == "not" else f"({first} {_INFIX[operation]} {last})"
        if operation in ("floordiv", "mod") and index.interval(node.operands[1])[0] < 1:
            last = f"max({bare(last)}, 1)"
        if dtype is INT64 and operation in _WRAPPING:
            # Numba takes signed arithmetic never to overflow.
            unsigned = [f"convert({bare(text)}, uint64)" for text in ["0", *operands][-2:]]
            return f"convert({f' {_WRAPPING[operation]} '.join(unsigned)}, int64)"
        if operation in ("quotient", "remainder"):
            text = f"({first} {'//' if operation == 'quotient' else '%'} {last})"
            if dtype.kind == "i":
                text = (
                    f"truncated({listed})"
                    if operation == "quotient"
                    else f"({first} - truncated({listed}) * {last})"
                )
        elif operation in _INFIX:
            text = f"({first} {_INFIX[operation]} {last})"
        elif operation in ("minimum", "maximum") and not dtype.is_float:
            text = f"{operation[:3]}({listed})"
        else:
            text = {
                "negate": f"({kind}(0) - {first})" if dtype.is_integer else f"(-{first})",
                "not": f"(~{first})",
                "multiply_add": f"({first} * {operands[len(operands) // 2]} + {last})",
                "pow": f"power({listed})",
                **{name: f"{kind}({name}({listed}))" for name in SPECIAL_FUNCTIONS},
            }.get(operation, f"np.{_NUMPY_NAMES.get(operation, operation)}({listed})")
        # Numba widens narrow integers as it computes, so they are wrapped back each time.
        return f"{kind}({bare(text)})" if dtype.is_integer and dtype.size < 8 else text

    def suite(self, header: str, block: Block) -> None:
        self.line(header)
        with self.indented():
            self.block(block)
            if not block:
                self.line("pass")

    def kernel(self, kernel: Kernel, name: str) -> None:
        own = [*map(self.names, (kernel.task, kernel.worker)), "status"]
        own += map(self.names, kernel.buffers + kernel.scalars)
        self.suite(f"def {name}({', '.join(own)}):", kernel.body)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, While):
            self.line("while True:")
            with self.indented():
                self.line(f"if not ({self.evaluate([statement.condition])[0]}): break")
                self.block(statement.body)
            return
        values = self.evaluate(statement.expressions)
        match statement:
            case Assign() if len(values) > _LONGEST_TUPLE:
                held = [self.names.fresh("new") for _ in values]
                for name, value in zip(
                    [*held, *map(self.names, statement.variables)], [*values, *held], strict=True
                ):
                    self.line(f"{name} = {value}")
            case Assign():
                self.line(f"{', '.join(map(self.names, statement.variables))} = {', '.join(values)}")
            case Store():
                guard = "" if statement.guard is TRUE else f"if {values[2]}: "
                self.line(f"{guard}{self.names(statement.buffer)}[{values[0]}] = {values[1]}")
            case For():
                self.suite(f"for {self.names(statement.axis.var)} in range({values[0]}):", statement.body)
            case If():
                self.suite(f"if {values[0]}:", statement.then)
                if statement.otherwise:
                    self.suite("else:", statement.otherwise)
            case Poll():
                self.line(f"{values[0]} -= {values[1]}")
                self.line(f"if {values[0]} < 0:")
                with self.indented():
                    self.line("if should_stop(status): return")
                    self.line(f"{values[0]} = {BUDGET}")
            case Check():
                self.line(f"if not ({values[0]}):")
                with self.indented():
                    self.fail(
                        [str(self.failures[statement.failure]), *values[1:], *"0" * FAILURE_DETAILS][
                            : FAILURE_DETAILS + 1
                        ]
                    )
            case _:
                self.other(statement, values)

    def fail(self, report: list[str]) -> None:
        places = ", ".join(f"status[{number}]" for number in range(1, len(report)))
        self.line(f"if first_to_fail(status, {report[0]}): {places} = {', '.join(report[1:])}")
        self.line("return")

    def other(self, statement: Statement, values: list[str]) -> None:
        raise InternalError(f"{type(statement).__name__} has no meaning in a Python kernel")


def kernel_source(program: LoopProgram, kernel: Kernel, name: str) -> str:
    writer = PythonWriter(program, python_names())
    writer.kernel(kernel, name)
    return writer.source
