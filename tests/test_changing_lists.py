"""Lists and deques that run-time loops change in ways other than appending once."""

import collections
import warnings

import numpy as np
import pytest

import jitcore
from jitcore.frontend import changing

from .support import agrees, assert_same, check, noise

Point = collections.namedtuple("Point", "row value")


def spaced(x):
    kept = []
    for i in range(len(x)):
        if x[i] > 0 and (not kept or i - kept[-1] >= 3):
            kept.append(i)
    return (
        kept,
        np.array(kept),
        len(kept),
        sum(kept),
        max(kept),
        7 in kept,
        kept[::-2],
        sorted(kept, reverse=True),
    )


def flood(x):
    free, stack = x.reshape(5, 10) > -1.2, [(2, 2)]
    while stack:
        r, c = stack.pop()
        if 0 <= r < 5 and 0 <= c < 10 and free[r, c]:
            free[r, c] = False
            stack += [(r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)]
    return free


def breadth_first(x):
    queue, order = collections.deque([0]), []
    while queue:
        order.append(Point(node := queue.popleft(), x[node]))
        for child in (2 * node + 1, 2 * node + 2):
            if child < len(x):
                queue.append(child) if x[child] > 0 else queue.appendleft(child)
    return order, np.array(order), queue


def recurrence(x):
    terms = [0, 1.5]
    for value in x.astype("f4"):
        terms.append(0.5 * terms[-1] - 0.25 * terms[-2] + value)
    return terms, np.array(terms), terms[0] + terms[1], terms[-1]


def table(x):
    best, parent = [0] * (len(x) + 1), list(range(len(x)))
    for i in range(len(x)):
        for j in range(i):
            if x[j] < x[i] and best[j] + 1 > best[i]:
                best[i], parent[i] = best[j] + 1, j
    return best, parent


def kept_sorted(x):
    items = []
    for value in x:
        at = 0
        while at < len(items) and items[at] < value:
            at += 1
        items.insert(at, value)
        if len(items) > 9:
            del items[4]
    middle = items.pop(2)
    items.reverse()
    last = [middle]
    return items + last, [a * k for k, a in enumerate(items)], list(items)


def nested_pairs(x):
    pairs = []
    for i in range(len(x)):
        for j in range(i):
            if abs(x[i] - x[j]) < 0.1:
                pairs.append((i, j))
    return pairs, np.array(pairs)


def states(x):
    history = [x[:3] * 1]
    for value in x:
        history.append(0.5 * history[-1] + value * history[0])
    return np.stack(history), history[-2].sum()


def two_loops(x):
    found = [value for value in x if value > 1]
    for value in x:
        if value < -1:
            found.append(-value)
    found.extend(x[:2])
    return found


PROGRAMS = [spaced, flood, breadth_first, recurrence, table, kept_sorted, nested_pairs, states, two_loops]


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_changing_list_is_pythons(function, quick_backend):
    check(function, noise(50), backend=quick_backend)


def test_lengths_may_keep_changing():
    agrees(nested_pairs, *[(noise(n),) for n in (40, 50, 60, 70)])


def test_reading_past_the_end_raises():
    def drain(x):
        stack = [1.0]
        for value in x:
            if value > 0:
                stack.append(value)
            else:
                stack.pop()
        return stack

    jitted = jitcore.jit(drain, strict=True)
    assert_same(jitted(np.ones(40)), drain(np.ones(40)))
    with pytest.raises(IndexError, match="pop from empty list"):
        jitted(-np.ones(40))


def grows_under_its_loop(x):
    queue = [x[0] * 0 + 40]
    for value in queue:
        if value > 0:
            queue.append(value - 1)
    return queue


def written_afterwards(x):
    rows, row = [], np.zeros(2)
    for value in x:
        row += value
        if not rows or rows[-1][0] > 0:
            rows.append(row)
    return np.array(rows)


def written_through_the_list(x):
    rows = [row := np.zeros(2)]
    for value in x:
        rows[-1][0] += value
        rows.append(np.ones(2))
    return row


def returns_a_view(x):
    rows = []
    for row in x.reshape(-1, 1):
        if not rows or row[0] > rows[-1][0]:
            rows.append(row)
    return rows[-1]


@pytest.mark.parametrize(
    "function", [grows_under_its_loop, written_afterwards, written_through_the_list, returns_a_view]
)
def test_what_arrays_cannot_stand_for_is_still_right(function):
    agrees(function, (noise(50),), strict=False)


def test_a_list_that_outgrows_its_room_runs_in_numpy(monkeypatch):
    def count(n):
        numbers = [0]
        while numbers[-1] < n:
            numbers.append(numbers[-1] + 1)
        return sum(numbers)

    monkeypatch.setattr(changing, "ROOM", 100)
    jitted = jitcore.jit(count)
    with warnings.catch_warnings(action="error"):
        assert jitted(90) == count(90)
    with pytest.warns(jitcore.FallbackWarning, match="longer than the room"):
        assert jitted(500) == count(500)
