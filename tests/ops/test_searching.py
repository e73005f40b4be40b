import numpy as np
import pytest

from tests.ops.agreement import assert_raises_alike, check_each
from tests.support import check, noise

SPECIAL = np.array([np.nan, -np.inf, np.inf, 0.0, -0.0, 1, 1, -1, 0.1])


def both_sides(table, keys):
    return table.searchsorted(keys), np.searchsorted(table, keys, "right"), np.searchsorted(table, 0.1)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i1", "u8", "?"])
def test_searchsorted(dtype, quick_backend):
    keys = SPECIAL.astype(dtype) if dtype[0] == "f" else np.array([0, 3, 1, 1, 100, 7]).astype(dtype)
    check(both_sides, np.sort(keys[:-1]), keys, backend=quick_backend)


def test_complex_order():
    keys = np.array([complex(a, b) for a in (np.nan, 1, -1) for b in (np.nan, 2, -2)])
    check(both_sides, np.sort(keys), keys)


def test_tables_of_any_length(quick_backend):
    def function(table, keys):
        return both_sides(table, keys), np.searchsorted(table[table > 0], keys)

    tables = [np.sort(noise(n, seed=n).round(1)) for n in (0, 1, 2, 3, 4, 5, 8, 9, 1000)]
    check_each(function, [(table, noise(5, 8).round(1)) for table in [*tables, -np.ones(7)]], quick_backend)


def test_sorter_and_digitize(quick_backend):
    def function(x, order, keys):
        edges = x[order]
        found = [np.digitize(keys, bins, right) for bins in (edges, edges[::-1], [1, 1]) for right in (0, 1)]
        return np.searchsorted(x, keys, sorter=order), np.digitize(keys[5], edges), found

    x = np.array([1, -1, 0, 1, 5.0])
    check(function, x, np.argsort(x), SPECIAL, backend=quick_backend)


def test_interp(quick_backend):
    def function(x, xp, fp):
        return np.interp(x, xp, fp), np.interp(x, xp, fp, -7, 7), np.interp(0.3, xp, fp)

    x = np.concatenate([SPECIAL, noise(40), [2, -2]])
    calls = [(x, np.linspace(-2, 2, n), noise(n, dtype="f4")) for n in (1, 2, 5, 6, 9)]
    calls.append((x, np.array([-2, -1, 0, 0, 1, 2.0]), np.array([np.inf, np.inf, 1, 2, -np.inf, 3], "f4")))
    check_each(function, calls, quick_backend, exact=True)


def test_periodic_and_complex_interp():
    def function(x, xp, fp):
        return np.interp(x, xp, fp, period=-1.5), np.interp(x, np.sort(xp), fp * (1 + 2j), left=1j)

    check(function, noise(30), noise(6, seed=1), noise(6, seed=2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.searchsorted(x[None], 1),
        lambda x: np.searchsorted(x, 1, side="middle"),
        lambda x: np.searchsorted(x, 1, sorter=[7] * 5),
        lambda x: np.digitize(1, x),
        lambda x: np.interp(x, x, x[1:]),
        lambda x: np.interp(x, x[x > 9], x[x > 9]),
        lambda x: np.interp(x, x, x, period=0),
    ],
)
def test_errors(function):
    assert_raises_alike(function, noise(5))
