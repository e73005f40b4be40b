"""What the printers of Python and of OpenCL C have in common."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterator, Sequence

from jitcore.ir.expr import Expr
from jitcore.ir.printer import Names, shared_nodes
from jitcore.ir.statement import Block, Statement


class SourceWriter(abc.ABC):
    """Writes indented lines, and expressions with their repeated parts given names first."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.lines: list[str] = []
        self._depth = 0

    @abc.abstractmethod
    def spell(self, node: Expr, operands: list[str]) -> str:
        """One node, given the text of its operands. The result is safe to use as an operand."""

    @abc.abstractmethod
    def define(self, name: str, node: Expr, text: str) -> None: ...

    @abc.abstractmethod
    def statement(self, statement: Statement) -> None: ...

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def indented(self) -> Iterator[None]:
        self._depth += 1
        yield
        self._depth -= 1

    def block(self, block: Block) -> None:
        for statement in block:
            self.statement(statement)

    def temporary(self, node: Expr, text: str) -> str:
        name = self.names.fresh("t")
        self.define(name, node, text)
        return name

    def evaluate(self, roots: Sequence[Expr]) -> list[str]:
        """The text of each root, valid until the next statement."""
        named: dict[Expr, str] = {}

        def text(node: Expr) -> str:
            return named.get(node) or self.spell(node, [text(operand) for operand in node.operands])

        for node in shared_nodes(roots, max_depth=6):
            named[node] = self.temporary(node, bare(text(node)))
        return [bare(text(root)) for root in roots]

    @property
    def source(self) -> str:
        return "\n".join(self.lines) + "\n"


def bare(text: str) -> str:
    """`text` without parentheses that enclose all of it."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if position == len(text) - 1 and position else text
    return text
