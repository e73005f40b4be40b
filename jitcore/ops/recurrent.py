"""Circle's recurrent layers. Each multiplies all its inputs at once, then loops over time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir.expr import Index
from jitcore.ops.activations import logistic
from jitcore.ops.network import exact_quotient, finished
from jitcore.ops.normalization import standardized
from jitcore.ops.options import Activation, Choice, activated, require_one_type, require_rank, require_shape
from jitcore.ops.products import contract
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import op

Operands = Sequence[Array | None]
_GATES = ("input", "forget", "cell", "output")


class CellActivation(Choice):
    """The schema's activations again. Runtimes apply TANH only in recurrent layers."""

    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4

    def __call__(self, x: Any) -> Any:
        return np.tanh(x) if self is CellActivation.TANH else activated(x, Activation(self.value))


def _recur(
    step: Callable[..., list[Any]], inputs: Array, state: list[Any], time_major: bool, backward: bool = False
) -> list[Any]:
    """Runs `state = step(input, *state)` over time. Gives every `state[0]`, then the final state."""
    history = primitives.empty((*inputs.extents[:2], state[0].extents[1]), inputs.element_type)
    steps = inputs.extents[0 if time_major else 1]

    def at(sequence: Array, time: Index) -> Array:
        shape = sequence.extents[1 if time_major else 0], sequence.extents[2]
        return sequence.viewed(shape, lambda n, k: (time, n, k) if time_major else (n, time, k))

    def body(count: Index, state: list[Any]) -> list[Any]:
        time = steps - 1 - count if backward else count
        state = step(at(inputs, time), *state)
        at(history, time).assign(state[0])
        return state

    return [history, *control.for_loop(steps, body, [item.copied() for item in state], "time")]


def _clipped(x: Any, limit: float) -> Any:
    return np.clip(x, -limit, limit) if limit > 0 else x


def _by_gate(
    role: str, operands: Operands, gates: Sequence[str], shape: Sequence[Index], names: Sequence[str] = _GATES
) -> dict[str, Array]:
    """The operands of `gates`, out of one for each of `names`."""
    given = dict(zip(names, operands, strict=True))
    return {
        gate: require_shape(given[gate], shape, f"the {gate} gate's {role}")
        for gate in gates
        if gate in given
    }


def _any(operands: Operands) -> bool:
    return any(operand is not None for operand in operands)


@dataclass(frozen=True)
class _LSTM:
    activation: CellActivation
    cell_clip: float
    projection_clip: float
    time_major: bool
    diagonal: bool = False

    def run(
        self,
        sources: Sequence[tuple[Array, Operands]],
        operands: Operands,
        state: Operands,
        norms: Operands = (),
        backward: bool = False,
    ) -> list[Any]:
        """One direction. `sources` pairs sequences with their four weights; `operands` follow those."""
        x, first = sources[0]
        require_rank(3, x=x)
        if first[3] is None or first[3].ndim != 2:
            raise error_like(ValueError, "the output gate's input weights must be a matrix")
        batch, cells = x.extents[1 if self.time_major else 0], first[3].extents[0]
        gates = _GATES[first[0] is None :]
        projection, projection_bias = operands[11:13]
        width = cells if projection is None or not projection.ndim else projection.extents[0]
        if projection is not None:
            projection = require_shape(projection, (width, cells), "the projection")
        if projection_bias is not None:
            if projection is None:
                raise error_like(ValueError, "there is a projection bias, but no projection")
            projection_bias = require_shape(projection_bias, (width,), "the projection bias")

        def stacked(role: str, operands: Operands, *shape: Index) -> Any:
            return np.concatenate(list(_by_gate(role, operands, gates, shape).values()))

        recurrent = stacked("recurrent weights", operands[:4], cells, *[width][self.diagonal :])
        peepholes = _any(operands[4:7]) and _by_gate(
            "peephole", operands[4:7], gates, (cells,), ("input", "forget", "output")
        )
        biases = _by_gate("bias", operands[7:11], gates, (cells,))
        scales = _any(norms) and _by_gate("normalization weights", norms, gates, (cells,))
        products = [
            require_shape(source, (*x.extents[:2], *source.extents[-1:]), "the auxiliary input")
            @ stacked("input weights", weights, cells, source.extents[-1]).T
            for source, weights in sources
        ]

        def step(inputs: Any, hidden: Any, cell: Any) -> list[Any]:
            feedback = np.tile(hidden, len(gates)) * recurrent if self.diagonal else hidden @ recurrent.T
            sums = dict(zip(gates, np.split(inputs + feedback, len(gates), 1), strict=True))

            def gate(name: str, cell: Any) -> Any:
                total = sums[name] + peepholes[name] * cell if peepholes and name in peepholes else sums[name]
                return (standardized(total, (1,), 1e-8) * scales[name] if scales else total) + biases[name]

            forget = logistic(gate("forget", cell))
            admit = logistic(gate("input", cell)) if "input" in gates else 1 - forget
            cell = _clipped(forget * cell + admit * self.activation(gate("cell", cell)), self.cell_clip)
            hidden = logistic(gate("output", cell)) * self.activation(cell)
            if projection is not None:
                hidden = hidden @ projection.T
                hidden = hidden if projection_bias is None else hidden + projection_bias
                hidden = _clipped(hidden, self.projection_clip)
            return [hidden, cell]

        initial = [
            require_shape(state[0], (batch, width), "the hidden state"),
            require_shape(state[1], (batch, cells), "the cell state"),
        ]
        return _recur(step, sum(products[1:], products[0]), initial, self.time_major, backward)


def _numbered(x: Array, operands: Operands, least: int, most: int) -> list[Array | None]:
    """All the operands at their positions in a file, where optional ones may be left off the end."""
    if not least <= 1 + len(operands) <= most:
        raise error_like(TypeError, f"there must be {least} to {most} operands, not {1 + len(operands)}")
    require_one_type(x, *operands, floating=True)
    return [x, *operands, *[None] * (most - 1 - len(operands))]


@op(builtin="UNIDIRECTIONAL_SEQUENCE_LSTM", options_table="UnidirectionalSequenceLSTMOptions", state=(18, 19))
def unidirectional_sequence_lstm(
    x: Array,
    *operands: Array | None,
    fused_activation_function: CellActivation = CellActivation.TANH,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    time_major: bool = False,
    asymmetric_quantize_inputs: bool = False,
    diagonal_recurrent_tensors: bool = False,
) -> Any:
    """The hidden state at every step, then the final hidden and cell states.

    `x` is [batch, time, features], or with `time_major` [time, batch, features]. The gates are in the order
    input, forget, cell, output, and without an input gate it is one minus the forget gate. By position:

        1-4    input weights [cells, features]
        5-8    recurrent weights [cells, width], or their diagonals [cells]
        9-11   optional peepholes of the input, forget and output gates [cells]
        12-15  biases [cells]
        16-17  an optional projection [width, cells] and its optional bias
        18-19  the hidden state [batch, width] and the cell state [batch, cells]
        20-23  optional layer normalization weights [cells]

    The activation is that of the cell's input and output. A clip of zero means none.
    """
    given = _numbered(x, operands, 20, 24)
    activation, diagonal = CellActivation(fused_activation_function), bool(diagonal_recurrent_tensors)
    layer = _LSTM(activation, float(cell_clip), float(proj_clip), bool(time_major), diagonal)
    return tuple(layer.run([(x, given[1:5])], given[5:18], given[18:20], given[20:]))


@op(
    builtin="BIDIRECTIONAL_SEQUENCE_LSTM",
    options_table="BidirectionalSequenceLSTMOptions",
    state=(35, 36, 37, 38),
)
def bidirectional_sequence_lstm(
    x: Array,
    *operands: Array | None,
    fused_activation_function: CellActivation = CellActivation.TANH,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    merge_outputs: bool = False,
    time_major: bool = True,
    asymmetric_quantize_inputs: bool = False,
) -> Any:
    """The forward and backward outputs, joined with `merge_outputs`, then the four final states.

    Operands 1-17 and 18-34 are the two directions', each as 1-17 of `unidirectional_sequence_lstm`, and 35-38
    their hidden and cell states. 39 is an optional second input, which each direction adds through its
    weights 40-43 and 44-47. Without those, it replaces `x` in the backward direction.
    """
    given = _numbered(x, operands, 39, 48)
    activation = CellActivation(fused_activation_function)
    layer = _LSTM(activation, float(cell_clip), float(proj_clip), bool(time_major))
    ahead, behind = [(x, given[1:5])], [(x, given[18:22])]
    if (auxiliary := given[39]) is not None and _any(given[40:]):
        ahead.append((auxiliary, given[40:44]))
        behind.append((auxiliary, given[44:]))
    elif auxiliary is not None:
        behind = [(auxiliary, given[18:22])]
    elif _any(given[40:]):
        raise error_like(ValueError, "there are auxiliary weights, but no auxiliary input")
    forward = layer.run(ahead, given[5:18], given[35:37])
    backward = layer.run(behind, given[22:35], given[37:39], backward=True)
    outputs = [forward[0], backward[0]]
    return *([np.concatenate(outputs, 2)] if merge_outputs else outputs), *forward[1:], *backward[1:]


@op(builtin="GRU", options_table="GRUOptions")
def gru(
    x: Array,
    input_weights: Array,
    input_bias: Array | None = None,
    hidden_weights: Array | None = None,
    hidden_bias: Array | None = None,
    state: Array | None = None,
    *,
    fused_activation_function: CellActivation = CellActivation.NONE,
    return_sequences: bool = False,
    time_major: bool = False,
) -> Any:
    """The last hidden state, with a time axis of one. `state` [batch, width] is the first, and stays so.

    The weights are [3 * width, features] and [3 * width, width], in the order update, reset, candidate, and
    the reset gate applies after the product. Only the biases are optional. Files disagree on which pair comes
    first, so they are exchanged if only that fits.

    Samsung's kernels take `x` as [time, 1, features] and ignore the options, whose meanings here are a guess:
    any other `x` is [batch, time, features] unless `time_major`, `return_sequences` gives every step, and an
    activation other than NONE replaces the candidate's tanh.
    """
    if hidden_weights is None or state is None:
        raise error_like(TypeError, "a GRU needs two matrices of weights and a state")
    require_rank(3, x=x)
    require_rank(2, input_weights=input_weights, state=state)
    require_one_type(x, input_weights, input_bias, hidden_weights, hidden_bias, state, floating=True)
    (batch, width), features = state.extents, x.extents[2]
    time_major = bool(time_major) or x.extents[1] == batch == 1
    pairs = [(input_weights, input_bias), (hidden_weights, hidden_bias)]
    if input_weights.shape[1] != x.shape[2]:
        pairs.reverse()
    activation = CellActivation(fused_activation_function) or CellActivation.TANH

    def affine(role: str, rows: Any, depth: Index, weights: Array, bias: Array | None) -> Any:
        product = rows @ require_shape(weights, (3 * width, depth), f"the {role} weights").T
        return product if bias is None else product + require_shape(bias, (3 * width,), f"the {role} bias")

    def step(inputs: Any, hidden: Any) -> list[Any]:
        new, old = np.split(inputs, 3, 1), np.split(affine("hidden", hidden, width, *pairs[1]), 3, 1)
        update, reset = logistic(new[0] + old[0]), logistic(new[1] + old[1])
        return [update * hidden + (1 - update) * activation(new[2] + reset * old[2])]

    state = require_shape(state, (x.extents[1 if time_major else 0], width), "the state")
    history, last = _recur(step, affine("input", x, features, *pairs[0]), [state], time_major)
    return history if return_sequences else np.expand_dims(last, 0 if time_major else 1)


def svdf_remember(state: Array | None, newest: Array) -> Any:
    """The state after each filter has dropped its oldest response and taken its `newest` [batch, filters]."""
    if state is None:
        raise error_like(TypeError, "the state must be given")
    require_rank(2, state=state)
    batch, filters = newest.extents
    memory = exact_quotient(state.extents[1], filters, "a state of {} cannot be shared among {} filters")
    state = require_shape(state, (batch, filters * memory), "the state")
    earlier = state.viewed((batch, filters, memory), lambda n, f, m: (n, f * memory + m))
    return np.concatenate([earlier[..., 1:], newest[..., None]], 2).reshape(state.shape)


def svdf_filter(state: Array, time_weights: Array, bias: Array | None, rank: int) -> Any:
    """Weighs the responses in `state`, and adds up those of each `rank` filters."""
    require_rank(2, time_weights=time_weights)
    batch, (filters, memory), rank = state.extents[0], time_weights.extents, operator.index(rank)
    units = exact_quotient(filters, rank, "{} filters cannot have rank {}")
    state = require_shape(state, (batch, filters * memory), "the state")
    shape = batch, units, rank, memory
    responses = state.viewed(shape, lambda n, unit, r, m: (n, (unit * rank + r) * memory + m))
    weights = time_weights.viewed(shape, lambda n, unit, r, m: (unit * rank + r, m))
    return finished(contract(responses, weights, (2, 3)), bias, Activation.NONE)


@op(builtin="SVDF", options_table="SVDFOptions", state=(4,))
def svdf(
    x: Array,
    feature_weights: Array,
    time_weights: Array,
    bias: Array | None = None,
    state: Array | None = None,
    *,
    rank: int = 1,
    fused_activation_function: CellActivation = CellActivation.NONE,
    asymmetric_quantize_inputs: bool = False,
) -> Any:
    """One step of a low-rank filter over time: the output [batch, filters / rank], then the next state.

    `x` is [batch, features] and the weights are [filters, features] and [filters, memory]. The state, which
    is required, is [batch, filters * memory]: each filter's latest responses, oldest first.
    """
    require_rank(2, x=x, feature_weights=feature_weights)
    require_one_type(x, feature_weights, time_weights, bias, state, floating=True)
    state = svdf_remember(state, x @ feature_weights.T)
    return CellActivation(fused_activation_function)(svdf_filter(state, time_weights, bias, rank)), state
