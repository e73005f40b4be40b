"""`jitcore bench`: times a model, or a function beside its own plain NumPy."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import jitcore
from jitcore.api import Jitted
from jitcore.cli.inputs import function_arguments, model_inputs
from jitcore.cli.sources import function_at
from jitcore.tools.timing import Timing
from jitcore.tracing.operator import Operator

NUMPY = "numpy"
_PROGRESS_STEPS = 100
# Makes a call that runs on the backend of that name, with arguments of its own.
Maker = Callable[[str | None], functools.partial[Any]]


def is_function(target: str) -> bool:
    if target.lower().endswith(".py"):
        raise click.UsageError(f"name the function to time, as in {target}:main")
    return ":" in target and not Path(target).exists()


def model_calls(path: str, words: Sequence[str], custom: Mapping[str, Operator]) -> Maker:
    def make(backend: str | None) -> functools.partial[Any]:
        model = jitcore.load(path, backend, custom=custom)
        return functools.partial(model, *model_inputs(model, words))

    return make


def function_calls(target: str, words: Sequence[str]) -> Maker:
    function, given = function_at(target), function_arguments(words)
    try:
        inspect.signature(function).bind(*given[0], **given[1])
    except TypeError as error:
        raise click.ClickException(f"{target}: {error}") from None

    def make(backend: str | None) -> functools.partial[Any]:
        arguments, keywords = copy.deepcopy(given)
        plain = function.traced_function if isinstance(function, Jitted) else function
        options: Any = function.options if isinstance(function, Jitted) else {}
        jitted = jitcore.jit(plain, **options | ({"backend": backend} if backend else {}))
        return functools.partial(plain if backend == NUMPY else jitted, *arguments, **keywords)

    return make


def timed(make: Maker, backend: str | None, seconds: float) -> Timing:
    """A terminal is shown the progress meanwhile."""
    call = make(backend)
    bar = click.progressbar(
        length=_PROGRESS_STEPS, label=backend or "jitcore", file=sys.stderr, hidden=not sys.stderr.isatty()
    )
    # Functions that the plain one calls may be jitted as well. Random inputs make many overflow.
    with bar, jitcore.Environment(disable=backend == NUMPY), np.errstate(all="ignore"):
        return jitcore.measure(
            call, seconds=seconds, progress=lambda done: bar.update(int(done * _PROGRESS_STEPS) - bar.pos)
        )


def profiled(make: Maker, backend: str | None, calls: int) -> str:
    call = make(backend)
    with jitcore.profile() as profile:
        call()
        profile.clear()  # the first call touches memory for the first time
        for _ in range(calls):
            call()
    return str(profile)
