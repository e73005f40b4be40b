"""Everything that rewritten code calls."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from jitcore.errors import UnsupportedError
from jitcore.frontend import (
    callbacks,
    calls,
    comparisons,
    flow,
    handlers,
    loops,
    mutation,
    substitutes,
    text,
    variants,
)
from jitcore.frontend.objects import Outside, world
from jitcore.frontend.packages import is_stable
from jitcore.frontend.variables import Variables, present
from jitcore.tracing.merging import is_number


def imported(item: Any, is_from_library: bool) -> Any:
    if not (isinstance(item, types.ModuleType) or is_stable(item) or (is_from_library and is_number(item))):
        raise UnsupportedError("`from ... import` inside a function is only followed for NumPy and the like")
    return world().stable(item)


def refuse(reason: str) -> NoReturn:
    raise UnsupportedError(reason)


def unpacking(function: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda members: function(*members)


_FUNCTIONS = (
    *(flow.both, flow.branch, flow.choose, flow.either, flow.negation, flow.truth, Variables, present),
    *(flow.returned, flow.returning, loops.comprehension, loops.for_loop, loops.while_loop),
    *(comparisons.compare, comparisons.matched, handlers.handling, handlers.managed, callbacks.raising),
    *(mutation.attributed, mutation.built, mutation.changed, mutation.consumed, mutation.subscripted),
    *(mutation.rebinds_outer_variables, mutation.snapshot, text.interpolated, text.joined),
    *(substitutes.class_of, substitutes.inherited, substitutes.quantified, variants.dtype_attribute),
    *(calls.callee, imported, refuse, unpacking),
)
_HOOKS: dict[str, Any] = {function.__name__: function for function in _FUNCTIONS}
_HOOKS |= {"TRACING_ERRORS": handlers.TRACING_ERRORS, "exiting": flow.returning}


def call(outside: Outside, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    return calls.call(outside, arguments, keywords, types.SimpleNamespace(**_HOOKS))


def call_outermost(outside: Outside, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Like `call`, but the result may be `Alternatives`."""
    exiting = functools.partial(flow.alternative, [])
    return calls.call(outside, arguments, keywords, types.SimpleNamespace(**_HOOKS | {"exiting": exiting}))
