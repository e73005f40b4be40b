"""Compares one call of a jitted function with what eager NumPy makes of it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from jitcore.backends.base import DeviceArray
from jitcore.compiler import Compiler
from jitcore.environment import Environment, Tag
from jitcore.frontend.inputs import address
from jitcore.frontend.objects import fields_of
from jitcore.frontend.packages import package_of
from jitcore.testing.comparison import assert_same


def verify(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    compiled, eager = (_copied((arguments, keywords), on_host) for on_host in (False, True))
    with Environment(disable=True), np.errstate(all="ignore"):
        expected = function(*eager[0], **eager[1])
    # Any other environment would have code of its own, and not the code that ordinary calls get.
    with Environment(disable=False) if Compiler().options.get(Tag.DISABLE) else contextlib.nullcontext():
        result = function(*compiled[0], **compiled[1])
    pairs = {
        "the result": (result, expected),
        **{
            f"argument {number}, after the call,": pair
            for number, pair in enumerate(zip(compiled[0], eager[0], strict=True))
        },
        **{f"argument {name}, after the call,": (compiled[1][name], eager[1][name]) for name in keywords},
    }
    for role, (got, want) in pairs.items():
        try:
            assert_same(_comparable(got), _comparable(want))
        except AssertionError as error:
            name = getattr(function, "__name__", "function")
            raise AssertionError(f"{name}: {role} differs from NumPy's: {str(error).strip()}") from None


def _comparable(item: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """`item` as plain containers of host arrays. On a device, scalars are arrays of rank zero."""
    if id(item) in enclosing:
        return enclosing.index(id(item))
    enclosing = (*enclosing, id(item))
    if isinstance(item, DeviceArray | np.generic):
        return np.asarray(item)
    if isinstance(item, np.random.Generator):
        return _comparable(item.bit_generator.state)
    if isinstance(item, np.random.RandomState):
        return _comparable(item.get_state())
    if isinstance(item, dict):
        return {key: _comparable(member, enclosing) for key, member in item.items()}
    if isinstance(item, tuple | list):
        return [_comparable(member, enclosing) for member in item]
    # Copies of an object are never equal unless its class says how, so its attributes are compared.
    is_opaque = isinstance(item, np.ndarray | type) or package_of(type(item)) in ("builtins", "jitcore")
    if not is_opaque and (fields := fields_of(item)):
        return _comparable(fields, enclosing)
    kind: Any = type(item)
    return kind if kind.__eq__ is object.__eq__ else item


def _copied(given: Any, on_host: bool) -> Any:
    """A deep copy in which arrays keep their strides and overlap, since the compiled code depends on both."""
    memo: dict[int, Any] = {}
    copy.deepcopy(given, memo)
    reached = memo.get(id(memo), [])  # where deepcopy keeps the originals alive
    copies: dict[int, Any] = {id(x): x.download() for x in reached if on_host and isinstance(x, DeviceArray)}
    for group in _overlapping(
        [x for x in reached if type(x) is np.ndarray and x.size and not x.dtype.hasobject]
    ):
        low, high = byte_bounds(group[0])[0], max(byte_bounds(array)[1] for array in group)
        memory = np.zeros(high - low, np.uint8)
        for array in group:
            twin = np.ndarray(array.shape, array.dtype, memory, address(array) - low, array.strides)
            twin[...], twin.flags.writeable = array, array.flags.writeable
            copies[id(array)] = twin
    return copy.deepcopy(given, copies)


def _overlapping(arrays: list[Any]) -> Iterator[list[Any]]:
    group: list[Any] = []
    for array in sorted(arrays, key=byte_bounds):
        if group and all(byte_bounds(other)[1] <= byte_bounds(array)[0] for other in group):
            yield group
            group = []
        group.append(array)
    yield from [group] if group else []
