"""Derivatives and batches of random programs of views, writes, masks, branches and loops."""

import numpy as np
import pytest

import jitcore
from tests.generated import Generator, function_from
from tests.transforms.checks import assert_close, check_batched, compiled, inner, plainly

# Inputs are multiples of GRID and programs are piecewise polynomials, so no rounding crosses an edge.
GRID, STEP = 2.0**-12, 2.0**-36
# A steeper difference is a jump on both sides.
STEEPEST = 2.0**20
SEEDS = [pytest.param(seed, marks=pytest.mark.exhaustive if seed > 1 else ()) for seed in range(60)]


def counts(places, weights, length):
    """With a length that is the same for every sample."""
    return np.bincount(places, weights, length)[np.arange(length)]


def generated(seed):
    generator = Generator(seed)
    generator.dtypes = dict.fromkeys(generator.dtypes, "f8")
    source = generator.source().replace("'f4'", "'f8'").replace("float32", "float64")
    program = function_from(source.replace("np.bincount", "counts"))
    program.__globals__["counts"] = counts
    *arrays, k = generator.arguments()

    def floats(*arrays):
        return [item for item in (*program(*arrays, k)[1:], *arrays) if item.dtype.kind == "f"]

    return floats, arrays


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives(seed):
    (function, arrays), random = generated(seed), np.random.default_rng(seed)
    arrays = [x + GRID * (2 * random.integers(2048, size=x.shape) + 1) for x in arrays]
    expected = plainly(function, arrays)
    directions, cotangents = (
        [random.integers(-3, 4, x.shape) * 1.0 for x in group] for group in (arrays, expected)
    )

    def both(arrays, directions, cotangents):
        return *jitcore.jvp(function, arrays, directions), jitcore.vjp(function, *arrays)[1](cotangents)

    values, tangents, gradients = compiled(both, "llvm")(arrays, directions, cotangents)
    assert_close(values, expected)
    assert inner(gradients, directions) == pytest.approx(inner(cotangents, tangents), rel=1e-9)
    moved = (
        plainly(function, [x + h * d for x, d in zip(arrays, directions, strict=True)]) for h in (STEP, -STEP)
    )
    for tangent, here, ahead, behind in zip(tangents, expected, *moved, strict=True):
        slope = (ahead - here) / STEP
        is_smooth = np.isclose(slope, (here - behind) / STEP, 1e-3, 1e-3) & (abs(slope) < STEEPEST)
        np.testing.assert_allclose(tangent[is_smooth], slope[is_smooth], rtol=0.01, atol=0.01)


@pytest.mark.parametrize("seed", SEEDS)
def test_vmap(seed):
    function, arrays = generated(seed)
    in_axes = [0 if seed >> number & 1 == 0 else None for number in range(4)] + [0]
    stacks = [
        x if axis is None else np.stack([x, (x + 3) % 7]) for x, axis in zip(arrays, in_axes, strict=True)
    ]
    check_batched(function, stacks, in_axes)
