"""Finds the lists that a loop builds, and that nothing else can see until it ends."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jitcore.frontend.jumps import closures_in, own_nodes


def _mentions(node: ast.AST, name: str) -> int:
    return sum(isinstance(item, ast.Name) and item.id == name for item in ast.walk(node))


def _is_append(statement: ast.stmt, name: str) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner), "append"), [_], [])):
            return owner == name
    return False


def _count_appends(block: list[ast.stmt], name: str) -> int:
    """Those inside branches count, but not those inside further loops."""
    return sum(
        _count_appends(item.body + item.orelse, name) if isinstance(item, ast.If) else _is_append(item, name)
        for item in block
    )


def _blocks(body: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
    yield body
    for node in (node for item in body for node in own_nodes(item)):
        if isinstance(node, ast.If | ast.For | ast.While | ast.With):
            yield from (node.body, getattr(node, "orelse", []))


def find_appends(body: list[ast.stmt]) -> dict[ast.AST, list[tuple[str, int, bool]]]:
    """For each loop, its lists as `loops.Appends`."""
    closures = closures_in(body)
    found: dict[ast.AST, list[tuple[str, int, bool]]] = {}
    for block in _blocks(body):
        fresh: list[str] = []
        for statement in block:
            for name in fresh if isinstance(statement, ast.For | ast.While) else ():
                assert isinstance(statement, ast.For | ast.While)
                count = _count_appends(statement.body, name)
                if count and count == _mentions(statement, name):
                    is_certain = count == 1 and any(_is_append(item, name) for item in statement.body)
                    found.setdefault(statement, []).append((name, count, is_certain))
            fresh = [name for name in fresh if _mentions(statement, name) == _is_append(statement, name)]
            fresh += [n for n in _new_lists(statement) if not any(_mentions(node, n) for node in closures)]
    return found


def _new_lists(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Assign([ast.Name(name)], ast.List()) | ast.AnnAssign(ast.Name(name), _, ast.List()):
            return [name]
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = zip(targets, values, strict=True)
            return [a.id for a, b in pairs if isinstance(a, ast.Name) and isinstance(b, ast.List)]
    return []
