"""The hooks of rewritten code: Python's control flow, on values that may only be known at run time.

A loop is traced once, as a region. If that fails because the body needs its index as a Python object, or
changes one, the loop is unrolled instead.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

from jitcore.errors import InternalError, UnsupportedError
from jitcore.frontend import objects
from jitcore.frontend.calls import callee
from jitcore.frontend.objects import changed, consumed, created, imported, rebinds_outer_variables
from jitcore.frontend.sequences import as_indexed
from jitcore.ir import index
from jitcore.ir.expr import Index
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import current
from jitcore.tracing.control import State
from jitcore.tracing.merging import UNBOUND
from jitcore.tracing.primitives import truth

__all__ = ["callee", "changed", "consumed", "created", "imported", "rebinds_outer_variables", "truth"]

TRACING_ERRORS = (UnsupportedError, InternalError)
# Past these, compiling an unrolled loop would take longer than it is ever likely to save.
MAX_UNROLLED_ITERATIONS = 10_000
MAX_UNROLLED_NODES = 20_000


class Variables:
    """The variables that a branch or loop assigns. Only the `live` ones are read after it."""

    def __init__(self, mention: FunctionType, live: tuple[str, ...]) -> None:
        self.cells = dict(zip(mention.__code__.co_freevars, mention.__closure__ or (), strict=True))
        self.live = live

    def __getitem__(self, name: str) -> Any:
        try:
            return self.cells[name].cell_contents
        except ValueError:
            return UNBOUND

    def snapshot(self) -> dict[str, Any]:
        return {name: self[name] for name in self.cells}

    def restore(self, values: dict[str, Any]) -> None:
        for name, cell in self.cells.items():
            cell.cell_contents = value = values.get(name, UNBOUND)
            if value is UNBOUND:
                del cell.cell_contents
            elif (
                isinstance(value, Array) and not value.storage.value.name and not name.startswith("jitcore_")
            ):
                value.storage.value.name = name

    @property
    def state(self) -> State:
        return [self[name] for name in self.live]

    @state.setter
    def state(self, state: State) -> None:
        self.restore(dict(zip(self.live, state, strict=True)))


def branch(
    condition: Array | bool, then: Callable[[], None], otherwise: Callable[[], None], variables: Variables
) -> None:
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    before = variables.snapshot()

    def run(arm: Callable[[], None]) -> State:
        variables.restore(before)
        arm()
        return variables.state

    variables.state = control.branch(condition, lambda: run(then), lambda: run(otherwise))
    return None


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return control.branch(condition, lambda: [then()], lambda: [otherwise()])[0]


def _decided(value: Any, outcome: bool) -> Any:
    """`value`, given that its truth is `outcome`."""
    return outcome if isinstance(value, Array) and value.python_type is bool else value


def both(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, second, lambda: _decided(first, False))


def either(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, lambda: _decided(first, True), second)


def negation(condition: Array | bool) -> Array | bool:
    return (
        not condition
        if isinstance(condition, bool)
        else truth(primitives.elementwise(operator.invert, condition))
    )


def _is(left: Any, right: Any) -> Array | bool:
    for traced, other in ((left, right), (right, left)):
        if isinstance(traced, Array) and traced is not other:
            if traced.python_type is bool and isinstance(other, bool):
                return traced if other else negation(traced)
            if isinstance(other, Array) and (
                traced.kind is not Kind.ARRAY or traced.storage.is_input or traced.storage.twins
            ):
                raise UnsupportedError(
                    "`is` compares arrays or numbers whose identity is only known at run time"
                )
    return objects.identity_of(left) is objects.identity_of(right)


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge},
    **{"Eq": operator.eq, "NotEq": operator.ne, "Is": _is, "IsNot": lambda a, b: negation(_is(a, b))},
    **{"In": lambda a, b: a in b, "NotIn": lambda a, b: a not in b},
}


def compare(left: Any, link: tuple[str, Callable[[], Any]], *rest: tuple[str, Callable[[], Any]]) -> Any:
    right = link[1]()
    outcome = _COMPARISONS[link[0]](left, right)
    return both(outcome, lambda: compare(right, *rest)) if rest else outcome


@contextlib.contextmanager
def handling() -> Iterator[None]:
    current().open_handlers += 1
    try:
        yield
    finally:
        current().open_handlers -= 1


def _is_running(variables: Variables, flag: str | None) -> Array | bool:
    return True if flag is None else truth(variables[flag])


def _unroll(
    steps: Iterable[Callable[[], None]], variables: Variables, flag: str | None, cause: Exception | None
) -> None:
    start = current().node_count
    for count, step in enumerate(steps):
        if count > MAX_UNROLLED_ITERATIONS or current().node_count - start > MAX_UNROLLED_NODES:
            raise cause or UnsupportedError("a loop over Python objects is too long to unroll")
        branch(_is_running(variables, flag), step, lambda: None, variables)
        if _is_running(variables, flag) is False:
            break


def for_loop(
    body: Callable[[Any], None], variables: Variables, flag: str | None, items: Any, name: str
) -> None:
    sequence, cause = as_indexed(items), None
    if sequence is not None:
        before = variables.snapshot()

        def step(position: Index, state: State) -> State:
            variables.state = state
            body(sequence.item(position))
            return variables.state

        try:
            with current().transaction():
                if flag is None:
                    variables.state = control.for_loop(sequence.length, step, variables.state, name)
                else:
                    variables.state = _stoppable_loop(
                        sequence.length, step, variables.state, variables.live.index(flag), name
                    )
            return
        except UnsupportedError as error:
            if not isinstance(sequence.length, int) or sequence.length > MAX_UNROLLED_ITERATIONS:
                raise
            variables.restore(before)
            cause = error
    _unroll((functools.partial(body, item) for item in items), variables, flag, cause)


def _stoppable_loop(
    length: Index, step: Callable[[Index, State], State], state: State, flag: int, name: str
) -> State:
    def counted(now: State) -> State:
        position = primitives.symbol(primitives.as_array(now[1]), 0, index.plain(length - 1), name)
        after = step(position, now[2:])
        more = primitives.elementwise(lambda running: running & (position + 1 < length), after[flag])
        return [truth(more), Array.of_index(position + 1), *after]

    return control.while_loop(counted, [truth(primitives.from_expr(index.less(0, length))), 0, *state])[2:]


def while_loop(
    body: Callable[[], None], variables: Variables, flag: str | None, test: Callable[[], Array | bool]
) -> None:
    def step(state: State) -> State:
        variables.state = state[1:]
        body()
        again = both(_is_running(variables, flag), test)
        return [again, *variables.state]

    before = variables.snapshot()
    try:
        with current().transaction():
            first = test()
            variables.state = control.while_loop(step, [first, *variables.state])[1:]
    except UnsupportedError as error:
        variables.restore(before)

        def steps(cause: Exception) -> Iterator[Callable[[], None]]:
            while (again := test()) is not False:
                if again is not True:
                    raise cause
                yield body

        _unroll(steps(error), variables, flag, error)
