"""Timing that leaves out compilation and waits for the device. It takes any function, compiled or not."""

from __future__ import annotations

import functools
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from jitcore.api import synchronize
from jitcore.backends import registry
from jitcore.errors import error_like

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# A sample is long enough for the clock's own cost not to show.
_SAMPLE_SECONDS = 0.005
_FEWEST_SAMPLES = 3


def duration(seconds: float) -> str:
    """Three significant digits and a unit."""
    scale, unit = next(
        (
            (scale, unit)
            for scale, unit in [(1, "s"), (1e-3, "ms"), (1e-6, "us")]
            if seconds >= scale * 0.9995
        ),
        (1e-9, "ns"),
    )
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


@dataclass(frozen=True)
class Timing:
    """Seconds per call. `first` is the first call, with any compilation; the samples come after it."""

    first: float
    samples: tuple[float, ...]
    calls_per_sample: int

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def best(self) -> float:
        return min(self.samples)

    def __str__(self) -> str:
        return (
            f"{duration(self.median)} per call (best {duration(self.best)}, "
            f"{len(self.samples) * self.calls_per_sample} calls; first call {duration(self.first)})"
        )

    __repr__ = __str__


def warmed(
    function: Callable[Parameters, Result], /, *arguments: Parameters.args, **keywords: Parameters.kwargs
) -> Callable[[], Result]:
    """Makes the call once, and returns a function that makes it again and waits for the device.

    Hand that to any timer, as in `benchmark(jitcore.warmed(layer, x))` with pytest-benchmark.
    """
    return _warm(functools.partial(function, *arguments, **keywords))[0]


def _warm(call: functools.partial[Result]) -> tuple[Callable[[], Result], float]:
    def call_and_wait() -> Result:
        result = call()
        synchronize()
        return result

    synchronize()
    first = timeit.timeit(call_and_wait, number=1)
    # Waiting costs a microsecond even where nothing is queued, which would swamp a small CPU call.
    has_device = not all(backend.shares_memory for backend in registry.started_backends())
    return call_and_wait if has_device else call, first


def measure(
    function: Callable[..., Any],
    /,
    *arguments: Any,
    seconds: float = 1.0,
    progress: Callable[[float], object] = lambda fraction: None,
) -> Timing:
    """Times `function(*arguments)` for about `seconds`, and tells `progress` how much of that has passed.

    Every call gets the same arguments, so one that writes to them sees its own results. For keyword
    arguments, use `functools.partial`.
    """
    if not 0 < seconds < float("inf"):
        raise error_like(ValueError, f"seconds must be positive and finite, not {seconds}")
    call, first = _warm(functools.partial(function, *arguments))
    timer, start, number = timeit.Timer(call), time.perf_counter(), 1
    while (taken := timer.timeit(number)) < min(_SAMPLE_SECONDS, seconds):
        number *= 2
    samples = [taken / number]
    while (passed := time.perf_counter() - start) < seconds or len(samples) < _FEWEST_SAMPLES:
        progress(min(passed / seconds, len(samples) / _FEWEST_SAMPLES))
        samples.append(timer.timeit(number) / number)
    progress(1.0)
    return Timing(first, tuple(samples), number)
