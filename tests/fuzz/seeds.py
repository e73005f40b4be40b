"""Small valid models for the fuzzers to start from: every operator, and every feature of the format."""

import io
import os
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

import jitcore
from tests import test_export, test_file_format, test_quantized, test_subgraphs
from tests.ops import circle_harness, test_circle_operators
from tests.tables import Sketch

CORPUS = Path(os.environ.get("JITCORE_MODELS") or Path(__file__).parents[3] / "shared" / "models")
# Larger real models take too long to compile thousands of times.
CORPUS_BYTES = 12_000
CUSTOM = {"Mine": test_subgraphs.affine}


class Seed(NamedTuple):
    """`inputs` are ones that it runs on. Slow seeds have a lower `weight`, and are chosen less often."""

    data: bytes
    inputs: list = ()
    weight: float = 1


def _with_options(name, options, shape, constants, result):
    sketch = Sketch()
    operands = [sketch.input(shape), *(sketch.constant(np.ones(item)) for item in constants)]
    stored = np.frombuffer(options, np.uint8)
    return bytes(sketch.returns(sketch.apply("CUSTOM", operands, result, custom=name, customOptions=stored)))


def _with_labels(data):
    stream = io.BytesIO(data)
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), "cat\ndog" * 9, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def _traced(function, *arguments):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "traced.circle")
        jitcore.save(jitcore.jit(function).trace(*arguments), path, dtype="float32")
        return Seed(path.read_bytes(), [*arguments])


def features():
    x, strides = np.linspace(-1, 2, 6, dtype="f4"), np.array([1, 2, 2], "<i4").tobytes()
    sparse = [((1, 1), (0, 1)), ((2, 3), (0, 1)), ((1, 3), (1, 0))]
    files = [
        _with_labels(bytes(test_file_format.with_everything())),
        *(bytes(test_file_format.sparse_sketch(test_file_format.SPARSE, *form)) for form in sparse),
        _with_options("Mine", flexbuffers.Dumps({"scale": 0.5, "shifts": [1, 2]}), (3,), [], (3,)),
        _with_options(
            "Convolution2DTransposeBias", strides, (1, 3, 3, 2), [(4, 2, 2, 2), (4,)], (1, 6, 6, 4)
        ),
    ]
    return [
        *(Seed(data, weight=4) for data in files),
        Seed(bytes(test_subgraphs.collatz()), [np.int32(6)], weight=8),
        _traced(test_export.heat, np.outer(x, x), np.int32(3)),
        _traced(test_export.first_above, x, np.float32(0.5)),
        _traced(lambda x: x[x > 0] * 2, x),
    ]


def seeds():
    real = sorted(path for pattern in ("*.tflite", "*.circle") for path in CORPUS.glob(pattern))
    quantized = test_quantized.EXACT + test_quantized.CLOSE
    return [
        *features(),
        *(Seed(circle_harness.model_of(case), case.arguments) for case in test_circle_operators.CASES),
        *(Seed(test_quantized.model_of(*case), test_quantized.arguments(case[1])) for case in quantized),
        *(Seed(path.read_bytes(), weight=0.5) for path in real if path.stat().st_size < CORPUS_BYTES),
    ]
