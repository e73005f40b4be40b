"""What generated programs have found, each shrunk to its cause."""

import numpy as np

from .support import check


def digits(*shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).integers(0, 7, shape).astype(dtype)


def test_maximum_of_masked_bytes_between_kernels():
    def program(c, w, v):
        c[2] = (c[4] & 7).max(keepdims=True)
        return w[:, None, None] + (v[:, None] + v)

    check(program, digits(10, 10, dtype="u1"), digits(10, dtype="u1"), digits(59, dtype="u1"))


def test_scratch_of_a_size_that_comes_from_data(backend):
    def program(x, scale):
        n = int(x[0]) * scale
        return np.cumsum(np.ones((n, n)) * x[1], axis=0)

    check(program, np.array([2.0, 3.0]), 40, backend=backend)
