"""Operator versions in saved files: the numbers that TensorFlow's converter gives the same operators."""

import numpy as np
import pytest

import jitcore
from jitcore import ops
from jitcore.ops.catalogue import circle_operators
from jitcore.serialize import versions
from tests.litert import run_litert
from tests.support import assert_same, noise

X, W, IMAGE = noise(2, 3, 4, dtype="f4"), noise(4, 4, dtype="f4"), noise(1, 5, 5, 4, dtype="f4")
COUNTS, FIVE = np.arange(-3, 3), noise(2, 2, 2, 2, 2, dtype="f4")
FILTERS = noise(4, 2, 2, 2, dtype="f4")


@pytest.mark.parametrize(
    ("function", "argument", "expected"),
    [
        (lambda x: x @ W, X[0], "FULLY_CONNECTED 1"),
        (lambda x: x @ W, X, "FULLY_CONNECTED 5"),
        (lambda x: (x + x) * x - x, COUNTS, "ADD 4, MUL 5, SUB 4"),
        (lambda x: (x + x, x.astype("i8") + 1), COUNTS.astype("i4"), "ADD 1, CAST 1, ADD 4"),
        (lambda x: np.abs(x), COUNTS.astype("i4"), "ABS 5"),
        (lambda x: x.astype("f2"), X, "CAST 5"),
        (lambda x: x.T, X > 0, "TRANSPOSE 3"),
        (lambda x: x.T, FIVE, "TRANSPOSE 4"),
        (lambda x: (x / x, x / W[0, :2]), FIVE, "DIV 1, DIV 2"),
        (lambda x: ops.conv_2d(x, FILTERS, W[0]), IMAGE, "CONV_2D 6"),
        (lambda x: ops.depthwise_conv_2d(x, IMAGE[:, :2, :2], W[0]), IMAGE, "DEPTHWISE_CONV_2D 1"),
        (
            lambda x: ops.depthwise_conv_2d(x, IMAGE[:, :2, :2], W[0], dilation_h_factor=2),
            IMAGE,
            "DEPTHWISE_CONV_2D 2",
        ),
        (lambda x: ops.resize_bilinear(x, [7, 7], half_pixel_centers=True), IMAGE, "RESIZE_BILINEAR 3"),
    ],
)
def test_versions(function, argument, expected, tmp_path):
    path, compiled = tmp_path / "a.tflite", jitcore.jit(function)
    jitcore.save(compiled.trace(argument), path)
    operators = jitcore.load(path).summary()["subgraphs"][0]["operators"]
    assert ", ".join(f"{item['operator']} {item['version']}" for item in operators) == expected
    assert_same(run_litert(path, argument), compiled(argument))


def test_the_table_names_operators():
    assert versions._VERSIONS.keys() <= circle_operators().keys()
