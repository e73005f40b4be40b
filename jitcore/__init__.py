"""A JIT compiler for unchanged NumPy code."""

import importlib
from typing import TYPE_CHECKING, Any

from jitcore import ops
from jitcore.api import jit, synchronize, to_device
from jitcore.backends.base import Backend, DeviceArray
from jitcore.backends.registry import register_backend
from jitcore.build_options import BuildOptions
from jitcore.environment import (
    Accelerator,
    CLEnvironmentOptions,
    DeviceType,
    Environment,
    EnvironmentOptions,
    LoggerSeverity,
    MagicNumberConfig,
    MagicNumberVerification,
    Tag,
)
from jitcore.errors import BackendError, FallbackWarning, JitcoreError, ModelError, UnsupportedError
from jitcore.frontend.open_sizes import Open
from jitcore.ir.graph import Graph
from jitcore.tracing.authoring import compute, elementwise
from jitcore.tracing.operator import op

if TYPE_CHECKING:
    from jitcore.model import Model, load, save
    from jitcore.tools.profiling import profile
    from jitcore.tools.timing import measure, warmed
    from jitcore.transformations import grad, jvp, stop_gradient, value_and_grad, vjp, vmap

__all__ = [
    "Accelerator",
    "Backend",
    "BackendError",
    "BuildOptions",
    "CLEnvironmentOptions",
    "DeviceArray",
    "DeviceType",
    "Environment",
    "EnvironmentOptions",
    "FallbackWarning",
    "Graph",
    "JitcoreError",
    "LoggerSeverity",
    "MagicNumberConfig",
    "MagicNumberVerification",
    "Model",
    "ModelError",
    "Open",
    "Tag",
    "UnsupportedError",
    "compute",
    "elementwise",
    "grad",
    "jit",
    "jvp",
    "load",
    "measure",
    "op",
    "ops",
    "profile",
    "register_backend",
    "save",
    "stop_gradient",
    "synchronize",
    "to_device",
    "value_and_grad",
    "vjp",
    "vmap",
    "warmed",
]

# Programs that only use `jit` should not pay for these. The file formats need flatbuffers and the schema.
_LAZY = {
    **dict.fromkeys(["Model", "load", "save"], "model"),
    **dict.fromkeys(["measure", "warmed"], "tools.timing"),
    "profile": "tools.profiling",
    **dict.fromkeys(["grad", "jvp", "stop_gradient", "value_and_grad", "vjp", "vmap"], "transformations"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module(f"jitcore.{_LAZY[name]}"), name))
