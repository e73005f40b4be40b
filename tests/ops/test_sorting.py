import numpy as np
import pytest

import jitcore
from jitcore.ops import sorting_networks
from tests.ops.agreement import assert_raises_alike, check_each
from tests.support import check, noise


def with_ties(*shape):
    x = noise(*shape).round()
    x.flat[3] = np.nan
    return x


def test_sorting(quick_backend):
    def function(x, k):
        results = (
            [
                (np.sort(x, axis), x.argsort(axis), np.argsort(-x, axis, stable=True))
                for axis in (0, -1, None)
            ],
            np.partition(x, k),
            x.T.argpartition([0, -1], axis=0),
            np.sort(x[x > 0]),
            np.sort(x[:0]),
            np.argsort(x[0, 0]),
            np.lexsort(x),
            np.lexsort((x[0], x[1] > 0)),
        )
        x[::-1].sort(axis=0)
        x[0].partition(k)
        return results

    check_each(function, [(with_ties(3, n), n // 2) for n in (4, 5, 70)], quick_backend, exact=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_order_statistics(dtype, quick_backend):
    def function(x, q, levels):
        return (
            np.median(x),
            np.nanmedian(x, axis=(0, -1), keepdims=True),
            np.median(x, 1),
            np.quantile(x, q, axis=0),
            np.quantile(x, 1),
            np.nanquantile(x, levels, axis=-1, keepdims=True),
            np.percentile(x, [25, 75], method="nearest"),
            np.nanpercentile(x, 30, axis=1),
            np.quantile(x[1], q, axis=1, method="inverted_cdf", weights=[1, 2, 3, 4, 5]),
        )

    x = with_ties(3, 4, 5) if dtype[0] == "f" else noise(3, 4, 5) * 99
    check(function, x.astype(dtype), 0.3, np.array([0.1, 0.5]), backend=quick_backend, exact=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x, 1),
        lambda x: np.sort(x, kind="bogo"),
        lambda x: np.partition(x, 5),
        lambda x: np.partition(x, 1.0),
        lambda x: np.lexsort((x, x[1:])),
        lambda x: np.quantile(x, x),
        lambda x: np.percentile(x, 101),
    ],
)
def test_errors(function):
    assert_raises_alike(function, noise(5))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u8"])
def test_short_rows_are_sorted_by_rank(dtype, quick_backend):
    x = (with_ties(41, 9) if dtype[0] == "f" else noise(41, 9).round()).astype(
        "f8" if dtype[0] == "f" else "i8"
    )
    x = x.astype(dtype)
    if dtype[0] == "f":
        x[1, :6] = np.inf, -np.nan, -np.inf, 0.0, -0.0, np.finfo(dtype).smallest_subnormal
    jitted = check(lambda x: (np.sort(x), x.argsort(0, stable=True)), x, backend=quick_backend, exact=True)
    assert "sort" not in " ".join(jitted.explain(x).library_calls)


@pytest.mark.parametrize("shape", [(200_003,), (1, 200_003), (7, 30_011), (30_011, 7)])
def test_long_sorts_on_several_threads(shape):
    def function(x):
        return [(np.sort(x, axis), np.argsort(x, axis), np.sort(x, axis, stable=True)) for axis in (0, -1)]

    with jitcore.Environment(cpu_threads=3):
        check(function, with_ties(*shape) + noise(*shape).round(2), exact=True)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i8", "u1", "?"])
def test_medians_of_odd_and_even_counts(dtype):
    x = (with_ties(5, 6, 40) + noise(5, 6, 40) if dtype[0] == "f" else abs(noise(5, 6, 40)) * 99).astype(
        dtype
    )
    check(lambda x: [np.median(x.T, axis) for axis in (None, 0, 1, 2, (2, 0), ())], x, exact=True)


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_short_medians_by_a_network(dtype, quick_backend):
    x = (with_ties(301, 32) + noise(301, 32) if dtype == "f4" else abs(noise(301, 32)) * 99).astype(dtype)
    jitted = check(
        lambda x: [np.median(x[:, :n], 1) for n in (1, 2, 3, 6, 9, 25)], x, backend=quick_backend, exact=True
    )
    assert not jitted.explain(x).library_calls


def test_networks_sort_every_sequence_of_zeros_and_ones():
    for count in range(1, 33):
        bits = (
            np.arange(1 << count)[:, None] >> np.arange(count) & 1 if count < 14 else noise(20_000, count) > 0
        )
        for low, high in sorting_networks._comparisons(count):
            bits[:, [low, high]] = np.sort(bits[:, [low, high]])
        assert (bits[:, :-1] <= bits[:, 1:]).all()
