"""What is not a race between contenders: start-up, memory, growth with size and scaling over cores.

Each study yields the rows of a table, as dictionaries from a column's title to its value.
"""

import compileall
import contextlib
import dataclasses
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from .race import attempt, time_prepared
from .workers import Worker
from .workloads import Case

FIRST_CALLS = ("gelu", "softmax_medium", "layer_norm_medium", "jacobi_2d", "mlp")
GROWTH = 10
_IMPORT = "import time, numpy; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"


def _value(entry, key, unit=1):
    return entry["status"] if "status" in entry else entry[key] / unit


def _ratio(top, bottom):
    return top / bottom if isinstance(top, float) and isinstance(bottom, float) and bottom else None


def _sum(*times):
    return sum(times) if all(isinstance(time, float) for time in times) else None


def _import_milliseconds(module):
    command = [sys.executable, "-c", _IMPORT.format(module)]
    runs = [subprocess.run(command, capture_output=True, text=True) for _ in range(5)]
    return "failed" if runs[0].returncode else 1e3 * statistics.median(float(run.stdout) for run in runs)


def _first_calls(contender, case, options):
    """In a new process with an empty cache, in another with that cache, and after a different function."""
    other = Case("haversine", case.size, case.dtype, case.device)
    with tempfile.TemporaryDirectory() as folder:
        for cache, before in (("first", []), ("first", []), ("second", [other])):
            with Worker(contender, options, Path(folder, cache)) as worker:
                entries = [attempt(worker, "prepare", item, False) for item in (*before, case)]
            yield _value(entries[-1], "first_call", 1e-3)


def startup(cases, ours, options):
    def row(what, mine, theirs):
        return {"What": what, f"{ours}, ms": mine, "jax, ms": theirs, "Against jax": _ratio(theirs, mine)}

    # As pip does when it installs. A clone has no bytecode where PYTHONDONTWRITEBYTECODE is set.
    compileall.compile_dir(Path(importlib.util.find_spec("jitcore").origin).parent, quiet=1)
    imports = _import_milliseconds("jitcore"), _import_milliseconds("jax")
    yield row("import, after NumPy's", *imports)
    kinds = "first call of the process", "the same from the disk cache", "first call after another function's"
    for name in FIRST_CALLS:
        case = Case(name, "cache", "float32", options.device)
        times = [list(_first_calls(contender, case, options)) for contender in (ours, "jax")]
        for kind, mine, theirs in zip(kinds, *times, strict=True):
            yield row(f"{name}: {kind}", mine, theirs)
        totals = (_sum(loading, calls[0]) for loading, calls in zip(imports, times, strict=True))
        yield row(f"{name}: the import and the first call together", *totals)


def _footprint(contender, case, options):
    """In a new process, where no earlier case has left memory to recycle."""
    with Worker(contender, options) as worker:
        return attempt(worker, "footprint", case, dataclasses.replace(case, size="tiny", scale=1))


def memory(cases, ours, options):
    for case in cases:
        mine, numpy = (_value(_footprint(name, case, options), "peak", 1e6) for name in (ours, "numpy"))
        excess = mine - numpy if isinstance(mine, float) and isinstance(numpy, float) else None
        yield {"Workload": str(case), f"{ours}, MB": mine, "numpy, MB": numpy, "Excess, MB": excess}


def growth(cases, ours, options):
    for case in cases:
        if case.workload.grows is not None:
            grown = dataclasses.replace(case, scale=GROWTH)
            before, after = (_footprint(ours, item, options) for item in (case, grown))
            yield {
                "Workload": str(case),
                "Work grew": grown.operations / case.operations,
                "Time grew": _ratio(_value(after, "seconds"), _value(before, "seconds"))
                or after.get("status"),
                "Peak before, MB": _value(before, "peak", 1e6),
                "Peak after, MB": _value(after, "peak", 1e6),
            }


def _physical_cores():
    """One usable processor of each core (Linux)."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return sorted(
        {Path(siblings.format(item)).read_text(): item for item in os.sched_getaffinity(0)}.values()
    )


def scaling(cases, ours, options):
    cores = _physical_cores()
    counts = sorted({len(cores), *(1 << power for power in range(len(cores).bit_length()))})
    with contextlib.ExitStack() as stack:
        workers = {
            count: stack.enter_context(Worker(ours, options, processors=cores[:count])) for count in counts
        }
        for case in cases:
            entries = {count: dict(attempt(worker, "prepare", case)) for count, worker in workers.items()}
            time_prepared(workers, entries)
            times = {count: _value(entry, "seconds", 1e-3) for count, entry in entries.items()}
            speedup = _ratio(times[1], times[len(cores)])
            yield {
                "Workload": str(case),
                **{f"On {count}, ms": time for count, time in times.items()},
                "Efficiency, %": speedup and 100 * speedup / len(cores),
            }


STUDIES = {"startup": startup, "memory": memory, "growth": growth, "scaling": scaling}
