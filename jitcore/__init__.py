"""A JIT compiler for unchanged NumPy code."""

from jitcore import ops
from jitcore.api import jit, synchronize, to_device
from jitcore.backends.base import Backend, DeviceArray
from jitcore.backends.registry import register_backend
from jitcore.errors import BackendError, FallbackWarning, JitcoreError, ModelError, UnsupportedError
from jitcore.ir.graph import Graph
from jitcore.tracing.operator import op

__all__ = [
    "Backend",
    "BackendError",
    "DeviceArray",
    "FallbackWarning",
    "Graph",
    "JitcoreError",
    "ModelError",
    "UnsupportedError",
    "jit",
    "op",
    "ops",
    "register_backend",
    "synchronize",
    "to_device",
]
