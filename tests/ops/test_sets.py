import numpy as np
import pytest

from tests.ops.agreement import check_each
from tests.support import check, noise


def repeating(dtype, *shape):
    x = (noise(*shape) * 3).round().astype("i1").astype(dtype)
    if x.dtype.kind in "fc":
        x.flat[1::7] = np.nan
    return x


@pytest.mark.parametrize("dtype", ["f4", "i8", "?", "c16"])
def test_unique(dtype, quick_backend):
    def function(x):
        return np.unique(x), np.unique(x, True, True, True), np.unique_all(x), np.unique_values(x)

    check(function, repeating(dtype, 5, 6), backend=quick_backend)


def test_unique_of_any_size(quick_backend):
    def function(x):
        return (
            np.unique_counts(x),
            np.unique_inverse(x[x > 9]),
            np.unique(x > 0, axis=0),
            np.unique(x > 0, False, True, True, axis=-1),
        )

    check_each(function, [(repeating("i4", n, 2),) for n in (0, 5, 9, 30)], quick_backend)


def test_isin(quick_backend):
    def function(x, few, many):
        return (
            np.isin(x, few),
            np.isin(x, many, invert=True),
            np.isin(x, many[many > 99]),
            np.isin(x, [1, -2]),
            np.isin(x, np.arange(40)[::-1]),
            np.isin(x[0, 0], few),
            np.isin(x, []),
        )

    check(function, repeating("f8", 4, 5), repeating("f4", 3), repeating("f4", 40) * 2, backend=quick_backend)


def test_isin_keeps_large_integers_apart():
    check(lambda x, y: np.isin(x, y), 2**62 + np.arange(9), np.uint64(2**62) + np.arange(0, 80, 2, "u8"))


def test_set_operations():
    def function(x, y):
        return np.union1d(x, y), np.intersect1d(x, y), np.setdiff1d(x, y)

    check(function, repeating("f8", 4, 5), repeating("i2", 6))
