"""Recognises products, and picks the arithmetic and the tiles for one by estimating the cycles of each."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from jitcore.ir import index, scalar
from jitcore.ir.device import WARP_SIZE
from jitcore.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, UINT16
from jitcore.ir.expr import Const, Expr, Index, Load, Var, is_apply, loads_in, walk
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction, Stage, as_contraction
from jitcore.ir.statement import Assign, all_expressions, all_statements
from jitcore.schedule.gpu.vectors import VECTOR_BYTES
from jitcore.target import GpuTarget

# Up to this many results and terms, a matrix is multiplied fastest by an item for each result.
_TINY_RESULTS, _TINY_DEPTH = 256, 32
# Below this many terms in all, tensor cores save less time than their longer kernels take to start.
_TENSOR_TERMS = 1 << 25
# With fewer rows or columns, memory sets the pace, and splitting the operands only adds to it.
_TENSOR_SIDE = 24
# In cycles: a load from device memory, and one more launch.
_LATENCY, _LAUNCH = 700, 5000
_REGISTERS, _BYTES_PER_CYCLE = 1 << 16, 16  # of one compute unit
# A depth beyond twice this is summed in runs of this length, to be as accurate as a blocked BLAS.
RUN_DEPTH = 512


@dataclass(frozen=True)
class Product:
    """A contraction that sums `term`, a function of `operands`, which stand for its left and right."""

    parts: Contraction
    operands: tuple[Var, Var]
    term: Expr

    @property
    def sizes(self) -> tuple[Index, ...]:
        """Of the batch, the rows, the columns and the depth."""
        parts = self.parts
        return tuple(map(size_of, (parts.batch, parts.rows, parts.columns, parts.depth)))

    @property
    def multiplies(self) -> bool:
        return is_apply(self.term, "multiply") and {*self.term.operands} == {*self.operands}

    @property
    def needs_runs(self) -> bool:
        return self.term.dtype.is_float and index.interval(self.sizes[-1])[1] > 2 * RUN_DEPTH


def size_of(axes: Sequence[Axis]) -> Index:
    return index.product(axis.extent for axis in axes)


def as_tiled_product(stage: Stage) -> Product | None:
    """The product that `stage` is, if it is large enough for tiles."""
    inner = stage.body[0] if stage.body else None
    if not isinstance(inner, Stage) or not inner.reduction or len(inner.reduced_values) != 1:
        return None
    (term,) = inner.reduced_values
    whole = term.variables.intersection(stage.positions)
    mixed = walk([term], lambda node: whole <= node.variables and not isinstance(node, Load))
    sides = [
        item for node in mixed for item in node.operands if item not in mixed and type(item) is not Const
    ]
    if len(sides := [*dict.fromkeys(sides)]) != 2 or any(side.dtype is not term.dtype for side in sides):
        return None
    if term.dtype.kind not in "iuf":
        return None
    plain = replace(inner, reduction=replace(inner.reduction, values=(sides[0] * sides[1],)))
    parts = as_contraction(replace(stage, body=(plain, *stage.body[1:])))
    if parts is None:
        return None
    operands = Var("left", term.dtype), Var("right", term.dtype)
    names = {parts.left: operands[0], parts.right: operands[1]}
    term = scalar.Rewriter(lambda node: names.get(node, node), lambda node: node in mixed or node in names)(
        term
    )
    # Tiles are padded with zeros, which must add nothing.
    padding = scalar.substitution(dict.fromkeys(operands, scalar.constant(term.dtype, 0)))(term)
    if not isinstance(padding, Const) or padding.value != 0:
        return None
    product = Product(parts, operands, term)
    _, rows, columns, depth = map(index.typical, product.sizes)
    is_tiny = rows * columns <= _TINY_RESULTS and depth <= _TINY_DEPTH
    return None if is_tiny or min(rows, depth) < 4 else product


def half_bits(value: Expr) -> Expr | None:
    """The load that `value` widens from float16, if that is all it does."""
    loads = (load for load in loads_in([value]) if load.dtype is UINT16)
    return next(
        (load for load in loads if scalar.cast(scalar.assemble(FLOAT16, [load]), FLOAT32) is value), None
    )


def rounds_to_half(parts: Contraction) -> bool:
    """Whether the epilogue only ever sees the sum as a float16."""
    copies = [item for item in all_statements(parts.epilogue) if isinstance(item, Assign)]
    copies = [item for item in copies if item.values == (parts.total,)]
    names = {parts.total, *(item.variables[0] for item in copies)}
    rounded = {scalar.parts(scalar.cast(name, FLOAT16))[0] for name in names}
    uses = all_expressions(item for item in parts.epilogue if item not in copies)
    return names.isdisjoint(walk(uses, lambda node: node not in rounded))


class Method(enum.Enum):
    """How terms are summed. Each value has the terms that a compute unit gets through in a cycle, the cycles
    that it takes to bring one element into local memory, and the deepest tile."""

    SCALAR = 128, 0.06, 32
    HALF = 1300, 0.02, 32  # on tensor cores, like the rest
    SPLIT = 170, 0.07, 16  # float32 as three bfloat16 parts
    DOUBLE = 120, 0.1, 16


@dataclass(frozen=True)
class Tiling:
    """Pairs are along the rows and the columns."""

    method: Method
    warps: tuple[int, int]
    block: tuple[int, int]  # the sums of one item
    depth: int
    pieces: int = 1  # that the depth is cut into, for groups of their own

    @property
    def lanes(self) -> tuple[int, int]:
        return (4, 8) if self.method is Method.SCALAR else (8, 4)

    @property
    def tile(self) -> tuple[int, ...]:
        return tuple(map(math.prod, zip(self.warps, self.lanes, self.block, strict=True)))

    @property
    def items(self) -> int:
        return math.prod(self.warps) * WARP_SIZE


def _tensor_method(product: Product, target: GpuTarget) -> Method | None:
    parts, sizes = product.parts, [*map(index.typical, product.sizes)]
    if not target.tensor_cores or not product.multiplies or math.prod(sizes) < _TENSOR_TERMS:
        return None
    if min(sizes[1:3]) < _TENSOR_SIDE:
        return None
    if half_bits(parts.left) is not None and half_bits(parts.right) is not None:
        return Method.HALF
    return {FLOAT32: Method.SPLIT, FLOAT64: Method.DOUBLE}.get(product.term.dtype)


def _candidates(product: Product, target: GpuTarget) -> Iterator[Tiling]:
    size, depth = product.term.dtype.size, max(index.typical(product.sizes[-1]), 1)
    pairs = [(down, across) for down in (1, 2, 4, 8) for across in (1, 2, 4, 8)]
    for warps, block in itertools.product([pair for pair in pairs if math.prod(pair) <= 8], pairs):
        tiling = Tiling(Method.SCALAR, warps, block, Method.SCALAR.value[2])
        edge, held = sum(tiling.tile), math.prod(block) * size * (1 + product.needs_runs)
        # The epilogue needs a row of warps' results in local memory, beside two pages of operands.
        spare = target.local_bytes - tiling.tile[0] // warps[0] * (tiling.tile[1] + 8) * size
        while tiling.depth > 4 and (
            tiling.depth >= 2 * depth
            or edge * tiling.depth * size > 96 * tiling.items
            or 2 * (edge * size + 2 * VECTOR_BYTES) * tiling.depth > spare
        ):
            tiling = replace(tiling, depth=tiling.depth // 2)
        fits = 2 * (edge * size + 2 * VECTOR_BYTES) * tiling.depth <= spare and held <= 512
        if fits and max(tiling.tile) <= tiling.items <= target.max_group_size:
            yield tiling
    if method := _tensor_method(product, target):
        blocks = [
            (4, 4),
            (4, 8),
            (8, 8),
            *[(8, 16)] * (method is Method.HALF and rounds_to_half(product.parts)),
        ]
        for warps, block in itertools.product([(2, 2), (4, 1), (2, 4), (4, 2)], blocks):
            is_deep = block == (8, 16) and depth >= 8 * method.value[2]
            tiling = Tiling(method, warps, block, method.value[2] * (1 + is_deep))
            if max(tiling.tile) <= tiling.items:
                yield tiling


def _cycles(product: Product, tiling: Tiling, target: GpuTarget) -> float:
    batch, rows, columns, depth = (max(index.typical(size), 1) for size in product.sizes)
    (height, width), (rate, staging, _), size = tiling.tile, tiling.method.value, product.term.dtype.size
    warps, sums = math.prod(tiling.warps), math.prod(tiling.block)
    groups = batch * -(-rows // height) * -(-columns // width) * tiling.pieces
    steps, turns = -(-depth // (tiling.depth * tiling.pieces)), -(-groups // target.compute_units)
    if tiling.method is Method.SCALAR:
        arithmetic = height * width * scalar.cost([product.term]) * (size / 4) / rate
        reading = warps * sum(-(-count * size // VECTOR_BYTES) for count in tiling.block) * 1.5
    else:
        arithmetic = height * width / rate
        reading = warps * (height / tiling.warps[0] + width / tiling.warps[1]) * staging / 4
    busy = tiling.depth * (max(arithmetic, reading) + reading / 4 + (height + width) * staging)
    registers = min(sums * size // 4 * (1 + product.needs_runs) + 100, 255)
    resident = max(_REGISTERS // (registers * tiling.items), 1)
    throughput = turns * (steps * busy + height * width / 12)
    latency = -(-turns // resident) * (2 * _LATENCY + steps * max(_LATENCY, busy * max(4 / warps, 1)))
    partials = 2 * tiling.pieces * batch * rows * columns * size / (_BYTES_PER_CYCLE * target.compute_units)
    return (
        max(throughput, latency) + min(throughput, latency) / 8 + (tiling.pieces > 1) * (_LAUNCH + partials)
    )


def choose_tiling(product: Product, target: GpuTarget) -> Tiling | None:
    """None if the device's work-groups are too small for any."""
    *results, depth = (max(index.typical(size), 1) for size in product.sizes)

    def cut(tiling: Tiling) -> Iterator[Tiling]:
        tiles = max(math.prod(results) // math.prod(tiling.tile), 1)
        most = min(4 * target.compute_units // tiles, depth // (2 * tiling.depth))
        return (replace(tiling, pieces=1 << bits) for bits in range(max(most, 1).bit_length()))

    options = (option for tiling in _candidates(product, target) for option in cut(tiling))
    return min(options, key=lambda tiling: _cycles(product, tiling, target), default=None)
