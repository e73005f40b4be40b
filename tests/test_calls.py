"""What can be called, passed and returned."""

import copy
import dataclasses
import functools
import linecache
from typing import NamedTuple

import numba
import numpy as np
import pytest

import jitcore
from tests.support import assert_same, check, noise


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    gain: float = 2.0
    bias: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(4))

    @property
    def scaled(self):
        return self.weight * self.gain

    def call(self, x):
        return x * self.scaled + self.bias


class Clipped(Layer):
    def call(self, x):
        return np.maximum(super().call(x), 0)


class Pair(NamedTuple):
    low: np.ndarray
    high: np.ndarray


def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return 2 * function(*arguments, **keywords)

    return wrapper


@doubled
def power(x, exponent=2, *, shift=0.5):
    return x + shift if exponent == 0 else x * power(x, exponent - 1)


def halves(x):
    yield x[:2]
    yield x[2:]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (power(x), power(x, exponent=0, shift=3), functools.partial(power, exponent=1)(x)),
        lambda x: (Clipped(x).call(x), dataclasses.replace(Layer(x), gain=3.0), copy.copy(x)),
        lambda x: {"pair": Pair(*halves(x)), "list": [part * 2 for part in halves(x)], "none": None},
        lambda x: x[np.s_[1:]] + np.r_[x[0], 1, 2] + np.mgrid[0:3] + np.finfo(x.dtype).eps,
        lambda x: x.__array_namespace__().tanh(x) + np.fromfunction(lambda i: i * x, (4,)),
        lambda x: (type(x) is np.ndarray, isinstance(x[0], float), hasattr(x[0], "__len__"), x.__class__),
        lambda x: (callable(Layer(x)), getattr(Layer(x), "absent", 3), list(map(float, x))),
    ],
)
def test_python_constructs(function):
    check(function, noise(4))


def test_structured_arguments_and_none_at_all():
    x = noise(4)
    check(
        lambda layer, table: layer.call(table["x"][0]) + table["x"][1].high, Layer(x), {"x": [x, Pair(x, -x)]}
    )
    check(lambda: np.arange(5) ** 2)


def test_function_without_source():
    namespace = {"np": np}
    exec("def f(x, y=None):\n    return np.exp(x) if y is None and type(x) == np.ndarray else x", namespace)
    check(namespace["f"], noise(4))


def test_function_from_a_notebook_cell(monkeypatch):
    text, namespace = "def f(x):\n    if x[0] > 0:\n        return -x\n    return x * 2\n", {}
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(True), "<cell 1>"))
    exec(compile(text, "<cell 1>", "exec"), namespace)
    check(namespace["f"], noise(4))


def test_results_alias_as_in_numpy():
    def views(x):
        y = x * 2
        y.shape = (2, 2)
        return x[::-2], y, y.T, y, np.broadcast_to(x, (2, 4))

    x = noise(4)
    part, y, transposed, again, wide = check(views, x)(x)
    assert np.shares_memory(part, x) and np.shares_memory(y, transposed) and again is y
    assert not wide.flags.writeable


def test_identity_of_arguments():
    jitted, x = jitcore.jit(lambda a, b: a is b, strict=True), noise(3)
    assert [jitted(x, x), jitted(x, x.copy()), jitted(x, x)] == [True, False, True]


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_linear_algebra_and_transforms_are_not_fallbacks(dtype, backend):
    def solve(a, b):
        values = np.linalg.eigh(a @ a.T).eigenvalues
        fit = np.linalg.lstsq(a[:, :2], b)
        return np.linalg.solve(a, b), np.linalg.slogdet(a), values, fit, np.fft.irfft(np.fft.rfft(b), n=5)

    a, b = noise(5, 5, dtype=dtype) + 5 * np.eye(5, dtype=dtype), noise(5, dtype=dtype)
    explanation = check(solve, a, b, backend=backend).explain(a, b)
    assert len(explanation.library_calls) == 6 and not explanation.fallbacks


def test_scipy_library_calls():
    scipy = pytest.importorskip("scipy")

    def solve(a):
        return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), a[0]), scipy.fft.dct(a)

    check(solve, noise(4, 4))


@numba.njit
def accumulate(x, out):
    total = 0
    for i in numba.prange(len(x)):
        out[i] = x[i]
        total += x[i] + x[i]
    return total


@numba.vectorize
def gap(a, b):
    return a - b if a > b else b - a


@pytest.mark.parametrize("dtype", ["f8", "u1"])
def test_numba_functions_keep_their_own_types(dtype):
    x = np.array([200, 3, 180], dtype)
    check(lambda x, out: (accumulate(x, out), gap(x, x[::-1]) + 1), x, np.zeros_like(x))


def test_calling_a_numba_function_chooses_its_backend():
    def function(x, out):
        return accumulate(x * 2, out) + 1

    assert check(function, noise(3), np.zeros(3), backend=None).explain(noise(3), noise(3)).backend == "numba"


def test_numba_functions_give_their_own_answers():
    offset = 1

    @numba.njit
    def mix(x, seed):
        for value in x:
            seed = seed * 6364136223846793005 + offset + int(value)
        return seed, max(0, x[0]), 1 / x[1]

    mix(noise(3), 1)
    offset = 2
    jitted = check(lambda x, seed: mix(x, seed), -np.ones(3), 1)
    with pytest.raises(ZeroDivisionError):
        jitted(np.zeros(3), 1)


def test_changing_sizes_and_numbers_stop_compiling():
    def spectrum(x, gain, shift):
        return abs(np.fft.rfft(x)) * gain + shift

    jitted = jitcore.jit(spectrum, strict=True)
    for n in range(2, 52):
        assert_same(jitted(noise(n), n / 7, n), spectrum(noise(n), n / 7, n))
    assert jitted.cache_info().compiles <= 3


def test_only_the_number_that_tracing_needs_is_pinned():
    jitted, x = jitcore.jit(lambda x, k, gain: {0: np.sin, 1: np.cos}[k](x) * gain, strict=True), noise(3)
    for k, gain in [(0, 1.0), (0, 2.0), (1, 3.0), (0, 4.0)]:
        assert_same(jitted(x, k, gain), (np.cos if k else np.sin)(x) * gain)
    assert jitted.cache_info().compiles == 2
