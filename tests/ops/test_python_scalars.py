"""Python's own arithmetic, builtins and `math`, with Python as the oracle for values, types and errors."""

import cmath
import itertools
import math
import operator

import numpy as np
import pytest

import jitcore
from jitcore.errors import UnsupportedError
from tests.support import assert_same, check, noise

INTS = [0, 1, -1, 2, 5, -7, 62, 64, 2**31, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.0,
    2.675,
    800.0,
    2.0**53,
    2.0**63,
    1e300,
    math.inf,
    -math.inf,
    math.nan,
]
COMPLEXES = [0j, 1 + 0j, -2 + 0j, 0.5 - 1.5j, 3j, -3 + 4j]
VALUES = {"?": [False, True], "i": INTS, "f": FLOATS, "c": COMPLEXES}


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (ArithmeticError, ValueError, TypeError) as error:
        return next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")


def agree(functions, kinds, backend, keep=lambda function, *values: True):
    """Compiles all of `functions` once, for unknown numbers, and tries them on all values."""

    def run(chosen, arrays):
        values = [array.item() for array in arrays]
        for number, function in enumerate(functions):
            if chosen == number:
                result = function(*values)
                if type(result) is not types[number]:
                    raise AssertionError(type(result))
                results[number][()] = result

    cases = list(itertools.product(*(VALUES[kind] for kind in kinds)))
    types = tuple(
        type(function(*(VALUES[kind][-1 if kind in "?c" else 4] for kind in kinds))) for function in functions
    )
    results = tuple(np.zeros((), kind) for kind in types)
    jitted, wrong = jitcore.jit(run, backend=backend, strict=True), []
    for (number, function), values in itertools.product(enumerate(functions), cases):
        if not keep(function, *values):
            continue
        want = outcome(function, *values)
        if type(want) is int and not -(2**63) <= want < 2**63:
            want = OverflowError
        got = (
            outcome(jitted, np.int64(number), [np.array(value) for value in values]) or results[number].item()
        )
        try:
            assert got is want if isinstance(want, type) else assert_same(got, want) is None
        except AssertionError:
            wrong.append((function, values, got, want))
    assert not wrong, "\n".join(map(str, wrong[:20]))


ORDER = (operator.lt, operator.le, operator.gt, operator.ge)
FIELD = (operator.add, operator.sub, operator.mul, operator.truediv, operator.eq, operator.ne)
REAL = (*FIELD, *ORDER, operator.floordiv, operator.mod)
BITWISE = (operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift)


def test_ints(quick_backend):
    def is_affordable(function, x, y):
        return {pow: 0 <= y <= 64, operator.lshift: y <= 64}.get(function, True)

    agree((*REAL, *BITWISE, pow, min, max, math.gcd), "ii", quick_backend, is_affordable)
    agree((*REAL, *BITWISE), "??", quick_backend)


def test_ints_with_constants(quick_backend):
    functions = (
        *(operator.neg, operator.pos, operator.invert, abs, float, bool, round, complex, math.isqrt),
        *(
            lambda n: n // 3,
            lambda n: n % 8,
            lambda n: n // -3,
            lambda n: n % -3,
            lambda n: n & 255,
            lambda n: n & 6,
        ),
        *(lambda n: n << 3, lambda n: n >> 2, lambda n: n**3, lambda n: n**-1, lambda n: n < 10**30),
        *(
            lambda n: (n + 5) * (n - 2) % 7,
            lambda n: n / 10**20,
            lambda n: 3 ** (n % 64),
            lambda n: math.factorial(n % 23 - 1),
        ),
    )
    agree(functions, "i", quick_backend, lambda function, n: function is not functions[20] or abs(n) < 2**31)


@pytest.mark.parametrize("kinds", ["ff", "if", "fi"])
def test_floats(kinds, quick_backend):
    def is_real(function, x, y):
        return function is not pow or not (-math.inf < x < 0 and y % 1 > 0)

    agree((*REAL, pow), kinds, quick_backend, is_real)


def test_complex_numbers(quick_backend):
    agree((*FIELD, pow), "cc", quick_backend)
    names = [
        "sqrt",
        "exp",
        "log",
        "log10",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "phase",
        "isnan",
        "isinf",
        "isfinite",
    ]
    others = abs, bool, operator.neg, lambda z: z.real, lambda z: z.imag, lambda z: z.conjugate()
    agree(
        (*(getattr(cmath, name) for name in names), *others, lambda z: cmath.rect(*cmath.polar(z))),
        "c",
        quick_backend,
    )


def test_math_of_one_float(quick_backend):
    names = [
        "sqrt",
        "fabs",
        "cbrt",
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "atanh",
        "degrees",
        "radians",
        "erf",
        "erfc",
        "gamma",
        "lgamma",
        "isnan",
        "isinf",
        "isfinite",
        "floor",
        "ceil",
        "trunc",
    ]
    others = int, bool, round, lambda x: round(x, 2), lambda x: x.is_integer(), lambda x: math.acosh(x + 1)
    parts = lambda x: math.modf(x)[0], lambda x: math.frexp(x)[1], lambda x: math.ldexp(x, 40)
    agree((*(getattr(math, name) for name in names), *others, *parts), "f", quick_backend)


def test_math_of_two_floats(quick_backend):
    names = ["pow", "fmod", "copysign", "nextafter", "hypot", "atan2", "log", "isclose"]
    agree((*(getattr(math, name) for name in names), min, max, complex), "ff", quick_backend)


def test_rounding_to_digits_is_exact(quick_backend):
    def run(x):
        for i in range(len(x)):
            x[i] = round(float(x[i]), 2)

    check(run, np.arange(-3000, 3000) * 0.005, backend=quick_backend, exact=True)


def test_results_of_a_type_that_was_not_compiled_raise(quick_backend):
    with pytest.raises(UnsupportedError, match="complex"):
        jitcore.jit(lambda x: float(x[0]) ** 0.5, backend=quick_backend, strict=True)(np.array([-4.0]))
    with pytest.raises(UnsupportedError, match="negative"):
        jitcore.jit(lambda n: 2 ** int(n[0]), backend=quick_backend, strict=True)(np.array([-4]))


@pytest.mark.parametrize(
    "function", [lambda x: x << 1, lambda x: x * 1j < 1, lambda x: math.sqrt(x * 1j), math.atan2]
)
def test_type_errors(function):
    with pytest.raises(TypeError):
        jitcore.jit(lambda x: function(x), strict=True)(1.5)


def test_ints_stay_usable_as_sizes(quick_backend):
    def run(x, n, k):
        return x[: n // 2], x[min(k, n) : max(n - 1, 0)], x[k * n % 5 :], x[: abs(k - n) << 1], divmod(n, k)

    jitted = check(run, noise(20), 7, 3, backend=quick_backend)
    assert_same(jitted(noise(20), 12, 5), run(noise(20), 12, 5))
    assert jitted.cache_info().traces == 1


def test_the_ends_of_the_range_of_ints(quick_backend):
    check(lambda n: ((n - 1) // 3, (n - 1) % 3), 2**63 - 1, backend=quick_backend)
    check(lambda x, n: int(max(x[0], n)), np.zeros(1, "u1"), 300, backend=quick_backend)


def test_builtins_over_arrays(quick_backend):
    def run(x, gappy, n, flags):
        extremes = min(x), max(x), min(gappy), max(gappy[1:]), max(n), max(x[0], x[1], x[2]), min([x[0], 2.5])
        sums = (
            sum(x),
            sum(n),
            sum(flags),
            sum(x.reshape(2, 3), 1),
            sum([x[0], 2]),
            sum(x[:0]),
            math.prod(n[:2]),
        )
        return extremes, sums, any(flags), all(flags), all([x[0] < 9, n[0]]), max(x[0], x[1], key=abs)

    arguments = noise(6), np.array([np.nan, 1, np.nan, 3]), np.array([100, 90, 5], "i1"), noise(5) > 0
    check(run, *arguments, backend=quick_backend)
    with pytest.raises(ValueError, match="empty"):
        jitcore.jit(lambda x: min(x[x > 5]), backend=quick_backend, strict=True)(noise(4))


def test_any_stops_at_the_first_hit(quick_backend):
    def run(x, n):
        return any(x[i] > 0 for i in (0, n)), all(x[i] < 0 for i in (0, n))

    check(run, np.ones(3), 99, backend=quick_backend)
    check(run, -np.ones(3), 2, backend=quick_backend)


def test_builtins_on_plain_values(quick_backend):
    def run(x):
        words = (
            max("ab", "c", key=len),
            min([], default=4),
            min((2, 1), (1, 5)),
            max({3: 1, 4: 0}),
            int("12", 8),
        )
        return x + 1, words, float("inf"), sum([1.5, 2], 1), pow(2, 5, 7), round(2.5), any(()), bool([])

    check(run, noise(2), backend=quick_backend)


def test_numpy_scalars(quick_backend):
    def run(x, n, y):
        made = (
            np.float32(y),
            np.int8(n),
            np.int32(y),
            np.uint8(x[0] * 0 + 3),
            np.float32(x),
            np.bool_(n),
            np.complex64(y),
        )
        return (
            made,
            int(x[1]),
            float(x[1]),
            x[:1].item(),
            round(x[1]),
            round(x[1], 1),
            1j * x[0],
            operator.index(n),
        )

    jitted = check(run, noise(3), 7, -2.7, backend=quick_backend)
    with pytest.raises(OverflowError):
        jitted(noise(3), 300, 1.0)
