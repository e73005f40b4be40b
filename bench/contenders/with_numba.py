"""Numba on explicit loops: serial when tiny, parallel when large, and the faster of the two between."""

import functools
import os
import types

import numba

from ..ports import numba_arrays, numba_loops, numba_unseen
from .base import Contender, Form

PORTS = vars(numba_arrays) | vars(numba_loops) | vars(numba_unseen)
MODES = {"tiny": ("serial",), "cache": ("serial", "parallel"), "large": ("parallel",)}


@functools.cache
def _compiled(port, mode):
    # The disk cache tells functions apart by name, and not by their options.
    copy = types.FunctionType(port.__code__, port.__globals__)
    copy.__qualname__ = f"{port.__name__}_{mode}"
    return numba.njit(copy, parallel=mode == "parallel", cache=True, **numba_arrays.OPTIONS)


class Numba(Contender):
    version = numba.__version__

    def __init__(self, name, device, cache):
        super().__init__(name, device, cache)
        os.environ["NUMBA_CACHE_DIR"] = str(cache / "numba")
        numba.config.reload_config()

    def forms(self, case):
        port = PORTS[case.workload.function.__name__]
        for mode in MODES[case.size] if "prange" in port.__code__.co_names else ("serial",):
            yield Form(_compiled(port, mode), case.arguments(), mode)
