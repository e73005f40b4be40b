"""Prepares sums of products for their schedules, while each operation is still a stage of its own.

Fusion by substitution moves work towards its readers. After a product that is the wrong way: a bias or an
activation is cheapest while the sums are in registers, and padding is free if the producer writes into the
middle of a larger buffer. Both are settled here, in forms that later fusion leaves alone.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space, dense_strides
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, is_apply, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.origin import Label
from jitcore.ir.stage import Contraction, Stage, StageProgram, as_product, make_stage
from jitcore.ir.statement import (
    Allocate,
    Block,
    Callback,
    Statement,
    Store,
    all_statements,
    contains,
    map_blocks,
    relocate,
)

# Operations in an epilogue. Its code is repeated for the last columns, so a long one is slow to compile.
_MAX_COST = 150


def form_layers(program: StageProgram) -> StageProgram:
    flow = _Flow(program.body)
    if not flow.layers:
        return program
    body = _each_block(program.body, functools.partial(_pad_in_place, flow))
    flow = flow if body == program.body else _Flow(body)
    return StageProgram(program.signature, _each_block(body, functools.partial(_attach_epilogues, flow)))


def _each_block(block: Block, rule: Callable[[Block], Block]) -> Block:
    recurse = functools.partial(_each_block, rule=rule)
    return tuple(item if isinstance(item, Stage) else map_blocks(item, recurse) for item in rule(block))


def _only_store(statement: Statement) -> Store | None:
    if not isinstance(statement, Stage) or statement.reduction or len(statement.body) != 1:
        return None
    (store,) = statement.body
    return store if isinstance(store, Store) and store.guard is TRUE else None


def _fills(stage: Stage, store: Store) -> bool:
    """Whether each element of the buffer is stored by the point with the same coordinates."""
    extents: dict[Index, Index] = {**dict(stage.axes), 0: 1}
    return tuple(extents.get(item) for item in store.indices) == store.buffer.shape


class _Flow:
    """Who reads each buffer, which have a single writer, and which stages will turn out to be layers."""

    def __init__(self, body: Block) -> None:
        self.readers: dict[Buffer, set[Statement]] = collections.defaultdict(set)
        self.writers: collections.Counter[object] = collections.Counter()
        self.definitions: dict[Buffer, Store] = {}
        stages = []
        for statement in all_statements(body):
            for buffer in {*statement.sources, *(b for expr in statement.expressions for b in expr.buffers)}:
                self.readers[buffer].add(statement)
            if not isinstance(statement, Allocate) or statement.resize:
                self.writers.update(statement.targets)
            if isinstance(statement, Stage):
                stages.append(statement)
                if (store := _only_store(statement)) and _fills(statement, store):
                    self.definitions[store.buffer] = store
        self.layers = {stage: product for stage in stages if (product := self._as_layer(stage))}

    def definition(self, value: Expr) -> Expr | None:
        """What was stored in the element that `value` loads."""
        if not isinstance(value, Load) or value.guard is not TRUE or self.writers[value.buffer] != 1:
            return None
        if (store := self.definitions.get(value.buffer)) is None:
            return None
        pairs = zip(store.indices, value.indices, strict=True)
        return scalar.substitution({var: at for var, at in pairs if isinstance(var, Var)})(store.value)

    def _through_views(self, value: Expr) -> Expr:
        while isinstance(source := self.definition(value), Load) and source.guard is TRUE:
            value = source
        return value

    def _as_layer(self, stage: Stage) -> Contraction | None:
        inner = stage.body[0] if len(stage.body) == 2 else None
        if not isinstance(inner, Stage) or not inner.reduction or len(inner.reduced_values) > 1:
            return None
        terms = self.definition(self._through_views(inner.reduced_values[0]))
        if terms is None or not is_apply(terms, "multiply"):
            return None
        terms = scalar.apply("multiply", *map(self._through_views, terms.operands))
        inner = replace(inner, reduction=replace(inner.reduction, values=(terms,)))
        product = as_product(replace(stage, body=(inner, stage.body[1])))
        is_layer = product and (product.rows or (product.columns and _has_weights(product)))
        return product if is_layer and isinstance(stage.body[1], Store) else None


def _has_weights(product: Contraction) -> bool:
    """Whether a product without rows filters each channel, or multiplies a vector by a constant matrix."""
    return bool(product.batch) or all(buffer.data is not None for buffer in product.right.buffers)


# Padding


def _pad_in_place(flow: _Flow, block: Block) -> Block:
    """A zero-padded operand becomes its borders and its middle, where its source lives if it can."""
    operands = {b for product in flow.layers.values() for b in product.left.buffers | product.right.buffers}
    allocations = {item.buffer: item for item in block if isinstance(item, Allocate)}
    replaced: dict[Statement, Block] = {}
    moves: dict[Buffer, Callable[[tuple[Expr, ...]], Load]] = {}
    for stage in block:
        store = _only_store(stage)
        if not isinstance(stage, Stage) or store is None or store.buffer not in operands & allocations.keys():
            continue
        padded, margins = store.buffer, _margins(store)
        if margins is None or flow.writers[padded] != 1 or flow.definitions.get(padded) is not store:
            continue
        (source,) = store.value.buffers
        inside = functools.partial(_shifted, padded, margins)
        borders = _borders(padded, source.shape, margins, stage.label)
        if (
            source.space is padded.space is Space.TEMPORARY
            and flow.writers[source] == 1
            and source in allocations.keys() - moves.keys() - operands
            and not contains(flow.readers[source], Callback)
        ):
            moves[source] = inside
            replaced |= {allocations[source]: (allocations[padded],), allocations[padded]: (), stage: borders}
        else:
            axes = [Axis.over(extent) for extent in source.shape]
            at = tuple(axis.var for axis in axes)
            copy = make_stage(axes, [Store(padded, inside(at).indices, Load(source, at))], label=stage.label)
            replaced[stage] = copy + borders
    result = (new for statement in block for new in replaced.get(statement, (statement,)))
    return tuple(
        item if moves.keys().isdisjoint(item.reads | item.writes) else relocate((item,), moves)[0]
        for item in result
    )


def _margins(store: Store) -> list[int] | None:
    """How many zeros come before the source along each axis, if the store does nothing but pad it."""
    load = store.value
    if not isinstance(load, Load) or load.guard is TRUE or len(load.indices) != len(store.indices):
        return None
    margins = []
    for outer, inner, room, extent in zip(
        store.indices, load.indices, store.buffer.shape, load.buffer.shape, strict=True
    ):
        margin = index.plain(outer - inner)
        if not (isinstance(margin, int) and isinstance(room, int) and isinstance(extent, int)):
            return None
        if not 0 <= margin <= room - extent or not extent:
            return None
        margins.append(margin)
    # The guard is false outside the source, or the load would be out of bounds. It has to be true inside.
    middle = {
        var: Axis.over(extent).var + margin
        for var, extent, margin in zip(store.indices, load.buffer.shape, margins, strict=True)
        if isinstance(var, Var)
    }
    return margins if scalar.substitution(middle)(load.guard) is TRUE else None


def _shifted(padded: Buffer, margins: Sequence[int], indices: tuple[Expr, ...]) -> Load:
    return Load(padded, [at + margin for at, margin in zip(indices, margins, strict=True)])


def _borders(padded: Buffer, shape: Sequence[Index], margins: Sequence[int], label: str) -> Block:
    """A stage that zeroes each side of each axis. Those that have the rows of the middle come first."""
    block: Block = ()
    for number in reversed(range(len(shape))):
        end = margins[number] + shape[number]
        for start, extent in ((0, margins[number]), (end, padded.shape[number] - end)):
            axes = [Axis.over(size) for size in (*shape[:number], extent, *padded.shape[number + 1 :])]
            origin = [*margins[:number], start, *[0] * len(shape[number + 1 :])]
            at = [axis.var + first for axis, first in zip(axes, origin, strict=True)]
            block += make_stage(axes, [Store.at(padded, at, scalar.constant(padded.dtype, 0))], label=label)
    return block


# Epilogues


def _attach_epilogues(flow: _Flow, block: Block) -> Block:
    """Each layer takes over the pointwise stages after it, and the place of the last of them."""
    statements: list[Statement | None] = list(block)
    local = {item.buffer for item in block if isinstance(item, Allocate)}
    dropped: set[Buffer] = set()
    for position, stage in enumerate(block):
        if isinstance(stage, Stage) and stage in flow.layers:
            taken, store, unused = _longest_epilogue(flow, stage, statements[position + 1 :], local)
            labels = (item.label for n in taken if isinstance(item := statements[position + n], Stage))
            fused = replace(stage, body=(stage.body[0], store), label=Label.joined(stage.label, *labels))
            for offset in (0, *taken):
                statements[position + offset] = None
            statements[position + max(taken, default=0)] = fused
            dropped |= unused
    return tuple(s for s in statements if s and not (isinstance(s, Allocate) and s.buffer in dropped))


def _longest_epilogue(
    flow: _Flow, layer: Stage, later: Sequence[Statement | None], local: set[Buffer]
) -> tuple[list[int], Store, set[Buffer]]:
    """The most stages that leave one buffer to store: how far on they are, that store, and the others."""
    product, first = flow.layers[layer], layer.body[1]
    assert isinstance(first, Store)
    inputs = {*layer.reads, *product.left.buffers, *product.right.buffers}
    held, taken, absorbed = {first.buffer: first}, list[int](), set[Statement]()
    best: tuple[list[int], Store, set[Buffer]] = [], first, set()

    def is_private(buffer: Buffer) -> bool:
        return buffer in local and buffer.space is Space.TEMPORARY and flow.writers[buffer] == 1

    for offset, statement in enumerate(later, 1):
        if statement is None or (isinstance(statement, Allocate) and not statement.resize):
            continue
        if Callback in statement.kinds or not statement.writes.isdisjoint([*inputs, *held]):
            break
        if statement.reads.isdisjoint(held):
            continue
        store = _absorbed(layer, statement, held) if isinstance(statement, Stage) else None
        if store is None or store.buffer in statement.reads or scalar.cost([store.value]) > _MAX_COST:
            break
        held[store.buffer] = store
        taken.append(offset)
        absorbed.update(statement.blocks[0])
        inputs.update(statement.reads - statement.writes)
        unused = {buffer for buffer in held if is_private(buffer) and flow.readers[buffer] <= absorbed}
        if held.keys() - unused == {store.buffer}:
            best = list(taken), store, unused
    return best


def _point_number(stage: Stage) -> Index:
    return index.dot(stage.positions, dense_strides(stage.extents))


def _absorbed(layer: Stage, stage: Stage, held: dict[Buffer, Store]) -> Store | None:
    """The store of `stage` at the layer's point, if it reads nothing from the layer but that very point."""
    store, positions = _only_store(stage), list[Index](layer.positions)
    if store is None or stage.points != layer.points or stage.extents[-1] != layer.extents[-1]:
        return None
    if stage.extents != layer.extents:
        if not isinstance(stage.points, int):
            return None
        positions = [*index.unravel(_point_number(layer), stage.extents)]
    (moved,) = stage.reindexed(layer.axes, positions).body
    assert isinstance(moved, Store)
    values: dict[Expr, Expr] = {}
    for load in loads_in(moved.expressions):
        if source := held.get(load.buffer):
            offsets = {index.dot(item.indices, load.buffer.strides) for item in (load, source)}
            if len(offsets) > 1 or load.guard is not TRUE:
                return None
            values[load] = source.value
    return moved.map(scalar.Rewriter(lambda node: values.get(node, node), lambda n: bool(n.buffers)), tuple)
