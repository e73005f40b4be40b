"""The record of every program in the corpus."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
ArgumentMaker = Callable[[bool], tuple[Any, ...]]


@dataclass(frozen=True)
class Program:
    """A NumPy function and its inputs.

    `make_arguments(large)` returns a fresh, seeded tuple of positional arguments: tiny with awkward
    extents when `large` is false, of a realistic size when it is true. The function may write to them.
    """

    name: str
    function: Callable[..., Any]
    make_arguments: ArgumentMaker


PROGRAMS: list[Program] = []


def program(make_arguments: ArgumentMaker) -> Callable[[Function], Function]:
    """Record the decorated function in `PROGRAMS` and return it unchanged."""

    def record(function: Function) -> Function:
        if any(known.name == function.__name__ for known in PROGRAMS):
            raise ValueError(f"there is already a program named {function.__name__}")
        PROGRAMS.append(Program(function.__name__, function, make_arguments))
        return function

    return record
