import numpy as np
import pytest

from tests.ops.tables import check_error, check_table
from tests.support import noise


def test_grids(quick_backend):
    def table(x, y, n):
        return [
            np.meshgrid(x, y),
            np.meshgrid(x, y, x, indexing="ij"),
            np.meshgrid(x, y, sparse=True),
            np.meshgrid(x),
            np.meshgrid(x, y, copy=False),
            np.indices((2, n)),
            np.indices((n, 2, 2), "f4", sparse=True),
            np.fromfunction(lambda i, j: i * n + j, (n, 3)),
            np.fromfunction(lambda i, k: i % k, (5,), dtype=int, k=2),
            np.ix_(y, [0, 1]),
            np.ix_(x > 0, []),
        ]

    check_table(table, *([noise(3), np.arange(4), n] for n in (2, 0)), backend=quick_backend)


def test_subscripted_objects(quick_backend):
    def table(x, n, top):
        return [
            np.mgrid[0:3, 1:n],
            np.mgrid[:n],
            np.mgrid[0:top:5j],
            np.mgrid[-1:top:0.3, 0:1:3j],
            np.mgrid[0:1:1j, :2],
            np.ogrid[:n, 4:0:-2],
            np.ogrid[3:n, :2],
            np.ogrid[0 : top : n * 1j, :2],
            np.r_[x, 0, top, x],
            np.r_[1:n, 7],
            np.r_[0:top:4j, x],
            np.r_[x[None], x[None]],
            np.c_[x, x],
            np.c_[x[:, None], 0:3],
            np.c_[top, n],
            x[np.s_[1:n]],
        ]

    check_table(table, *([noise(3, dtype="f4"), n, 1.7] for n in (4, 1)), backend=quick_backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.meshgrid(x, indexing="yx"),
        lambda x: np.indices((2, -1)),
        lambda x: np.ix_(x[None]),
        lambda x: np.c_[x, x[1:]],
    ],
)
def test_errors(function):
    check_error(function, noise(3))
