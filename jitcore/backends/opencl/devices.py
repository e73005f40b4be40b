"""Finds the device, context and queue to run on, or adopts the caller's."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import pyopencl as cl

from jitcore.environment import CLEnvironmentOptions, EnvironmentOptions, Tag
from jitcore.errors import BackendError, ForkedError

_LOADER_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")
# Once the drivers are reached: the directory that they were sought in.
_started: tuple[Path | None] | None = None
_inherited = False


def _note_fork() -> None:
    global _inherited
    _inherited = _started is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def require_own_process() -> None:
    if _inherited:
        raise ForkedError("OpenCL was started before this process was forked, and cannot be used in it")


def all_devices(directory: Path | None) -> list[Any]:
    """GPUs first. `directory` holds the drivers' .icd files, in place of the system's."""
    global _started
    require_own_process()
    if directory is not None and _started is not None and _started[0] != directory:
        raise BackendError(f"drivers cannot be sought in {directory}: a process loads them only once")
    if directory is not None and not directory.is_dir():
        raise BackendError(f"runtime_library_dir is {directory}, which is not a directory")
    _started = _started or (directory,)
    # The loader reads these on its first call. The second names more drivers, wherever they are.
    saved = {name: os.environ.pop(name) for name in _LOADER_VARIABLES if directory and name in os.environ}
    os.environ.update({"OCL_ICD_VENDORS": f"{directory}{os.sep}"} if directory else {})
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        where = f" in {directory}" if directory else ""
        raise BackendError(f"no OpenCL driver is installed{where} ({error})") from None
    finally:
        if directory:
            del os.environ["OCL_ICD_VENDORS"]
            os.environ.update(saved)
    devices = [device for platform in platforms for device in platform.get_devices()]
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


def _handle(value: Any) -> int:
    return value if isinstance(value, int) else int(value.int_ptr)


def open_queue(options: EnvironmentOptions) -> Any:
    """A queue that agrees with every handle and requirement among `options`."""
    devices = all_devices(options.get(Tag.RUNTIME_LIBRARY_DIR))
    queue, context = options.get(Tag.OPENCL_COMMAND_QUEUE), options.get(Tag.OPENCL_CONTEXT)
    # These take a reference of their own, so the caller's objects are neither owned nor released.
    queue = cl.CommandQueue.from_int_ptr(queue) if isinstance(queue, int) else queue
    context = cl.Context.from_int_ptr(context) if isinstance(context, int) else context
    if queue is not None:
        if context is not None and context != queue.context:
            raise BackendError("opencl_command_queue does not belong to opencl_context")
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise BackendError("opencl_command_queue has to run its commands in order")
    refusals = []
    for device in (
        [queue.device] if queue is not None else context.devices if context is not None else devices
    ):
        reason = options.get(Tag.CL_ENVIRONMENT_OPTIONS, CLEnvironmentOptions()).refusal(device)
        for tag, own in ((Tag.OPENCL_PLATFORM_ID, device.platform), (Tag.OPENCL_DEVICE_ID, device)):
            if tag in options and _handle(options[tag]) != own.int_ptr:
                reason = f"it does not match {tag.name.lower()}"
        try:
            if reason is None:
                return queue or cl.CommandQueue(context or cl.Context([device]), device)
        except cl.Error as error:
            reason = f"it could not be opened ({error})"
        refusals.append(f"\n  {device.name.strip()} ({device.platform.name}): {reason}")
    raise BackendError("no OpenCL device qualifies" + "".join(refusals))
