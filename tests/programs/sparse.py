"""Compressed sparse rows, graphs and unstructured meshes."""

from typing import NamedTuple

import numpy as np

from .catalogue import program


class Matrix(NamedTuple):
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


def compress(dense):
    rows, columns = np.nonzero(dense)
    indptr = np.searchsorted(rows, np.arange(len(dense) + 1))
    return Matrix(dense[rows, columns], columns.astype(np.int32), indptr.astype(np.int32))


def random_rows(rng, rows, columns, longest):
    """A matrix with uneven rows, some of them empty; a row may repeat a column."""
    indptr = np.concatenate(([0], np.cumsum(rng.integers(0, longest + 1, rows)))).astype(np.int32)
    indices = rng.integers(0, columns, indptr[-1], dtype=np.int32)
    return Matrix(rng.standard_normal(indptr[-1]), indices, indptr)


def product_arguments(large):
    rng = np.random.default_rng(801)
    rows, columns, longest = (25_000, 20_000, 40) if large else (19, 13, 5)
    return *random_rows(rng, rows, columns, longest), rng.standard_normal(columns), rng.standard_normal(rows)


@program(product_arguments)
def csr_multiply_add(data, indices, indptr, x, y, alpha=1.5, beta=0.5):
    """y <- alpha A x + beta y."""
    y *= beta
    for row in range(indptr.size - 1):
        start, stop = indptr[row], indptr[row + 1]
        if start == stop:
            continue
        y[row] += alpha * np.dot(data[start:stop], x[indices[start:stop]])


def conjugate_gradient_arguments(large):
    rng = np.random.default_rng(802)
    n = 2600 if large else 29
    links = np.triu(rng.random((n, n)) < (0.1 if large else 0.2), 1) * rng.random((n, n))
    links += links.T
    return compress(np.diag(links.sum(axis=1) + 1) - links), rng.standard_normal(n)


def multiply(A, x):
    return np.add.reduceat(A.data * x[A.indices], A.indptr[:-1])


@program(conjugate_gradient_arguments)
def conjugate_gradient(A, b, tolerance=1e-12):
    """Solve a positive definite system, which has no empty row."""
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rho = r @ r
    target = tolerance * np.linalg.norm(b)
    iteration = 0
    while np.sqrt(rho) > target and iteration < 500:
        Ap = multiply(A, p)
        alpha = rho / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rho, rho_before = r @ r, rho
        p = r + (rho / rho_before) * p
        iteration += 1
    return x


def page_rank_arguments(large):
    n, longest = (50_000, 16) if large else (23, 4)
    graph = random_rows(np.random.default_rng(803), n, n, longest)
    return graph.indptr, graph.indices


@program(page_rank_arguments)
def page_rank(indptr, targets, damping=0.85, tolerance=1e-10):
    """Power iteration; return the ranks and the five leading pages."""
    n = len(indptr) - 1
    degree = np.diff(indptr)
    sources = np.repeat(np.arange(n), degree)
    rank = np.ones(n) / n
    change = np.inf
    while change > tolerance:
        share = rank / np.maximum(degree, 1)
        inflow = np.bincount(targets, weights=share[sources], minlength=n)
        updated = (1 - damping) / n + damping * (inflow + rank[degree == 0].sum() / n)
        change = np.abs(updated - rank).sum()
        rank = updated
    return rank, np.argsort(-rank)[:5]


def search_arguments(large):
    n, longest = (40_000, 12) if large else (31, 5)
    graph = random_rows(np.random.default_rng(804), n, n, longest)
    return graph.indptr, graph.indices, int(np.diff(graph.indptr).argmax())


@program(search_arguments)
def breadth_first_search(indptr, neighbours, root):
    """Depth and parent of every vertex, -1 where it cannot be reached."""
    n = indptr.shape[0] - 1
    depth = -np.ones(n, dtype=np.int32)
    parent = np.full_like(depth, -1)
    queue = np.empty(n, dtype=np.int32)
    queue[0], depth[root] = root, 0
    head, tail = 0, 1
    while head < tail:
        u = queue[head]
        head += 1
        for v in neighbours[indptr[u] : indptr[u + 1]]:
            if depth[v] < 0:
                depth[v] = depth[u] + 1
                parent[v] = u
                queue[tail] = v
                tail += 1
    return depth, parent


def mesh_arguments(large):
    rng = np.random.default_rng(805)
    nx, ny = (45, 37) if large else (5, 3)
    nodes = np.indices((nx, ny)).reshape(2, -1).T + rng.uniform(-0.2, 0.2, (nx * ny, 2))
    corner = np.arange(nx * ny).reshape(nx, ny)[:-1, :-1].reshape(-1, 1)
    triangles = np.vstack([corner + np.array([0, ny, 1]), corner + np.array([1, ny, ny + 1])])
    return nodes, rng.permutation(triangles), rng.uniform(1, 2, len(triangles))


@program(mesh_arguments)
def assemble_stiffness(nodes, triangles, conductivity):
    """Linear finite elements: stiffness triplets and the lumped mass."""
    values = np.zeros((len(triangles), 3, 3))
    mass = np.zeros(len(nodes))
    for e, element in enumerate(triangles):
        x, y = nodes[element].T
        b = np.array([y[1] - y[2], y[2] - y[0], y[0] - y[1]])
        c = np.array([x[2] - x[1], x[0] - x[2], x[1] - x[0]])
        area = 0.5 * abs(b[0] * c[1] - b[1] * c[0])
        values[e] = conductivity[e] * (np.outer(b, b) + np.outer(c, c)) / (4 * area)
        mass[element] += area / 3
    rows = np.repeat(triangles, 3, axis=1).ravel()
    columns = np.tile(triangles, (1, 3)).ravel()
    return (values.ravel(), (rows, columns)), mass
