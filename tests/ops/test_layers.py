"""What one-operator files do not show about the layers: state, sizes known at run time, and refusals."""

import struct

import flatbuffers
import numpy as np
import pytest
from circle_schema import circle

import jitcore
from jitcore import ops
from jitcore.ops.resampling import convolution_2d_transpose_bias
from tests.ops.circle_cases_network import GRUS, direction, several, zeros
from tests.ops.circle_harness import floats, model_of
from tests.support import assert_same


def test_lstm_continues_from_the_state_it_returns():
    x, weights = floats(2, 6, 4), direction(4, 5, 3, peepholes=True)
    whole, *final = ops.unidirectional_sequence_lstm(x, *weights, *zeros(2, 3, 5))
    start, *state = ops.unidirectional_sequence_lstm(x[:, :2], *weights, *zeros(2, 3, 5))
    before = [item.copy() for item in state]
    rest, *after = ops.unidirectional_sequence_lstm(x[:, 2:], *weights, *state)
    assert_same([np.concatenate([start, rest], 1), after, state], [whole, final, before])


def test_bidirectional_lstm_is_two_lstms():
    x, ahead, behind = floats(2, 6, 4), direction(4, 5), direction(4, 5, seed=20)
    state = several(*[(2, 5)] * 4)
    forward = ops.unidirectional_sequence_lstm(x, *ahead, *state[:2])
    backward = ops.unidirectional_sequence_lstm(x[:, ::-1], *behind, *state[2:])
    both = ops.bidirectional_sequence_lstm(x, *ahead, *behind, *state, time_major=False)
    assert_same(both, (forward[0], backward[0][:, ::-1], *forward[1:], *backward[1:]))


def test_gru_result_may_be_declared_without_a_time_axis():
    case, builder = GRUS[0], flatbuffers.Builder()
    model = circle.Model.ModelT.InitFromPackedBuf(model_of(case), 0)
    model.subgraphs[0].tensors[-1].shape = [1, 4]
    builder.Finish(model.Pack(builder), b"CIR0")
    assert_same(jitcore.load(bytes(builder.Output()))(*case.arguments), case.oracle(*case.inputs)[0])


def test_svdf_filters_over_time():
    x, features, taps, bias = several((7, 2, 5), (6, 5), (6, 4), (3,))
    responses = np.pad(x @ features.T, [(3, 0), (0, 0), (0, 0)])
    (state,) = zeros(2, 24)
    for time, row in enumerate(x):
        y, state = ops.svdf(row, features, taps, bias, state, rank=2)
        filtered = np.einsum("mnf,fm->nf", responses[time : time + 4], taps)
        assert_same(y, filtered.reshape(2, 3, 2).sum(2) + bias)


@pytest.mark.parametrize(
    ("code", "padding", "size"), [(1, "same", [8, 10]), (2, "valid", [9, 15])], ids=["same", "valid"]
)
def test_mediapipes_transposed_convolution(code, padding, size):
    image, filters, bias = several((1, 4, 4, 2), (3, 3, 6, 2), (3,))
    options = struct.pack("<3i", code, 3, 2)
    expected = ops.transpose_conv(
        [1, *size, 3], filters, image, bias, padding=padding, stride_w=3, stride_h=2
    )
    assert_same(convolution_2d_transpose_bias(image, filters, bias, custom_options=options), expected)


def test_transposed_convolution_is_a_contraction():
    def upsample(filters, image):
        return ops.transpose_conv([1, 32, 32, 16], filters, image, stride_h=2, stride_w=2)

    explanation = jitcore.jit(upsample, backend="llvm").explain(*several((16, 3, 3, 8), (1, 16, 16, 8)))
    assert any(kernel.startswith("contraction") for kernel in explanation.kernels)


def image_layers(image, filters, gamma):
    return (
        ops.resize_bilinear(image, [5, 7], half_pixel_centers=True),
        ops.resize_nearest_neighbor(image, [5, 7], align_corners=True),
        convolution_2d_transpose_bias(image, filters, gamma, custom_options=b"\1\0\0\0\2\0\0\0\2\0\0\0"),
        ops.l2_pool_2d(image, padding="same", filter_width=3, stride_h=2),
        ops.local_response_normalization(image, radius=1),
        ops.instance_norm(image, gamma, gamma),
        ops.rms_norm(image, gamma),
        ops.rope(image, gamma, gamma),
    )


def sequence_layers(x, weights, state):
    return (
        ops.unidirectional_sequence_lstm(x, *weights, state, state),
        ops.gru(x, np.vstack(weights[:3]), None, np.vstack(weights[4:7]), None, state, return_sequences=True),
        ops.non_max_suppression_v5(x[0], x[1, :, 0], 3, np.float32(0.4), np.float32(-1), np.float32(0.5)),
    )


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (image_layers, lambda n: several((2, n, n + 5, 4), (4, 3, 3, 4), (4,))),
        (sequence_layers, lambda n: [floats(2, n, 4), direction(4, 5), floats(2, 5)]),
    ],
)
def test_sizes_may_be_symbolic(function, arguments, quick_backend):
    jitted = jitcore.jit(function, backend=quick_backend, strict=True)
    for size in (6, 7, 8):
        jitted(*arguments(size))
    traces = jitted.cache_info().traces
    last = jitted(*arguments(9))
    assert jitted.cache_info().traces == traces
    assert_same(last, jitcore.jit(function, backend="llvm", strict=True)(*arguments(9)))


def test_suppression_of_ties_empty_boxes_and_no_boxes():
    boxes = np.float32([[0, 0, 1, 1], [1, 1, 0, 0], [0.5, 0.5, 0.5, 2], [3, 3, 4, 4]])
    scores, thresholds = np.float32([2, 2, 1, np.nan]), np.float32([0.5, 0])
    assert_same(
        ops.non_max_suppression_v4(boxes, scores, [3], *thresholds), (np.int32([0, 2, 0]), np.int32(2))
    )
    nothing = ops.non_max_suppression_v4(boxes[:0], scores[:0], [2], *thresholds)
    assert_same(nothing, (np.int32([0, 0]), np.int32(0)))


def lstm_without(position):
    operands = [*direction(4, 5, 3), *zeros(5, 3, 5)]
    operands[position - 1] = None
    return lambda x: ops.unidirectional_sequence_lstm(x[0], *operands)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.transpose_conv([1, 9, 5, 1], x, x), "convolves to 9 pixels, but the image has 5"),
        (lambda x: ops.transpose_conv([1, 5, 5, 2], x, x), "a batch of 1 and 1 channels"),
        (lambda x: ops.conv_2d(x.astype("i1"), x.astype("i1")), "floating-point type, not int8"),
        (lambda x: convolution_2d_transpose_bias(x, x, x[0, 0, 0], custom_options=b"\1"), "positive strides"),
        (lambda x: ops.resize_bilinear(x, [0, 3]), "cannot resize 5 pixels to 0"),
        (lambda x: ops.resize_bilinear(x, [2, 3], align_corners=True, half_pixel_centers=True), "exclude"),
        (lambda x: ops.fully_connected(x, x[0, 0], weights_format=127), "not a multiple of 16"),
        (lambda x: ops.fake_quant(x, min=1.0, max=1.0), "cannot quantize"),
        (lambda x: ops.rms_norm(x, x[0, 0, :, 0]), "could not broadcast"),
        (lambda x: ops.rope(x[..., :3], x[..., :3], x[..., :3]), "3, which is odd"),
        (lambda x: ops.unidirectional_sequence_lstm(x[0], x[0, 0]), "20 to 24 operands, not 2"),
        (lstm_without(6), "the forget gate's recurrent weights must be given"),
        (lstm_without(16), "a projection bias, but no projection"),
        (lstm_without(19), "the cell state must be given"),
        (
            lambda x: ops.svdf(x[0, 0], x[0, 0], x[0, 0, :, :1], None, x[0, :, :, 0], rank=2),
            "cannot have rank 2",
        ),
        (
            lambda x: ops.bcq_gather(x[0, 0, 0], x[0, 0].T.astype("i4"), [0], [[1, 5]]),
            "the scales must be 5, not 4",
        ),
        (
            lambda x: ops.bcq_gather(
                x[0, 0, 0], x[0, 0].T.astype("i4"), [0], [[1, 4]], input_hidden_size=161
            ),
            "have 160 bits",
        ),
    ],
)
def test_wrong_operands_are_refused(call, message):
    with pytest.raises(jitcore.JitcoreError, match=message):
        jitcore.jit(call, strict=True)(floats(1, 5, 5, 4))
