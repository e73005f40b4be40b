"""Compiles the Python kernels with Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import intrinsic

from jitcore.backends.base import Backend
from jitcore.backends.numba.interpreter import InterpreterBackend
from jitcore.backends.python_source import SPECIAL_FUNCTIONS, truncated
from jitcore.ir.loop import Kernel
from jitcore.ir.statement import writes_of


def _convert(context: Any, value: Any, kind: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return target.cast(builder, arguments[0], value, kind.instance_type)

    return kind.instance_type(value, kind), generate


def _reinterpret(context: Any, value: Any, source: Any, kind: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], target.get_value_type(kind.instance_type))

    return kind.instance_type(source.instance_type, source, kind), generate


_COMPILED_NAMES = {
    "convert": intrinsic(_convert),
    "truncated": numba.njit(truncated, error_model="numpy"),
    "reinterpret": intrinsic(_reinterpret),
    **SPECIAL_FUNCTIONS,
}


class NumbaBackend(InterpreterBackend):
    name = "numba"

    def __init__(self) -> None:
        super().__init__()
        self.description = f"Numba {numba.__version__}, {self.threads} threads"

    def namespace(self) -> dict[str, Any]:
        return super().namespace() | _COMPILED_NAMES

    def build(self, function: Callable[..., None], kernel: Kernel) -> Callable[..., None]:
        written = writes_of(kernel.body)
        arrays = [
            numba.types.Array(numba.from_dtype(b.dtype.numpy), 1, "C", readonly=b not in written)
            for b in kernel.buffers
        ]
        scalars = [numba.from_dtype(var.dtype.numpy) for var in kernel.scalars]
        signature = numba.void(numba.int64, numba.int64, numba.int64[::1], *arrays, *scalars)
        compiled: Callable[..., None] = numba.njit(signature, nogil=True, error_model="numpy")(function)
        return compiled


def create() -> Backend:
    return NumbaBackend()
