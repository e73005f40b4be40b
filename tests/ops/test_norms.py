import numpy as np
import pytest

import jitcore
from tests.ops.agreement import assert_raises_alike
from tests.ops.reduction_cases import agree, agree_at_any_size, sample
from tests.support import noise


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f4", "c8", "c16"])
def test_orders(dtype, quick_backend):
    def norms(x):
        return (
            [np.linalg.norm(x, order, -1) for order in (None, 0, 1, 3, -0.5, np.inf, -np.inf)],
            [np.linalg.norm(x, order, (2, 0)) for order in ("fro", 1, -1, np.inf, -np.inf)],
        )

    agree(norms, sample(dtype, 2, 3, 4), backend=quick_backend)


def test_axes(quick_backend):
    def norms(x):
        return (
            (
                np.linalg.norm(x),
                np.linalg.norm(x, keepdims=True),
                np.linalg.norm(x[0], 1),
                np.linalg.norm(x[0, 0, 0]),
            ),
            (np.linalg.vector_norm(x, ord=1), np.linalg.vector_norm(x, axis=(2, 0), keepdims=True, ord=3)),
            (
                np.linalg.matrix_norm(x),
                np.linalg.matrix_norm(x, ord=np.inf, keepdims=True),
                np.linalg.norm(x[:0]),
            ),
        )

    agree(norms, noise(2, 3, 4), backend=quick_backend)


def test_symbolic_sizes(quick_backend):
    def norms(x):
        return np.linalg.norm(x, axis=1), np.linalg.norm(x, 1), np.linalg.norm(x[x > 0], np.inf)

    agree_at_any_size(norms, lambda n: [noise(n, n + 1)], quick_backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.linalg.norm(x, 3),
        lambda x: np.linalg.norm(x[0], "fro"),
        lambda x: np.linalg.norm(x[None], 1),
        lambda x: np.linalg.norm(x, axis=(0, 0)),
    ],
)
def test_errors(function):
    assert_raises_alike(function, noise(3, 4))


def test_singular_values_come_from_a_library_call():
    jitted, x = jitcore.jit(lambda x: np.linalg.norm(x, 2), strict=True), noise(3, 4)
    assert jitted(x) == np.linalg.norm(x, 2)
    assert jitted.explain(x).library_calls
