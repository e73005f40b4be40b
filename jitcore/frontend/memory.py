"""Gives results the memory that they have in Python, after the program has run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jitcore.errors import AssumptionError
from jitcore.frontend.inputs import view_of


class Memory:
    """The arrays of one call that a result may be, or be a view of, by identity (see `tracing.places`)."""

    def __init__(self, arrays: Iterable[tuple[int, Any]]) -> None:
        self._arrays = dict(arrays)
        self._viewed: set[int] = set()

    def find(self, copy: Any, identity: int, *place: int) -> Any:
        """The array that the program has made `copy` of."""
        if identity > 0 or not place:
            return self._arrays.get(identity, copy)
        if -identity in self._arrays:
            return view_of(self._arrays[-identity], place[0], copy.shape, place[1:])
        if identity in self._viewed:
            raise AssumptionError("two results that a branch or loop chose are views of one array")
        self._viewed.add(identity)
        return copy

    def items(self, rows: Any, identities: Any) -> list[Any]:
        """The arrays in a list that a loop built."""
        found = []
        for row, identity in zip(rows, identities[:, 0].tolist(), strict=True):
            if -identity in self._arrays:
                raise AssumptionError(
                    "a loop appends views of an argument or result to a list that is returned"
                )
            found.append(self._arrays.get(identity, row))
        return found
