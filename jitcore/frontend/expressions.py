"""Rewrites the expressions of a function to go through hooks. `rewrite` adds its statements."""

from __future__ import annotations

import ast
from typing import Any

from jitcore.frontend.jumps import own_nodes

HOOKS = "jitcore_hooks_"


def hook(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), list(arguments), [])


def parameters_named(*names: str) -> ast.arguments:
    return ast.arguments([], [*map(ast.arg, names)], None, [], [], None, [])


def later(expression: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(parameters_named(), expression), expression)


def through(name: str, expression: ast.expr) -> ast.expr:
    """`expression`, passed through a hook."""
    return ast.copy_location(hook(name, expression), expression)


def consumed(items: ast.expr) -> ast.expr:
    """`items`, for iterating over. That changes an iterator, which matters if something else holds it."""
    return through("consumed", items)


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
    names = [item.id for item in _target_members(node) if isinstance(item, ast.Name)]
    function = ast.copy_location(ast.Lambda(parameters_named(*names), expression), node)
    return hook("unpacking", function) if isinstance(node.generators[0].target, ast.Tuple) else function


class ExpressionRewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.optional: set[str] = set()  # the variables that start out as None, or are given it
        self.functions: list[ast.FunctionDef] = []  # those around the node being visited

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        for item in result if isinstance(result, list) else [result]:
            if item is not node and not hasattr(item, "lineno"):
                ast.copy_location(item, node)
        return result

    def condition(self, node: ast.expr) -> ast.expr:
        """`node` where only its truth matters, so that the operands of `and` and `or` need no common type."""
        if isinstance(node, ast.BoolOp) and _is_movable(node):
            return ast.copy_location(
                self._connect(node, [self.condition(item) for item in node.values]), node
            )
        return ast.copy_location(
            hook("truth", node if isinstance(node, ast.Name) else self.visit(node)), node
        )

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return hook("present", node) if node.id in self.optional and isinstance(node.ctx, ast.Load) else node

    def _connect(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        result = operands[-1]
        for operand in reversed(operands[:-1]):
            result = ast.copy_location(
                hook("both" if isinstance(node.op, ast.And) else "either", operand, later(result)), node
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
            hook("negation", self.condition(node.operand))
            if isinstance(node.op, ast.Not)
            else self.generic_visit(node)
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _is_movable(node):
            return self.generic_visit(node)
        return hook(
            "choose",
            self.condition(node.test),
            later(self.visit(node.body)),
            later(self.visit(node.orelse)),
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_identity = any(isinstance(item, ast.Is | ast.IsNot | ast.In | ast.NotIn) for item in node.ops)
        can_wait = all(map(_is_movable, node.comparators[1:]))
        match node:
            case ast.Compare(ast.Name(), [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
                pass
            case _:
                self.generic_visit(node)
        if not can_wait or (len(node.ops) == 1 and not is_identity):
            return node
        first, *tests = (ast.Constant(type(test).__name__) for test in node.ops)
        right, *others = node.comparators
        links = (ast.Tuple([test, later(item)], ast.Load()) for test, item in zip(tests, others, strict=True))
        return hook("compare", node.left, first, right, *links)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Attribute(ast.Name(owner))) if owner == HOOKS:
                node.args = [*map(self.visit, node.args)]
                return node
            case ast.Call(
                ast.Name("sum" | "max" | "min" | "list" as name), [ast.GeneratorExp() as items], []
            ):
                # These take every item anyway, and a list can be built by a region.
                element = through("snapshot", items.elt) if name == "sum" else items.elt
                node.args = [ast.copy_location(ast.ListComp(element, items.generators), items)]
            case ast.Call(ast.Name("any" | "all"), [ast.GeneratorExp(generators=[clause]) as items], []) if (
                _is_simple(items) and not clause.ifs
            ):
                element = _of_item(items, self.condition(items.elt))
                return hook("quantified", node.func, element, consumed(self.visit(clause.iter)))
        self.generic_visit(node)
        node.func = through("callee", node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = through("subscripted", node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        match node:
            case ast.Attribute(ast.Call(ast.Name("super"), given, []), name, ast.Load()) if self.functions:
                names = ["__class__", *(item.arg for item in self.functions[-1].args.args[:1])]
                pair = given or [ast.Name(item, ast.Load()) for item in names]
                return hook("inherited", *map(self.visit, pair), ast.Constant(name))
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = through("attributed", node.value)
        elif node.attr == "__class__":
            return hook("class_of", node.value)
        elif node.attr == "dtype":
            return hook("dtype_attribute", node.value)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        def part(item: ast.expr) -> ast.expr:
            if not isinstance(item, ast.FormattedValue):
                return item
            conversion = ast.Constant(chr(item.conversion) if item.conversion > 0 else "")
            specification = self.visit(item.format_spec or ast.Constant(""))
            return ast.Tuple([self.visit(item.value), conversion, specification], ast.Load())

        return hook("joined", *map(part, node.values))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        makes_list = isinstance(node.left, ast.List) or isinstance(node.right, ast.List)
        self.generic_visit(node)
        is_format = isinstance(node.op, ast.Mod) and isinstance(getattr(node.left, "value", None), str)
        if is_format:
            return hook("interpolated", node.left, node.right)
        return hook("built", node) if makes_list else node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not _is_simple(node):
            return self.visit_List(node)
        clause = node.generators[0]
        tests = [self.condition(item) for item in clause.ifs]
        test = (
            _of_item(node, self._connect(ast.copy_location(ast.BoolOp(ast.And(), []), node), tests))
            if tests
            else ast.Constant(None)
        )
        element = _of_item(node, self.visit(node.elt))
        return hook("comprehension", element, test, consumed(self.visit(clause.iter)))

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = consumed(node.iter)
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        self.generic_visit(node)
        node.value = consumed(node.value) if isinstance(node.ctx, ast.Load) else node.value
        return node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.AST:
        return ast.YieldFrom(consumed(self.visit(node.value)))

    def visit_List(self, node: ast.expr) -> ast.AST:
        self.generic_visit(node)
        return hook("built", node) if isinstance(getattr(node, "ctx", ast.Load()), ast.Load) else node

    visit_Dict = visit_Set = visit_GeneratorExp = visit_DictComp = visit_SetComp = visit_List
