"""Where and how compiled code runs: options by tag, from arguments, `with` blocks and variables."""

from jitcore.environment.opencl import CLEnvironmentOptions, DeviceType
from jitcore.environment.options import Environment, EnvironmentOptions
from jitcore.environment.tags import (
    Accelerator,
    LoggerSeverity,
    MagicNumberConfig,
    MagicNumberVerification,
    Tag,
)

__all__ = [
    "Accelerator",
    "CLEnvironmentOptions",
    "DeviceType",
    "Environment",
    "EnvironmentOptions",
    "LoggerSeverity",
    "MagicNumberConfig",
    "MagicNumberVerification",
    "Tag",
]
