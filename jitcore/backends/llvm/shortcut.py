"""A dispatcher's Python expressions as a builtin, which more than halves the cost of a small call.

It is only ever a faster way through a call that succeeds. Every other goes to the ordinary Python function.
"""

from __future__ import annotations

import ast
import builtins
import functools
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.backends.llvm.function import FrameWriter
from jitcore.backends.llvm.linker import linker
from jitcore.backends.llvm.support import DATA, HEADER, TYPE
from jitcore.backends.machine import object_codes

# In the order of Py_LT to Py_GE.
_ORDERINGS = [ast.Lt, ast.LtE, ast.Eq, ast.NotEq, ast.Gt, ast.GtE]
_OPPOSITES = {ast.IsNot: ast.Is, ast.NotIn: ast.In}


def native_call(
    conditions: Sequence[str],
    steps: Sequence[tuple[str, str]],
    result: str,
    names: Mapping[str, object],
    retried: tuple[type[Exception], ...],
    otherwise: Callable[..., Any],
    hits: np.ndarray[Any, np.dtype[np.int64]],
) -> Callable[..., Any] | None:
    """A function of `*arguments, **keywords`, or None if the expressions use syntax that is not handled.

    If all `conditions` hold, it assigns each of `steps` to its name, adds one to `hits` and returns `result`.
    A step that is named `results` gives a tuple.
    It calls `otherwise` instead if one does not hold, if a step but the last raises, if the last gives
    `NotImplemented`, or if that or `result` raises one of `retried`.
    """
    writer = _Writer(names)
    try:
        source = writer.module(conditions, steps, result, retried, otherwise, hits)
    except (NotImplementedError, RecursionError):
        return None
    return linker().builtin([_object_code(source)], {}, writer.held, takes_keywords=True)


@functools.lru_cache(64)
def _object_code(source: str) -> bytes:
    return object_codes([source], 1)[0]


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class _Writer(FrameWriter):
    """Every new reference goes into a slot, and all slots are released on the way out."""

    def __init__(self, names: Mapping[str, object]) -> None:
        super().__init__()
        self.held: list[object] = []
        self._names = {**vars(builtins), **names}
        self._locals = {"arguments": "%arguments"}
        self._slots: list[str] = []
        self._on_error = "guard_raised"

    def module(
        self,
        conditions: Sequence[str],
        steps: Sequence[tuple[str, str]],
        result: str,
        retried: object,
        otherwise: object,
        hits: object,
    ) -> str:
        given = self.emit("icmp ne ptr %keywords, null")
        self._locals["keywords"] = self.emit(f"select i1 {given}, ptr %keywords, ptr {self._hold({})}")
        for condition in conditions:
            self.require(self._truth(_parsed(condition)), "missed")
        for number, (name, text) in enumerate(steps, 1):
            self._on_error = "run_raised" if number == len(steps) else "guard_raised"
            self._locals[name] = last = self._object(_parsed(text))
        self.require(self.emit(f"icmp ne ptr {last}, {self._hold(NotImplemented)}"), "missed")
        self.call("void", "Py_IncRef", ("ptr", answer := self._object(_parsed(result))))
        count = self.read("ptr", self._hold(hits), DATA)
        self.write("i64", self.emit(f"add i64 {self.read('i64', count)}, 1"), count)
        self._leave(answer)
        for label, forgiven in (("guard_raised", Exception), ("run_raised", retried)):
            self.start(label)
            matches = self.call("i32", "PyErr_ExceptionMatches", ("ptr", self._hold(forgiven)))
            self.require(self.emit(f"icmp ne i32 {matches}, 0"), "raised")
            self.do("br label %forgiven")
        self.start("forgiven")
        self.call("void", "PyErr_Clear")
        self.do("br label %missed")
        self.start("missed")
        call = ("ptr", self._hold(otherwise)), ("ptr", "%arguments"), ("ptr", "%keywords")
        self._leave(self.call("ptr", "PyObject_Call", *call))
        self.start("raised")
        self._leave("null")
        self.lines[:0] = [f"  store ptr null, ptr {slot}" for slot in self._slots]
        return self.text("ptr @entry(ptr %self, ptr %arguments, ptr %keywords)")

    def _leave(self, answer: str) -> None:
        for slot in self._slots:
            self.call("void", "Py_DecRef", ("ptr", self.read("ptr", slot)))
        self.do(f"ret ptr {answer}")

    def _hold(self, item: object) -> str:
        self.held.append(sys.intern(item) if type(item) is str else item)
        return self.read("ptr", "%self", tuple.__basicsize__ + 8 * (len(self.held) - 1))

    def _new(self, function: str, *arguments: tuple[str, str]) -> str:
        self._slots.append(slot := self.on_stack("ptr"))
        self.write("ptr", made := self.call("ptr", function, *arguments), slot)
        self.require(self.emit(f"icmp ne ptr {made}, null"), self._on_error)
        return made

    def _called(self, function: str, operands: Sequence[str]) -> str:
        vector = self.on_stack("ptr", len(operands) + 1)
        for position, operand in enumerate(operands):
            self.write("ptr", operand, vector, 8 * position)
        return self._new(
            "PyObject_Vectorcall",
            ("ptr", function),
            ("ptr", vector),
            ("i64", str(len(operands))),
            ("ptr", "null"),
        )

    def _object(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value):
                return self._hold(value)
            case ast.Name(name) if name in self._locals or name in self._names:
                return self._locals.get(name) or self._hold(self._names[name])
            case ast.NamedExpr(ast.Name(name), value):
                self._locals[name] = self._object(value)
                return self._locals[name]
            case ast.Subscript(ast.Name("arguments" | "results" as name), ast.Constant(int(position))):
                self.require(self.emit(f"icmp ugt i64 {self._length(name)}, {position}"), "missed")
                return self.read("ptr", self._locals[name], tuple.__basicsize__ + 8 * position)
            case ast.Subscript(value, key):
                return self._new("PyObject_GetItem", ("ptr", self._object(value)), ("ptr", self._object(key)))
            case ast.Attribute(value, name):
                return self._new("PyObject_GetAttr", ("ptr", self._object(value)), ("ptr", self._hold(name)))
            case ast.Call(function, operands, []):
                return self._called(self._object(function), [*map(self._object, operands)])
            case ast.Tuple([]):
                return self._hold(())
            case ast.Tuple(members):
                items = [*map(self._object, members)]
                made = self._new("PyTuple_New", ("i64", str(len(items))))
                for position, item in enumerate(items):
                    self.call("void", "Py_IncRef", ("ptr", item))
                    self.write("ptr", item, made, tuple.__basicsize__ + 8 * position)
                return made
        raise NotImplementedError

    def _length(self, name: str) -> str:
        """Of a tuple or a dict, which both keep it right after their header."""
        return self.read("i64", self._locals[name], HEADER)

    def _address(self, node: ast.expr) -> str:
        """Like `_object`, but only good for comparing, so the usual guards need not take a reference."""
        match node:
            case ast.Subscript(ast.Name(name), ast.Constant(key)) if type(self._names.get(name)) is dict:
                table = self._hold(self._names[name])
                item = self.call("ptr", "PyDict_GetItemWithError", ("ptr", table), ("ptr", self._hold(key)))
                self.require(self.emit(f"icmp ne ptr {item}, null"), "forgiven")
                return item
            case ast.Attribute(ast.Name(name), "__code__") if (
                type(self._names.get(name)) is types.FunctionType
            ):
                return self.call("ptr", "PyFunction_GetCode", ("ptr", self._hold(self._names[name])))
            case ast.Call(ast.Name("type"), [item_node], []):
                return self.read("ptr", self._object(item_node), TYPE)
        return self._object(node)

    def _answer(self, function: str, *arguments: tuple[str, str]) -> str:
        answer = self.call("i32", function, *arguments)
        self.require(self.emit(f"icmp sge i32 {answer}, 0"), self._on_error)
        return self.emit(f"icmp ne i32 {answer}, 0")

    def _truth(self, node: ast.expr) -> str:
        match node:
            case ast.BoolOp(join, [first, *others]):
                rest = functools.partial(self._truth, ast.BoolOp(join, others) if others[1:] else others[0])
                arms: Any = (rest, lambda: "false") if isinstance(join, ast.And) else (lambda: "true", rest)
                return self.either(self._truth(first), "i1", *arms)
            case ast.UnaryOp(ast.Not(), operand):
                return self.emit(f"xor i1 {self._truth(operand)}, true")
            case ast.Compare(left, [ast.IsNot() | ast.NotIn() as test], right):
                return self._truth(
                    ast.UnaryOp(ast.Not(), ast.Compare(left, [_OPPOSITES[type(test)]()], right))
                )
            case ast.Name("keywords"):
                return self.emit(f"icmp ne i64 {self._length('keywords')}, 0")
            case ast.Compare(
                ast.Call(ast.Name("len"), [ast.Name("arguments")]), [ast.Eq()], [ast.Constant(n)]
            ):
                return self.emit(f"icmp eq i64 {self._length('arguments')}, {n!r}")
            case ast.Compare(left, [ast.Is()], [ast.Name() as right]):
                return self.emit(f"icmp eq ptr {self._address(left)}, {self._object(right)}")
            case ast.Compare(left, [test], [right]):
                one, other = ("ptr", self._object(left)), ("ptr", self._object(right))
                if isinstance(test, ast.Is):
                    return self.emit(f"icmp eq ptr {one[1]}, {other[1]}")
                if isinstance(test, ast.In):
                    return self._answer("PySequence_Contains", other, one)
                return self._answer(
                    "PyObject_RichCompareBool", one, other, ("i32", str(_ORDERINGS.index(type(test))))
                )
        return self._answer("PyObject_IsTrue", ("ptr", self._object(node)))
