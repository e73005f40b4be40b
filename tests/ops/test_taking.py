import numpy as np
import pytest

from tests.ops.agreement import assert_raises_alike, check_each
from tests.support import check, noise

AT = np.array([[2, -1], [0, 2]], "i2")


def test_take(quick_backend):
    def function(x, at, out):
        return (
            [np.take(x, at, axis) for axis in (None, 0, -1)],
            [x.take(at * 7, 1, mode=mode) for mode in ("wrap", "clip")],
            x.take(at[0, 0]),
            x.take(1, axis=0),
            x.take([True, False]),
            x[:0].take([]),
            np.take(np.arange(5), at),
            x.take(at[0], 0, out),
            np.take_along_axis(x, at[:1], 1),
            np.take_along_axis(x, at[0], None),
        )

    check(function, noise(3, 4), AT, np.zeros((2, 4)), backend=quick_backend)


def test_writes(quick_backend):
    def function(x, at, values):
        copies = [x.copy() for _ in range(8)]
        np.put(copies[0], at, values)
        copies[1].T.put(at * 9, 5, mode="wrap")
        np.put(copies[2], at * 9, [1, 2, 3], mode="clip")
        np.put(copies[3], at, values[values > 9])
        np.putmask(copies[4], x > 0, values)
        np.putmask(copies[5].T, x > 0, -1)
        np.place(copies[6], x > 0, values)
        np.put_along_axis(copies[7], at[:1], x[:, :2] * 2, axis=1)
        return copies

    check_each(function, [(noise(3, n), AT, noise(n - 1, seed=1)) for n in (3, 4, 6)], quick_backend)


def test_choose_and_compress(quick_backend):
    def function(x, at):
        rows = x[:, 0] > 0
        return (
            np.choose(at % 3, [x[0, :2].astype("f4"), 1, 2.5]),
            at.choose(x[:, :2], mode="wrap"),
            np.choose(at, (1, 2), mode="clip"),
            np.choose(at[0, 0], x[0]),
            np.compress(rows, x, 0),
            x.compress(rows, axis=1),
            np.compress([0, 1, 0, 0, 0], x, 0),
            np.compress(rows, x),
            np.extract(x > 0, x.T),
        )

    check(function, noise(3, 4), AT, backend=quick_backend)


def test_unbuffered_ufuncs(quick_backend):
    def function(x, counts, at):
        np.add.at(x, at, 0.1)
        np.multiply.at(x, (slice(None), at[0]), x[:, :2] + 1)
        np.maximum.at(x, (at, at.T), 1)
        np.negative.at(x, [0, 0, 1])
        np.subtract.at(x, x > 1, 2)
        np.add.at(x, (1, 1), 3)
        np.add.at(x, slice(1, None), 3)
        np.add.at(counts, at, 100.7)
        np.power.at(counts, at[0], 2)

    check(function, noise(3, 4, dtype="f4"), np.ones(3, "i2"), AT, backend=quick_backend, exact=True)


def test_flat_positions(quick_backend):
    def function(x, at):
        return (
            np.unravel_index(at + 5, x.shape),
            np.unravel_index(at[0, 0], (2, 2, 3), order="F"),
            np.ravel_multi_index((at + 1, 1), (4, 2)),
            np.ravel_multi_index(at * 3, x.shape, mode=("wrap", "clip"), order="F"),
        )

    check_each(function, [(noise(3, n), AT) for n in (3, 4, 6)], quick_backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: x.take(at * 9),
        lambda x, at: x.take(x),
        lambda x, at: x[x > 9].take(at, mode="clip"),
        lambda x, at: x.take(at, mode="round"),
        lambda x, at: np.take_along_axis(x, at, 1),
        lambda x, at: np.take_along_axis(x, at[0], 1),
        lambda x, at: x.put(at * 9, 0),
        lambda x, at: np.putmask(x, at, 0),
        lambda x, at: np.putmask(at, at, x),
        lambda x, at: np.place(x, x > 0, []),
        lambda x, at: np.choose(at, [1, 2, 3]),
        lambda x, at: np.compress(x[0] > -9, x, 0),
        lambda x, at: np.add.at(x, at * 2, 1),
        lambda x, at: np.power.at(at, [0], at[0]),
        lambda x, at: np.unravel_index(at, (3, 4)),
        lambda x, at: np.ravel_multi_index(at, (3, 4)),
    ],
)
def test_errors(function):
    assert_raises_alike(function, noise(3, 4), AT.copy())


def test_flat(quick_backend):
    def function(x, at):
        before = x.T.flat[1:7], x.flat[at], x.flat[at[0, 1]]
        x.flat[:: x.shape[1] + 1] += 1
        x.T.flat[2:7] = [8, 9]
        for step in range(len(x)):
            x.flat[step] = x.flat[step + 1] * 2
        return before

    check_each(function, [(noise(n, 4), AT) for n in (3, 40, 50)], quick_backend)
