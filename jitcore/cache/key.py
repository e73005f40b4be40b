"""A digest of everything that decides what a graph compiles to."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import sys
from typing import Any

import numpy as np

from jitcore.ir import graph
from jitcore.ir.dtypes import DType
from jitcore.ir.expr import Affine, Apply, Const, Expr, Var, walk
from jitcore.ir.loop import Resources
from jitcore.ir.statement import Routine

# These only reach messages and listings.
_INCIDENTAL = {"name", "position", "producer", "description", "fallback", "operator", "options", "arguments"}


@functools.cache
def _compiler_digest() -> bytes:
    digest = hashlib.sha256(f"{sys.implementation.cache_tag} {np.__version__}".encode())
    for folder, folders, names in os.walk(os.path.dirname(os.path.dirname(__file__))):
        folders[:] = sorted({*folders} - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.read() + b"\0")
    return digest.digest()


def digest_of(*facts: object) -> str:
    """A key for what this compiler makes of `facts`, each of which its `repr` tells from any other."""
    return hashlib.sha256(_compiler_digest() + ascii(facts).encode()).hexdigest()


def graph_key(whole: graph.Graph, *context: object) -> tuple[str, Resources]:
    """The key, and the graph's own resources in an order that any graph with that key shares."""
    encoder = _Encoder()
    encoder.add([whole, *map(repr, context)])
    digest = hashlib.sha256(_compiler_digest() + "\0".join(encoder.words).encode(errors="replace"))
    return digest.hexdigest(), Resources(
        tuple(encoder.constants), tuple(encoder.failures), tuple(encoder.functions)
    )


class _Encoder:
    """Writes a graph out in full, with each value and expression numbered where it first appears."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.constants: list[Any] = []
        self.failures: dict[Any, int] = {}
        self.functions: list[Any] = []
        self._numbers: dict[int, int] = {}

    def add(self, item: Any) -> None:
        kind = type(item)
        if kind in (int, str, DType, type(None)):
            self.words.append(repr(item))
        elif id(item) in self._numbers:
            self.words.append(f"#{self._numbers[id(item)]}")
        elif isinstance(item, Expr):
            for node in walk([item], lambda node: id(node) not in self._numbers):
                self._expression(node)
        elif isinstance(item, (tuple, list, dict)):
            self.words.append(f"[{len(item)}")
            for member in item.items() if isinstance(item, dict) else item:
                self.add(member)
        elif isinstance(item, np.ndarray):
            self.constants.append(item)
            self.words.append(hashlib.sha256(item.reshape(-1).view(np.uint8).data).hexdigest())
        elif dataclasses.is_dataclass(item):
            self._record(item)
        else:
            self.words.append(repr(item))

    def _record(self, item: Any) -> None:
        if isinstance(item, graph.Value):
            self._numbers[id(item)] = len(self._numbers)
        self.words.append(type(item).__name__)
        for name in item.__dataclass_fields__:
            if name == "failure":
                self.add(self.failures.setdefault(item.failure, len(self.failures)))
            elif name == "function":  # which need not be hashable
                if item.function not in self.functions:
                    self.functions.append(item.function)
                self.add(self.functions.index(item.function))
                # A schedule may generate code for a routine instead of calling it.
                self.words += [repr(item.function)] if isinstance(item.function, Routine) else []
            elif name not in _INCIDENTAL:
                self.add(getattr(item, name))

    def _expression(self, node: Expr) -> None:
        own: object = None
        match node:
            case Const():
                own = node.value
            case Var():
                own = node.lower, node.upper, node.facts.get("typical")
            case Affine():
                own = node.coefficients, node.constant
            case Apply():
                own = node.operation
        self.add([type(node).__name__, node.dtype, own, node.operands])
        self._numbers.setdefault(id(node), len(self._numbers))
