"""Expands the sparse form of a constant."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.serialize import schema
from jitcore.serialize.container import vector


def densified(values: NDArray[Any], shape: tuple[int, ...], sparsity: Any) -> NDArray[Any]:
    """Raises `ValueError` or `IndexError` if the parameters do not describe `values` in an array of `shape`.

    The stored elements are the leaves of a tree with one level for each axis, and one for each blocked axis.
    """
    order, blocked, levels = vector(sparsity.traversalOrder), vector(sparsity.blockMap), sparsity.dimMetadata
    if sorted(order) != [*range(len(shape) + len(blocked))] or len(levels or ()) != len(order):
        raise ValueError("its levels do not match its axes")
    # The levels are only counted on the way down, so that memory goes with the values, not with their claims.
    count, dense_format = 1, schema.numbers("DimensionType")["DENSE"]
    for level in levels:
        if level.format == dense_format:
            count *= level.denseSize
            if not 0 <= count <= math.prod(shape):
                raise ValueError("a level is larger than the whole")
            continue
        children, own = np.diff(_indices(level.arraySegments)), _indices(level.arrayIndices)
        if len(children) != count or children.sum() != len(own):
            raise ValueError("its segments do not match its indices")
        count = len(own)
    if count != len(values):
        raise ValueError(f"it lists {count} elements, but holds {len(values)}")
    nodes, coordinates = np.arange(count), dict[int, NDArray[Any]]()
    for axis, level in zip(order[::-1], levels[::-1], strict=True):
        if level.format == dense_format:
            nodes, coordinates[axis] = np.divmod(nodes, level.denseSize)
        else:
            children = np.diff(_indices(level.arraySegments))
            parents = np.repeat(np.arange(len(children)), children)
            nodes, coordinates[axis] = parents[nodes], _indices(level.arrayIndices)[nodes]
    positions = [coordinates[axis] for axis in range(len(shape))]
    for inner, axis in enumerate(blocked, len(shape)):
        positions[axis] = positions[axis] * levels[order.index(inner)].denseSize + coordinates[inner]
    dense = np.zeros(shape, values.dtype)
    dense.flat[np.ravel_multi_index(positions, shape)] = values
    return dense


def _indices(stored: Any) -> NDArray[np.int64]:
    return np.array(() if stored is None or stored.values is None else stored.values, np.int64)
