"""What the schedules need to know about a processor or device."""

from __future__ import annotations

import contextlib
import math
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CpuTarget:
    """Threads that share memory with the host."""

    threads: int
    vector_bytes: int  # 0 when the backend has no explicit vectors
    vector_registers: int
    native_host: bool  # whether code between kernels is compiled too, so that it may touch arrays
    task_work: int  # the fewest scalar operations that pay for handing a task to another thread
    stack_bytes: int = 16 << 10  # the largest temporary that a kernel keeps on its stack
    cache_bytes: int = 512 << 10  # per core; the smallest second-level cache of current processors
    sums_pairs: bool = (
        True  # whether one instruction adds two neighbouring products of int16, as pmaddwd does
    )

    @property
    def parallelism(self) -> int:
        """How many independent rows it takes to keep the target busy."""
        return 2 * self.threads


@dataclass(frozen=True)
class GpuTarget:
    """Work-groups of work-items, with memory of their own."""

    compute_units: int
    max_group_size: int
    local_bytes: int
    # Whether barriers may be mixed with branches and loops that depend on data. A CPU's driver has to turn
    # such code into loops over the items, which gains nothing and which PoCL 3 gets wrong.
    nests_barriers: bool
    doubles: bool = False
    wide_atomics: bool = False  # on integers of 64 bits
    # Whether groups start in the order of their numbers, at least one on each unit, and can see each other's
    # writes after a fence. Then a group may wait for those before it, and for the few just after it.
    orders_groups: bool = False
    # NVIDIA's `mma` and `ldmatrix` for 16-bit floats and float64, with 200 KB of local memory to feed them.
    tensor_cores: bool = False

    @property
    def parallelism(self) -> int:
        return self.compute_units


Target = CpuTarget | GpuTarget


def usable_processors(root: Path = Path("/")) -> int:
    """How many threads this process should keep busy.

    Dask and joblib share a machine between their workers by setting OMP_NUM_THREADS in each.
    """
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with contextlib.suppress(ValueError):
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]))
    return min(limit for limit in [*limits, *_quotas(root)] if limit > 0)


def _quotas(root: Path) -> list[int]:
    """The processors' worth of time that this process's control groups, and those above them, allow."""
    groups, quotas = [], []
    with contextlib.suppress(OSError):
        groups = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    for _, controllers, name in groups:
        # Version 2 has one tree, which names no controllers.
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for group in (own := Path(name.lstrip("/")), *own.parents):
            with contextlib.suppress(OSError, ValueError):  # no such group, or "max"
                folder = root / "sys/fs/cgroup" / controllers / group
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                quotas.append(math.ceil(quota / period))
    return quotas
