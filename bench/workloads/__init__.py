"""What is timed: everyday NumPy, one module for each class of program."""

from . import broadcasts, contractions, irregular, loops, pointwise, probes, rows, stencils  # noqa: F401
from .catalogue import DTYPES, SIZES, WORKLOADS, Case, Workload

__all__ = ["DTYPES", "SIZES", "WORKLOADS", "Case", "Workload"]
