"""Circle's operators by their builtin names, gathered from the definitions that declare one."""

from __future__ import annotations

import functools
from typing import Any

from jitcore.ops.library import family_members
from jitcore.ops.options import require_one_type
from jitcore.ops.ufunc import Ufunc
from jitcore.tracing.array import Array
from jitcore.tracing.operator import Operator


@functools.cache
def circle_operators() -> dict[str, Operator]:
    """An `@op` takes the place of a ufunc with the same builtin, which it extends with Circle's options."""
    members = list(family_members())
    operators = {item.builtin: item for item in members if isinstance(item, Operator) and item.builtin}
    for item in members:
        if isinstance(item, Ufunc) and item.operator.builtin and item.operator.builtin not in operators:
            operators[item.operator.builtin] = _as_operator(item)
    return operators


@functools.cache
def ufunc_operators() -> frozenset[Operator]:
    """The operators that calls of NumPy's ufuncs are recorded as."""
    return frozenset(member.operator for member in family_members() if isinstance(member, Ufunc))


def _as_operator(ufunc: Ufunc) -> Operator:
    def unary(x: Array) -> Any:
        return ufunc(x)

    def binary(x: Array, y: Array) -> Any:
        require_one_type(x, y)
        return ufunc(x, y)

    declared = ufunc.operator
    definition = binary if ufunc.original.nin == 2 else unary
    return Operator(definition, declared.name, declared.builtin, declared.options_table)
