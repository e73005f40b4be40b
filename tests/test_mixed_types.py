"""Numbers whose type depends on the path taken compute as they do in Python."""

import math

import numpy as np
import pytest

import jitcore
from jitcore.errors import UnsupportedError
from tests import support
from tests.support import assert_same

# From the third length on, sizes are symbolic.
VALUES = ([100, 100], [1, -2, 3], [-1, -1, -1, -1], [], [127], [-3, 0, 0, 0, 0])


def agrees(function, dtype):
    jitted = jitcore.jit(function, backend="llvm", strict=True)
    for values in VALUES:
        x = np.array(values, dtype)
        with np.errstate(all="ignore"):
            assert_same(jitted(x), function(x), exact=True)


def test_a_python_float_is_not_rounded_to_float32():
    def function(x):
        s = 0.1 if x.sum() > 0 else x.sum()
        return s, s * 3, float(s), np.float64(2) * s, x * s, math.sqrt(abs(s)), s == 0.1, np.clip(x, s, 2)

    agrees(function, "f4")


def test_a_python_int_does_not_wrap_in_int8():
    def function(x):
        small, large = 100, len(x) * 100
        for value in x:
            if value < 0:
                small = large = value
        return small + small, small * x, large * 2, np.arange(1000)[large]

    agrees(function, "i1")


def test_the_first_iteration_computes_in_python():
    def function(x):
        y, out = 0.1, np.zeros(len(x))
        for i in range(len(x)):
            out[i] = y * 0.3
            y = 0.5 * y + x[i]
        return out, y

    agrees(function, "f4")


@pytest.mark.parametrize("dtype", ["i1", "f4", "f8"])
def test_accumulators(dtype):
    def function(x):
        total, positive, rest, least, large = 0, 0.0, 0, np.inf, 1e30
        for value in x:
            total += value
            least = min(least, value)
            if value > 0:
                positive += value
            if value < large:
                large = value
        for value in x[2:]:
            rest += value
        return total, positive, rest, least, large

    agrees(function, dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_min_and_max_return_one_of_their_arguments(dtype):
    def function(x):
        s = x.sum()
        return max(0, s), min(len(x), 2.5), max(s > 0, 0), min(max(s, -0.1), 0.1), x / max(abs(s), 1e-8)

    agrees(function, dtype)


def test_the_mean_of_nothing_divides_by_zero():
    @jitcore.jit(backend="llvm", strict=True)
    def mean_of_positive(x):
        total, count = 0.0, 0
        for value in x:
            if value > 0:
                total += value
                count += 1
        return total / count

    assert_same(mean_of_positive(np.array([1.0, -1, 2])), np.float64(1.5))
    with pytest.raises(ZeroDivisionError):
        mean_of_positive(-np.ones(3))


def test_an_int_that_met_infinity_is_still_an_index():
    def function(x):
        first = math.inf
        for i in range(len(x)):
            if x[i] > 0:
                first = min(first, i)
        return x[first] if first < math.inf else -1, sum(range(min(len(x), math.inf)))

    agrees(function, "i8")


def of_array(x):
    return x.astype("f4") * max(x.sum(), 1.0)


def asks_for_type(x):
    return isinstance(max(0, x.sum()), int)


def test_a_list_keeps_narrow_and_python_numbers_apart():
    agrees(lambda x: [max(value, 0.1) for value in x[x != 0]], "f4")


def changes_array_or_scalar(x):
    a = b = np.array(1.0)
    if x.sum() > 0:
        a = a + 1
    a += 1
    return a, b


@pytest.mark.parametrize("function", [of_array, asks_for_type, changes_array_or_scalar])
def test_what_has_no_single_type_is_refused(function):
    with pytest.raises(UnsupportedError, match="path"):
        jitcore.jit(function, backend="llvm", strict=True)(-np.ones(3))


def large_or_half(x):
    return 2**53 + 1 if x[0] > 0 else 0.5


def stored_whole(x):
    whole = np.zeros(1, "i8")
    whole[0] = large_or_half(x)
    return whole


@pytest.mark.parametrize(
    "function",
    [
        stored_whole,
        lambda x: (large_or_half(x) == 2**53, int(large_or_half(x)), max(large_or_half(x), 2**53)),
        lambda x: np.array([2**53 + 1 if value > 0 else 0.5 for value in np.tile(x, 40)], "i8"),
        lambda x: np.full(2, 1.5, np.asarray(1 if x[0] > 0 else 0.5).dtype),
    ],
)
def test_an_int_is_not_taken_for_the_float_that_it_is_on_another_path(function):
    support.agrees(function, (np.ones(1),), (-np.ones(1),), strict=False)
