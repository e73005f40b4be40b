"""Dense solvers and factorisations, written with slices."""

import math

import numpy as np

from .catalogue import program


def positive_definite(rng, n):
    B = rng.standard_normal((n, n))
    return B @ B.T / n + np.eye(n)


def lu_arguments(large):
    rng = np.random.default_rng(101)
    n = 400 if large else 13
    A = rng.uniform(-1, 1, (n, n)) + n * np.eye(n)
    return A[rng.permutation(n)], rng.standard_normal(n)


@program(lu_arguments)
def lu_solve(A, b):
    """Solve A x = b with partial pivoting, leaving the LU factors in A."""
    n = len(b)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        if A[p, k] == 0:
            raise ValueError("matrix is singular")
        if p != k:
            A[[k, p]] = A[[p, k]]
            order[k], order[p] = order[p], order[k]
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])

    x = b[order]
    for i in range(1, n):
        x[i] -= A[i, :i] @ x[:i]
    for i in reversed(range(n)):
        x[i] = (x[i] - A[i, i + 1 :] @ x[i + 1 :]) / A[i, i]
    return x, order


def cholesky_arguments(large):
    return (positive_definite(np.random.default_rng(102), 260 if large else 11),)


@program(cholesky_arguments)
def cholesky(A):
    """Lower Cholesky factor, row by row, and the log-determinant of A."""
    n = A.shape[0]
    L = np.zeros_like(A)
    for i in range(n):
        for j in range(i):
            L[i, j] = (A[i, j] - np.dot(L[i, :j], L[j, :j])) / L[j, j]
        L[i, i] = math.sqrt(A[i, i] - np.sum(L[i, :i] ** 2))
    return L, 2 * np.log(np.diag(L)).sum()


def least_squares_arguments(large):
    rng = np.random.default_rng(103)
    m, n = (900, 200) if large else (19, 7)
    A = rng.standard_normal((m, n))
    return A, A @ rng.standard_normal(n) + 0.1 * rng.standard_normal(m)


def reflector(x):
    v = x.copy()
    v[0] += math.copysign(np.linalg.norm(x), x[0])
    return v / np.linalg.norm(v)


@program(least_squares_arguments)
def householder_least_squares(A, b):
    """Least-squares coefficients and residual norm by Householder QR."""
    R, y = A.copy(), b.copy()
    _, n = R.shape
    for k in range(n):
        v = reflector(R[k:, k])
        R[k:, k:] -= 2.0 * v[:, None] * (v @ R[k:, k:])
        y[k:] -= 2.0 * v * v.dot(y[k:])
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (y[i] - R[i, i + 1 :].dot(x[i + 1 :])) / R[i, i]
    return x, np.linalg.norm(y[n:])


def gram_schmidt_arguments(large):
    shape = (700, 150) if large else (23, 5)
    return (np.random.default_rng(104).standard_normal(shape, dtype=np.float32),)


@program(gram_schmidt_arguments)
def modified_gram_schmidt(A):
    """Thin QR factorisation; A is used as workspace."""
    columns = A.shape[1]
    Q = np.empty_like(A)
    R = np.zeros((columns, columns), dtype=A.dtype)
    for k in range(columns):
        R[k, k] = np.sqrt(A[:, k] @ A[:, k])
        Q[:, k] = A[:, k] / R[k, k]
        for j in range(k + 1, columns):
            R[k, j] = Q[:, k] @ A[:, j]
            A[:, j] -= R[k, j] * Q[:, k]
    return Q, R


def gauss_seidel_arguments(large):
    rng = np.random.default_rng(105)
    n = 700 if large else 17
    return positive_definite(rng, n), rng.standard_normal(n)


@program(gauss_seidel_arguments)
def gauss_seidel(A, b, x0=None, relaxation=1.1, tolerance=1e-8, max_sweeps=200):
    """Over-relaxed Gauss-Seidel sweeps until the solution stops moving."""
    x = np.zeros_like(b) if x0 is None else x0.copy()
    for sweep in range(1, max_sweeps + 1):
        previous = x.copy()
        for i in range(b.size):
            sigma = A[i, :i] @ x[:i] + A[i, i + 1 :] @ x[i + 1 :]
            x[i] += relaxation * ((b[i] - sigma) / A[i, i] - x[i])
        if np.max(np.abs(x - previous)) < tolerance:
            return {"x": x, "sweeps": sweep, "converged": True}
    return {"x": x, "sweeps": max_sweeps, "converged": False}


def tridiagonal_arguments(large):
    rng = np.random.default_rng(106)
    n = 40_000 if large else 37
    return rng.uniform(-1, 1, n - 1), rng.uniform(3, 4, n), rng.uniform(-1, 1, n - 1), rng.standard_normal(n)


@program(tridiagonal_arguments)
def thomas(lower, diagonal, upper, rhs):
    """Solve a tridiagonal system."""
    n = len(rhs)
    assert len(lower) == len(upper) == n - 1
    pivots, d = np.array(diagonal), np.array(rhs)
    for i in range(1, n):
        w = lower[i - 1] / pivots[i - 1]
        pivots[i] -= w * upper[i - 1]
        d[i] -= w * d[i - 1]
    x = np.empty(n)
    x[-1] = d[-1] / pivots[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (d[i] - upper[i] * x[i + 1]) / pivots[i]
    return x
