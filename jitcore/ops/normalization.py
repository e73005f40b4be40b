"""Circle's normalizations, and the rotary position embedding that transformers use beside them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import scalar
from jitcore.ops.options import Activation, Choice, activated, require_one_type, require_rank
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import op


class RoPEMode(Choice):
    GPT_NEOX = 0
    GPT_J = 1


def standardized(x: Any, axes: tuple[int, ...], epsilon: float) -> Any:
    """`x` with a mean of zero and a population variance of one along `axes`."""
    centered = x - x.mean(axes, keepdims=True)
    return centered * (1 / np.sqrt((centered * centered).mean(axes, keepdims=True) + epsilon))


def _per_channel(values: Array, x: Array, axis: int) -> Array:
    """A vector with one value for each position along `axis`, or one for all, in the shape of `x`."""
    return primitives.fitted(values, [x.extents[axis]]).viewed(x.extents, lambda *at: [at[axis]])


@op(builtin="L2_NORMALIZATION", options_table="L2NormOptions")
def l2_normalization(x: Array, *, fused_activation_function: Activation = Activation.NONE) -> Any:
    """Along the last axis. A length below 1e-6 counts as that much."""
    require_one_type(x, floating=True)
    length = np.sqrt((x * x).sum(-1, keepdims=True))
    return activated(x / np.maximum(length, 1e-6), fused_activation_function)


@op(builtin="LOCAL_RESPONSE_NORMALIZATION", options_table="LocalResponseNormalizationOptions")
def local_response_normalization(
    image: Array, *, radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Any:
    """`image / (bias + alpha * s) ** beta`, where s sums the squares of the channels up to `radius` away."""
    require_rank(4, image=image)
    require_one_type(image, floating=True)
    radius, channels = operator.index(radius), image.extents[3]
    primitives.check(radius >= 0, ValueError, "the radius is {}, which is negative", radius)
    radius = min(radius, channels) if isinstance(channels, int) else radius  # nothing lies further away
    neighbors = primitives.reindex(
        image * image,
        (*image.extents, 2 * radius + 1),
        lambda n, y, x, c, k: (n, y, x, c + k - radius),
        lambda n, y, x, c, k: scalar.all_of([c + k >= radius, c + k < channels + radius]),
    )
    return image * (float(bias) + float(alpha) * neighbors.sum(-1)) ** -float(beta)


@op(builtin="INSTANCE_NORM", options_table="InstanceNormOptions")
def instance_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    epsilon: float = 1e-5,
    fused_activation_function: Activation = Activation.NONE,
) -> Any:
    """Standardizes each channel of each item. `x` is NHWC, or with three dimensions [N, channels, length]."""
    if x.ndim not in (3, 4):
        raise error_like(ValueError, f"x must have 3 or 4 dimensions, not {x.ndim}")
    require_one_type(x, gamma, beta, floating=True)
    channel, axes = (3, (1, 2)) if x.ndim == 4 else (1, (2,))
    scaled = standardized(x, axes, float(epsilon)) * _per_channel(gamma, x, channel)
    return activated(scaled + _per_channel(beta, x, channel), fused_activation_function)


@op(builtin="RMS_NORM", options_table="RmsNormOptions")
def rms_norm(x: Array, gamma: Array, *, epsilon: float = 1e-6) -> Any:
    """`gamma * x / sqrt(mean(x * x) + epsilon)` along the last axis."""
    require_one_type(x, gamma, floating=True)
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + float(epsilon))
    return x * scale * _per_channel(gamma, x, -1)


@op(builtin="ROPE", options_table="RoPEOptions")
def rope(x: Array, sin: Array, cos: Array, *, mode: RoPEMode = RoPEMode.GPT_NEOX) -> Any:
    """Turns each pair (p, q) of the last axis into `(p, q) * cos + (-q, p) * sin`.

    GPT_NEOX pairs the two halves. GPT_J pairs neighbors, which is a guess: no runtime implements it. The
    tables broadcast to the shape of `x`, whereas onert uses their first row for every position.
    """
    require_rank(4, x=x)
    require_one_type(x, sin, cos, floating=True)
    depth = x.extents[3]
    primitives.check(scalar.equal(depth % 2, 0), ValueError, "the last dimension is {}, which is odd", depth)
    halves = RoPEMode(mode) is RoPEMode.GPT_NEOX
    pairs = x.reshape(*x.shape[:3], *((2, x.shape[3] // 2) if halves else (x.shape[3] // 2, 2)))
    first, second = np.split(pairs, 2, axis := 3 if halves else 4)
    turned = np.concatenate([-second, first], axis).reshape(x.shape)
    return x * primitives.fitted(cos, x.extents) + turned * primitives.fitted(sin, x.extents)
