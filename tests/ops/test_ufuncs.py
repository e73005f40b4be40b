"""Every ufunc, in every loop that NumPy has for it, on all pairs of ordinary and awkward values."""

import itertools

import numpy as np
import pytest

import jitcore
from tests.support import check, noise

UFUNCS = sorted(
    {item for item in vars(np).values() if isinstance(item, np.ufunc) and not item.signature} - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
# Functions that round more than once. All others agree with NumPy to the bit.
ROUNDED = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "logaddexp2", "cbrt", "hypot"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "power", "float_power"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
}
COMPLEX_ROUNDED = ROUNDED | {"multiply", "square", "divide", "reciprocal", "absolute", "sign", "sqrt"}
# Which of two zeros these return depends on the processor.
ANY_ZERO = {"maximum", "minimum", "fmax", "fmin"}
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]
exhaustive = pytest.mark.exhaustive


def samples(code):
    dtype = np.dtype(code)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [
            0,
            1,
            2,
            3,
            7,
            8,
            12,
            31,
            32,
            63,
            64,
            100,
            -1,
            -2,
            -7,
            -12,
            -100,
            1030,
            -1074,
            -149,
            2**33 + 5,
        ]
        values += [limits.min, limits.min + 1, limits.max, limits.max - 1]
        return np.array([value for value in values if limits.min <= value <= limits.max], dtype)
    limits = np.finfo(dtype)
    if dtype.kind == "f":
        extremes = [
            limits.max,
            -limits.max,
            limits.tiny,
            limits.smallest_subnormal,
            -3 * limits.smallest_subnormal,
        ]
        return np.array(
            [*SPECIAL, *extremes, 0.1, -0.3, 0.5, 1.5, 2, 2.5, -2.5, -3, 7, 10.25, -77.7, 360], dtype
        )
    parts = [0.0, -0.0, 1.0, -1.0, 0.3, -0.7, 2.0, -3.0, 11.5]
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def operands(ufunc, codes):
    columns = [samples(code) for code in codes]
    if ufunc is np.power and columns[1].dtype.kind == "i":
        columns[1] = columns[1][columns[1] >= 0]
    if codes[0] in "FD" and ufunc.__name__ not in COMPLEX_ROUNDED:
        special = [complex(*pair) for pair in itertools.product([1.0, np.inf, np.nan], repeat=2)]
        columns = [np.append(column, np.array(special, column.dtype)) for column in columns]
    return [grid.ravel() for grid in np.meshgrid(*columns)]


def assert_agrees(name, got, want, given):
    """NaN for NaN, and otherwise equal, or within 4 ULP beyond NumPy's own error (by norm if complex)."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    if want.dtype.kind == "c":
        # A part that rightly overflowed leaves the other to be compared.
        got, want = got.copy(), want.copy()
        for ours, theirs in (got.real, want.real), (got.imag, want.imag):
            overflowed = np.isinf(theirs) & (ours == theirs)
            ours[overflowed] = theirs[overflowed] = 0
    good = got == want
    if want.dtype.kind in "fc":
        if name in (COMPLEX_ROUNDED if given[0].dtype.kind == "c" else ROUNDED):
            limits = np.finfo(want.dtype)
            # A complex power magnifies the rounding of the logarithm, and logaddexp cancels.
            allowance = 100 if name.endswith("power") and want.dtype.kind == "c" else 6
            floor = (
                limits.eps
                if name.startswith("logadd") or want.dtype.kind == "c"
                else limits.smallest_subnormal
            )
            good |= np.isfinite(want) & (
                abs(got - want) <= allowance * np.maximum(limits.eps * abs(want), floor)
            )
        if want.dtype.kind == "f" and name not in ANY_ZERO:
            good &= np.signbit(got) == np.signbit(want)
        same = [
            (a == b) | (np.isnan(a) & np.isnan(b)) for a, b in ((got.real, want.real), (got.imag, want.imag))
        ]
        good |= np.isnan(want) & same[0] & same[1]
    wrong = np.flatnonzero(~good)[:6]
    assert good.all(), f"{name}{[item[wrong] for item in given]} gave {got[wrong]}, not {want[wrong]}"


def compare(cases, backend):
    """Runs many `(ufunc, operands)` in one compiled function."""
    functions, arguments = zip(*cases, strict=True)

    def run(arguments):
        return [function(*given) for function, given in zip(functions, arguments, strict=True)]

    results, failures = jitcore.jit(run, backend=backend, strict=True)(arguments), []
    with np.errstate(all="ignore"):
        for (function, given), got, want in zip(cases, results, run(arguments), strict=True):
            for pair in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
                try:
                    assert_agrees(function.__name__, *pair, given)
                except AssertionError as error:
                    failures.append(str(error).partition("\nassert")[0])
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("code", [*"?bBilLefdFD", *(pytest.param(code, marks=exhaustive) for code in "hHI")])
def test_every_loop(code, quick_backend):
    loops = {(ufunc, types.partition("->")[0]) for ufunc in UFUNCS for types in ufunc.types}
    chosen = [(ufunc, codes.replace("q", "l").replace("Q", "L")) for ufunc, codes in loops]
    chosen = sorted({item for item in chosen if item[1][0] == code and not {*item[1]} & {*"mM"}}, key=str)
    shared = {}
    cases = [
        (
            ufunc,
            shared.setdefault(
                (codes, ufunc is np.power, ufunc.__name__ in COMPLEX_ROUNDED), operands(ufunc, codes)
            ),
        )
        for ufunc, codes in chosen
    ]
    compare(cases, quick_backend)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_functions_at_the_ends_of_the_range(dtype, quick_backend):
    limits = np.finfo(dtype)
    parts = [*SPECIAL, 0.5, limits.max, -limits.max / 3, limits.tiny, np.log(limits.max) + 0.25]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    compare([(ufunc, [z]) for ufunc in (np.absolute, np.sqrt, np.log, np.exp)], quick_backend)


def test_constant_exponents(quick_backend):
    def powers(x):
        return [x**y for y in (0, 1, 2, 3, 8, -1, -2, -4, 0.5, -0.5, 1.5, -1.5, 2.5, -3.5, 7.5, 0.3, np.inf)]

    for x in samples("f"), samples("d"):
        with np.errstate(all="ignore"):
            for got, want in zip(
                jitcore.jit(powers, backend=quick_backend, strict=True)(x), powers(x), strict=True
            ):
                assert_agrees("power", got, want, [x])
        check(lambda x, y: (x**y, x[5] ** y, x[5] ** 0.5), x, 0.5, backend=quick_backend)
    z = noise(9) + 1j * noise(9, seed=1)
    check(lambda z: (z**2, z**-1, z**0.5, z**3, z**-5, z**0, z**1.5, 2**z), z, backend=quick_backend)
    check(
        lambda n, b: (n**0, n**2, n**41, 2 ** abs(n // 2), b**2, b**3),
        samples("l"),
        samples("?"),
        backend=quick_backend,
    )


def test_constant_divisors_and_shifts(quick_backend):
    def divide(n):
        return [(n // d, n % d) for d in (0, 1, 2, 7, 64)], n << 3, n >> 70, n << 64

    check(lambda *arrays: [divide(n) for n in arrays], *map(samples, "bLl"), backend=quick_backend)
    check(lambda n: (divmod(n, -1), divmod(n, -8), divmod(100, n)), samples("i"), backend=quick_backend)


def test_negative_integer_exponents_raise(quick_backend):
    power = check(lambda x, y: x**y, np.arange(3), np.arange(3), backend=quick_backend)
    with pytest.raises(ValueError, match="negative integer powers"):
        power(np.arange(3), np.arange(3) - 1)
    check(lambda x: x**-1, np.arange(0), backend=quick_backend)
    check(
        lambda x, y: np.power(x, y, out=x, where=y >= 0),
        np.arange(3),
        np.arange(3) - 1,
        backend=quick_backend,
    )


def test_python_ints_compare_with_any_integers(quick_backend):
    def run(small, unsigned, n):
        return small < 300, small == -1, unsigned > -1, unsigned < 2**64, unsigned >= n, n != small

    check(run, samples("B"), samples("L"), -5, backend=quick_backend)
    with pytest.raises(OverflowError):
        jitcore.jit(lambda x, n: x + n, backend=quick_backend, strict=True)(samples("B"), 300)


def test_operands_are_promoted(quick_backend):
    def run(n, x):
        return np.sqrt(n), n / n, np.arctan2(n, 2), np.ldexp(x, 3), np.add(n, 1, dtype="f4"), x - [1, 2, 3]

    check(run, np.arange(1, 4, dtype="i1"), noise(3, dtype="f4"), backend=quick_backend)
