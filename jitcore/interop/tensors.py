"""Other libraries' CPU tensors as NumPy arrays on the same memory, through DLPack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.backends.array_interface import DLPACK_CPU
from jitcore.errors import error_like

# JAX's arrays are immutable, but it exports them like any others.
_IMMUTABLE_PACKAGES = ("jax", "jaxlib")


def adopt_tensors(arguments: Sequence[Any]) -> list[Any] | None:
    """`arguments` with each CPU tensor as a NumPy array; None if there are none."""
    views = {id(item): _as_numpy(item) for item in arguments if _is_cpu_tensor(item)}
    return [views.get(id(item), item) for item in arguments] if views else None


def _is_cpu_tensor(item: Any) -> bool:
    is_foreign = hasattr(type(item), "__dlpack_device__") and not isinstance(item, np.ndarray)
    return is_foreign and item.__dlpack_device__()[0] == DLPACK_CPU


def _as_numpy(tensor: Any) -> NDArray[Any]:
    kind = type(tensor)
    try:
        # PyTorch negates some views lazily, and exports their memory as it is.
        if hasattr(kind, "is_neg") and tensor.is_neg():
            raise BufferError("it is negated lazily; use tensor.resolve_neg()")
        array = np.from_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        raise error_like(TypeError, f"this {kind.__name__} cannot be used as an array: {error}") from None
    if kind.__module__.partition(".")[0] in _IMMUTABLE_PACKAGES:
        array.flags.writeable = False
    return array
