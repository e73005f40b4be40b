import numpy as np
import pytest

from tests.ops.agreement import assert_raises_alike
from tests.ops.reduction_cases import DTYPES, agree, agree_at_any_size, operators_in, sample
from tests.support import noise


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(dtype, quick_backend):
    def products(a, b, v):
        return (
            (a @ b, a @ v, np.dot(v, v), np.vdot(a, b), np.vecdot(a, v), np.inner(a, a)),
            (np.outer(v, a), np.kron(a, v), a.trace(), np.einsum("ij,jk,k", a, b, v[:3])),
        )

    agree(
        products,
        sample(dtype, 3, 4),
        sample(dtype, 4, 3, seed=1),
        sample(dtype, 4, seed=2),
        backend=quick_backend,
    )


def test_ranks(quick_backend):
    def products(a, b, v):
        return (
            (a @ b, a[:1, None] @ b, v @ b, a @ v, a @ b[0], a[0] @ b, a[..., :0] @ b[:, :0], a[:, :0] @ b),
            (
                a.dot(b),
                np.dot(a, b[0]),
                np.dot(v, b),
                np.dot(a, v),
                np.dot(2, v),
                np.inner(a, v),
                np.inner(v, 2.0),
            ),
            np.vecdot(b, b[0], axis=-2),
        )

    agree(
        products,
        sample("f4", 2, 3, 4),
        sample("f4", 2, 4, 5),
        sample("i1", 4),
        backend=quick_backend,
        exact=True,
    )


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="needs NumPy 2.2")
def test_matrix_vector_ufuncs(quick_backend):
    def products(a, v):
        return np.matvec(a, v), np.matvec(a[0], v), np.vecmat(v[:, :3], a), np.vecmat(v[0, :3], a)

    agree(products, sample("c8", 2, 3, 4), sample("c8", 2, 4), backend=quick_backend, exact=True)


def test_tensordot(quick_backend):
    def products(a, b):
        return (
            (
                np.tensordot(a, b),
                np.tensordot(a, a, 3),
                np.tensordot(a[0], b[0], 0),
                np.tensordot(a, b[0], 1),
            ),
            (np.tensordot(a, b, ([2, 1], [1, 0])), np.tensordot(a[0], b[0], (-1, 0))),
            np.linalg.tensordot(a, b, axes=(1, 0)),
        )

    agree(products, noise(2, 3, 4), noise(3, 4, 5), backend=quick_backend)


def test_results_are_row_major(quick_backend):
    def products(a, b):
        return a.T @ b.T, np.dot(a.T, b.T), np.inner(a.T, b), np.tensordot(a.T, b.T, 0)

    a, b = noise(20, 30), noise(40, 20)
    assert all(result.flags.c_contiguous for result in agree(products, a, b, backend=quick_backend)(a, b))


def test_out(quick_backend):
    def stored(a, b, wide, stack):
        np.matmul(a, b, out=wide)
        np.matmul(a, b, stack)
        np.dot(b, b, out=b)
        a @= a
        return np.matmul(a, b, dtype="f8"), np.outer(a[0], b[0], out=stack[0])

    a, b = sample("f4", 3, 3), sample("f4", 3, 3, seed=1)
    agree(stored, a, b, np.zeros((3, 3)), np.zeros((2, 3, 3), "f4"), backend=quick_backend, exact=True)


def test_linalg(quick_backend):
    def products(a, v):
        return (
            [np.linalg.matrix_power(a, n) for n in (0, 1, 2, 3, 6)],
            (np.linalg.matrix_power(a, 1) is a, np.linalg.matmul(a, v), np.linalg.vecdot(a, v)),
            (
                np.linalg.trace(a, offset=1),
                np.trace(a, -1, 2, 1, "f4"),
                np.linalg.outer(v, v),
                np.linalg.cross(a, v),
            ),
        )

    agree(products, sample("i4", 2, 3, 3), sample("i4", 3), backend=quick_backend)


def test_outer_products(quick_backend):
    def products(a, b):
        return (
            (np.subtract.outer(a, b), np.less.outer(b[0], a), np.add.outer(2.0, b), np.add.outer(b, 2.0)),
            (np.divmod.outer(a[0], b[0]), np.multiply.outer(a[0], b[0], dtype="f4"), np.outer(2.0, b)),
            (np.kron(a, b), np.kron(b[0], a.T), np.kron(2.0, b)),
            (np.cross(a[0], a[1]), np.cross(a, b, axisb=0), np.cross(a.T, b, axis=0)),
        )

    agree(products, noise(2, 3), noise(3, 2, dtype="f4"), backend=quick_backend, exact=True)


def test_symbolic_sizes(quick_backend):
    def products(a, b):
        partial = 0.0
        for i in range(len(a)):
            partial += np.dot(a[i, :i], b[:i, i])
        return (
            a @ b,
            np.inner(a, a),
            np.vdot(a, b),
            np.kron(a[:2], b[0]),
            np.trace(a),
            np.outer(a[0], b[0]),
            partial,
        )

    agree_at_any_size(products, lambda n: [noise(n, n + 1), noise(n + 1, n, seed=1)], quick_backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ x,
        lambda x: x[:, :1] @ x,
        lambda x: x @ x[0, 0],
        lambda x: x[x > 0] @ x[x > 1],
        lambda x: np.dot(x, x),
        lambda x: np.dot(x[:, :3], x, out=x.astype("f4")),
        lambda x: np.matmul(x[:1, :3], x, out=x),
        lambda x: np.vdot(x, x[0]),
        lambda x: np.inner(x, x.T),
        lambda x: np.tensordot(x, x.T),
        lambda x: np.cross(x, x),
        lambda x: np.linalg.outer(x, x),
        lambda x: np.linalg.matrix_power(x, 2),
    ],
)
def test_errors(function):
    assert_raises_alike(function, noise(3, 4))


def test_matrix_products_stay_whole():
    def products(a, b):
        return a @ b, np.dot(a, b), np.inner(a, a), np.tensordot(a, b, 1), np.einsum("ij,jk->ki", a, b)

    assert operators_in(products, noise(3, 4), noise(4, 5)) == ["matrix_product"] * 5
