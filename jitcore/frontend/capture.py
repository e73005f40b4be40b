"""Traces one call, and tries again with more of it known when that is what tracing needs."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jitcore.errors import AssumptionError, InternalError, JitcoreError, UnsupportedError, is_raised_by_user
from jitcore.frontend import hooks
from jitcore.frontend.callbacks import has_visible_effects
from jitcore.frontend.calls import TracingLibrary
from jitcore.frontend.guards import Guards
from jitcore.frontend.inputs import MISALIGNED, History, Inputs
from jitcore.frontend.list_plans import ListPlans, Site
from jitcore.frontend.objects import Outside, World
from jitcore.frontend.outputs import Outputs, arrays_in
from jitcore.ir.graph import Check, Graph, all_nodes
from jitcore.tracing.builder import Builder, current
from jitcore.tracing.merging import UNBOUND, write_back
from jitcore.tracing.regions import as_unsupported, has_effects

# NumPy puts a new object here whenever its error state changes. Asking for the state itself takes 1 us.
ERROR_STATE = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]


def reports_float_errors() -> bool:
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


def is_certain(error: Exception) -> bool:
    """Whether eager Python raises `error` too. Any other may be due to tracing."""
    is_ours = isinstance(error, JitcoreError) and not isinstance(error, UnsupportedError)
    return is_ours or is_raised_by_user(error)


@dataclass(frozen=True)
class Capture:
    """A graph, or the error that tracing ended in, for every call that passes the guards of `world`."""

    world: World
    graph: Graph | None = None
    result: str = ""  # see `Outputs.expression`
    error: Exception | None = None
    had_effects: bool = False  # whether a side effect comes before the error
    assumes: bool = False  # whether a call may end in an `AssumptionError`
    is_repeatable: bool = True  # whether a call has no side effect, but for writes to arrays

    @property
    def examples(self) -> list[Any]:
        """What the graph's inputs were in the call that was traced."""
        return [item.example for item in self.world.inputs.items]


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
        first = self._with_pins(arguments, keywords)
        is_hopeless = self.history.carries_none or not first.world.inputs.has_optionals
        if first.error is None or is_certain(first.error) or is_hopeless:
            return first
        self.history.carries_none = True
        attempt = self._with_pins(arguments, keywords)
        self.history.carries_none = attempt.error is None
        return attempt

    def _with_pins(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Capture:
        first = attempt = self._with_fields(arguments, keywords)
        pinned = self.history.pinned
        before = set(pinned)
        # Each attempt may get further, and meet more that could be pinned: values first, and then loops.
        while attempt.error is not None and not is_certain(attempt.error):
            inputs = attempt.world.inputs
            if not (more := inputs.symbolic - pinned or inputs.loops - pinned):
                break
            pinned |= more
            attempt = self._with_lists(arguments, keywords)
        if attempt.error is not None:
            pinned &= before
            # The last attempt got furthest, but the guards of the first one cover more calls.
            return attempt if is_certain(attempt.error) else replace(first, error=attempt.error)
        # Pin no more than it takes, since each pinned value means compiling again when it changes.
        added = sorted(pinned - before)
        for source in added if len(added) > 1 else ():
            pinned.remove(source)
            if (looser := self._with_lists(arguments, keywords)).error is None:
                attempt = looser
            else:
                pinned.add(source)
        return attempt

    def _with_fields(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Capture:
        """Learns which fields of local objects the regions have to carry. Each attempt may meet more."""
        first = attempt = self._with_lists(arguments, keywords)
        carried = self.history.carried
        before = set(carried)
        while more := attempt.world.inputs.changed_fields - carried:
            carried |= more
            attempt = self._with_lists(arguments, keywords)
        if attempt.error is None or first.error is not None:
            return attempt
        carried &= before  # unrolling did without
        return first

    def _with_lists(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Capture:
        """Learns which lists have to be held in arrays, and the types of their items."""
        forms: dict[Site, Any] = {}
        while True:
            before = dict(forms)
            attempt = self._with_overlaps(arguments, keywords, forms)
            plans = attempt.world.lists
            if not plans.is_stale and (attempt.error is None or not (forms or plans.wanted)):
                return attempt
            forms |= dict.fromkeys(plans.wanted - forms.keys(), UNBOUND)
            if forms == before:
                break
        unrolled = self._with_overlaps(arguments, keywords, None)
        is_final = unrolled.error is None or is_certain(unrolled.error)
        return unrolled if is_final else replace(unrolled, error=attempt.error)

    def _with_overlaps(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], lists: dict[Site, Any] | None
    ) -> Capture:
        attempt = self._trace(arguments, keywords, [], lists)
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
        return self._trace(arguments, keywords, overlapping, lists) if overlapping else attempt

    def _trace(
        self,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        overlapping: list[dict[str, Any]],
        lists: dict[Site, Any] | None,
    ) -> Capture:
        guards, builder = Guards(), Builder(TracingLibrary())
        inputs = Inputs(self.history, overlapping, guards)
        plans = ListPlans({} if lists is None else lists, may_learn=lists is not None)
        world = World(guards, inputs, hooks.call, self.device_type, self.standalone, plans)
        is_watched = reports_float_errors()
        unchanged = f"{guards.hold(ERROR_STATE.get)}() is {guards.hold(ERROR_STATE.get())}"
        guards.add(f"{unchanged} or {guards.hold(reports_float_errors)}() is {is_watched}")
        try:
            if is_watched and not self.standalone:
                raise UnsupportedError("compiled code cannot report floating-point errors, as np.seterr asks")
            with builder.activate(), np.errstate(all="ignore"):
                return world.run(lambda: self._finish(world, self._call(world, arguments, keywords)))
        except (InternalError, MemoryError):
            raise
        except RecursionError as error:
            return Capture(world, error=as_unsupported(error))
        except Exception as error:
            return Capture(world, error=error, had_effects=has_effects(builder.scope.nodes))

    def _call(self, world: World, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        world.guard(f"len(arguments) == {len(arguments)}")
        world.guard(f"tuple(keywords) == {world.hold(tuple(keywords))}" if keywords else "not keywords")
        positional = [world.adopt(item, f"arguments[{k}]", True) for k, item in enumerate(arguments)]
        named = {name: world.adopt(item, f"keywords[{name!r}]", True) for name, item in keywords.items()}
        self._name_inputs(world)
        function = Outside(self.function, world.hold(self.function))
        return (hooks.call if self.standalone else hooks.call_outermost)(function, positional, named)

    def _finish(self, world: World, returned: Any) -> Capture:
        builder, inputs = current(), world.inputs.items
        for item in inputs:
            if builder.is_outdated(item.storage):
                write_back(item.storage)
        assumes = False
        if self.standalone:
            arrays = arrays_in(returned, numbers=True)
            values, result = [(x.copied() if x.storage.is_input else x).read() for x in arrays], ""
        else:
            outputs = Outputs(returned, world, any(isinstance(x.example, self.device_type) for x in inputs))
            values, result, assumes = outputs.values, outputs.expression, outputs.assumes
        writes = {
            item.declaration.value: item.storage.value
            for item in inputs
            if item.storage.value is not item.declaration.value
        }
        if writes and world.inputs.copies:
            raise UnsupportedError(MISALIGNED)
        for item in inputs:
            if item.declaration.value in writes:
                world.inputs.require_separate_elements(item)
        name, nodes = getattr(self.function, "__name__", "function"), builder.prologue + builder.scope.nodes
        checks = [node.failure for node in all_nodes(nodes) if isinstance(node, Check)]
        reasons = [failure.message for failure in checks if failure.builtin is AssumptionError]
        reasons += ["results may share memory in a way that only shows at run time"] * assumes
        is_repeatable = not (has_visible_effects(nodes) or world.has_hidden_effects)
        if reasons and not is_repeatable:
            raise UnsupportedError(f"a call with side effects could not be repeated if {reasons[0]}")
        whole = Graph(name, [item.declaration for item in inputs], nodes, values, writes)
        return Capture(world, whole, result, assumes=bool(reasons), is_repeatable=is_repeatable)

    def _name_inputs(self, world: World) -> None:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        names = code.co_varnames[: code.co_argcount] if code else ()
        for item, (number, name) in itertools.product(world.inputs.items, enumerate(names)):
            if item.source.startswith(f"arguments[{number}]"):
                item.declaration.value.name = name
                if item.declaration.symbol is not None:
                    item.declaration.symbol.name = name
