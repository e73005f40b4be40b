"""The backends by name, created on first use, and the choice between them."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from jitcore.backends.base import Backend
from jitcore.errors import BackendError


@dataclass
class _Entry:
    factory: Callable[[], Backend]
    priority: int
    backend: Backend | None = None


_entries: dict[str, _Entry] = {}
_lock = threading.RLock()


def register_backend(name: str, factory: Callable[[], Backend], priority: int = 0) -> None:
    """Offers a backend under `name`. `factory` runs on first use; higher priorities are tried first."""
    _entries[name.lower()] = _Entry(factory, priority)


def backend_names() -> list[str]:
    return sorted(_entries, key=lambda name: -_entries[name].priority)


def get_backend(name: str) -> Backend:
    """The backend called `name`, or an error that says why it cannot serve."""
    entry = _entries.get(name.lower())
    if entry is None:
        raise BackendError(f"there is no backend called {name!r}; there are {', '.join(backend_names())}")
    with _lock:
        entry.backend = entry.backend or entry.factory()
        return entry.backend


def started_backends() -> list[Backend]:
    return [entry.backend for entry in _entries.values() if entry.backend]


def requested_backend(name: str | None) -> tuple[Backend, str] | None:
    """The backend that the caller or the process environment names, and which of them did."""
    if name is not None:
        return get_backend(name), "named by the `backend` argument"
    if name := os.environ.get("JITCORE_BACKEND", "").strip():
        return get_backend(name), "named by JITCORE_BACKEND"
    return None


def automatic_backend() -> tuple[Backend, str]:
    """The first backend that can work on NumPy arrays where they are, and the reason for the choice."""
    refusals = []
    for name in backend_names():
        try:
            backend = get_backend(name)
        except BackendError as error:
            refusals.append(f"{name}: {error}")
            continue
        if backend.shares_memory:
            return backend, "; ".join(["the first backend that runs on the arrays where they are", *refusals])
    raise BackendError("no backend can serve: " + "; ".join(refusals))


def _built_in(name: str) -> Callable[[], Backend]:
    def create() -> Backend:
        backend: Backend = importlib.import_module(f"jitcore.backends.{name}.backend").create()
        return backend

    return create


for _name, _priority in (("llvm", 30), ("numba", 20), ("opencl", 10)):
    register_backend(_name, _built_in(_name), _priority)
