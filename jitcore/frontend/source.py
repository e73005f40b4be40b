"""Finds a function's syntax tree, provided that it still compiles to the code that would run."""

from __future__ import annotations

import ast
import bisect
import dis
import functools
import linecache
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

# Instructions that depend on how the surrounding module was compiled, not on what the function means.
_INCIDENTAL = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "RESUME", "COPY_FREE_VARS", "NOT_TAKEN"}


def find_definition(code: CodeType, namespace: dict[str, Any]) -> Definition | None:
    """None if the source is gone, or was edited after it was imported. The tree must not be changed."""
    linecache.checkcache(code.co_filename)  # the module may have been edited and reloaded
    text = "".join(linecache.getlines(code.co_filename, namespace))
    for candidate in _definitions_at(_parsed(text), code.co_firstlineno):
        try:
            compiled = compile_definition(candidate, code.co_filename, code.co_freevars)
        except SyntaxError:
            continue
        if _is_identical(compiled, code) or _fingerprint(compiled) == _fingerprint(code):
            return candidate
    return None


def compile_definition(definition: Definition, file: str, free_names: Iterable[str]) -> CodeType:
    """The code of `definition` as a closure over `free_names`."""
    names = list(free_names)
    hidden = isinstance(definition, ast.FunctionDef) and definition.name not in names
    # The enclosing function would otherwise capture the definition's own name, which is a global.
    module = ast.parse(
        f"def enclosing({', '.join(names)}):\n  "
        + (f"global {getattr(definition, 'name', '')}" if hidden else "pass")
    )
    enclosing = module.body[0]
    assert isinstance(enclosing, ast.FunctionDef)
    enclosing.body.append(
        definition
        if isinstance(definition, ast.stmt)
        else ast.copy_location(ast.Expr(definition), definition)
    )
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        code = compile(module, file, "exec", dont_inherit=True)
    for _ in range(2):
        code = [item for item in code.co_consts if isinstance(item, CodeType)][-1]
    return code


def copied(tree: Any) -> Any:
    """`copy.deepcopy` for syntax trees, on which that takes four times as long."""
    if type(tree) is list:
        return [copied(item) for item in tree]
    if not isinstance(tree, ast.AST):
        return tree
    copy = ast.AST.__new__(type(tree))
    vars(copy).update({name: copied(field) for name, field in vars(tree).items()})
    return copy


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.Module([], [])


def _definitions_at(tree: ast.AST, line: int) -> Iterator[Definition]:
    """Those that start at `line`, the outermost first."""
    pending = [tree]
    for node in pending:
        first = min(getattr(item, "lineno", 0) for item in (node, *getattr(node, "decorator_list", ())))
        if first <= line <= getattr(node, "end_lineno", line):
            if isinstance(node, Definition) and first == line:
                yield node
            pending += ast.iter_child_nodes(node)


def _is_identical(one: CodeType, other: CodeType) -> bool:
    """The usual case, which spares disassembling them."""
    one = one.replace(co_flags=other.co_flags, co_qualname=other.co_qualname)
    return one == other


def _fingerprint(code: CodeType) -> object:
    instructions = [item for item in dis.get_instructions(code) if item.opname not in _INCIDENTAL]

    def argument(item: dis.Instruction) -> object:
        if item.opcode in dis.hasjrel:
            return bisect.bisect_left(instructions, item.argval, key=lambda other: other.offset)
        if item.opname == "KW_NAMES":
            return code.co_consts[item.arg or 0]
        return _fingerprint(item.argval) if isinstance(item.argval, CodeType) else repr(item.argval)

    steps = [(item.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument(item)) for item in instructions]
    return code.co_varnames, code.co_argcount, code.co_kwonlyargcount, steps
