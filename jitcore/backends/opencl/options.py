"""The options that a kernel is built with."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

import numpy as np

from jitcore.errors import error_like

_OPTION = re.compile(r"(-[A-Za-z][\w-]*)(=[\w.+()-]*)?", re.ASCII)


def float_literal(value: float) -> str:
    """`value` exactly, as a float if it is one, so that devices without doubles accept it."""
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    with np.errstate(all="ignore"):
        suffix = "f" if float(np.float32(value)) == value else ""
    return re.sub(r"\.?0*p", "p", value.hex()) + suffix


class BuildOptions:
    """A set of compiler options. They come out sorted, and giving one name two values is an error."""

    def __init__(self, options: Iterable[str] = ()) -> None:
        self._options: dict[str, str] = {}
        self.add_options(options)

    def add_option(self, option: str) -> None:
        match = _OPTION.fullmatch(option)
        if match is None:
            raise error_like(
                ValueError, f"{option!r} is not a single option of the form -name or -name=value"
            )
        if self._options.setdefault(match[1], option) != option:
            raise error_like(
                ValueError, f"the build option {option} conflicts with {self._options[match[1]]}"
            )

    def add_options(self, options: Iterable[str]) -> None:
        for option in options:
            self.add_option(option)

    def add_option_if(self, condition: bool, option: str) -> None:
        if condition:
            self.add_option(option)

    def define(self, name: str, value: str | int | float) -> None:
        """Adds `-Dname=value`."""
        self.add_option(f"-D{name}={float_literal(value) if isinstance(value, float) else value}")

    def options(self) -> tuple[str, ...]:
        return tuple(sorted(self._options.values()))
