"""Real models, from a corpus that is kept outside the repository, against their recorded outputs."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest

import jitcore
from tests.litert import run_litert
from tests.tables import contents_of

CORPUS = Path(os.environ.get("JITCORE_MODELS") or Path(__file__).parents[2] / "shared" / "models")
# One small model for each feature of the format. The others run in the exhaustive matrix.
QUICK = {
    "mlperf_pretrainedResnet.tflite",
    "mlperf_ad01_int8.tflite",
    "one_test_onnx.circle",
    "tf_cond_if.tflite",
    "tf_keras_gru_while.tflite",
    "tflm_trained_lstm.tflite",
}
# Too large for Numba to compile in reasonable time.
NUMBA_BYTES = 400_000


def read_manifest():
    if not (CORPUS / "MANIFEST.tsv").exists():
        if os.environ.get("JITCORE_REQUIRE_CORPUS") == "1":
            pytest.fail(f"there is no model corpus in {CORPUS}; set JITCORE_MODELS")
        pytest.skip(f"there is no model corpus in {CORPUS}; set JITCORE_MODELS", allow_module_level=True)
    with (CORPUS / "MANIFEST.tsv").open() as file:
        return {row["file"]: row for row in csv.DictReader(file, delimiter="\t")}


MANIFEST = read_manifest()
RUNS = [
    pytest.param(name, backend, marks=() if name in QUICK and backend == "llvm" else pytest.mark.exhaustive)
    for name, entry in MANIFEST.items()
    for backend in ("llvm", "opencl", "numba")
    if entry["oracle"] != "none" and (backend != "numba" or (CORPUS / name).stat().st_size < NUMBA_BYTES)
]


def recorded(name, prefix):
    with np.load((CORPUS / name).with_suffix(".npz")) as arrays:
        return [
            arrays[f"{prefix}{number}"] for number in range(sum(key.startswith(prefix) for key in arrays))
        ]


def assert_matches(run, name):
    """The tolerance is "rel 1e-4" for floats, with integers exact, or "2 LSB" for quantized numbers."""
    tolerance = MANIFEST[name]["tolerance"].split()
    results = run(*recorded(name, "in"))
    results = results if isinstance(results, tuple) else [results]
    for got, expected in zip(results, recorded(name, "out"), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        error = np.abs(got.astype("f8") - expected).max(initial=0)
        if tolerance[1] == "LSB":
            assert error <= int(tolerance[0])
        elif expected.dtype.kind != "f":
            assert error == 0
        else:
            assert error <= float(tolerance[1]) * np.abs(expected).max(initial=1)


@pytest.mark.parametrize(("name", "backend"), RUNS)
def test_model_matches_before_and_after_saving(name, backend, tmp_path):
    model = jitcore.load(CORPUS / name, backend)
    assert_matches(model, name)
    model.reset()
    assert_matches(model, name)
    jitcore.save(model, tmp_path / "again.circle")
    assert_matches(jitcore.load(tmp_path / "again.circle", backend), name)


@pytest.mark.parametrize("name", MANIFEST)
def test_saving_loses_nothing(name, tmp_path):
    original = CORPUS / name
    jitcore.save(jitcore.load(original), tmp_path / "other.circle")
    jitcore.save(jitcore.load(tmp_path / "other.circle"), tmp_path / name)
    assert contents_of(tmp_path / name) == contents_of(original)


@pytest.mark.parametrize("name", sorted(QUICK))
def test_litert_runs_what_was_saved(name, tmp_path):
    jitcore.save(jitcore.load(CORPUS / name), tmp_path / "again.tflite")
    assert_matches(lambda *inputs: run_litert(tmp_path / "again.tflite", *inputs), name)


def test_the_graph_of_a_model_saves(tmp_path):
    name = "mlperf_pretrainedResnet.tflite"
    jitcore.save(jitcore.load(CORPUS / name).graph, tmp_path / name)
    assert_matches(lambda *inputs: run_litert(tmp_path / name, *inputs), name)


def test_open_batch_size():
    name = "mlperf_pretrainedResnet.tflite"
    model = jitcore.load(CORPUS / name)
    assert_matches(lambda x: model(np.concatenate([x * 0, x, x + 1]))[1:2], name)


def test_an_unknown_custom_operator_is_named():
    with pytest.raises(jitcore.ModelError, match=r"not supported: operators: CUSTOM BatchMatMulV2\. Serve "):
        jitcore.load(CORPUS / "one_while_000.circle").explain()
