"""Rewrites a function so that its control flow and calls go through hooks, which `flow` provides.

The body of each branch and loop becomes a nested function over the original's variables, so that a hook
can run it as plain Python would or trace it into a region. Line numbers are kept.
"""

from __future__ import annotations

import ast
import copy
import weakref
from types import CodeType
from typing import Any

from jitcore.frontend.jumps import own_nodes, remove_jumps, running_flag
from jitcore.frontend.liveness import assigned_names, live_variables
from jitcore.frontend.source import compile_definition, find_definition

HOOKS = "jitcore_hooks_"
_NO_PARAMETERS = ast.arguments([], [], None, [], [], None, [])
_rewritten: weakref.WeakKeyDictionary[CodeType, dict[str, CodeType | None]] = weakref.WeakKeyDictionary()


def rewritten_code(code: CodeType, namespace: dict[str, Any]) -> CodeType | None:
    """`code` with hooks, which it expects in a free variable named `HOOKS`; None without matching source."""
    by_file = _rewritten.setdefault(code, {})
    if code.co_filename not in by_file:
        definition = copy.deepcopy(find_definition(code, namespace))
        if isinstance(definition, ast.FunctionDef):
            definition.decorator_list = []
        tree = definition and ast.fix_missing_locations(_Rewriter().visit(definition))
        by_file[code.co_filename] = tree and compile_definition(
            tree, code.co_filename, (*code.co_freevars, HOOKS)
        )
    return by_file[code.co_filename]


def _hook(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), list(arguments), [])


def _later(expression: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(_NO_PARAMETERS, expression), expression)


def _is_movable(node: ast.AST) -> bool:
    """Whether `node` means the same inside a nested function."""
    return not any(
        isinstance(item, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await) for item in own_nodes(node)
    )


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.live: dict[ast.AST, set[str]] = {}

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        for item in result if isinstance(result, list) else [result]:
            if item is not node and not hasattr(item, "lineno"):
                ast.copy_location(item, node)
        return result

    # Statements

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        inside = [item for statement in node.body for item in own_nodes(statement)]
        if any(isinstance(item, ast.Yield | ast.YieldFrom) for item in inside):
            return self.generic_visit(node)
        foreign = {
            name for item in inside if isinstance(item, ast.Global | ast.Nonlocal) for name in item.names
        }
        node.body = remove_jumps(node.body)
        self.live |= live_variables(node.body)
        names = sorted(assigned_names(node.body) - foreign)
        self.generic_visit(node)
        # The nested functions do the assigning, and `nonlocal` needs a binding here, if only a dead one.
        prologue = ast.parse(f"if 0: {' = '.join(names)} = 0").body if names else []
        prologue += [ast.Expr(_hook("rebinds_outer_variables"))] if foreign else []
        declarations = [item for item in inside if isinstance(item, ast.Global | ast.Nonlocal)]
        node.body = [
            *copy.deepcopy(declarations),
            *(_located(item, node.body[0]) for item in prologue),
            *node.body,
        ]
        return node

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.AST:
        return ast.Pass()

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return self.generic_visit(ast.Assign([node.target], node.value)) if node.value else ast.Pass()

    def _function(
        self, name: str, body: list[ast.stmt], names: list[str], parameter: str = ""
    ) -> ast.FunctionDef:
        parameters = ast.arguments([], [ast.arg(parameter)] if parameter else [], None, [], [], None, [])
        visited = ast.Module(body, [])
        self.generic_visit(visited)
        declaration = ast.Nonlocal(names) if names else ast.Pass()
        return ast.FunctionDef(
            name=name, args=parameters, body=[declaration, *visited.body], decorator_list=[]
        )

    def _variables(self, node: ast.AST, names: list[str]) -> ast.expr:
        """The hooks reach the variables through the cells of a closure that mentions them."""
        mention = ast.Lambda(
            _NO_PARAMETERS, ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load())
        )
        live = ast.Tuple([ast.Constant(name) for name in names if name in self.live[node]], ast.Load())
        return _hook("Variables", mention, live)

    def visit_If(self, node: ast.If) -> Any:
        if node not in self.live:
            return self.generic_visit(node)
        names, arms = sorted(assigned_names(node.body + node.orelse)), ("jitcore_then_", "jitcore_else_")
        functions = [
            self._function(name, body, names)
            for name, body in zip(arms, (node.body, node.orelse), strict=True)
        ]
        call = _hook(
            "branch",
            self._condition(node.test),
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
        items = _hook("consumed", node.iter) if isinstance(node.iter, ast.Name) else self.visit(node.iter)
        body = self._function("jitcore_body_", [target, *node.body], names, "jitcore_item_")
        return [body, self._loop("for_loop", node, names, items, label)]

    def visit_While(self, node: ast.While) -> Any:
        if node not in self.live:
            return self.generic_visit(node)
        names = sorted(assigned_names([node.test, *node.body]))
        test = self._function("jitcore_test_", [], names)
        test.body.append(ast.copy_location(ast.Return(self._condition(node.test)), node.test))
        body = self._function("jitcore_body_", node.body, names)
        return [test, body, self._loop("while_loop", node, names, ast.Name(test.name, ast.Load()))]

    def _loop(self, hook: str, node: ast.For | ast.While, names: list[str], *arguments: ast.expr) -> ast.stmt:
        body, flag = ast.Name("jitcore_body_", ast.Load()), ast.Constant(running_flag(node))
        call = _hook(hook, body, self._variables(node, names), flag, *arguments)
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
        self.generic_visit(node)
        if node.handlers:
            node.body = [ast.With([ast.withitem(_hook("handling"))], node.body)]
            ours = ast.Attribute(ast.Name(HOOKS, ast.Load()), "TRACING_ERRORS", ast.Load())
            node.handlers.insert(0, ast.ExceptHandler(ours, None, [ast.Raise(None, None)]))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        return [ast.Expr(_hook("changed", ast.Name(node.target.id, ast.Load()))), node]

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Any:
        names = [ast.Name(name, ast.Load()) for name in sorted(assigned_names([node]))]
        return [
            node,
            *(ast.Assign([ast.Name(name.id, ast.Store())], _hook("imported", name)) for name in names),
        ]

    visit_ImportFrom = visit_Import

    # Expressions

    def _condition(self, node: ast.expr) -> ast.expr:
        """`node` where only its truth matters, so that the operands of `and` and `or` need no common type."""
        if isinstance(node, ast.BoolOp) and _is_movable(node):
            return ast.copy_location(
                self._connect(node, [self._condition(item) for item in node.values]), node
            )
        return ast.copy_location(_hook("truth", self.visit(node)), node)

    def _connect(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        result = operands[-1]
        for operand in reversed(operands[:-1]):
            result = ast.copy_location(
                _hook("both" if isinstance(node.op, ast.And) else "either", operand, _later(result)), node
            )
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return (
            self._connect(node, [*map(self.visit, node.values)])
            if _is_movable(node)
            else self.generic_visit(node)
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return (
            _hook("negation", self._condition(node.operand))
            if isinstance(node.op, ast.Not)
            else self.generic_visit(node)
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _is_movable(node):
            return self.generic_visit(node)
        return _hook(
            "choose",
            self._condition(node.test),
            _later(self.visit(node.body)),
            _later(self.visit(node.orelse)),
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_identity = any(isinstance(item, ast.Is | ast.IsNot) for item in node.ops)
        movable = _is_movable(node)
        self.generic_visit(node)
        if not movable or (len(node.ops) == 1 and not is_identity):
            return node
        links = [
            ast.Tuple([ast.Constant(type(op).__name__), _later(item)], ast.Load())
            for op, item in zip(node.ops, node.comparators, strict=True)
        ]
        return _hook("compare", node.left, *links)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = ast.copy_location(_hook("callee", node.func), node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = ast.copy_location(_hook("changed", node.value), node.value)
        return node

    visit_Attribute = visit_Subscript

    def visit_List(self, node: ast.expr) -> ast.AST:
        self.generic_visit(node)
        return _hook("created", node) if isinstance(getattr(node, "ctx", ast.Load()), ast.Load) else node

    visit_Dict = visit_Set = visit_ListComp = visit_DictComp = visit_SetComp = visit_List  # type: ignore[assignment]


def _located(statement: ast.stmt, origin: ast.AST) -> ast.stmt:
    for node in ast.walk(statement):
        ast.copy_location(node, origin)
    return statement
