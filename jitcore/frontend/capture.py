"""Traces one call, and tries again with more of it known when that is what tracing needs."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitcore.errors import InternalError, UnsupportedError
from jitcore.frontend.callbacks import call_outside
from jitcore.frontend.calls import TracingLibrary
from jitcore.frontend.inputs import History
from jitcore.frontend.objects import World
from jitcore.frontend.outputs import Outputs, arrays_in
from jitcore.ir.graph import Graph
from jitcore.tracing import primitives
from jitcore.tracing.builder import AMBIGUOUS_WRITE, Builder
from jitcore.tracing.merging import is_number


@dataclass(frozen=True)
class Capture:
    """A graph, or the error that tracing ended in, for every call that passes the guards of `world`."""

    world: World
    graph: Graph | None = None
    result: str = ""  # see `Outputs.expression`
    error: Exception | None = None


@dataclass
class Tracer:
    """Traces calls of one function. Arrays of `device_type` live on a device.

    With `standalone`, the graph stands for the function by itself: captured arrays are constants, and
    every array or number that is returned is an output.
    """

    function: Callable[..., Any]
    history: History
    device_type: type
    standalone: bool = False

    def capture(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Capture:
        first = self._with_overlaps(arguments, keywords)
        pinned = self.history.pinned
        before, added = set(pinned), set[str]()
        attempt = first
        # Each attempt may get further, and meet more numbers and sizes that could be pinned.
        while isinstance(attempt.error, UnsupportedError) and not attempt.world.inputs.symbolic <= pinned:
            added |= attempt.world.inputs.symbolic
            pinned |= added
            attempt = self._with_overlaps(arguments, keywords)
        if attempt.error is not None:
            pinned &= before
            return first if isinstance(attempt.error, UnsupportedError) else attempt
        # Pin no more than it takes, since each pinned value means compiling again when it changes.
        for source in sorted(added) if len(added) > 1 else ():
            pinned.remove(source)
            if (looser := self._with_overlaps(arguments, keywords)).error is None:
                attempt = looser
            else:
                pinned.add(source)
        return attempt

    def _with_overlaps(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Capture:
        attempt = self._trace(arguments, keywords, [])
        arrays = [item for item in attempt.world.inputs.items if isinstance(item.example, np.ndarray)]
        groups = {item.source: {item.source: item.example} for item in arrays}
        written = attempt.graph.writes if attempt.graph and not self.standalone else ()
        for one, other in itertools.product(
            (item for item in arrays if item.declaration.value in written), arrays
        ):
            if np.may_share_memory(one.example, other.example):
                joined = groups[one.source] | groups[other.source]
                groups.update(dict.fromkeys(joined, joined))
        overlapping = list({id(group): group for group in groups.values() if len(group) > 1}.values())
        return self._trace(arguments, keywords, overlapping) if overlapping else attempt

    def _trace(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], overlapping: list[dict[str, Any]]
    ) -> Capture:
        world, builder = (
            World(self.history, overlapping, self.device_type, self.standalone),
            Builder(TracingLibrary(call_outside)),
        )

        def run() -> tuple[Graph, str]:
            world.guard(f"len(arguments) == {len(arguments)}")
            world.guard(f"tuple(keywords) == {world.hold(tuple(keywords))}" if keywords else "not keywords")
            positional = [
                world.adopt(item, f"arguments[{number}]", True) for number, item in enumerate(arguments)
            ]
            named = {name: world.adopt(item, f"keywords[{name!r}]", True) for name, item in keywords.items()}
            self._name_inputs(world)
            returned = world.adopt(self.function, world.hold(self.function))(*positional, **named)
            inputs = world.inputs.items
            if any(builder.is_outdated(item.storage) for item in inputs):
                raise UnsupportedError(AMBIGUOUS_WRITE)
            if self.standalone:
                items = [primitives.as_array(returned)] if is_number(returned) else arrays_in(returned)
                values, result = (
                    [array.copied().read() if array.storage.is_input else array.read() for array in items],
                    "",
                )
            else:
                outputs = Outputs(
                    returned, world, any(isinstance(item.example, self.device_type) for item in inputs)
                )
                values, result = outputs.values, outputs.expression
            writes = {
                item.declaration.value: item.storage.value
                for item in inputs
                if item.storage.value is not item.declaration.value
            }
            name = getattr(self.function, "__name__", "function")
            return Graph(
                name,
                [item.declaration for item in inputs],
                builder.prologue + builder.scope.nodes,
                values,
                writes,
            ), result

        try:
            with builder.activate(), np.errstate(all="ignore"):
                return Capture(world, *world.run(run))
        except (InternalError, MemoryError):
            raise
        except Exception as error:
            return Capture(world, error=error)

    def _name_inputs(self, world: World) -> None:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        names = code.co_varnames[: code.co_argcount] if code else ()
        for item, (number, name) in itertools.product(world.inputs.items, enumerate(names)):
            if item.source.startswith(f"arguments[{number}]"):
                item.declaration.value.name = name
                if item.declaration.symbol is not None:
                    item.declaration.symbol.name = name
