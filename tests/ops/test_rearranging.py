import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.ops.tables import check_error, check_table, growing
from tests.support import noise


def test_views(quick_backend):
    def table(x):
        return [
            np.flip(x),
            np.flip(x, -1),
            np.flip(x, (0, 1)),
            np.fliplr(x),
            np.flipud(x),
            np.flip(x[0, 0, 0]),
            *[np.rot90(x, k) for k in (0, 1, 2, -1)],
            np.rot90(x, 1, (2, 0)),
            sliding_window_view(x, 2, -1),
            sliding_window_view(x[0], (2, 3)),
            sliding_window_view(x, (2, 2), (2, 2)),
        ]

    check_table(table, [noise(2, 3, 4)], backend=quick_backend)


def test_rolling_and_repeating(quick_backend):
    def table(x, k):
        return [
            np.roll(x, 1),
            np.roll(x, -1, 0),
            np.roll(x, k, 1),
            np.roll(x.T, (1, k), (0, 1)),
            np.roll(x, 0, 0),
            np.roll(x, (1, 2), 0),
            np.roll(x, 100, (0, -1)),
            np.roll(x[:0], k, 0),
            np.tile(x, 2),
            np.tile(x.T, 1),
            np.tile(x, (2, 1, abs(k))),
            np.tile(k, 3),
            np.repeat(x, 2),
            x.repeat(abs(k), 0),
            np.repeat(x.T, [3], 1),
            np.repeat(x, [2, 0, 1], 1),
            np.repeat(k, 2),
            np.resize(x, (5, 5)),
            np.resize(x[:0], 2),
        ]

    check_table(table, *growing(lambda n: [noise(n, 3), 6 - n]), backend=quick_backend)


def test_repeating_by_run_time_counts(quick_backend):
    def table(x, counts):
        return [np.repeat(x, counts, 0), np.repeat(x[:, 0], counts * 0), np.repeat(x.T, counts > 1, 1)]

    check_table(table, [noise(5, 2), np.array([0, 3, 1, 0, 2], "i4")], backend=quick_backend)


def test_inserting_and_deleting(quick_backend):
    def table(x, k, places):
        return [
            np.delete(x, k),
            np.delete(x, k, 1),
            np.delete(x.T, 0, 0),
            np.delete(x, slice(1, k), 1),
            np.delete(x, slice(None, None, 2), 1),
            np.delete(x, [0, -1], 0),
            np.delete(x[0], places),
            np.delete(x[0], x[0] > 0),
            np.insert(x, k, 9),
            np.insert(x, k, [1, 2, 3], 1),
            np.insert(x.T, 4, 7, 0),
            np.insert(x, [1], x[:, :2], 1),
            np.insert(x[0], k, [7, 8]),
            np.insert(x[0], [3, 0, 3], [7, 8, 9]),
            np.insert(x, [0, 2], k, 0),
        ]

    check_table(table, *([noise(3, 4), k, np.array([3, 0, 3])] for k in (2, -1, 0)), backend=quick_backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.fliplr(x[0]),
        lambda x, k: np.rot90(x, axes=(0, -2)),
        lambda x, k: np.roll(x, (1, 2, 3), (0, 1)),
        lambda x, k: np.tile(x, -k),
        lambda x, k: np.repeat(x, -k),
        lambda x, k: np.repeat(x, [1, 2], 0),
        lambda x, k: np.repeat(x, [1, -k, 9], 0),
        lambda x, k: np.delete(x, k, 0),
        lambda x, k: np.insert(x, k, 0, 0),
        lambda x, k: sliding_window_view(x, k, 0),
        lambda x, k: sliding_window_view(x, 2),
        lambda x, k: sliding_window_view(x, 2, 0).fill(0),
    ],
)
def test_errors(function):
    check_error(function, noise(3, 4), 5)


def test_sizes_and_places_read_from_an_array(quick_backend):
    def table(x, numbers):
        k, part = int(numbers[0]), x[: numbers[1], : numbers[2]]
        return [
            np.roll(part, (k, -k), (1, 0)),
            np.tile(part, (2, k)),
            np.repeat(part, k, 1),
            np.delete(part, slice(k, None, 2), 1),
            np.insert(part, -min(k, len(part)), 7, 0),
        ]

    calls = ([noise(3, 4), np.array(row)] for row in [(0, 0, 0), (1, 3, 4), (5, 2, 1), (2, 1, 3)])
    check_table(table, *calls, backend=quick_backend)
