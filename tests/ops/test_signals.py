import numpy as np
import pytest

from tests.ops.agreement import assert_raises_alike, check_each
from tests.support import check, noise


@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_differences(dtype, quick_backend):
    def function(x):
        return (
            np.diff(x),
            np.diff(x, 2, 0),
            np.diff(x, 9),
            np.diff(x > 0),
            np.diff(x, prepend=0, append=x[:, :2]),
            np.ediff1d(x),
            np.ediff1d(x.T, 7, [1, 2]),
        )

    check(function, (noise(3, 5) * 60).astype(dtype), backend=quick_backend, exact=True)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_gradient(dtype, quick_backend):
    def function(x, step, places):
        return (
            np.gradient(x),
            np.gradient(x, step, places, edge_order=2),
            np.gradient(x, places, axis=-1),
            np.gradient(x, np.arange(3) * 2, axis=0, edge_order=2),
        )

    calls = [((noise(3, n) * 60).astype(dtype), 0.3, np.sort(noise(n, seed=1))) for n in (3, 4, 7)]
    check_each(function, calls, quick_backend, exact=True)


def every_mode(a, v):
    return [(np.convolve(a, v, mode), np.correlate(a, v, mode)) for mode in ("full", "same", "valid")]


def test_convolution_of_any_lengths(quick_backend):
    lengths = [(9, 4), (2, 7), (5, 5), (4, 9), (3, 6), (20, 3), (6, 1)]
    check_each(every_mode, [(noise(n), noise(m, seed=1)) for n, m in lengths], quick_backend)


@pytest.mark.parametrize(
    ("a", "v"),
    [
        (noise(7), np.array([np.inf, 1, 2])),
        (noise(3) * (1 + 2j), (noise(6) * (2 - 1j)).astype("c8")),
        (np.arange(90, 99, dtype="i1"), np.array([3, 4], "i1")),
        (noise(7) > 1, np.array([True, False, True])),
    ],
)
def test_convolution_types(a, v):
    check(every_mode, a, v)


def test_polyval(quick_backend):
    def function(p, x):
        return np.polyval(p, x), np.polyval([1, 2, 3], x), np.polyval(p, 0.5), np.polyval(p[:, None], x[0])

    calls = [(noise(n, dtype="f4"), noise(2, 3, dtype="f4")) for n in (1, 3, 5, 40)]
    check_each(function, calls, quick_backend, exact=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.diff(x, -1),
        lambda x: np.diff(x[0]),
        lambda x: np.ediff1d(x.astype(int), 0.5),
        lambda x: np.gradient(x[:2], edge_order=2),
        lambda x: np.gradient(x, x[1:]),
        lambda x: np.convolve(x, x[x > 9]),
        lambda x: np.correlate(x[None], x),
    ],
)
def test_errors(function):
    assert_raises_alike(function, noise(5))
