"""Calls that have no definition in the library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jitcore.errors import UnsupportedError
from jitcore.ops.library import display_name


def call_outside(
    function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], pure: bool = True
) -> Any:
    raise UnsupportedError(f"{display_name(function)} cannot be compiled")
