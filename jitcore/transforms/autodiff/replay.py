"""Reverses loops and branches: the original records what the reversed one replays.

A loop writes to *tapes*, which have a row for each iteration. If only running it tells how many there are,
or how long a row is, it first runs once just to count, so that every tape is allocated at its exact size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jitcore.ir import graph, index, scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.dtypes import INDEX, INT64
from jitcore.ir.expr import Index, Var, variables_of
from jitcore.ir.graph import Node, Region, Shape, Value
from jitcore.ir.index import Axis
from jitcore.tracing.builder import current
from jitcore.tracing.primitives import MAX_EXTENT
from jitcore.transforms import emission
from jitcore.transforms.autodiff.markers import no_derivative
from jitcore.transforms.autodiff.residuals import plan_residuals
from jitcore.transforms.fragments import Cloner, free_values, is_effect, nodes_in, symbols_bound, tidied

_TYPICAL_REPEATS = 20
# A branch in a loop leaves room for a value up to this size even when it is not taken.
_SMALL_VALUE = 64


class Step(NamedTuple):
    """A region, and the one that turns cotangents at its end into those at its start from its values."""

    original: Region
    reversed: Region

    def plan(self, transient: frozenset[Value], repeats: int) -> tuple[list[Value], list[Node]]:
        return plan_residuals(self.original, free_values(self.reversed), transient, max(repeats, 1))

    def replay(
        self, cloner: Cloner, stored: dict[Value, Value], repeated: list[Node], cotangents: Sequence[Value]
    ) -> list[Value]:
        """Emits the reversed region, once `cloner` knows the symbols."""
        pairs = [*stored.items(), *zip(self.reversed.parameters, cotangents, strict=True)]
        given = {old: emission.resized(new, cloner.shape(old.shape)) for old, new in pairs}
        cloner.values.update(given)
        for node in repeated:
            cloner.nodes([node])
            cloner.values.update({value: given[value] for value in node.outputs if value in given})
        cloner.nodes(self.reversed.nodes)
        return [*map(cloner.value, self.reversed.results)]


def _size(name: str, typical: int) -> Var:
    var = Var(name, INDEX, 0, MAX_EXTENT)
    var.facts["typical"] = typical
    return var


def _loosened(value: Value, varies: Callable[[Index], bool]) -> tuple[Value, list[Var]]:
    """A value like `value`, with a new size for each extent that `varies`."""
    sizes = {axis: _size("size", index.typical(n)) for axis, n in enumerate(value.shape) if varies(n)}
    shape = tuple(sizes.get(axis, extent) for axis, extent in enumerate(value.shape))
    return Value(value.dtype, shape, value.order), [*sizes.values()]


def _number(size: Index) -> Value:
    return emission.tabulated((), lambda: size)


def _increased(total: Value, size: Index) -> Value:
    return emission.mapped(lambda number: number + scalar.cast(size, INT64), total)


# Branches


def reverse_branch(
    node: graph.If, steps: Sequence[Step], cotangents: list[Value], transient: frozenset[Value]
) -> tuple[list[Node], list[Value]]:
    """What a path has to keep becomes a result of the branch, which the other path leaves empty."""
    regions, count = [], len(steps[0].reversed.results)
    plans = [(*step.plan(transient, 1), symbols_bound(step.original.nodes)) for step in steps]
    for step, (stored, repeated, symbols) in zip(steps, plans, strict=True):
        with emission.recording() as nodes:
            numbers = [*map(_number, symbols)]
        step.original.nodes = step.original.nodes + nodes
        kept = {value: _yielded(node, step.original, value, bool(transient)) for value in stored + numbers}
        cloner, parameters = Cloner({}, {}), [value.like() for value in cotangents[:count]]
        with emission.recording() as nodes:
            for var, number in zip(symbols, numbers, strict=True):
                emission.bind(cloner.symbol(var), kept.pop(number))
            results = step.replay(cloner, kept, repeated, parameters + cotangents[count:])
        regions.append(Region(parameters, nodes, results))
    inputs, outputs = [node.inputs[0], *cotangents[:count]], [value.like() for value in cotangents[:count]]
    return [node], current().emit(graph.If, inputs, outputs, then=regions[0], otherwise=regions[1]).outputs


def _yielded(node: graph.If, region: Region, value: Value, is_in_loop: bool) -> Value:
    inner = symbols_bound(region.nodes)
    is_large = is_in_loop and emission.typical_size(value.shape) > _SMALL_VALUE
    output, sizes = _loosened(value, lambda extent: is_large or not variables_of([extent]).isdisjoint(inner))
    with emission.recording() as nodes:
        nothing = emission.empty(value.dtype, [0 if extent in sizes else extent for extent in output.shape])
    for path in node.regions:
        path.nodes = path.nodes if path is region else path.nodes + nodes
        path.results = [*path.results, value if path is region else nothing]
    node.outputs, node.sizes, output.producer = [*node.outputs, output], (*node.sizes, *sizes), node
    return output


# Loops


def reverse_loop(
    node: graph.For | graph.While, step: Step, cotangents: list[Value], transient: frozenset[Value]
) -> tuple[list[Node], list[Value]]:
    """The nodes that take the place of `node`, and the results of the reversed loop, which is emitted."""
    repeats = index.typical(node.axis.extent) if isinstance(node, graph.For) else _TYPICAL_REPEATS
    stored, repeated = step.plan(transient, repeats)
    with emission.recording() as forward, emission.attributed_to(node.position):
        tapes = _Tapes(node, stored, repeats)
    axis = Axis.over(tapes.loop.axis.extent, "back")
    position = axis.extent - 1 - axis.var
    blanks = [_loosened(value, lambda extent: extent in node.sizes) for value in cotangents]
    parameters, cloner = [value for value, _ in blanks], Cloner({}, {tapes.loop.axis.var: position})
    with emission.recording() as nodes:
        results = step.replay(cloner, tapes.read(cloner, position), repeated, parameters)
    fields = {"axis": axis, "body": Region(parameters, nodes, results)}
    sizes = tuple(size for _, new in blanks for size in new)
    outputs = [value.like() for value in parameters]
    return forward, current().emit(graph.For, cotangents, outputs, sizes=sizes, **fields).outputs


class _Tapes:
    """Emits `node` as a `For` that records `values` and its symbols. Unread tapes are dropped later."""

    def __init__(self, node: graph.For | graph.While, values: list[Value], repeats: int) -> None:
        body = node.body
        symbols = [*node.sizes, *symbols_bound(body.nodes)]
        changing = {*symbols, *([node.axis.var] if isinstance(node, graph.For) else [])}
        ragged = [value for value in values if not variables_of(value.shape).isdisjoint(changing)]
        shapes: list[Shape] = [value.shape for value in ragged]
        if isinstance(node, graph.While):
            *lengths, count = _counted(node, [*shapes, ()], repeats)
            fields = {name: vars(node)[name] for name in ("inputs", "outputs", "position", "sizes", "body")}
            self.loop = graph.For(axis=Axis.over(count), **fields)
        else:
            self.loop, lengths = node, _counted(node, shapes, repeats) if ragged else []
        self._lengths = dict(zip(ragged, lengths, strict=True))
        self._starts = {value: _size("start", 0) for value in ragged}
        self._tapes: dict[Value, Value] = {}
        self._values = values
        openings: list[Callable[[], None]] = []
        with emission.recording() as nodes:
            # Each value is recorded at once, before a write can consume it.
            for inner in [None, *body.nodes]:
                emission.keep(*([] if inner is None else [inner]))
                with emission.attributed_to((inner or node).position):
                    for value in [*(body.parameters if inner is None else inner.outputs)]:
                        openings += self._record(value) if value in values else []
            self._numbers = {var: _number(var) for var in [*symbols, *self._starts.values()]}
            for number in self._numbers.values():
                openings += self._record(number)
        body.nodes = nodes
        for opening in openings:
            opening()
        emission.keep(self.loop)

    def _record(self, value: Value) -> list[Callable[[], None]]:
        """Emits the write of `value`, and gives what has to be done before the loop for it."""
        loop, openings = self.loop, []

        def carried(start: Callable[[], Value], before: Value, after: Value, output: Value) -> None:
            openings.append(lambda: emission.carry(loop, start(), [(before, after)], output))

        if value in self._lengths:
            tape, used = Value(value.dtype, (self._lengths[value],), name="tape"), Value(INT64, ())
            start, strides = emission.bind(self._starts[value], used), dense_strides(value.shape)
            carried(lambda: _number(0), used, _increased(used, index.product(value.shape)), used.like())
            written = emission.updated(tape, value, lambda *at: [start + index.dot(at, strides)])
        else:
            tape = Value(value.dtype, (loop.axis.extent, *value.shape), name="tape")
            written = emission.with_slice(tape, value, loop.axis.var)
        self._tapes[value] = tape.like()
        carried(lambda: emission.empty(tape.dtype, tape.shape), tape, written, self._tapes[value])
        return openings

    def read(self, cloner: Cloner, position: Index) -> dict[Value, Value]:
        """The values of one iteration. Its symbols are bound for `cloner`."""
        for var, number in self._numbers.items():
            emission.bind(cloner.symbol(var), emission.sliced(self._tapes[number], position))

        def row(value: Value) -> Value:
            if value not in self._starts:
                return emission.sliced(self._tapes[value], position)
            start, *shape = cloner.shape([self._starts[value], *value.shape])
            strides = dense_strides(shape)
            return emission.reindexed(self._tapes[value], shape, lambda *at: [start + index.dot(at, strides)])

        return {value: row(value) for value in self._values}


def _counted(node: graph.For | graph.While, shapes: Sequence[Shape], repeats: int) -> list[Var]:
    """Emits as much of the loop as it takes to add up the sizes of `shapes` over its iterations."""
    cloner = Cloner({}, {})
    with emission.recording() as nodes:
        starts = [_number(0) for _ in shapes]
        cloner.nodes([node])
    loop, totals = nodes[-1], [start.like() for start in starts]
    assert isinstance(loop, graph.For | graph.While)
    for shape, start, total in zip(shapes, starts, totals, strict=True):
        with emission.recording() as counting:
            ends = (before := start.like()), _increased(before, index.product(cloner.shape(shape)))
        loop.body.nodes += counting
        emission.carry(loop, start, [ends], total)
    effects = [inner for inner in nodes_in(nodes) if isinstance(inner, graph.Callback) and is_effect(inner)]
    for effect in effects:
        effect.pure = True  # so that it is dropped if the count does not depend on it
    counter = tidied(Region([], nodes, totals))
    for inner in nodes_in(counter.nodes):
        if isinstance(inner, graph.Callback) and any(inner.function is item.function for item in effects):
            raise no_derivative(inner, "a loop whose length depends on random numbers that it draws")
    emission.keep(*counter.nodes)
    pairs = zip(shapes, counter.results, strict=True)
    return [emission.bind(_size("count", repeats * emission.typical_size(shape)), n) for shape, n in pairs]
