"""Says why a call could not use the code that was compiled for the one before it."""

from __future__ import annotations

import ast
import collections
import inspect
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jitcore.environment.options import entered
from jitcore.errors import user_position
from jitcore.frontend.capture import Capture

_TRACES_KEPT = 8
_SHORT = reprlib.Repr()
_SHORT.maxother = _SHORT.maxstring = 60


class Recompiles:
    """The reasons for one function's latest `limit` traces."""

    def __init__(self, function: Callable[..., Any], limit: int) -> None:
        self.reasons: collections.deque[str] = collections.deque(maxlen=limit)
        self._function = function
        self._traces: collections.deque[_Assumptions] = collections.deque(maxlen=_TRACES_KEPT)

    def note(self, capture: Capture, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> str | None:
        """What changed since the last trace in this environment; None for the first trace of all."""
        before = next((trace for trace in self._traces if trace.environments == entered.get()), None)
        change = before.broken_by(arguments, keywords) if before else "the environment changed"
        self.reasons.extend([f"{user_position()}: {change}"] if self._traces else [])
        self._traces.appendleft(_Assumptions(self._function, capture))
        return self.reasons[-1] if self.reasons else None


class _Assumptions:
    """What one trace took for granted. It keeps no argument alive."""

    def __init__(self, function: Callable[..., Any], capture: Capture) -> None:
        guards = capture.world.guards
        self._conditions, self._held = list(guards.conditions), guards.held
        self._inputs = {item.source: _traits(item.example) for item in capture.world.inputs.items}
        self.environments = entered.get()
        code = getattr(inspect.unwrap(function), "__code__", None)
        self._parameters: Sequence[str] = code.co_varnames[: code.co_argcount] if code else ()

    def broken_by(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> str:
        names = {**self._held, "arguments": arguments, "keywords": keywords}
        for condition in self._conditions:
            try:
                if not eval(condition, names):
                    return self._failed(ast.parse(condition, mode="eval").body, names)
            except (LookupError, AttributeError, TypeError, ValueError):
                return f"{self._readable(condition)} no longer holds"
        return (
            "; ".join(self._changed_inputs(names)) or "an array's overlap, alignment or writability changed"
        )

    def _failed(self, test: ast.expr, names: dict[str, Any]) -> str:
        """A guard compares something from outside, on the left, with what it was."""
        while isinstance(test, ast.BoolOp):
            test = next(part for part in test.values if not eval(ast.unparse(part), names))
        if not isinstance(test, ast.Compare) or not isinstance(test.ops[0], ast.Is | ast.Eq):
            return f"{self._readable(ast.unparse(test))} no longer holds"
        subject = ast.unparse(test.left)
        new, old = (_shown(eval(text, names)) for text in (subject, ast.unparse(test.comparators[0])))
        return f"{self._readable(subject)} " + (
            "was replaced" if old == new else f"changed from {old} to {new}"
        )

    def _changed_inputs(self, names: dict[str, Any]) -> Iterator[str]:
        for source, old in self._inputs.items():
            try:
                new = _traits(eval(source, names))
            except (LookupError, AttributeError):
                yield f"{self._readable(source)} is gone"
                continue
            if trait := next((trait for trait in old if old[trait] != new[trait]), None):
                yield f"the {trait} of {self._readable(source)} changed from {old[trait]} to {new[trait]}"

    def _readable(self, source: str) -> str:
        return ast.unparse(_UserNames(self._held, self._parameters).visit(ast.parse(source, mode="eval")))


class _UserNames(ast.NodeTransformer):
    """Puts the user's names in place of the ways in which guards fetch arguments, globals and cells."""

    def __init__(self, held: Mapping[str, object], parameters: Sequence[str]) -> None:
        self.held, self.parameters = held, parameters

    def visit_Name(self, node: ast.Name) -> ast.expr:
        item = self.held.get(node.id, node)
        return node if item is node else ast.Name("globals()" if _is_globals(item) else _shown(item))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(ast.Name("arguments"), ast.Constant(int(number))):
                return ast.Name(self.parameters[number]) if number < len(self.parameters) else node
            case ast.Subscript(ast.Name(owner), ast.Constant(str(name))):
                if owner == "keywords" or _is_globals(self.held.get(owner)):
                    return ast.Name(name)
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        match node.value:
            case ast.Subscript(ast.Attribute(ast.Name(owner), "__closure__"), ast.Constant(int(number))):
                if inspect.isfunction(function := self.held.get(owner)):
                    return ast.Name(function.__code__.co_freevars[number])
        return self.generic_visit(node)


def _is_globals(item: object) -> bool:
    return isinstance(item, dict) and "__builtins__" in item


def _shown(item: object) -> str:
    return item.__name__ if isinstance(item, type) or inspect.isroutine(item) else _SHORT.repr(item)


def _traits(item: Any) -> dict[str, object]:
    """What a program is specialised on. A change in one may explain a change in those after it."""
    traits = {name: str(getattr(item, name, None)) for name in ("dtype", "shape", "strides")}
    # An int is compiled for its sign and for whether it fits in 32 bits.
    span = ("negative " * (item < 0) + f"{32 << (abs(item) >= 1 << 31)} bits") if type(item) is int else None
    return {"type": type(item).__name__, **traits, "range": span}
