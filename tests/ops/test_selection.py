"""Elementwise functions that are not ufuncs, and SciPy's special functions."""

import numpy as np
import pytest

import jitcore
from jitcore.errors import UnsupportedError
from tests.support import check, noise

AWKWARD = np.array([0.0, -0.0, 0.5, -1.5, 2.5, 2.675, -1234.5678, 1e-9, np.inf, -np.inf, np.nan])


def waves(count, dtype="c16"):
    return (noise(count) + 1j * noise(count, seed=1)).astype(dtype)


def test_where_and_select(quick_backend):
    def run(x, n, y):
        chosen = (
            np.where(x > 0, x, 0),
            np.where(n, 1, y),
            np.where(x[:, None] < 0, n, -x),
            np.where(y > 0, y, 2),
        )
        return chosen, np.where(x > 0), np.select([x > 1, x > 0], [n, y], -1), np.select([x < 0], [x])

    check(run, noise(5, dtype="f4"), np.arange(5, dtype="i1"), 0.25, backend=quick_backend)


def test_clip(quick_backend):
    def run(x, n, z, limit):
        floats = (
            np.clip(x, -1, 1),
            x.clip(max=0.5),
            x.clip(0),
            np.clip(x, 2, 1),
            np.clip(1.0, x, None),
            x.clip(np.nan, 1),
        )
        ints = np.clip(n, -5, 300), n.clip(-limit, limit), np.clip(n, 1.5, 7), np.clip(limit, 0, 5)
        return floats, ints, np.clip(z, -1, 1j), np.clip(x, 0, 2, out=x)

    check(run, AWKWARD.astype("f4"), np.arange(0, 250, 30, dtype="u1"), waves(6), 1000, backend=quick_backend)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16", "i4"])
def test_round(dtype, quick_backend):
    def run(x, digits):
        return np.round(x), x.round(2), np.around(x, -1), x[3].round(1), np.round(x * 1.0, digits)

    x = np.arange(-40, 40, 5) if dtype == "i4" else np.append(AWKWARD[:8], waves(40).view("f8") * 30)
    check(run, x.astype(dtype), 1, backend=quick_backend, exact=True)


def test_special_values(quick_backend):
    def run(x, z, n):
        replaced = np.nan_to_num(x), np.nan_to_num(z, nan=2, posinf=3), np.nan_to_num(n), np.nan_to_num(x[-1])
        others = np.isposinf(x), np.isneginf(x), np.isposinf(n), np.fix(x), np.sinc(x), np.sinc(n)
        return replaced, others, np.nan_to_num(x, copy=False, neginf=-7)

    z = np.stack([AWKWARD, AWKWARD[::-1]], axis=1).view("c16")
    check(run, AWKWARD.astype("f4"), z, np.arange(3), backend=quick_backend)


def test_isclose(quick_backend):
    def run(x, n):
        pairs = (
            np.isclose(x[:, None], x),
            np.isclose(x, x * 1.001, 1e-2, equal_nan=True),
            np.isclose(n, n[::-1], atol=1),
        )
        return pairs, np.isclose(x, 0), np.allclose(x, x), np.allclose(n, n + 1e-9), np.isclose(x[2], 0.5)

    check(run, AWKWARD, np.arange(4, dtype="u1"), backend=quick_backend)


def test_parts_of_complex_numbers(quick_backend):
    def run(z, x):
        parts = z.real, z.imag, np.real(z[0]), z.conj(), z.real[::2] * 2, x.real, x.imag, x.conjugate()
        return parts, np.angle(z), np.angle(x, deg=True), np.iscomplex(z), np.isreal(z), np.iscomplex(x)

    check(run, np.append(waves(4, "c8"), np.float32(2)), noise(3), backend=quick_backend)


def test_parts_follow_writes_to_their_array(quick_backend):
    def run(z, steps):
        real, total = z.real[1:], 0.0
        for _ in range(steps):
            z *= 1 + 1j
            total += real.sum()
        return total, real + 1

    check(run, waves(5), 20, backend=quick_backend)


def test_a_part_is_written_through_slices_but_not_index_arrays():
    def run(z, key):
        z.imag[key] = 1

    check(run, waves(3), slice(1, None))
    with pytest.raises(UnsupportedError, match="imag"):
        jitcore.jit(run, strict=True)(waves(3), np.array([2, 0]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_functions(dtype, quick_backend):
    special = pytest.importorskip("scipy.special")
    functions = [
        getattr(special, name) for name in ("erf", "erfc", "expit", "logit", "gammaln", "gamma", "ndtr")
    ]

    def run(x):
        return [function(x) for function in functions], special.xlogy(x[:, None], x)

    x = np.concatenate([AWKWARD, noise(30), [1, -1, -2, 0.4999, 1e-30, 9, -9]]).astype(dtype)
    check(run, x, backend=quick_backend, tolerances={4: (1e-5, 0), 8: (1e-12, 0)})
