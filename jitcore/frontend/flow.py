"""Python's branches and conditions, on values that may only be known at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from jitcore.frontend.objects import fields_of, is_local_instance, unwrapped
from jitcore.frontend.sequences import Indexed, Once
from jitcore.frontend.text import members_of
from jitcore.frontend.variables import Optional, Packer, Variables
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array
from jitcore.tracing.merging import UNBOUND, is_constant, variants_of
from jitcore.tracing.regions import State

Condition = Array | bool


def truth(item: Any) -> Condition:
    if isinstance(item, Optional):
        return truth(both(item.is_set, lambda: truth(item.value)))
    is_sized = isinstance(item, Indexed) and not isinstance(item, Once)
    return primitives.truth(Array.of_index(item.length) if is_sized else item)


def branch(
    condition: Condition, then: Callable[[], None], otherwise: Callable[[], None], variables: Variables
) -> None:
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    before, packer = variables.snapshot(), Packer()
    unassigned: set[str] = set()

    def run(arm: Callable[[], None]) -> State:
        variables.enter()
        variables.restore(before)
        arm()
        unassigned.update(variables.unassigned())
        return variables.state(packer)

    variables.assign(packer.finish(control.branch(condition, lambda: run(then), lambda: run(otherwise))))
    variables.require_checkable(unassigned)
    return None


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if isinstance(condition := truth(condition), bool):
        return then() if condition else otherwise()
    packer = Packer()
    state = control.branch(condition, lambda: [packer.pack(then())], lambda: [packer.pack(otherwise())])
    return packer.finish(state)[0]


def _decided(value: Any, outcome: bool) -> Any:
    """`value`, given that its truth is `outcome`."""
    return outcome if isinstance(value, Array) and value.python_type is bool else value


def both(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, second, lambda: _decided(first, False))


def either(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, lambda: _decided(first, True), second)


def negation(condition: Condition) -> Condition:
    if isinstance(condition, bool):
        return not condition
    return truth(primitives.elementwise(operator.invert, condition))


def returning(value: Any) -> Any:
    """The hook on each `return` of a function that has several."""
    for member in members_of(value):
        if isinstance(member, Array) and member.storage.assigned is not True:
            member.read()
    return value


def returned(result: Any) -> Any:
    """By the end of a function, one of its `return` statements has certainly set the result."""
    if isinstance(result, Array):
        for array in (result, *variants_of(result)):
            array.storage.assigned = True
    members = fields_of(unwrapped(result)) if is_local_instance(result) else result
    members = list(members.values()) if type(members) is dict else members
    for member in members if isinstance(members, tuple | list) else ():
        returned(member)
    return result


class Alternatives(tuple[Any, ...]):
    """The outermost function's result: a number, then one slot for each type that it may have.

    Python chooses between them after the program has run, so they need no type in common.
    """

    SLOTS = 8


def _signature(item: Any) -> object:
    if isinstance(item, Array):
        return item.python_type, item.element_type, item.ndim
    if isinstance(item, tuple | list | dict):
        members = item.items() if isinstance(item, dict) else enumerate(item)
        return type(item), [(key, _signature(member)) for key, member in members]
    return item if is_constant(item) else type(item)


def alternative(signatures: list[object], value: Any) -> Alternatives:
    """Like `returning`, for the outermost function. `signatures` are those of its results so far."""
    if (signature := _signature(value)) not in signatures:
        signatures.append(signature)
    slot = min(signatures.index(signature), Alternatives.SLOTS - 1)
    slots = (returning(value) if number == slot else UNBOUND for number in range(Alternatives.SLOTS))
    return Alternatives((slot, *slots))
