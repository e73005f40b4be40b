"""What the fuzzers have found, each shrunk to its cause."""

import runpy

import numpy as np
import pytest

import jitcore

from .guarded import guarded_backend
from .support import assert_same, check


def digits(*shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).integers(0, 7, shape).astype(dtype)


def test_maximum_of_masked_bytes_between_kernels():
    def program(c, w, v):
        c[2] = (c[4] & 7).max(keepdims=True)
        return w[:, None, None] + (v[:, None] + v)

    check(program, digits(10, 10, dtype="u1"), digits(10, dtype="u1"), digits(59, dtype="u1"))


def test_scratch_of_a_size_that_comes_from_data(backend):
    def program(x, scale):
        n = int(x[0]) * scale
        return np.cumsum(np.ones((n, n)) * x[1], axis=0)

    check(program, np.array([2.0, 3.0]), 40, backend=backend)


@pytest.mark.parametrize("size", [9, 10, 1 << 30])
def test_a_pool_far_wider_than_its_image(size):
    def program(x):
        options = {"padding": "SAME", "stride_w": 2, "filter_width": size}
        return jitcore.ops.max_pool_2d(x, **options), jitcore.ops.average_pool_2d(x, **options)

    x = digits(1, 2, 5, 3)
    for got, row in zip(jitcore.jit(program, backend="llvm")(x), [x.max(2), x.mean(2)], strict=True):
        assert_same(got, np.stack([row] * 3, axis=2))


def test_a_normalization_far_wider_than_its_channels():
    x = digits(1, 2, 2, 3)
    got = jitcore.ops.local_response_normalization(x, radius=1 << 30)
    assert_same(got, x / np.sqrt(1 + (x * x).sum(-1, keepdims=True)))


@pytest.mark.parametrize(("low", "high"), [(-np.inf, 1), (-3e38, 3e38), (0, 1e-44)])
def test_fake_quant_needs_a_range_that_floats_can_divide(low, high):
    with pytest.raises(ValueError, match="cannot quantize"):
        jitcore.ops.fake_quant(np.ones(3, "f4"), min=low, max=high)


def test_a_file_that_is_edited_and_run_again(tmp_path):
    path = tmp_path / "edited.py"
    for step in ("1", "200"):
        path.write_text(f"def program(x):\n    if x[0] > 0:\n        x += {step}\n")
        check(runpy.run_path(str(path))["program"], np.ones(2))


def test_the_tail_of_a_rolled_row_stays_inside_its_buffer():
    def program(x, y, z):
        return np.roll(x[:, None, None] + (y[:, None] + z), 1, axis=0).argmin(axis=1)

    rows = [digits(70, dtype="f4", seed=seed) for seed in range(3)]
    check(program, *rows, backend=guarded_backend("llvm", "end"))
