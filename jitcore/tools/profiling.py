"""A profile by kernel. One pass over the loop IR puts a clock around each launch, so any backend has it."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jitcore.backends.base import Backend
from jitcore.environment import Environment
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import UINT8
from jitcore.ir.expr import Index
from jitcore.ir.loop import Kernel, Launch, LoopProgram, Slot
from jitcore.ir.origin import operation_names
from jitcore.ir.statement import ArrayView, Callback, Statement, map_statements
from jitcore.tools.timing import duration
from jitcore.tools.traffic import traffic

_OPERATIONS_SHOWN = 4


@dataclass
class Step:
    """The totals for one kernel, or for one call back into Python. `number` is its place in `explain`."""

    function: str
    backend: str
    number: int | None
    name: str  # a kernel's family and source line
    operations: tuple[str, ...] = ()
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0

    @property
    def bandwidth(self) -> float:
        """Bytes per second, counting each element that a launch reads or writes once."""
        return self.bytes / self.seconds if self.seconds else 0.0


class Profile:
    """What ran inside `with jitcore.profile()`. Print it for a table."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps

    @property
    def steps(self) -> list[Step]:
        """Those that ran, the slowest first."""
        return sorted((step for step in self._steps if step.calls), key=lambda step: -step.seconds)

    def clear(self) -> None:
        """Forgets what was measured so far, such as a first call that met cold memory."""
        for step in self._steps:
            step.calls, step.seconds, step.bytes = 0, 0.0, 0

    def __str__(self) -> str:
        steps = self.steps
        total = sum(step.seconds for step in steps)
        lines = [f"{'share':>6} {'total':>9} {'calls':>7} {'each':>9} {'GB/s':>7}  kernel"]
        for step in steps:
            names = [
                *step.operations[:_OPERATIONS_SHOWN],
                *["..."] * (len(step.operations) > _OPERATIONS_SHOWN),
            ]
            lines.append(
                f"{step.seconds / (total or 1):6.1%} {duration(step.seconds):>9} {step.calls:7} "
                f"{duration(step.seconds / step.calls):>9} {step.bandwidth / 1e9:7.1f}  "
                f"{step.function}{'' if step.number is None else f' #{step.number}'} {step.name}"
                + (f" ({', '.join(names)})" if names else "")
            )
        backends = ", ".join(sorted({step.backend for step in steps}))
        return "\n".join([*lines, f"{duration(total)} in all, on {backends}"]) if steps else "no kernel ran"

    __repr__ = __str__


@dataclass(frozen=True, eq=False)
class _Instrument:
    """Puts a callback before and after each launch, and each callback that the program has of its own."""

    steps: list[Step]

    def __call__(self, program: LoopProgram, backend: Backend) -> LoopProgram:
        name, anchor = program.signature.name, Buffer.dense("clock", UINT8, [1])
        steps: dict[Kernel | Callback, Step] = {
            kernel: Step(name, backend.name, number, kernel.name, operation_names(kernel.operations))
            for number, kernel in enumerate(program.kernels)
        }
        steps |= {item: Step(name, backend.name, None, item.description) for item in program.callbacks}
        self.steps.extend(steps.values())
        clock = _Clock(backend.synchronize)

        def timed(statement: Statement) -> Sequence[Statement]:
            moved: Index = 0
            if isinstance(statement, Launch):
                step, moved = steps[statement.kernel], traffic(statement, program.signature.variables)
            elif isinstance(statement, Callback):
                step = steps[statement]
            else:
                return (statement,)
            # The byte count arrives as an extent of an empty array, so no memory is copied to pass it.
            counter = ArrayView(anchor, UINT8, (0, moved), (0, 0))
            start = Callback(clock.starter(step), "start the clock", (counter,), ())
            return start, statement, Callback(clock.stopper(step), "stop the clock", (), ())

        workspace = (*program.workspace, Slot(1, (anchor,)))
        return replace(program, body=map_statements(program.body, timed), workspace=workspace)


class _Clock(threading.local):
    def __init__(self, synchronize: Callable[[], None]) -> None:
        self.synchronize, self.started = synchronize, 0.0

    def starter(self, step: Step) -> Callable[..., Sequence[Any]]:
        def start(counter: Any) -> Sequence[Any]:
            step.calls += 1
            step.bytes += counter.shape[1]
            self.synchronize()
            self.started = time.perf_counter()
            return ()

        return start

    def stopper(self, step: Step) -> Callable[..., Sequence[Any]]:
        def stop() -> Sequence[Any]:
            self.synchronize()
            elapsed = time.perf_counter() - self.started
            step.seconds += elapsed
            return ()

        return stop


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Times each kernel of the jitted functions, operators and models that this thread calls in the block.

    They are compiled again for it, which is not counted, and they run as usual otherwise.
    """
    steps: list[Step] = []
    with Environment(loop_pass=_Instrument(steps)):
        yield Profile(steps)
