"""The `jitcore` command."""

import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import jitcore
from jitcore import demo
from jitcore.backends import registry
from jitcore.cli import main
from tests.support import assert_same, noise
from tests.tables import Sketch, table

X, Y = noise(3, 4, dtype="f4"), noise(4, dtype="f4", seed=1)


def both(x, y):
    return x - y, x.sum()


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def without_debugging(monkeypatch):
    monkeypatch.delenv("JITCORE_DEBUG")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jitcore.save(jitcore.jit(both).trace(X, Y), "model.circle")
    np.save("x.npy", np.asfortranarray(X))
    np.save("y.npy", Y.astype(">f4"))
    np.savez("named.npz", y=Y, x=X)
    np.savez("numbered.npz", in0=X, in1=Y, out0=X)
    np.savez("only_x.npz", x=X)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "named.npz").read_bytes()[:100])
    (tmp_path / "empty").touch()


@pytest.fixture
def one_backend_and_a_broken_one(monkeypatch):
    def refuse(options):
        raise jitcore.BackendError("there is no driver")

    monkeypatch.setattr(registry, "_entries", {("llvm", None): registry._entries["llvm", None]})
    jitcore.register_backend("broken", refuse)


def test_demo(one_backend_and_a_broken_one):
    result = command("demo")
    assert result.exit_code == 0
    *_, llvm, broken, reloaded = result.output.splitlines()
    assert "llvm" in llvm and "x  matches NumPy" in llvm
    assert broken.split(maxsplit=1) == ["broken", "not available: there is no driver"]
    assert "classifier.circle" in reloaded and "matches NumPy" in reloaded


@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_demo_fails_on_a_mismatch(error, one_backend_and_a_broken_one, monkeypatch):
    monkeypatch.setattr(jitcore, "load", lambda path: lambda *inputs: demo.classifier(*inputs) + error)
    result = command("demo")
    assert result.exit_code == 1
    assert "the reloaded model differs from NumPy" in result.output


@pytest.mark.parametrize("inputs", ["x.npy y.npy", "named.npz", "numbered.npz", "y.npy only_x.npz"])
def test_run(inputs, files):
    result = command(f"run model.circle {inputs} --backend llvm --output out.npz")
    assert result.exit_code == 0
    first, second = result.output.splitlines()
    assert first.startswith(f"out0: (3, 4) float32 [{(X - Y)[0, 0]!s} ") and first.endswith(" ...]")
    assert second.startswith("out1: () float32 [")
    with np.load("out.npz") as written:
        assert_same(dict(written), {"out0": X - Y, "out1": np.asarray(X.sum())})


def test_random_inputs_repeat(files):
    first, second = command("run model.circle"), command("run model.circle")
    assert first.exit_code == 0 and first.output == second.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.circle", "absent.circle: No such file"),
        ("empty", "empty: the file is empty"),
        ("x.npy", "x.npy: not a Circle or TFLite model"),
        ("model.circle x.npy", "input 1 (y) is missing"),
        ("model.circle y.npy x.npy", "must have shape (3, 4), not (4,)"),
        ("model.circle x.npy y.npy y.npy", "takes 2 inputs (x, y), not 3"),
        ("model.circle named.npz only_x.npz", "an earlier file has x too"),
        ("model.circle cut.npz", "cut.npz: not a complete"),
        ("model.circle empty", "empty: not a complete"),
        ("model.circle --backend cuda", "no backend called 'cuda'"),
    ],
)
def test_errors_are_one_line(arguments, message, files):
    result = command(f"run {arguments}")
    (line,) = result.output.splitlines()
    assert result.exit_code == 1 and message in line


def test_python_dash_m():
    result = subprocess.run([sys.executable, "-m", "jitcore", "--help"], capture_output=True, check=True)
    assert result.stdout.startswith(b"Usage: jitcore")


def test_inspect(files):
    jitcore.save(jitcore.jit(lambda x: np.maximum(x @ X.T, 0)).trace(X), "layer.circle")
    lines = [line.strip() for line in command("inspect layer.circle").output.splitlines()]
    assert lines[0] == "Circle model, 60 bytes of data"
    assert any(
        line.startswith("%3 = FULLY_CONNECTED(%0, %1, %2) fused_activation_function=RELU ") for line in lines
    )
    assert "%1 float32[3, 4] 'tensor_1', 48 bytes" in lines
    (subgraph,) = json.loads(command("inspect layer.circle --json").output)["subgraphs"]
    assert subgraph["operators"][0]["options"]["fused_activation_function"] == "RELU"
    assert [(item["shape"], item["data_bytes"]) for item in subgraph["tensors"][:2]] == [
        ([3, 4], 0),
        ([3, 4], 48),
    ]


def test_a_model_that_cannot_run_is_inspected_and_converted(files, tmp_path):
    sketch = Sketch()
    quantization = table("QuantizationParameters", scale=[0.5], zeroPoint=[3])
    x = sketch.input((1, 2), "i1", name="x", shapeSignature=[-1, 2], quantization=quantization)
    y = sketch.apply("CUSTOM", [x, -1], (2,), custom="Mine", customOptions=[1, 2, 255])
    y = sketch.apply("SOFTMAX", [y], (2,), options=table("SoftmaxOptions", beta=np.inf))
    sketch.returns(y).signature("main", {"x": x}, {"y": y})
    (tmp_path / "odd.tflite").write_bytes(bytes(sketch))
    assert command("convert odd.tflite odd.circle").exit_code == 0
    first, second = (
        json.loads(command(f"inspect --json odd.{kind}").output) for kind in ("tflite", "circle")
    )
    assert first == second | {"format": "TFLite"} and second["format"] == "Circle"
    assert first["subgraphs"][0]["operators"][1]["options"] == {"beta": "inf"}
    output = command("inspect odd.circle").output
    assert "unsupported: operators: CUSTOM Mine" in output
    assert "signature main: subgraph 0 (x=%0) -> (y=%2)" in output
    assert "%1 = CUSTOM Mine(%0, -) custom_options=0102ff" in output
    assert "%0 int8[?, 2] 'x', scale 0.5, zero point 3" in output
    assert "CUSTOM Mine" in command("run odd.circle").output


@pytest.mark.parametrize(
    "line", ["inspect empty", "convert empty a.circle", "convert model.circle absent/empty"]
)
def test_other_commands_name_the_bad_file(line, files):
    result = command(line)
    (message,) = result.output.splitlines()
    assert result.exit_code == 1 and "empty: " in message
