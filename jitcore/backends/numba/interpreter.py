"""Runs Python kernels on a pool of threads. Left uncompiled, they are the loop IR's interpreter."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.backends.base import Backend, CompileOptions, Executable, Listing
from jitcore.backends.python_host import Layout, Runtime, host_source, load_host, memory_of, strided
from jitcore.backends.python_source import interpreter_namespace, kernel_source, python_names
from jitcore.environment import EnvironmentOptions, Tag
from jitcore.ir.loop import FAILURE_DETAILS, LoopProgram, Resources
from jitcore.target import CpuTarget, usable_processors


@functools.cache
def _pool(process: int, workers: int) -> concurrent.futures.ThreadPoolExecutor:
    """Keyed by process, since a forked child inherits the pool but none of its threads."""
    return concurrent.futures.ThreadPoolExecutor(workers, "jitcore")


def python_target(options: EnvironmentOptions) -> CpuTarget:
    threads = options.get(Tag.CPU_THREADS) or usable_processors()
    # Waking a Python thread takes some 50 microseconds.
    return CpuTarget(threads, 0, 16, native_host=False, task_work=1 << 19, stack_bytes=0)


def python_listings(program: LoopProgram) -> tuple[Listing, ...]:
    """The host, then each kernel under the name of its function."""
    names = python_names()
    kernels = (Listing(names(item), kernel_source(program, item, names(item))) for item in program.kernels)
    return Listing("host", host_source(program)), *kernels


def defined(listing: Listing, namespace: dict[str, Any]) -> Callable[..., None]:
    exec(compile(listing.source, f"<jitcore {listing.title}>", "exec"), namespace)
    function: Callable[..., None] = namespace[listing.title]
    return function


class ThreadedCall(Runtime):
    def __init__(self, resources: Resources, kernels: Sequence[Callable[..., None]], threads: int) -> None:
        self.resources, self.kernels, self.threads = resources, kernels, threads
        self.status = np.zeros((threads, FAILURE_DETAILS + 1), np.int64)

    def argument(self, array: NDArray[Any], dtype: np.dtype[Any], written: bool) -> NDArray[Any]:
        return memory_of(array).view(dtype)

    def constant(self, number: int) -> Any:
        return self.resources.constants[number]

    def allocate(self, size: int) -> NDArray[Any]:
        return np.empty(-(-size // 8), np.int64)

    def typed(self, memory: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        return memory.view(dtype)

    def launch(self, number: int, tasks: int, *arguments: Any) -> None:
        kernel, tickets = self.kernels[number], itertools.count()

        def work(worker: int) -> None:
            while (task := next(tickets)) < tasks:
                kernel(task, worker, self.status[worker], *arguments)

        helpers = [
            _pool(os.getpid(), self.threads - 1).submit(work, worker)
            for worker in range(1, min(tasks, self.threads))
        ]
        try:
            work(0)
        finally:
            # A helper that has not started is not needed any more: this thread took its share.
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        if self.resources.failures:
            for failure, *details in self.status.tolist():
                if failure:
                    raise self.resources.failures[failure - 1].exception(details)

    def fetch(self, layout: Layout) -> NDArray[Any]:
        return strided(*layout)

    def send(self, layout: Layout, array: Any) -> None:
        strided(*layout)[...] = array

    def finish(self, results: Sequence[Layout]) -> tuple[Any, ...]:
        return tuple(strided(*layout) for layout in results)


class InterpreterBackend(Backend):
    """Runs the kernels' text uncompiled: slow, but a debugger can step through it and indices are checked."""

    target: CpuTarget

    def __init__(self, options: EnvironmentOptions) -> None:
        self.target = python_target(options)
        self.description = f"Python, {self.target.threads} threads"

    def compile(self, program: LoopProgram, options: CompileOptions) -> Executable:
        listings, resources = python_listings(program), program.resources
        host = load_host(listings[0].source, resources)
        kernels = [np.errstate(all="ignore")(defined(item, interpreter_namespace())) for item in listings[1:]]
        return Executable(
            lambda *items: host(ThreadedCall(resources, kernels, self.target.threads), *items), listings
        )
