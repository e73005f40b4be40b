"""Finds the rule of a node that is not differentiated through its definition.

That is an operator with a `derivative`, a call into NumPy's libraries, or a ufunc whose definition patches
single points, where the slope of the patch is not that of the function.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import graph
from jitcore.ir.dtypes import FLOAT16
from jitcore.ir.graph import Node
from jitcore.ops.catalogue import ufunc_operators
from jitcore.ops.library import display_name
from jitcore.ops.shapes import one_or_all, same_shape
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import Operator
from jitcore.tracing.view import View
from jitcore.transforms import emission
from jitcore.transforms.autodiff import scalars, transposition
from jitcore.transforms.autodiff.library_calls import RULES, product
from jitcore.transforms.autodiff.markers import Rule, marker_of


def _elementary(name: str, *operands: Any) -> Any:
    return getattr(np, name)(*operands)


def _holomorphic(name: str, cotangent: Any, result: Any, z: Any) -> Any:
    return (cotangent * np.conj(scalars.SLOPES[name](_elementary, z, result)),)


def _complex_power(cotangent: Any, result: Any, z: Any, w: Any) -> Any:
    slopes = np.where(w == 0, 0, w * z ** (w - 1)), np.where(z == 0, 0, result * np.log(z))
    return tuple(cotangent * np.conj(slope) for slope in slopes)


def _remainder(cotangent: Any, result: Any, x: Any, y: Any) -> Any:
    return cotangent, -cotangent * (x // y)


_ON_COMPLEX: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_holomorphic, name) for name in scalars.SLOPES},
    **dict.fromkeys(["power", "float_power"], _complex_power),
}
_ON_REAL: dict[str, Callable[..., Any]] = {
    "remainder": _remainder,
    "divmod": lambda cotangents, results, x, y: _remainder(cotangents[1], results[1], x, y),
    "modf": lambda cotangents, results, x: (cotangents[0],),
    "frexp": lambda cotangents, results, x: (np.ldexp(cotangents[0], -results[1]),),
    "scipy.special.logit": lambda cotangent, result, x: (product(cotangent, 1 / (x * (1 - x))),),
    "scipy.special.xlogy": lambda cotangent, result, x, y: (
        product(cotangent, np.log(y)),
        product(cotangent, product(x, 1 / y)),
    ),
}


def library_rule(node: Node) -> Rule | None:
    if marker_of(node) or not any(map(emission.is_inexact, node.outputs)):
        return None
    if isinstance(node, graph.Callback):
        return functools.partial(_of_callback, node) if node.operator in RULES else None
    if not isinstance(node, graph.Call):
        return None
    if node.operator not in ufunc_operators():
        backward = Operator.traced_backward(node.operator)
        return None if backward is None else functools.partial(_of_operator, node, backward)
    dtype, name = node.inputs[0].dtype, node.operator.name
    formula = _ON_COMPLEX.get(name.replace("arc", "a")) if dtype.is_complex else _ON_REAL.get(name)
    return None if formula is None or dtype is FLOAT16 else functools.partial(_of_ufunc, formula)


def _fitted(cotangent: Any, operand: Array) -> Array:
    """`cotangent` in the type of `operand`, summed along the axes that `operand` was broadcast along."""
    array = primitives.as_array(cotangent)
    value = primitives.converted(array, operand.element_type).read()
    view = primitives.broadcast(Array.holding(operand.read()), array.extents).index_map
    if view is None:
        return Array.holding(value)
    piece = transposition.collapsed(
        transposition.Piece(value, View(value.shape, view.positions, view.indices))
    )
    spread = transposition.spread_over(piece, operand.extents)
    return Array.holding(
        spread or transposition.added_to(emission.filled(value.dtype, operand.extents), piece)
    )


def _of_ufunc(
    formula: Callable[..., Any],
    cotangents: Sequence[Array],
    results: Sequence[Array],
    operands: Sequence[Array],
) -> list[Array]:
    return [*map(_fitted, formula(one_or_all(cotangents), one_or_all(results), *operands), operands)]


def _of_operator(
    node: graph.Call,
    backward: Callable[..., Any],
    cotangents: Sequence[Array],
    results: Sequence[Array],
    operands: Sequence[Array],
) -> list[Array | None]:
    arguments = [None if slot is None else operands[slot] for slot in node.arguments]
    returned = backward(one_or_all(cotangents), one_or_all(results), *arguments, **node.options)
    shares, role = (
        returned if isinstance(returned, tuple) else (returned,),
        f"the derivative of {node.operator.name}",
    )
    if len(shares) < len(arguments):
        raise error_like(TypeError, f"{role} returns {len(shares)} cotangents for {len(arguments)} operands")
    answers: list[Array | None] = []
    for share, operand in zip(shares, arguments, strict=False):
        if operand is None:
            continue
        if share is None or operand.element_type.kind not in "fc":
            answers.append(None)
            continue
        array = primitives.as_array(share)
        leading = array.ndim - operand.ndim
        was_broadcast = array.extents == results[0].extents and leading >= 0
        was_broadcast &= all(
            n in (1, full) for n, full in zip(operand.extents, array.extents[leading:], strict=False)
        )
        if not was_broadcast:
            shapes = primitives.shape_text(array.extents), primitives.shape_text(operand.extents)
            message = "{} has shape {} for an operand of shape {}".format(role, *shapes)
            primitives.check(same_shape(array.extents, operand.extents), ValueError, message)
            array = array.viewed(operand.extents, lambda *at: at)
        answers.append(_fitted(array, operand))
    return answers


def _of_callback(
    node: graph.Callback, cotangents: Sequence[Array], results: Sequence[Array], operands: Sequence[Array]
) -> list[Array | str]:
    assert node.arguments is not None
    rule, (arguments, keywords) = RULES[node.operator], node.arguments(operands)
    call = inspect.signature(rule).bind(one_or_all(cotangents), one_or_all(results), *arguments, **keywords)
    given = call.args[2:]
    shares = rule(*call.args, **call.kwargs) if isinstance(given[0], Array) else ()
    found = {id(item): share for item, share in zip(given, shares, strict=False)}
    unknown = f"{display_name(node.operator)} with these arguments"
    return [_fitted(found[id(item)], item) if id(item) in found else unknown for item in operands]
