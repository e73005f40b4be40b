"""Seven programs that between them need every part of the compiler, with arguments at any size."""

import numpy as np

from .support import noise


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def dense(x, w, b):
    return np.maximum(x @ w + b, 0)


def jacobi(steps, A, B):
    for _ in range(steps):
        B[1:-1, 1:-1] = 0.2 * (A[1:-1, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:] + A[2:, 1:-1] + A[:-2, 1:-1])
        A[1:-1, 1:-1] = 0.2 * (B[1:-1, 1:-1] + B[1:-1, :-2] + B[1:-1, 2:] + B[2:, 1:-1] + B[:-2, 1:-1])


def cholesky(A):
    for i in range(A.shape[0]):
        for j in range(i):
            A[i, j] -= A[i, :j] @ A[j, :j]
            A[i, j] /= A[j, j]
        A[i, i] = np.sqrt(A[i, i] - A[i, :i] @ A[i, :i])


def csr_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1, values.dtype)
    for row in range(len(starts) - 1):
        entries = slice(starts[row], starts[row + 1])
        y[row] = values[entries] @ x[columns[entries]]
    return y


def newton_roots(x, tolerance):
    root, steps = x.copy(), 0
    while np.abs(root * root - x).max() > tolerance:
        root = 0.5 * (root + x / root)
        steps += 1
    return root, steps


def sparse_arguments(n, dtype):
    generator = np.random.default_rng(0)
    starts = np.concatenate([[0], np.cumsum(generator.integers(0, 40, n))]).astype("i4")
    columns = generator.integers(0, n, starts[-1]).astype("i4")
    return starts, columns, noise(starts[-1], dtype=dtype), noise(n, dtype=dtype, seed=1)


def positive_definite(n, dtype):
    factor = noise(n, n)
    return ((factor @ factor.T / n + 2 * np.eye(n)).astype(dtype),)


ARGUMENTS = {
    gelu: lambda n, dtype: (noise(n, n + 2, dtype=dtype),),
    softmax: lambda n, dtype: (noise(n, n + 2, dtype=dtype),),
    dense: lambda n, dtype: (
        noise(n, n + 2, dtype=dtype),
        noise(n + 2, n + 5, dtype=dtype, seed=1),
        noise(n + 5, dtype=dtype, seed=2),
    ),
    jacobi: lambda n, dtype: (5, noise(n, n + 2, dtype=dtype), noise(n, n + 2, dtype=dtype, seed=1)),
    cholesky: positive_definite,
    csr_product: lambda n, dtype: sparse_arguments(10 * n, dtype),
    newton_roots: lambda n, dtype: (np.abs(noise(n, n, dtype=dtype)) + 1, 1e-5),
}
