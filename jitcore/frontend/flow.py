"""Python's branches and conditions, on values that may only be known at run time."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from jitcore.errors import JitcoreError, UnsupportedError, is_raised_by_user
from jitcore.frontend import changing
from jitcore.frontend.lists import Listed
from jitcore.frontend.mutation import consumed, is_copy
from jitcore.frontend.objects import fields_of, identity_of, is_local_instance, unwrapped, world
from jitcore.frontend.sequences import Indexed, Once
from jitcore.frontend.text import members_of
from jitcore.frontend.variables import Optional, Packer, Variables
from jitcore.tracing import control, primitives, regions
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import current
from jitcore.tracing.merging import UNBOUND, is_constant, is_number, variants_of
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


def _is(left: Any, right: Any) -> Condition:
    if isinstance(left, Optional):  # which is only ever compared with None
        return negation(left.is_set)
    if left is not right and isinstance(left, Array) and isinstance(right, Array):
        return _is_same_array(left, right)
    is_alike = left is not right and type(unwrapped(left)) is type(unwrapped(right))
    if is_alike and (is_copy(left) or is_copy(right)):
        raise UnsupportedError("`is` compares containers whose identity is only known at run time")
    for traced, other in ((left, right), (right, left)):
        if isinstance(traced, Array) and traced.python_type is bool and isinstance(other, bool):
            return traced if other else negation(traced)
    return False if (left is None) != (right is None) else identity_of(left) is identity_of(right)


def _is_same_array(left: Array, right: Array) -> bool:
    inputs = {item.storage: item for item in world().inputs.items}
    are_arrays = left.kind is Kind.ARRAY and right.kind is Kind.ARRAY
    if are_arrays and left.storage in inputs and right.storage in inputs:
        if left.index_map is None and right.index_map is None:
            first, second = inputs[left.storage], inputs[right.storage]
            is_same = first.example is second.example
            world().guard(f"({first.source} is {second.source}) is {is_same}")
            return is_same
    elif are_arrays and left.storage is not right.storage and not (left.storage.twins or right.storage.twins):
        return False
    raise UnsupportedError("`is` compares arrays or numbers whose identity is only known at run time")


def _contains(item: Any, container: Any) -> Condition:
    if isinstance(container, Array):
        return truth((container == item).any())
    if isinstance(container, Listed):
        return truth(changing.contains(container, item))
    is_listed = type(container) in (tuple, list, set, frozenset) and all(map(is_number, container))
    if is_listed and is_number(item) and any(isinstance(x, Array) for x in (item, *container)):
        return truth(functools.reduce(operator.or_, (item == member for member in container), False))
    return item in consumed(container)


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge},
    **{"Eq": operator.eq, "NotEq": operator.ne, "Is": _is, "IsNot": lambda a, b: negation(_is(a, b))},
    **{"In": _contains, "NotIn": lambda a, b: negation(_contains(a, b))},
}


def compare(left: Any, link: tuple[str, Callable[[], Any]], *rest: tuple[str, Callable[[], Any]]) -> Any:
    right = link[1]()
    outcome = _COMPARISONS[link[0]](left, right)
    return both(outcome, lambda: compare(right, *rest)) if rest else outcome


@contextlib.contextmanager
def handling() -> Iterator[None]:
    """Around the body of a `try`, whose handlers must only see errors that eager Python raises too."""
    current().open_handlers += 1
    try:
        yield
    except Exception as error:
        if isinstance(error, JitcoreError) or is_raised_by_user(error):
            raise
        raise regions.as_unsupported(error) from None
    finally:
        current().open_handlers -= 1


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
