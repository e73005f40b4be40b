"""What it takes to give a specialization that is called often a native dispatcher."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from jitcore.backends.base import Executable
from jitcore.compiler import compiling
from jitcore.errors import UnsupportedError
from jitcore.frontend.capture import Capture

# Building one takes as long as it saves in some thousands of calls, but most can reuse another's code.
CALLS_BEFORE_SHORTCUT = 200


def has_shortcut(capture: Capture, executable: Executable) -> bool:
    """Whether the dispatcher does nothing but check, run and rebuild."""
    saves_arguments = capture.graph and capture.graph.writes and capture.assumes
    return executable.checks_arguments and not (capture.world.guards.lent or saves_arguments)


class Shortcut:
    """Holds the text of a capture, and none of the arguments that it was traced with."""

    def __init__(
        self, capture: Capture, executable: Executable, otherwise: Callable[..., Any], hits: Any
    ) -> None:
        guards, inputs = capture.world.guards, capture.world.inputs
        steps = [(f"input_{number}", item.source) for number, item in enumerate(inputs.items)]
        steps.append(("results", f"run({', '.join(name for name, _ in steps)})"))
        conditions = [*guards.conditions, *(f"not {source}.flags.writeable" for source in inputs.read_only)]
        # A program that changes nothing can be run again by the dispatcher, which knows what to do next.
        is_pure = capture.is_repeatable and capture.graph and not capture.graph.writes
        names, retried = {**guards.held, "run": executable.run}, (UnsupportedError,) if is_pure else ()
        self._recipe = conditions, steps, capture.result, names, retried, otherwise, hits

    @functools.cached_property
    def call(self) -> Callable[..., Any] | None:
        with compiling():
            from jitcore.backends.llvm.shortcut import native_call  # `import jitcore` does not load LLVM

            return native_call(*self._recipe)
