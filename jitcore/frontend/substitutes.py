"""Functions that would see through the stand-ins of traced code, or that build what loops run over.

A substitute returns `NotImplemented` for a call that needs no special treatment.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import itertools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend import comparisons, flow, lists, loops, mapping, sequences, text
from jitcore.frontend.callbacks import LocalGenerator
from jitcore.frontend.classes import original_class
from jitcore.frontend.mutation import DefaultDict, gathered
from jitcore.frontend.objects import Outside, bound, fields_of, identity_of, unwrapped, with_fields, world
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.merging import variants_of

_TYPED_STAND_INS = Array, sequences.Indexed, text.Text, LocalGenerator, mapping.Polynomial


def is_stand_in(item: Any) -> bool:
    return isinstance(item, (Outside, *_TYPED_STAND_INS))


def _type_of(item: Any) -> type:
    kind: type = item.python_type if isinstance(item, _TYPED_STAND_INS) else original_class(unwrapped(item))
    return kind


def class_of(item: Any) -> Any:
    return world().stable(_on_every_path(_type_of, item))


def _on_every_path(question: Callable[[Any], Any], item: Any) -> Any:
    answer, *others = map(question, variants_of(item) or [item])
    if any(other != answer for other in others):
        raise UnsupportedError("the type of a number is asked for, and depends on the path taken")
    return answer


def _isinstance(item: Any, kinds: Any) -> Any:
    return _on_every_path(lambda one: issubclass(_type_of(one), _classes(kinds)), item)


def _classes(kinds: Any) -> Any:
    return tuple(map(_classes, kinds)) if isinstance(kinds, tuple) else identity_of(kinds)


def _getattr(item: Any, name: str, *default: Any) -> Any:
    if default and not _hasattr(item, name):
        return default[0]
    return class_of(item) if name == "__class__" else getattr(item, name)


def _hasattr(item: Any, name: str) -> bool:
    if not isinstance(item, Outside):
        return hasattr(item if _type_of(item) is type(item) else _type_of(item), name)
    try:
        item.__getattr__(name)
    except AttributeError:
        return False
    return True


def inherited(kind: Any, instance: Any, name: str) -> Any:
    """`super(kind, instance).name`."""
    order = type(unwrapped(instance)).__mro__
    later = order[order.index(identity_of(kind)) + 1 :] if identity_of(kind) in order else ()
    owner = next((base for base in later if name in vars(base)), object)
    member = vars(owner).get(name)
    if member is object.__init__:
        return lambda: None
    if not isinstance(instance, Outside) or not isinstance(member, types.FunctionType | property):
        raise UnsupportedError(f"super().{name} cannot be traced")
    return bound(instance, member, owner, name)


def _replace(instance: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(unwrapped(instance)) if field.init]
    return class_of(instance)(**{**{name: getattr(instance, name) for name in names}, **changes})


def _copy(item: Any, deep: bool = False) -> Any:
    if isinstance(item, Array):
        return item.copied() if item.kind is Kind.ARRAY else item
    if not deep and type(item) in (list, dict):
        return item.copy()
    kind = _type_of(item)
    if not deep and dataclasses.is_dataclass(kind) and not hasattr(kind, "__copy__"):
        fields = {name: getattr(item, name) for name in fields_of(unwrapped(item))}
        return Outside(with_fields(kind, fields), None)
    raise UnsupportedError(f"copying a {kind.__name__} cannot be compiled")


def quantified(function: Any, element: Callable[[Any], Any], items: Any) -> Any:
    """`function(element(item) for item in items)`, for a function that is named `any` or `all`."""
    if unwrapped(function) is any:
        return loops.search(element, items, True)
    if unwrapped(function) is all:
        return flow.negation(loops.search(element, items, False))
    raise UnsupportedError("`any` or `all` is not the builtin")


def _errstate(**settings: Any) -> Any:
    if any(action not in ("ignore", "warn", None) for action in settings.values()):
        raise UnsupportedError("compiled code cannot report floating-point errors, as np.errstate asks")
    return np.errstate(all="ignore")


def _as_text(function: Callable[..., str]) -> Callable[..., Any]:
    return functools.partial(text.formatted, function)


SUBSTITUTES: dict[object, Callable[..., Any]] = {
    range: sequences.traced_range,
    enumerate: sequences.traced_enumerate,
    zip: sequences.traced_zip,
    reversed: sequences.traced_reversed,
    itertools.product: sequences.traced_product,
    itertools.combinations: sequences.traced_pairs,
    itertools.pairwise: sequences.traced_pairwise,
    np.split: sequences.traced_split,
    np.array_split: sequences.traced_split,
    np.ndindex: sequences.traced_ndindex,
    np.ndenumerate: sequences.traced_ndenumerate,
    len: sequences.traced_length,
    list: functools.partial(gathered, list),
    collections.deque: functools.partial(gathered, collections.deque),
    sum: functools.partial(lists.fold, operator.add),
    max: functools.partial(lists.fold, max),
    min: functools.partial(lists.fold, min),
    next: next,
    operator.is_: lambda left, right: comparisons.compare(left, "Is", right),
    operator.is_not: lambda left, right: comparisons.compare(left, "IsNot", right),
    operator.contains: lambda container, item: comparisons.compare(item, "In", container),
    sorted: mapping.sorted_numbers,
    np.apply_along_axis: mapping.apply_along_axis,
    np.fromiter: mapping.from_iterable,
    np.piecewise: mapping.piecewise,
    np.poly1d: mapping.Polynomial,
    np.vectorize: mapping.vectorize,
    collections.defaultdict: DefaultDict,
    type: class_of,
    isinstance: _isinstance,
    issubclass: lambda kind, kinds: issubclass(identity_of(kind), _classes(kinds)),
    callable: lambda item: callable(unwrapped(item)),
    getattr: _getattr,
    hasattr: _hasattr,
    str: _as_text(str),
    repr: _as_text(repr),
    format: _as_text(format),
    copy.copy: _copy,
    copy.deepcopy: functools.partial(_copy, deep=True),
    dataclasses.replace: _replace,
    np.errstate: _errstate,
    type(np.s_).__getitem__: type(np.s_).__getitem__,
}
