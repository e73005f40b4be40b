import numpy as np
import pytest

import jitcore
from tests.ops.tables import check_error, check_table
from tests.support import check, noise


@pytest.mark.parametrize(
    "x", [noise(3, 4), noise(4, 3).T, noise(3, 8)[:, ::2], noise(2, 3, 4).transpose(1, 0, 2)]
)
def test_copies_and_their_order(x, quick_backend):
    def table(x):
        return [
            np.array(x),
            np.array(x, order="C"),
            np.array(x, order="A"),
            np.array(x, "f4", order="A"),
            np.array(x, copy=None, ndmin=4),
            np.asarray(x),
            np.asarray(x, order="F"),
            np.asarray(x, order="A"),
            np.asanyarray(x, int),
            np.asarray(x, copy=True),
            np.ascontiguousarray(x),
            np.asfortranarray(x),
            np.copy(x),
            x.copy(),
            x.copy("F"),
            x.copy("K"),
            x.astype(float),
            x.astype(float, copy=False),
            x.astype(complex),
            x.astype(float, "A", copy=False),
            x.astype(bool, order="F"),
            np.astype(x, "f2"),
            np.array(np.broadcast_to(x[0], x.shape)),
            np.from_dlpack(x),
        ]

    check_table(table, [x], backend=quick_backend)


def test_sequences_and_scalars(quick_backend):
    def table(x, s, n):
        return [
            np.array([s, s]),
            np.array([s, 1.0]),
            np.array([[s, -s], [0, 1]]),
            np.array([n, True]),
            np.array((x, [1, 2, 3], x * 2)),
            np.array([x, x], order="F"),
            np.array([s, 2.7], int),
            np.array([x]),
            np.array([s * k for k in (1, 2, 3, 4, 5, 6, 7)]),
            np.array([range(3), x]),
            np.array([x[:0], []]),
            np.array(s),
            np.asarray(n),
            np.array(n, "u1", ndmin=2),
            np.ascontiguousarray(s),
            s.astype(int),
            s.copy(),
            np.copy(s),
            np.array(s).astype("f8"),
            x - [1, 2, 3],
            x * (s, n, 1j),
        ]

    check_table(table, [noise(3, dtype="f4"), np.float32(1.5), 3], backend=quick_backend)


def test_writes(quick_backend):
    def write(x, y, k):
        np.array(x)[0] = 1
        np.asarray(x)[1] = 2
        x.astype(float)[2] = 3
        np.copyto(x[:, 0], k)
        np.copyto(y, x[:1], casting="unsafe", where=x[2] > 0)
        x[:, 3].fill(k + 0.5)
        y[:1].fill(2.5)

    check(write, noise(3, 4), np.arange(4), 7, backend=quick_backend, exact=True)


def test_views_of_another_type(quick_backend):
    def views(x, z):
        return [
            x.view(),
            x.view(np.int64),
            x.T.view("u8"),
            (x > 0).view(np.uint8),
            x.astype("f2").view("i2"),
            x[0, 0].view("i8"),
            z.view("f4"),
            x.view(complex),
            (x.view("i8") >> 1).view(float),
        ]

    check(
        views,
        noise(3, 4),
        (noise(2, 3) + 1j * noise(2, 3, seed=1)).astype("c8"),
        backend=quick_backend,
        exact=True,
    )


def test_a_write_through_a_view_of_another_type_reaches_the_array():
    def clear_signs(x):
        x.view(np.int64)[:] &= 2**63 - 1

    with pytest.warns(jitcore.FallbackWarning):
        jitcore.jit(clear_signs, backend="llvm")(x := np.array([-1.0, 2.0]))
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: np.array([x, n]),
        lambda x, n: np.array([x, x[:n]]),
        lambda x, n: np.array([n * 100], np.int8),
        lambda x, n: np.array([n * np.nan], int),
        lambda x, n: np.asarray(x, int, copy=False),
        lambda x, n: np.asarray([n], copy=False),
        lambda x, n: x.astype(int, casting="same_kind"),
        lambda x, n: x.copy("Z"),
        lambda x, n: np.copyto(x.astype(int), 1.5),
        lambda x, n: np.copyto(x, x[:n]),
        lambda x, n: np.copyto(x, 1, where=x),
        lambda x, n: x.fill(x),
        lambda x, n: x.view(complex),
    ],
)
def test_errors(function):
    check_error(function, noise(3), 2)
