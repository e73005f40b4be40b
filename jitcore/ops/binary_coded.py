"""Circle's binary-coded weights: each row of a matrix is a sum of scaled vectors of +1 and -1.

`clusters` is a constant with a line (vectors per row, number of rows) for each run of rows. The layout of the
rest is a guess, since no public kernel defines it, so files from Samsung's tools may differ: a row of k
vectors owns k consecutive entries of `scales` and lines of `binary`, and column j is bit j % 32, counted from
the least significant, of word j // 32, where 1 means +1.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import scalar
from jitcore.ir.dtypes import INT32
from jitcore.ops.network import finished
from jitcore.ops.options import Activation, Integers, require_one_type, require_rank, require_shape
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import op

_WORD = 32


def _decoded(scales: Array, binary: Array, clusters: Array | None, width: int) -> Any:
    """The matrix, with `width` columns, or all that `binary` holds if that is zero."""
    table = None if clusters is None else primitives.constant_data(clusters)
    if table is None:
        raise UnsupportedError("the clusters must be given as a constant")
    if table.shape[1:] != (2,) or table.dtype.kind != "i" or not table.size or table.min() < 1:
        raise error_like(ValueError, "the clusters must be pairs of positive integers")
    require_rank(2, binary=binary)
    if binary.element_type is not INT32:
        raise error_like(TypeError, f"the binary codes must be int32, not {binary.dtype}")
    counts = table.prod(1)
    vectors, capacity = int(counts.sum()), binary.extents[1] * _WORD
    columns = operator.index(width) or capacity
    fits = scalar.all_of([columns >= 0, columns <= capacity])
    primitives.check(fits, ValueError, "the hidden size is {}, but the codes have {} bits", columns, capacity)
    scales = require_shape(scales, (vectors,), "the scales")
    binary = require_shape(binary, (vectors, binary.extents[1]), "the binary codes")
    words = binary.viewed((vectors, columns), lambda vector, column: (vector, column // _WORD))
    shifts = primitives.iota([columns], lambda column: scalar.cast(column % _WORD, INT32))
    terms = np.where((words >> shifts) & 1, scales[:, None], -scales[:, None])
    runs = zip(np.split(terms, counts.cumsum()[:-1].tolist()), table.tolist(), strict=True)
    return np.concatenate([run.reshape(rows, depth, run.shape[1]).sum(1) for run, (depth, rows) in runs])


@op(builtin="BCQ_FULLY_CONNECTED", options_table="BCQFullyConnectedOptions")
def bcq_fully_connected(
    x: Array,
    scales: Array,
    binary: Array,
    bias: Array | None = None,
    clusters: Integers | None = None,
    *,
    weights_hidden_size: int = 0,
    fused_activation_function: Activation = Activation.NONE,
) -> Any:
    """`weights @ x + bias[:, None]`, where `x` is [hidden, batch]. The layout of the weights is a guess."""
    require_rank(2, x=x)
    require_one_type(x, scales, bias, floating=True)
    weights = _decoded(scales, binary, clusters, weights_hidden_size)
    return finished((weights @ x).T, bias, fused_activation_function).T


@op(builtin="BCQ_GATHER", options_table="BCQGatherOptions")
def bcq_gather(
    scales: Array,
    binary: Array,
    indices: Array,
    clusters: Integers,
    *,
    input_hidden_size: int = 0,
    axis: int = 0,
) -> Any:
    """`np.take(weights, indices, axis)`. The layout of the weights is a guess."""
    require_one_type(scales, floating=True)
    return np.take(_decoded(scales, binary, clusters, input_hidden_size), indices, operator.index(axis))
