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
from jitcore.ir.graph import Graph
from jitcore.tracing.authoring import compute, elementwise
from jitcore.tracing.operator import op

if TYPE_CHECKING:
    from jitcore.model import Model, load, save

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
    "Tag",
    "UnsupportedError",
    "compute",
    "elementwise",
    "jit",
    "load",
    "op",
    "ops",
    "register_backend",
    "save",
    "synchronize",
    "to_device",
]


def __getattr__(name: str) -> Any:
    # The file formats need flatbuffers and the schema, which programs that only use `jit` should not pay for.
    if name not in ("Model", "load", "save"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module("jitcore.model"), name))
