"""Sizes that the user leaves open in a trace, so that a saved model takes any."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.frontend.inputs import History
from jitcore.ir.dtypes import INDEX, INT32
from jitcore.ir.expr import Var


class Open:
    """An argument of `trace` with sizes left open: `Open(x, batch=0)` names axis 0 "batch".

    Sizes with the same name are equal, in one argument or across several.
    """

    def __init__(self, example: Any, /, **axes: int | Sequence[int]) -> None:
        self.example = np.asarray(example, order="C")
        self.names: dict[int, str] = {}
        rank = self.example.ndim
        for name, given in axes.items():
            for axis in map(operator.index, given if isinstance(given, Sequence) else [given]):
                if not -rank <= axis < rank:
                    raise error_like(ValueError, f"{name} is axis {axis} of an array with {rank} axes")
                if (other := self.names.setdefault(axis % rank, name)) != name:
                    raise error_like(ValueError, f"axis {axis} is both {other} and {name}")


def opened(
    arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[History, list[Any], dict[str, Any]]:
    """A history that knows the open sizes, and the arguments with an example in place of each `Open`."""
    history, sizes = History(), dict[str, Var]()

    def example(item: Any, source: str) -> Any:
        if not isinstance(item, Open):
            return item
        for axis, name in item.names.items():
            size = sizes.setdefault(name, Var(name, INDEX, 0, INT32.limits[1]))  # as in a file's shapes
            extent = item.example.shape[axis]
            if (other := size.facts.setdefault("typical", extent)) != extent:
                raise error_like(ValueError, f"{name} is {other} in one place and {extent} in another")
            history.opened[source, axis] = size
        return item.example

    positional = [example(item, f"arguments[{number}]") for number, item in enumerate(arguments)]
    return (
        history,
        positional,
        {name: example(item, f"keywords[{name!r}]") for name, item in keywords.items()},
    )
