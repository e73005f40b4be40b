"""Calls to the user's own Numba functions.

Such a function does not mean what its source does in Python: its integers widen and wrap, its globals are
frozen, and its floats raise on division by zero. So the compiled program calls the function itself.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend import predictions
from jitcore.frontend.callbacks import emit_call, has_visible_effects
from jitcore.frontend.objects import Outside, identity_of, unwrapped, world
from jitcore.frontend.packages import package_of
from jitcore.frontend.sequences import traced_range
from jitcore.frontend.text import map_members, members_of
from jitcore.ir import graph
from jitcore.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, dtype_of
from jitcore.tracing import regions
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Scope, current
from jitcore.tracing.merging import Form, possible_storages

_WIDE = {"b": BOOL, "i": INT64, "u": INT64, "f": FLOAT64, "c": COMPLEX128}


def is_numba(item: Any) -> bool:
    return package_of(item if isinstance(item, type) else type(item)) == "numba"


def call(outside: Outside, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    numba, item = sys.modules["numba"], unwrapped(outside)
    name = f"Numba's {getattr(item, '__name__', 'function')}"
    if item is numba.prange:
        return traced_range(*arguments)
    if isinstance(item, numba.np.ufunc.dufunc.DUFunc):
        function = identity_of(outside)
        return _emit_call(function, (arguments, keywords), predictions.elementwise(function, name), name)
    if not isinstance(item, numba.core.registry.CPUDispatcher):
        raise UnsupportedError(f"{name} cannot be compiled")
    source = world().adopt(item.py_func, f"{outside.__origin__.source}.py_func")
    return _call_compiled(identity_of(outside), source, arguments, keywords, name)


def _emit_call(
    function: Any, operands: Any, predict: predictions.Predictor, name: str, pure: bool = True
) -> Any:
    result = emit_call(function, operands, predict, name, pure)
    node = next(node for node in reversed(current().scope.nodes) if isinstance(node, graph.Callback))
    node.backend = "numba"
    return result


def _call_compiled(
    function: Any, source: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], name: str
) -> Any:
    """Tracing the source aside tells the shapes of the results and what is written; Numba tells the types."""
    with current().inside(Scope()) as scope:
        traced = source(*arguments, **keywords)
    world().has_hidden_effects |= has_visible_effects(scope.nodes)
    is_outer = regions.bound_outside(scope)
    for item in members_of(traced):
        is_view = any(storage.scope is not scope for storage in possible_storages(item))
        if is_view or (isinstance(item, Array) and not all(map(is_outer, item.extents))):
            raise UnsupportedError(f"{name} returns its argument, or an array whose size depends on the data")
    written = [k for k, item in enumerate(arguments) if possible_storages(item) & scope.written.keys()]
    storages = [item.storage for item in members_of((arguments, dict(keywords))) if isinstance(item, Array)]
    if len(written) != len(scope.written) or any(storages.count(s) != 1 for s in scope.written):
        raise UnsupportedError(f"{name} writes to an array that is not just one of its arguments")

    def run(*values: Any, **named: Any) -> Any:
        values = tuple(x.copy("K") if k in written else x for k, x in enumerate(values))
        values, named = map_members(_unlocked, (values, named))
        return function(*values, **named), [values[number] for number in written]

    def predict(fill: predictions.Fill, arrays: list[Array]) -> Any:
        numba = sys.modules["numba"]
        values, named = fill([np.zeros([1] * array.ndim, array.dtype) for array in arrays])
        kinds = [*map(numba.typeof, values)], {key: numba.typeof(value) for key, value in named.items()}
        template, _, folded, _ = function.get_call_template(*kinds)
        signature = function.typingctx.resolve_overload(function, template.cases, folded, {})
        if signature is None:
            raise UnsupportedError(f"{name} has no signature for these arguments")
        changed = [arguments[number] for number in written]
        results = [predictions.Prediction(x.element_type, x.extents, Kind.ARRAY) for x in changed]
        return _predicted(traced, signature.return_type), results

    result, contents = _emit_call(run, (arguments, keywords), predict, name, pure=False)
    for number, array in zip(written, contents, strict=True):
        arguments[number].assign(array)
    return result


def _unlocked(item: Any) -> Any:
    """Numba compiles anew for read-only arrays, and signatures refuse them."""
    if not isinstance(item, np.ndarray) or item.flags.writeable:
        return item
    view = item.view()
    try:
        view.flags.writeable = True
    except ValueError:  # its owner is read-only
        return item.copy("K")
    return view


def _predicted(traced: Any, kind: Any) -> Any:
    if traced is None:
        return None
    if isinstance(traced, tuple):
        return tuple(_predicted(*pair) for pair in zip(traced, kind, strict=True))
    form = Form.of(traced)
    dtype = dtype_of(str(getattr(kind, "dtype", kind)))
    prediction = predictions.Prediction(dtype, getattr(traced, "extents", ()), Kind.ARRAY)
    if form.kind is Kind.ARRAY:
        return prediction
    return replace(prediction, dtype=_WIDE[dtype.kind], kind=Kind.PYTHON_SCALAR)
