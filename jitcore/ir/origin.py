"""Which traced operations a stage or kernel computes. Only reports use it; generated code does not."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from jitcore.errors import Position
from jitcore.ir.graph import Node
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Statement, all_statements


@dataclass(frozen=True)
class Origin(Position):
    """A primitive's position, with the node that stood for it before operators were decomposed."""

    operation: Node

    @staticmethod
    def of(operation: Node) -> Origin:
        return Origin(operation.position.file, operation.position.line, operation)


class Label(str):
    """A stage's source line, which also knows every operation that was fused into the stage."""

    operations: frozenset[Node] = frozenset()

    @staticmethod
    def at(position: Position) -> Label:
        label = Label(position)
        label.operations = frozenset([position.operation] if isinstance(position, Origin) else [])
        return label

    @staticmethod
    def joined(*labels: str) -> Label:
        """It reads as the first of `labels`."""
        label = Label(labels[0])
        label.operations = _operations(labels)
        return label


def operations_in(statement: Statement) -> frozenset[Node]:
    return _operations(item.label for item in all_statements([statement]) if isinstance(item, Stage))


def _operations(labels: Iterable[str]) -> frozenset[Node]:
    return frozenset[Node]().union(*(label.operations for label in labels if isinstance(label, Label)))
