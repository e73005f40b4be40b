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
from jitcore.frontend.jumps import RESULT, own_nodes, remove_jumps, running_flag
from jitcore.frontend.liveness import assigned_names, live_variables
from jitcore.frontend.packages import STABLE_PACKAGES
from jitcore.frontend.source import compile_definition, copied, find_definition

Node = TypeVar("Node", bound=ast.AST)

HOOKS = "jitcore_hooks_"
_NO_PARAMETERS = ast.arguments([], [], None, [], [], None, [])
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


def _hook(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), list(arguments), [])


def _later(expression: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(_NO_PARAMETERS, expression), expression)


def _consumed(items: ast.expr) -> ast.expr:
    """`items`, for iterating over. That changes an iterator, which matters if something else holds it."""
    is_read = isinstance(items, ast.Call) and getattr(items.func, "attr", None) == "present"
    is_kept = is_read or isinstance(items, ast.Name | ast.Attribute | ast.Subscript)
    return ast.copy_location(_hook("consumed", items), items) if is_kept else items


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


def _is_movable(node: ast.AST) -> bool:
    """Whether `node` means the same inside a nested function."""
    return not any(
        isinstance(item, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await) for item in own_nodes(node)
    )


def _target_members(node: ast.ListComp | ast.GeneratorExp) -> list[ast.expr]:
    target = node.generators[0].target
    return target.elts if isinstance(target, ast.Tuple) else [target]


def _is_simple(node: ast.ListComp | ast.GeneratorExp) -> bool:
    """Whether a comprehension's expressions can become functions of its one item."""
    members = _target_members(node)
    names = {item.id for item in members if isinstance(item, ast.Name)}
    # A closure made inside would share the variable, which a parameter does not.
    has_closure = any(isinstance(item, ast.Lambda | ast.GeneratorExp) for item in ast.walk(node.elt))
    return len(node.generators) == 1 and len(names) == len(members) and not has_closure and _is_movable(node)


def _of_item(node: ast.ListComp | ast.GeneratorExp, expression: ast.expr) -> ast.expr:
    names = [ast.arg(item.id) for item in _target_members(node) if isinstance(item, ast.Name)]
    function = ast.copy_location(
        ast.Lambda(ast.arguments([], names, None, [], [], None, []), expression), node
    )
    return _hook("unpacking", function) if isinstance(node.generators[0].target, ast.Tuple) else function


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.live: dict[ast.AST, set[str]] = {}
        self.appends: dict[ast.AST, list[tuple[str, int, bool]]] = {}
        self.optional: set[str] = set()  # the variables that start out as None, or are given it
        self.functions: list[ast.FunctionDef] = []  # those around the node being visited

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        for item in result if isinstance(result, list) else [result]:
            if item is not node and not hasattr(item, "lineno"):
                ast.copy_location(item, node)
        return result

    # Statements

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.functions.append(node)
        self._rewrite_function(node)
        return self.functions.pop()

    def _rewrite_function(self, node: ast.FunctionDef) -> None:
        inside = [item for statement in node.body for item in own_nodes(statement)]
        if any(isinstance(item, ast.Yield | ast.YieldFrom) for item in inside):
            declared = [item for item in inside if isinstance(item, ast.Nonlocal)]
            self.generic_visit(node)
            node.body[:0] = declared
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
        prologue += [ast.Expr(_hook("rebinds_outer_variables"))] if foreign else []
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
            node.value = _consumed(node.value)
        if getattr(node.targets[0], "id", None) == RESULT:
            hook = "exiting" if len(self.functions) == 1 else "returning"
            node.value = ast.copy_location(_hook(hook, node.value), node)
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id == RESULT:
            return ast.Return(_hook("returned", node.value))
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        node.exc = node.exc and ast.copy_location(_hook("raising", node.exc), node)
        return node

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
        optional = [ast.Constant(name) for name in names if name in self.live[node] & self.optional]
        return _hook("Variables", mention, live, ast.Tuple([*optional], ast.Load()))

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
        items = _consumed(self.visit(node.iter))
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
        appends = _located(ast.parse(repr(self.appends.get(node, [])), mode="eval").body, node)
        call = _hook(hook, body, self._variables(node, names), flag, *arguments, appends)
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
        is_ours = ast.Constant((getattr(node, "module", None) or "").partition(".")[0] in STABLE_PACKAGES)
        return [
            node,
            *(
                ast.Assign([ast.Name(name.id, ast.Store())], _hook("imported", name, is_ours))
                for name in names
            ),
        ]

    visit_ImportFrom = visit_Import

    # Expressions

    def _condition(self, node: ast.expr) -> ast.expr:
        """`node` where only its truth matters, so that the operands of `and` and `or` need no common type."""
        if isinstance(node, ast.BoolOp) and _is_movable(node):
            return ast.copy_location(
                self._connect(node, [self._condition(item) for item in node.values]), node
            )
        return ast.copy_location(
            _hook("truth", node if isinstance(node, ast.Name) else self.visit(node)), node
        )

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _hook("present", node) if node.id in self.optional and isinstance(node.ctx, ast.Load) else node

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
        is_identity = any(isinstance(item, ast.Is | ast.IsNot | ast.In | ast.NotIn) for item in node.ops)
        movable = _is_movable(node)
        match node:
            case ast.Compare(ast.Name(), [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
                pass
            case _:
                self.generic_visit(node)
        if not movable or (len(node.ops) == 1 and not is_identity):
            return node
        links = [
            ast.Tuple([ast.Constant(type(op).__name__), _later(item)], ast.Load())
            for op, item in zip(node.ops, node.comparators, strict=True)
        ]
        return _hook("compare", node.left, *links)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("sum" | "max" | "min" | "list"), [ast.GeneratorExp() as items], []):
                # These take every item anyway, and a list can be built by a region.
                node.args = [ast.copy_location(ast.ListComp(items.elt, items.generators), items)]
            case ast.Call(ast.Name("any" | "all"), [ast.GeneratorExp(generators=[clause]) as items], []) if (
                _is_simple(items) and not clause.ifs
            ):
                element = _of_item(items, self._condition(items.elt))
                return _hook("quantified", node.func, element, _consumed(self.visit(clause.iter)))
        self.generic_visit(node)
        node.func = ast.copy_location(_hook("callee", node.func), node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = ast.copy_location(_hook("subscripted", node.value), node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        match node:
            case ast.Attribute(ast.Call(ast.Name("super"), given, []), name, ast.Load()) if self.functions:
                names = ["__class__", *(item.arg for item in self.functions[-1].args.args[:1])]
                pair = given or [ast.Name(item, ast.Load()) for item in names]
                return _hook("inherited", *map(self.visit, pair), ast.Constant(name))
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = ast.copy_location(_hook("attributed", node.value), node.value)
        elif node.attr == "__class__":
            return _hook("class_of", node.value)
        elif node.attr == "dtype":
            return _hook("dtype_attribute", node.value)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        def part(item: ast.expr) -> ast.expr:
            if not isinstance(item, ast.FormattedValue):
                return item
            conversion = ast.Constant(chr(item.conversion) if item.conversion > 0 else "")
            specification = self.visit(item.format_spec or ast.Constant(""))
            return ast.Tuple([self.visit(item.value), conversion, specification], ast.Load())

        return _hook("joined", *map(part, node.values))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        makes_list = isinstance(node.left, ast.List) or isinstance(node.right, ast.List)
        self.generic_visit(node)
        is_format = isinstance(node.op, ast.Mod) and isinstance(getattr(node.left, "value", None), str)
        if is_format:
            return _hook("interpolated", node.left, node.right)
        return _hook("built", node) if makes_list else node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not _is_simple(node):
            return self.visit_List(node)
        clause = node.generators[0]
        tests = [self._condition(item) for item in clause.ifs]
        test = (
            _of_item(node, self._connect(ast.copy_location(ast.BoolOp(ast.And(), []), node), tests))
            if tests
            else ast.Constant(None)
        )
        element = _of_item(node, self.visit(node.elt))
        return _hook("comprehension", element, test, _consumed(self.visit(clause.iter)))

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _consumed(node.iter)
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        self.generic_visit(node)
        node.value = _consumed(node.value) if isinstance(node.ctx, ast.Load) else node.value
        return node

    def visit_List(self, node: ast.expr) -> ast.AST:
        self.generic_visit(node)
        return _hook("built", node) if isinstance(getattr(node, "ctx", ast.Load()), ast.Load) else node

    visit_Dict = visit_Set = visit_GeneratorExp = visit_DictComp = visit_SetComp = visit_List


def _located(statement: Node, origin: ast.AST) -> Node:
    for node in ast.walk(statement):
        ast.copy_location(node, origin)
    return statement
