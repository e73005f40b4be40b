"""Derivatives and batches of code with views, writes, branches and loops."""

import numpy as np
import pytest

import jitcore
from tests.support import noise
from tests.transforms.checks import check_batched, check_batched_gradient, check_derivatives, stacked

INDICES = np.array([3, 0, 3, 1, 0])


def views(a, x):
    flat = a.reshape(-1)
    return (
        a[::-2, 1:3] * a.T[1, 2],
        flat[3:17:4] ** 2,
        np.diagonal(a) * x[:4],
        a.T.reshape(2, -1),
        np.roll(x, 2) * x,
    )


def windows(a, x):
    view = np.lib.stride_tricks.sliding_window_view(a, (2, 3))
    return (view[::2] ** 2).sum((2, 3)), np.repeat(x, 3) ** 2, np.tile(x, 2), np.pad(a, 2, "edge") ** 2


def products(a, x):
    return np.tanh(x @ a) @ a.T, (a @ a.T) @ a, np.einsum("ij,kj,i->k", a, a, x)


def writes(a, x):
    a[1:] = np.sin(a[:-1])
    a[2] *= x[:4]
    a[::2, 1] += a[0, 0] * x[:3]
    return a


def gathers_and_scatters(a, x):
    b = a * 2
    b[INDICES] = a * a
    np.add.at(x, INDICES, a[INDICES, 1] ** 2)
    np.multiply.at(x, INDICES, a[:, 0])
    np.maximum.at(x, INDICES, a[:, 2])
    return b, x


def masks(a, x):
    a[a < 0] = x[0]
    return (a[a > 1] ** 2).sum() * x


def combiners(a, x):
    return a.prod(0), a.max(1) * x, np.cumprod(a, 1), np.cumsum(a * a, 0), np.logaddexp.reduce(a, (0, 1))


def branches(a, x):
    if x[0] > 0:
        a[1] = np.exp(a[0] * x[1])
        y = a.sum(1) * x
    else:
        y = np.sin(x)
    if x[1] > 0:
        y = y * y
    return y, a


def time_steps(a, x):
    for _ in range(40):
        a[1:-1] += 0.02 * x[0] * (a[2:] - 2 * a[1:-1] + a[:-2]) - 0.01 * a[1:-1] ** 3
    return a


def swapped_buffers(a, x):
    b = np.zeros_like(a)
    for _ in range(35):
        b[:] = np.sin(a) + 0.1 * x[:, None]
        a, b = b, a
    return a


def triangular(a, x):
    for i in range(1, len(x)):
        x[i] = np.tanh(x[:i] @ a[:i, 0] + x[i])
        for j in range(i):
            a[i, 1] += np.sin(a[j, 1] * x[j])
    return a, x


def branch_in_loop(a, x):
    total = 0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] > 0:
                a[i, j] *= x[i] * a[i - 1, j]
            else:
                total += a[i, j] ** 2
    return total, a


def until_converged(a, x):
    root = np.abs(x) + 1
    while np.abs(root * root - x * x - 1).max() > 1e-13:
        root = (root + (x * x + 1) / root) / 2
    return root * a[0, 0]


def while_in_for(a, x):
    for i in range(len(x)):
        while abs(x[i]) < 5:
            x[i] *= 1.5 + a[i, 0] ** 2
            if x[i] > 4:
                break
    return x


def growing(a, x):
    while len(x) < 9:
        x = np.concatenate([np.sin(x), x[:1] * a[0, 0]])
    return (x * x).sum()


def index_from_data(a, x):
    k = np.argmax(x)
    a[k] = a[k - 1] * x[k]
    return a, (x[: k + 1] ** 2).sum()


def complex_numbers(a, x):
    z = a[:, 0] + 1j * x
    return (
        np.abs(np.exp(z) / (z + 3)),
        np.tanh(x + 0j) * z.conj(),
        (z[:, None] * z) @ z,
        np.cumsum(z),
        z.prod(),
    )


PROGRAMS = [views, windows, products, writes, gathers_and_scatters, masks, combiners, branches, time_steps]
PROGRAMS += [swapped_buffers, triangular, branch_in_loop, until_converged, while_in_for, growing]
PROGRAMS += [index_from_data, complex_numbers]


def arguments(size=5, seed=0):
    return [noise(size, 4, seed=seed), noise(size, seed=seed + 1)]


def sampled(*chosen):
    return [pytest.param(item, marks=() if item in chosen else pytest.mark.exhaustive) for item in PROGRAMS]


@pytest.mark.parametrize("program", PROGRAMS)
def test_first_derivatives(program, quick_backend):
    check_derivatives(program, arguments(), arguments(seed=2), backend=quick_backend)


@pytest.mark.parametrize("program", sampled(products, triangular, until_converged))
def test_second_derivatives(program):
    check_derivatives(program, arguments(), second=True)


@pytest.mark.parametrize(
    "program",
    [item for item in sampled(time_steps, products) if item.values[0] not in (writes, gathers_and_scatters)],
)
def test_symbolic_sizes(program):
    """But for the two programs that only fit one size."""
    check_derivatives(program, *(arguments(size) for size in (5, 6, 7, 8)))


@pytest.mark.parametrize("in_axes", [(0, 0), pytest.param((None, 1), marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("program", PROGRAMS)
def test_vmap(program, in_axes):
    a, x = noise(3, 5, 4), noise(3, 5, seed=1)
    check_batched(program, [a, x] if in_axes == (0, 0) else [a[0], x.T], in_axes)


@pytest.mark.parametrize("program", sampled(products, branch_in_loop))
def test_vmap_of_grad(program):
    check_batched_gradient(program, arguments())


@pytest.mark.parametrize("program", sampled(combiners, index_from_data))
def test_grad_of_vmap(program):
    batched = jitcore.vmap(program)
    check_derivatives(lambda a, x: batched(a, x), stacked(arguments()))
