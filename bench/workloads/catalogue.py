"""The record of every workload, and the cases that a workload is run as."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SIZES = ("tiny", "cache", "large")
DTYPES = ("float32", "float64")


class Data:
    """Seeded random arrays, the same in every process."""

    def __init__(self, dtype):
        self.dtype, self.generator = dtype, np.random.default_rng(0)

    def __call__(self, *shape, low=-1.0, high=1.0):
        values = self.generator.random(shape, self.dtype)
        values *= high - low
        values += low
        return values

    def integers(self, *shape, high, dtype="int32"):
        return self.generator.integers(0, high, shape, dtype)


@dataclass(frozen=True)
class Workload:
    """A function, which returns every array that it writes and may be called again on the same arguments.

    `make(data, *extents)` gives its arguments and `operations(*extents)` its arithmetic, in which an
    elementary function counts as 10. The work is proportional to extent number `grows`.
    """

    name: str
    category: str
    function: Callable | None
    make: Callable
    extents: dict
    operations: Callable | None = None
    dtypes: tuple = DTYPES
    grows: int | None = 0
    # How many of the first arguments are updated and returned.
    in_place: int = 0
    # Whether a call spoils the arguments, so that each needs a copy of its own.
    spoils: bool = False
    # The only peers that it is for, and the file that stands for `function`.
    peers: tuple | None = None
    model: Path | None = None
    # The error that is allowed whatever the results' magnitude.
    absolute: float = 0
    # A factor on the tolerance, where NumPy's own long float sums are that far from the truth.
    slack: float = 1
    # The share of elements that may differ, where one rounding decides a comparison or a truncation.
    outliers: float = 0


WORKLOADS: dict[str, Workload] = {}


def workload(make, operations, name=None, **options):
    """Records the decorated function, in the class named after its module.

    Its extents are given as `tiny`, `cache`, `large` and `gpu`, which is what large means on a GPU.
    """
    extents = {size: options.pop(size) for size in (*SIZES, "gpu") if size in options}

    def record(function):
        category, key = function.__module__.rpartition(".")[2], name or function.__name__
        WORKLOADS[key] = Workload(key, category, function, make, extents, operations, **options)
        return function

    return record


@dataclass(frozen=True)
class Case:
    """A workload at one size and dtype. It holds only names, so that it is cheap to send to a worker."""

    name: str
    size: str
    dtype: str
    device: str = "cpu"
    scale: float = 1

    def __str__(self):
        return f"{self.name} {self.size} {self.dtype}" + (f" x{self.scale:g}" if self.scale != 1 else "")

    @property
    def workload(self):
        return WORKLOADS[self.name]

    @property
    def extents(self):
        known = self.workload.extents
        extents = list(known["gpu" if (self.device, self.size) == ("gpu", "large") else self.size])
        if self.scale != 1:
            extents[self.workload.grows] = round(extents[self.workload.grows] * self.scale)
        return tuple(extents)

    @property
    def operations(self):
        return self.workload.operations and self.workload.operations(*self.extents)

    def arguments(self):
        return tuple(self.workload.make(Data(self.dtype), *self.extents))
