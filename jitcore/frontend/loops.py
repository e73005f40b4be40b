"""Python's loops. Each is traced once, as a region.

If that fails because the body needs its index as a Python object, or changes one, the loop is unrolled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CellType
from typing import Any

from jitcore.errors import UnsupportedError, user_position
from jitcore.frontend.changing import Changing
from jitcore.frontend.flow import Condition, both, branch, negation, truth
from jitcore.frontend.jumps import RESULT
from jitcore.frontend.list_plans import ChangedListError
from jitcore.frontend.lists import Collected, Collector
from jitcore.frontend.mutation import built, changed
from jitcore.frontend.objects import world
from jitcore.frontend.sequences import Indexed, Once, as_indexed
from jitcore.frontend.variables import Packer, Variables
from jitcore.ir import index
from jitcore.ir.expr import Index
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import Scope, current
from jitcore.tracing.merging import UNBOUND
from jitcore.tracing.regions import State

# Past these, compiling an unrolled loop would take longer than it is ever likely to save.
MAX_UNROLLED_ITERATIONS = 2_000
MAX_UNROLLED_NODES = 10_000
_FIRST_BATCH = 64
# For each list that a loop only appends to: its name, how many appends, and whether one always happens.
Appends = Sequence[tuple[str, int, bool]]


def _is_running(variables: Variables, flag: str | None) -> Condition:
    return True if flag is None else truth(variables[flag])


def _too_long(cause: Exception | None) -> Exception:
    limits = f"loops unroll up to {MAX_UNROLLED_ITERATIONS} iterations and {MAX_UNROLLED_NODES} operations"
    error = cause or UnsupportedError("a loop runs over Python objects")
    if limits not in str(error):
        error.args = (f"{error} ({limits})",)
    return error


def _unroll(
    steps: Iterable[Callable[[], None]], variables: Variables, flag: str | None, cause: Exception | None
) -> None:
    start = current().node_count
    for count, step in enumerate(steps):
        if count > MAX_UNROLLED_ITERATIONS or current().node_count - start > MAX_UNROLLED_NODES:
            raise _too_long(cause)
        branch(_is_running(variables, flag), step, lambda: None, variables)
        if _is_running(variables, flag) is False:
            break


def _must_unroll() -> bool:
    """Whether an earlier attempt found that later code needs this loop's results while tracing."""
    position = user_position()
    return world().inputs.is_unrolled(f"{position.file}:{position.line}")


def _enter(variables: Variables, packer: Packer, state: State) -> None:
    # No iteration starts once the function has a result, so the body need not pass one on.
    pairs = zip(variables.live, state, strict=True)
    variables.enter()
    variables.assign([UNBOUND if name == RESULT else packer.unpack(item) for name, item in pairs])


def for_loop(
    body: Callable[[Any], None],
    variables: Variables,
    flag: str | None,
    items: Any,
    name: str,
    appends: Appends,
) -> None:
    sequence, cause, appends = as_indexed(items), None, _to_collect(body, appends)
    length = None if sequence is None else sequence.length
    can_unroll = isinstance(length, int) and length <= MAX_UNROLLED_ITERATIONS
    is_short = isinstance(length, int) and (length <= control.SHORT_LOOP or bool(appends))
    if sequence is not None and length not in (0, 1) and not (can_unroll and is_short and _must_unroll()):
        before = variables.snapshot()
        try:
            with current().transaction():
                _trace_for(body, variables, flag, sequence, name, appends)
            if isinstance(sequence, Once):
                sequence.finish(completely=flag is None)
            return
        except UnsupportedError as error:
            if _is_worth_learning(error, length):
                raise
            if not can_unroll:
                raise _too_long(error) if isinstance(length, int) else error from None
            variables.restore(before)
            cause = error
    if flag is None and type(items) in (list, tuple) and len(items) > MAX_UNROLLED_ITERATIONS:
        raise _too_long(cause)
    _unroll((functools.partial(body, item) for item in items), variables, flag, cause)


def _trace_for(
    body: Any, variables: Variables, flag: str | None, sequence: Indexed, name: str, appends: Appends
) -> None:
    cells, packer = _list_cells(body, appends), Packer()

    def run(collectors: list[Collector]) -> State:
        def step(position: Index, state: State) -> State:
            _enter(variables, packer, state)
            for collector, (_, _, is_certain) in zip(collectors, appends, strict=True):
                collector.position = position if is_certain and flag is None else None
            body(sequence.item(position))
            return variables.state(packer)

        if flag is None:
            return _nest(sequence.factors, 0, step, variables.state(packer), name)
        return _stoppable(sequence.length, step, variables.state(packer), variables.live.index(flag), name)

    first = [cell.cell_contents for cell in cells]
    unassigned = [] if index.proves(sequence.length > 0) else variables.unassigned()
    lists, state = _collect(cells, first, [sequence.length * count for _, count, _ in appends], run)
    _replace_lists(cells, lists)
    variables.assign(packer.finish(state))
    variables.require_checkable(unassigned)


def _list_cells(body: Any, appends: Appends) -> list[CellType]:
    return [body.__closure__[body.__code__.co_freevars.index(name)] for name, _, _ in appends]


def _to_collect(body: Any, appends: Appends) -> Appends:
    pairs = zip(appends, _list_cells(body, appends), strict=True)
    return [item for item, cell in pairs if not isinstance(cell.cell_contents, Changing)]


def _is_worth_learning(error: Exception, length: Index | None) -> bool:
    """Whether to start again with a list in arrays rather than unroll. A model's file could not hold it."""
    is_short = isinstance(length, int) and length <= control.SHORT_LOOP
    return isinstance(error, ChangedListError) and not is_short and not world().freezes


def _replace_lists(cells: Sequence[CellType], lists: Sequence[Any]) -> None:
    sites = world().lists.sites
    for cell, items in zip(cells, lists, strict=True):
        if id(cell.cell_contents) in sites:
            sites[id(items)] = items, sites[id(cell.cell_contents)][1]
    _fill(cells, lists)


def _fill(cells: Sequence[CellType], contents: Sequence[Any]) -> None:
    for cell, item in zip(cells, contents, strict=True):
        cell.cell_contents = item


def _collect(
    cells: Sequence[CellType],
    first: Sequence[list[Any]],
    capacities: Sequence[Index],
    run: Callable[[list[Collector]], State],
) -> tuple[list[Any], State]:
    """The lists and the state after `run` traces a loop, during which collectors stand in `cells`."""
    before = [cell.cell_contents for cell in cells]
    collectors = [Collector(*pair) for pair in zip(first, capacities, strict=True)]
    _fill(cells, collectors)
    try:
        state = run(collectors)
    finally:
        _fill(cells, before)
    return [collector.finish(state) for collector in collectors], state


def _nest(
    extents: Sequence[Index], outer: Index, step: Callable[[Index, State], State], state: State, name: str
) -> State:
    if not extents:
        return step(index.plain(outer), state)
    return control.for_loop(
        extents[0], lambda at, now: _nest(extents[1:], outer * extents[0] + at, step, now, name), state, name
    )


def _stoppable(
    length: Index, step: Callable[[Index, State], State], state: State, flag: int, name: str
) -> State:
    def counted(now: State) -> State:
        position = primitives.symbol(primitives.as_array(now[1]), 0, index.plain(length - 1), name)
        after = step(position, now[2:])
        more = primitives.elementwise(lambda running: running & (position + 1 < length), after[flag])
        return [truth(more), Array.of_index(position + 1), *after]

    return control.while_loop(counted, [truth(primitives.from_expr(index.less(0, length))), 0, *state])[2:]


def while_loop(
    body: Callable[[], None],
    variables: Variables,
    flag: str | None,
    test: Callable[[], Condition],
    appends: Appends,
) -> None:
    again, packer, cause, appends = test(), Packer(), None, _to_collect(body, appends)

    def step(state: State) -> State:
        _enter(variables, packer, state[1:])
        body()
        return [both(_is_running(variables, flag), test), *variables.state(packer)]

    def trace() -> None:
        with current().transaction():
            unassigned = [] if again is True else variables.unassigned()
            state = [again, *variables.state(packer)]
            state = _in_batches(step, state, body, appends) if appends else control.while_loop(step, state)
            variables.assign(packer.finish(state[1:]))
            variables.require_checkable(unassigned)

    def known_steps() -> Iterator[Callable[[], None]]:
        nonlocal again
        while again is True:
            yield body
            again = both(_is_running(variables, flag), test)

    if again is True and not _must_unroll():
        before = variables.snapshot()
        try:
            return trace()
        except UnsupportedError as error:
            variables.restore(before)
            cause = error
    _unroll(known_steps(), variables, None, cause)
    return None if again is False else trace()


def _in_batches(step: Callable[[State], State], state: State, body: Any, appends: Appends) -> State:
    """A `while` loop that appends has no bound, so it runs in ever longer batches that have one."""
    cells = _list_cells(body, appends)
    first = [cell.cell_contents for cell in cells]

    def batch(starts: Sequence[list[Any]], length: Index, now: State) -> tuple[list[Any], State]:
        def counted(inner: State) -> State:
            after, count = (
                step(inner[2:]),
                primitives.symbol(primitives.as_array(inner[1]), 0, length - 1) + 1,
            )
            more = primitives.elementwise(lambda again: again & (count < length), after[0])
            return [truth(more), Array.of_index(count), *after]

        capacities = [length * count for _, count, _ in appends]
        return _collect(
            cells, starts, capacities, lambda _: control.while_loop(counted, [now[0], 0, *now])[2:]
        )

    with current().inside(Scope()):  # only to learn what the lists will hold
        samples, _ = batch(first, _FIRST_BATCH, state)
    lists = [Collected.like(sample, items) for sample, items in zip(samples, first, strict=True)]

    def longer(now: State) -> State:
        (*rest, stacks), length = now, index.plain(now[-1][0][0].extents[0] + _FIRST_BATCH)
        more, rest = batch([[] for _ in lists], length, rest)
        return [*rest, tuple(map(Collected.joined, lists, stacks, more))]

    *state, stacks = control.while_loop(
        longer, [*state, tuple((items.stacked, items.tags) for items in lists)]
    )
    pairs = zip(stacks, lists, first, strict=True)
    _replace_lists(
        cells, [items.with_columns(*columns).shared_with([*start, *state]) for columns, items, start in pairs]
    )
    return state


def search(element: Callable[[Any], Any], items: Any, wanted: bool) -> Condition:
    """Whether the truth of some `element(item)` is `wanted`. No item after that one is looked at."""
    running: Condition = True

    def body(item: Any) -> None:
        nonlocal running
        found = truth(element(item))
        running = negation(found) if wanted else found

    for_loop(body, Variables(lambda: running, ("running",)), "running", items, "i", [])
    return negation(running)


def comprehension(element: Callable[[Any], Any], test: Callable[[Any], Condition] | None, items: Any) -> Any:
    """`[element(item) for item in items if test(item)]`."""
    collected: Any = built([])

    def body(item: Any) -> None:
        def append() -> None:
            (collected if isinstance(collected, Collector) else changed(collected)).append(element(item))

        branch(test is None or test(item), append, lambda: None, nothing)

    nothing, sequence = Variables(lambda: None, ()), as_indexed(items)
    length = None if sequence is None else sequence.length
    if test is None and isinstance(length, int) and length <= control.SHORT_LOOP:
        items = (item for item in items)  # a short list stays a real one
    for_loop(body, nothing, None, items, "i", [("collected", 1, test is None)])
    return collected
