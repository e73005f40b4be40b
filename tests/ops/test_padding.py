import numpy as np
import pytest

from tests.ops.tables import check_error, check_table
from tests.support import noise


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
def test_modes(mode, quick_backend):
    def fixed(x):
        return [
            np.pad(x, 1, mode),
            np.pad(x.T, ((0, 2), (1, 0)), mode),
            np.pad(x, (7, 11), mode),
            np.pad(x, 0, mode),
            np.pad(x[:1], [[2], [1]], mode),
            np.pad(x[:0], ((0, 0), (1, 1)), mode),
        ]

    def symbolic(x, k):
        return [np.pad(x[:k], ((k, 1), (2, 3 * k)), mode), np.pad(x[0, :k], 2, mode)]

    check_table(fixed, [noise(3, 4)], backend=quick_backend)
    check_table(symbolic, *([noise(3, 4), k] for k in (1, 2, 5)), backend=quick_backend)


def test_constants(quick_backend):
    def table(x, value):
        return [
            np.pad(x, 1, constant_values=value),
            np.pad(x, (1, 2), constant_values=((1, 2), (3, value))),
            np.pad(x.astype(int), 1, constant_values=(value, -1.5)),
            1 / np.pad(x, 1, constant_values=-0.0),
            np.pad(x > 0, np.array([1, 2])),
            np.pad(x[:0], 1, constant_values=np.nan),
        ]

    check_table(table, [noise(3, 4), 2.5], backend=quick_backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.pad(x, -k),
        lambda x, k: np.pad(x, 1.0),
        lambda x, k: np.pad(x, (1, 2, 3)),
        lambda x, k: np.pad(x[k:], 1, "edge"),
        lambda x, k: np.pad(x, 1, "wrap", constant_values=1),
    ],
)
def test_errors(function):
    check_error(function, noise(3, 4), 5)
