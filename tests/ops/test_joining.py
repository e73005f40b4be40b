import numpy as np
import pytest

from tests.ops.tables import check_error, check_table, growing
from tests.support import check, noise


def test_joining(quick_backend):
    def table(x, v, s):
        return [
            np.concatenate([x, x * 2]),
            np.concatenate((x, x[:, :1]), -1),
            np.concatenate([x.T, x.T]),
            np.concatenate([x.T, x.T.copy()]),
            np.concatenate([x, v], None),
            np.concatenate(x),
            np.concat([v]),
            np.concatenate([v[:0], v[:0]]),
            np.concatenate([v, [1], v[:0], np.zeros(2)]),
            np.concatenate([v, s], None),
            np.concatenate([v * k for k in (1, 2, 3, 4, 5, 6)]),
            np.concatenate([x.T] * 6, 1),
            np.concatenate([v, v], dtype="f4"),
            np.stack([x, -x], 1),
            np.stack([x.T, x.T], -1),
            np.stack([s, 1]),
            np.stack([v] * 7, 1),
            np.hstack([v, s]),
            np.hstack([x, x]),
            np.vstack([x, v]),
            np.dstack([x, x]),
            np.column_stack([v, x.T]),
            np.block([[x, x], [v, v]]),
            np.block([v, s]),
            np.block(x),
            np.append(x, s),
            np.append(x, [v], 0),
            np.concatenate([v > 0, v > 1]),
            np.concatenate([v * 1j, v]),
        ]

    check_table(table, [noise(3, 4), np.arange(4, dtype="i2"), 2.5], backend=quick_backend)


def test_splitting(quick_backend):
    def table(x, k):
        return [
            np.split(x, 2),
            np.split(x, [1, k], 1),
            np.split(x, [3, 1, 99]),
            np.array_split(x, 4, -1),
            np.array_split(x, 6),
            np.hsplit(x, 3),
            np.hsplit(x[0], [-2]),
            np.vsplit(x, [k]),
            np.dsplit(x[None], 2),
            np.unstack(x, axis=1),
            np.unstack(x[0]),
        ]

    check_table(table, [noise(4, 6), 3], backend=quick_backend)


def test_symbolic_sizes(quick_backend):
    def table(x, k):
        return [
            np.concatenate([x[:k], x, x[x > 0]]),
            np.concatenate([x, x[:k]] * 3),
            np.stack([x, x + 1], 1),
            np.stack([x] * 5),
            np.array_split(x, 3),
            np.split(np.append(x, x), 2),
            np.array([x, x[::-1]]),
        ]

    check_table(table, *growing(lambda n: [noise(n), n % 3]), backend=quick_backend)


def test_out_is_filled_and_returned(quick_backend):
    def join(x, out):
        return np.concatenate([x, x], out=out) is out, np.stack([x, -x], out=np.empty((2, 3), "f4"))

    check(join, noise(3), np.zeros(6), backend=quick_backend, exact=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.concatenate([x, x[:, :k]]),
        lambda x, k: np.concatenate([x, x[0]]),
        lambda x, k: np.concatenate([k, k]),
        lambda x, k: np.concatenate([x, x], 2),
        lambda x, k: np.concatenate([x, x], dtype=int),
        lambda x, k: np.concatenate([x[:1]], out=x),
        lambda x, k: np.stack([x, x[:k]]),
        lambda x, k: np.block([[x], x]),
        lambda x, k: np.block([(x, x)]),
        lambda x, k: np.split(x, 2),
        lambda x, k: np.array_split(x, 0),
        lambda x, k: np.dsplit(x, 1),
    ],
)
def test_errors(function):
    check_error(function, noise(3, 4), 2)
