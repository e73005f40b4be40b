"""The record of every workload, and the cases that a workload is run as."""

from collections.abc import Callable
from dataclasses import dataclass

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
    function: Callable
    make: Callable
    extents: dict
    operations: Callable | None = None
    dtypes: tuple = DTYPES
    grows: int | None = 0
    # A factor on the tolerance, where NumPy's own long float sums are that far from the truth.
    slack: float = 1
    # The share of elements that may differ, where one rounding decides a comparison or a truncation.
    outliers: float = 0


WORKLOADS: dict[str, Workload] = {}


def workload(make, operations, *, tiny, cache, large, gpu, name=None, **options):
    """Records the decorated function, in the class named after its module."""

    def record(function):
        extents = {"tiny": tiny, "cache": cache, "large": large, "gpu": gpu}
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
        extents = list(known.get("gpu", known[self.size]) if self.is_large_on_gpu else known[self.size])
        if self.scale != 1:
            extents[self.workload.grows] = round(extents[self.workload.grows] * self.scale)
        return tuple(extents)

    @property
    def is_large_on_gpu(self):
        return (self.device, self.size) == ("gpu", "large")

    def arguments(self):
        return tuple(self.workload.make(Data(self.dtype), *self.extents))
