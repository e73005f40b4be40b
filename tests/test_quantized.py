"""Quantized operators, one to a file, against LiteRT's reference kernels or against exact arithmetic."""

import dataclasses

import flatbuffers
import numpy as np
import pytest

import jitcore
from jitcore import ModelError, ops
from jitcore.ir import graph
from tests.litert import run_litert
from tests.ops.circle_harness import TABLES, _number, _table, floats
from tests.support import assert_same

RELU, RELU_N1_TO_1, RELU6 = ({"fused_activation_function": number} for number in (1, 2, 3))
STRIDES = {"stride_w": 2, "stride_h": 1}
WINDOW = {**STRIDES, "dilation_w_factor": 1, "dilation_h_factor": 2}
POOL = {**STRIDES, "filter_width": 2, "filter_height": 3}


@dataclasses.dataclass
class Stored:
    """A tensor of the file. Only the type of a result's `data` matters."""

    data: np.ndarray
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    role: str = "input"

    @property
    def reals(self):
        shape = (-1, *[1] * (self.data.ndim - self.axis - 1))
        offsets = self.data.astype("f8") - np.reshape(self.zero_point, shape)
        return offsets * np.reshape(np.float32(self.scale), shape)

    def levels(self, reals):
        limits = np.iinfo(self.data.dtype)
        return np.clip(np.round(reals / np.float32(self.scale)) + self.zero_point, limits.min, limits.max)


def fed(dtype, shape, scale, zero_point=0, axis=0, role="input", bound=np.inf):
    limits, random = np.iinfo(dtype), np.random.default_rng([*shape, int(np.sum(scale) * 1e6)])
    data = random.integers(max(limits.min, -bound), min(limits.max, bound), shape, dtype, endpoint=True)
    return Stored(data, scale, zero_point, axis, role)


def held(dtype, shape, scale, zero_point=0, axis=0, bound=np.inf):
    return fed(dtype, shape, scale, zero_point, axis, "constant", bound)


def result(dtype, scale=None, zero_point=0):
    return Stored(np.zeros((), dtype), scale, zero_point)


def numbers(*values):
    return Stored(np.array(values, "i4"), role="constant")


def model_of(operator, inputs, output, options=None):
    tensors, buffers = [], [_table("Buffer")]
    for number, item in enumerate([*inputs, output]):
        shape, kind = item.data.shape, _number("TensorType", item.data.dtype.name.upper())
        tensor = _table("Tensor", name=f"t{number}", type=kind, shape=shape, is_variable=item.role == "state")
        if item.role == "constant":
            tensor.buffer = len(buffers)
            buffers.append(_table("Buffer", data=item.data.reshape(-1).view("u1")))
        if item.scale is not None:
            scale, zero_point = map(np.ravel, np.broadcast_arrays(item.scale, item.zero_point))
            fields = {"scale": scale.tolist(), "zero_point": zero_point.tolist()}
            tensor.quantization = _table("QuantizationParameters", **fields, quantized_dimension=item.axis)
        tensors.append(tensor)
    table, code, outputs = TABLES[operator], _number("BuiltinOperator", operator), [len(inputs)]
    step = _table("Operator", inputs=[*range(len(inputs))], outputs=outputs)
    if table != "NONE":
        step.builtinOptionsType = _number("BuiltinOptions", table)
        step.builtinOptions = _table(table, **options or {})
    given = [number for number, item in enumerate(inputs) if item.role == "input"]
    model = _table(
        "Model",
        version=3,
        operator_codes=[_table("OperatorCode", builtin_code=code, deprecated_builtin_code=min(code, 127))],
        subgraphs=[_table("SubGraph", tensors=tensors, inputs=given, outputs=outputs, operators=[step])],
        buffers=buffers,
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def arguments(inputs):
    return [item.data for item in inputs if item.role == "input"]


def layer(dtype, shape, filters, axis=0):
    """Data, weights and bias, and a result, as TensorFlow quantizes them to `dtype`."""
    count = filters[axis]
    if dtype == "u1":
        data, weights = fed(dtype, shape, 0.021, 131), held(dtype, filters, 0.003, 119)
    else:
        data = fed(dtype, shape, 0.021, -7) if dtype == "i1" else fed(dtype, shape, 0.00008)
        weights = held("i1", filters, np.linspace(0.001, 0.004, count), 0, axis, bound=127)
    bias = held("i8" if dtype == "i2" else "i4", [count], data.scale * weights.scale, bound=5000)
    output = {"u1": result("u1", 0.031, 100), "i1": result("i1", 0.031, -20), "i2": result("i2", 0.00013)}
    return [data, weights, bias], output[dtype]


def narrow_cases(dtype):
    """Those that agree with LiteRT in every bit, for 8- and 16-bit activations."""
    unit, middle = (1 / 256, 0) if dtype == "i2" else (1, 128 * (dtype == "u1"))

    def grid(scale, shift):
        return scale * unit, middle + shift * (dtype != "i2")

    x, y = fed(dtype, (2, 9, 10, 8), *grid(0.05, 9)), fed(dtype, (10, 8), *grid(0.037, -30))
    same, other = result(dtype, *grid(0.05, 9)), result(dtype, *grid(0.061, -3))
    (image, filters, bias), output = layer(dtype, (2, 5, 4, 6), (7, 3, 2, 6))
    yield "CONV_2D", *layer(dtype, (2, 9, 10, 6), (7, 3, 3, 6)), WINDOW | RELU6
    yield "DEPTHWISE_CONV_2D", *layer(dtype, (2, 9, 10, 4), (1, 3, 3, 8), 3), WINDOW | {"depth_multiplier": 2}
    yield "TRANSPOSE_CONV", [numbers(2, 5, 8, 7), filters, image, bias], output, STRIDES
    yield "FULLY_CONNECTED", *layer(dtype, (200, 33), (19, 33)), RELU
    yield "ADD", [x, y], other, RELU6 | {"pot_scale_int16": False}
    yield "SUB", [x, dataclasses.replace(y, role="constant")], other, {"pot_scale_int16": False}
    yield "MUL", [x, y], result(dtype, *grid(0.11, 5)), {}
    yield "AVERAGE_POOL_2D", [x], same, POOL
    yield "MAX_POOL_2D", [x], same, POOL | RELU_N1_TO_1
    yield "PAD", [y, numbers([1, 2], [0, 3])], result(dtype, y.scale, y.zero_point), {}
    yield "TRANSPOSE", [x, numbers(3, 1, 0, 2)], same, {}
    yield "REDUCE_MAX", [x, numbers(1)], same, {}
    yield "QUANTIZE", [x], result("i1", 0.043, 4), {}
    yield "QUANTIZE", [Stored(np.arange(-600, 600, dtype="f4") / 8)], result(dtype, *grid(0.25, 3)), {}
    yield "DEQUANTIZE", [x], result("f4"), {}


def tied_cases(dtype):
    """A factor of one quarter puts many results, of both signs, halfway between two levels."""
    shift = 4 * (dtype == "u1")
    x, output = fed(dtype, (1, 9, 9, 4), 1, shift, bound=9), result(dtype, 4, 25 * shift)
    bias = held("i8" if dtype == "i2" else "i4", [3], 1, bound=9)
    for name, shape, options in (("CONV_2D", (3, 1, 1, 4), WINDOW), ("FULLY_CONNECTED", (3, 4), {})):
        yield name, [x, held("u1" if shift else "i1", shape, 1, shift, bound=9), bias], output, options


BYTES, WORDS = fed("i1", (2, 9, 10, 8), 0.05, 9), fed("i2", (40, 8), 0.0002)
MATRICES = [fed("i1", (3, 20, 17), 0.02, 5), fed("i1", (3, 17, 17), 0.004, -9)]
DOUBLED = [BYTES, numbers(18, 20)]
EXACT = [
    *(case for dtype in ("i1", "u1", "i2") for case in narrow_cases(dtype)),
    ("BATCH_MATMUL", MATRICES, result("i1", 0.03, 3), {"adjoint_rhs": True}),
    ("RESIZE_BILINEAR", DOUBLED, result("i1", 0.05, 9), {"half_pixel_centers": True}),
    *(case for dtype in ("i1", "u1", "i2") for case in tied_cases(dtype)),
    ("QUANTIZE", [BYTES], result("u1", 0.05, 137), {}),
    ("QUANTIZE", [BYTES], result("i2", 0.00013), {}),
    ("QUANTIZE", [WORDS], result("i4", 0.00003), {}),
    ("LOGISTIC", [BYTES], result("i1", 1 / 256, -128), {}),
    ("ARG_MAX", [BYTES, numbers(2)], result("i4"), {"output_type": 2}),
    ("LESS", [BYTES, fed("i1", (8,), 0.0317, -4)], result("?"), {}),
    ("DEQUANTIZE", [held("i1", (4, 3, 5), [0.1, 0.2, 0.3], [0, 1, -2], 1)], result("f4"), {}),
    ("DEQUANTIZE", [Stored(floats(4, 5).astype("f2"))], result("f4"), {}),
]
# LiteRT approximates these in fixed point.
CLOSE = [
    ("SOFTMAX", [BYTES], result("i1", 1 / 256, -128), {"beta": 1.0}),
    ("TANH", [BYTES], result("i1", 1 / 128), {}),
    ("MEAN", [BYTES, numbers(1, 2)], result("i1", 0.011, -5), {}),
    ("HARD_SWISH", [BYTES], result("i1", 0.03, -100), {}),
    ("LEAKY_RELU", [WORDS], result("i2", 0.00017), {"alpha": 0.3}),
    ("CONCATENATION", [fed("u1", (5, 4), 0.1, 3), fed("u1", (2, 4), 0.07, 90)], result("u1", 0.12, 50), {}),
]


@pytest.mark.parametrize(
    ("case", "levels"),
    [
        pytest.param(case, levels, id=f"{case[0]}-{case[1][0].data.dtype}-{case[2].data.dtype}")
        for cases, levels in ((EXACT, 0), (CLOSE, 1))
        for case in cases
    ],
)
def test_matches_litert(case, levels, quick_backend, tmp_path):
    model, path = jitcore.load(model_of(*case), quick_backend), tmp_path / "model.tflite"
    jitcore.save(model, path)
    got, expected = model(*arguments(case[1])), run_litert(path, *arguments(case[1]))
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert len(np.unique(expected)) > (1 if expected.dtype == bool else 8)
    assert np.abs(got.astype("f8") - expected).max() <= levels


def test_svdf_keeps_saturated_responses(quick_backend):
    x, features = fed("i1", (2, 12), 0.05, -9), held("i1", (6, 12), 0.01)
    time, bias = held("i2", (6, 3), 0.001, bound=1000), held("i4", (3,), 2e-7, bound=10**6)
    state, y = Stored(np.zeros((2, 18), "i2"), 0.0002, role="state"), result("i1", 0.1, -128)
    content = model_of("SVDF", [x, features, time, bias, state], y, RELU | {"rank": 2})
    model, memory = jitcore.load(content, quick_backend), np.zeros((2, 6, 3))
    for shift in range(5):
        x.data = np.roll(x.data, shift)
        newest = state.levels(x.reals @ features.reals.T) * state.scale
        memory = np.concatenate([memory[..., 1:], newest[..., None]], 2)
        expected = y.levels((memory * time.reals).reshape(2, 3, 6).sum(2) + bias.reals)
        assert np.abs(model(x.data) - expected).max() <= 1
    assert np.abs(memory).max() >= 32767 * state.scale


def sums_of(model):
    def walk(nodes):
        for node in nodes:
            yield from walk(node.body) if isinstance(node, graph.Call) else [node]

    return [node.outputs[0].dtype.name for node in walk(model.graph.nodes) if isinstance(node, graph.Reduce)]


@pytest.mark.parametrize(
    ("data", "weights", "output", "total"),
    [
        # Samsung's: a zero point for each channel, and 16-bit weights whose sums leave 32 bits.
        (("u1", 0.02, 120), ("u1", [0.002, 0.001, 0.003], [100, 131, 150]), ("u1", 0.04, 128), "int32"),
        (("i2", 1e-4, 0), ("i2", [7e-6, 5e-6, 3e-6], [3044, -900, 0]), ("i2", 2e-4, 0), "int64"),
        (("i2", 1e-4, 0), ("i1", [2e-3, 1e-3, 3e-3], 0), ("i2", 2e-4, 0), "int32"),
        # Factors above one, and so far from one that everything saturates or vanishes.
        (("i1", 0.5, 3), ("i1", [1e-30, 1e-3, 1e9], 0), ("i1", 0.25, -1), "int32"),
        (("i2", 0.5, 0), ("i2", [1e-30, 1e-6, 1e9], 0), ("i2", 0.25, 0), "int64"),
        # Scales along the summed axis cannot be taken out of the sum.
        (("i1", 0.02, 3), ("i1", np.linspace(0.001, 0.003, 64), 0, 1), ("i1", 0.04, 0), "float32"),
    ],
)
def test_products_beyond_litert(data, weights, output, total, quick_backend):
    x, w, y = fed(data[0], (50, 64), *data[1:]), held(weights[0], (3, 64), *weights[1:]), result(*output)
    model = jitcore.load(model_of("FULLY_CONNECTED", [x, w], y), quick_backend)
    assert np.abs(model(x.data) - y.levels(x.reals @ w.reals.T)).max() <= 1
    assert sums_of(model) == [total]


def dynamic_range_cases():
    def weights(shape, axis=None):
        scale = 0.02 if axis is None else np.linspace(0.01, 0.03, shape[axis])
        return held("i1", shape, scale, 0, axis or 0, bound=127)

    def bias(count):
        return Stored(floats(count), role="constant")

    rows, images = floats(3, 5, 16) * np.float32([[[1]], [[0]], [[40]]]) + 0.25, floats(2, 9, 10, 6) + 0.25
    rows[1, 2], images[1] = 0, images[1] * 9
    for is_asymmetric in (False, True):
        options = {"asymmetric_quantize_inputs": is_asymmetric}
        yield "FULLY_CONNECTED", [Stored(rows), weights((7, 8)), bias(7)], options | RELU
        yield "FULLY_CONNECTED", [Stored(rows), weights((7, 16), 0)], options | {"keep_num_dims": True}
        yield "BATCH_MATMUL", [Stored(rows), weights((3, 16, 9))], options
    yield "BATCH_MATMUL", [Stored(rows), weights((3, 9, 5))], {"adjoint_lhs": True, "adjoint_rhs": True}
    for axis in (None, 0):
        yield "CONV_2D", [Stored(images), weights((7, 3, 3, 6), axis), bias(7)], WINDOW | RELU6
    filters = [weights((1, 3, 3, 12), 3), bias(12)]
    yield "DEPTHWISE_CONV_2D", [Stored(images), *filters], WINDOW | {"depth_multiplier": 2}


@pytest.mark.parametrize(("name", "inputs", "options"), [*dynamic_range_cases()])
def test_dynamic_range_products_match_litert(name, inputs, options, quick_backend, tmp_path):
    model, path = (
        jitcore.load(model_of(name, inputs, result("f4"), options), quick_backend),
        tmp_path / "m.tflite",
    )
    jitcore.save(model, path)
    got, expected = model(*arguments(inputs)), run_litert(path, *arguments(inputs))
    # Float arithmetic on the same weights is a thousand times further off.
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6 * np.abs(expected).max())
    assert sums_of(model)[-1] == "int32"


def test_dynamic_range_weights_may_be_declared_unsigned():
    x, w = Stored(floats(5, 16)), held("i1", (4, 16), 0.02)
    x.data[1, 3] = np.nan
    signed, unsigned = (
        jitcore.load(model_of("FULLY_CONNECTED", [x, item], result("f4")))(x.data)
        for item in (w, dataclasses.replace(w, data=w.data.view("u1")))
    )
    assert_same(unsigned, signed, exact=True)
    np.testing.assert_allclose(signed, x.data @ w.reals.T, atol=0.02 * np.nanmax(np.abs(signed)))


@pytest.mark.parametrize(
    ("scale", "zero_point", "message"),
    [(-1.0, 0, "scale"), (np.nan, 0, "scale"), (np.inf, 0, "scale"), (0.1, 128, "zero point outside int8")],
)
def test_senseless_parameters_are_refused(scale, zero_point, message):
    with pytest.raises(ModelError, match=f"'t1' has a {message}"):
        jitcore.load(model_of("RELU", [BYTES], result("i1", scale, zero_point)))(BYTES.data)


def test_conversions_from_python(quick_backend):
    x = np.array([0.25, -0.25, np.nextafter(np.float32(0.25), 0), 1.25, 1e30, -np.inf, np.nan], "f4")

    def convert(x):
        levels = ops.quantize(x, 0.5, np.uint8(10))
        return levels, ops.dequantize(levels, 0.5, 10), ops.quantize(x, 0.5, np.int32(0))

    expected = (
        np.array([11, 9, 10, 13, 255, 0, 0], "u1"),
        np.array([0.5, -0.5, 0, 1.5, 122.5, -5, -5], "f4"),
        np.array([1, -1, 0, 3, 2**31 - 128, -(2**31), -(2**31)], "i4"),
    )
    assert_same(jitcore.jit(convert, backend=quick_backend)(x), expected)
    assert_same(
        ops.dequantize(np.array([[1, 2]], "i1"), np.array([[2], [3]], "f4")), np.float32([[2, 4], [3, 6]])
    )
    with pytest.raises(TypeError, match="need a scale"):
        ops.quantize(x)
    with pytest.raises(TypeError, match="must be integers"):
        ops.dequantize(x, 0.5)
