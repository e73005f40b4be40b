"""Finite differences as the oracle for derivatives, and a Python loop for `vmap`."""

import copy

import numpy as np

import jitcore
from tests.support import assert_same

STEP = 1e-6


def leaves(item):
    return [leaf for member in item for leaf in leaves(member)] if isinstance(item, tuple | list) else [item]


def is_inexact(item):
    return np.asarray(item).dtype.kind in "fc"


def random_like(items, seed):
    generator = np.random.default_rng(seed)

    def one(item):
        parts = generator.uniform(-1, 1, (2, *np.shape(item)))
        return np.asarray(parts[0] + 1j * parts[1] if np.iscomplexobj(item) else parts[0])

    return [*map(one, items)]


def inner(left, right):
    return sum(np.sum(np.real(np.conj(a) * b)) for a, b in zip(left, right, strict=True))


def plainly(function, arguments):
    with np.errstate(all="ignore"):
        return leaves(function(*copy.deepcopy(arguments)))


def differences(function, arguments, directions):
    def at(step):
        return plainly(
            function, [np.asarray(x + step * d) for x, d in zip(arguments, directions, strict=True)]
        )

    return [(a - b) / (2 * STEP) for a, b in zip(at(STEP), at(-STEP), strict=True) if is_inexact(a)]


def assert_close(got, expected):
    for a, b in zip(got, expected, strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=2e-5, atol=2e-6, equal_nan=False)


def compiled(function, backend):
    return jitcore.jit(function, backend=backend, strict=True)


def check_derivatives(function, *calls, backend="llvm", second=False):
    """Both modes on each of `calls`; with `second`, both again on the gradient."""

    def flat(*arguments):
        return [leaf for leaf in leaves(function(*arguments)) if np.result_type(leaf).kind in "fc"]

    def pulled(arguments, cotangents):
        return jitcore.vjp(flat, *arguments)[1](cotangents)

    def first_order(arguments, directions, cotangents):
        return *jitcore.jvp(flat, arguments, directions), pulled(arguments, cotangents)

    def second_order(arguments, directions, cotangents):
        def gradient(*moved):
            return pulled(moved, cotangents)

        return jitcore.jvp(gradient, arguments, directions)[1], jitcore.vjp(gradient, *arguments)[1](
            directions
        )

    first_order, second_order = compiled(first_order, backend), compiled(second_order, backend)
    for arguments in map(list, calls):
        before, expected = copy.deepcopy(arguments), plainly(flat, arguments)
        directions, cotangents = random_like(arguments, 1), random_like(expected, 2)
        values, tangents, gradients = first_order(arguments, directions, cotangents)
        assert_same(arguments, before, True)
        assert_close(values, expected)
        assert_close(tangents, slopes := differences(flat, arguments, directions))
        assert [np.shape(item) for item in gradients] == [np.shape(item) for item in arguments]
        assert_close([inner(gradients, directions)], [inner(cotangents, slopes)])
        if second:
            rest = directions, cotangents
            curvature = differences(
                lambda *moved, rest=rest: first_order([*moved], *rest)[2], arguments, directions
            )
            for product in second_order(arguments, *rest):
                assert_close(product, curvature)


def check_batched(function, stacks, in_axes=0, backend="llvm"):
    axes = [in_axes] * len(stacks) if isinstance(in_axes, int) else in_axes
    pairs = [*zip(stacks, axes, strict=True)]
    count = next(stack.shape[axis] for stack, axis in pairs if axis is not None)
    samples = [
        [stack if axis is None else stack.take(k, axis) for stack, axis in pairs] for k in range(count)
    ]
    expected = [
        np.stack(column) for column in zip(*(plainly(function, item) for item in samples), strict=True)
    ]
    for got, want in zip(
        leaves(compiled(jitcore.vmap(function, in_axes), backend)(*stacks)), expected, strict=True
    ):
        assert_same(got, want, False)


def stacked(arguments):
    """Three samples near `arguments`."""
    return [
        np.stack([x, x * 0.97, x * 1.02] if is_inexact(x) else [x] * 3) for x in map(np.asarray, arguments)
    ]


def check_batched_gradient(function, arguments, backend="llvm"):
    def loss(*items):
        return sum(np.sum(np.real(x * x)) for x in leaves(function(*items)) if np.result_type(x).kind in "fc")

    gradient = compiled(jitcore.grad(loss, tuple(range(len(arguments)))), backend)
    check_batched(gradient, stacked(arguments), backend=backend)
