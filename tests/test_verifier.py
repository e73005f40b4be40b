"""A model file is untrusted: whatever is wrong with one is an error that says what and where."""

import cProfile
import gzip
import io
import re
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path
from random import Random

import flatbuffers
import numpy as np
import pytest
from circle_schema import circle
from flatbuffers import flexbuffers

import jitcore
from jitcore import JitcoreError, ModelError
from jitcore.serialize import container, limits, summary
from jitcore.serialize.layout import Kind, layout_of
from tests.fuzz.mutations import changed_elements
from tests.fuzz.reader import examine
from tests.fuzz.seeds import features
from tests.support import assert_same
from tests.tables import Sketch, packed, plain, table
from tests.test_file_format import SPARSE, W, X, scaled, sparse_sketch
from tests.test_subgraphs import affine, collatz


def zipped(data, method=zipfile.ZIP_STORED, after=b""):
    stream = io.BytesIO(after)
    with zipfile.ZipFile(stream, "a", method) as archive:
        archive.writestr("member", data)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "a Git LFS pointer"),
        (zipped(bytes(scaled())), "a zip archive"),
        (gzip.compress(bytes(scaled())), "compressed with gzip"),
        (b"\n\n<!DOCTYPE html>\n<html lang=en>", "an HTML page"),
        (b"\xef\xbb\xbf<HTML>\r\n", "an HTML page"),
        (b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
        (b"TFL", "neither CIR0 nor TFL3"),
        (bytes(scaled())[:8], "truncated or damaged: the root table needs bytes"),
        (bytes(scaled())[:-20], r"truncated or damaged: operatorCodes\[0\] needs bytes"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_other_files_are_named(contents, cause, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(contents)
    with pytest.raises(ModelError, match=rf"model\.tflite: .*{cause}"):
        jitcore.load(path)


def filled(name):
    """A table with something other than its default in every field."""
    layout = layout_of(name, False)
    made = layout.new()
    for number, field in enumerate(filter(None, layout.fields), 2):
        if field.kind is Kind.NUMBER:
            value = not getattr(made, field.name) if field.detail.py_type is bool else number
        elif field.kind is Kind.NUMBERS:
            value = np.arange(number).astype(field.detail.packer_type.format)
        elif field.kind is Kind.UNION:
            setattr(made, f"{field.name}Type", 1)
            value = filled(field.detail[1])
        elif field.kind in (Kind.TABLE, Kind.TABLES):
            value = filled(field.detail) if field.kind is Kind.TABLE else [filled(field.detail)] * 2
        else:
            value = field.name
        vars(made).update({} if field.kind is Kind.FOREIGN else {field.name: value})
    return made


def test_the_decoder_agrees_with_the_bindings_on_every_field():
    model = filled("Model")
    fields = [item for item in layout_of("Operator", False).fields if item.kind is Kind.UNION]
    model.subgraphs[0].operators = [circle.Operator.OperatorT() for field in fields for _ in field.detail]
    members = [(field.name, *member) for field in fields for member in field.detail.items()]
    for operator, (union, number, name) in zip(model.subgraphs[0].operators, members, strict=True):
        vars(operator).update({union: filled(name), f"{union}Type": number})
    data = packed(model, b"CIR0")
    decoder = container.Decoder(data, is_tflite=False)
    assert plain(decoder.model()) == plain(circle.Model.ModelT.InitFromPackedBuf(data, 0))
    assert len(members) > 150 and not decoder.foreign


def changed(make, path, value):
    """The model with `value` at a path of attributes and positions."""
    sketch = make()
    *steps, last = path.split(".")
    holder = sketch.model
    for step in steps:
        holder = holder[int(step)] if step.isdigit() else getattr(holder, step)
    setattr(holder, last, value)
    return bytes(sketch)


def sparse():
    return sparse_sketch(SPARSE, (1, 3), (0, 1))


def sparse_with_rows(count):
    """It claims that many rows, and has the segments of four."""
    sketch = sparse()
    weights = sketch.model.subgraphs[0].tensors[0]
    weights.shape, weights.sparsity.dimMetadata[0].denseSize = [count, 6], count
    return bytes(sketch)


def one(builtin, inputs, shape=(), dtype="f4", **fields):
    """An operator whose inputs are shapes and types, or else constants."""
    sketch = Sketch()
    operands = [sketch.input(*x) if isinstance(x, tuple) else sketch.constant(x, "i4") for x in inputs]
    return bytes(sketch.returns(sketch.apply(builtin, operands, shape, dtype, **fields)))


def calling(builtin, depth, width=1):
    """Each subgraph runs the next one `width` times, down to one that adds 1."""
    sketch = Sketch()
    for number in range(1, depth + 1):
        x = sketch.input((), "i4")
        for _ in range(width):
            if builtin == "WHILE":
                options = table("WhileOptions", condSubgraphIndex=depth + 1, bodySubgraphIndex=number)
                x = sketch.apply(builtin, [x], (), "i4", options=options)
            else:
                options = table("IfOptions", thenSubgraphIndex=number, elseSubgraphIndex=depth)
                is_small = sketch.apply("LESS", [x, sketch.constant(5, "i4")], (), "bool")
                x = sketch.apply(builtin, [is_small, x], (), "i4", options=options)
        sketch.returns(x).subgraph()
    sketch.returns(
        sketch.apply("ADD", [sketch.input((), "i4"), sketch.constant(1, "i4")], (), "i4")
    ).subgraph()
    sketch.returns(sketch.apply("LESS", [sketch.input((), "i4"), sketch.constant(5, "i4")], (), "bool"))
    return bytes(sketch)


def repeating(count, operands=1):
    """A subgraph that lists one operator `count` times."""
    builder = flatbuffers.Builder()
    operator = table("Operator", inputs=np.zeros(operands, np.int32)).Pack(builder)
    builder.StartVector(4, count, 4)
    for _ in range(min(count, 1000)):
        builder.PrependUOffsetTRelative(operator)
    builder.Pad(4 * max(count - 1000, 0))
    operators = builder.EndVector()
    circle.SubGraph.Start(builder)
    circle.SubGraph.AddOperators(builder, operators)
    subgraph = circle.SubGraph.End(builder)
    builder.StartVector(4, 1, 4)
    builder.PrependUOffsetTRelative(subgraph)
    subgraphs = builder.EndVector()
    circle.Model.Start(builder)
    circle.Model.AddSubgraphs(builder, subgraphs)
    builder.Finish(circle.Model.End(builder), b"CIR0")
    return bytes(builder.Output())


def with_tensors(count, **fields):
    sketch = scaled()
    for _ in range(count):
        sketch.tensor(**fields)
    return bytes(sketch)


MAIN, FLOATS = "subgraphs.0", ((2, 3), "f4")
ON_LOADING = {
    "there is no code 7, which operator 0 refers": lambda: changed(
        scaled, f"{MAIN}.operators.0.opcodeIndex", 7
    ),
    r"no tensor 9, which operator 0 \(MUL\)": lambda: changed(scaled, f"{MAIN}.operators.0.inputs", [0, 9]),
    r"no tensor -1, which operator 0 \(MUL\)": lambda: changed(scaled, f"{MAIN}.operators.0.outputs", [-1]),
    "no buffer 5, which the tensor 'x' refers": lambda: changed(scaled, f"{MAIN}.tensors.0.buffer", 5),
    "no buffer 4, which the metadata 'm'": lambda: changed(
        scaled, "metadata", [table("Metadata", name="m", buffer=4)]
    ),
    "no subgraph 3, which the signature 's'": lambda: changed(
        scaled, "signatureDefs", [table("SignatureDef", signatureKey="s", subgraphIndex=3)]
    ),
    "'tensor_1' is computed, but already has": lambda: changed(scaled, f"{MAIN}.operators.0.outputs", [1]),
    "'x' is computed, but already has": lambda: changed(scaled, f"{MAIN}.operators.0.outputs", [0]),
    "'tensor_2' is used before": lambda: changed(scaled, f"{MAIN}.operators.0.inputs", [0, 2]),
    "subgraph 2 calls itself": lambda: changed(
        collatz, "subgraphs.2.operators.2.builtinOptions.thenSubgraphIndex", 2
    ),
    "the tensor 'x' has 33 axes": lambda: changed(scaled, f"{MAIN}.tensors.0.shape", [1] * 33),
    "the tensor 'x' has [0-9,]+ bytes": lambda: changed(
        scaled, f"{MAIN}.tensors.0.shape", [0, 2**31 - 1, 2**31 - 1]
    ),
    "bytes in all its tensors": lambda: with_tensors(65, shape=(2**17, 2**17)),
    "bytes in sparse and variable tensors": lambda: with_tensors(3, shape=(2**28,), isVariable=True),
    "has 4,294,967,296 bytes in sparse": lambda: changed(sparse, f"{MAIN}.tensors.0.shape", [4, 2**28]),
    "its segments do not match its indices": lambda: sparse_with_rows(2**26),
    r"operator 0 \(MUL\) has 4,097 inputs": lambda: changed(scaled, f"{MAIN}.operators.0.inputs", [0] * 4097),
    "the model has 250,001 operators": lambda: repeating(limits.OPERATORS + 1),
    "repeats shared parts": lambda: repeating(1000, operands=4000),
    "nested more than 16 deep": lambda: calling("IF", 17),
    "operators with its calls written out": lambda: calling("IF", 12, width=4),
    r"subgraph 0 has [0-9,]+ operators with": lambda: calling("WHILE", 16),
}


@pytest.mark.parametrize("message", ON_LOADING)
def test_refused_on_loading_without_allocating(message):
    data = ON_LOADING[message]()
    jitcore.load(bytes(scaled()))  # for what it imports
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=f"^<bytes>: .*{message}"):
            jitcore.load(data)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


ON_COMPILING = {
    r"\(SPLIT\): its option num_splits is 2000000000": lambda: one(
        "SPLIT", [0, ((0,), "f4")], options=table("SplitOptions", numSplits=2_000_000_000)
    ),
    r"\(RESHAPE\): its result 'tensor_2' has 40 axes": lambda: one("RESHAPE", [((), "f4"), [1] * 40]),
    r"\(TILE\): its result 'tensor_2' has [0-9,]+ bytes": lambda: one("TILE", [FLOATS, [2**20, 2**20]]),
    r"\(MUL\): .*too many": lambda: one("MUL", [FLOATS] * 3),
    r"\(MAX_POOL_2D\): ": lambda: one("MAX_POOL_2D", [((1, 4, 4, 1), "f4")], options=table("Pool2DOptions")),
    # These came from the fuzzers.
    "not supported: STRING tensors: 'x'": lambda: changed(scaled, f"{MAIN}.tensors.0.type", 5),
    r"\(SELECT_V2\): the operands must have one": lambda: one(
        "SELECT_V2", [((3,), "?"), FLOATS, ((3,), "f2")]
    ),
    r"\(SELECT_V2\): the condition must be bool": lambda: one("SELECT_V2", [((3,), "u1"), FLOATS, FLOATS]),
}


@pytest.mark.parametrize("message", ON_COMPILING)
def test_refused_on_compiling(message):
    model = jitcore.load(ON_COMPILING[message]())
    with pytest.raises(ModelError, match=f"^<bytes>: .*{message}"):
        assert model.graph


def test_a_result_beyond_memory_names_the_file():
    model = jitcore.load(one("FILL", [((2,), "i4"), ((), "f4")]), "llvm")
    with pytest.raises(JitcoreError, match=r"^<bytes>: ") as caught:
        model(np.int32([2**23, 2**23]), np.float32(1))
    assert isinstance(caught.value, MemoryError)


def test_gelu_of_halves():
    halves = X.astype("f2")
    expected = jitcore.ops.gelu(halves.astype("f4")).astype("f2")
    assert_same(jitcore.load(one("GELU", [((2, 3), "f2")], dtype="f2"))(halves), expected)


def test_the_deepest_nesting_runs():
    assert jitcore.load(calling("IF", limits.NESTING), "llvm")(np.int32(2)) == 3


def test_any_byte_but_zero_is_true(backend):
    sketch = Sketch()
    truths = sketch.tensor((4,), "bool", buffer=sketch.buffer([0, 1, 2, 255]))
    sketch.returns(sketch.apply("EQUAL", [sketch.input((4,), "bool"), truths], (4,), "bool"))
    assert jitcore.load(bytes(sketch), backend)(np.ones(4, bool)).tolist() == [False, True, True, True]


def test_custom_options_that_repeat_themselves_are_not_followed():
    """Each vector lists the one before it twice, so the last stands for 2**15 copies of a long string."""
    data = bytearray(b"k\0\xc8" + b"x" * 200 + b"\0")
    target, kind = 3, flexbuffers.Type.STRING << 2
    for _ in range(15):
        start = len(data) + 1
        data += bytes([2, start - target, start + 1 - target, kind, kind])
        target, kind = start, flexbuffers.Type.VECTOR << 2
    end = len(data)
    data += struct.pack("<HHHHHHBB", 1, end + 2, 2, 2, 1, end + 10 - target, kind, 3)
    data += bytes([flexbuffers.Type.MAP << 2 | 1, 1])
    assert flexbuffers.GetRoot(bytes(data)).AsMap["k"].AsVector[1].IsVector
    options = np.frombuffer(bytes(data), np.uint8)
    model = jitcore.load(
        one("CUSTOM", [FLOATS], custom="Mine", customOptions=options), custom={"Mine": affine}
    )
    assert model.summary()["subgraphs"][0]["operators"][0]["options"] == {"custom_options": data.hex()}


def test_an_archive_that_unpacks_to_too_much_is_not_unpacked(tmp_path, monkeypatch):
    model = jitcore.load(zipped(bytes(1 << 20), zipfile.ZIP_DEFLATED, after=bytes(scaled())))
    monkeypatch.setattr(limits, "EXPANDED_BYTES", 1 << 19)
    with pytest.raises(ModelError, match="<bytes>: the model's zip archive has 1,048,576 bytes"):
        jitcore.save(model, tmp_path / "a.tflite")


TEXTS = [
    'x"""\nimport os #',
    "*/ oops /*\\",
    "a\n#error\n;",
    "-D X=1 -I",
    "{0}{",
    "%s",
    "for",
    "\x1b[2J",
    "é\0",
]


def test_names_never_become_code(backend):
    sketch = Sketch()
    sketch.graph.name = sketch.model.description = "".join(TEXTS)
    inputs = [sketch.input((2, 3), name=name) for name in TEXTS]
    sketch.returns(sketch.operator("ADD_N", inputs, [sketch.tensor((2, 3), name="".join(TEXTS))])[0])
    stream = io.BytesIO(bytes(sketch))
    stream.name = "".join(TEXTS)
    model, x = jitcore.load(stream, backend), np.ones((2, 3), "f4")
    assert_same(model(**dict.fromkeys(TEXTS, x)), x * len(TEXTS))
    assert all(line.isprintable() for line in summary.lines(model.summary()))


def test_nothing_that_a_file_names_is_imported(tmp_path, monkeypatch):
    (tmp_path / "named_by_a_model.py").write_text("def serve(x): return x")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("named_by_a_model", "named_by_a_model.serve", "named_by_a_model:serve"):
        with pytest.raises(ModelError, match=f"not supported: operators: CUSTOM {name}"):
            jitcore.load(one("CUSTOM", [FLOATS], custom=name))(X)
    assert "named_by_a_model" not in sys.modules


def chain(length):
    sketch = Sketch()
    x = y = sketch.input((2, 3))
    for number in range(length):
        y = sketch.apply("MAXIMUM" if number % 2 else "ADD", [y, x], (2, 3))
    return bytes(sketch.returns(y))


def calls_to_run(data):
    """The number of Python calls, which unlike the time is the same on every run."""
    profile = cProfile.Profile(builtins=False)
    profile.runcall(lambda: jitcore.load(data, "llvm")(W))
    return sum(item.callcount for item in profile.getstats())


def test_cost_is_linear_in_the_operators():
    _, short, long = (calls_to_run(chain(length)) for length in (2, 100, 400))
    assert long < 4.4 * short


@pytest.mark.exhaustive
def test_ten_thousand_operators():
    ones = np.ones((2, 3), "f4")
    assert_same(jitcore.load(chain(10_000), "llvm")(ones), ones * 5001)


@pytest.mark.skipif(sys.platform != "linux", reason="the runner reads /proc")
def test_mutated_models():
    command = [sys.executable, "-m", "tests.fuzz.runner", "--count", "200"]
    run = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(re.search(r"'ran': (\d+)", run.stdout)[1]) > 40


def test_mutated_bytes(tmp_path):
    random, pool = Random(0), features()
    for _ in range(1000):
        data = np.frombuffer(random.choice(pool).data, np.uint8)
        examine(changed_elements(data, random).tobytes(), tmp_path)
