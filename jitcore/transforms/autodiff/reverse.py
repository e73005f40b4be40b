"""Reverse mode: one sweep from the last node to the first, which emits the cotangents of active values."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from jitcore.ir import graph, index, scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.dtypes import BOOL, INT64
from jitcore.ir.expr import TRUE, Expr, Var
from jitcore.ir.graph import Node, Region, Value
from jitcore.ops.folds import running_fold
from jitcore.tracing.array import Array
from jitcore.tracing.view import View
from jitcore.transforms import emission
from jitcore.transforms.autodiff import scalars, transposition
from jitcore.transforms.autodiff.activity import Activity
from jitcore.transforms.autodiff.elementary import adds
from jitcore.transforms.autodiff.markers import cotangents_by_rule, marker_of, operands_of
from jitcore.transforms.autodiff.replay import Step, reverse_branch, reverse_loop
from jitcore.transforms.autodiff.transposition import Piece
from jitcore.transforms.emission import mapped
from jitcore.transforms.fragments import Cloner, free_values, tidied, uses

# More small views than this are added into zeros, rather than each tested for at every element.
_FEW_PIECES = 4


def pull_back(region: Region, sources: Sequence[Value], seeds: Sequence[tuple[Value, Value]]) -> list[Value]:
    """Emits the cotangents of `sources`, given results of `region` with their cotangents.

    The new nodes read values of `region`, which is edited to keep what its loops and branches computed.
    """
    sweep = _Sweep(Activity(region, sources, [result for result, _ in seeds]), frozenset())
    for result, cotangent in seeds:
        sweep.add(result, cotangent)
    sweep.run(region)
    return [*map(sweep.final, sources)]


class _Sweep:
    """`transient` has the values that an enclosing loop would have to store, if they were read."""

    def __init__(self, activity: Activity, transient: frozenset[Value]) -> None:
        self.activity, self.transient = activity, transient
        # Terms wait until they are all known, since the cheapest way to add one depends on the others.
        self.terms: dict[Value, list[Value | Piece | graph.Gather]] = collections.defaultdict(list)
        self._gathered: dict[graph.Gather, Value] = {}
        self._first_readers: dict[Value, Node] = {}

    def add(self, value: Value, term: Value | Piece | graph.Gather | None) -> None:
        if value in self.activity and term is not None:
            self.terms[value].append(term)

    def total(self, value: Value) -> Value:
        """The cotangent of `value`, which starts from nothing again afterwards."""
        terms = self.terms.pop(value, [])
        whole = [term for term in terms if isinstance(term, Value)]
        pieces = [transposition.collapsed(term) for term in terms if isinstance(term, Piece)]
        small = [transposition.is_small(piece.view, value.shape) for piece in pieces]
        # A sum that a loop carries is added to where it lies, which takes no test at its edges.
        if len(pieces) == len(whole) == 1 and whole[0].producer is None:
            small[0] |= transposition.is_one_to_one(pieces[0], value.shape)
        in_place, left = bool(whole) or sum(small) > _FEW_PIECES, []
        for piece, is_small in zip(pieces, small, strict=True):
            spread = None if in_place and is_small else transposition.spread_over(piece, value.shape)
            left += [piece] if spread is None else []
            whole += [] if spread is None else [spread]
        total = emission.added(whole) if whole else emission.filled(value.dtype, value.shape)
        total = functools.reduce(transposition.added_to, left, total)
        for node in (term for term in terms if isinstance(term, graph.Gather)):
            cotangent = self._gathered.pop(node)
            mask = emission.filled(BOOL, cotangent.shape, True)
            total = emission.scattered(total, cotangent, mask, node.inputs[1:], adds=True)
        return total

    def final(self, value: Value) -> Value:
        """`total` for a value that no node of the region makes. Its work counts for the reader's line."""
        reader = self._first_readers.get(value)
        with emission.attributed_to(reader.position) if reader else contextlib.nullcontext():
            return self.total(value)

    def run(self, region: Region) -> None:
        nodes: list[Node] = []
        for node in reversed(region.nodes):
            replacement = [node]
            if any(value in self.terms for value in node.outputs):
                self._first_readers |= dict.fromkeys(uses(node), node)
                with emission.attributed_to(node.position):
                    if isinstance(node, graph.Control):
                        replacement = self._control(node)
                    else:
                        self._node(node)
            nodes += reversed(replacement)
        region.nodes = nodes[::-1]

    def _node(self, node: Node) -> None:
        if marker_of(node):
            cotangents = cotangents_by_rule(node, [*map(self.total, node.outputs)], self.activity.values)
            for operand, term in zip(operands_of(node), cotangents, strict=True):
                self.add(operand, term)
            return
        if isinstance(node, graph.Reindex):
            return self._reindex(node)
        for slot, output in enumerate(node.outputs):
            if output in self.terms:
                self._linear(node, slot, self.total(output))

    def _linear(self, node: Node, slot: int, cotangent: Value) -> None:
        source = node.inputs[slot]
        match node:
            case graph.Map():
                self._map(node, cotangent)
            case graph.Check():
                self.add(node.inputs[1], cotangent)
            case graph.Gather():
                self._gathered[node] = cotangent
                self.add(source, node)
            case graph.Reduce(axes=axes):
                kept = [axis for axis in range(len(source.shape)) if axis not in axes]
                self.add(
                    source, emission.reindexed(cotangent, source.shape, lambda *at: [at[k] for k in kept])
                )
            case graph.Scan(axis=axis):
                self.add(source, _flipped(_running_sum(node, _flipped(cotangent, axis)), axis))
            case graph.Update(inputs=[base, written]):
                view = View(written.shape, node.positions, node.indices)
                self.add(written, emission.reindexed(cotangent, view.shape, lambda *at: view.at(at)))
                self.add(base, transposition.without(cotangent, view) if base in self.activity else None)
            case graph.Scatter():
                self._scatter(node, cotangent)

    def _reindex(self, node: graph.Reindex) -> None:
        (source,), (output,) = node.inputs, node.outputs
        view, terms = View(output.shape, node.positions, node.indices), self.terms[output]
        is_transpose = node.valid is TRUE and all(item in node.positions for item in node.indices)
        if is_transpose and len(terms) == 1 and isinstance(piece := terms[0], Piece):
            # One map is better than two: a product with `w.T` is then summed straight into the layout of `w`.
            joined = View(piece.view.shape, piece.view.positions, view.at(piece.view.indices))
            self.add(source, Piece(piece.cotangent, joined, piece.valid))
        else:
            self.add(source, Piece(self.total(output), view, node.valid))

    def _map(self, node: graph.Map, cotangent: Value) -> None:
        inputs = [*map(_repeated_anew, node.inputs)]
        for slot, source in enumerate(node.inputs):
            if source not in self.activity:
                continue
            if self.activity.is_contracted(node):
                term = mapped(lambda change, other: change * other, cotangent, inputs[1 - slot])
            else:
                term = mapped(functools.partial(_share, node, slot), cotangent, node.outputs[0], *inputs)
            self.add(source, term if source.shape else emission.summed(term, range(len(term.shape))))

    def _scatter(self, node: graph.Scatter, cotangent: Value) -> None:
        base, source, mask, *indices = node.inputs
        counts = mask
        if source in self.activity and not (adds(node) or node.unique):
            # Of the positions that write one element, only the last counts.
            turns = emission.tabulated(mask.shape, lambda *at: index.dot(at, dense_strides(mask.shape)))
            last = emission.scattered(emission.empty(INT64, base.shape), turns, mask, indices, adds=False)
            winners = emission.gathered(last, indices, mask)
            counts = mapped(
                lambda keep, turn, winner: keep & scalar.equal(turn, winner), mask, turns, winners
            )
        self.add(source, emission.gathered(cotangent, indices, counts))
        if not adds(node):
            zeros = emission.filled(base.dtype, mask.shape)
            cotangent = emission.scattered(cotangent, zeros, mask, indices, adds=False, unique=node.unique)
        self.add(base, cotangent)

    def _control(self, node: graph.Control) -> list[Node]:
        """The reversed regions carry the cotangents of what `node` carries or reads from outside."""
        slots = self.activity.slots(node)
        outer = [value for value in free_values(*node.regions) if value in self.activity]
        steps = [self._step(node, region, slots, outer) for region in node.regions]
        carried = [node.carried[slot] for slot in slots if slot < len(node.carried)]
        cotangents = [*map(self.total, outer), *(self.total(node.outputs[slot]) for slot in slots)]
        if isinstance(node, graph.If):
            nodes, results = reverse_branch(node, steps, cotangents, self.transient)
        else:
            assert isinstance(node, graph.For | graph.While)
            nodes, results = reverse_loop(node, steps[0], cotangents, self.transient)
        for value, result in zip(outer + carried, results, strict=True):
            self.add(value, emission.resized(result, value.shape))
        return nodes

    def _step(self, node: graph.Control, region: Region, slots: list[int], outer: list[Value]) -> Step:
        own = {*region.parameters, *(value for inner in region.nodes for value in inner.outputs)}
        is_repeated = bool(self.transient) or not isinstance(node, graph.If)
        sweep = _Sweep(self.activity, self.transient | own if is_repeated else frozenset())
        ends = outer + [region.results[slot] for slot in slots]
        seeds = [value.like() for value in ends]
        for value, seed in zip(ends, seeds, strict=True):
            sweep.add(value, seed)
        with emission.recording() as nodes:
            sweep.run(region)
            starts = outer + [region.parameters[slot] for slot in slots if slot < len(node.carried)]
            results = [*map(sweep.final, starts)]
        return Step(region, tidied(Region(seeds, nodes, results)))


def _share(node: graph.Map, slot: int, cotangent: Expr, result: Expr, *operands: Expr) -> Expr:
    # The operand itself stays a variable until the end, as it may also be passed for another one.
    others: dict[Var, Expr] = dict(zip(node.operands, operands, strict=True))
    var, own = node.operands[slot], others.pop(node.operands[slot])
    share = scalars.cotangent_of(var, scalar.substitution(others)(node.element), result, cotangent)
    return scalar.substitution({var: own})(share)


def _repeated_anew(value: Value) -> Value:
    """Keeps the small original of a broadcast alive instead of the broadcast, which may then stay a view."""
    if value.producer is None or not emission.is_expanded(value):
        return value
    cloner = Cloner({}, {})
    cloner.nodes([value.producer])
    return cloner.value(value)


def _flipped(value: Value, axis: int) -> Value:
    last = value.shape[axis] - 1
    return emission.reindexed(value, value.shape, lambda *at: (*at[:axis], last - at[axis], *at[axis + 1 :]))


def _running_sum(node: graph.Scan, terms: Value) -> Value:
    return running_fold(np.add, Array.holding(terms), node.axis).read()
