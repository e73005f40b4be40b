"""Which traced operations a stage or kernel computes. Only reports use it; generated code does not."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import dataclass

from jitcore.errors import Position
from jitcore.ir.graph import Call, Node
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Statement, all_statements


@dataclass(frozen=True)
class Origin(Position):
    """A primitive's position, with the node that stood for it before operators were decomposed."""

    operation: Node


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


def operation_name(node: Node) -> str:
    return str(node.operator.name) if isinstance(node, Call) else type(node).__name__.lower()


def operation_names(operations: Iterable[Node]) -> tuple[str, ...]:
    """Each name once, with a count where it repeats. Views are left out, unless there is nothing else."""
    names = sorted(map(operation_name, operations))
    counts = collections.Counter([name for name in names if name != "reindex"] or names)
    return tuple(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def _operations(labels: Iterable[str]) -> frozenset[Node]:
    return frozenset[Node]().union(*(label.operations for label in labels if isinstance(label, Label)))
