import numpy as np
import pytest

import jitcore
from tests.ops.agreement import assert_raises_alike
from tests.ops.reduction_cases import DTYPES, agree, agree_at_any_size, sample, with_nan
from tests.support import noise


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(dtype, quick_backend):
    def statistics(x, w):
        return (
            (x.mean(), np.mean(x, 0, keepdims=True), x.var(1), np.std(x, ddof=1), np.nanvar(x, 0)),
            (np.average(x, 1, w, returned=True), np.average(x, returned=True), np.trapezoid(x), np.cov(x)),
        )

    agree(statistics, sample(dtype, 4, 8), np.arange(8, dtype="i1"), backend=quick_backend)


def test_options(quick_backend):
    def statistics(x, mask, ddof, out):
        x.mean(1, out=out[0])
        x.std(1, out=out[1])
        return (
            (
                x.mean(1, where=mask),
                x.mean(dtype="f8"),
                (9 * x).mean(0, "i4"),
                x.var(0, "f8"),
                x.var(where=mask),
            ),
            (x.var(1, ddof=ddof), np.std(x, 0, correction=0.5, keepdims=True), x.var(0, ddof=9)),
            (np.var(x, 1, mean=x[:, :1]), x.std(1, ddof=1, where=mask[0]), x[:0].mean(0), x[:0].var()),
            (np.mean(ddof), np.var(x[0, 0]), np.mean([ddof, 2])),
        )

    agree(statistics, sample("f4", 4, 8), sample("?", 4, 8), 2, np.zeros((2, 4), "f4"), backend=quick_backend)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_nan(dtype, quick_backend):
    def statistics(x, mask):
        return (
            (np.nanmean(x), np.nanmean(x, 1), np.nanmean(x, 0, where=mask, keepdims=True), x.var(1)),
            (np.nanvar(x, 1), np.nanstd(x, 1, ddof=3), np.nanstd(x, where=mask), np.nanvar(x, mean=x[3, 0])),
        )

    agree(statistics, with_nan(sample(dtype, 4, 5)), sample("?", 4, 5), backend=quick_backend)


def test_variance_far_from_zero(quick_backend):
    x = noise(100_000, dtype="f4") + 10_000
    got = jitcore.jit(lambda x: x.var(), backend=quick_backend, strict=True)(x)
    assert got == pytest.approx(x.astype("f8").var(), rel=2e-6)


def test_average(quick_backend):
    def averages(x, w):
        return (
            (np.average(x, weights=w), np.average(x, 1, w, keepdims=True), np.average(x, 0, returned=True)),
            (np.average(x, (2, 0), w[:, 0].T, True), np.average(x, (2, 1, 0), w.T), np.average(x, 0, [1, 3])),
        )

    agree(averages, noise(2, 3, 4), noise(2, 3, 4, seed=1) + 3, backend=quick_backend)


def test_covariance(quick_backend):
    def covariances(x, z, f, a):
        return (
            (
                np.cov(x, rowvar=False),
                np.cov(x[0]),
                np.cov(x[0], x[1], bias=True),
                np.cov(x.T, a, False, ddof=2),
            ),
            (
                np.cov(x, fweights=f),
                np.cov(x, aweights=a),
                np.cov(z, fweights=f, aweights=a),
                np.cov(x, ddof=9),
            ),
            (np.corrcoef(x), np.corrcoef(x[0]), np.corrcoef(z, x), np.corrcoef(x, dtype="f4")),
        )

    arguments = noise(3, 6), sample("c16", 2, 6), np.arange(6), noise(6, seed=1) + 2
    agree(covariances, *arguments, backend=quick_backend)


def test_trapezoid(quick_backend):
    def integrals(y, x):
        return (
            np.trapezoid(y, x),
            np.trapezoid(y, x[:, 0], axis=0),
            np.trapezoid(y[0], dx=0.1),
            np.trapezoid(y[:, :1]),
        )

    agree(integrals, noise(3, 6, dtype="f4"), noise(3, 6, seed=1), backend=quick_backend)


def test_symbolic_sizes(quick_backend):
    def statistics(x, w):
        return (
            x.mean(0),
            x.var(ddof=1),
            x[x > 0].std(),
            np.average(x, 0, w),
            np.corrcoef(x.T),
            np.trapezoid(x),
        )

    agree_at_any_size(statistics, lambda n: [noise(n, 3), noise(n) + 3], quick_backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mean(2),
        lambda x: np.var(x, ddof=1, correction=1),
        lambda x: np.nanmean(x, dtype=int),
        lambda x: np.average(x, weights=x[0]),
        lambda x: np.average(x, 0, x[0]),
        lambda x: np.average(x, 1, x[0] - x[0]),
        lambda x: np.cov(x[None]),
        lambda x: np.cov(x, fweights=x[0]),
        lambda x: np.cov(x, aweights=x[0] - 3),
        lambda x: np.cov(x, aweights=x[:, 0] + 3),
    ],
)
def test_errors(function):
    assert_raises_alike(function, noise(3, 4))
