"""Functions that apply the user's own, `sorted`, and what SciPy and local generators add."""

import collections
import itertools

import numpy as np
import pytest
from scipy import special, stats

from .support import agrees, check, noise


@np.vectorize
def ramp(x, slope):
    return slope * x if x > 0 else 0.0


CASES = {
    "along rows": lambda x: np.apply_along_axis(lambda row, p: (row[row > 0] ** p).sum(), 1, x, 2),
    "along a middle axis": lambda x: np.apply_along_axis(np.outer, 1, x.reshape(2, 3, 7), np.arange(2)),
    "vectorized": lambda x: ramp(x, x[0]),
    "first result's type": lambda x: np.vectorize(lambda v: v * 2)(x.astype("f4")),
    "otypes": lambda x: np.vectorize(lambda v: 3 * v if v > 0 else 1, otypes=[int])(x),
    "pieces": lambda x: np.piecewise(x, [x < -1, x > 1], [np.abs, lambda v: v - v.max(), 7]),
    "unused piece": lambda x: np.piecewise(x, [x > 5], [lambda v: v.max()]),
    "fitted": lambda x: np.poly1d(np.polyfit(x[0], x[1], 2))(x),
    "unwrapped": lambda x: (np.unwrap(5 * x), np.unwrap(x.astype("f4"), 0.7, axis=0, period=1)),
    "fitted to a selection": lambda x: np.polyfit(x[x > 0], x[x > 0] ** 2, 1),
    "transform of a selection": lambda x: np.fft.fft(x[x > 0], axis=0),
    "from an iterable": lambda x: np.fromiter((v * v for v in x[0]), "f4"),
    "pairs": lambda x: [
        x.ravel()[i] - x.ravel()[j] for i, j in itertools.combinations(range(1, x.size, 2), 2)
    ],
    "neighbours": lambda x: [b - a for a, b in itertools.pairwise(x[x > 0])],
    "groups": lambda x: [part.sum() for part in np.split(x.ravel(), np.flatnonzero(x > 1))],
    "sum of arrays": lambda x: sum(row * 2 for row in x[x[:, 0] > 0]),
    "best tuple": lambda x: (
        min((row.argmax() // 4, row.sum()) for row in x),
        max((x[0, 0], 1), (x[0, 0], 2)),
    ),
    "queue of a selection": lambda x: (collections.deque(x[x > 0]).pop(), list(x[x > 0])),
    "few sorted": lambda x: (sorted(divmod(x.argmin(), 7)), sorted([x[0, 0], 0, x[1, 1]], reverse=True)),
    "sorted vector": lambda x: (sorted(x[0])[2], sorted(x[1].astype("i4"), reverse=True)),
    "logsumexp": lambda x: (special.logsumexp(x), special.logsumexp(900 * x, axis=(0,), keepdims=True)),
    "infinite terms": lambda x: special.logsumexp(np.where(x > 1.9, np.inf, -np.inf), 1),
    "softmax": lambda x: (special.softmax(x.astype("f4"), axis=1), special.log_softmax(x, 0)),
}


@pytest.mark.parametrize("name", CASES)
def test_compiles_and_agrees(name, quick_backend):
    check(CASES[name], noise(6, 7), backend=quick_backend)


def test_a_first_result_that_is_an_int_truncates_the_rest():
    agrees(
        lambda x: np.vectorize(lambda v: v if v > 0 else 0)(x),
        (np.r_[1.5, -1],),
        (np.r_[-1, 1.5],),
        strict=False,
    )


def test_sorting_nans_is_left_to_python():
    agrees(lambda x: sorted(x), (np.r_[3, 2.0, 1],), (np.r_[3, np.nan, 1],), strict=False)


def walk(x, seed):
    generator, other = np.random.default_rng(seed), np.random.RandomState(seed=3)
    np.random.seed(seed)
    for i in range(len(x)):
        x[i] += generator.normal(size=2).sum() + other.rand()
    generator.shuffle(x[::2])
    np.random.shuffle(x.reshape(-1, 4))
    return stats.norm.cdf(x, scale=2) + np.random.rand(len(x))


def test_generators_and_distributions_are_called_from_the_program():
    warned = agrees(walk, (noise(40), 1), (noise(40), 2), (noise(40), 1), strict=False)
    assert warned and all("called from the compiled code" in message for message in warned)


def test_a_shape_that_was_guessed_wrongly_is_left_to_numpy():
    def spectrum(x):
        return np.linalg.svd(x[x[:, 0] > 0], compute_uv=False)

    few = noise(9, 3) * np.r_[0, 1, 1] + np.eye(9, 3)
    assert not agrees(spectrum, (abs(few) + 1,))
    (warning,) = agrees(spectrum, (few,), strict=False)
    assert "unusual shape" in warning
