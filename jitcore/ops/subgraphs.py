"""Circle's IF and WHILE, whose subgraphs are functions from arrays to an array or a sequence of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitcore.errors import UnsupportedError
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.operator import op


def _results(returned: Any) -> list[Array]:
    """Fresh arrays, so that a region passes values on and never an alias of something outside it."""
    items = returned if isinstance(returned, tuple | list) else [returned]
    return [primitives.as_array(item).copied(Kind.ARRAY) for item in items]


def _require_alike(first: list[Array], second: list[Array], roles: str) -> None:
    """Circle never promotes. Any other kind of error would be put off until the region runs."""
    texts = [", ".join(f"{item.dtype} of rank {item.ndim}" for item in side) for side in (first, second)]
    if texts[0] != texts[1]:
        raise UnsupportedError(f"{roles} differ: ({texts[0]}) and ({texts[1]})")


@op
def if_(
    condition: Array, *operands: Array, then_subgraph: Callable[..., Any], else_subgraph: Callable[..., Any]
) -> tuple[Array, ...]:
    """The results of one of two subgraphs for `operands`."""
    traced: list[list[Array]] = []

    def taking(subgraph: Callable[..., Any]) -> Callable[[], control.State]:
        def path() -> control.State:
            traced.append(_results(subgraph(*operands)))
            _require_alike(traced[0], traced[-1], "the results of the branches")
            return traced[-1]

        return path

    return tuple(control.branch(condition, taking(then_subgraph), taking(else_subgraph)))


@op
def while_(
    *operands: Array, cond_subgraph: Callable[..., Any], body_subgraph: Callable[..., Any]
) -> tuple[Array, ...]:
    """Replaces `operands` by the results of the body for as long as the condition holds for them."""

    def tested(values: list[Array]) -> control.State:
        return [primitives.truth(_results(cond_subgraph(*values))[0]), *values]

    def step(state: control.State) -> control.State:
        following = _results(body_subgraph(*state[1:]))
        _require_alike(list(operands), following, "the operands and the results of the body")
        return tested(following)

    return tuple(control.while_loop(step, tested(_results(operands)))[1:])


@op(builtin="DENSIFY", options_table="DensifyOptions")
def densify(x: Array) -> Array:
    """Sparse constants are expanded when a file is read, which leaves nothing to do."""
    return x
