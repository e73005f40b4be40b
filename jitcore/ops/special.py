"""SciPy's most common special functions, for real arguments. SciPy is optional, so they go by name."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT64
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import apply, select
from jitcore.ops.library import implements
from jitcore.ops.ufunc import Element, Ufunc
from jitcore.tracing.primitives import as_array


def _special(name: str, builtin: str | None = None) -> Callable[[Element], Ufunc]:
    def refuse(*operands: Expr) -> Expr:
        raise UnsupportedError(f"scipy.special.{name} of complex numbers")

    return lambda on_real: Ufunc(f"scipy.special.{name}", on_real, refuse, builtin=builtin)


erf = _special("erf")(functools.partial(apply, "erf"))
erfc = _special("erfc")(functools.partial(apply, "erfc"))
gamma = _special("gamma")(functools.partial(apply, "tgamma"))


@_special("gammaln")
def gammaln(x: Expr) -> Expr:
    return select(scalar.is_finite(x), apply("lgamma", x), x)


@_special("ndtr")
def ndtr(x: Expr) -> Expr:
    # The far tail magnifies the rounding of the argument, which is therefore scaled in float64.
    return 0.5 * apply("erfc", scalar.cast(x, FLOAT64) * -math.sqrt(0.5))


@_special("expit", builtin="LOGISTIC")
def expit(x: Expr) -> Expr:
    return 1 / (1 + apply("exp", -x))


@_special("logit")
def logit(x: Expr) -> Expr:
    # The odds less one, taken on the side where they are at least one, lose nothing near a half.
    excess = abs(2 * x - 1) / select(x < 0.5, x + 0.0, 1 - x)
    tiny = x < 2.0**-60  # where those odds may overflow
    return select(tiny, apply("log", x), apply("copysign", apply("log1p", excess), x - 0.5))


@_special("xlogy")
def xlogy(x: Expr, y: Expr) -> Expr:
    return select(scalar.equal(x, 0) & ~scalar.is_nan(y), 0, x * apply("log", y))


def _shifted(array: Any, axis: Any) -> tuple[Any, Any]:
    """`array` less its finite maximum along `axis`, which keeps `exp` from overflowing, and that maximum."""
    array = as_array(array)
    if not (array.element_type.is_float and array.ndim) or 0 in array.extents:
        raise UnsupportedError("only floats in an array that has elements are normalized by compiled code")
    peak = np.max(array, axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    return array - peak, peak


@implements("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    shifted, peak = _shifted(a, axis)
    total = np.log(np.sum(np.exp(shifted), axis, keepdims=True)) + peak
    return total if keepdims else np.squeeze(total, axis)[()]


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    shifted, _ = _shifted(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp((x := as_array(x)) - np.max(x, axis, keepdims=True))
    return powers / np.sum(powers, axis, keepdims=True)
