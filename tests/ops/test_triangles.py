import numpy as np
import pytest

from tests.ops.tables import check_error, check_table, growing
from tests.support import check, noise


def test_diagonals_and_triangles(quick_backend):
    def table(x, k):
        n = len(x)
        return [
            np.eye(3),
            np.eye(n, 5, k, int),
            np.eye(2, 3, order="F"),
            np.identity(n, bool),
            np.tri(n, 3, k, "f4"),
            np.tril(x),
            np.triu(x, k),
            np.tril(x.T, -1),
            np.triu(np.stack([x, x * np.inf])),
            np.triu(x[0]),
            np.diag(x),
            np.diag(x, k),
            np.diag(x[:, 0], k),
            np.diagflat(x[:2, :2], -1),
            x.diagonal(1, 1, 0),
            np.diagonal(np.stack([x, -x]), k, 0, 2),
            np.linalg.diagonal(x[None], offset=1),
            np.diag_indices(n),
            np.diag_indices_from(x[:2, :2]),
            np.vander(x[:, 0], 4),
            np.vander(np.arange(n)[:4], increasing=True),
        ]

    check_table(table, *growing(lambda n: [noise(n, 3), 5 - n]), backend=quick_backend, exact=False)


def test_fill_diagonal(quick_backend):
    def write(tall, wide, cube, values):
        np.fill_diagonal(tall, values)
        np.fill_diagonal(tall[1:], values[:0])
        np.fill_diagonal(wide, wide[0, ::-1] + 1, wrap=True)
        np.fill_diagonal(cube, 2.5)

    check(
        write, noise(7, 3), noise(3, 5), np.zeros((3, 3, 3), int), noise(2), backend=quick_backend, exact=True
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.eye(-1),
        lambda x: np.diag(x[None]),
        lambda x: np.diagonal(x[0]),
        lambda x: np.diagonal(x, 0, 1, -1),
        lambda x: np.diagonal(x).fill(0),
        lambda x: np.copyto(np.diag(x + 1)[1:], 0),
        lambda x: np.fill_diagonal(x[None], 0),
        lambda x: np.vander(x),
    ],
)
def test_errors(function):
    check_error(function, noise(3, 4))
