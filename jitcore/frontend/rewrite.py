"""Rewrites a function so that its control flow and calls go through hooks, which `hooks` provides.

The body of each branch and loop becomes a nested function over the original's variables, so that a hook
can run it as plain Python would or trace it into a region. Line numbers are kept.
"""

from __future__ import annotations

import ast
import contextlib
import sys
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, TypeVar

from jitcore.frontend.appends import find_appends
from jitcore.frontend.expressions import (
    HOOKS,
    ExpressionRewriter,
    consumed,
    hook,
    later,
    parameters_named,
    through,
)
from jitcore.frontend.jumps import RESULT, discards_errors, own_nodes, remove_jumps, running_flag
from jitcore.frontend.liveness import assigned_names, live_variables
from jitcore.frontend.packages import STABLE_PACKAGES
from jitcore.frontend.source import compile_definition, copied, find_definition

Node = TypeVar("Node", bound=ast.AST)

_rewritten: weakref.WeakKeyDictionary[CodeType, dict[str, CodeType | None]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def _deep_recursion() -> Iterator[None]:
    """Python compiles trees up to three times as deep as its recursion limit; a level takes us six frames."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(20 * limit)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@_deep_recursion()
def rewritten_code(code: CodeType, namespace: dict[str, Any]) -> CodeType | None:
    """`code` with hooks, which it expects in a free variable named `HOOKS`; None without matching source."""
    by_file = _rewritten.setdefault(code, {})
    if code.co_filename not in by_file:
        definition = copied(find_definition(code, namespace))
        if isinstance(definition, ast.FunctionDef):
            definition.decorator_list = []
        by_file[code.co_filename] = None
        if definition is not None:
            tree = ast.fix_missing_locations(_Rewriter().visit(definition))
            by_file[code.co_filename] = compile_definition(tree, code.co_filename, (*code.co_freevars, HOOKS))
    return by_file[code.co_filename]


def _given_none(function: ast.FunctionDef, inside: list[ast.AST]) -> set[str]:
    parameters = function.args
    named = [*zip(reversed(parameters.args), reversed(parameters.defaults), strict=False)]
    pairs: list[tuple[ast.AST, ast.expr | None]] = [
        *named,
        *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
    ]
    for item in inside:
        match item:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs += zip(targets, values, strict=False)
            case ast.Assign(targets, value):
                pairs += [(target, value) for target in targets]
            case ast.AnnAssign(target, _, given):
                pairs.append((target, given))
    return {
        target.id if isinstance(target, ast.Name) else target.arg
        for target, value in pairs
        if isinstance(target, ast.Name | ast.arg) and isinstance(value, ast.Constant) and value.value is None
    }


class _Rewriter(ExpressionRewriter):
    def __init__(self) -> None:
        super().__init__()
        self.live: dict[ast.AST, set[str]] = {}
        self.appends: dict[ast.AST, list[tuple[str, int, bool]]] = {}

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.functions.append(node)
        self._rewrite_function(node)
        return self.functions.pop()

    def _rewrite_function(self, node: ast.FunctionDef) -> None:
        inside = [item for statement in node.body for item in own_nodes(statement)]
        if any(isinstance(item, ast.Yield | ast.YieldFrom) for item in inside):
            declared = [item for item in inside if isinstance(item, ast.Nonlocal)]
            self.generic_visit(node)
            node.body[:0] = [*declared, ast.Expr(hook("rebinds_outer_variables"))] if declared else []
            return
        foreign = {
            name for item in inside if isinstance(item, ast.Global | ast.Nonlocal) for name in item.names
        }
        self.optional |= _given_none(node, inside) - foreign
        node.body = remove_jumps(node.body)
        self.live |= live_variables(node.body, foreign)
        self.appends |= {} if foreign else find_appends(node.body)
        names = sorted(assigned_names(node.body) - foreign)
        self.generic_visit(node)
        # The nested functions do the assigning, and `nonlocal` needs a binding here, if only a dead one.
        prologue = ast.parse(f"if 0: {' = '.join(names)} = 0").body if names else []
        prologue += [ast.Expr(hook("rebinds_outer_variables"))] if foreign else []
        declarations = [item for item in inside if isinstance(item, ast.Global | ast.Nonlocal)]
        node.body = [
            *copied(declarations),
            *(_located(item, node.body[0]) for item in prologue),
            *node.body,
        ]

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.AST:
        return ast.Pass()

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Tuple | ast.List):
            node.value = consumed(node.value)
        if getattr(node.targets[0], "id", None) == RESULT:
            name = "exiting" if len(self.functions) == 1 else "returning"
            node.value = ast.copy_location(hook(name, node.value), node)
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id == RESULT:
            return ast.Return(hook("returned", node.value))
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        node.exc = node.exc and ast.copy_location(hook("raising", node.exc), node)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return self.generic_visit(ast.Assign([node.target], node.value)) if node.value else ast.Pass()

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        self.generic_visit(module := ast.Module(body, []))
        return module.body

    def _function(
        self, name: str, body: list[ast.stmt], names: list[str], *parameters: str
    ) -> ast.FunctionDef:
        declaration = ast.Nonlocal(names) if names else ast.Pass()
        return ast.FunctionDef(
            name=name,
            args=parameters_named(*parameters),
            body=[declaration, *self._block(body)],
            decorator_list=[],
        )

    def _variables(self, node: ast.AST, names: list[str]) -> ast.expr:
        """The hooks reach the variables through the cells of a closure that mentions them."""
        mention = later(ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load()))
        live = ast.Tuple([ast.Constant(name) for name in names if name in self.live[node]], ast.Load())
        optional = [ast.Constant(name) for name in names if name in self.live[node] & self.optional]
        return hook("Variables", mention, live, ast.Tuple([*optional], ast.Load()))

    def visit_If(self, node: ast.If) -> Any:
        if node not in self.live:
            return self.generic_visit(node)
        names, arms = sorted(assigned_names(node.body + node.orelse)), ("jitcore_then_", "jitcore_else_")
        functions = [
            self._function(name, body, names)
            for name, body in zip(arms, (node.body, node.orelse), strict=True)
        ]
        call = hook(
            "branch",
            self.condition(node.test),
            *(ast.Name(name, ast.Load()) for name in arms),
            self._variables(node, names),
        )
        return [*functions, ast.copy_location(ast.Expr(call), node.test)]

    def visit_For(self, node: ast.For) -> Any:
        if node not in self.live:
            return self.generic_visit(node)
        names = sorted(assigned_names([node.target, *node.body]))
        target = ast.copy_location(
            ast.Assign([node.target], ast.Name("jitcore_item_", ast.Load())), node.target
        )
        label = ast.Constant(getattr(node.target, "id", "i"))
        items = consumed(self.visit(node.iter))
        body = self._function("jitcore_body_", [target, *node.body], names, "jitcore_item_")
        return [body, self._loop("for_loop", node, names, items, label)]

    def visit_While(self, node: ast.While) -> Any:
        if node not in self.live:
            return self.generic_visit(node)
        names = sorted(assigned_names([node.test, *node.body]))
        test = self._function("jitcore_test_", [], names)
        test.body.append(ast.copy_location(ast.Return(self.condition(node.test)), node.test))
        body = self._function("jitcore_body_", node.body, names)
        return [test, body, self._loop("while_loop", node, names, ast.Name(test.name, ast.Load()))]

    def _loop(self, name: str, node: ast.For | ast.While, names: list[str], *arguments: ast.expr) -> ast.stmt:
        body, flag = ast.Name("jitcore_body_", ast.Load()), ast.Constant(running_flag(node))
        appends = _located(ast.parse(repr(self.appends.get(node, [])), mode="eval").body, node)
        call = hook(name, body, self._variables(node, names), flag, *arguments, appends)
        return ast.copy_location(ast.Expr(call), node.iter if isinstance(node, ast.For) else node.test)

    def visit_Assert(self, node: ast.Assert) -> Any:
        error = ast.Call(ast.Name("AssertionError", ast.Load()), [node.msg] if node.msg else [], [])
        branch = ast.copy_location(
            ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.copy_location(ast.Raise(error, None), node)], []),
            node,
        )
        ast.copy_location(branch.test, node)
        self.live[branch] = set()
        return self.visit(branch) if __debug__ else ast.Pass()

    def visit_Try(self, node: ast.Try) -> ast.AST:
        if discards_errors(node):
            return ast.Expr(hook("refuse", ast.Constant("`finally` has a `return`, `break` or `continue`")))
        self.generic_visit(node)
        if node.handlers:
            node.body = _handled(node.body)
            ours = ast.Attribute(ast.Name(HOOKS, ast.Load()), "TRACING_ERRORS", ast.Load())
            node.handlers.insert(0, ast.ExceptHandler(ours, None, [ast.Raise(None, None)]))
        if not node.finalbody:
            return node
        inner: list[ast.stmt] = [ast.Try(node.body, node.handlers, node.orelse, [])]
        return ast.Try(_handled(inner if node.handlers else node.body), [], [], node.finalbody)

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        self.generic_visit(node)
        node.context_expr = through("managed", node.context_expr)
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        node.subject = through("matched", self.visit(node.subject))
        for case in node.cases:  # whose patterns cannot hold calls
            case.guard = case.guard and self.condition(case.guard)
            case.body = self._block(case.body)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        node.value = consumed(node.value)
        if not isinstance(node.target, ast.Name):
            return node
        return [ast.Expr(hook("changed", ast.Name(node.target.id, ast.Load()))), node]

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Any:
        names = [ast.Name(name, ast.Load()) for name in sorted(assigned_names([node]))]
        is_ours = ast.Constant((getattr(node, "module", None) or "").partition(".")[0] in STABLE_PACKAGES)
        return [
            node,
            *(
                ast.Assign([ast.Name(name.id, ast.Store())], hook("imported", name, is_ours))
                for name in names
            ),
        ]

    visit_ImportFrom = visit_Import


def _handled(body: list[ast.stmt]) -> list[ast.stmt]:
    return [ast.With([ast.withitem(hook("handling"))], body)]


def _located(statement: Node, origin: ast.AST) -> Node:
    for node in ast.walk(statement):
        ast.copy_location(node, origin)
    return statement
