"""What a branch or loop chooses keeps the type, layout and memory that it has in Python."""

import dataclasses
import random

import numpy as np
import pytest

import jitcore
from tests.support import agrees, noise

# The sign is an array, so that tracing cannot ask for its value.
SIGNS = [(noise(3, 4), np.array(1.0)), (noise(3, 4), np.array(-1.0))]


def row_or_column(a, c):
    return a[1, :3] if c > 0 else a[:, 2]


def best_row(a, c):
    best = a[0]
    for row in a:
        if c * row.sum() > c * best.sum():
            best = row
    return best, best[::-2]


def part_of_choice(a, c):
    return (a if c > 0 else a + 1)[1:, ::2]


def part_of_result(a, c):
    b = a + 1
    return b, (b[0] if c > 0 else b[2])


def early_views(a, c):
    if c > 0:
        b = a * 2
        return b, b[1:]
    return a, a[:2]


def best_and_last(a, c):
    best = a
    for _ in range(3):
        a = a + c
        if a.sum() > best.sum() or (c < 0 and a.sum() > best.sum() - 13 > -30):
            best = a
    return best, a


def reinterpreted(a, c):
    z = a.view("c16")
    return a.view("i8"), z, a.view("u8")[1]


def parts(a, c):
    z = a * 1j + c
    return z, z.real, z.imag[1:, 0]


def flattened(a, c):
    return (a[:2] if c > 0 else a[::2]).ravel()


def trajectory(a, c):
    states = [a]
    for _ in range(40):
        states.append(a * c)
    return states


@pytest.mark.parametrize(
    "function",
    [
        row_or_column,
        best_row,
        part_of_choice,
        part_of_result,
        early_views,
        best_and_last,
        reinterpreted,
        parts,
        flattened,
        trajectory,
    ],
)
def test_results_share_memory_as_in_numpy(function):
    agrees(function, *SIGNS)


def write_through_ravel(a, c):
    b = a + 1 if c > 0 else np.asfortranarray(a) + 1
    b.ravel()[0] = 9
    return b


def write_through_derived(a, c):
    b = (a + 1 if c > 0 else np.asfortranarray(a) + 1) * 2
    b.reshape(-1)[0] = 9
    return b


def write_through_gaps(a, c):
    b = (a + 1)[:, :2] if c > 0 else a[:, :2] + 1
    b.ravel()[0] = 9
    return b


def memory_order(a, c):
    return (a if c > 0 else np.asfortranarray(a)).ravel("K") + 1


def overlapping_parts(a, c):
    if c > 0:
        b = a + 1
        return b[1:], b[:2]
    return a[1:] + 1, a[1:] + 2


def appended_views(a, c):
    return [row for row in a if row[0] * c > 0]


@pytest.mark.parametrize(
    "function",
    [
        write_through_ravel,
        write_through_derived,
        write_through_gaps,
        memory_order,
        overlapping_parts,
        appended_views,
    ],
)
def test_what_depends_on_a_chosen_layout_falls_back(function):
    assert len(agrees(function, *SIGNS, strict=False)) == 1


def test_reading_does_not_depend_on_a_chosen_layout():
    agrees(lambda a, c: (a if c > 0 else np.asfortranarray(a)).reshape(2, 6) + 1, *SIGNS)


def test_a_chosen_array_may_be_read_only():
    def function(a, c):
        b = a + 1 if c > 0 else np.broadcast_to(a[0] + 1, a.shape)
        b[0] = 0
        return b

    with pytest.raises(ValueError, match="read-only"):
        jitcore.jit(function)(*SIGNS[1])


@dataclasses.dataclass
class Point:
    x: float


@pytest.mark.parametrize("make", [Point, lambda x: [x], lambda x: {"x": x}])
def test_a_chosen_container_is_the_callers_own(make):
    pick = jitcore.jit(lambda one, other, c: one if c > 0 else other, strict=True)
    one, other = make(1.0), make(2.0)
    assert pick(one, other, 1.0) is one and pick(one, other, -1.0) is other


def doubled_in_loop(x):
    s = 0
    for value in x:
        s = -(s * 2 + 1)
        if value > 0:
            s = s + value
    return s


def averaged_in_loop(x):
    s, flag = 0.0, False
    for value in x:
        s = s / 2 - 1
        flag = s < -1.2
        if value > 0:
            s = value
    return s, flag + flag


def running_totals(x):
    s, totals = 0, [True]
    for value in x:
        totals.append(s)
        if value > 0:
            s += value
    return totals, totals[-1], totals[1:]


def halvings(x):
    s, steps = 2**60 + 1, []
    while s > 1 and len(x) > 0:
        steps.append(s)
        s = s // 2**20 if x[0] < 0 else s / x[0] ** 40
    return steps


@pytest.mark.parametrize("function", [doubled_in_loop, averaged_in_loop, running_totals, halvings])
def test_numbers_keep_their_types(function):
    agrees(function, (-np.ones(3),), (np.array([2.0, -1, 3]),), (np.array([-1.0, 1, -1]),))


def test_text_shows_the_true_type(capsys):
    def function(x):
        s = max(1, x[0])
        print(s, f"{s!r}", [s])

    for first in (0.0, 2.0):
        agrees(function, (np.array([first]),), strict=False)
        ours, theirs = capsys.readouterr().out.splitlines()
        assert ours == theirs


def array_of_totals(x):
    x[0] -= 1
    s = t = 0
    for value in x:
        if value > 0:
            s, t = s + value, t - value
    return np.array([s, t])


def array_of_positions(x):
    x[0] -= 1
    return np.array([i for i in range(len(x)) if x[i] > 0])


def scaled(x):
    return x.astype("f4") * max(x.sum(), 1.0)


@pytest.mark.parametrize("function", [array_of_totals, array_of_positions, scaled])
def test_a_rare_dtype_is_left_to_numpy(function):
    usual, rare = (np.full(40, 2.0),), (-np.ones(40),)
    agrees(function, usual)
    assert len(agrees(function, usual, rare, rare, usual, strict=False)) == 1
    with pytest.raises(jitcore.UnsupportedError):
        agrees(function, rare)


def test_a_power_that_changes_type_is_left_to_numpy():
    assert len(agrees(lambda x, y: x**y, (2.0, 0.5), (-2.0, 0.5), strict=False)) == 1


def test_seterr_is_obeyed():
    jitted = jitcore.jit(lambda x: 1 / x)
    jitted(np.zeros(2))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jitted(np.zeros(2))


def test_ints_divide_with_one_rounding(quick_backend):
    divide, draw = jitcore.jit(lambda a, b: a / b, backend=quick_backend, strict=True), random.Random(0)
    pairs = [(-(2**63), 3), (1, -(2**63)), (2**63 - 1, 2**63 - 2), (0, -(2**60)), (2**53 + 1, 1)]
    for _ in range(1000):
        a, b = (draw.getrandbits(draw.choice([40, 54, 63])) | 1 << 32 for _ in range(2))
        pairs.append((a * draw.choice([1, -1]), b))
    assert [repr(divide(a, b)) for a, b in pairs] == [repr(a / b) for a, b in pairs]


def best_row(x):
    best, lowest, first = None, None, None
    for row in x.reshape(-1, 2):
        if row[0] > 0 and (lowest is None or row.sum() < lowest):
            best, lowest = (row * 2, row.argmax()), row.sum()
        if not first and row[1] > 1:
            first = row[1]

    def spread():
        return lowest - first

    if best is None:
        return -1
    return best, spread()


def test_a_variable_may_stay_none_until_a_hit():
    agrees(best_row, (noise(100),), (-np.ones(100),))


def test_using_a_variable_that_stayed_none_is_left_to_python():
    def search(x):
        found = None
        for value in x:
            if value > 0:
                found = value
        return found

    (warning,) = agrees(search, (noise(50),), (-np.ones(50),), strict=False)
    assert "still None" in warning
