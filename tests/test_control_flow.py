"""Loops and branches on run-time values mean what they do in Python, and stay regions."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import jitcore
from jitcore.ir import graph
from tests.support import assert_same, check, noise

CASES = []


def case(function):
    CASES.append(function)
    return function


@dataclass
class Best:
    value: float
    where: int


@case
def ranges_with_any_step(x, n):
    total = 0
    for i in range(n, 0, -2):
        for j in range(i, int(abs(x[0]) * 9), 3):
            total += i * j
    return total


@case
def enumerate_zip_and_reversed(x, n):
    out = np.zeros(len(x))
    for i, (a, b) in enumerate(zip(x, reversed(x[n:]), strict=False), 0):
        out[i] = a - b
    return out


@case
def iterator_is_used_up(x, n):
    pairs, count = enumerate(x), 0
    for _ in pairs:
        count += 1
    for _ in pairs:
        count += 100
    return count


@case
def grids(x, n):
    out = np.zeros((n, 5))
    for i, j in itertools.product(range(n), range(1, 5)):
        out[i, j] = x[i] * j
    for (i, j), value in np.ndenumerate(out):
        out[i, j] = value + i
    return out


@case
def break_continue_and_else(x, n):
    total = 0.0
    for value in x[: n * 5]:
        if value < 0:
            continue
        if value > 1.9:
            break
        total += value
    else:
        total = -total
    return float(total)


@case
def collatz(x, n):
    steps, n = 0, n + 20
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@case
def search_returns_none(x, n):
    for i in range(n * 5):
        if x[i] > 1.5:
            return i
    return None


@case
def results_of_different_types(x, n):
    if n == 0:
        return "empty"
    for value in x[:n]:
        if value < -1.85:
            return None
        if value > 1.85:
            return x * 2, "high"
    return 0


@case
def logic(x, n):
    return bool((-1 < x[0] < x[1] <= 2 or not n > 2) and n in (1, 4, 7)), n or 5, x[0] if n else x[1]


@case
def swapped_buffers_with_break(x, n):
    new = x.copy()
    for step in range(9):
        new[1:-1] = 0.5 * (x[2:] + x[:-2])
        x, new = new, x
        if step >= n:
            break
    return x, new


@case
def three_buffers_in_while(x, n):
    y, z = x * 2, x * 3
    while n > 0:
        z[:] = x + y
        x, y, z = y, z, x
        n -= 1
    return x + z


@case
def write_after_rebinding_in_branch(x, n):
    if n > 2:
        x = x * 2
    x[0] = 7
    return x


@case
def write_before_rebinding_in_loop(x, n):
    for _ in range(n):
        x[0] += 1
        x = x * 0.5
    x[1] = 3
    return x


@case
def shrinking_array(x, n):
    while len(x) > n + 2:
        x = x[x > x.min()]
    return x


@case
def containers_are_merged(x, n):
    best, state = Best(x[0], 0), {"sum": x[0] * 0, "pair": [x * 0, 1]}
    for i in range(n * 5):
        if x[i] > best.value:
            best = Best(x[i], i)
        state = {"sum": state["sum"] + x[i], "pair": [state["pair"][0] + x, i]}
    return best, state


@case
def lists_are_collected(x, n):
    rows, high = [x], []
    for i in range(n):
        x = x * 0.5
        rows.append(x)
        if x[i] > 0:
            high.append(i)
    return np.stack(rows, axis=1), np.concatenate(rows), rows[-1], high, len(high), sum(high)


@case
def while_loop_appends(x, n):
    sums, states = [0.5], []
    while abs(x).max() > 0.5**n:
        x = x * 0.99
        sums.append(x.sum())
        if x[0] != 0:
            states.append(x)
    return np.array(sums), states


@case
def buffers_swapped_inside_a_tuple(x, n):
    pair = x, x.copy()
    for _ in range(n):
        pair[1][1:] = pair[0][:-1] + 1
        pair = pair[1], pair[0]
    return pair[0] + 0


@case
def comprehensions(x, n):
    high = [(i + 1) * value for i, value in enumerate(x) if value > 0]
    return np.array(high), max(high), sum(i * i for i in range(n))


@pytest.mark.parametrize("function", CASES)
def test_matches_python(function, quick_backend):
    jitted = jitcore.jit(function, backend=quick_backend, strict=True)
    for seed, n in enumerate([3, 0, 1, 2, 4, 7, 6, 5]):
        x, expected_x = noise(40, seed=seed), noise(40, seed=seed)
        assert_same(jitted(x, n), function(expected_x, n))
        assert_same(x, expected_x)
    assert jitted.cache_info().compiles == 1


def test_long_loop_that_appends_is_not_unrolled():
    def trajectory(x):
        states = []
        for _ in range(5000):
            x = np.sin(x)
            states.append(x)
        return np.array(states)

    traced = check(trajectory, noise(3)).trace(noise(3))
    assert len(list(graph.all_nodes(traced.nodes))) < 50


def test_loop_is_unrolled_when_its_result_is_needed_while_tracing():
    def pick(x):
        k, steps = 0, []
        for i in range(3):
            k += i
            steps.append(x + i)
        steps.append(x)
        return (np.sin, np.cos, np.exp, np.tanh)[k](x), steps

    check(pick, noise(3))


def appends_what_it_keeps_writing(x):
    seen = []
    for _ in range(40):
        x += 1
        seen.append(x)
    return np.array(seen)


def writes_what_it_appended_last_time(x):
    seen, y = [], x.copy()
    for _ in range(40):
        y[0] = 9
        y = y + 1
        seen.append(y)
    return np.array(seen)


def while_writes_what_it_appended(x):
    seen = []
    while x[0] < 90:
        x = x + 1
        seen.append(x)
    x[0] = 0
    return np.array(seen)


def remembers_what_it_keeps_writing(x):
    best = x * 0
    for _ in range(40):
        x += 1
        if x[0] < 5:
            best = x
    return best + 0


def changes_a_merged_list(x):
    first, second = [1], [2]
    chosen = first if x[0] > 0 else second
    chosen.append(3)
    return first, second


@pytest.mark.filterwarnings("ignore::jitcore.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [
        appends_what_it_keeps_writing,
        writes_what_it_appended_last_time,
        while_writes_what_it_appended,
        remembers_what_it_keeps_writing,
        changes_a_merged_list,
    ],
)
def test_aliases_are_never_mistaken_for_copies(function):
    assert_same(jitcore.jit(function)(noise(3)), function(noise(3)))
