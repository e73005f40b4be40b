import numpy as np
import pytest

from tests.ops.tables import check_error, check_table
from tests.support import noise


def test_integer_ranges(quick_backend):
    def table(a, b, c):
        return [
            np.arange(5),
            np.arange(b),
            np.arange(a, b),
            np.arange(a, b, c),
            np.arange(9, 0, -2),
            np.arange(stop=b),
            np.arange(a, b, c, dtype="f4"),
            np.arange(b, dtype=complex),
            np.arange(300, dtype=np.int8),
            np.arange(np.int32(a), np.int32(b)),
            np.arange(np.uint64(3)),
            np.arange(b, step=2),
            np.arange(2**24 + 1, 2**24 + 9, dtype="f4"),
            np.arange(3000, dtype="f2"),
        ]

    check_table(table, [1, 10, 3], [10, -3, -4], [5, 5, 1], [0, 7, -1], backend=quick_backend)


def test_float_ranges_round_as_numpy_does(quick_backend):
    def table(a, b, c):
        return [
            np.arange(a, b, c),
            np.arange(a, b, c, dtype="f4"),
            np.arange(a, b, c, dtype="f2"),
            np.arange(b),
            np.arange(a, b, c, dtype=int),
            np.arange(1, 1.3, 0.1),
            np.arange(0, 1, np.inf),
            np.arange(3.0, 1.0),
            np.arange(np.float32(a), np.float32(b), np.float32(c)),
        ]

    check_table(table, [0.1, 7.3, 0.07], [5.5, -3.0, -1.7], [1.0, 1.0, 0.5], backend=quick_backend)


def test_linspace_is_exact(quick_backend):
    def table(a, b, n, v):
        return [
            np.linspace(0, 1),
            np.linspace(a, b, n),
            np.linspace(a, b, n, endpoint=False),
            np.linspace(-3, 9, n, dtype=int),
            np.linspace(a, b, 7, retstep=True),
            np.linspace(a, b, 1, retstep=True),
            np.linspace(a, b, n, dtype="f4"),
            np.linspace(v, b, n),
            np.linspace(v[0], b, 11),
            np.linspace(a, v[1], 11),
            np.linspace(v, v[::-1], 4, axis=-1),
            np.linspace(a, 2 + 1j, 5),
            np.linspace(0, 2e-323, 11),
        ]

    v = noise(3, dtype="f4")
    check_table(table, *([0.1, 7.3, n, v] for n in (37, 0, 1, 2)), [2.0, 2.0, 3, v], backend=quick_backend)


def test_logarithmic_ranges(quick_backend):
    def table(a, b, n, v):
        return [
            np.logspace(a, b, n),
            np.logspace(a, b, 4, False, 2, "f4"),
            np.logspace(a, b, 3, base=v, axis=1),
            np.logspace(v, b, 3, base=np.float32(2)),
            np.geomspace(a, b, n),
            np.geomspace(-a, -b, n, endpoint=False),
            np.geomspace(v, b, 4, axis=-1),
        ]

    check_table(
        table, *([0.5, 3.0, n, np.array([2, 3], "f4")] for n in (6, 1, 0)), backend=quick_backend, exact=False
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda zero: np.arange(0, 5, zero),
        lambda zero: np.arange(0.0, 5.0, zero),
        lambda zero: np.arange(zero, np.nan),
        lambda zero: np.arange(zero, np.inf),
        lambda zero: np.arange(zero - 1, 3, dtype=np.uint8),
        lambda zero: np.linspace(0, 1, zero - 1),
        lambda zero: np.linspace(0, 1, zero + 2.0),
        lambda zero: np.geomspace(zero, 1),
    ],
)
def test_errors(function):
    check_error(function, 0)
