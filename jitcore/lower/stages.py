"""Turns a graph of primitives into the stage IR, one stage and one buffer per node; fusion comes next.

Values of rank zero become variables. A node that consumes a value works in that value's buffer.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from jitcore.errors import InternalError
from jitcore.ir import graph, index, scalar
from jitcore.ir.buffer import Buffer, Space, memory_order
from jitcore.ir.dtypes import INDEX
from jitcore.ir.expr import TRUE, Const, Expr, Index, Load, Var
from jitcore.ir.graph import Value
from jitcore.ir.index import Axis
from jitcore.ir.origin import Label
from jitcore.ir.stage import Reduction, StageProgram, make_stage
from jitcore.ir.statement import (
    Allocate,
    ArrayView,
    Assign,
    Block,
    Callback,
    Check,
    For,
    If,
    Order,
    ScalarArgument,
    Signature,
    Statement,
    Store,
    While,
    nest,
)
from jitcore.lower.short_axes import is_short

Home = Buffer | Expr


def lower_stages(whole: graph.Graph) -> StageProgram:
    return _Lowering().program(whole)


def _axes(shape: Sequence[Index], names: str = "ijklmn") -> list[Axis]:
    return [Axis.over(extent, names[min(number, len(names) - 1)]) for number, extent in enumerate(shape)]


def _ordered(axes: Sequence[Axis], order: Sequence[int] | None) -> list[Axis]:
    return list(axes) if order is None else [axes[number] for number in order]


def _at(axes: Iterable[Axis]) -> list[Var]:
    return [axis.var for axis in axes]


def _element(home: Home, indices: Sequence[Index], guard: Expr = TRUE) -> Expr:
    if isinstance(home, Buffer):
        return scalar.guarded(guard)(Load(home, indices if home.shape else ()))
    return scalar.select(guard, home, 0)


def _put(home: Home, indices: Sequence[Index], value: Expr) -> Statement:
    if isinstance(home, Buffer):
        return Store.at(home, indices, value)
    assert isinstance(home, Var)
    return Assign.one(home, value)


class _Lowering:
    def __init__(self) -> None:
        self.homes: dict[Value, Home] = {}
        self.block: list[Statement] = []
        self.label = ""

    def program(self, whole: graph.Graph) -> StageProgram:
        arguments = [self._argument(item) for item in whole.inputs]
        self._nodes(whole.nodes)
        results: list[Buffer] = []
        for value in whole.outputs:
            home = self.homes[value]
            allocated = [s.buffer for s in self.block if isinstance(s, Allocate)]
            if not isinstance(home, Buffer) or home not in allocated or home.space is not Space.TEMPORARY:
                home = self._copy(self._allocate(value), home)
            home.space = Space.RESULT
            results.append(home)
        written = [number for number, item in enumerate(whole.inputs) if item.value in whole.writes]
        for number in written:
            view = arguments[number]
            assert isinstance(view, ArrayView)
            self._copy(view.buffer, self.homes[whole.writes[whole.inputs[number].value]])
        signature = Signature(
            whole.name, tuple(arguments), tuple(map(ArrayView.of, results)), frozenset(written)
        )
        return StageProgram(signature, tuple(self.block))

    def _argument(self, item: graph.Input) -> ArrayView | ScalarArgument:
        value = item.value
        if item.scalar_type is not None:
            var = item.symbol if item.symbol is not None else Var(value.name, value.dtype)
            self.homes[value] = scalar.cast(var, value.dtype)
            return ScalarArgument(item.scalar_type, value.dtype, (var,))
        buffer = Buffer(value.name, value.dtype, value.shape, item.strides, Space.ARGUMENT)
        self.homes[value] = buffer
        if not value.shape:
            self._define(value, [], Load(buffer, ()))
        return ArrayView.of(buffer)

    def _allocate(self, value: Value) -> Buffer:
        buffer = Buffer.dense(value.name or "temporary", value.dtype, value.shape, order=value.order)
        self.block.append(Allocate(buffer))
        return buffer

    def _new_home(self, value: Value) -> Home:
        self.homes[value] = self._allocate(value) if value.shape else Var(value.name or "t", value.dtype)
        return self.homes[value]

    def _stage(self, axes: Sequence[Axis], body: Iterable[Statement]) -> None:
        self.block += make_stage(axes, body, label=self.label)

    def _define(self, value: Value, axes: Sequence[Axis], element: Expr) -> None:
        if not value.shape and isinstance(element, Const):
            self.homes[value] = element
        else:
            self._stage(_ordered(axes, value.order), [_put(self._new_home(value), _at(axes), element)])

    def _copy(self, target: Buffer, source: Home) -> Buffer:
        if source is not target:
            axes = _axes(target.shape)
            store = Store.at(target, _at(axes), _element(source, _at(axes)))
            self._stage(_ordered(axes, memory_order(target.strides)), [store])
        return target

    def _read(self, value: Value, indices: Sequence[Index] = ()) -> Expr:
        return _element(self.homes[value], indices)

    def _position(self, value: Value, indices: Sequence[Index]) -> Expr:
        return scalar.cast(self._read(value, indices), INDEX)

    def _consume(self, value: Value) -> Buffer:
        """A buffer that holds `value` and may be overwritten."""
        home = self.homes[value]
        if isinstance(home, Buffer) and home.space is not Space.CONSTANT:
            return home
        return self._copy(self._allocate(value), home)

    def _nodes(self, nodes: Iterable[graph.Node]) -> None:
        for node in nodes:
            self.label = Label.at(node.position)
            self._node(node)

    def _node(self, node: graph.Node) -> None:
        axes = _axes(node.outputs[0].shape if node.outputs else ())
        at = _at(axes)
        match node:
            case graph.Constant(outputs=[output]):
                buffer = Buffer.dense(output.name or "constant", output.dtype, output.shape, Space.CONSTANT)
                buffer.data, self.homes[output] = node.data, buffer
            case graph.Empty(outputs=[output]):
                self.homes[output] = self._allocate(output) if axes else scalar.constant(output.dtype, 0)
            case graph.Iota(outputs=[output]):
                self._define(
                    output,
                    axes,
                    scalar.substitution(dict(zip(node.positions, at, strict=True)))(node.element),
                )
            case graph.Map(outputs=[output]):
                operands = {
                    var: self._read(value, at) for var, value in zip(node.operands, node.inputs, strict=True)
                }
                self._define(output, axes, scalar.substitution(operands)(node.element))
            case graph.Reindex(inputs=[source], outputs=[output]):
                place = scalar.substitution(dict(zip(node.positions, at, strict=True)))
                self._define(
                    output, axes, _element(self.homes[source], [*map(place, node.indices)], place(node.valid))
                )
            case graph.Gather(inputs=[source, *indices], outputs=[output]):
                self._define(output, axes, self._read(source, [self._position(item, at) for item in indices]))
            case graph.Reduce():
                self._reduce(node)
            case graph.Scan():
                self._scan(node, axes)
            case graph.Update():
                self._update(node)
            case graph.Scatter():
                self._scatter(node)
            case graph.Symbol(inputs=[source]):
                self.block.append(Assign.one(node.var, self._position(source, ())))
            case graph.Check():
                self._check(node)
            case graph.Callback():
                self._callback(node)
            case graph.For() | graph.While():
                self._loop(node)
            case graph.If():
                self._branch(node)
            case _:
                raise InternalError(f"{type(node).__name__} cannot be lowered")

    def _reduce(self, node: graph.Reduce) -> None:
        source = node.inputs[0]
        axes = [Axis.over(n, "k" if axis in node.axes else "i") for axis, n in enumerate(source.shape)]
        reduced = [axes[number] for number in node.axes]
        kept = [axis for axis in axes if axis not in reduced]
        if is_short(index.product(axis.extent for axis in reduced)):
            return self._unrolled_reduce(node, axes, kept)
        results = tuple(Var("total", value.dtype) for value in node.outputs)
        reduction = Reduction(
            node.combiner, tuple(self._read(value, _at(axes)) for value in node.inputs), results
        )
        inner = make_stage(
            [axis for axis in _ordered(axes, source.order) if axis in reduced], (), reduction, self.label
        )
        stores = [
            _put(self._new_home(value), _at(kept), var)
            for value, var in zip(node.outputs, results, strict=True)
        ]
        self._stage(_ordered(kept, node.outputs[0].order), [*inner, *stores])

    def _unrolled_reduce(self, node: graph.Reduce, axes: list[Axis], kept: list[Axis]) -> None:
        """A few terms make a pointwise stage, which fuses more freely."""
        totals = node.combiner.identity
        ranges: list[Sequence[Index]] = [
            [axis.var] if axis in kept else range(index.typical(axis.extent)) for axis in axes
        ]
        for at in itertools.product(*ranges):
            totals = node.combiner(totals, [self._read(value, at) for value in node.inputs])
        for output, total in zip(node.outputs, totals, strict=True):
            self._define(output, kept, total)

    def _scan(self, node: graph.Scan, axes: list[Axis]) -> None:
        running = tuple(Var("running", value.dtype) for value in node.outputs)
        merged = node.combiner(running, [self._read(value, _at(axes)) for value in node.inputs])
        stores = [
            _put(self._new_home(value), _at(axes), var)
            for value, var in zip(node.outputs, running, strict=True)
        ]
        steps = For(axes[node.axis], (Assign(running, merged), *stores), order=Order.SCAN)
        others = [axis for axis in _ordered(axes, node.outputs[0].order) if axis is not axes[node.axis]]
        self._stage(others, [Assign(running, node.combiner.identity), steps])

    def _update(self, node: graph.Update) -> None:
        base, source = node.inputs
        buffer, axes = self._consume(base), _axes(source.shape)
        indices = [*map(scalar.substitution(dict(zip(node.positions, _at(axes), strict=True))), node.indices)]
        offset = index.dot(indices, buffer.strides)
        slopes = [index.linear_in(offset, axis.var) for axis in axes]
        order = memory_order([slope[0] if slope else 0 for slope in slopes])
        self._stage(_ordered(axes, order), [Store.at(buffer, indices, self._read(source, _at(axes)))])
        self._settle(node.outputs[0], buffer)

    def _settle(self, value: Value, buffer: Buffer) -> None:
        self.homes[value] = buffer
        if not value.shape:
            self._define(value, [], Load(buffer, ()))

    def _scatter(self, node: graph.Scatter) -> None:
        base, source, mask, *positions = node.inputs
        buffer, axes = self._consume(base), _axes(source.shape)
        indices, guard = [self._position(item, _at(axes)) for item in positions], self._read(mask, _at(axes))
        operands = Load(buffer, indices, guard), self._read(source, _at(axes))
        element = scalar.substitution(dict(zip(node.operands, operands, strict=True)))(node.element)
        body: Block = (Store.at(buffer, indices, element, guard),)
        self.block += make_stage(axes, body, label=self.label) if node.unique else nest(axes, body)
        self._settle(node.outputs[0], buffer)

    def _check(self, node: graph.Check) -> None:
        condition, *rest = node.inputs
        axes = _axes(condition.shape)
        details = tuple(self._position(value, _at(axes)) for value in rest[len(node.outputs) :])
        check = Check(self._read(condition, _at(axes)), node.failure, details)
        self._stage(_ordered(axes, condition.order), [check])
        # A stage of its own, so that it can be inlined. No pass moves anything ahead of a check.
        for value in node.outputs:
            axes = _axes(condition.shape)
            self._define(value, axes, self._read(rest[0], _at(axes)))

    def _callback(self, node: graph.Callback) -> None:
        homes = [self.homes[value] for value in node.inputs]
        arguments = [
            home if isinstance(home, Buffer) else self._copy(self._allocate(value), home)
            for value, home in zip(node.inputs, homes, strict=True)
        ]
        results = [self._allocate(value) for value in node.outputs]
        views = tuple(map(ArrayView.of, arguments)), tuple(map(ArrayView.of, results))
        self.block.append(Callback(node.function, node.description, *views))
        for value, buffer in zip(node.outputs, results, strict=True):
            self._settle(value, buffer)

    # Regions

    def _region(self, region: graph.Region, homes: Sequence[Home], node: graph.Control) -> Block:
        outer, self.block = self.block, []
        self.homes.update(zip(region.parameters, homes, strict=False))
        self._nodes(region.nodes)
        self._transfer(homes, region.results, node.sizes)
        inner, self.block = self.block, outer
        return tuple(inner)

    def _transfer(self, targets: Sequence[Home], values: Sequence[Value], sizes: Sequence[Var]) -> None:
        """Moves every value into its target, as if all at once."""
        scalars: dict[Var, Expr] = {}
        moves: list[tuple[Buffer, Home, dict[Var, Var]]] = []
        for target, value in zip(targets, values, strict=True):
            source = self.homes[value]
            if isinstance(target, Var):
                scalars[target] = self._read(value)
            elif isinstance(target, Buffer) and source is not target:
                extents = zip(target.shape, value.shape, strict=True)
                changes = {size: n for size, n in extents if isinstance(size, Var) and size in sizes}
                upcoming = {size: Var("next_size", INDEX, size.lower, size.upper) for size in changes}
                if changes or any(source is other for other in targets):
                    self.block += [Assign.one(upcoming[size], n) for size, n in changes.items()]
                    shape = tuple(upcoming.get(n, n) if isinstance(n, Var) else n for n in target.shape)
                    source = self._copy(self._allocate(replace(value, shape=shape)), source)
                moves.append((target, source, upcoming))
        # Scalars may be computed from the old sizes, and arrays from the old scalars.
        saved = {target: Var(target.name, target.dtype) for target in scalars if any(m[2] for m in moves)}
        self.block += [Assign.one(var, scalars[target]) for target, var in saved.items()]
        for target, source, upcoming in moves:
            if upcoming:
                self.block += [
                    Assign(tuple(upcoming), tuple(upcoming.values())),
                    Allocate(target, resize=True),
                ]
            self._copy(target, source)
        changed = {
            target: saved.get(target, value) for target, value in scalars.items() if value is not target
        }
        self.block += [Assign(tuple(changed), tuple(changed.values()))] if changed else []

    def _open_homes(self, node: graph.Control) -> list[Home]:
        """Where the outputs of `node` live, holding its carried inputs."""
        homes: list[Home] = []
        for slot, output in enumerate(node.outputs):
            start = node.carried[slot] if slot < len(node.carried) else None
            sizes = [
                (axis, n) for axis, n in enumerate(output.shape) if isinstance(n, Var) and n in node.sizes
            ]
            self.block += [Assign.one(size, start.shape[axis] if start else 0) for axis, size in sizes]
            if not output.shape:
                homes.append(var := Var(output.name or "carried", output.dtype))
                self.block.append(
                    Assign.one(var, self._read(start) if start else scalar.constant(var.dtype, 0))
                )
            elif start is None or sizes:
                homes.append(buffer := self._allocate(output))
                self._copy(buffer, self.homes[start] if start else buffer)
            else:
                homes.append(self._consume(start))
        self.homes.update(zip(node.outputs, homes, strict=True))
        return homes

    def _loop(self, node: graph.For | graph.While) -> None:
        homes = self._open_homes(node)
        body = self._region(node.body, homes, node)
        self.block.append(
            For(node.axis, body) if isinstance(node, graph.For) else While(_element(homes[0], ()), body)
        )

    def _branch(self, node: graph.If) -> None:
        homes = self._open_homes(node)
        then, otherwise = (self._region(region, homes, node) for region in node.regions)
        self.block.append(If(self._read(node.inputs[0]), then, otherwise))
