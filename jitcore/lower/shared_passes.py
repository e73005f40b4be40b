"""Stages that each go through the same large array do so together, a block of rows at a time.

A stage over the rows works on the block as it is. A reduction across the rows leaves a partial result per
block, and finishes afterwards. That covers `a.T @ (a @ x)`, and a variance, whose squares are taken about
the mean of each block and corrected once the true centre is known.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import Expr, Index, Load, Var, is_apply
from jitcore.ir.index import Axis
from jitcore.ir.origin import Label
from jitcore.ir.stage import Reduction, Stage, StageProgram, as_contraction, leading_reduction, make_stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    Statement,
    Store,
    all_statements,
    contains,
    map_blocks,
    reads_of,
    writes_of,
)
from jitcore.lower import dependence
from jitcore.lower.rows import row_dimension
from jitcore.target import CpuTarget

# With fewer rows in a block, its partial results are a pass over memory of their own.
_FEWEST_ROWS = 16
# Blocks grow once a row of partial results for each would take more than this.
_PARTIAL_BYTES = 16 << 20


def share_passes(program: StageProgram, target: CpuTarget) -> StageProgram:
    def visit(block: Block) -> Block:
        result: list[Statement] = []
        position = 0
        while position < len(block):
            statement = block[position]
            groups = (_Group(buffer, target).take(block, position) for buffer in _large(statement, target))
            found = next(filter(None, groups), None)
            result += (
                found[0]
                if found
                else [statement if isinstance(statement, Stage) else map_blocks(statement, visit)]
            )
            position = found[1] if found else position + 1
        return tuple(result)

    return StageProgram(program.signature, visit(program.body))


def _large(statement: Statement, target: CpuTarget) -> list[Buffer]:
    used = dependence.accesses([statement]) if isinstance(statement, Stage) else ()
    buffers = dict.fromkeys(access.buffer for access in used)
    # Below this, each thread's share is still in its own cache when the next stage comes to it.
    return [
        b for b in buffers if index.typical(b.size) * b.dtype.size > 2 * target.threads * target.cache_bytes
    ]


@dataclass
class _Group:
    array: Buffer
    target: CpuTarget
    before: list[Statement] = field(default_factory=list)
    inside: list[Statement] = field(default_factory=list)
    after: list[Statement] = field(default_factory=list)
    # For each plain sum so far: its term over numbered positions, and the partial results.
    sums: dict[tuple[Expr, tuple[Index, ...]], Buffer] = field(default_factory=dict)
    positions: list[Var] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.dimension = row_dimension(self.array, 0)
        self.rows = self.array.shape[self.dimension]
        row_bytes = index.typical(self.array.size) * self.array.dtype.size // index.typical(self.rows)
        most_blocks = max(_PARTIAL_BYTES // row_bytes, 4 * self.target.threads)
        self.height = max(
            self.target.cache_bytes // 4 // row_bytes, _FEWEST_ROWS, index.typical(self.rows) // most_blocks
        )
        self.block = Axis.over(index.ceil_divide(self.rows, self.height), "block")

    def take(self, block: Block, start: int) -> tuple[Block, int] | None:
        """What replaces the statements from `start` on, and where they end."""
        if index.typical(self.block.extent) < 4 * self.target.threads:
            return None
        members, reduces, found = list[str](), False, None
        for position, statement in enumerate(itertools.islice(block, start, None), start):
            if isinstance(statement, Allocate) and not any(
                dependence.conflict(s, statement) for s in self.after
            ):
                self.before.append(statement)
            elif isinstance(statement, Assign) and members:
                self.after.append(statement)
            elif (
                not isinstance(statement, Stage)
                or contains([statement], Check)
                or self.array not in statement.reads
                or any(map(as_contraction, all_statements([statement])))
            ):
                break
            elif (crosses := self._add_reduction(statement)) or self._add_rows(statement):
                members.append(statement.label)
                reduces |= crosses
                if reduces and len(members) > 1:
                    shared = Stage(
                        (self.block,), tuple(self.inside), label=Label.joined(*members), coarse=True
                    )
                    found = (*self.before, shared, *self.after), position + 1
            else:
                break
        return found

    def _in_block(self, stage: Stage) -> Stage | None:
        """`stage` on the rows of one block, if its first axis runs over the rows of the array."""
        used = {a.indices[self.dimension] for a in dependence.accesses([stage]) if a.buffer is self.array}
        if used != {stage.positions[0]} or stage.extents[0] != self.rows:
            return None
        first = self.block.var * self.height
        part = Axis.over(index.minimum(self.height, self.rows - first), stage.positions[0].name)
        return stage.reindexed([part, *stage.axes[1:]], [first + part.var, *stage.positions[1:]])

    def _fits(self, part: Block) -> bool:
        """Whether `part` may run block by block beside the others, and ahead of all that was put off."""
        # A stage and what finishes it have their outer positions in common, which orders nothing.
        own = {var for item in all_statements(part) if isinstance(item, Stage) for var in item.positions}
        touched, written = (reads_of(part) | writes_of(part)) - own, writes_of(part) - own
        if not writes_of(self.after).isdisjoint(touched) or not reads_of(self.after).isdisjoint(written):
            return False
        pairs = itertools.product({*dependence.accesses(self.inside)}, {*dependence.accesses(part)})
        return dependence.independent(
            [self.block.var], pairs, writes_of([*self.inside, *part]) | {self.block.var}
        )

    def _add_rows(self, stage: Stage) -> bool:
        part = None if stage.reduction else self._in_block(stage)
        if part is None or not self._fits((part,)):
            return False
        self.inside.append(part)
        self.sums = {key: sums for key, sums in self.sums.items() if key[0].buffers.isdisjoint(part.writes)}
        return True

    def _add_reduction(self, stage: Stage) -> bool:
        outer, inner = ((), stage) if stage.reduction else (stage.axes, leading_reduction(stage))
        part = inner and self._in_block(inner)
        if inner is None or part is None or inner.reduction is None or part.reduction is None:
            return False
        if not outer and any(isinstance(place, Buffer) for place in inner.writes):
            return False
        at = [axis.var for axis in outer]
        again = Axis.over(self.block.extent, "k")

        def partial(like: Expr) -> Buffer:
            return Buffer.dense("partials", like.dtype, [self.block.extent, *(n for _, n in outer)])

        reduction, square = inner.reduction, None if inner.body else centred_square(inner)
        sums = square and self.sums.get(self._key(square[0], outer, inner))
        if square and sums:
            term = centred_square(part)
            assert term is not None
            count = index.minimum(self.height, self.rows - again.var * self.height) * index.product(
                inner.extents[1:]
            )
            mean = Load(sums, [self.block.var, *at]) / scalar.cast(part.points, sums.dtype)
            centre = Var("centre", mean.dtype)
            gap, results = term[0] - centre, (Var("rest", mean.dtype), Var("squares", mean.dtype))
            both = Reduction(reduction.combiner.beside(reduction.combiner), (gap, gap * gap), results)
            partials = [partial(mean), partial(mean)]
            centring = Assign.one(centre, scalar.select(scalar.is_finite(mean), mean, 0))
            body: Block = (centring, replace(part, reduction=both))
            total, rest, squares = (Load(buffer, [again.var, *at]) for buffer in (sums, *partials))
            size = scalar.cast(count, mean.dtype)
            shift, far = total / size - square[1], total - square[1]
            exact = squares + shift * (rest + rest + size * shift)
            # Infinities of both signs sum to NaN, but their squares do not.
            unbounded = scalar.select(scalar.is_finite(square[1]), squares, far * far)
            values: tuple[Expr, ...] = (scalar.select(scalar.is_finite(total), exact, unbounded),)
        else:
            results = tuple(Var(var.name, var.dtype) for var in reduction.results)  # type: ignore[assignment]
            partials = [*map(partial, results)]
            body = (replace(part, reduction=replace(part.reduction, results=results)),)
            values = tuple(Load(buffer, [again.var, *at]) for buffer in partials)
        stores = (Store.at(b, [self.block.var, *at], var) for b, var in zip(partials, results, strict=True))
        work = make_stage(outer, (*body, *stores), label=stage.label)
        if not self._fits(work):
            return False
        for number, (value, buffer) in enumerate(zip(reduction.values, partials, strict=False)):
            if not (square and sums) and not inner.body and reduction.combiner.is_sum(number):
                self.sums[self._key(value, outer, inner)] = buffer
        finish = make_stage([again], (), replace(reduction, values=values), stage.label)
        self.before += map(Allocate, partials)
        self.inside += work
        self.after += [replace(stage, body=(*finish, *stage.body[1:]))] if outer else finish
        return True

    def _key(self, term: Expr, outer: tuple[Axis, ...], inner: Stage) -> tuple[Expr, tuple[Index, ...]]:
        axes = (*outer, *inner.axes)
        self.positions += [Var("position") for _ in axes[len(self.positions) :]]
        numbered = scalar.substitution(dict(zip((var for var, _ in axes), self.positions, strict=False)))
        return numbered(term), (len(outer), *(extent for _, extent in axes))


def centred_square(stage: Stage) -> tuple[Expr, Expr] | None:
    """`(x, centre)` if the stage sums `(x - centre) ** 2`, and only `x` moves."""
    assert stage.reduction is not None
    square, *others = stage.reduction.values
    if others or not square.dtype.is_float or not stage.reduction.combiner.is_sum(0):
        return None
    if not is_apply(square, "multiply") or square.operands[0] is not square.operands[1]:
        return None
    gap = square.operands[0]
    is_centred = is_apply(gap, "subtract") and gap.operands[1].variables.isdisjoint(stage.positions)
    return (gap.operands[0], gap.operands[1]) if is_centred else None
