"""What a file can hold beside its operators, and that loading and saving it loses none of that."""

import importlib
import os
import threading
import zipfile

import numpy as np
import pytest
from circle_schema import circle

import jitcore
from jitcore import ModelError
from jitcore.serialize import packer, schema
from tests.litert import run_litert
from tests.support import assert_same, noise
from tests.tables import Sketch, contents_of, packed, table, unpacked

X, W = noise(2, 3, dtype="f4"), noise(2, 3, dtype="f4", seed=1)


def scaled():
    sketch = Sketch()
    x = sketch.input((2, 3), name="x")
    return sketch.returns(sketch.apply("MUL", [x, sketch.constant(W)], (2, 3)))


def with_everything():
    sketch = scaled()
    sketch.model.description, sketch.graph.name, sketch.graph.debugMetadataIndex = "all of it", "first", 4
    sketch.model.metadata = [table("Metadata", name="labels", buffer=sketch.buffer(b"cat\ndog"))]
    sketch.model.metadataBuffer = [1]
    sketch.model.operatorCodes[0].version = 3
    sketch.signature("scale", {"image": 0}, {"scaled": 2})
    ranged = table("QuantizationParameters", min=[-1.0], max=[1.0], scale=[0.5], zeroPoint=[3])
    blocks = table("BlockwiseQuantization", scales=1, zeroPoints=-1, blockSize=32)
    blockwise = table("QuantizationParameters", detailsType=2, details=blocks)
    sketch.subgraph()
    inputs = [
        sketch.input((1, 4), "i1", name="ünicode", quantization=ranged, shapeSignature=[-1, 4], hasRank=True),
        sketch.tensor((2, 32), type=20, buffer=sketch.buffer(bytes(32)), quantization=blockwise),
        sketch.tensor((1,), type=5, buffer=sketch.buffer(b"not parsed")),
        sketch.tensor((4,), isVariable=True),
        -1,
    ]
    raw = np.arange(5, dtype=np.uint8)
    y = sketch.apply("CUSTOM", inputs, (4,), custom="Mine", customOptions=raw, intermediates=[3])
    y = sketch.apply("HASHTABLE", [y], (4,), options=table("HashtableOptions", tableId=7))
    concatenation = table("StablehloConcatenateOptions", dimension=1)
    y = sketch.apply("STABLEHLO_CONCATENATE", [y], (4,), builtinOptions2=concatenation, builtinOptions2Type=1)
    sketch.signature("other", {"q": 0}, {"y": y})
    return sketch.returns(y)


@pytest.mark.parametrize("limit", [packer.INLINE_LIMIT, 0])
def test_a_trip_through_circle_loses_nothing(limit, tmp_path, monkeypatch):
    first, between, last = tmp_path / "first.tflite", tmp_path / "between.circle", tmp_path / "last.tflite"
    first.write_bytes(bytes(with_everything()))
    with zipfile.ZipFile(first, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    with monkeypatch.context() as patch:
        patch.setattr(packer, "INLINE_LIMIT", limit)
        jitcore.save(jitcore.load(first), between)
    jitcore.save(jitcore.load(between), last)
    assert contents_of(last) == contents_of(first)
    main, other = unpacked(between.read_bytes()).subgraphs
    assert main.debugMetadataIndex == 4
    assert other.tensors[1].type == circle.TensorType.TensorType.UINT4
    assert other.tensors[1].quantization.details.blockSize == 32
    assert jitcore.load(between).metadata == {"labels": b"cat\ndog"}


def test_only_what_a_call_reaches_has_to_be_supported():
    model = jitcore.load(bytes(with_everything()))
    assert_same(model(X), X * W)
    for use in (lambda other: other.graph, lambda other: other(np.zeros((1, 4), "i1"))):
        with pytest.raises(ModelError, match=r"STRING.*UINT4.*CUSTOM Mine, HASHTABLE, STABLEHLO_CONCATENATE"):
            use(model.signatures["other"])


def test_data_behind_the_flatbuffer(tmp_path, monkeypatch):
    path, model = tmp_path / "large.tflite", jitcore.load(bytes(scaled()))
    monkeypatch.setattr(packer, "INLINE_LIMIT", W.nbytes - 1)
    jitcore.save(model, path)
    data = path.read_bytes()
    buffer = unpacked(data).buffers[1]
    assert buffer.data is None and buffer.offset % 16 == 0 and data[buffer.offset :] == W.tobytes()
    for result in (run_litert(path, X), jitcore.load(path)(X), model(X)):
        assert_same(result, X * W)
    with pytest.raises(ModelError, match="truncated"):
        jitcore.load(data[:-1])


def test_what_the_other_format_lacks_is_refused(tmp_path):
    model = circle.Model.ModelT.InitFromPackedBuf(bytes(scaled()), 0)
    model.operatorCodes[0] = schema.table("OperatorCode", deprecated_builtin_code=-6)
    model.subgraphs[0].tensors[1].type = -2
    with pytest.raises(ModelError, match="TFLite has no operator RMS_NORM, tensor type GGML_Q4_0"):
        jitcore.save(jitcore.load(packed(model, b"CIR0")), tmp_path / "a.tflite")
    sketch = scaled()
    sketch.graph.tensors[1].type = 19
    with pytest.raises(ModelError, match="Circle has no tensor type 19"):
        jitcore.save(jitcore.load(bytes(sketch)), tmp_path / "a.circle")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda sketch: setattr(sketch.graph.tensors[1], "externalBuffer", 256), "external buffers"),
        (lambda sketch: setattr(sketch.model, "externalBuffers", [table("ExternalBuffer")]), "of Model"),
        (
            lambda sketch: sketch.apply(
                "FULLY_CONNECTED", [0, 1], (2, 2), options=table("FullyConnectedOptions", quantSpec=[1])
            ),
            "field 5 of FullyConnectedOptions",
        ),
    ],
)
def test_fields_of_later_schemas_are_not_dropped(edit, message, tmp_path):
    sketch = scaled()
    edit(sketch)
    model = jitcore.load(bytes(sketch))
    for use in (lambda: model(X), lambda: jitcore.save(model, tmp_path / "a.tflite")):
        with pytest.raises(ModelError, match=message):
            use()


@pytest.mark.parametrize("version", ["v0_4", "v0_6", "v0_9"])
def test_old_schemas(version, tmp_path):
    old = importlib.import_module(f"circle_schema.{version}.circle.Model")
    model = old.ModelT.InitFromPackedBuf(bytes(scaled()), 0)
    model.operatorCodes[0].builtinCode = 0
    assert_same(jitcore.load(packed(model, b"CIR0"))(X), X * W)
    model.operatorCodes[0].deprecatedBuiltinCode = -2
    assert (
        jitcore.load(packed(model, b"CIR0")).summary()["subgraphs"][0]["operators"][0]["operator"]
        == "INSTANCE_NORM"
    )


def test_weights_are_mapped_and_survive_a_save_over_them(tmp_path):
    path = tmp_path / "a.tflite"
    path.write_bytes(bytes(scaled()))
    model = jitcore.load(path)
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(W.tobytes()))
        file.write(X.tobytes())
    jitcore.save(model, path)
    again = jitcore.load(path)
    jitcore.save(jitcore.jit(lambda x: -x).trace(X), path)
    assert_same((model(X), again(X), jitcore.load(path)(X)), (X * X, X * X, -X))


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[bytes(scaled())], daemon=True).start()
    assert_same(jitcore.load(tmp_path / "pipe")(X), X * W)


def test_damage_is_always_a_model_error(tmp_path):
    data, random = bytes(with_everything()), np.random.default_rng(0)
    refused = 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[random.integers(8, len(data))] = random.choice([0, 1, 4, 127, 128, 255])
        try:
            model = jitcore.load(damaged)
            model.summary()
            jitcore.save(model, tmp_path / "a.circle")
            assert model.graph
        except ModelError:
            refused += 1
    assert refused > 50


def test_named_inputs_and_signatures():
    sketch = Sketch()
    x, y = sketch.input((2, 3), name="x:0"), sketch.input((2, 3), name="y")
    difference, total = sketch.apply("SUB", [x, y], (2, 3)), sketch.apply("ADD", [x, y], (2, 3))
    sketch.returns(difference, total).signature(
        "both", {"right": y, "self": x}, {"sum": total, "less": difference}
    )
    sketch.subgraph()
    sketch.returns(sketch.apply("NEG", [sketch.input((1,), shapeSignature=[-1])], (1,)))
    sketch.signature("negate", {"v": 0}, {"negated": 1})
    model = jitcore.load(bytes(sketch))
    for result in (model(X, W), model(X, y=W), model(y=W, **{"x:0": X}), model(right=W, self=X)):
        assert_same(result, (X - W, X + W))
    for result in (model.signatures["both"](W, X), model.signatures["both"](self=X, right=W)):
        assert_same(result, {"sum": X + W, "less": X - W})
    assert_same(model.signatures["negate"](v=X[0]), {"negated": -X[0]})
    for named, message in [({"y": W}, "a second 'y'"), ({"v": W}, "not 'v'")]:
        with pytest.raises(TypeError, match=message):
            model(X, W, **named)
    with pytest.raises(TypeError, match=r"takes 2 inputs \(x:0, y\), not 1"):
        model(y=W)


def sparse_sketch(dense, block, order):
    """Keeps the blocks of `dense` that are not zero, with the outer axes in `order`."""
    rows, columns = dense.shape
    blocks = dense.reshape(rows // block[0], block[0], columns // block[1], block[1]).transpose(0, 2, 1, 3)
    blocks = blocks.transpose(*order, 2, 3)
    kept = blocks.any((2, 3))
    compressed = table(
        "DimensionMetadata",
        format=1,
        arraySegmentsType=1,
        arraySegments=table("Int32Vector", values=[0, *np.cumsum(kept.sum(1))]),
        arrayIndicesType=3,
        arrayIndices=table("Uint8Vector", values=[*np.nonzero(kept)[1]]),
    )
    outer, *inner = (table("DimensionMetadata", denseSize=size) for size in (len(kept), *block))
    sparsity = table(
        "SparsityParameters",
        traversalOrder=[*order, 2, 3],
        blockMap=[0, 1],
        dimMetadata=[outer, compressed, *inner],
    )
    sketch = Sketch()
    weights = sketch.tensor(dense.shape, buffer=sketch.buffer(blocks[kept].tobytes()), sparsity=sparsity)
    operands = [sketch.input(dense.shape), sketch.apply("DENSIFY", [weights], dense.shape)]
    return sketch.returns(sketch.apply("ADD", operands, dense.shape))


SPARSE = noise(4, 6, dtype="f4") * np.kron([[1, 0], [0, 0], [0, 1], [1, 1]], np.ones((1, 3), "f4")).astype(
    "f4"
)


@pytest.mark.parametrize(("block", "order"), [((1, 1), (0, 1)), ((2, 3), (0, 1)), ((1, 3), (1, 0))])
def test_sparse_constants(block, order, tmp_path):
    model, x = jitcore.load(bytes(sparse_sketch(SPARSE, block, order))), np.ones((4, 6), "f4")
    assert_same(model(x), x + SPARSE)
    assert [node.operator.builtin for node in model.graph.nodes if hasattr(node, "operator")] == ["ADD"]
    jitcore.save(model, tmp_path / "a.tflite")
    assert_same(run_litert(tmp_path / "a.tflite", x), x + SPARSE)


def test_inconsistent_sparsity_is_refused():
    sketch = sparse_sketch(SPARSE, (1, 3), (0, 1))
    sketch.graph.tensors[0].sparsity.dimMetadata[1].arrayIndices.values[0] = 2
    with pytest.raises(ModelError, match="the sparse tensor 'tensor_0' is inconsistent"):
        jitcore.load(bytes(sketch))
