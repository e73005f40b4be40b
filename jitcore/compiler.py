"""From a graph to something that runs: plugins' passes, placement, the disk cache and the backend."""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from jitcore.backends import registry
from jitcore.backends.base import Artifact, Backend, CachingBackend, CompileOptions, DeviceArray, Executable
from jitcore.cache.disk import DEFAULT_SIZE, DiskCache, default_directory
from jitcore.cache.key import graph_key
from jitcore.environment import Accelerator, Environment, EnvironmentOptions, Tag
from jitcore.environment.options import layers_for, merged
from jitcore.errors import BackendError, ForkedError, Position, user_position
from jitcore.ir.expr import Expr, forget
from jitcore.ir.graph import Graph
from jitcore.ir.loop import LoopProgram, Resources
from jitcore.ir.verify import verify_graph
from jitcore.placement import choose_backend
from jitcore.plugins import load_directory

if TYPE_CHECKING:
    from jitcore.explain import Explanation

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
            forget()
            if was_collecting:
                gc.enable()


if hasattr(os, "register_at_fork"):
    # A fork waits for other threads' compiling, or the child would inherit half-built tables and held locks.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _expand_math(node: Expr) -> Expr:
    from jitcore.schedule.vecmath import expand  # as late as the pipeline

    return expand(node)


@dataclass(frozen=True)
class Compiled:
    executable: Executable
    backend: Backend
    was_built: bool  # rather than found on disk
    built: tuple[Artifact, Resources] | None = None  # what a cache would hold, if it was just built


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

    @property
    def cache(self) -> DiskCache | None:
        options = self.options
        size = options.get(Tag.COMPILER_CACHE_MAX_TOTAL_SIZE, DEFAULT_SIZE)
        if not size or Tag.LOOP_PASS in options:
            return None
        return DiskCache(options.get(Tag.COMPILER_CACHE_DIR) or default_directory(), size)

    @property
    def settings(self) -> CompileOptions:
        return CompileOptions(self.fastmath, tuple(self.options.get(Tag.BUILD_OPTIONS, ())), _expand_math)

    def context(self, backend: CachingBackend) -> tuple[object, ...]:
        """All but the graph that decides what is built."""
        return type(backend), backend.fingerprint, backend.target, self.settings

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

    def compile(self, whole: Graph, arguments: Sequence[Any], *, is_cached: bool = True) -> Compiled:
        options = self.options
        whole, backend, reason = self._prepare(whole, arguments)
        options.log(logging.INFO, f"{whole.name} runs on {backend.name}: {reason}")
        cache = self.cache if is_cached else None
        if cache is None or not isinstance(backend, CachingBackend):
            return self._build(whole, backend)
        key, own = graph_key(whole, *self.context(backend))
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
        compiled = self._build(whole, backend)
        assert compiled.built is not None
        try:
            cache.put(key, own, *compiled.built)
        except OSError as error:
            options.log(logging.INFO, f"{whole.name} is not cached: {error}")
        return compiled

    def _lower(self, whole: Graph, backend: Backend) -> LoopProgram:
        with backend.expecting():
            from jitcore.pipeline import lower  # large, and a program that is found on disk never needs it

            return lower(whole, backend.target, self.fastmath)

    def _build(self, whole: Graph, backend: Backend) -> Compiled:
        program = self._lower(whole, backend)
        if loop_pass := self.options.get(Tag.LOOP_PASS):  # such as the profiler's, which no cache may hold
            return Compiled(backend.compile(loop_pass(program, backend), self.settings), backend, True)
        if not isinstance(backend, CachingBackend):
            return Compiled(backend.compile(program, self.settings), backend, True)
        built = backend.build(program, self.settings), program.resources
        return Compiled(backend.load(*built), backend, True, built)

    def explain(self, whole: Graph, arguments: Sequence[Any]) -> Explanation:
        from jitcore.explain import Explanation  # as late as the pipeline

        whole, backend, reason = self._prepare(whole, arguments)
        program = self._lower(whole, backend)
        return Explanation.of(whole, backend, reason, program, backend.compile(program, self.settings))

    def _prepare(self, whole: Graph, arguments: Sequence[Any]) -> tuple[Graph, Backend, str]:
        layers = self.layers
        options = merged(layers)
        for module in load_directory(options, Tag.COMPILER_PLUGIN_LIBRARY_DIR)[0]:
            if hasattr(module, "graph_pass"):
                verify_graph(whole := module.graph_pass(whole))
        backend, reason = choose_backend(whole, arguments, self.backend, layers)
        registry.publish(backend, layers)
        return whole, backend, reason


def are_on_host(arguments: Sequence[Any]) -> bool:
    return not any(isinstance(item, DeviceArray) for item in arguments)


def compile_anywhere(
    build: Callable[[Compiler], Compiled],
    compiler: Compiler,
    examples: Sequence[Any],
    name: str,
    warn: Callable[[str, Position], None],
) -> Compiled:
    """`build(compiler)`, or the same for the CPU in a forked child, which cannot use its parent's device.

    What is built for a device returns `NotImplemented` in such a child, unless its arguments live there too.
    """
    if not are_on_host(examples):
        return build(compiler)
    try:
        compiled = build(compiler)
    except ForkedError as error:
        warn(f"{error}, so {name} runs on the CPU", user_position())
        compiled = build(compiler.on_cpu())
    if compiled.backend.shares_memory:
        return compiled
    run = functools.partial(_run_unless_forked, compiled.executable.run)
    return replace(compiled, executable=replace(compiled.executable, run=run))


def _run_unless_forked(run: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return run(*arguments)
    except ForkedError:
        return NotImplemented  # a miss, so the child compiles for itself
