import numpy as np
import pytest

from jitcore.ir import graph
from jitcore.transforms.decompose import decompose
from jitcore.transforms.simplify import simplify
from tests.ops.agreement import assert_raises_alike, check_each
from tests.support import check, noise

ALL = slice(None)
ROWS, COLUMN = np.array([2, -1, 2, 0], "i1"), np.array([[1], [3]], "u2")


def keys(rows, column, line, plane):
    return [
        rows,
        [1, -1, 1],
        [],
        (ALL, rows),
        (..., column),
        (rows, column),
        (rows, ALL, column),
        (ALL, rows, ..., column),
        (1, ALL, rows),
        (ALL, 1, rows),
        (None, slice(None, None, -2), rows, None, column),
        ([0, 1], [[2], [3]], -1),
        ([], [9]),
        line,
        plane,
        (plane, slice(1, 4)),
        (..., plane[0], ALL),
        (line, 2),
        (1, ALL, [True, False, True, False, True]),
        (line, column),
        (plane, [1]),
        True,
        (1, False),
        (ALL, line[0]),
    ]


def subscript_arguments():
    return noise(3, 4, 5), ROWS, COLUMN, np.array([True, False, True]), noise(3, 4) > 0


def test_reading(quick_backend):
    check(lambda x, *rest: [x[key] for key in keys(*rest)], *subscript_arguments(), backend=quick_backend)


@pytest.mark.parametrize("form", ["scalar", "distinct", "in place"])
def test_writing(form, quick_backend):
    def function(x, *rest):
        results = []
        for key in keys(*rest):
            y = x.copy()
            if form == "in place":
                y[key] += 10
            else:
                y[key] = 7 if form == "scalar" else x[key][::-1]
            results = [*results, y]
        return results

    check(function, *subscript_arguments(), backend=quick_backend)


def test_writing_through_views_and_overlaps(quick_backend):
    def function(x, order, mask):
        x[order] = x
        x.T[1:][[0, 0, 2], ::-1] = x[:, :3].T
        x[::-1][mask] = x[mask]
        x[1][order] = x[1]
        x[mask] = x[mask][::-1]

    check(function, noise(4, 4), np.array([3, 0, 1, 2]), noise(4, 4, seed=1) > 0, backend=quick_backend)


def test_sizes_may_be_symbolic(quick_backend):
    def function(x, at):
        mask = x > 0
        y = x.copy()
        y[at, at] = 1
        y[mask] = x[mask] * 2 + y[mask]
        return y, x[at], x[mask], x[:, mask[0]], np.nonzero(mask), np.argwhere(mask), np.flatnonzero(x < -9)

    calls = [(noise(n, n + 1, seed=n), np.arange(n + 2) % n) for n in (3, 4, 5, 9, 1)]
    check_each(function, calls, quick_backend)


def masked_constant(x, y):
    x[y > 0] = 1


def masked_increment(x, y):
    x[y > 0] += 1


def masked_formula(x, y):
    x[~(y > 0)] = np.abs(x[~(y > 0)]) * y[~(y > 0)] + y[0, 0]


def masked_rows(x, y):
    rows = y[:, 0] > 0
    x[rows] = x[rows] * y[0] + y[:, 1][rows][:, None]


@pytest.mark.parametrize("function", [masked_constant, masked_increment, masked_formula, masked_rows])
def test_masked_updates_need_no_compaction(function):
    arguments = noise(6, 7), noise(6, 7, seed=1)
    traced = check(function, *arguments).trace(*arguments)
    nodes = simplify(decompose(traced)).nodes
    assert not [node for node in nodes if isinstance(node, graph.Scan | graph.Scatter | graph.Gather)]


def test_a_selection_is_a_snapshot(quick_backend):
    def function(x, y):
        mask = x > 0
        saved = y[mask]
        y[1:] = 0
        x[mask] = saved + 1
        mask[0] = ~mask[0]
        return saved, x[mask], x[x > 0]

    check(function, noise(9), noise(9, seed=1), backend=quick_backend)


def test_masks_and_arrays_that_a_loop_changes(quick_backend):
    def function(x, steps):
        mask, counts = x > 0, np.zeros(len(x))
        total = x[mask].sum()
        for step in range(steps):
            total += x[mask].sum()
            counts[mask] += 1
            mask[step] = ~mask[step]
        return total, counts

    check(function, noise(50), 40, backend=quick_backend)


def test_rank_zero():
    def function(x, at, point):
        row = x[at]
        row += 1
        point[point > 0] = 5
        return row, x[at, at], point[point > 0], np.argwhere(point), np.flatnonzero(point)

    check(function, noise(3, 3), np.array(1), np.array(2.0))


def store(key, value):
    def function(x, at, number):
        x[key(at)] = value(x, number)

    return function


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at, number: x[at + 2],
        lambda x, at, number: x[:, -at - 4],
        lambda x, at, number: x[[3]],
        lambda x, at, number: x[at, [0, 1, 2]],
        lambda x, at, number: x[at > 0],
        lambda x, at, number: x[at * 1.0],
        lambda x, at, number: x[1.0],
        lambda x, at, number: x[x > 0, 0],
        store(lambda at: at + 2, lambda x, number: 0),
        store(lambda at: at, lambda x, number: x),
        store(lambda at: at, lambda x, number: 300),
        store(lambda at: at, lambda x, number: number),
        store(lambda at: at, lambda x, number: number * 1j),
        store(lambda at: 0, lambda x, number: x[0, 0] * np.nan),
        store(lambda at: 0, lambda x, number: x[0, 0] * np.int64(300)),
        store(lambda at: (0, 0), lambda x, number: x[0, :1]),
        store(lambda at: np.ones((3, 4), bool), lambda x, number: x),
        store(lambda at: np.ones((3, 4), bool), lambda x, number: x[0]),
    ],
)
def test_errors(function):
    assert_raises_alike(function, np.ones((3, 4), "i1"), np.array([0, 1]), 300.5)


def test_assignment_casts(quick_backend):
    def function(x, y, at, number):
        x[at] = y[:2] * 100
        x[2] = number
        x[3] = y[0]
        x[4:6] = [1.5, -2.5]
        x[at + 6] = at[1] * 300

    check(function, np.zeros(8, "i1"), noise(3) / 2, np.array([0, 1]), -3.9, backend=quick_backend)


def test_only_writes_without_duplicates_may_be_reordered():
    def function(x, labels):
        x[np.arange(3), labels] = 1
        x[[0, 2], 1:] = 2
        x[[2, -1]] = x[:2]
        x[np.arange(1), labels] = x[0, :3]
        x[labels] = x

    arguments = noise(3, 4), np.array([1, 1, 0])
    nodes = check(function, *arguments).trace(*arguments).nodes
    assert [node.unique for node in nodes if isinstance(node, graph.Scatter)] == [True, True] + [False] * 3
