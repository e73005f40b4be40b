import numpy as np
import pytest

import jitcore
from tests.ops.tables import check_error, check_table, growing
from tests.support import check, noise

LAYOUTS = {
    "row-major": noise(2, 3, 4),
    "column-major": np.asfortranarray(noise(2, 3, 4)),
    "permuted": noise(3, 2, 4).transpose(1, 0, 2),
    "strided": noise(2, 3, 8)[..., ::2],
    "gaps": noise(2, 5, 4)[:, :3],
    "reversed": noise(2, 3, 4)[::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reshaping_gives_views_and_copies_where_numpy_does(layout, quick_backend):
    def table(x):
        return [
            x.reshape(6, 4),
            x.reshape((2, -1)),
            np.reshape(x, -1),
            x.reshape(2, 3, 2, 2),
            x.reshape(1, 24, 1),
            x.reshape(4, 6, order="F"),
            x.reshape(6, 4, order="A"),
            np.reshape(x, (2, 12), copy=True),
            x.ravel(),
            x.ravel("F"),
            np.ravel(x, "K"),
            x.ravel("A"),
            x.flatten(),
            x.flatten("F"),
            x.flatten("K"),
            x[0, 0].reshape(2, 2, order="F"),
            x[:0].reshape(0, 7),
            x[0, 0, :1].reshape(()),
        ]

    check_table(table, [LAYOUTS[layout]], backend=quick_backend)


def test_axes(quick_backend):
    def table(x, s):
        return [
            x.T,
            x.mT,
            x.transpose(),
            x.transpose(1, 0, 2),
            x.transpose((2, 0, -2)),
            np.permute_dims(x, (0, 2, 1)),
            x.swapaxes(0, -1),
            np.moveaxis(x, 0, -1),
            np.moveaxis(x, [0, 1], [2, 0]),
            np.rollaxis(x, 2),
            np.rollaxis(x, 0, 3),
            np.rollaxis(x, 0, -1),
            np.expand_dims(x, (0, -1)),
            x[:1, :, :1].squeeze(),
            np.squeeze(x[:1, :1], 1),
            np.matrix_transpose(x),
            np.atleast_1d(s),
            np.atleast_2d(x[0, 0], s),
            np.atleast_3d(x[0], x[0, 0], s, x),
            np.broadcast_to(x[0, 0], (2, 4)),
            np.broadcast_to(s, ()),
            np.broadcast_arrays(x[:, :1], x[0], s),
            np.broadcast_shapes(x.shape, (5, 1, 1, 1)),
            s.T,
            s.reshape(()),
            s.reshape(1),
            np.squeeze(s),
            np.ravel(s),
            np.transpose(2.0 * float(s)),
        ]

    check_table(table, [noise(2, 3, 4), np.float32(2)], backend=quick_backend)


def test_symbolic_sizes(quick_backend):
    def table(x, k):
        n = x.shape[0]
        return [
            x.reshape(-1, 3),
            x.reshape(n, 2, 3),
            x.T.reshape(-1),
            x.reshape(k, 2),
            x.reshape(3, -1, order="F"),
            x.ravel(),
            x[:, ::2].flatten(),
            x[:, :2].ravel(),
            np.broadcast_to(x[:, :1], (2, n, n)),
            x[:, :1].squeeze(1),
        ]

    jitted = check_table(
        table, *growing(lambda n: [noise(n, 6), -1 if n % 2 else 3 * n]), backend=quick_backend
    )
    assert jitted.cache_info().traces < 5


def test_writes_go_through_views_and_not_through_copies(quick_backend):
    def write(x):
        x.reshape(-1)[5] = 1
        x.T.ravel()[7] = 2
        x.T.ravel("K")[8] = 3
        x.flatten()[9] = 4
        np.moveaxis(x, 0, 1)[1] += 5
        np.expand_dims(x, 0).squeeze(0)[2, 3] = 6

    check(write, noise(3, 4), backend=quick_backend, exact=True)


def test_a_write_is_not_compiled_if_run_time_sizes_decide_between_view_and_copy():
    def write(x, width):
        x[:, : width[0]].ravel()[0] = 7

    jitted = jitcore.jit(write, backend="llvm")
    with pytest.warns(jitcore.FallbackWarning):
        jitted(part := np.zeros((2, 3)), np.array([2]))
        jitted(whole := np.zeros((2, 3)), np.array([3]))
    assert (part[0, 0], whole[0, 0]) == (0, 7)


def test_copies_of_uncertain_layout_are_compiled_in_loops_that_write_the_original(quick_backend):
    def sweep(x):
        for i in range(x.shape[0]):
            for j in range(1, x.shape[1]):
                x[i, j] = x[:2, :j].ravel()[-1] + 1

    check(sweep, noise(40, 40), backend=quick_backend, exact=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x.reshape(5, -1),
        lambda x, k: x.reshape(-1, -1),
        lambda x, k: x.reshape(k, 4),
        lambda x, k: x.reshape(-k, -k),
        lambda x, k: x[:0].reshape(0, -1),
        lambda x, k: x.T.reshape(12, copy=False),
        lambda x, k: x.reshape(12, order="K"),
        lambda x, k: x.transpose(0, 0),
        lambda x, k: x.transpose(0),
        lambda x, k: x.swapaxes(0, 2),
        lambda x, k: x[0].mT,
        lambda x, k: np.moveaxis(x, [0, 1], 0),
        lambda x, k: x[:k].squeeze(0),
        lambda x, k: np.expand_dims(x, 3),
        lambda x, k: np.broadcast_to(x, (k, 4)),
        lambda x, k: np.broadcast_to(x[:1], 4),
        lambda x, k: np.broadcast_to(x, (3, 4))[0].fill(0),
    ],
)
def test_errors(function):
    check_error(function, noise(3, 4), 2)
