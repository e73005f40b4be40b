"""Runs operators on quantized tensors, through the same definitions that serve floats.

By default an operator gets real operands, and its results are rounded to their grids. The rules here are for
those that can stay in integers. They round as LiteRT's reference kernels do, since a difference of one level
grows from layer to layer.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.errors import ModelError
from jitcore.ir.dtypes import FLOAT32
from jitcore.ops.network import finished
from jitcore.ops.options import Activation, activated
from jitcore.ops.quantization import (
    Factor,
    Grid,
    Rounding,
    compact,
    folded,
    nearest,
    requantized,
    rescaled,
    spanned,
)
from jitcore.ops.recurrent import svdf_filter, svdf_remember
from jitcore.ops.shapes import reshape
from jitcore.serialize.subgraph import Operation, Tensor
from jitcore.tracing import primitives
from jitcore.tracing.array import Array

Operands = Sequence[Array | None]
Results = tuple[Array, ...]

_ACTIVATION = "fused_activation_function"
# These see what is stored, whatever it stands for.
_LITERAL = ("CAST", "BITCAST", "DENSIFY", "SHAPE", "RANK")
_HYBRID = (
    "CONV_2D",
    "FULLY_CONNECTED",
    "SVDF",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "BIDIRECTIONAL_SEQUENCE_LSTM",
)
# Those that multiply in integers, and the axis of their weights that becomes the result's last.
_DYNAMIC_RANGE = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": -1, "FULLY_CONNECTED": 0, "BATCH_MATMUL": -1}
# These only move, compare or choose among their elements.
_SELECTING = """
    ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE EQUAL
    EXPAND_DIMS FILL GATHER GATHER_ND GREATER GREATER_EQUAL LESS LESS_EQUAL MATRIX_SET_DIAG MAXIMUM
    MAX_POOL_2D MINIMUM MIRROR_PAD NOT_EQUAL PACK REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_NEAREST_NEIGHBOR
    REVERSE_SEQUENCE REVERSE_V2 SELECT SELECT_V2 SLICE SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE
    TILE TOPK_V2 TRANSPOSE UNIQUE UNPACK
"""


def call(operation: Operation, operands: Operands, plain: Callable[[Operands], Results]) -> Results:
    """The results, then the next values of the state. `plain` calls the operator as it stands."""
    name = operation.operator.builtin
    tensors = [tensor for tensor in (*operation.inputs, *operation.outputs) if tensor is not None]
    if name in _LITERAL or (name != "DEQUANTIZE" and not any(map(_is_quantized, tensors))):
        return plain(operands)
    step = _Step(operation, operands, plain)
    rule = _RULES.get(name or "")
    return (rule and rule(step)) or _dynamic_range(step) or _in_floats(step)


def _is_quantized(tensor: Tensor) -> bool:
    # Converters leave scales of zero on indices, where they mean nothing.
    return tensor.quantization is not None and bool(tensor.quantization.scale.any())


def _grid(tensor: Tensor | None) -> Grid | None:
    if tensor is None or tensor.quantization is None or not _is_quantized(tensor):
        return None
    scale, zero_point, axis = (
        tensor.quantization.scale,
        tensor.quantization.zero_point,
        tensor.quantization.axis,
    )
    limits = np.iinfo(tensor.dtype)
    if not np.all(np.isfinite(scale) & (scale > 0 if tensor.data is None else scale >= 0)):
        raise ModelError(f"the tensor {tensor.name!r} has a scale that is not a positive number")
    if zero_point.min() < limits.min or zero_point.max() > limits.max:
        raise ModelError(f"the tensor {tensor.name!r} has a zero point outside {tensor.dtype}")
    shape = (-1, *[1] * (len(tensor.shape) - axis - 1))
    return Grid(tensor.dtype, compact(scale.reshape(shape)), compact(zero_point.reshape(shape)))


def _is_uniform(grid: Grid) -> bool:
    """Whether it is narrow, and the same for the whole tensor."""
    return grid.dtype.itemsize <= 2 and np.ndim(grid.scale) == np.ndim(grid.zero_point) == 0


class _Step:
    """One call of an operator, with the grid of each operand and result that has one."""

    def __init__(
        self, operation: Operation, operands: Operands, plain: Callable[[Operands], Results]
    ) -> None:
        self.operation, self.operands, self.plain = operation, operands, plain
        self.name = operation.operator.builtin
        self.activation = operation.options.get(_ACTIVATION, Activation.NONE)
        self.sources = [*map(_grid, operation.inputs)]
        states = [grid for position in operation.operator.state for grid in self.sources[position:][:1]]
        self.targets = [*map(_grid, operation.outputs), *states]

    def uniform(self, *positions: int) -> list[Grid]:
        """The grids of some operands and of the only result if they are all uniform, or else nothing."""
        grids = [*(self.sources[n] if n < len(self.sources) else None for n in positions), *self.targets[:1]]
        found = [grid for grid in grids if grid and _is_uniform(grid)]
        return found if len(found) == len(positions) + 1 and len(self.operation.outputs) == 1 else []

    def offsets(self, position: int, dtype: type[np.signedinteger[Any]] = np.int32) -> Array:
        grid, operand = self.sources[position], self.operands[position]
        assert grid is not None and operand is not None
        return folded(functools.partial(grid.offsets, dtype=dtype), operand)

    def linear(self, operands: Operands) -> Any:
        """The definition without its activation. It is not recorded as a call that a file could hold."""
        options = self.operation.options
        without = {_ACTIVATION: Activation.NONE} if _ACTIVATION in options else {}
        return self.operation.operator.definition(*operands, **options | without)

    def limits(self, grid: Grid) -> tuple[int, int]:
        """The levels at which the activation clamps."""
        reals = activated(np.array([-np.inf, np.inf], np.float32), self.activation)
        low, high = grid.levels(reals)
        return int(low), int(high)

    def finished(self, total: Array, unit: Factor, grid: Grid, rounding: Rounding, reach: float) -> Results:
        return (requantized(total, unit, grid, self.limits(grid), rounding, reach),)


def _is_signed_in_disguise(step: _Step, grid: Grid) -> bool:
    """Early converters declared signed dynamic-range weights as uint8."""
    is_hybrid = step.name in _HYBRID and step.sources[0] is None
    return is_hybrid and grid.dtype == np.uint8 and _is_uniform(grid) and not grid.zero_point


def _in_floats(step: _Step) -> Results:
    def real(grid: Grid, operand: Array) -> Array:
        if _is_signed_in_disguise(step, grid):
            return folded(lambda levels: grid.reals(levels.astype(np.int8)), operand)
        return folded(grid.reals, operand)

    pairs = zip(step.sources, step.operands, strict=True)
    reals = [item if grid is None or item is None else real(grid, item) for grid, item in pairs]
    if step.name in ("QUANTIZE", "DEQUANTIZE") and len(reals) == 1 and reals[0] is not None:
        # Between real numbers, these do nothing.
        is_single = reals[0].element_type is FLOAT32 or not reals[0].element_type.is_float
        results: Results = (reals[0] if is_single else folded(lambda x: x.astype(np.float32), reals[0]),)
    else:
        results = step.plain(reals)
    grids = [*step.targets, *[None] * len(results)]
    return tuple(
        folded(grid.levels, result) if grid and result.element_type is FLOAT32 else result
        for result, grid in zip(results, grids, strict=False)
    )


def _shared_grid(step: _Step) -> Grid | None:
    """The grid, if all the tensors that hold values are on the same uniform one."""
    tensors = [item for item in (*step.operation.inputs, *step.operation.outputs) if item is not None]
    grids = [grid for grid in (*step.sources, *step.targets) if grid]
    first = grids[0]
    if not all(map(_is_uniform, grids)) or len({dataclasses.astuple(grid) for grid in grids}) > 1:
        return None
    holds_reals = any(item.dtype.kind == "f" for item in tensors)
    return None if holds_reals else first


def _selection(step: _Step) -> Results | None:
    if (grid := _shared_grid(step)) is None:
        return None
    if step.activation == Activation.NONE:
        returned = step.linear(step.operands)
        return returned if isinstance(returned, tuple) else (returned,)
    return (np.clip(step.linear(step.operands), *step.limits(grid)),)


def _interpolation(step: _Step) -> Results | None:
    """A weighted mean of levels is the level of the weighted mean, and its halves stay exact."""
    image = step.operands[0]
    if (grid := _shared_grid(step)) is None or image is None:
        return None
    mean = nearest(step.linear([primitives.converted(image, FLOAT32), *step.operands[1:]]))
    return (np.clip(mean, *step.limits(grid)).astype(np.int32).astype(grid.dtype),)


def _conversion(step: _Step) -> Results | None:
    if not (grids := step.uniform(0)):
        return None
    return step.finished(
        step.offsets(0), np.float64(grids[0].scale), grids[1], Rounding.TWICE, grids[0].reach
    )


def _sum(step: _Step) -> Results | None:
    """Both terms are first brought to one much finer scale."""
    if not (grids := step.uniform(0, 1)):
        return None
    spare_bits = 20 if max(grid.dtype.itemsize for grid in grids) == 1 else 15
    common = 2 * np.float64(max(grids[0].scale, grids[1].scale))
    reach = max(grid.reach for grid in grids[:2]) << spare_bits
    terms = [
        rescaled(
            step.offsets(n) * (1 << spare_bits), np.float64(grids[n].scale) / common, Rounding.TWICE, reach
        )
        for n in (0, 1)
    ]
    return step.finished(step.linear(terms), common / (1 << spare_bits), grids[2], Rounding.TWICE, reach + 2)


def _multiplication(step: _Step) -> Results | None:
    grids = step.uniform(0, 1)
    if not grids or any(grid.dtype.itemsize > 1 and grid.zero_point for grid in grids):
        return None  # the product might not fit in 32 bits
    unit = np.float64(grids[0].scale) * np.float64(grids[1].scale)
    product = step.linear([step.offsets(0), step.offsets(1)])
    return step.finished(product, unit, grids[2], Rounding.TWICE, grids[0].reach * grids[1].reach)


def _contraction(
    step: _Step, *, data: int, weights: int, channels: int, rounding: Rounding
) -> Results | None:
    """`channels` is the axis of the weights that becomes the result's last. A bias follows both operands."""
    position = max(data, weights) + 1
    grids = step.uniform(data) if len(step.operands) >= position else []
    if not grids or (filters := step.sources[weights]) is None or filters.dtype.itemsize > 2:
        return None
    bias = step.operands[position] if len(step.operands) > position else None
    tensor = step.operation.inputs[weights]
    assert tensor is not None
    channels -= bool(step.operation.options.get("adjoint_rhs"))
    if not _scales_leave_the_sum(tensor, channels) or (bias is not None and bias.dtype.kind != "i"):
        return None
    is_wide = max(grids[0].dtype.itemsize, filters.dtype.itemsize) > 1
    reach = _reach_of_sums(grids[0], filters, tensor.data, channels, bias)
    needs_room = is_wide and reach >= 2**31
    dtype = np.int64 if needs_room else np.int32
    operands = list(step.operands)
    operands[data], operands[weights] = step.offsets(data, dtype), step.offsets(weights, dtype)
    if bias is not None:
        operands[position] = bias if bias.dtype == dtype else folded(lambda x: x.astype(dtype), bias)
    unit = np.float64(grids[0].scale) * np.ravel(filters.scale).astype(np.float64)
    if needs_room or (is_wide and rounding is Rounding.TWICE):
        rounding = Rounding.COARSE
    return step.finished(step.linear(operands), unit, grids[1], rounding, reach)


def _scales_leave_the_sum(weights: Tensor, channels: int) -> bool:
    assert weights.quantization is not None
    is_per_channel = weights.quantization.axis - channels in (0, len(weights.shape))
    return is_per_channel or not np.ndim(compact(weights.quantization.scale))


def _dynamic_range(step: _Step) -> Results | None:
    """Real data meets int8 weights. Each row or image gets a grid of its own, and the sums are integers."""
    if step.name not in _DYNAMIC_RANGE or len(step.operands) < 2 or len(step.operation.outputs) != 1:
        return None
    (x, weights, bias), tensor = (*step.operands, None)[:3], step.operation.inputs[1]
    filters, options = step.sources[1], step.operation.options
    if x is None or weights is None or tensor is None or filters is None or np.any(filters.zero_point):
        return None
    channels = _DYNAMIC_RANGE[step.name] - bool(options.get("adjoint_rhs"))
    if (
        any(item is not None and item.element_type is not FLOAT32 for item in (x, bias))
        or step.targets[0]
        or not (filters.dtype == np.int8 or _is_signed_in_disguise(step, filters))
        or not _scales_leave_the_sum(tensor, channels)
        or min(x.ndim, weights.ndim) < 2
        or tensor.data is None
    ):
        return None
    levels = folded(lambda levels: levels.astype(np.int8).astype(np.int32), weights)
    widest = Grid(np.dtype(np.uint8), 1, np.int32(0))
    if _reach_of_sums(widest, filters, tensor.data.view(np.int8), channels, None) >= 2**31:
        return None
    if step.name == "FULLY_CONNECTED" and not options["keep_num_dims"]:
        x = reshape(x, (-1, weights.extents[1]))
    if "asymmetric_quantize_inputs" in options:
        axes, is_asymmetric = [-1 - bool(options.get("adjoint_lhs"))], options["asymmetric_quantize_inputs"]
    else:
        assert tensor.quantization is not None
        axes = [*range(1, x.ndim)]
        is_asymmetric = step.name == "DEPTHWISE_CONV_2D" or tensor.quantization.scale.size > 1
    offsets, unit = spanned(x, tuple(axes), is_asymmetric)
    unit = unit.swapaxes(-1, -2) if options.get("adjoint_lhs") else unit
    total = step.linear([offsets, levels]).astype(np.float32) * (unit * compact(np.ravel(filters.scale)))
    return (finished(total, bias, step.activation),)


def _reach_of_sums(data: Grid, filters: Grid, weights: Any, channels: int, bias: Array | None) -> float:
    """The furthest from zero that any input can take a sum of products."""
    shifts = np.zeros(1) if bias is None else primitives.constant_data(bias)
    if weights is None or shifts is None:
        return np.inf
    sizes = np.moveaxis(np.abs(filters.offsets(weights)), channels, 0)
    gain = int(sizes.sum(tuple(range(1, sizes.ndim)), np.int64).max(initial=0))
    return float(data.reach * gain + np.abs(shifts.astype(np.float64)).max(initial=0))


def _svdf(step: _Step) -> Results | None:
    """Responses saturate as they enter the state. As in LiteRT, no activation is applied."""
    grids = step.uniform(0, 1, 2, 4)
    if not grids or any(grid.zero_point for grid in grids[1:4]):
        return None
    x, features, time, memory = (np.float64(grid.scale) for grid in grids[:4])
    whole = [(np.iinfo(grid.dtype).min, np.iinfo(grid.dtype).max) for grid in grids[3:]]
    newest = requantized(
        step.offsets(0) @ step.offsets(1).T, x * features, grids[3], whole[0], Rounding.TWICE
    )
    state = svdf_remember(step.operands[4], newest)
    total = svdf_filter(
        state.astype(np.int32), step.offsets(2), step.operands[3], step.operation.options["rank"]
    )
    return requantized(total, memory * time, grids[4], whole[1], Rounding.TWICE), state


_RULES: dict[str, Callable[[_Step], Results | None]] = {
    **dict.fromkeys(_SELECTING.split(), _selection),
    **dict.fromkeys(["AVERAGE_POOL_2D", "RESIZE_BILINEAR"], _interpolation),
    **dict.fromkeys(["ADD", "SUB"], _sum),
    "MUL": _multiplication,
    "SVDF": _svdf,
    "QUANTIZE": _conversion,
    **{
        name: functools.partial(_contraction, data=data, weights=1, channels=channels, rounding=rounding)
        for name, data, channels, rounding in [
            ("CONV_2D", 0, 0, Rounding.TWICE),
            ("DEPTHWISE_CONV_2D", 0, -1, Rounding.TWICE),
            ("TRANSPOSE_CONV", 2, 0, Rounding.TWICE),
            ("FULLY_CONNECTED", 0, 0, Rounding.ONCE),
            ("BATCH_MATMUL", 0, -1, Rounding.TWICE),
        ]
    },
}
