"""The .tflite files of the model corpus, each with its recorded inputs and outputs, against LiteRT."""

import csv
import os
from pathlib import Path

import numpy as np

from .catalogue import WORKLOADS, Workload

CORPUS = Path(os.environ.get("JITCORE_MODELS") or Path(__file__).parents[3] / "shared" / "models")
MANIFEST = CORPUS / "MANIFEST.tsv"


def recorded(model, prefix):
    with np.load(model.with_suffix(".npz")) as arrays:
        count = sum(key.startswith(prefix) for key in arrays)
        return tuple(arrays[f"{prefix}{number}"] for number in range(count))


def _allowance(tolerance):
    """The manifest says "2 LSB" or "rel 1e-4", and "shape only" where one rounding changes the answer."""
    words = tolerance.split()
    if "shape only" in tolerance:
        return {"outliers": 1}
    if words[1] == "LSB":
        return {"absolute": int(words[0])}
    return {"absolute": float(words[1]), "slack": float(words[1]) / 1e-4}


for entry in csv.DictReader(MANIFEST.read_text().splitlines() if MANIFEST.exists() else (), delimiter="\t"):
    path = CORPUS / entry["file"]
    if path.suffix == ".tflite":
        WORKLOADS[path.stem] = Workload(
            path.stem,
            "models",
            None,
            lambda data, path=path: recorded(path, "in"),
            {"own": ()},
            dtypes=("own",),
            peers=("litert",),
            model=path,
            **_allowance(entry["tolerance"]),
        )
