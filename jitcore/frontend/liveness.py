"""Which variables a branch or loop assigns, and which of them anything reads later.

Only those have to agree in type where paths meet. The code is free of jumps by now.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable

from jitcore.frontend.jumps import closures_in, own_nodes, running_flag

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def assigned_names(nodes: Iterable[ast.AST]) -> set[str]:
    found = [node for root in nodes for node in own_nodes(root)]
    private = {
        id(name) for node in found if isinstance(node, ast.comprehension) for name in ast.walk(node.target)
    }
    names = {
        n.id
        for n in found
        if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load) and id(n) not in private
    }
    names |= {(node.asname or node.name).split(".")[0] for node in found if isinstance(node, ast.alias)}
    binders = (ast.FunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
    return names | {node.name for node in found if isinstance(node, binders) and node.name}


def _read_names(node: ast.AST) -> set[str]:
    names: set[str] = set()
    for child in ast.iter_child_nodes(node):
        names |= _read_names(child)
    if isinstance(node, _COMPREHENSIONS):
        targets = {
            name.id
            for part in node.generators
            for name in ast.walk(part.target)
            if isinstance(name, ast.Name)
        }
        return names - targets | _read_names(node.generators[0].iter)
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        return names - {item.arg for item in ast.walk(node.args) if isinstance(item, ast.arg)} | _read_names(
            node.args
        )
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        return names | {node.target.id}
    return names | {node.id} if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store) else names


def live_variables(body: list[ast.stmt], foreign: set[str]) -> dict[ast.AST, set[str]]:
    """For each branch, what is read after it; for each loop, what is read after any of its iterations."""
    # A closure may run at any time, so what it reads is always live. So are `foreign` variables, which
    # belong to an enclosing function.
    always = foreign | {name for node in closures_in(body) for name in _read_names(node)}
    found: dict[ast.AST, set[str]] = {}

    def block(statements: list[ast.stmt], live: set[str]) -> set[str]:
        for statement in reversed(statements):
            live = before(statement, live)
        return live

    def before(statement: ast.stmt, live: set[str]) -> set[str]:
        match statement:
            case ast.If():
                found[statement] = live | always
                return (
                    block(statement.body, live) | block(statement.orelse, live) | _read_names(statement.test)
                )
            case ast.For() | ast.While():
                head = live | {running_flag(statement) or ""}
                head |= _read_names(statement.test) if isinstance(statement, ast.While) else set()
                targets = assigned_names([statement.target]) if isinstance(statement, ast.For) else set()
                while not (entry := block(statement.body, head) - targets) <= head:
                    head = head | entry
                found[statement] = head | always
                return head | _read_names(statement.iter) if isinstance(statement, ast.For) else head
            case ast.With():
                return block(statement.body, live) | {
                    name for item in statement.items for name in _read_names(item)
                }
            case ast.Assign() if not any(isinstance(node, ast.NamedExpr) for node in ast.walk(statement)):
                return live - assigned_names(statement.targets) | _read_names(statement)
        live = live | _read_names(statement)
        found.update(
            {
                node: live | always
                for node in own_nodes(statement)
                if isinstance(node, ast.If | ast.For | ast.While)
            }
        )
        return live

    block(body, set())
    return found
