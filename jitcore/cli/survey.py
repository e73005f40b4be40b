"""What `jitcore devices` prints: what this machine offers, and what a call would be given."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from jitcore.backends import registry
from jitcore.backends.base import Backend
from jitcore.cache.disk import DEFAULT_SIZE, default_directory
from jitcore.environment import CLEnvironmentOptions, EnvironmentOptions, Tag
from jitcore.environment.options import layers_for, merged
from jitcore.errors import BackendError
from jitcore.plugins import load_directory


def lines() -> Iterator[str]:
    layers = layers_for(None)
    options = merged(layers)
    entries, problems = registry.discover(options)
    size = options.get(Tag.COMPILER_CACHE_MAX_TOTAL_SIZE, DEFAULT_SIZE)
    directory = options.get(Tag.COMPILER_CACHE_DIR) or default_directory()
    sections = {
        "backends": [_backend(entry, layers) for entry in entries],
        "OpenCL devices": _devices(options),
        "broken plugins": [*problems, *load_directory(options, Tag.COMPILER_PLUGIN_LIBRARY_DIR)[1]],
        "disk cache": [f"{directory}, up to {size / (1 << 20):g} MiB" if size else "off"],
        "chosen": [
            f"for small work: {_choice(layers, lambda backend: False)}",
            f"for work that pays for copying to a device: {_choice(layers, lambda backend: True)}",
        ],
    }
    for title, items in sections.items():
        yield f"{title}:"
        yield from ("  " + item.replace("\n", "\n  ") for item in items or ["none"])


def _backend(entry: registry.Entry, layers: registry.Layers) -> str:
    try:
        state = f"ready, {registry.start(entry, layers).description}"
    except BackendError as error:
        state = f"cannot serve: {error}"
    return f"{entry.name} (priority {entry.priority}): {state}"


def _devices(options: EnvironmentOptions) -> list[str]:
    try:
        # Loading pyopencl can itself fail, and that is one of the things to report.
        from jitcore.backends.opencl.devices import all_devices

        return [*map(_device, all_devices(options.get(Tag.RUNTIME_LIBRARY_DIR)))]
    except Exception as error:
        return [f"none: {error}"]


def _device(device: Any) -> str:
    from jitcore.backends.opencl.backend import describe, hardware_of

    features = {"fp64": device.double_fp_config, "fp16": "cl_khr_fp16" in device.extensions.split()}
    facts = [
        str(hardware_of(device).name),
        " ".join(device.version.split()[:2]),
        *(name if present else f"no {name}" for name, present in features.items()),
    ]
    refusal = CLEnvironmentOptions().refusal(device)
    return f"{describe(device)}: {', '.join(facts)}" + (f"; refused, since {refusal}" if refusal else "")


def _choice(layers: registry.Layers, pays_on: Callable[[Backend | None], bool]) -> str:
    try:
        choice = registry.requested_backend(None, layers)
        backend, reason = choice or registry.automatic_backend(layers, pays_on, lambda backend: None)
    except BackendError as error:
        return f"nothing ({error})"
    return f"{backend.name} ({reason})"
