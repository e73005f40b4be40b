"""Saving and loading: what is written, that other runtimes agree with it, and what is refused."""

import io
import math
import os

import flatbuffers
import numpy as np
import pytest
from circle_schema import circle

import jitcore
from jitcore import ModelError, ops
from jitcore.serialize import container, reader, schema
from tests.litert import run_litert
from tests.support import assert_same, noise

X, W, B = noise(6, 8, dtype="f4"), noise(8, 5, dtype="f4", seed=1), noise(5, dtype="f4", seed=2)
CUBE = noise(4, 6, 8, dtype="f4", seed=3)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layer(x, w, b):
    return softmax(np.maximum(x @ w + b, 0))


def shared_product(x):
    y = x @ W
    return y + B, np.maximum(y, 0)


def with_dead_code(x):
    np.cumsum(np.exp(x))
    return -x


@jitcore.op
def swish(x, *, beta=1.0):
    return x / (1 + np.exp(-beta * x))


def saved(path, function, *arguments):
    jitcore.save(jitcore.jit(function).trace(*arguments), path)
    return path


def builtins_of(path):
    return " ".join(
        step.operator.builtin for step in reader.read(container.unpack(path.read_bytes()))[0].operations
    )


def as_arrays(result):
    return tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)


def assert_round_trip(path, function, *arguments):
    expected = as_arrays(function(*arguments))
    inputs = [np.asarray(item, order="C") for item in arguments]
    assert_same(jitcore.load(saved(path, function, *arguments))(*inputs), expected)
    assert_same(run_litert(path, *inputs), expected)


@pytest.mark.parametrize(("function", "arguments"), [(gelu, [X]), (layer, [X, W, B])])
def test_both_formats_reload(function, arguments, backend, tmp_path):
    for name, identifier, version in (("a.circle", b"CIR0", 0), ("a.tflite", b"TFL3", 3)):
        data = saved(tmp_path / name, function, *arguments).read_bytes()
        assert (data[4:8], circle.Model.Model.GetRootAs(data).Version()) == (identifier, version)
        assert_same(jitcore.load(data, backend)(*arguments), function(*arguments))
    assert_same(run_litert(tmp_path / "a.tflite", *arguments), function(*arguments))


IDIOMS = {
    "weights as inputs": (layer, [X, W, B], "TRANSPOSE FULLY_CONNECTED SOFTMAX"),
    "constant weights": (lambda x: layer(x, W, B[None]), [CUBE], "FULLY_CONNECTED SOFTMAX"),
    "transposed weights": (lambda x, w: B + x @ w.T, [X, W.T.copy()], "FULLY_CONNECTED"),
    "product used twice": (shared_product, [X], "FULLY_CONNECTED ADD RELU"),
    "bias after relu": (lambda x: np.maximum(x @ W, 0) + B, [X], "FULLY_CONNECTED ADD"),
    "bias down the rows": (lambda x: x @ W + B[:, None], [X[:5]], "FULLY_CONNECTED ADD"),
    "floor above zero": (lambda x: np.maximum(x @ W, 0.5), [X], "FULLY_CONNECTED MAXIMUM"),
    "vectors": (lambda x: x @ W @ B, [X[0]], "RESHAPE FULLY_CONNECTED FULLY_CONNECTED RESHAPE"),
    "stacks": (lambda x: x @ x.transpose(0, 2, 1), [CUBE], "TRANSPOSE BATCH_MATMUL"),
    "softmax of a view": (lambda x: softmax(x.T), [X], "TRANSPOSE SOFTMAX"),
    "softmax of columns": (lambda x: softmax(x, 0), [X[:, :6].copy()], "REDUCE_MAX SUB EXP SUM DIV"),
    "reductions": (lambda x: (x.mean((0, 2)), x.min()), [CUBE], "MEAN REDUCE_MIN"),
    "casts": (lambda x: (x * 9).astype(np.int32) * 2, [X], "MUL CAST MUL"),
    "ramps": (lambda x: x + np.arange(8, dtype=np.float32) / 3, [X], "DIV ADD"),
    "selection": (lambda x: np.where(x > 0, x, 0.1 * x), [X], "GREATER MUL SELECT_V2"),
    "own operator": (lambda x: swish(x, beta=2.0), [X], "MUL EXP ADD DIV"),
    "dead code": (with_dead_code, [X], "NEG"),
    "inputs as outputs": (lambda x: (x, x, np.ones(3, "f4")), [X], "RESHAPE RESHAPE SELECT_V2"),
    "scalar argument": (lambda x, scale: x * scale, [X, np.float32(3)], "MUL"),
    "reshape": (lambda x: x.reshape(2, 1, 96), [CUBE], "RESHAPE"),
    "channels last": (lambda x: x.transpose(0, 2, 3, 1), [CUBE[None]], "TRANSPOSE"),
    "slice": (lambda x: x[1:, ::-2, 2:7:3], [CUBE], "STRIDED_SLICE"),
    "broadcast": (lambda x: np.broadcast_to(x, (3, 6, 8)), [X], "BROADCAST_TO"),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_numpy_becomes_idiomatic_circle(name, tmp_path):
    function, arguments, builtins = IDIOMS[name]
    assert_round_trip(tmp_path / "a.tflite", function, *arguments)
    assert builtins_of(tmp_path / "a.tflite") == builtins


def test_views_of_every_kind(tmp_path):
    def views(x):
        return (
            x[2, ::-1, 3],
            x[1, 2, 3],
            x[::-1, ::-1, ::-1],
            x[:, None, 1:2].T,
            x[:, :, 4:].reshape(4, 6, 2, 2).transpose(0, 2, 1, 3),
            x.reshape(24, 8)[1::5, ::3],
            x.transpose(1, 0, 2).reshape(6, 32),
            (-x.T).T.reshape(8, 24),
            np.broadcast_to(x[:, :1, 5], (2, 4, 3)),
        )

    assert_round_trip(tmp_path / "a.tflite", views, CUBE)
    assert_round_trip(tmp_path / "a.tflite", views, np.asfortranarray(CUBE))


def test_other_types_reload(tmp_path):
    def mixed(x, count, scale):
        return (x * scale + count).astype(np.float16) * 0.1, x[:0]

    model = jitcore.load(saved(tmp_path / "a.circle", mixed, X, 3, 0.5))
    assert_same(model(X, 4, 0.25), mixed(X, 4, 0.25))


def test_bytes_are_repeatable_and_aligned(tmp_path):
    def function(x):
        return layer(x, W, B)[:, 1:4] * B[:3]

    data = saved(tmp_path / "a.circle", function, X).read_bytes()
    assert data == saved(tmp_path / "b.circle", function, X).read_bytes()
    start = np.frombuffer(data, np.uint8).ctypes.data
    buffers = circle.Model.ModelT.InitFromPackedBuf(data, 0).buffers[1:]
    assert {(buffer.data.ctypes.data - start) % 16 for buffer in buffers} == {0}


def test_saving_replaces_a_file_whole(tmp_path):
    path = saved(tmp_path / "a.circle", gelu, X)
    before = path.read_bytes()
    with path.open("rb") as still_open:
        saved(path, layer, X, W, B)
        assert still_open.read() == before != path.read_bytes()
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match="folder"):
        saved(tmp_path / "folder", gelu, X)
    assert sorted(os.listdir(tmp_path)) == ["a.circle", "folder"]


@pytest.fixture(scope="module")
def layer_file(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("models") / "layer.circle", lambda x: layer(x, W, B), X)


def edited(path, edit):
    model = circle.Model.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    edit(model, model.subgraphs[0])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"CIR0")
    return bytes(builder.Output())


def test_sources_and_descriptions(layer_file):
    data = layer_file.read_bytes()
    for source in (layer_file, str(layer_file), data, bytearray(data), io.BytesIO(data)):
        model = jitcore.load(source)
        assert [item[:3] for item in model.inputs + model.outputs] == [
            ("x", (6, 8), np.float32),
            ("out0", (6, 5), np.float32),
        ]
    assert isinstance(model.graph, jitcore.Graph)
    assert any(kernel.startswith("contraction") for kernel in model.explain(X).kernels)
    assert_same(jitcore.jit(lambda x: model(x * 2) + 1, strict=True)(X), layer(X * 2, W, B) + 1)


def test_inputs_are_checked(layer_file, backend):
    model = jitcore.load(layer_file, backend)
    for x in (X, np.asfortranarray(X), X.astype(">f4"), np.repeat(X, 2, 1)[:, ::2]):
        assert_same(model(x), layer(X, W, B))
    with pytest.raises(ValueError, match=r"input 0 \(x\) .* shape \(6, 8\), not \(8, 6\)"):
        model(X.T)
    with pytest.raises(TypeError, match=r"input 0 \(x\) .* dtype float32, not int32"):
        model(X.view("i4"))
    with pytest.raises(TypeError, match=r"takes 1 input \(x\), not 2"):
        model(X, X)


def test_device_arrays_stay_on_the_device(layer_file):
    model = jitcore.load(layer_file)
    column_major = jitcore.jit(lambda x: x.T * 1)(jitcore.to_device(X.T))
    for x in (jitcore.to_device(X), column_major):
        result = model(x)
        assert isinstance(result, jitcore.DeviceArray)
        assert_same(np.asarray(result), layer(X, W, B))
    assert_same(model(X), layer(X, W, B))
    with pytest.raises(jitcore.BackendError, match="live on opencl"):
        jitcore.load(layer_file, "llvm")(column_major)


def test_open_sizes(layer_file, tmp_path):
    def open_rows(model, graph):
        graph.tensors[0].shapeSignature = [-1, 8]

    jitcore.save(jitcore.load(edited(layer_file, open_rows)), tmp_path / "again.circle")
    model = jitcore.load(tmp_path / "again.circle")
    assert model.inputs[0].signature == (None, 8)
    for rows in (6, 1, 4, 6, 0):
        assert_same(model(X[:rows]), layer(X[:rows], W, B))
    with pytest.raises(ValueError, match=r"\(None, 8\), not \(6, 7\)"):
        model(X[:, :7])


def test_one_error_lists_all_that_is_unsupported(layer_file):
    def edit(model, graph):
        model.operatorCodes[1] = schema.table("OperatorCode", deprecated_builtin_code=-8)
        graph.operators[0].builtinOptions.weightsFormat = 1
        _, weights, _, product, _ = graph.tensors
        weights.compressionType, product.type = 1, 5

    with pytest.raises(ModelError) as caught:
        jitcore.load(edited(layer_file, edit)).explain()
    for part in ("RUN_MODEL", "WeightsFormat 1 ", "compressed", "STRING"):
        assert part in str(caught.value)


def test_computed_axes_are_refused(tmp_path):
    def edit(model, graph):
        graph.tensors[1].buffer, graph.inputs = 0, [0, 1]

    path = saved(tmp_path / "a.circle", lambda x: ops.transpose(x, [1, 0]), X)
    with pytest.raises(ModelError, match="TRANSPOSE with a computed permutation"):
        jitcore.load(edited(path, edit)).explain()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model, graph: model.subgraphs.clear(), "no subgraph"),
        (lambda model, graph: graph.operators.reverse(), "used before"),
        (lambda model, graph: setattr(graph, "outputs", [-2]), "no tensor -2"),
        (lambda model, graph: setattr(graph.tensors[1], "shape", [5, 9]), "needs 180 bytes, but has 160"),
        (
            lambda model, graph: setattr(graph.tensors[4], "shape", [5, 6]),
            r"SOFTMAX.*declares float32 \(5, 6",
        ),
        (lambda model, graph: setattr(graph.operators[0], "inputs", [0, -1]), "'weights' is missing"),
    ],
)
def test_inconsistent_files_are_refused(edit, message, layer_file):
    with pytest.raises(ModelError, match=message):
        jitcore.load(edited(layer_file, edit)).explain()


def test_files_that_are_not_models(layer_file, tmp_path):
    data, path = layer_file.read_bytes(), tmp_path / "bad.circle"
    cuts = [(data[:size], "truncated") for size in range(8, len(data) - 16, 7)]
    for content, cause in [(b"", "empty"), (bytes(64), "not a Circle"), (b"hello", "not a Circle"), *cuts]:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=f"bad.circle: .*{cause}"):
            jitcore.load(path)
