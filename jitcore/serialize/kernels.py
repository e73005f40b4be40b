"""The types and ranks that operators have kernels for in LiteRT, which has the most of any device runtime."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError

_NARROWED = {"float64": "float32", "int64": "int32"}
# Runtimes take small integers for quantized numbers, and only do logic on booleans. The wider type gives
# NumPy's result once that is cast back.
_WIDENED = {
    **dict.fromkeys(["bool", "int8", "uint8", "int16", "uint16"], "int32"),
    **{"uint32": "int64", "float16": "float32"},
}
_ON_BOOLEANS = {"EQUAL", "NOT_EQUAL", "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "REDUCE_ANY", "REDUCE_ALL"}
_MOVERS = {"RESHAPE", "TRANSPOSE", "BROADCAST_TO", "STRIDED_SLICE", "SLICE", "TILE", "SELECT_V2", "SHAPE"}
_MOVERS |= {"DYNAMIC_UPDATE_SLICE", "WHILE", "IF", "CUSTOM"}
_ONLY = {
    **dict.fromkeys(["uint64", "complex128"], _MOVERS),
    **dict.fromkeys(["uint16", "uint32", "complex64"], _MOVERS | {"CAST"}),
    "float64": _MOVERS | {"CAST", "SIGN", "ATAN2"},
}
_ALL_BUT = {
    "int32": {"SQUARE"},
    "int64": {"SQUARE", "ABS", "SIGN", "DIV", "FLOOR_DIV", "POW", "ARG_MAX", "ARG_MIN", "BITWISE_XOR"},
}
_MOST_AXES, _FEWER_AXES = 8, {"PAD": 5, "BATCH_MATMUL": 5}


def stored_type(dtype: Any, narrow: bool) -> np.dtype[Any]:
    name = np.dtype(dtype).name
    return np.dtype(_NARROWED.get(name, name) if narrow else name)


def working_type(builtin: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which `builtin` does arithmetic on `dtype`."""
    is_native = builtin in _MOVERS or (dtype.kind == "b" and builtin in _ON_BOOLEANS)
    return dtype if is_native else np.dtype(_WIDENED.get(dtype.name, dtype))


def has_kernel(builtin: str, dtype: np.dtype[Any]) -> bool:
    return builtin in _ONLY.get(dtype.name, {builtin}) and builtin not in _ALL_BUT.get(dtype.name, ())


def require_kernel(builtin: str, dtype: np.dtype[Any]) -> None:
    if not has_kernel(builtin, dtype):
        narrower = _NARROWED.get(dtype.name)
        advice = f'; save with dtype="float32" to compute in {narrower}' if narrower else ""
        raise UnsupportedError(f"{builtin} on {dtype}, which device runtimes lack{advice}")


def require_rank(builtin: str, rank: int) -> None:
    if rank > (limit := _FEWER_AXES.get(builtin, _MOST_AXES)) and builtin != "RESHAPE":
        raise UnsupportedError(f"{builtin} with {rank} axes, since device runtimes take at most {limit}")


def narrowed_data(data: Any) -> Any:
    """The limits of a wide type stand for those of the narrow one. Other integers have to fit."""
    dtype = stored_type(data.dtype, narrow=True)
    if dtype == data.dtype:
        return data
    if dtype.kind == "f":
        largest = np.finfo(dtype).max
        return np.where(np.isfinite(data), np.clip(data, -largest, largest), data).astype(dtype)
    wide, limits = np.iinfo(data.dtype), np.iinfo(dtype)
    fitted = np.clip(data, limits.min, limits.max)
    if (lost := data[(fitted != data) & (data != wide.min) & (data != wide.max)]).size:
        raise UnsupportedError(f"the number {lost[0]} as {dtype}")
    return fitted.astype(dtype)
