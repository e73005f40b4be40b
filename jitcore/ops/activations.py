"""Circle's activations, and FAKE_QUANT, which is used like one."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import scalar
from jitcore.ops.folds import widened
from jitcore.ops.options import Activation, activated, require_one_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import op


@op(builtin="RELU")
def relu(x: Array) -> Any:
    return activated(x, Activation.RELU)


@op(builtin="RELU6")
def relu6(x: Array) -> Any:
    return activated(x, Activation.RELU6)


@op(builtin="RELU_N1_TO_1")
def relu_n1_to_1(x: Array) -> Any:
    return activated(x, Activation.RELU_N1_TO_1)


@op(builtin="RELU_0_TO_1")
def relu_0_to_1(x: Array) -> Any:
    return np.minimum(np.maximum(x, 0), 1)


@op(builtin="LOGISTIC")
def logistic(x: Array) -> Any:
    require_one_type(x, floating=True)
    return 1 / (1 + np.exp(-x))


@op(builtin="GELU", options_table="GeluOptions")
def gelu(x: Array, *, approximate: bool = False) -> Any:
    """With `approximate`, the tanh form."""
    require_one_type(x, floating=True)
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    tail = primitives.elementwise(lambda t: scalar.apply("erfc", t), widened(x) * -math.sqrt(0.5))
    return primitives.converted(0.5 * x * tail, x.element_type)


@op(builtin="ELU")
def elu(x: Array) -> Any:
    require_one_type(x, floating=True)
    return np.where(x < 0, np.expm1(x), x)


@op(builtin="HARD_SWISH")
def hard_swish(x: Array) -> Any:
    require_one_type(x, floating=True)
    return x * activated(x + 3, Activation.RELU6) / 6


@op(builtin="LEAKY_RELU", options_table="LeakyReluOptions")
def leaky_relu(x: Array, *, alpha: float = 0.2) -> Any:
    require_one_type(x, floating=True)
    return np.where(x > 0, x, x * float(alpha))


@op(builtin="PRELU")
def prelu(x: Array, alpha: Array) -> Any:
    """A leaky ReLU whose slopes broadcast against `x`."""
    require_one_type(x, alpha, floating=True)
    return np.where(x >= 0, x, x * alpha)


@op(builtin="SOFTMAX", options_table="SoftmaxOptions")
def softmax(x: Array, *, beta: float = 1.0) -> Any:
    """Along the last axis, of `beta * x`."""
    require_one_type(x, floating=True)
    shifted = x - x.max(-1, keepdims=True)
    powers = np.exp(shifted if float(beta) == 1 else shifted * float(beta))
    return powers / powers.sum(-1, keepdims=True)


@op(builtin="LOG_SOFTMAX", options_table="LogSoftmaxOptions")
def log_softmax(x: Array) -> Any:
    """Along the last axis."""
    require_one_type(x, floating=True)
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def round_half_up(x: Any) -> Any:
    # Adding a half first would round the number just below 0.5 to 1.
    whole = np.floor(x)
    return whole + (x - whole >= 0.5)


@op(builtin="FAKE_QUANT", options_table="FakeQuantOptions")
def fake_quant(
    x: Array, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Any:
    """Rounds to `2**num_bits` levels from `min` to `max`, which are shifted so that zero is one of them.

    `narrow_range` leaves out one level, as in TensorFlow. LiteRT does not run that form.
    """
    require_one_type(x, floating=True)
    low, high, bits = x.dtype.type(float(min)), x.dtype.type(float(max)), operator.index(num_bits)
    span, limits = float(high) - float(low), np.finfo(x.dtype)
    if not (2 <= bits <= 16 and float(limits.tiny) <= span <= float(limits.max)):
        raise error_like(ValueError, f"cannot quantize from {low} to {high} with {bits} bits")
    first, last = x.dtype.type(bool(narrow_range)), x.dtype.type(2**bits - 1)
    step = (high - low) / (last - first)
    zero = round_half_up(np.clip(first - low / step, first, last))
    low, high = (first - zero) * step, (last - zero) * step
    return round_half_up((np.clip(x, low, high) - low) * (1 / step)) * step + low
