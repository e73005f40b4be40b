"""Times `llvm` against NumPy: python -m bench [NAME...] [--size large] [--dtype float32]"""

import argparse
import time

import numpy as np

import jitcore

from .workloads import DTYPES, SIZES, WORKLOADS, Case


def best(function, arguments, budget=0.15):
    times = []
    while sum(times) < budget and len(times) < 2000:
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=[""])
parser.add_argument("--size", action="append", choices=SIZES)
parser.add_argument("--dtype", action="append", choices=DTYPES)
options = parser.parse_args()
for name, workload in WORKLOADS.items():
    for size in options.size or SIZES if any(part in name for part in options.names) else ():
        for dtype in workload.dtypes:
            if dtype in DTYPES and dtype not in (options.dtype or DTYPES):
                continue
            case = Case(name, size, dtype)
            compiled = jitcore.jit(workload.function, backend="llvm", strict=True)
            try:
                pair = compiled(*case.arguments()), workload.function(*case.arguments())
            except jitcore.JitcoreError as error:
                print(case, "failed:", error)
                continue
            pair = [item if isinstance(item, tuple) else (item,) for item in pair]
            error = max(np.abs(x - y).max() / np.abs(y).max() for x, y in zip(*pair, strict=True))
            ours, numpy = best(compiled, case.arguments()), best(workload.function, case.arguments())
            print(
                f"{case!s:36} {ours * 1e6:11.1f} us {numpy / ours:7.2f}x NumPy, error {error:.0e}", flush=True
            )
