import math

import numpy as np
import pytest

import jitcore
from tests.ops.agreement import assert_raises_alike
from tests.ops.reduction_cases import (
    DTYPES,
    agree,
    agree_at_any_size,
    operators_in,
    sample,
    with_nan,
)
from tests.support import noise


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(dtype, quick_backend):
    def reductions(x):
        return (
            (x.sum(), np.sum(x, (0, -1), keepdims=True), x.sum(()), x.prod(0)),
            (x.max(), np.amax(x, 1), x.min((2, 1)), x.any(0), np.all(x, 0), np.count_nonzero(x, 1)),
            (
                x.argmax(),
                x.argmin(keepdims=True),
                np.argmax(x, 1),
                np.argmin(x.T),
                x.argmin(-1, keepdims=True),
            ),
        )

    agree(reductions, sample(dtype, 3, 4, 5), backend=quick_backend, exact=True)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16"])
def test_nan(dtype, quick_backend):
    def reductions(x):
        return (
            (x.max(1), x.min(0), x.argmax(1), x.argmin(1), x.T.argmax(), x.all(1)),
            (np.nansum(x, 1), np.nanprod(x, 0), np.nanmax(x, 1), np.nanmin(x, 1), np.nanmax(x, 1, initial=0)),
            (np.nanargmax(x, 0), np.nanargmin(x)),
        )

    agree(reductions, with_nan(sample(dtype, 4, 5)), backend=quick_backend, exact=True)


def test_positions_in_long_arrays_are_the_first(quick_backend):
    x = np.zeros((4, 100_003), "f4")
    x[0, [70_001, 17, 99_999]], x[1, [90_000, 40_001]], x[1, 5], x[2] = 1, np.nan, np.inf, -np.inf
    agree(
        lambda x: (x.argmax(1), x.argmin(1), x.argmax(), x[0].argmax(), x.argmax(0)), x, backend=quick_backend
    )


def test_options(quick_backend):
    def reductions(x, mask, start):
        return (
            (x.sum(1, where=mask), x.prod(0, where=mask[0], initial=2), x.sum(where=False, initial=start)),
            (x.max(1, where=mask, initial=-1), np.min(x, initial=start), x.all(0, where=mask)),
            (x.sum(dtype="i1"), x.sum(0, "f4"), x.sum(dtype=bool), (x > 0).sum(initial=1.7), np.ptp(x, 1)),
            (np.sum(start), np.max(x[0, 0], axis=0, keepdims=True), np.argmax(start), np.sum([start, 2])),
        )

    agree(reductions, sample("f8", 4, 5), sample("?", 4, 5), -7.5, backend=quick_backend, exact=True)


def test_out_decides_the_type_of_the_sum(quick_backend):
    def stored(x, wide, narrow, positions):
        np.add.reduce(x, 1, out=narrow)
        x.argmax(1, out=positions)
        np.max(x, 0, out=x[1])
        return np.sum(x[0], out=wide) is wide

    x = np.array([[1e8, 1, 0], [1.5, 1.75, 0.25]], "f4")
    agree(stored, x, np.zeros(()), np.zeros(2, "i4"), np.zeros(2, "i2"), backend=quick_backend, exact=True)


def test_empty(quick_backend):
    def reductions(x):
        return x.sum(), x.prod(0), x.any(), x.all(0), x.max(1), x.max(0, initial=3), x.argmax(1)

    agree(reductions, np.zeros((0, 3)), backend=quick_backend)


@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_long_sums_are_accurate(dtype, quick_backend):
    x = np.full(1 << 21, 0.1, dtype)
    exact = math.fsum(x.real.tolist())
    assert abs(jitcore.jit(lambda x: x.sum(), backend=quick_backend, strict=True)(x) - exact) < 4e-7 * exact


def test_half_precision_sums_do_not_stall(quick_backend):
    agree(lambda x: (x.sum(), x.mean()), np.ones(5000, "f2"), backend=quick_backend, exact=True)


def test_other_reorderable_ufuncs(quick_backend):
    def reductions(x, n):
        return (
            (
                np.logaddexp.reduce(x),
                np.hypot.reduce(x, None),
                np.fmax.reduce(x, 1),
                np.logical_xor.reduce(x),
            ),
            (np.bitwise_and.reduce(n), np.bitwise_or.reduce(n, 1), np.bitwise_xor.reduce(n, (0, 1))),
            (np.gcd.reduce(n), np.gcd.reduce(n[:1]), np.bitwise_and.reduce(n[:0]), np.hypot.reduce(x[:1])),
        )

    agree(reductions, noise(3, 5), sample("i1", 3, 5), backend=quick_backend)


def test_ufuncs_that_are_not_associative_go_in_turn(quick_backend):
    def reductions(x, n, mask):
        return (
            (np.subtract.reduce(x), np.subtract.reduce(x[0]), np.divide.reduce(x, -1, keepdims=True)),
            (np.subtract.reduce(x, 1, initial=5, where=mask), np.subtract.reduce(x[:0], initial=1)),
            (np.subtract.reduce(x, ()), np.subtract.reduce(x[:1]), np.equal.reduce(mask, 1)),
            (np.divide.reduce(n), np.lcm.reduce(n), np.power.reduce(n, 1, initial=3, where=n > 0)),
        )

    arguments = noise(3, 50), sample("i1", 3, 4), sample("?", 3, 50)
    agree(reductions, *arguments, backend=quick_backend, exact=True)


def test_array_equal(quick_backend):
    def compare(x, y):
        return (
            (np.array_equal(x, y), np.array_equal(x, y, equal_nan=True), np.array_equal(x[3], y[3])),
            (np.array_equal(x, y.T), np.array_equal(x[3], y[3:]), np.array_equal(x[x > 0], y[y > 0])),
            np.array_equal(np.sign(x[x > 0]), np.sign(y[y > 1])),
        )

    x = with_nan(sample("f8", 4, 5))
    agree(compare, x, x.astype("f4"), backend=quick_backend)


def test_symbolic_sizes(quick_backend):
    def reductions(x):
        prefixes = 0.0
        for i in range(1, len(x)):
            prefixes += x[:i].max() + x[i:, :i].argmin() + np.subtract.reduce(x[0, :i])
        return x.sum(0), x.min(1, keepdims=True), x.argmax(), x[x > 0].max(), prefixes

    agree_at_any_size(reductions, lambda n: [noise(n, n + 1)], quick_backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(2),
        lambda x: x.sum((0, -2)),
        lambda x: x.sum([0, 1]),
        lambda x: x[:0].max(),
        lambda x: x[x > 9].min(),
        lambda x: x[x > 9].argmax(),
        lambda x: x.argmax(2),
        lambda x: x.max(where=x > 0),
        lambda x: x.sum(where=x),
        lambda x: x[0].sum(where=x > 0),
        lambda x: x.sum(0, out=x[:1]),
        lambda x: x.argmax(0, out=x[0]),
        lambda x: x.astype(int).max(initial=-np.inf),
        lambda x: np.nanargmax(x * np.nan),
        lambda x: np.subtract.reduce(x, None),
        lambda x: np.bitwise_or.reduce(x),
        lambda x: np.sqrt.reduce(x),
        lambda x: np.ptp(x > 0),
    ],
)
def test_errors(function):
    assert_raises_alike(function, noise(3, 4))


def test_plain_reductions_stay_whole():
    def reductions(x, flags):
        return x.sum(0), x.prod(), x.max(1), x.min(), flags.any(), x.mean(-1, keepdims=True)

    names = ["reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_any", "reduce_mean"]
    assert operators_in(reductions, noise(3, 4), sample("?", 3)) == names
