"""jax.jit on placed arrays. Scalars are constants, and arrays that are updated in place are donated."""

import os

import jax
import jax.numpy as jnp

from ..ports import jax_ports
from .base import Contender, Form, port_of, split_arguments, threaded


class Jax(Contender):
    version = jax.__version__

    def __init__(self, name, device, cache):
        super().__init__(name, device, cache)
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        jax.config.update("jax_platforms", "cuda" if device == "gpu" else "cpu")
        jax.config.update("jax_default_matmul_precision", "highest")
        jax.config.update("jax_compilation_cache_dir", str(cache / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # Handing a call to another thread only costs time when its result is wanted at once.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        jax.devices()

    def forms(self, case):
        jax.config.update("jax_enable_x64", case.dtype == "float64")
        port, count = port_of(case, jax_ports, jnp), case.workload.in_place
        arrays, scalars = split_arguments(case, jnp.array)
        compiled = jax.jit(lambda *arrays: port(*arrays, *scalars), donate_argnums=range(count))
        if port in jax_ports.PADDED:
            yield Form(lambda *arrays: _trimmed(*compiled(*arrays)), arrays)
        else:
            yield Form(threaded(compiled, count), jax.block_until_ready(arrays))

    def wait(self, result):
        jax.block_until_ready(result)

    def release(self):
        jax.clear_caches()


def _trimmed(padded, length):
    return padded[: int(length)]
