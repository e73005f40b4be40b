"""The Python objects that a native entry uses, from descriptions that can be stored with its code."""

from __future__ import annotations

import ctypes
import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.backends.python_host import call_back, span_of, strided
from jitcore.errors import Failure
from jitcore.ir.loop import Resources

Form = tuple[str, int]  # an array's dtype and rank


def resolve(description: Sequence[Any], resources: Resources) -> object:
    match description:
        case ["constant", number]:
            return resources.constants[number]
        case ["dtype", name]:
            return np.dtype(name)
        case ["raise"]:
            return functools.partial(_raise, resources.failures)
        case ["callback", number, arguments, results]:
            return functools.partial(_run_callback, resources.functions[number], arguments, results)
    return pkgutil.resolve_name(description[1])


def _raise(failures: Sequence[Failure], number: int, *details: int) -> None:
    if number < 0:
        raise MemoryError("no memory for a temporary array")
    raise failures[number - 1].exception(list(details))


def _run_callback(
    function: Callable[..., Sequence[Any]],
    arguments: list[Form],
    results: list[Form],
    table: int,
    *unused: int,
) -> None:
    """`table` holds the address, shape and strides of each array in turn."""
    forms = arguments + results
    numbers = iter((ctypes.c_int64 * sum(1 + 2 * rank for _, rank in forms)).from_address(table))
    arrays = []
    for name, rank in forms:
        address, shape, strides = next(numbers), *([next(numbers) for _ in range(rank)] for _ in range(2))
        memory = (ctypes.c_char * (span_of(shape, strides) * np.dtype(name).itemsize)).from_address(address)
        arrays.append(strided(memory, np.dtype(name), shape, strides))
    count = len(arguments)
    for target, result in zip(arrays[count:], call_back(function, arrays[:count]), strict=True):
        target[...] = result
