"""From a graph to something that runs: plugins' passes, placement, the disk cache and the backend."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jitcore import pipeline
from jitcore.backends import registry
from jitcore.backends.base import Backend, CachingBackend, CompileOptions, Executable
from jitcore.cache.disk import DEFAULT_SIZE, DiskCache, default_directory
from jitcore.cache.key import graph_key
from jitcore.environment import Accelerator, Environment, EnvironmentOptions, Tag
from jitcore.environment.options import layers_for, merged
from jitcore.errors import BackendError, ForkedError
from jitcore.explain import Explanation
from jitcore.ir.graph import Graph
from jitcore.ir.verify import verify_graph
from jitcore.placement import choose_backend
from jitcore.plugins import load_directory

_lock = threading.RLock()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Held while tracing or compiling: expressions are interned in one table, so threads take turns.

    The cycle collector rests meanwhile. It would only walk the growing IR again and again, which makes a
    large model's trace a third slower.
    """
    with _lock:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


def _forget_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lock)


@dataclass(frozen=True)
class Compiled:
    executable: Executable
    backend: Backend
    was_built: bool  # rather than found on disk


@dataclass(frozen=True)
class Compiler:
    """What a function or model was asked to compile with. The rest of the environment is read each time."""

    backend: str | None = None
    env: Environment | None = None
    fastmath: bool = False

    @property
    def layers(self) -> registry.Layers:
        return layers_for(self.env)

    @property
    def options(self) -> EnvironmentOptions:
        return merged(self.layers)

    def on_cpu(self) -> Compiler:
        """The same, but on the first CPU backend whatever was asked for."""
        cpu = [EnvironmentOptions(auto_register_accelerators=Accelerator.CPU), *self.layers]
        return replace(self, backend=registry.automatic_backend(cpu, lambda _: False, lambda _: None)[0].name)

    def device(self) -> Backend:
        """The backend that arrays are moved to."""
        choice = registry.requested_backend(self.backend, self.layers)
        if choice is None or (choice[0].shares_memory and self.backend is None):
            return replace(self, backend="opencl").device()
        if choice[0].shares_memory:
            raise BackendError(f"the {choice[0].name} backend has no memory of its own")
        registry.publish(choice[0], self.layers)
        return choice[0]

    def compile(self, whole: Graph, arguments: Sequence[Any]) -> Compiled:
        options = self.options
        whole, backend, reason, settings = self._prepare(whole, arguments)
        options.log(logging.INFO, f"{whole.name} runs on {backend.name}: {reason}")
        size = options.get(Tag.COMPILER_CACHE_MAX_TOTAL_SIZE, DEFAULT_SIZE)
        if not isinstance(backend, CachingBackend) or not size:
            return Compiled(
                backend.compile(pipeline.lower(whole, backend.target, self.fastmath), settings), backend, True
            )
        cache = DiskCache(options.get(Tag.COMPILER_CACHE_DIR) or default_directory(), size)
        key, own = graph_key(whole, type(backend), backend.fingerprint, backend.target, settings)
        if found := cache.get(key, own):
            try:
                executable = backend.load(*found)
            except ForkedError:
                raise
            except (BackendError, RuntimeError) as error:
                options.log(
                    logging.INFO, f"the cached {whole.name} does not load, and is built again: {error}"
                )
            else:
                options.log(logging.DEBUG, f"{whole.name} was found in {cache.directory}")
                return Compiled(executable, backend, False)
        program = pipeline.lower(whole, backend.target, self.fastmath)
        artifact = backend.build(program, settings)
        executable = backend.load(artifact, program.resources)
        try:
            cache.put(key, own, artifact, program.resources)
        except OSError as error:
            options.log(logging.INFO, f"{whole.name} is not cached: {error}")
        return Compiled(executable, backend, True)

    def explain(self, whole: Graph, arguments: Sequence[Any]) -> Explanation:
        whole, backend, reason, settings = self._prepare(whole, arguments)
        program = pipeline.lower(whole, backend.target, self.fastmath)
        return Explanation.of(whole, backend, reason, program, backend.compile(program, settings))

    def _prepare(self, whole: Graph, arguments: Sequence[Any]) -> tuple[Graph, Backend, str, CompileOptions]:
        layers = self.layers
        options = merged(layers)
        for module in load_directory(options, Tag.COMPILER_PLUGIN_LIBRARY_DIR)[0]:
            if hasattr(module, "graph_pass"):
                verify_graph(whole := module.graph_pass(whole))
        backend, reason = choose_backend(whole, arguments, self.backend, layers)
        registry.publish(backend, layers)
        return (
            whole,
            backend,
            reason,
            CompileOptions(self.fastmath, tuple(options.get(Tag.BUILD_OPTIONS, ()))),
        )
