"""What the schedules need to know about a processor or device."""

from __future__ import annotations

import os
from dataclasses import dataclass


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
    # Whether barriers may sit inside branches and loops that depend on data. A CPU's driver has to turn such
    # code into loops over the items, which gains nothing and which PoCL 3 gets wrong.
    nests_barriers: bool

    @property
    def parallelism(self) -> int:
        return self.compute_units


Target = CpuTarget | GpuTarget


def usable_processors() -> int:
    """How many processors this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
