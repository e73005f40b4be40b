"""The Python objects that a native entry uses, from descriptions that can be stored with its code."""

from __future__ import annotations

import ctypes
import functools
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitcore.backends.llvm.support import OUT_OF_MEMORY
from jitcore.backends.python_host import call_back, span_of, strided
from jitcore.errors import Failure, error_like
from jitcore.ir.loop import Resources
from jitcore.ir.statement import Routine

Form = tuple[str, int]  # an array's dtype and rank


def resolve(description: Sequence[Any], resources: Resources, handler: object, threads: int) -> object:
    match description:
        case ["handler"]:
            return handler
        case ["constant", number]:
            return resources.constants[number]
        case ["dtype", name]:
            return np.dtype(name)
        case ["raise"]:
            return functools.partial(_raise, resources.failures)
        case ["callback", number, arguments, results]:
            return _Callback(resources.functions[number], arguments, results, threads)
    return pkgutil.resolve_name(description[1])


def _raise(failures: Sequence[Failure], number: int, *details: int) -> None:
    if number == OUT_OF_MEMORY:
        size = details[0] % (1 << 64)
        raise error_like(MemoryError, f"unable to allocate {size / (1 << 20):,.1f} MiB for compiled code")
    raise failures[number - 1].exception(list(details))


class _Callback:
    """Called with the address of a table that holds the address, shape and strides of each array in turn."""

    def __init__(
        self, function: Callable[..., Sequence[Any]], arguments: list[Form], results: list[Form], threads: int
    ) -> None:
        self.fill = (
            functools.partial(function.fill, threads=threads) if isinstance(function, Routine) else None
        )
        self.function, self.count, self.forms = function, len(arguments), arguments + results
        self.table_type = ctypes.c_int64 * sum(1 + 2 * rank for _, rank in self.forms)
        # A loop passes the same table every time, and making its arrays costs more than most calls.
        self.latest: tuple[bytes | None, list[Any]] = None, []

    def __call__(self, address: int, *unused: int) -> None:
        table, (known, arrays) = self.table_type.from_address(address), self.latest
        if (contents := bytes(table)) != known:
            _, arrays = self.latest = contents, self._arrays(iter(table))
        if self.fill:
            return self.fill(arrays[self.count :], arrays[: self.count])
        for target, result in zip(
            arrays[self.count :], call_back(self.function, arrays[: self.count]), strict=True
        ):
            target[...] = result

    def _arrays(self, numbers: Iterator[int]) -> list[Any]:
        arrays = []
        for name, rank in self.forms:
            address, shape, strides = next(numbers), *([next(numbers) for _ in range(rank)] for _ in range(2))
            memory = (ctypes.c_char * (span_of(shape, strides) * np.dtype(name).itemsize)).from_address(
                address
            )
            arrays.append(strided(memory, np.dtype(name), shape, strides))
        return arrays
