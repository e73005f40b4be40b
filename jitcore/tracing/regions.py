"""Turns traced scopes into regions of the graph, and errors inside them into run-time checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitcore.errors import (
    Failure,
    InternalError,
    JitcoreError,
    UnsupportedError,
    is_raised_by_user,
    user_position,
)
from jitcore.ir import graph
from jitcore.ir.expr import Index, Var, variables_of
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import Scope, Storage, current

State = list[Any]

# Every pass recurses over regions, and has to stay within Python's recursion limit.
MAX_NESTING = 50


def attempt(scope: Scope, function: Callable[[], State]) -> State | Failure:
    """Traces `function`. An error that eager Python would raise there becomes one to raise at run time."""
    if len(current().scopes) > MAX_NESTING:
        raise UnsupportedError(f"run-time loops and branches, `elif` included, nest over {MAX_NESTING} deep")
    with current().inside(scope):
        try:
            return function()
        except (UnsupportedError, InternalError, RecursionError, MemoryError):
            raise
        except Exception as error:
            position = user_position(error.__traceback__)
            if isinstance(error, JitcoreError):
                text = str(error).replace("{", "{{").replace("}", "}}")
                return Failure(type(error).__mro__[1], text, position)
            if is_raised_by_user(error):
                return Failure(type(error), "", position, error)
            raise as_unsupported(error) from None


def as_unsupported(error: Exception) -> UnsupportedError:
    """For an error that perhaps only happened because values are symbolic: eager Python has to say."""
    cause = f"tracing met {type(error).__name__}: {error}"
    if isinstance(error, RecursionError):
        cause = "calls, loops and branches nest deeper than Python's recursion limit lets tracing follow"
    unsupported = UnsupportedError(cause)
    return unsupported.with_traceback(error.__traceback__)


def has_effects(nodes: Sequence[graph.Node]) -> bool:
    return any(isinstance(node, graph.Callback) and not node.pure for node in graph.all_nodes(nodes))


def fail_when(condition: Array | bool, scope: Scope, failure: Failure) -> None:
    if has_effects(scope.nodes):
        emit_branch(primitives.as_array(condition), (scope, Scope()), [[], []], [], [])
    primitives.emit_check(primitives.elementwise(lambda holds: ~holds, condition), failure)


def as_region(
    scope: Scope, written: Sequence[Storage], parameters: list[graph.Value], results: list[graph.Value]
) -> graph.Region:
    """`scope` as a region that carries `parameters`, then the contents of `written`."""
    carried = {storage.value: storage.value.like() for storage in written}
    finals = [scope.written.get(storage, storage.value) for storage in written]
    region = graph.Region([*parameters, *carried.values()], scope.nodes, [*results, *finals])
    graph.replace_uses(region, carried)
    return region


def leave(scopes: Sequence[Scope], written: Sequence[Storage], values: Sequence[graph.Value]) -> None:
    for storage, value in zip(written, values, strict=True):
        storage.replace(value)
    for scope in scopes:
        current().scope.read |= scope.read
        current().scope.outdated |= scope.outdated
        current().scope.modified |= {storage for storage in scope.modified if storage.twins}


def emit_branch(
    condition: Array,
    scopes: Sequence[Scope],
    results: Sequence[list[graph.Value]],
    new_values: list[graph.Value],
    sizes: Sequence[Var],
) -> None:
    written = list({**scopes[0].written, **scopes[1].written})
    then, otherwise = (as_region(scope, written, [], []) for scope in scopes)
    for region, values in zip((then, otherwise), results, strict=True):
        region.results += values
    inputs = [condition.read(), *(storage.value for storage in written)]
    carried = [storage.value.like() for storage in written]
    current().emit(graph.If, inputs, carried + new_values, then=then, otherwise=otherwise, sizes=tuple(sizes))
    leave(scopes, written, carried)


def bound_by(outer: graph.Node) -> list[Var]:
    """The symbols that a node, or one inside it, introduces."""
    found: list[Var] = []
    for node in graph.all_nodes([outer]):
        found += [node.var] if isinstance(node, graph.Symbol) else getattr(node, "sizes", ())
        found += [node.axis.var] if isinstance(node, graph.For) else ()
    return found


def bound_outside(*scopes: Scope, loop: Var | None = None) -> Callable[[Index], bool]:
    inner = {loop, *(symbol for scope in scopes for node in scope.nodes for symbol in bound_by(node))}
    return lambda extent: variables_of([extent]).isdisjoint(inner)
