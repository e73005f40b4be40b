"""Who is timed. A contender's module is imported only in its own process."""

import importlib

# Ours: a backend, with its arrays where it runs, but for the last two, which take and give NumPy arrays.
OURS = ("llvm", "opencl", "jitcore-numba", "opencl-host", "auto")
_CLASSES = {
    **dict.fromkeys(OURS, "ours.Jitcore"),
    "numpy": "base.NumPy",
    "numba": "with_numba.Numba",
    "jax": "with_jax.Jax",
    "torch": "with_torch.Torch",
    "numexpr": "with_numexpr.Numexpr",
    "cupy": "with_cupy.CuPy",
    "tinygrad": "with_tinygrad.Tinygrad",
    "litert": "with_litert.LiteRT",
}
NAMES = tuple(_CLASSES)
DEFAULTS = {
    "cpu": ("llvm", "numpy", "numba", "jax", "torch", "numexpr", "litert"),
    "gpu": ("opencl", "torch", "jax", "cupy", "tinygrad", "litert"),
}


def entrants(names, workload):
    """Those of `names` that `workload` is meant for."""
    if workload.peers is None:
        return [name for name in names if name != "litert"]
    return [name for name in names if name in OURS or name in workload.peers]


def start(name, device, cache):
    module, kind = _CLASSES[name].split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), kind)(name, device, cache)
