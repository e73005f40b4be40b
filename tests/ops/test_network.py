"""Circle's operators against LiteRT's reference kernels, which run the file that each is saved as."""

import subprocess
import sys

import numpy as np
import pytest

import jitcore
from jitcore import ops
from jitcore.ops.catalogue import circle_operators
from jitcore.serialize import schema
from tests.litert import run_litert
from tests.support import assert_same, noise


def floats(*shapes):
    return [noise(*shape, dtype="f4", seed=seed) for seed, shape in enumerate(shapes)]


def convolutions(image, filters, bias, grouped):
    return (
        ops.conv_2d(image, filters, bias),
        ops.conv_2d(image, filters, stride_h=2, stride_w=3, fused_activation_function=ops.Activation.RELU6),
        ops.conv_2d(image, filters, bias, padding="valid", dilation_h_factor=2, dilation_w_factor=3),
        ops.conv_2d(image, grouped, bias, stride_w=2, fused_activation_function="relu_n1_to_1"),
    )


def depthwise(image, single, double, bias):
    return (
        ops.depthwise_conv_2d(image, single, stride_h=2, fused_activation_function="relu"),
        ops.depthwise_conv_2d(image, double, bias, depth_multiplier=2, padding="valid", dilation_w_factor=2),
    )


def pools(image):
    return tuple(
        pool(image, padding=padding, filter_height=3, filter_width=4, stride_h=2, stride_w=stride)
        for pool in (ops.average_pool_2d, ops.max_pool_2d)
        for padding, stride in (("same", 1), ("same", 5), ("valid", 2))
    )


def products(x, weights, bias, stack):
    return (
        ops.fully_connected(x, weights, bias, fused_activation_function="relu"),
        ops.fully_connected(x, weights, keep_num_dims=True),
        ops.batch_matmul(x, weights, adjoint_rhs=True),
        ops.batch_matmul(x, stack, adjoint_lhs=True),
    )


def elementwise(x, y):
    return (
        *(binary(x, y, fused_activation_function="relu") for binary in (ops.add, ops.sub, ops.mul, ops.div)),
        *(
            unary(x * 5)
            for unary in (ops.relu, ops.relu6, ops.relu_n1_to_1, ops.logistic, ops.tanh, ops.gelu)
        ),
        ops.gelu(x, approximate=True),
        ops.softmax(x, beta=0.5),
        ops.rsqrt(abs(x)),
        ops.squared_difference(x, y),
        ops.maximum(x, y),
        ops.cast(x * 9, out_data_type=np.int32),
    )


def reductions(x):
    return (
        *(reduce(x, [0, -1, 2]) for reduce in (ops.sum, ops.mean, ops.reduce_prod, ops.reduce_min)),
        ops.reduce_max(x, 1, keep_dims=True),
        ops.reduce_any(x > 1.5, [1]),
        ops.reduce_all(x > -1.5, [1]),
        ops.sum((x * 9).astype(np.int32), [0]),
    )


def rearrangements(x):
    return (
        ops.reshape(x, [-1, 4]),
        ops.reshape(x, new_shape=(6, 10)),
        ops.transpose(x, (2, 0, 1)),
        ops.broadcast_to(x, [2, 3, 4, 5]),
        ops.slice(x, [1, 0, 2], [-1, 3, 2]),
        ops.strided_slice(x, [1, 3, 0], [0, 0, 9], [1, -2, 2], end_mask=2, shrink_axis_mask=1),
        ops.strided_slice(x, [0, 0, 1], [0, 0, -1], [1, 1, 1], new_axis_mask=1, ellipsis_mask=2),
    )


CASES = {
    convolutions: floats((2, 9, 8, 4), (6, 3, 2, 4), (6,), (6, 2, 3, 2)),
    depthwise: floats((2, 7, 8, 3), (1, 3, 3, 3), (1, 2, 3, 6), (6,)),
    pools: [noise(2, 7, 9, 3, dtype="f4") - 1],
    products: floats((2, 3, 5), (4, 5), (4,), (1, 3, 6)),
    elementwise: floats((3, 7), (7,)),
    reductions: floats((3, 4, 5)),
    rearrangements: floats((3, 4, 5)),
}


@pytest.mark.parametrize("function", CASES)
def test_operators_agree_with_litert(function, quick_backend, tmp_path):
    arguments, path = CASES[function], tmp_path / "case.tflite"
    jitted = jitcore.jit(function, backend=quick_backend, strict=True)
    jitcore.save(jitted.trace(*arguments), path)
    expected = run_litert(path, *arguments)
    assert_same(tuple(map(np.asarray, jitted(*arguments))), expected)
    assert_same(jitcore.load(path, quick_backend)(*arguments), expected)


def test_convolution_is_a_contraction():
    explanation = jitcore.jit(ops.conv_2d, backend="llvm").explain(
        *floats((1, 16, 16, 8), (16, 3, 3, 8), (16,))
    )
    assert any(kernel.startswith("contraction") for kernel in explanation.kernels)


def test_operators_run_alone_as_sizes_change():
    (filters,) = floats((4, 3, 3, 2))
    for size in (5, 6, 7, 8, 9):
        image = noise(1, size, size + 10, 2, dtype="f4")
        padded = np.pad(image, [(0, 0), (size % 2, 1), (1, 1), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2]
        assert_same(ops.conv_2d(image, filters, stride_h=2), np.einsum("nyxcij,oijc->nyxo", windows, filters))
    assert_same(ops.transpose(image, [3, 0, 2, 1]), image.transpose(3, 0, 2, 1))
    assert_same(ops.exp(image), np.exp(image))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.conv_2d(x, x[..., :3]), "4 channels, but the filters take 3"),
        (lambda x: ops.conv_2d(x, x, x[0, 0, 0]), "4 values for 1 channels"),
        (lambda x: ops.conv_2d(x[0], x), "image must have 4 dimensions"),
        (lambda x: ops.conv_2d(x, x, stride_w=0), "must be positive"),
        (lambda x: ops.conv_2d(x, x, padding="full"), "not one of SAME, VALID"),
        (lambda x: ops.conv_2d(x, x.astype("f8")), "float32 and float64"),
        (lambda x: ops.depthwise_conv_2d(x, x, depth_multiplier=2), "depth_multiplier is 2"),
        (lambda x: ops.max_pool_2d(x, filter_width=6), "6 does not fit in an image of 5"),
        (lambda x: ops.slice(x, [0, 0, 3, 0], [1, 1, 3, 1]), "does not fit"),
        (lambda x: ops.transpose(x, np.arange(4)[::-1] * (x.sum() > 0)), "permutation must be constant"),
    ],
)
def test_wrong_operands_are_refused(call, message):
    with pytest.raises(jitcore.JitcoreError, match=message):
        jitcore.jit(call, strict=True)(*floats((1, 5, 5, 4)))


def test_declarations_match_the_schema():
    for builtin, operator in circle_operators().items():
        assert builtin in schema.numbers("BuiltinOperator")
        assert getattr(ops, builtin.lower()) is operator
        fields = vars(schema.table(operator.options_table)) if operator.options_table else {}
        options = () if builtin == "BITCAST" else operator.option_parameters
        assert {name.replace("_", "") for name in options} == {*map(str.lower, fields)}


def test_importing_the_package_stays_light():
    heavy = "'flatbuffers', 'circle_schema', 'click', 'jitcore.ops.network'"
    code = f"import jitcore, sys; assert not {{{heavy}}} & sys.modules.keys(); jitcore.ops.conv_2d"
    subprocess.run([sys.executable, "-c", code + "; assert 'scipy' not in sys.modules"], check=True)
