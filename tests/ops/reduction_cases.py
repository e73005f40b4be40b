"""Operands and checks that the tests of reductions, scans and products share."""

import warnings

import numpy as np

import jitcore
from tests.support import assert_same, check

DTYPES = ["?", "i1", "u1", "i4", "u8", "f2", "f4", "f8", "c8", "c16"]


def sample(dtype, *shape, seed=0):
    """Small multiples of a power of two, with many ties. Sums of a few of their products are exact."""
    generator, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind in "biu":
        return generator.integers(-100 if kind == "i" else 0, 2 if kind == "b" else 100, shape).astype(dtype)
    real, imaginary = generator.integers(-4, 5, (2, *shape)) / 2
    return np.array(real + 1j * imaginary if kind == "c" else real, dtype)


def with_nan(array):
    """A matrix with NaN here and there, and nothing else in its second row."""
    array = array.copy()
    array[0, 2] = array[0, 4] = array[1] = array[2, 0] = np.nan
    return array


def agree(function, *arguments, **options):
    """Like `check`, without NumPy's warnings about empty slices and discarded imaginary parts."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return check(function, *arguments, **options)


def agree_at_any_size(function, make_arguments, backend, sizes=(4, 6, 7, 5, 70)):
    """Calls with so many sizes that they become symbolic."""
    jitted = jitcore.jit(function, backend=backend, strict=True)
    for size in sizes:
        assert_same(jitted(*make_arguments(size)), function(*make_arguments(size)))
    assert jitted.cache_info().traces < len(sizes)


def operators_in(function, *arguments):
    """The names of the operators that a saved model would show."""
    nodes = jitcore.jit(function, strict=True).trace(*arguments).nodes
    return [node.operator.name for node in nodes if hasattr(node, "operator")]
