"""The tags that an environment can set, and the values that each takes."""

from __future__ import annotations

import enum
import functools
import logging
import operator
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jitcore.build_options import BuildOptions
from jitcore.environment.opencl import CLEnvironmentOptions


class Accelerator(enum.IntFlag):
    NONE = 0
    CPU = 1
    GPU = 2
    NPU = 4
    ALL = 7


class LoggerSeverity(enum.IntEnum):
    """Levels of the standard `logging` module, so that its constants serve as well."""

    DEBUG = logging.DEBUG
    VERBOSE = logging.DEBUG + 5
    INFO = logging.INFO
    WARNING = logging.WARNING
    ERROR = logging.ERROR
    CRITICAL = logging.CRITICAL
    SILENT = logging.CRITICAL + 10


class MagicNumberConfig(NamedTuple):
    """When a model loads, a size of `k * magic_number` in these signatures becomes `k * target_number`."""

    magic_number: int
    target_number: int
    signature_prefix: str = ""


class MagicNumberVerification(NamedTuple):
    """After that, `signature` has to match `test_signature`, or to contain it if `is_superset`."""

    signature: str
    test_signature: str
    is_superset: bool = False


# Each of these checks a value, given as an object or as the text of a variable, and returns its plain form.


def _integer(value: Any, least: int = 0) -> int:
    number = int(value, 0) if isinstance(value, str) else operator.index(value)
    if isinstance(value, bool) or number < least:
        raise ValueError(f"it must be an integer of at least {least}")
    return number


def _switch(value: Any) -> bool:
    if (text := str(value).strip().lower()) not in ("0", "false", "1", "true"):
        raise ValueError("it must be 0, 1, false or true")
    return text in ("1", "true")


def _directory(value: Any) -> Path:
    return Path(os.fsdecode(value)).expanduser().absolute()


def _name(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("it must be a backend's name")
    return value.strip().lower()


def _member(kind: type[enum.IntEnum] | type[enum.IntFlag], value: Any) -> int:
    name = value.strip().upper() if isinstance(value, str) else None
    if name is not None and name in kind.__members__:
        return kind.__members__[name].value
    # Flags combine, so every number up to the largest is one.
    allowed = range(max(kind.__members__.values()) + 1) if issubclass(kind, enum.IntFlag) else [*kind]
    if (name is None or name.isdigit()) and (number := _integer(value)) in allowed:
        return number
    raise ValueError(f"it must be one of {', '.join(kind.__members__)}")


def _accelerators(value: Any) -> Accelerator:
    members = re.split(r"[\s,|+]+", value.strip()) if isinstance(value, str) else [value]
    return Accelerator(functools.reduce(operator.or_, (_member(Accelerator, item) for item in members)))


def _opencl_handle(class_name: str, value: Any) -> Any:
    is_object = any(
        kind.__name__ == class_name and "pyopencl" in kind.__module__ for kind in type(value).__mro__
    )
    if not is_object and not isinstance(value, int | str):
        raise TypeError(f"it must be a pyopencl.{class_name} or its raw handle")
    return value if is_object else _integer(value, 1)


def _foreign_handle(value: Any) -> Any:
    return _integer(value) if isinstance(value, str) else value


def _function(value: Any) -> Any:
    if not callable(value):
        raise TypeError("it must be a function")
    return value


def _device_requirements(value: Any) -> CLEnvironmentOptions:
    if not isinstance(value, CLEnvironmentOptions):
        raise TypeError("it must be a CLEnvironmentOptions")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} must be a string")
    return value


def _records(value: Any) -> list[list[Any]]:
    """In a variable, records are separated by commas and their fields by colons."""
    return (
        [item.strip().split(":") for item in value.split(",")]
        if isinstance(value, str)
        else [*map(list, value)]
    )


def _magic_numbers(value: Any) -> tuple[MagicNumberConfig, ...]:
    configs = (MagicNumberConfig(*fields) for fields in _records(value))
    return tuple(MagicNumberConfig(_integer(a, 2), _integer(b, 1), _text(prefix)) for a, b, prefix in configs)


def _verifications(value: Any) -> tuple[MagicNumberVerification, ...]:
    items = (MagicNumberVerification(*fields) for fields in _records(value))
    return tuple(MagicNumberVerification(_text(a), _text(b), _switch(flag)) for a, b, flag in items)


class Tag(enum.Enum):
    """A keyword of `Environment` is a tag's name in lower case, and its variable is JITCORE_<name>."""

    check: Callable[[Any], Any]
    # Whether the tag means nothing unless a backend takes it, and so selects that backend.
    selects: bool

    def __new__(cls, check: Callable[[Any], Any], selects: bool = False) -> Tag:
        member = object.__new__(cls)
        member._value_, member.check, member.selects = len(cls.__members__), check, selects
        return member

    BACKEND = (_name,)
    AUTO_REGISTER_ACCELERATORS = (_accelerators,)
    MIN_LOGGER_SEVERITY = (lambda value: LoggerSeverity(_member(LoggerSeverity, value)),)
    COMPILER_CACHE_DIR = (_directory,)
    COMPILER_CACHE_MAX_TOTAL_SIZE = (_integer,)
    CPU_THREADS = (functools.partial(_integer, least=1),)
    BUILD_OPTIONS = (lambda value: BuildOptions(value),)
    DISABLE = (_switch,)
    LOOP_PASS = (_function,)

    OPENCL_PLATFORM_ID = functools.partial(_opencl_handle, "Platform"), True
    OPENCL_DEVICE_ID = functools.partial(_opencl_handle, "Device"), True
    OPENCL_CONTEXT = functools.partial(_opencl_handle, "Context"), True
    OPENCL_COMMAND_QUEUE = functools.partial(_opencl_handle, "CommandQueue"), True
    CL_ENVIRONMENT_OPTIONS = _device_requirements, True
    CALLBACK_ON_GPU_ENV_DESTROY = (_function,)
    CALLBACK_USER_DATA_ON_GPU_ENV_DESTROY = (lambda value: value,)

    DISPATCH_LIBRARY_DIR = (_directory,)
    COMPILER_PLUGIN_LIBRARY_DIR = (_directory,)
    RUNTIME_LIBRARY_DIR = (_directory,)
    MAGIC_NUMBER_CONFIGS = (_magic_numbers,)
    MAGIC_NUMBER_VERIFICATIONS = (_verifications,)

    EGL_DISPLAY = _foreign_handle, True
    EGL_CONTEXT = _foreign_handle, True
    WEBGPU_DEVICE = _foreign_handle, True
    WEBGPU_QUEUE = _foreign_handle, True
    WEBGPU_INSTANCE = _foreign_handle, True
    WEBGPU_PROCS = _foreign_handle, True
    METAL_DEVICE = _foreign_handle, True
    METAL_COMMAND_QUEUE = _foreign_handle, True
    VULKAN_ENVIRONMENT = _foreign_handle, True
    SYSTEM_RUNTIME_HANDLE = _foreign_handle, True
