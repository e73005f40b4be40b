import numpy as np
import pytest

from tests.ops.agreement import assert_raises_alike, check_each
from tests.support import check, noise


def test_bincount(quick_backend):
    def function(x, weights, least):
        return np.bincount(x), np.bincount(x, weights, least), np.bincount(x[x > 99], minlength=2)

    calls = [((abs(noise(n)) * 4).astype("u1"), noise(n, dtype="f4"), n) for n in (0, 3, 5, 50)]
    check_each(function, calls, quick_backend, exact=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_samples_on_and_beside_edges(dtype, quick_backend):
    def function(x):
        return np.histogram(x, 30), np.histogram(x, 30, (-7, 11.3)), np.histogram(x, [-3, 0, 0, 2.5, 6])

    edges = np.linspace(-7, 11.3, 31).astype("f4" if dtype == "f4" else "f8")
    x = np.concatenate([edges, np.nextafter(edges, 99), np.nextafter(edges, -99), [6, 0]]).astype(dtype)
    check(function, x, backend=quick_backend, exact=True)


def test_histogram_options(quick_backend):
    def function(x, weights, bins, top):
        return (
            np.histogram(x, bins, weights=weights),
            np.histogram(np.where(x > 1, np.nan, x), 4, (0, top), density=True),
            np.histogram(x, np.arange(-2, 3), density=True, weights=abs(x)),
            np.histogram(x * 0),
            np.histogram(x[x > 9], 3),
            np.histogram_bin_edges(x, bins),
        )

    calls = [(noise(n, 9), abs(noise(n, 9, dtype="f4", seed=1)), n, n / 4) for n in (3, 4, 7)]
    check_each(function, calls, quick_backend)


def test_several_dimensions(quick_backend):
    def function(x):
        return (
            np.histogram2d(x[0], x[1], 4),
            np.histogram2d(x[0], x[1], [3, [-1, 0, 2]], [(-1, 1), None], True, abs(x[2])),
            np.histogram2d(x[0], x[1], [-1, 0, 2]),
            np.histogramdd(x.T, (2, 3, 4), density=True),
        )

    check(function, noise(3, 60), backend=quick_backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.bincount(x),
        lambda x: np.bincount(x.astype(int)),
        lambda x: np.bincount(x > 0, x[1:]),
        lambda x: np.histogram(x * np.inf),
        lambda x: np.histogram(x, 0),
        lambda x: np.histogram(x, x),
        lambda x: np.histogram(x, range=(1, 0)),
        lambda x: np.histogram(x, weights=x[1:]),
    ],
)
def test_errors(function):
    assert_raises_alike(function, noise(5))
