"""NumPy as the oracle."""

import copy
import dataclasses

import numpy as np

import jitcore

# Relative to each value, then relative to the largest magnitude in its array.
TOLERANCES = {2: (2e-3, 1e-3), 4: (1e-5, 1e-6), 8: (1e-11, 1e-13)}


def noise(*shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(dtype)


def assert_same(got, want, exact=False, tolerances=TOLERANCES):
    """Types, structure, shapes and values agree: integers exactly, floats up to rounding."""
    assert type(got) is type(want), f"{type(got)}, expected {type(want)}"
    if dataclasses.is_dataclass(want):
        assert_same(vars(got), vars(want), exact, tolerances)
    elif isinstance(want, dict):
        assert list(got) == list(want)
        assert_same(list(got.values()), list(want.values()), exact, tolerances)
    elif isinstance(want, tuple | list):
        assert len(got) == len(want)
        for one, other in zip(got, want, strict=True):
            assert_same(one, other, exact, tolerances)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if exact or want.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, want)
        else:
            relative, absolute = tolerances[want.real.dtype.itemsize]
            scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            np.testing.assert_allclose(got, want, rtol=relative, atol=absolute * scale)
    elif not callable(want):
        assert got == want


def check(function, *arguments, backend="llvm", exact=False, tolerances=TOLERANCES, **keywords):
    """Compiles `function` strictly, and compares its result and its arguments afterwards with NumPy's."""
    expected_arguments = copy.deepcopy(arguments)
    with np.errstate(all="ignore"):
        expected = function(*expected_arguments, **keywords)
    jitted = jitcore.jit(function, backend=backend, strict=True)
    assert_same(jitted(*arguments, **keywords), expected, exact, tolerances)
    assert_same(arguments, expected_arguments, exact, tolerances)
    return jitted
