import numpy as np
import pytest

from tests.ops.tables import check_error, check_table
from tests.support import check, noise


def test_filled_arrays(quick_backend):
    def table(x, n, value):
        return [
            np.zeros(3),
            np.zeros((n, 2), int),
            np.ones((2, 3), "f2", order="F"),
            np.ones(()),
            np.zeros(0, complex),
            np.ones([2, n], bool),
            np.full((2, 2), 7),
            np.full(n, value),
            np.full(2, value, np.int8),
            np.full(2, True),
            np.full((2, 4), x[0]),
            np.full((2, 2), [1, 2], "f4"),
            np.full((), x[0, 0]),
            np.full(2, -0.0),
            np.zeros_like(x),
            np.ones_like(x.T),
            np.full_like(x.T, value, order="C"),
            np.full_like(x, 2.5, int),
            np.zeros_like(x.T, shape=(2, n)),
            np.zeros_like(x.T, shape=(2, 2, 2)),
            np.ones_like(value),
            np.zeros_like([value, 1]),
            np.zeros(x.shape, x.dtype, device=x.device),
            np.zeros(np.array([2, 3])),
            np.empty((n, 2), "u1").shape,
            np.empty_like(x.T).strides,
            np.ndarray((2, n), np.int16).dtype,
            np.empty((2, 3), order="F").strides,
        ]

    x = noise(3, 4, dtype="f4")
    check_table(table, [x, 3, 2.5], [x, 0, -1.0], backend=quick_backend)


def test_a_filled_array_owns_its_elements(quick_backend):
    def write(x):
        first, second = np.full(x.shape, x), np.zeros_like(x)
        first[0], second[1] = 5, 6
        return first, second, np.zeros_like(x)

    check(write, noise(3), backend=quick_backend, exact=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda n: np.zeros(-n),
        lambda n: np.empty((2, 1.5 * n)),
        lambda n: np.ones(n, order="K"),
        lambda n: np.full(n, [1, 2, 3]),
        lambda n: np.full(2, 100 * n, np.int8),
        lambda n: np.zeros(n, device="gpu"),
    ],
)
def test_errors(function):
    check_error(function, 2)
