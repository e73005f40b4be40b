"""The conditions under which a trace stands for a later call, as Python expressions."""

from __future__ import annotations

import threading
from typing import Any


class Guards:
    def __init__(self) -> None:
        self.conditions: dict[str, None] = {}
        self.held: dict[str, object] = {}
        # Objects that callbacks use, such as random generators, are fetched again by each call and lent
        # for its duration: they need not be the same ones, and nothing keeps them alive.
        self.lent: list[str] = []
        self.loan = threading.local()

    def hold(self, item: object) -> str:
        """A name for `item` in conditions and sources."""
        self.held[name := f"_{id(item):x}"] = item
        return name

    def add(self, condition: str) -> None:
        self.conditions[condition] = None

    def same(self, source: str, item: Any) -> None:
        if source not in self.held:
            self.add(f"{source} is {self.hold(item)}")

    def typed(self, source: str, kind: type) -> None:
        if source not in self.held:
            self.add(f"type({source}) is {self.hold(kind)}")

    def lend(self, source: str) -> int:
        """Where in `loan.objects` a callback finds what `source` fetches."""
        if source not in self.lent:
            self.lent.append(source)
        return self.lent.index(source)
