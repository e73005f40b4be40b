"""The cases that every backend has to pass."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.api import jit
from jitcore.backends import registry
from jitcore.environment.options import as_environment, layers_for
from jitcore.testing import programs
from jitcore.testing.comparison import assert_same


@dataclass(frozen=True)
class Case:
    """One program, compiled once and called with each tuple of arguments that `calls` makes."""

    name: str
    function: Callable[..., Any] = field(repr=False)
    calls: Callable[[], Sequence[tuple[Any, ...]]] = field(repr=False)
    fastmath: bool = False

    def __str__(self) -> str:
        return self.name

    def check(self, backend: str | None = None, env: Any = None) -> None:
        """Raises `AssertionError` unless results, writes to arguments and index errors are NumPy's."""
        jitted = jit(self.function, backend=backend, env=env, strict=True, fastmath=self.fastmath)
        for arguments in self.calls():
            expected_arguments = copy.deepcopy(arguments)
            with np.errstate(all="ignore"):
                expected = _outcome(self.function, expected_arguments)
            assert_same(_outcome(jitted, arguments), expected)
            assert_same(arguments, expected_arguments)


def _outcome(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except IndexError as error:
        # Compiled code puts the line around NumPy's message.
        text = str(error).splitlines()[0]
        return f"IndexError: {text[text.find('index ') :]}"


def _noise(*shape: int, dtype: str = "float64") -> NDArray[Any]:
    return np.random.default_rng(shape).uniform(-2, 2, shape).astype(dtype)


def _pairs(dtype: str) -> tuple[NDArray[Any], ...]:
    """Every pair of some ordinary values and the awkward ones of `dtype`."""
    kind = np.dtype(dtype).kind
    values: Any = [0.0, -0.0, 0.5, -0.75, 1, 1.5, -2.5, 7, np.inf, -np.inf, np.nan]
    if kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 7, 100, limits.max, *([-1, -7, limits.min] if kind == "i" else [])]
    elif kind != "f":
        values = [False, True] if kind == "b" else [1, 2j, -0.5 + 1.5j, 3 - 4j]
    column = np.array(values, dtype)
    return np.repeat(column, len(column)), np.tile(column, len(column))


def _typed(function: Callable[..., Any], dtypes: str) -> Iterator[Case]:
    def case(dtype: str) -> Case:
        return Case(f"{function.__name__}_{dtype}", function, lambda: [_pairs(dtype)])

    return map(case, dtypes.split())


def _case(function: Callable[..., Any], calls: Callable[[], Sequence[tuple[Any, ...]]]) -> Case:
    return Case(function.__name__, function, calls)


def _matrices(dtype: str) -> list[tuple[Any, ...]]:
    return [(_noise(19, 24, dtype=dtype), _noise(24, 35, dtype=dtype))]


CASES: tuple[Case, ...] = (
    *_typed(programs.logic, "bool"),
    *_typed(programs.integer_arithmetic, "int8 uint8 int16 uint16 int32 uint32 int64 uint64"),
    *_typed(programs.real_arithmetic, "float16 float32 float64"),
    *_typed(programs.arithmetic, "complex64 complex128"),
    *_typed(programs.rounding, "float32 float64"),
    *_typed(programs.transcendental, "float32 float64"),
    _case(programs.special_functions, lambda: [(abs(_noise(9)) + 0.1,)]),
    _case(programs.casts, lambda: [(abs(_noise(20, dtype="float32")) * 60, np.arange(-900, 900, 77))]),
    _case(
        programs.scalar_arguments, lambda: [(_noise(6), n, 0.5 * n, np.float16(n), n + 2j) for n in (1, 4)]
    ),
    _case(programs.views, lambda: [(_noise(4, 6),), (_noise(6, 4).T,), (_noise(8, 18)[::-2, ::3],)]),
    _case(programs.constants, lambda: [(_noise(3, 5),), (_noise(0, 5),)]),
    _case(programs.reductions, lambda: [(_noise(13, 37),)]),
    _case(programs.long_reduction, lambda: [(np.arange(70_001),)]),
    _case(programs.scans, lambda: [(_noise(7, 41),)]),
    _case(programs.softmax, lambda: [(_noise(9, 50, dtype="float32"),)]),
    _case(programs.products, lambda: _matrices("float32")),
    Case("fastmath", programs.products, lambda: _matrices("float64"), fastmath=True),
    _case(programs.indexing, lambda: [(_noise(6), np.array(at)) for at in ([5, -1, 0, 2], [1, 2, 6, 3])]),
    _case(programs.data_dependent_sizes, lambda: [(_noise(30),), (_noise(30) - 5,)]),
    _case(programs.writes, lambda: [(_noise(9), _noise(7)), (_noise(18)[::-2], _noise(7, 2)[:, 1])]),
    _case(programs.branches, lambda: [(_noise(8) + 3,), (_noise(8) - 3,)]),
    _case(programs.time_steps, lambda: [(_noise(12), 5), (_noise(12), 0)]),
    _case(programs.scalar_loops, lambda: [(np.arange(1, 40),)]),
    _case(programs.growing, lambda: [(_noise(3), 4)]),
    Case("index_errors", programs.element, lambda: [(_noise(4), at) for at in (3, 4, -9, -1, 0)]),
    _case(programs.callbacks, lambda: [(_noise(4, 4), _noise(4))]),
    Case("symbolic_sizes", programs.softmax, lambda: [(_noise(n, 2 * n + 1),) for n in (2, 3, 4, 17, 1)]),
)


def check_backend(name: str | None, env: Any = None) -> None:
    """Runs every case, and raises an `ExceptionGroup` of those that fail. With no name, `env` chooses."""
    env, failures = as_environment(env), {}
    registry.requested_backend(name, layers_for(env))  # one that cannot start is one error, not one a case
    for case in CASES:
        try:
            case.check(name, env)
        except Exception as error:
            error.add_note(f"in the case {case.name}")
            failures[case.name] = error
    if failures:
        message = f"{len(failures)} of {len(CASES)} cases fail: {', '.join(failures)}"
        raise ExceptionGroup(message, list(failures.values()))
