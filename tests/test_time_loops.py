"""Time loops over grids that are large enough to be tiled, with histories and with tests at their edges."""

import numpy as np
import pytest

import jitcore
from tests.support import assert_same, noise


def recorded(u, steps):
    history = np.zeros((steps, *u.shape), u.dtype)
    for step in range(steps):
        history[step] = u
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    return history


def within_the_history(u, steps):
    history = np.repeat(u[None], steps + 1, 0)
    for step in range(steps):
        history[step + 1, 1:-2] = (history[step, :-3] + history[step, 3:]) / 2
    return history


def padded(u, steps):
    for _ in range(steps):
        flux = np.pad(u[1:-1, 1:-1] / 4, 2)
        u[:] = u / 8 + flux[:-2, 1:-1] + flux[2:, 1:-1] + flux[1:-1, :-2] + flux[1:-1, 2:]
    return u


@pytest.mark.parametrize("function", [recorded, within_the_history, padded])
def test_tiles_give_numpys_bits(function):
    jitted = jitcore.jit(function, backend="llvm", env={"cpu_threads": 3}, strict=True)
    u = noise(301, 277, dtype="f4")
    for steps in (47, 2, 1, 0):
        assert_same(jitted(u.copy(), steps), function(u.copy(), steps), exact=True)
