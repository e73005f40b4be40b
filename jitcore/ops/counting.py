"""Counting how often values fall into bins."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT32, INT64, UINT8
from jitcore.ir.expr import Expr, Index
from jitcore.ops.arithmetic import add
from jitcore.ops.folds import fold
from jitcore.ops.library import implements
from jitcore.ops.masking import flattened
from jitcore.ops.searching import as_vector, search
from jitcore.ops.shapes import same_shape
from jitcore.ops.taking import cast_by_rule
from jitcore.ops.ufunc import as_type, result_type
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import as_array, check, converted, elementwise


def _tally(
    shape: Sequence[Index], bins: Sequence[Array], weights: Array | None, keep: Array | bool = True
) -> Array:
    """The number of samples in each bin, or the sum of their weights in double precision."""
    dtype = INT64 if weights is None else COMPLEX128 if weights.element_type.is_complex else FLOAT64
    totals = primitives.iota(shape, lambda *_: scalar.constant(dtype, 0), Kind.ARRAY)
    primitives.scatter(
        totals, bins, converted(as_array(1 if weights is None else weights), dtype), add.element, keep
    )
    return totals


def _weights(weights: Any, samples: Array, message: str) -> Array | None:
    if weights is None:
        return None
    array = as_array(weights)
    check(same_shape(array.extents, samples.extents), ValueError, message)
    return flattened(array.viewed(samples.extents, lambda *at: at))


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    bins, least = cast_by_rule(as_vector(x), INT64, "same_kind"), primitives.as_index(minlength)
    amounts = _weights(weights, bins, "The weights and list don't have the same length.")
    amounts = None if amounts is None or bins.extents == (0,) else cast_by_rule(amounts, FLOAT64, "safe")
    check(least >= 0, ValueError, "'minlength' must not be negative")
    lowest, highest = fold(np.minimum, bins, [0]), fold(np.maximum, bins, [0])
    check(lowest >= 0, ValueError, "'list' argument must have no negative elements")
    needed = elementwise(lambda top: scalar.apply("maximum", top, -1), highest)
    check(needed < primitives.MAX_EXTENT, MemoryError, "Unable to allocate an array for the value {}", needed)
    size = primitives.symbol(needed + 1, 0, primitives.MAX_EXTENT, "bins")
    return _tally([index.maximum(size, least)], [bins], amounts)


def _samples(item: Any) -> Array:
    array = as_array(item)
    if array.element_type.is_complex:
        raise UnsupportedError("a histogram of complex numbers")
    return converted(array, UINT8) if array.element_type is BOOL else array


def _outer_edges(samples: Array, given: Any) -> tuple[Any, Any]:
    """The ends of the range as floats, which are weak if they were given as Python numbers."""
    if given is None:
        is_empty = scalar.equal(samples.extents[0], 0)
        first = elementwise(lambda x: scalar.select(is_empty, 0, x), fold(np.minimum, samples, [0]))
        last = elementwise(lambda x: scalar.select(is_empty, 1, x), fold(np.maximum, samples, [0]))
    else:
        first, last = given
        check(
            ~as_array(np.greater(first, last)), ValueError, "max must be larger than min in range parameter."
        )
    check(
        as_array(np.isfinite(first) & np.isfinite(last)),
        ValueError,
        "the range of the histogram is not finite",
    )
    first, last = first * 1.0, last * 1.0
    first, last = control.branch(first == last, lambda: [first - 0.5, last + 0.5], lambda: [first, last])
    return first, last


def _bin_count(bins: Any) -> Any:
    if isinstance(bins, str):
        raise UnsupportedError("a histogram whose number of bins is estimated from the data")
    count = primitives.as_index(bins)
    check(count > 0, ValueError, "`bins` must be positive, when an integer")
    return Array.of_index(index.maximum(count, 1))


def _is_count(bins: Any) -> bool:
    return not isinstance(bins, list | tuple | builtins.range) and not getattr(bins, "ndim", 0)


def _given_edges(bins: Any) -> Array:
    edges = as_vector(bins)
    check(~(edges[:-1] > edges[1:]), ValueError, "`bins` must increase monotonically, when an array")
    return edges


def _even_edges(samples: Array, first: Any, last: Any, count: Any) -> Array:
    dtype = result_type(first, last, samples)
    edges = converted(as_array(np.linspace(first, last, count + 1)), dtype)
    check(
        edges[:-1] < edges[1:], ValueError, "Too many bins for data range. Cannot create finite-sized bins."
    )
    return edges


def _even_bins(samples: Array, edges: Array, first: Any, last: Any) -> Array:
    """The bin of each sample, by arithmetic. Those outside go to one more bin, at the end."""
    count, keep = edges.extents[0] - 1, (samples >= first) & (samples <= last)
    samples = converted(samples, edges.element_type)
    estimate = (samples - first) / (last - first) * Array.of_index(count)
    counter = INT32 if index.interval(count)[1] <= INT32.limits[1] // 2 else INT64
    start, stop = (as_type(end, result_type(first, last, 0.0)) for end in (first, last))
    step, beyond = (stop - start) / Array.of_index(count), scalar.cast(count, counter)

    def edge(at: Array) -> Array:
        """By `linspace`'s own operations, since a vector of edges is computed faster than it is gathered."""
        return converted(as_array(converted(at, start.element_type) * step + start), edges.element_type)

    def clamped(at: Expr) -> Expr:
        return scalar.apply("minimum", scalar.apply("maximum", at, 0), beyond - 1)

    def corrected(at: Expr, below: Expr, above: Expr, kept: Expr) -> Expr:
        return scalar.select(
            kept, clamped(scalar.select(below, at - 1, scalar.select(above, at + 1, at))), beyond
        )

    bins = elementwise(
        lambda x, kept: clamped(scalar.cast(scalar.select(kept, x, 0), counter)), estimate, keep
    )
    # Rounding can put a sample that is next to an edge on the wrong side of it.
    bins = elementwise(corrected, bins, samples < edge(bins), samples >= edge(bins + 1), keep)
    return converted(bins, INT64)


def _searched_bins(samples: Array, edges: Array) -> tuple[Array, Array]:
    """The same by binary search. The last bin includes its right edge."""
    bins = search(edges, samples, "right") - 1 - (samples == edges[-1])
    return bins, (bins >= 0) & (bins < edges.shape[0] - 1)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Array:
    if not _is_count(bins):
        return _given_edges(bins)
    samples = flattened(_samples(a))
    return _even_edges(samples, *_outer_edges(samples, range), _bin_count(bins))


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    array = _samples(a)
    samples, amounts = flattened(array), _weights(weights, array, "weights should have the same shape as a.")
    if _is_count(bins):
        first, last = _outer_edges(samples, range)
        edges = _even_edges(samples, first, last, _bin_count(bins))
        totals = _tally(edges.extents, [_even_bins(samples, edges, first, last)], amounts)[:-1].copy()
    else:
        edges = _given_edges(bins)
        found, keep = _searched_bins(samples, edges)
        totals = _tally(edges[1:].extents, [found], amounts, keep)
    totals = totals if amounts is None else converted(totals, amounts.element_type)
    if density:
        totals = totals / converted(edges[1:] - edges[:-1], FLOAT64) / totals.sum()
    return totals, edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    table = _samples(sample)
    table = table[None] if table.ndim == 1 else table if isinstance(sample, list | tuple) else table.T
    columns = list(table)
    bins, ranges = (
        [bins] * len(columns) if _is_count(bins) else list(bins),
        [None] * len(columns) if range is None else range,
    )
    if not len(bins) == len(ranges) == len(columns):
        raise error_like(ValueError, "`bins` and `range` must have one entry per dimension of the sample")
    edges = [
        as_array(np.linspace(*_outer_edges(column, ends), _bin_count(own) + 1))
        if _is_count(own)
        else _given_edges(own)
        for column, own, ends in zip(columns, bins, ranges, strict=True)
    ]
    found, keeps = zip(*map(_searched_bins, columns, edges), strict=True)
    amounts = _weights(weights, columns[0], "The weights and list don't have the same length.")
    amounts = None if amounts is None else cast_by_rule(amounts, FLOAT64, "safe")
    keep = elementwise(lambda *inside: scalar.all_of(inside), *keeps)
    totals = converted(_tally([own[1:].extents[0] for own in edges], found, amounts, keep), FLOAT64)
    if density:
        whole = totals.sum()
        for later, own in zip(builtins.range(len(edges) - 1, -1, -1), edges, strict=True):
            totals = totals / (own[1:] - own[:-1])[(..., *[None] * later)]
        totals = totals / whole
    return totals, edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, ...]:
    pair = as_vector(x), as_vector(y)
    check(same_shape(pair[0].extents, pair[1].extents), ValueError, "x and y must have the same length.")
    if not _is_count(bins) and len(bins) not in (1, 2):
        bins = [bins, bins]
    totals, edges = histogramdd(pair, bins, range, density, weights)
    return totals, *edges
