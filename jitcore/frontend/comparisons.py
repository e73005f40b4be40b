"""`is`, `in`, chains of comparisons and `match`, which a traced value cannot overload."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend import changing
from jitcore.frontend.flow import Condition, both, negation, truth
from jitcore.frontend.lists import Listed
from jitcore.frontend.mutation import consumed, is_copy
from jitcore.frontend.objects import Outside, identity_of, unwrapped, world
from jitcore.frontend.sequences import Indexed
from jitcore.frontend.text import members_of
from jitcore.frontend.variables import Optional
from jitcore.ir import scalar
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.merging import is_number, same_object, variants_of

_UNKNOWN_IDENTITY = "`is` compares objects whose identity is only known at run time"


def _is(left: Any, right: Any) -> Condition:
    if isinstance(left, Optional):  # which is only ever compared with None
        return negation(left.is_set)
    if left is not right and isinstance(left, Array) and isinstance(right, Array):
        return _is_same_array(left, right)
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Array) and isinstance(other, bool | np.bool_):
            return _is_truth_value(one, other)
    if _may_be_copies(left, right):
        raise UnsupportedError(_UNKNOWN_IDENTITY)
    return False if (left is None) != (right is None) else identity_of(left) is identity_of(right)


def _types_of(item: Any) -> set[type]:
    options = variants_of(item) or [unwrapped(item)]
    return {x.python_type if isinstance(x, Array | Indexed) else type(x) for x in options}


def _is_truth_value(number: Array, constant: Any) -> Condition:
    """There is only one of each, so an equal value of the same type is that one."""
    for position, variant in enumerate(variants_of(number) or [number]):
        if variant.python_type is type(constant):
            is_chosen = truth(primitives.elementwise(scalar.equal, number.storage.choice, position))
            return truth(both(is_chosen, functools.partial(truth if constant else negation, truth(variant))))
    return False


def _may_be_copies(left: Any, right: Any) -> bool:
    """Whether `left is right` may come out otherwise for what they stand for. Guards only fix values."""
    if _types_of(left).isdisjoint(_types_of(right)):
        return False
    if is_number(left) and not isinstance(left, bool | np.bool_):
        if isinstance(left, Array) or isinstance(right, Array):
            return left is not right
        return same_object(left, right)
    if isinstance(left, tuple):
        return left is not right and len(left) == len(right)
    return left is not right and (is_copy(left) or is_copy(right))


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
    raise UnsupportedError(_UNKNOWN_IDENTITY)


def _contains(item: Any, container: Any) -> Condition:
    if isinstance(container, Array):
        return truth((container == item).any())
    if isinstance(container, Listed):
        return truth(changing.contains(container, item))
    is_listed = type(container) in (tuple, list, set, frozenset) and all(map(is_number, container))
    if is_listed and is_number(item):
        # Python asks `is` before `==`, which matters for a NaN.
        if any(_may_be_copies(item, x) for x in container if not isinstance(x, Array) and x != x):
            raise UnsupportedError("`in` searches for a NaN, which it finds by identity")
        if any(isinstance(x, Array) for x in (item, *container)):
            return truth(functools.reduce(operator.or_, (item is x or item == x for x in container), False))
    return item in consumed(container)


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge},
    **{"Eq": operator.eq, "NotEq": operator.ne, "Is": _is, "IsNot": lambda a, b: negation(_is(a, b))},
    **{"In": _contains, "NotIn": lambda a, b: negation(_contains(a, b))},
}


def compare(left: Any, test: str, right: Any, *links: tuple[str, Callable[[], Any]]) -> Any:
    """Each of the further `links` is a test, and a function that gives its right side."""
    outcome = _COMPARISONS[test](left, right)
    if not links:
        return outcome
    (next_test, operand), *rest = links
    return both(outcome, lambda: compare(right, next_test, operand(), *rest))


def matched(subject: Any) -> Any:
    """The hook on the subject of a `match`, whose patterns look at types and identities."""
    for member in members_of(subject):
        is_container = isinstance(member, Outside) and isinstance(unwrapped(member), Sequence | Mapping)
        if (
            is_container
            or isinstance(member, Indexed)
            or (isinstance(member, Array) and bool in _types_of(member))
        ):
            raise UnsupportedError("`match` is given a bool or a container that is only known at run time")
    return subject
