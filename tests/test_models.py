"""Real models, from a corpus that is kept outside the repository, against their recorded outputs."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest

import jitcore
from tests.litert import run_litert

CORPUS = Path(os.environ.get("JITCORE_MODELS") or Path(__file__).parents[2] / "shared" / "models")
MODELS = ["mlperf_pretrainedResnet.tflite", "mlperf_vww_96_float.tflite", "one_test_onnx.circle"]
CONFORMER = "litert_torchaudio_conformer.tflite"


@pytest.fixture(scope="module")
def manifest():
    if not (CORPUS / "MANIFEST.tsv").exists():
        stop = pytest.fail if os.environ.get("JITCORE_REQUIRE_CORPUS") == "1" else pytest.skip
        stop(f"there is no model corpus in {CORPUS}; set JITCORE_MODELS")
    with (CORPUS / "MANIFEST.tsv").open() as file:
        return {row["file"]: row for row in csv.DictReader(file, delimiter="\t")}


def assert_matches(run, entry):
    with np.load((CORPUS / entry["file"]).with_suffix(".npz")) as recorded:
        inputs, outputs = (
            [
                recorded[f"{prefix}{number}"]
                for number in range(sum(key.startswith(prefix) for key in recorded))
            ]
            for prefix in ("in", "out")
        )
    results = run(*inputs)
    for got, expected in zip(results if isinstance(results, tuple) else [results], outputs, strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        tolerance = float(entry["tolerance"].removeprefix("rel "))
        assert np.abs(got - expected).max() <= tolerance * max(1, np.abs(expected).max())


@pytest.mark.parametrize("backend", ["llvm", "opencl", pytest.param("numba", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", [*MODELS, pytest.param(CONFORMER, marks=pytest.mark.exhaustive)])
def test_model_matches(name, backend, manifest):
    assert_matches(jitcore.load(CORPUS / name, backend), manifest[name])


@pytest.mark.parametrize("name", [*MODELS, CONFORMER])
def test_model_saves_again(name, manifest, tmp_path):
    model = jitcore.load(CORPUS / name)
    jitcore.save(model, tmp_path / "model.circle")
    again = jitcore.load(tmp_path / "model.circle")
    assert (again.inputs, again.outputs) == (model.inputs, model.outputs)
    assert_matches(again, manifest[name])
    for source in (again, again.graph):
        jitcore.save(source, tmp_path / "model.tflite")
        assert_matches(lambda *inputs: run_litert(tmp_path / "model.tflite", *inputs), manifest[name])


def test_open_batch_size(manifest):
    model = jitcore.load(CORPUS / MODELS[0])
    assert_matches(lambda x: model(np.concatenate([x * 0, x, x + 1]))[1:2], manifest[MODELS[0]])


def test_every_other_model_matches_or_is_refused(manifest):
    for name in manifest.keys() - {*MODELS, CONFORMER}:
        try:
            model = jitcore.load(CORPUS / name)
        except jitcore.ModelError as error:
            assert f"{name}: not supported yet: " in str(error)
        else:
            assert_matches(model, manifest[name])
