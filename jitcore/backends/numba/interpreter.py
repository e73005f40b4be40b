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

from jitcore.backends.base import Backend, Executable, Listing
from jitcore.backends.python_host import Layout, Runtime, compile_host, memory_of, strided
from jitcore.backends.python_source import interpreter_namespace, kernel_source, python_names
from jitcore.ir.loop import FAILURE_DETAILS, Kernel, LoopProgram
from jitcore.target import CpuTarget, usable_processors


@functools.cache
def _pool(process: int, workers: int) -> concurrent.futures.ThreadPoolExecutor:
    """Keyed by process, since a forked child inherits the pool but none of its threads."""
    return concurrent.futures.ThreadPoolExecutor(workers, "jitcore")


class _Call(Runtime):
    def __init__(self, program: LoopProgram, kernels: Sequence[Callable[..., None]], threads: int) -> None:
        self.program, self.kernels, self.threads = program, kernels, threads
        self.status = np.zeros((threads, FAILURE_DETAILS + 1), np.int64)

    def argument(self, array: NDArray[Any], dtype: np.dtype[Any], written: bool) -> NDArray[Any]:
        return memory_of(array).view(dtype)

    def constant(self, number: int) -> Any:
        return self.program.constants[number].data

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
        if self.program.kernels[number].may_fail:
            for failure, *details in self.status.tolist():
                if failure:
                    raise self.program.failures[failure - 1].exception(details)

    def fetch(self, layout: Layout) -> NDArray[Any]:
        return strided(*layout)

    def send(self, layout: Layout, array: Any) -> None:
        strided(*layout)[...] = array

    def finish(self, results: Sequence[Layout]) -> tuple[Any, ...]:
        return tuple(strided(*layout) for layout in results)


class InterpreterBackend(Backend):
    """Runs the kernels' text uncompiled. Slow, but a debugger can step through it and every index is checked."""

    name = "interpreter"

    def __init__(self) -> None:
        self.threads = usable_processors()
        # Waking a Python thread takes some 50 microseconds.
        self.target = CpuTarget(self.threads, 0, 16, native_host=False, task_work=1 << 19)
        self.description = f"Python, {self.threads} threads"

    def namespace(self) -> dict[str, Any]:
        return interpreter_namespace()

    def build(self, function: Callable[..., None], kernel: Kernel) -> Callable[..., None]:
        return lambda *arguments: np.errstate(all="ignore")(function)(*arguments)

    def compile(self, program: LoopProgram) -> Executable:
        host, listing = compile_host(program)
        listings, kernels, names = [listing], [], python_names()
        for kernel in program.kernels:
            name, namespace = names(kernel), self.namespace()
            listings.append(Listing(name, kernel_source(program, kernel, name)))
            exec(compile(listings[-1].source, f"<jitcore {name}>", "exec"), namespace)
            kernels.append(self.build(namespace[name], kernel))
        return Executable(
            lambda *arguments: host(_Call(program, kernels, self.threads), *arguments), tuple(listings)
        )
