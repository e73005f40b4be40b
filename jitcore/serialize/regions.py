"""WHILE and IF. Their subgraphs see nothing but their inputs, so what they use from outside is passed in."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitcore.ir.expr import as_expr
from jitcore.ir.index import Axis
from jitcore.serialize import schema
from jitcore.serialize.assembler import INT32, Assembler, Operand
from jitcore.serialize.elements import evaluate
from jitcore.serialize.idioms import fuse_idioms
from jitcore.serialize.subgraph import Subgraph

# Fills a subgraph, given its assembler and the values that it carries.
Body = Callable[[Assembler, Sequence[Operand]], list[Operand]]


def finished(
    assembler: Assembler,
    name: str,
    inputs: Sequence[Operand],
    results: Sequence[Operand],
    is_loop: bool = False,
) -> Subgraph:
    """Runtimes want each output computed by an operation and listed once, unless a loop just hands it on.

    LiteRT crashes on an output of a called subgraph that it has folded into a constant.
    """
    unclaimed = {tensor for operation in assembler.operations for tensor in operation.outputs}
    outputs = []
    for number, tensor in enumerate(results):
        is_ready = (tensor in unclaimed and not tensor.is_foldable) or (is_loop and tensor is inputs[number])
        outputs.append(tensor if is_ready else assembler.copied(tensor))
        unclaimed.discard(tensor)
    return fuse_idioms(Subgraph(name, [*inputs], assembler.operations, [*outputs]), assembler.effects)


def _blanks(assembler: Assembler, models: Sequence[Operand]) -> list[Operand]:
    return [assembler.blank(item.dtype, item.extents) for item in models]


def _record(
    assembler: Assembler,
    builtin: str,
    inputs: Sequence[Operand],
    models: Sequence[Operand],
    parts: dict[Assembler, Subgraph],
) -> list[Operand]:
    outputs = _blanks(assembler, models)
    assembler.record(schema.CONTROL_OPERATORS[builtin], inputs, outputs).subgraphs = tuple(parts.values())
    if any(inner.effects for inner in parts):
        assembler.effects.add(outputs[0])
    return outputs


def loop(
    assembler: Assembler, initial: Sequence[Operand], models: Sequence[Operand], test: Body, body: Body
) -> list[Operand]:
    """`models` have the types and extents of the carried values. `test` may use nothing else."""
    inner = Assembler(assembler.narrow, assembler)
    parameters = _blanks(inner, models)
    results = [inner.local(item) for item in body(inner, parameters)]
    captured, unchanged = [*inner.captures], [*inner.captures.values()]
    tester = Assembler(assembler.narrow, assembler)
    tested = _blanks(tester, [*models, *captured])
    parts = {
        tester: finished(tester, "condition", tested, test(tester, tested)),
        inner: finished(inner, "body", parameters + unchanged, results + unchanged, is_loop=True),
    }
    return _record(assembler, "WHILE", [*initial, *captured], [*models, *captured], parts)[: len(models)]


def repeat(
    assembler: Assembler,
    axis: Axis,
    initial: Sequence[Operand],
    body: Body,
    models: Sequence[Operand] | None = None,
) -> list[Operand]:
    """The carried values after `body` has run for each position of `axis`."""
    limit = evaluate(assembler, as_expr(axis.extent), {})
    counters = [assembler.constant(0, limit.dtype), *([limit] if limit.data is None else [])]

    def test(inner: Assembler, carried: Sequence[Operand]) -> list[Operand]:
        return [
            inner.elementwise("LESS", carried[0], carried[1] if limit.data is None else limit, dtype=bool)
        ]

    def step(inner: Assembler, carried: Sequence[Operand]) -> list[Operand]:
        inner.symbols[axis.var] = carried[0]
        following = inner.elementwise("ADD", carried[0], inner.constant(1, limit.dtype))
        return [following, *carried[1 : len(counters)], *body(inner, carried[len(counters) :])]

    everything = loop(assembler, [*counters, *initial], [*counters, *(models or initial)], test, step)
    return everything[len(counters) :]


def choose(
    assembler: Assembler,
    condition: Operand,
    paths: Sequence[Callable[[Assembler], list[Operand]]],
    models: Sequence[Operand],
) -> list[Operand]:
    """The results of the first of two `paths` if `condition` holds, or else of the second."""
    # A branch that only makes checks still needs a result.
    spare = [] if models else [assembler.constant(0, INT32)]
    sides = [Assembler(assembler.narrow, assembler) for _ in paths]
    results = [[*map(inner.local, path(inner)), *spare] for inner, path in zip(sides, paths, strict=True)]
    captured = [*{**sides[0].captures, **sides[1].captures}]
    parts = {
        inner: finished(inner, name, [*map(inner.local, captured)], own)
        for inner, name, own in zip(sides, ("then", "else"), results, strict=True)
    }
    return _record(assembler, "IF", [condition, *captured], [*models, *spare], parts)[: len(models)]
