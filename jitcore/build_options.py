"""The options that an OpenCL kernel is built with."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from jitcore.errors import error_like

# Drivers split options at spaces and differ about quotes, so neither may appear in one.
_OPTION = re.compile(r"(-[A-Za-z][\w-]*)(=[\w.,+*/()<>?:-]*)?", re.ASCII)


def float_literal(value: float) -> str:
    """`value` exactly, as a float if it is one, so that devices without doubles accept it."""
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    with np.errstate(all="ignore"):
        suffix = "f" if float(np.float32(value)) == value else ""
    return re.sub(r"\.?0*p", "p", value.hex()) + suffix


class BuildOptions:
    """A set of compiler options, compared by value. Giving one name two values is an error."""

    def __init__(self, options: Iterable[str] = ()) -> None:
        self._options: dict[str, str] = {}
        self.add_options(options)

    def add_option(self, option: str) -> None:
        self.add_options([option])

    def add_option_if(self, condition: bool, option: str) -> None:
        self.add_options_if(condition, [option])

    def add_option_if_else(self, condition: bool, if_true: str, if_false: str) -> None:
        self.add_option(if_true if condition else if_false)

    def add_options(self, options: Iterable[str]) -> None:
        """Adds all of `options`, or none if one is refused. A string holds options separated by spaces."""
        merged = dict(self._options)
        for option in options.split() if isinstance(options, str) else options:
            match = _OPTION.fullmatch(option) if isinstance(option, str) else None
            if match is None:
                raise error_like(ValueError, f"{option!r} is not one option of the form -name or -name=value")
            if merged.setdefault(match[1], option) != option:
                raise error_like(ValueError, f"the build option {option} conflicts with {merged[match[1]]}")
        self._options = merged

    def add_options_if(self, condition: bool, options: Iterable[str]) -> None:
        if condition:
            self.add_options(options)

    def define(self, name: str, value: str | int | float) -> None:
        """Adds `-Dname=value`, with a float written exactly."""
        text = float_literal(float(value)) if isinstance(value, float | np.floating) else value
        self.add_option(f"-D{name}={text}")

    def options(self) -> tuple[str, ...]:
        """The options, sorted."""
        return tuple(sorted(self._options.values()))

    def __iter__(self) -> Iterator[str]:
        return iter(self.options())

    def __eq__(self, other: object) -> bool:
        return self._options == other._options if isinstance(other, BuildOptions) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.options())

    def __repr__(self) -> str:
        return f"BuildOptions({list(self)})"
