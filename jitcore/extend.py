"""What a backend's author needs, in one place. docs/backends.md shows how the parts fit."""

from jitcore.backends.base import (
    Artifact,
    Backend,
    CachingBackend,
    CompileOptions,
    DeviceArray,
    Executable,
    Listing,
)
from jitcore.backends.numba.interpreter import ThreadedCall, defined, python_listings, python_target
from jitcore.backends.python_host import Runtime, host_source, load_host
from jitcore.backends.python_source import interpreter_namespace
from jitcore.backends.registry import register_backend
from jitcore.ir.loop import Kernel, LoopProgram, Resources
from jitcore.target import CpuTarget, GpuTarget, Target

__all__ = [
    "Artifact",
    "Backend",
    "CachingBackend",
    "CompileOptions",
    "CpuTarget",
    "DeviceArray",
    "Executable",
    "GpuTarget",
    "Kernel",
    "Listing",
    "LoopProgram",
    "Resources",
    "Runtime",
    "Target",
    "ThreadedCall",
    "defined",
    "host_source",
    "interpreter_namespace",
    "load_host",
    "python_listings",
    "python_target",
    "register_backend",
]
