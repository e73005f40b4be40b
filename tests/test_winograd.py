"""Convolutions of 3 x 3 by Winograd's transforms, and the cases that have to be left to the direct sum."""

import numpy as np
import pytest

import jitcore
from jitcore import ops
from jitcore.ir.statement import all_statements
from tests.support import assert_same
from tests.test_tiles import as_model, by_slices, dense, on_threads


def without_zeros(*shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).choice([-3, -2, -1, 1, 2, 3], shape).astype(dtype)


@pytest.fixture
def two_threads():
    """The schedule of a small image depends on how many threads share it."""
    with jitcore.Environment(cpu_threads=2):
        yield


def is_transformed(function, *arguments):
    statements = all_statements(
        item for kernel in function.explain(*arguments).program.kernels for item in kernel.body
    )
    return any(place.name == "squares" for statement in statements for place in statement.targets)


@pytest.mark.parametrize(
    ("shape", "outputs", "dtype", "threads"),
    [
        ((1, 19, 23, 16), 21, "f4", 2),
        ((3, 12, 9, 19), 16, "f8", 2),
        ((1, 46, 38, 33), 40, "f4", 1),
        ((1, 7, 9, 17), 48, "f4", 3),
    ],
)
def test_whole_numbers_stay_exact(shape, outputs, dtype, threads, vector_backend):
    given = without_zeros(*shape, dtype=dtype), without_zeros(3, 3, shape[3], outputs, dtype=dtype, seed=1)
    jitted = on_threads(by_slices, threads, vector_backend)
    assert_same(jitted(*given), by_slices(*given), exact=True)
    assert is_transformed(jitted, *given)


@pytest.mark.parametrize("shape", [(1, 22, 17, 24), (1, 15, 16, 16), (2, 8, 8, 32), (1, 5, 6, 40)])
def test_constant_filters_in_a_model(shape, two_threads):
    image, filters = without_zeros(*shape), without_zeros(32, 3, 3, shape[3], seed=1)
    assert_same(as_model(filters, image)(image), dense(image, filters), exact=True)
    assert is_transformed(as_model(filters, image))
    filters[:, 0], image[0, 3, 3] = 0, 1e20
    assert_same(as_model(filters, image)(image)[0, 4], dense(image, filters)[0, 4], exact=True)


def by_pixels(images, weights):
    result = np.empty((len(images), images.shape[1] - 2, images.shape[2] - 2, weights.shape[3]), images.dtype)
    for y in range(result.shape[1]):
        for x in range(result.shape[2]):
            result[:, y, x] = np.sum(images[:, y : y + 3, x : x + 3, :, None] * weights, axis=(1, 2, 3))
    return result


def by_windows(images, weights):
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), (1, 2))
    return np.einsum("nyxcij,ijco->nyxo", windows, weights)


@pytest.mark.parametrize("convolve", [by_pixels, by_windows])
def test_other_ways_to_write_it(convolve):
    given = without_zeros(3, 13, 16, 18), without_zeros(3, 3, 18, 20, seed=1)
    jitted = on_threads(convolve, 2)
    assert_same(jitted(*given), by_slices(*given), exact=True)
    assert is_transformed(jitted, *given)


def test_an_update_in_place_happens_once():
    def update(result, images, weights):
        for i in range(3):
            for j in range(3):
                result += images[:, i : i + 13, j : j + 15] @ weights[i, j]

    images, weights = without_zeros(1, 15, 17, 16), without_zeros(3, 3, 16, 16, seed=1)
    result = without_zeros(1, 13, 15, 16, seed=2)
    images[0, 0, 0, 0], expected = np.nan, result.copy()
    update(expected, images, weights)
    on_threads(update, 2)(result, images, weights)
    assert_same(result, expected, exact=True)


def test_convolutions_inside_loops():
    # Made inside the function, the filters are constants.
    stack = without_zeros(3 * 16 * 9 * 16, seed=1).tobytes()

    def loops(convolve, images, count):
        filters, total, each = (
            np.frombuffer(stack, "f4").reshape(3, 16, 3, 3, 16),
            np.float32(0),
            np.zeros_like(images),
        )
        added = np.zeros_like(images[0])
        for i in range(count):
            each[i] = convolve(images[i], filters[i])
        for i in range(count):
            total += convolve(images[i], filters[i]).max()
        for i in range(count):
            added += convolve(images[i], filters[i])
        return each, total, added

    images = without_zeros(3, 1, 12, 14, 16)
    for count in (lambda n: 3, lambda n: n):
        jitted = on_threads(lambda x, n, count=count: loops(ops.conv_2d, x, count(n)), 2)
        assert_same(jitted(images, 3), loops(dense, images, 3), exact=True)
        assert is_transformed(jitted, images, 3)


def spoilt(kind):
    random = np.random.default_rng(0)
    images, weights = random.random((1, 20, 20, 32), "f4"), random.standard_normal((3, 3, 32, 24), "f4")
    if kind == "infinite":
        images[0, 7, 8, 3], images[0, 15, 2, 0], images[0, 0, 19, 5] = np.inf, np.nan, -np.inf
    elif kind == "huge":
        images, weights = images * np.float32(3e38), weights * np.float32(1e-30)
    elif kind == "pruned":
        images[0, 9, 9, 4], weights[0, 0, 4, 7] = 1e20, 0
    elif kind == "faint tap":
        images[0, 9, 9], weights[0, 0] = 1e12, weights[0, 0] * 1e-15
    return images, weights


@pytest.mark.parametrize("kind", ["plain", "infinite", "huge", "pruned", "faint tap"])
def test_each_element_is_as_accurate_as_a_direct_sum(kind):
    images, weights = spoilt(kind)
    with np.errstate(invalid="ignore"):
        exact = by_slices(images.astype("f8"), weights.astype("f8"))
    got, finite = on_threads(by_slices, 2)(images, weights), np.isfinite(exact)
    np.testing.assert_array_equal(got[~finite], exact[~finite])
    scale = by_slices(np.abs(images.astype("f8")), np.abs(weights.astype("f8")))[finite]
    assert np.max(np.abs(got[finite] - exact[finite]) / scale) < 4 * np.finfo("f4").eps
