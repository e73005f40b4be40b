"""What is timed: everyday NumPy, one module for each class of program."""

import importlib

from .catalogue import DTYPES, SIZES, WORKLOADS, Case, Workload

__all__ = ["ARRAY_CLASSES", "CLASSES", "DTYPES", "SIZES", "WORKLOADS", "Case", "Workload"]

ARRAY_CLASSES = ("pointwise", "rows", "broadcasts", "stencils", "contractions", "loops", "irregular")
CLASSES = (*ARRAY_CLASSES, "unseen", "gradients", "latency", "programs", "models")

for _name in ("probes", *CLASSES):
    importlib.import_module(f"{__name__}.{_name}")
