"""Branches and loops as regions of the graph.

State is a list with one entry per variable: arrays, numbers, tuples of them, or anything else so long as
it does not change. Writes to arrays need not be listed; they are found as they are traced.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from jitcore.errors import Failure, UnsupportedError
from jitcore.ir import graph, index, scalar
from jitcore.ir.expr import Expr, Index, Var
from jitcore.ir.index import Axis
from jitcore.tracing import places, primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import AMBIGUOUS_WRITE, Scope, current
from jitcore.tracing.merging import (
    UNBOUND,
    Form,
    MismatchError,
    is_constant,
    is_number,
    join_forms,
    leaves_of,
    link_twins,
    map_leaves,
    possible_storages,
    same_object,
    select_number,
    variants_of,
)
from jitcore.tracing.regions import State, as_region, attempt, bound_outside, emit_branch, fail_when, leave

__all__ = ["SHORT_LOOP", "State", "branch", "for_loop", "while_loop"]

# A loop whose arrays change shape is unrolled up to this many iterations, so that the steps can fuse.
SHORT_LOOP = 32
# Types settle in two or three passes; each one can only widen them.
_MAX_PASSES = 12


def _uses_inner_symbols(item: Any, outside: Callable[[Index], bool]) -> bool:
    view = item.index_map if isinstance(item, Array) else None
    return view is not None and not all(map(outside, (*view.shape, *view.indices)))


def branch(condition: Any, then: Callable[[], State], otherwise: Callable[[], State]) -> State:
    """The state that one of two functions returns."""
    condition = primitives.truth(condition)
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    scopes = Scope(), Scope()
    first = attempt(scopes[0], then)
    if isinstance(first, Failure):
        fail_when(condition, scopes[0], first)
        return otherwise()
    second = attempt(scopes[1], otherwise)
    if isinstance(second, Failure):
        fail_when(primitives.elementwise(lambda holds: ~holds, condition), scopes[1], second)
        return then()

    outside = bound_outside(*scopes)
    forms: list[Form] = []
    paths: tuple[list[Any], list[Any]] = [], []
    merged: list[Array] = []
    new_values: list[graph.Value] = []
    sizes: list[Var] = []

    def merge(left: Any, right: Any) -> Any:
        if same_object(left, right) and not _uses_inner_symbols(left, outside):
            return left
        if (is_constant(left) and right is UNBOUND) or (left is UNBOUND and is_constant(right)):
            return right if left is UNBOUND else left  # as when only one path has returned so far
        forms.append(join_forms(left, right).within(outside))
        paths[0].append(left)
        paths[1].append(right)
        values, symbols = forms[-1].new_values()
        new_values.extend(values)
        sizes.extend(symbols)
        merged.append(forms[-1].wrap(values))
        return merged[-1]

    pairs = zip(first, second, strict=True)
    state = [a if a is b and isinstance(a, tuple) else map_leaves(merge, a, b) for a, b in pairs]
    results = []
    for scope, path in zip(scopes, paths, strict=True):
        with current().inside(scope):
            results.append([v for form, item in zip(forms, path, strict=True) for v in form.flatten(item)])
    emit_branch(condition, scopes, results, new_values, sizes)
    link_twins(merged, paths)
    return state


class _PeelError(UnsupportedError):
    """The first iteration differs from the rest in a way that no type describes."""


class _RotationError(UnsupportedError):
    """The body passes existing arrays round among its variables, as when two buffers are swapped."""

    def __init__(self, period: int, sources: dict[int, int]) -> None:
        super().__init__("a loop swaps arrays")
        self.period, self.sources = period, sources


class _Loop:
    """Traces a loop's body until the types of what it carries settle."""

    def __init__(self, state: State, step: Callable[[State], State], axis: Axis | None, runs: bool) -> None:
        self.state, self.step, self.axis, self.runs = state, step, axis, runs
        # Numbers are taken to change and arrays to stay, which saves a pass for most loops.
        self.forms = [
            map_leaves(lambda leaf: Form.of(leaf) if is_number(leaf) else UNBOUND, item) for item in state
        ]

        self.first_forms = self.forms

    def trace(self) -> State:
        for _ in range(_MAX_PASSES):
            result = self._trace_once()
            if result is not None:
                return result
        raise UnsupportedError("the types of a loop's variables keep changing")

    def _trace_once(self) -> State | None:
        builder, scope = current(), Scope()
        first_identity = next(builder.identities)
        forms = [form for item in self.forms for form in leaves_of(item) if form is not UNBOUND]
        blanks = [form.new_values() for form in forms]
        with builder.inside(scope):
            carried = [form.wrap(values) for form, (values, _) in zip(forms, blanks, strict=True)]
            starts = self._carried_leaves(self.state)
            link_twins(carried, [starts])
            entry = self._replace_carried(carried)
        ends = attempt(scope, lambda: self.step(entry))
        if isinstance(ends, Failure):
            if self.forms != self.first_forms:
                raise UnsupportedError("an error is raised in a later iteration of a loop")
            runs = True if self.axis is None else scalar.apply("less", 0, self.axis.extent)
            fail_when(primitives.as_array(self.state[0] if self.axis is None else runs), scope, ends)
            return self.state
        if not self._settled(entry, ends, scope):
            return None

        finals = self._carried_leaves(ends)
        with builder.inside(scope):
            flattened = [form.flatten(item) for form, item in zip(forms, finals, strict=True)]
            arrays = [
                values for form, values in zip(forms, flattened, strict=True) if form.kind is Kind.ARRAY
            ]
            identities = places.renumbered([Array.holding(values[2]) for values in arrays], first_identity)
            for values, identity in zip(arrays, identities, strict=True):
                values[2] = identity.read()
            results = [value for values in flattened for value in values]
            self._require_distinct(carried, [values[0] for values, _ in blanks], finals, scope)
        initial = [value for form, item in zip(forms, starts, strict=True) for value in form.flatten(item)]
        written = list(scope.written)
        parameters = [value for values, _ in blanks for value in values]
        body = as_region(scope, written, parameters, results)
        inputs = [*initial, *(storage.value for storage in written)]
        outputs = [value.like() for value in body.parameters]
        fields = {"body": body, "sizes": tuple(size for _, sizes in blanks for size in sizes)}
        if self.axis is None:
            builder.emit(graph.While, inputs, outputs, **fields)
        else:
            builder.emit(graph.For, inputs, outputs, axis=self.axis, **fields)
        leave([scope], written, outputs[len(parameters) :])
        return self._results(forms, outputs, starts, finals)

    def _results(
        self,
        forms: list[Form],
        outputs: list[graph.Value],
        starts: list[Any],
        finals: list[Any],
    ) -> State:
        if self.runs:
            forms = [
                form
                if item is UNBOUND
                else replace(form, optional=(last := Form.of(item)).optional, writeable=last.writeable)
                for form, item in zip(forms, finals, strict=True)
            ]
        supply, after = iter(outputs), []
        for form, start, item in zip(forms, starts, finals, strict=True):
            array = form.wrap([next(supply) for _ in form.new_values()[0]])
            if form.types and item is not UNBOUND and not variants_of(item):
                array = self._last_variant(array, item, start)
            after.append(array)
        link_twins(after, [finals] if self.runs else [finals, starts])
        return self._replace_carried(after)

    def _last_variant(self, number: Array, final: Any, start: Any) -> Array:
        """`number`, which every iteration leaves with the type of `final`, so the loop need not track it."""
        last = variants_of(number)[Form.of(number).types.index(Form.of(final).possible_types[0])]
        if self.runs:
            return last
        if self.axis is None or start is UNBOUND:
            return number
        return select_number(_flag(index.less(0, self.axis.extent)), last, start)

    def _carried_leaves(self, state: State) -> list[Any]:
        found: list[tuple[Any, Any]] = []
        for form, item in zip(self.forms, state, strict=True):
            map_leaves(lambda *pair: found.append(pair), form, item)
        return [leaf for form, leaf in found if form is not UNBOUND]

    def _replace_carried(self, arrays: Sequence[Array]) -> State:
        supply = iter(arrays)
        pairs = zip(self.forms, self.state, strict=True)
        return [
            map_leaves(lambda form, leaf: leaf if form is UNBOUND else next(supply), *pair) for pair in pairs
        ]

    def _settled(self, entry: State, ends: State, scope: Scope) -> bool:
        outside = bound_outside(scope, loop=self.axis.var if self.axis else None)
        self._find_rotation(entry, ends)

        def widen(form: Any, start: Any, before: Any, after: Any) -> Any:
            if same_object(before, after) or after is UNBOUND or (is_constant(after) and before is UNBOUND):
                return form
            final = Form.of(after).within(outside)
            if form is UNBOUND:
                form = replace(final, optional=True) if start is UNBOUND else Form.of(start)
            if isinstance(before, Array) and len(before.extents) == len(final.extents):
                extents = zip(form.extents, before.extents, final.extents, strict=True)
                final = replace(final, extents=tuple(old if a == b else b for old, a, b in extents))
            joined: Form = form.join(final).holding(start).holding(after)
            short = (
                self.axis is not None and isinstance(self.axis.extent, int) and self.axis.extent <= SHORT_LOOP
            )
            if short and None in joined.extents:
                raise UnsupportedError("the shape of an array changes from one iteration to the next")
            return joined

        try:
            columns = zip(self.forms, self.state, entry, ends, strict=True)
            forms = [map_leaves(widen, *column) for column in columns]
            # A string or None that only the body assigns is not carried: it is taken to have been there.
            self.state = [
                map_leaves(lambda start, end: end if start is UNBOUND and is_constant(end) else start, *pair)
                if any(map(is_constant, leaves_of(pair[1])))
                else pair[0]
                for pair in zip(self.state, ends, strict=True)
            ]
        except MismatchError as error:
            raise _PeelError(str(error)) from None
        settled, self.forms = forms == self.forms, forms
        return settled

    def _find_rotation(self, entry: State, ends: State) -> None:
        def is_outer(item: Any) -> bool:
            return (
                isinstance(item, Array) and item.kind is Kind.ARRAY and item.storage.scope in current().scopes
            )

        before, after = leaves_of(tuple(entry)), leaves_of(tuple(ends))
        if self.axis is not None and len(before) == len(after):
            entry, ends = before, after  # a `for` loop only needs the period, so it can look inside tuples
        moved = [k for k, item in enumerate(entry) if is_outer(item) and not same_object(item, ends[k])]
        sources = {k: j for k in moved for j in moved if same_object(ends[k], entry[j])}
        while (
            closed := {k: j for k, j in sources.items() if j in sources and k in sources.values()}
        ) != sources:
            sources = closed
        if sources and len(set(sources.values())) == len(sources):
            order, period = dict(sources), 1
            while any(k != j for k, j in order.items()):
                order, period = {k: sources[j] for k, j in order.items()}, period + 1
            raise _RotationError(period, sources)

    def _require_distinct(
        self, carried: list[Array], parameters: list[graph.Value], finals: list[Any], scope: Scope
    ) -> None:
        """Refuses a body that writes to an array which, in some iteration, another variable may hold too."""
        if any(
            storage.is_input or storage in scope.read
            for storage in scope.outdated
            if storage.scope is not scope
        ):
            raise _PeelError(AMBIGUOUS_WRITE)
        changed = scope.modified
        outer = set(scope.written)
        used = {value for node in graph.all_nodes(scope.nodes) for value in node.inputs}
        for number, (array, item) in enumerate(zip(carried, finals, strict=True)):
            shared = possible_storages(item)
            others = [
                k
                for k, other in enumerate(finals)
                if k != number and isinstance(other, Array) and other.storage in shared
            ]
            escapes = isinstance(item, Array) and item.kind is Kind.ARRAY and item.storage.scope is not scope
            writes_other = any(carried[k].storage in changed for k in others) or (
                escapes and item.storage in outer
            )
            # In the next iteration the variable may be an outer array that has been written since.
            is_stale = parameters[number] in used and not shared.isdisjoint(outer)
            may_be_outer = any(other.scope in current().scopes[:-1] for other in shared - array.storage.twins)
            if writes_other or is_stale or (array.storage in changed and (escapes or may_be_outer)):
                raise _PeelError(AMBIGUOUS_WRITE)


def for_loop(extent: Index, body: Callable[[Index, State], State], state: State, name: str = "i") -> State:
    """The state after `state = body(position, state)` for each position below `extent`."""
    return _for_loop(index.plain(index.maximum(extent, 0)), body, state, name, peels=2)


def _for_loop(
    extent: Index, body: Callable[[Index, State], State], state: State, name: str, peels: int
) -> State:
    if extent in (0, 1):
        return body(0, state) if extent == 1 else state
    axis, runs = Axis.over(extent, name), index.proves(extent > 0)
    try:
        return _Loop(state, functools.partial(body, axis.var), axis, runs).trace()
    except _RotationError as rotation:
        period = rotation.period
    except _PeelError:
        if not peels:
            raise
        period = 0

    def peeled() -> State:
        return _for_loop(
            index.plain(extent - 1), lambda at, now: body(at + 1, now), body(0, state), name, peels - 1
        )

    if not period:
        return branch(_flag(extent > 0), peeled, lambda: state)

    def round_trip(at: Index, now: State) -> State:
        for step in range(period):
            now = body(at * period + step, now)
        return now

    def remainder(step: int, now: State) -> State:
        def more() -> State:
            return remainder(step + 1, body(extent // period * period + step, now))

        return now if step == period - 1 else branch(_flag(extent % period > step), more, lambda: now)

    # After a whole period every array is back under its own name, so each stays in place.
    return remainder(0, _for_loop(index.plain(extent // period), round_trip, state, name, peels))


def _flag(condition: Expr | bool) -> Array:
    return primitives.from_expr(scalar.truth(condition), Kind.PYTHON_SCALAR)


def while_loop(body: Callable[[State], State], state: State, peels: int = 2) -> State:
    """Repeats `state = body(state)` while `state[0]`, a result of `primitives.truth`, holds."""
    if state[0] is False:
        return state
    try:
        return _Loop(state, body, None, state[0] is True).trace()
    except _RotationError as error:
        rotation = error
    except _PeelError:
        if not peels:
            raise
        return branch(state[0], lambda: while_loop(body, body(state), peels - 1), lambda: state)

    def round_trip(now: State, step: int = 1) -> State:
        """One period, or less; the last entry counts the steps that the arrays have yet to be moved by."""
        now = body(now[:-1])
        if step == rotation.period:
            return [*now, 0]
        unmoved = [state[k] if k in rotation.sources else item for k, item in enumerate(now)]
        return branch(now[0], lambda: round_trip([*now, 0], step + 1), lambda: [*unmoved, step])

    def moved(now: State, step: int = 1) -> State:
        def more() -> State:
            return moved([now[rotation.sources.get(k, k)] for k in range(len(now))], step + 1)

        return now if step == rotation.period else branch(steps >= step, more, lambda: now)

    *final, steps = while_loop(round_trip, [*state, 0], peels)
    return moved(final)
