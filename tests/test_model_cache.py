"""A model's programs on disk, and models in other processes."""

import logging
import multiprocessing
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import jitcore
from jitcore.environment import MagicNumberConfig
from jitcore.serialize import importer
from tests.support import assert_same, noise
from tests.tables import Sketch
from tests.test_file_format import W, X, scaled
from tests.test_subgraphs import accumulate, accumulating


@pytest.fixture
def env(tmp_path):
    return {"compiler_cache_dir": tmp_path / "cache", "compiler_cache_max_total_size": 1 << 30}


@pytest.fixture
def traces(monkeypatch):
    made, build_graph = [], importer.build_graph
    monkeypatch.setattr(importer, "build_graph", lambda *given: made.append(1) or build_graph(*given))
    return made


def lookup(table):
    sketch = Sketch()
    positions = sketch.input((2,), "i4", shapeSignature=[-1])
    doubled = sketch.apply("DEQUANTIZE", [sketch.constant(table, "f2")], (len(table),))
    return bytes(sketch.returns(sketch.apply("GATHER", [doubled, positions], (2,))))


@pytest.mark.parametrize("name", ["llvm", "opencl", None])
def test_a_hit_does_not_trace(name, env, traces, tmp_path):
    for path in (tmp_path / "a.tflite", tmp_path / "b.tflite"):
        path.write_bytes(lookup([5, 6, 7]))
        model = jitcore.load(path, name, env)
        assert_same(model(np.int32([2, 0])), np.float32([7, 5]))
        with pytest.raises(IndexError, match=rf"{path.name}: operator 1 \(GATHER\): .*9"):
            model(np.int32([9, 0]))
    assert len(traces) == 1


def test_weights_are_not_copied_into_the_cache(env):
    weights, sketch = noise(1 << 18, dtype="f4"), Sketch()
    sketch.returns(
        sketch.apply("MUL", [sketch.input(weights.shape), sketch.constant(weights)], weights.shape)
    )
    for _ in range(2):
        assert_same(jitcore.load(bytes(sketch), "llvm", env)(weights), weights * weights)
    assert sum(path.stat().st_size for path in env["compiler_cache_dir"].iterdir()) < weights.nbytes / 4


def test_bytes_shapes_signatures_and_options_are_in_the_key(env):
    for table, positions in [([5, 6, 7], [2, 0]), ([5, 6, 8], [2, 0]), ([5, 6, 8], [2, 0, 1])]:
        assert_same(
            jitcore.load(lookup(table), "llvm", env)(np.int32(positions)), np.float32(table)[positions]
        )
    sketch = Sketch()
    filled = sketch.apply("FILL", [sketch.constant([13], "i4"), sketch.input(())], (13,))
    negated = sketch.apply("NEG", [filled], (13,))
    sketch.returns(filled).signature("other", {"x": sketch.graph.inputs[0]}, {"y": negated})
    for size in (2, 3):
        options = env | {"magic_number_configs": [MagicNumberConfig(13, size)]}
        model = jitcore.load(bytes(sketch), "llvm", options)
        assert_same(model(np.float32(1)), np.ones(size, "f4"))
        assert_same(model.signatures["other"](np.float32(1))["y"], -np.ones(size, "f4"))


def test_a_users_operator_is_traced_every_time(env, caplog):
    sketch = Sketch()
    sketch.returns(sketch.apply("CUSTOM", [sketch.input((2, 3))], (2, 3), custom="Mine"))
    for factor in (2, 3, 3):
        custom = {"Mine": jitcore.op(lambda x: x * factor)}  # noqa: B023
        with caplog.at_level(logging.DEBUG, "jitcore"):
            assert_same(jitcore.load(bytes(sketch), "llvm", env, custom=custom)(X), X * factor)
    assert caplog.text.count("was found in") == 1


def test_a_file_that_is_overwritten_in_place_is_not_filed(env, tmp_path):
    path, other = tmp_path / "a.tflite", tmp_path / "b.tflite"
    path.write_bytes(bytes(scaled()))
    model = jitcore.load(path, "llvm", env)
    sketch = scaled()
    sketch.model.operatorCodes[0].builtinCode = sketch.model.operatorCodes[0].deprecatedBuiltinCode = (
        41  # SUB
    )
    other.write_bytes(bytes(sketch))
    shutil.copyfile(other, path)
    model(X)
    assert_same(jitcore.load(other, "llvm", env)(X), X - W)


def counter():
    sketch = Sketch()
    accumulating(sketch).signature("step", {"x": 0}, {"total": sketch.graph.outputs[0]})
    return bytes(sketch)


def test_a_pickle_has_the_file_the_options_and_the_state(tmp_path):
    path, x = tmp_path / "a.tflite", X[0]
    path.write_bytes(counter())
    model = jitcore.load(path, "llvm", {"cpu_threads": 1}, custom={"Accumulate": accumulate})
    first = model(x)
    data = pickle.dumps((model, model.signatures["step"]))
    path.unlink()
    copy, step = pickle.loads(data)
    assert_same([copy(x), step(x)["total"]], [model(x), model(x)])
    copy.reset()
    assert_same(step(x)["total"], first)
    assert "1 threads" in str(copy.explain())


def test_a_model_without_state_is_unpickled_once(traces):
    data = pickle.dumps(jitcore.load(bytes(scaled())))
    for _ in range(2):
        assert_same(pickle.loads(data)(X), X * W)
    assert len(traces) == 1


def test_a_spawned_process_runs_a_model():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply(jitcore.load(bytes(scaled())), [X]), X * W)


FORKING = """
import os, sys, warnings
import numpy as np, jitcore
x = np.ones((2, 3), "f4")
model = jitcore.load(sys.argv[1], "opencl")
expected = model(x)
if os.fork() == 0:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = model(x), model(x), jitcore.load(sys.argv[1], "opencl")(x)
    print(np.all(results == expected), [item.category.__name__ for item in caught], flush=True)
    os._exit(0)
os.wait()
print(np.all(model(x) == expected))
"""


def test_a_forked_child_runs_an_opencl_model_on_the_cpu(tmp_path):
    (path := tmp_path / "a.tflite").write_bytes(bytes(scaled()))
    printed = subprocess.check_output([sys.executable, "-c", FORKING, path], text=True, timeout=120)
    assert printed == "True ['FallbackWarning', 'FallbackWarning']\nTrue\n"
