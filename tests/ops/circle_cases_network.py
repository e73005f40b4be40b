"""Cases for the layers of neural networks. What LiteRT does not run has an oracle in plain NumPy."""

import functools

import numpy as np

from tests.ops.circle_harness import Case, floats, whole_numbers

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
ACTIVATION = "fused_activation_function"


def several(*shapes):
    return [None if shape is None else floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def described(operator, oracle, inputs, options, **others):
    """A case whose oracle takes the options as keywords."""
    return Case(operator, inputs, options, oracle=functools.partial(oracle, **options), **others)


def relu_if(x, activation):
    return np.maximum(x, 0) if activation == RELU else x


UNARY = [
    "RELU",
    "RELU6",
    "RELU_N1_TO_1",
    "RELU_0_TO_1",
    "LOGISTIC",
    "ELU",
    "HARD_SWISH",
    "LOG_SOFTMAX",
    "GELU",
]
ACTIVATIONS = [
    *(Case(name, [floats(*shape) * 4]) for name in UNARY for shape in [(37,), (2, 3, 4, 5)]),
    Case("GELU", [floats(3, 9)], {"approximate": True}),
    Case("LOG_SOFTMAX", [floats(3, 9) * 500]),
    Case("SOFTMAX", [floats(3, 9)], {"beta": 0.5}),
    Case("SOFTMAX", [floats(2, 3, 4, 5) * 100], {"beta": 2.0}),
    Case("LEAKY_RELU", [floats(3, 9)], {"alpha": 0.1}),
    Case("LEAKY_RELU", [floats(2, 3, 4)], {"alpha": 1.5}),
    Case("PRELU", several((2, 4, 5, 3), (1, 1, 3))),
    Case("PRELU", several((4, 5), (4, 5))),
    Case("FAKE_QUANT", [floats(9, 40)], {"min": -1.3, "max": 1.7, "num_bits": 4}),
    Case("FAKE_QUANT", [floats(200)], {"min": 0.4, "max": 1.5, "num_bits": 8}),
    Case("FAKE_QUANT", [np.arange(-8, 40, dtype="f4") / 4], {"min": 0.0, "max": 7.0, "num_bits": 3}),
    Case(
        "FAKE_QUANT",
        [floats(99) * 5],
        {"min": -7.0, "max": 7.0, "num_bits": 4, "narrow_range": True},
        oracle=lambda x: np.clip(np.rint(x), -7, 7),
    ),
]


def shuffled_product(x, weights, bias):
    rows, columns = weights.shape
    return x @ weights.reshape(rows // 16, columns, 16).transpose(0, 2, 1).reshape(rows, columns).T + bias


def window(padding, height, width, **others):
    return {"padding": padding, "stride_h": height, "stride_w": width, **others}


LAYERS = [
    Case("CONV_2D", several((2, 9, 8, 4), (6, 3, 2, 4), (6,)), window(SAME, 2, 3, **{ACTIVATION: RELU6})),
    Case("CONV_2D", several((1, 9, 8, 6), (9, 2, 3, 2), (9,)), window(VALID, 1, 2, dilation_h_factor=3)),
    Case("DEPTHWISE_CONV_2D", several((2, 7, 8, 3), (1, 3, 3, 3), (3,)), window(SAME, 2, 1)),
    Case(
        "DEPTHWISE_CONV_2D",
        several((1, 7, 8, 3), (1, 2, 3, 6), (6,)),
        window(VALID, 1, 1, depth_multiplier=2, dilation_w_factor=2, **{ACTIVATION: RELU}),
    ),
    *(
        Case(name, [floats(*shape)], {"filter_height": 3, "filter_width": 4, **options})
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
        for shape, options in [
            ((2, 7, 9, 3), window(SAME, 2, 1)),
            ((1, 8, 11, 2), window(VALID, 3, 2, **{ACTIVATION: RELU_N1_TO_1})),
        ]
    ),
    Case("FULLY_CONNECTED", several((2, 3, 5), (4, 5), (4,)), {"keep_num_dims": True, ACTIVATION: RELU}),
    Case("FULLY_CONNECTED", several((2, 3, 4), (7, 6), None)),
    Case(
        "FULLY_CONNECTED", several((3, 5), (32, 5), (32,)), {"weights_format": 127}, oracle=shuffled_product
    ),
    Case("BATCH_MATMUL", several((2, 1, 5, 3), (4, 5, 6)), {"adjoint_lhs": True}),
    Case("BATCH_MATMUL", several((3, 5), (2, 4, 5)), {"adjoint_rhs": True}),
]

RESAMPLING = [
    # Sizes that are inputs of the model.
    Case("RESIZE_BILINEAR", [floats(1, 4, 5, 2), np.int32([7, 3])], {"align_corners": True}),
    Case(
        "TRANSPOSE_CONV", [np.int32([1, 7, 6, 2]), *several((2, 3, 3, 4), (1, 4, 3, 4))], window(SAME, 2, 2)
    ),
    *(
        Case("TRANSPOSE_CONV", [[2, *size, 5], *several((5, *taps, 3), (2, 4, 3, 3), bias)], options)
        for size, taps, bias, options in [
            ((8, 6), (3, 3), (5,), window(SAME, 2, 2, **{ACTIVATION: RELU})),
            ((7, 9), (4, 5), None, window(SAME, 2, 3)),
            ((4, 3), (3, 2), (5,), window(SAME, 1, 1)),
            ((12, 5), (2, 1), (5,), window(SAME, 3, 2)),
            ((9, 8), (3, 2), None, window(VALID, 2, 3)),
            ((10, 9), (3, 5), (5,), window(VALID, 2, 2, **{ACTIVATION: RELU6})),
            ((7, 5), (5, 4), (5,), window(SAME, 2, 2)),
        ]
    ),
    *(
        Case(name, [floats(*shape), size], options)
        for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for shape, size in [((2, 5, 14, 3), [13, 46]), ((1, 9, 6, 2), [1, 4])]
        for options in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ),
    Case(
        "RESIZE_NEAREST_NEIGHBOR",
        [whole_numbers(1, 3, 5, 2, dtype="i1"), [5, 3]],
        {"align_corners": True, "half_pixel_centers": True},
    ),
]


def instance_norm(x, gamma, beta, epsilon, fused_activation_function=0):
    last = x.astype("f8") if x.ndim == 4 else x.astype("f8").transpose(0, 2, 1)[:, None]
    result = (last - last.mean((1, 2), keepdims=True)) / np.sqrt(last.var((1, 2), keepdims=True) + epsilon)
    result = relu_if(result * gamma + beta, fused_activation_function).astype("f4")
    return result if x.ndim == 4 else result[:, 0].transpose(0, 2, 1)


def rms_norm(x, gamma, epsilon):
    return gamma * x / np.sqrt(np.mean(x**2, -1, keepdims=True) + epsilon)


def rope(x, sin, cos, mode):
    half = x.shape[-1] // 2
    first, second = (np.s_[..., ::2], np.s_[..., 1::2]) if mode else (np.s_[..., :half], np.s_[..., half:])
    turned = np.empty_like(x)
    turned[first], turned[second] = -x[second], x[first]
    return x * cos + turned * sin


NORMALIZATIONS = [
    Case("L2_NORMALIZATION", [floats(2, 3, 4, 5)]),
    Case("L2_NORMALIZATION", [floats(3, 7) * np.float32([[1], [0], [1e-8]])]),
    Case(
        "L2_NORMALIZATION",
        [floats(3, 7)],
        {ACTIVATION: RELU},
        oracle=lambda x: np.maximum(x / np.linalg.norm(x, axis=1, keepdims=True), 0),
    ),
    *(
        Case("LOCAL_RESPONSE_NORMALIZATION", [floats(*shape)], options, optimized=True)
        for shape, options in [
            ((2, 3, 4, 9), {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}),
            ((1, 2, 2, 3), {"radius": 4, "bias": 2.0, "alpha": 2.0, "beta": 0.5}),
        ]
    ),
    described("INSTANCE_NORM", instance_norm, several((2, 5, 4, 3), (3,), (3,)), {"epsilon": 0.1}),
    described(
        "INSTANCE_NORM", instance_norm, several((2, 4, 4), (4,), (1,)), {"epsilon": 0.01, ACTIVATION: RELU}
    ),
    described("RMS_NORM", rms_norm, several((2, 3, 8), (8,)), {"epsilon": 0.1}),
    described("RMS_NORM", rms_norm, several((2, 3, 2, 19), (1,)), {"epsilon": 1e-3}),
    *(
        described("ROPE", rope, several(shape, table, table), {"mode": mode})
        for shape, table in [((2, 3, 5, 8), (1, 1, 5, 8)), ((1, 2, 1, 6), (6,))]
        for mode in (0, 1)
    ),
]


def direction(features, cells, width=None, coupled=False, peepholes=False, diagonal=False, seed=0):
    """Operands 1 to 17 of an LSTM. A `width` asks for a projection."""
    shapes = [
        *[(cells, features)] * 4,
        *[(cells,) if diagonal else (cells, width or cells)] * 4,
        *[(cells,) if peepholes else None] * 3,
        *[(cells,)] * 4,
        *([(width, cells), (width,)] if width else [None, None]),
    ]
    absent = (0, 4, 8, 11) if coupled else ()
    return [
        None if shape is None or n in absent else floats(*shape, seed=seed + n) / 2
        for n, shape in enumerate(shapes)
    ]


def zeros(batch, *widths):
    return [np.zeros((batch, width), "f4") for width in widths]


def lstm(x, operands, **options):
    return Case("UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *operands], options, variables=(18, 19))


def bidirectional(x, batch, auxiliary, **options):
    ahead, behind = direction(4, 5, peepholes=True), direction(4, 5, 5, seed=20)
    inputs = [x, *ahead, *behind, *zeros(batch, 5, 5, 5, 5), *auxiliary, *[None] * (9 - len(auxiliary))]
    return Case("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, options, variables=range(35, 39))


def gru(x, first, first_bias, second, second_bias, h, **options):
    if first.shape[1] != x.shape[2]:
        first, first_bias, second, second_bias = second, second_bias, first, first_bias
    time_axis = 0 if options.get("time_major") or len(h) == 1 else 1
    outputs = []
    for row in np.moveaxis(x, time_axis, 0):
        p = (row @ first.T + (0 if first_bias is None else first_bias)).reshape(len(h), 3, -1)
        q = (h @ second.T + (0 if second_bias is None else second_bias)).reshape(len(h), 3, -1)
        z, r = (1 / (1 + np.exp(-p[:, k] - q[:, k])) for k in (0, 1))
        n = p[:, 2] + r * q[:, 2]
        h = z * h + (1 - z) * (np.clip(n, -1, 1) if ACTIVATION in options else np.tanh(n))
        outputs.append(h)
    return np.stack(outputs if options.get("return_sequences") else outputs[-1:], time_axis)


STATEFUL = [
    lstm(floats(2, 6, 4), [*direction(4, 5), *zeros(2, 5, 5)]),
    lstm(
        floats(6, 3, 4),
        [*direction(4, 5, 3, peepholes=True), *zeros(3, 3, 5), *several(*[(5,)] * 4)],
        time_major=True,
        cell_clip=0.8,
        proj_clip=0.9,
    ),
    lstm(
        floats(1, 5, 3),
        [*direction(3, 7, coupled=True, peepholes=True), *zeros(1, 7, 7), *several(None, *[(7,)] * 3)],
        fused_activation_function=RELU6,
    ),
    lstm(
        floats(2, 4, 3), [*direction(3, 5, diagonal=True), *zeros(2, 5, 5)], diagonal_recurrent_tensors=True
    ),
    bidirectional(floats(6, 2, 4), 2, [], cell_clip=0.7, proj_clip=0.6),
    bidirectional(floats(3, 5, 4), 3, [], time_major=False, **{ACTIVATION: RELU_N1_TO_1}),
    # Merging batch-major outputs makes LiteRT disagree with its own separate ones, unless there is one item.
    bidirectional(floats(1, 5, 4), 1, [], time_major=False, merge_outputs=True),
    bidirectional(floats(5, 3, 4), 3, [], merge_outputs=True),
    bidirectional(floats(6, 2, 4, seed=1), 2, several((6, 2, 4), *[(5, 4)] * 8)),
    bidirectional(floats(6, 2, 4, seed=1), 2, [floats(6, 2, 4)]),
    Case(
        "SVDF",
        [*several((2, 5), (6, 5), (6, 4), (3,)), *zeros(2, 24)],
        {"rank": 2, ACTIVATION: RELU},
        variables=[4],
    ),
    Case(
        "SVDF",
        [*several((1, 3), (4, 3), (4, 1), None), *zeros(1, 4)],
        {"rank": 1, ACTIVATION: TANH},
        variables=[4],
    ),
]

GRUS = [
    described("GRU", gru, several(*shapes), options)
    for shapes, options in [
        ([(5, 1, 3), (12, 3), (12,), (12, 4), (12,), (1, 4)], {}),
        ([(5, 1, 3), (12, 4), None, (12, 3), (12,), (1, 4)], {"return_sequences": True}),
        (
            [(2, 5, 4), (12, 4), (12,), (12, 4), None, (2, 4)],
            {"return_sequences": True, ACTIVATION: RELU_N1_TO_1},
        ),
        ([(5, 2, 3), (12, 3), None, (12, 4), None, (2, 4)], {"time_major": True}),
    ]
]


def suppression(count, limit, *thresholds):
    name = "NON_MAX_SUPPRESSION_V5" if len(thresholds) == 3 else "NON_MAX_SUPPRESSION_V4"
    return Case(name, [floats(count, 4), floats(count, seed=1) + 2, limit, *np.float32(thresholds)])


DETECTION = [
    suppression(60, 10, 0.3, 0.5),
    suppression(12, 20, 0.1, -np.inf),
    suppression(12, 4, 0.5, 9),
    suppression(30, np.int32(7), 0.4, 1),
    suppression(60, 50, 0.6, 1.5, 0.2),
    suppression(25, 6, 0.2, 0, 0),
]

CLUSTERS = [[2, 3], [1, 2], [3, 1]]


def decoded(scales, binary, clusters, width):
    signs = np.unpackbits(binary.astype("<i4").view("u1"), 1, bitorder="little").astype("f4") * 2 - 1
    vectors = iter(scales[:, None] * signs[:, :width])
    return np.array([sum(next(vectors) for _ in range(bits)) for bits, rows in clusters for _ in range(rows)])


def bcq_product(x, scales, binary, bias, clusters, weights_hidden_size, fused_activation_function=0):
    product = decoded(scales, binary, clusters, weights_hidden_size) @ x
    return relu_if(product if bias is None else product + bias[:, None], fused_activation_function)


def bcq_gather(scales, binary, indices, clusters, input_hidden_size, axis):
    return np.take(decoded(scales, binary, clusters, input_hidden_size), indices, axis)


def codes(vectors, words):
    return [floats(vectors), whole_numbers(vectors, words, low=-(2**31), high=2**31)]


BINARY_CODED = [
    described(
        "BCQ_FULLY_CONNECTED",
        bcq_product,
        [floats(40, 3), *codes(11, 2), floats(6), CLUSTERS],
        {"weights_hidden_size": 40, ACTIVATION: RELU},
    ),
    described(
        "BCQ_FULLY_CONNECTED",
        bcq_product,
        [floats(32, 1), *codes(4, 1), None, [[1, 4]]],
        {"weights_hidden_size": 32},
    ),
    *(
        described(
            "BCQ_GATHER",
            bcq_gather,
            [*codes(11, 2), whole_numbers(2, 4, low=0, high=high), CLUSTERS],
            {"input_hidden_size": 50, "axis": axis},
        )
        for axis, high in enumerate((6, 50))
    ),
]

CASES = [*ACTIVATIONS, *LAYERS, *RESAMPLING, *NORMALIZATIONS, *STATEFUL, *GRUS, *DETECTION, *BINARY_CODED]
