"""The backends by name, created on first use, and the choice between them."""

from __future__ import annotations

import contextvars
import functools
import logging
import pkgutil
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jitcore.backends.base import Backend
from jitcore.environment import Accelerator, EnvironmentOptions, Tag
from jitcore.environment.options import merged
from jitcore.errors import BackendError
from jitcore.plugins import load_directory

ENTRY_POINTS = "jitcore.backends"
Factory = Callable[[EnvironmentOptions], Backend]
Layers = Sequence[EnvironmentOptions]


@dataclass(frozen=True)
class Entry:
    name: str
    factory: Factory | str
    priority: int
    hardware: Accelerator
    tags: tuple[Tag, ...]
    directory: Path | None  # the dispatch directory that it came from, outside which it is not offered


_entries: dict[tuple[str, Path | None], Entry] = {}
_started: weakref.WeakValueDictionary[object, Backend] = weakref.WeakValueDictionary()
# Backends that hold nothing of a caller's stay for good; the others live as long as what they compiled.
_kept: list[Backend] = []
_lock = threading.RLock()
_loading_from: contextvars.ContextVar[Path | None] = contextvars.ContextVar("jitcore_dispatch", default=None)


def register_backend(
    name: str,
    factory: Factory | str,
    *,
    priority: int = 0,
    hardware: Accelerator = Accelerator.CPU,
    tags: Iterable[Tag] = (),
) -> None:
    """Offers a backend under `name`. Higher priorities are tried first; the built-in ones have 10 to 30.

    `factory`, or the "module:name" to import it from, is called on first use with the options among `tags`
    that are set. Setting a handle among those selects this backend.
    """
    entry = Entry(name.lower(), factory, priority, Accelerator(hardware), tuple(tags), _loading_from.get())
    _entries[entry.name, entry.directory] = entry


@functools.cache
def _load_entry_points() -> list[str]:
    from importlib import metadata  # slow to import, and a named built-in backend does without it

    problems = []
    for point in metadata.entry_points(group=ENTRY_POINTS):
        try:
            point.load()
        except Exception as error:
            problems.append(f"the plugin {point.value} is skipped: {type(error).__name__}: {error}")
            logging.getLogger("jitcore").warning(problems[-1])
    return problems


def discover(options: EnvironmentOptions) -> tuple[list[Entry], list[str]]:
    """Every backend on offer, by priority, and the plugins that failed to load."""
    directory = options.get(Tag.DISPATCH_LIBRARY_DIR)
    with _lock:
        problems = list(_load_entry_points())
        token = _loading_from.set(directory)
        try:
            problems += load_directory(options, Tag.DISPATCH_LIBRARY_DIR)[1]
        finally:
            _loading_from.reset(token)
    offered = {
        entry.name: entry
        for home in (None, directory)
        for entry in _entries.values()
        if entry.directory == home
    }
    return sorted(offered.values(), key=lambda entry: -entry.priority), problems


def start(entry: Entry, layers: Layers) -> Backend:
    """The backend for these options, or a `BackendError` that says why it cannot serve."""
    everything = merged(layers)
    options = EnvironmentOptions({tag: everything[tag] for tag in entry.tags if tag in everything})
    key = entry, options.key(entry.tags)
    with _lock:
        backend = _started.get(key)
        if backend is None:
            try:
                factory = (
                    pkgutil.resolve_name(entry.factory) if isinstance(entry.factory, str) else entry.factory
                )
                backend = _started[key] = factory(options)
            except BackendError:
                raise
            except Exception as error:
                everything.log(logging.WARNING, f"the {entry.name} backend is broken: {error!r}")
                raise BackendError(
                    f"{entry.name} failed to start: {type(error).__name__}: {error}"
                ) from error
            backend.name = entry.name
            if not any(tag.selects and tag is not Tag.CL_ENVIRONMENT_OPTIONS for tag in options):
                _kept.append(backend)
    return backend


def publish(backend: Backend, layers: Layers) -> None:
    """Tells the environments in force that they use `backend`, and about its handles."""
    for layer in layers:
        layer.published |= backend.handles
        layer.used_device |= bool(backend.handles) or not backend.shares_memory


def find_entry(name: str, options: EnvironmentOptions) -> Entry:
    if Tag.DISPATCH_LIBRARY_DIR not in options and (name.lower(), None) in _entries:
        return _entries[name.lower(), None]
    entries, problems = discover(options)
    for entry in entries:
        if entry.name == name.lower():
            return entry
    known = ", ".join(entry.name for entry in entries)
    raise BackendError("; ".join([f"there is no backend called {name!r}; there are {known}", *problems]))


def started_backends() -> list[Backend]:
    return list(_started.values())


def requested_backend(name: str | None, layers: Layers) -> tuple[Backend, str] | None:
    """The backend that the caller asks for, by name or by its handles, and how."""
    options, allowed = merged(layers), Accelerator.ALL
    if name is not None:
        return start(find_entry(name, options), layers), "named by the `backend` argument"
    for layer in layers:
        selectors = [tag for tag in layer.given if tag.selects]
        if Tag.BACKEND in layer.given:
            entry = find_entry(layer[Tag.BACKEND], options)
            reason = "named by JITCORE_BACKEND" if layer is layers[-1] else "named by the environment"
        elif selectors:
            reason = f"selected by {' and '.join(tag.name for tag in selectors)}"
            entries, problems = discover(options)
            takers = [entry for entry in entries if set(selectors) <= set(entry.tags)]
            if not takers:
                names = " together with ".join(tag.name for tag in selectors)
                raise BackendError("; ".join([f"no registered backend takes {names}", *problems]))
            entry = takers[0]
        # A stronger layer's mask overrules a weaker one's choice.
        if (Tag.BACKEND in layer.given or selectors) and (backend := start(entry, layers)).hardware & allowed:
            return backend, reason
        allowed &= layer.given.get(Tag.AUTO_REGISTER_ACCELERATORS, Accelerator.ALL)
    return None


def automatic_backend(
    layers: Layers, pays_on: Callable[[Backend | None], bool], refusal: Callable[[Backend], str | None]
) -> tuple[Backend, str]:
    """The first backend, by priority, that the accelerator mask allows and that has no `refusal`.

    One with memory of its own goes ahead of the rest if the work `pays_on` it, and behind them if not. It is
    only started to find out if the work could pay on some device, which `pays_on(None)` says.
    """
    options = merged(layers)
    allowed = options.get(Tag.AUTO_REGISTER_ACCELERATORS, Accelerator.ALL)
    entries, notes = discover(options)
    tried: dict[Entry, Backend | None] = {}

    def usable(entry: Entry) -> Backend | None:
        if entry not in tried:
            try:
                backend = start(entry, layers)
                reason = refusal(backend)
                if not backend.hardware & allowed or (
                    backend.hardware is Accelerator.CPU and not backend.shares_memory
                ):
                    reason = f"its device, {backend.description}, is a {backend.hardware.name}"
            except BackendError as error:
                reason = str(error)
            notes.extend([f"{entry.name}: {reason}"] if reason else [])
            tried[entry] = None if reason else backend
        return tried[entry]

    entries = [entry for entry in entries if entry.hardware & allowed]
    for entry in entries if pays_on(None) else ():
        backend = usable(entry) if entry.hardware & ~Accelerator.CPU else None
        if backend and not backend.shares_memory and pays_on(backend):
            return backend, "the work pays for copying the arrays to its device"
    for shares_memory in (True, False):
        for entry in entries:
            if (backend := usable(entry)) and backend.shares_memory is shares_memory:
                how = "runs on the arrays where they are" if shares_memory else "is allowed"
                return backend, "; ".join([f"the first backend that {how}", *notes])
    raise BackendError(
        "; ".join([f"no backend can serve with auto_register_accelerators={allowed.name}", *notes])
    )


register_backend("llvm", "jitcore.backends.llvm.backend:LlvmBackend", priority=30, tags=[Tag.CPU_THREADS])
register_backend("numba", "jitcore.backends.numba.backend:NumbaBackend", priority=20, tags=[Tag.CPU_THREADS])
register_backend(
    "opencl",
    "jitcore.backends.opencl.backend:OpenCLBackend",
    priority=10,
    hardware=Accelerator.ALL,
    tags=[tag for tag in Tag if tag.name.startswith(("OPENCL_", "CL_", "RUNTIME_"))],
)
