"""Replaces `break`, `continue` and `return` with flags, so that every block has one way out.

A block that may have been left is followed by `if <active>:`. The flags are ordinary variables: while
their values are known the code runs as before, and once they depend on data they become branches.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

RESULT = "jitcore_result_"
ACTIVE = "jitcore_active_0_"  # false once the function has returned
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
# What follows a possible exit nests inside it. After this many the nesting starts afresh, to bound its depth.
_NESTED_EXITS = 6


@dataclass(frozen=True)
class _Level:
    """The flags of a loop, or of the function itself."""

    active: str  # false once the rest of this iteration is to be skipped
    running: str  # false once no further iteration may start


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """`node` and what is inside it, stopping at nested functions and classes."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, SCOPES):
            pending += reversed(list(ast.iter_child_nodes(node)))


def closures_in(body: list[ast.stmt]) -> list[ast.AST]:
    """The code that may read the variables of `body` at any later time."""
    nodes = (node for statement in body for node in own_nodes(statement))
    return [node for node in nodes if isinstance(node, (*SCOPES, ast.GeneratorExp))]


def running_flag(loop: ast.For | ast.While) -> str | None:
    """The variable that stops `loop`, if it has a `break` or `return`."""
    return getattr(loop, "running", None)


def discards_errors(statement: ast.Try) -> bool:
    """Whether its `finally` had a jump, which also ends the error that is passing through."""
    return getattr(statement, "discards", False)


def remove_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    last = body[-1]
    if not any(
        isinstance(node, ast.Return) and node is not last for item in body for node in own_nodes(item)
    ):
        # The last statement's own `return` needs no flag.
        tail = [last] if isinstance(last, ast.Return) else []
        return _block(body[: len(body) - len(tail)], [_level(0)]) + tail
    endless = (
        isinstance(last, ast.While)
        and getattr(last.test, "value", None) is True
        and not _jumps(last.body, ast.Break)
    )
    ending = [] if endless else [ast.copy_location(ast.Return(None), last)]
    statements = [_set([_level(0).active], True, body[0]), *_block([*body, *ending], [_level(0)])]
    return [*statements, ast.copy_location(ast.Return(ast.Name(RESULT, ast.Load())), last)]


def _level(depth: int) -> _Level:
    return _Level(f"jitcore_active_{depth}_", f"jitcore_running_{depth}_")


def _set(names: list[str], value: bool, origin: ast.stmt) -> ast.stmt:
    return ast.copy_location(
        ast.Assign([ast.Name(name, ast.Store()) for name in names], ast.Constant(value)), origin
    )


def _if(flag: str, body: list[ast.stmt]) -> list[ast.stmt]:
    return [ast.copy_location(ast.If(ast.Name(flag, ast.Load()), body, []), body[0])] if body else []


def _jumps(block: list[ast.stmt], *kinds: type[ast.stmt]) -> bool:
    """Whether `block` has a jump of one of these kinds that leaves it."""

    pending: list[tuple[ast.AST, bool]] = [(statement, False) for statement in block]
    while pending:
        node, in_loop = pending.pop()
        if isinstance(node, kinds) and (isinstance(node, ast.Return) or not in_loop):
            return True
        if not isinstance(node, (*SCOPES, ast.expr)):
            looped = set(node.body) if isinstance(node, ast.For | ast.While) else set()
            pending += [(child, in_loop or child in looped) for child in ast.iter_child_nodes(node)]
    return False


def _always_jumps(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_jumps(last.body) and _always_jumps(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def _block(block: list[ast.stmt], levels: list[_Level]) -> list[ast.stmt]:
    exits = [k for k, item in enumerate(block) if _jumps([item], ast.Return, ast.Break, ast.Continue)]
    cuts = [0, *exits[_NESTED_EXITS:-2:_NESTED_EXITS], len(block)]
    first, *later = (_nested(block[start:stop], levels) for start, stop in itertools.pairwise(cuts))
    return first + [statement for part in later for statement in _if(levels[-1].active, part)]


def _nested(block: list[ast.stmt], levels: list[_Level]) -> list[ast.stmt]:
    result: list[ast.stmt] = []
    for position, statement in enumerate(block):
        if not _jumps([statement], ast.Return, ast.Break, ast.Continue):
            result += _statement(statement, levels)
            continue
        rest = [] if _always_jumps([statement]) else block[position + 1 :]
        if isinstance(statement, ast.If) and (
            _always_jumps(statement.body) or _always_jumps(statement.orelse)
        ):
            # What follows belongs to the arm that stays, which keeps its variables out of the merge.
            (statement.orelse if _always_jumps(statement.body) else statement.body).extend(rest)
            rest = []
        return result + _statement(statement, levels) + _if(levels[-1].active, _block(rest, levels))
    return result


def _statement(statement: ast.stmt, levels: list[_Level]) -> list[ast.stmt]:
    match statement:
        case ast.Return():
            result = ast.Assign([ast.Name(RESULT, ast.Store())], statement.value or ast.Constant(None))
            flags = [level.active for level in levels] + [level.running for level in levels[1:]]
            return [ast.copy_location(result, statement), _set(flags, False, statement)]
        case ast.Break():
            return [_set([levels[-1].active, levels[-1].running], False, statement)]
        case ast.Continue():
            return [_set([levels[-1].active], False, statement)]
        case ast.For() | ast.While():
            level, stops = _level(len(levels)), _jumps(statement.body, ast.Break, ast.Return)
            start = (
                [_set([level.active], True, statement)]
                if stops or _jumps(statement.body, ast.Continue)
                else []
            )
            statement.body = start + _block(statement.body, [*levels, level])
            finish, statement.orelse = _block(statement.orelse, levels), []
            if not stops:
                return [statement, *finish]
            vars(statement)["running"] = level.running
            return [_set([level.running], True, statement), statement, *_if(level.running, finish)]
        case ast.Try() if _jumps(statement.finalbody, ast.Return, ast.Break, ast.Continue):
            vars(statement)["discards"] = True
        case ast.Try() if _jumps(statement.body, ast.Return, ast.Break, ast.Continue):
            statement.orelse = _if(levels[-1].active, statement.orelse)
    for owner in (
        ()
        if isinstance(statement, SCOPES)
        else (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
    ):
        for name in ("body", "orelse", "finalbody"):
            if hasattr(owner, name):
                setattr(owner, name, _block(getattr(owner, name), levels))
    return [statement]
