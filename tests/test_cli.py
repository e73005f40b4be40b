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


USER_CODE = """
import jitcore

@jitcore.jit(strict=True)
def scale(x, y, *, by=1):
    return (x + y) * by

@jitcore.op(custom="Double")
def double(x):
    return x * 2

if __name__ == "__main__":
    raise SystemExit("only when run as a script")
"""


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
    np.savez("annotated.npz", y=Y, x=X, settings={"pickled": True})
    with open("appended.npy", "wb") as file:
        np.save(file, X)
        np.save(file, Y)
    np.savez("numbered.npz", in0=X, in1=Y, out0=X)
    np.savez("only_x.npz", x=X)
    np.savez_compressed("positional.npz", X, Y)
    np.savez("misnamed.npz", a=X, b=Y)
    np.save("doubles.npy", Y.astype(float))
    np.save("objects.npy", {"x": X})
    (tmp_path / "user.py").write_text(USER_CODE)
    monkeypatch.setattr(sys, "path", [*sys.path])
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


@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy y.npy",
        "named.npz",
        "numbered.npz",
        "y.npy only_x.npz",
        "positional.npz",
        "y=y.npy x.npy",
        "annotated.npz",
        "appended.npy",
    ],
)
def test_run(inputs, files):
    result = command(f"run model.circle {inputs} --backend llvm --output out.npz")
    assert result.exit_code == 0
    first, second = result.output.splitlines()
    assert first.startswith(f"out0: (3, 4) float32 [{(X - Y)[0, 0]!s} ") and first.endswith(
        f" ...], largest {(X - Y).max()!s} at {np.argwhere((X - Y).max() == X - Y)[0].tolist()}"
    )
    assert second.startswith("out1: () float32 [")
    with np.load("out.npz") as written:
        assert_same(dict(written), {"out0": X - Y, "out1": np.asarray(X.sum())})


def test_custom_operators_come_from_a_file(files):
    double = jitcore.op(lambda x: x + x, custom="Double")
    jitcore.save(jitcore.jit(lambda x: double(x) + 1).trace(X), "custom.circle")
    assert "CUSTOM Double" in command("run custom.circle x.npy").output
    assert command("run custom.circle x.npy --custom user.py -o out.npy").exit_code == 0
    assert_same(np.load("out.npy"), X * 2 + 1)
    assert command("bench custom.circle --custom user.py --seconds 0.01").exit_code == 0
    assert "unsupported" not in command("inspect custom.circle --custom user.py").output
    assert "json has no function with @jitcore.op" in command("run custom.circle --custom json").output


def test_bench_asks_for_the_name_of_the_function(files):
    result = command("bench user.py")
    assert result.exit_code == 2 and "as in user.py:main" in result.output


def test_one_input_and_one_output_need_no_names(files):
    jitcore.save(jitcore.jit(lambda features: -features).trace(X), "negate.circle")
    assert command("run negate.circle only_x.npz -o out.npy").exit_code == 0
    assert_same(np.load("out.npy"), -X)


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
        (
            "model.circle x.npy doubles.npy",
            "input 1 (y) of model.circle must have dtype float32, not float64",
        ),
        ("model.circle misnamed.npz", "the keys given are a, b"),
        ("model.circle x=named.npz", "x takes one array, and this has 2"),
        ("model.circle z=x.npy", "the inputs are called x, y"),
        ("model.circle -o out.npy", "has 2 outputs"),
        ("model.circle objects.npy", "pickled objects are not read"),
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


def test_bench_times_a_function_beside_numpy(files):
    result = command("bench user.py:scale float32[3,4] y.npy by=3 --backend llvm --seconds 0.01 --profile")
    numpy, llvm, _, kernel, _ = result.output.splitlines()
    assert numpy.startswith("numpy") and llvm.startswith("llvm") and llvm.endswith("x NumPy's speed")
    assert "scale #0 pointwise user.py:6" in kernel


def test_bench_times_a_model(files):
    figures = json.loads(command("bench model.circle named.npz --seconds 0.01 --json").output)
    assert figures.keys() == {"name", "median", "best", "first"} and 0 < figures["best"] <= figures["median"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("user.py:absent", "user.py has no function called absent"),
        ("absent.py:scale", "absent.py: No such file"),
        ("absent:scale", "No module named 'absent'"),
        ("user.py:scale x.npy", "missing a required argument: 'y'"),
        ("user.py:scale x.npy flaot32[4]", "flaot32[4] is not a .npy or .npz file"),
        ("model.circle --seconds 0", "seconds must be positive"),
    ],
)
def test_errors_of_bench(arguments, message, files):
    result = command(f"bench {arguments}")
    (line,) = result.output.splitlines()
    assert result.exit_code == 1 and message in line


def test_cache_counts_and_clears_only_its_own_files(files, tmp_path, monkeypatch):
    monkeypatch.setenv("JITCORE_COMPILER_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JITCORE_COMPILER_CACHE_MAX_TOTAL_SIZE", str(8 << 20))
    before = set(tmp_path.iterdir())
    jitcore.jit(both)(X, Y)
    assert command("cache").output == f"{tmp_path}: 1 program, 0.0 MiB of 8 MiB\n"
    assert "removed 1 program" in command("cache clear").output
    assert set(tmp_path.iterdir()) == before


def test_a_command_line_that_is_not_understood_has_its_own_exit_code():
    assert command("run").exit_code == command("cache empty").exit_code == 2
