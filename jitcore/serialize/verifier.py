"""Checks that the tables of a file refer to things that exist, and stay within the limits.

It covers every subgraph, whether or not it can run, and comes before anything is allocated. What a tensor's
bytes mean is checked by `reader`, and the types, shapes and options of an operator by its own definition.
"""

from __future__ import annotations

from typing import Any

from jitcore.errors import ModelError
from jitcore.serialize import limits, schema
from jitcore.serialize.container import ModelFile, text, vector
from jitcore.serialize.decoder import damaged


def verify(file: ModelFile) -> None:
    tables = file.tables
    if not tables.subgraphs:
        raise damaged("it has no subgraph")
    for item in tables.metadata or ():
        _require_buffer(file, item, f"the metadata {text(item.name)!r}")
    declared = expanded = 0
    for number, subgraph in enumerate(tables.subgraphs):
        within = f" of subgraph {number}" if number else ""
        for position, tensor in enumerate(subgraph.tensors or ()):
            size = _tensor_bytes(file, tensor, f"the tensor {tensor_name(tensor, position)!r}{within}")
            declared += size
            expanded += size if tensor.isVariable or tensor.sparsity else 0
        for side in ("inputs", "outputs"):
            _require_tensors(subgraph, getattr(subgraph, side), f"subgraph {number}", side)
        for position, operator in enumerate(subgraph.operators or ()):
            _verify_operator(file, subgraph, operator, position, within)
    limits.require(declared, limits.TOTAL_BYTES, "the model", "bytes in all its tensors")
    limits.require(expanded, limits.EXPANDED_BYTES, "the model", "bytes in sparse and variable tensors")
    for signature in tables.signatureDefs or ():
        subject = f"the signature {text(signature.signatureKey)!r}"
        _require_entry(tables.subgraphs, signature.subgraphIndex, subject, "subgraph")
        for side in ("inputs", "outputs"):
            numbers = [item.tensorIndex for item in getattr(signature, side) or ()]
            _require_tensors(tables.subgraphs[signature.subgraphIndex], numbers, subject, side)
    calls = _Calls(file)
    for number in range(len(tables.subgraphs)):
        calls.measure(number, ())


def tensor_name(tensor: Any, position: int) -> str:
    return text(tensor.name) or f"tensor_{position}"


def _require_entry(entries: list[Any] | None, number: int, subject: str, kind: str) -> None:
    if not 0 <= number < len(entries or ()):
        raise damaged(f"there is no {kind} {number}, which {subject} refers to")


def _require_buffer(file: ModelFile, holder: Any, subject: str) -> None:
    if holder.buffer:
        _require_entry(file.tables.buffers, holder.buffer, subject, "buffer")


def _require_tensors(subgraph: Any, numbers: Any, subject: str, side: str, least: int = 0) -> None:
    limits.require(0 if numbers is None else len(numbers), limits.OPERANDS, subject, side)
    for number in vector(numbers):
        if not least <= number < 0:
            _require_entry(subgraph.tensors, number, subject, "tensor")


def _tensor_bytes(file: ModelFile, tensor: Any, subject: str) -> int:
    _require_buffer(file, tensor, subject)
    for sizes in (tensor.shape, tensor.shapeSignature):
        limits.require(0 if sizes is None else len(sizes), limits.RANK, subject, "axes")
    dtype = schema.DTYPES.get(tensor.type)
    return limits.require_shape(vector(tensor.shape), dtype.itemsize if dtype else 1, subject)


def _verify_operator(file: ModelFile, subgraph: Any, operator: Any, position: int, within: str) -> None:
    _require_entry(file.tables.operatorCodes, operator.opcodeIndex, f"operator {position}{within}", "code")
    builtin = file.builtin(operator)
    subject = f"operator {position} ({builtin}){within}"
    _require_tensors(subgraph, operator.inputs, subject, "inputs", least=-1)  # which is one left out
    _require_tensors(subgraph, operator.outputs, subject, "outputs")
    _require_tensors(subgraph, operator.intermediates, subject, "intermediates")
    if builtin in schema.CONTROL_OPERATORS:
        called = schema.called_subgraphs(builtin, operator.builtinOptions)
        if called is None:
            raise damaged(f"{subject} does not name its subgraphs")
        for number in called:
            _require_entry(file.tables.subgraphs, number, subject, "subgraph")


class _Calls:
    """A subgraph is compiled into each place that calls it, so a few of them can make a huge program."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._measured: dict[int, tuple[int, int]] = {}

    def measure(self, number: int, callers: tuple[int, ...]) -> tuple[int, int]:
        """How deep the calls below a subgraph go, and its operators with those calls written out."""
        if number in callers:
            raise damaged(f"subgraph {number} calls itself")
        if number not in self._measured and len(callers) <= limits.NESTING:
            self._measured[number] = self._below(number, (*callers, number))
        depth, count = self._measured.get(number, (0, 0))
        if len(callers) + depth > limits.NESTING:
            raise ModelError(
                f"the calls from subgraph {callers[0]} are nested more than {limits.NESTING} deep"
            )
        limits.require(count, limits.OPERATORS, f"subgraph {number}", "operators with its calls written out")
        return depth, count

    def _below(self, number: int, callers: tuple[int, ...]) -> tuple[int, int]:
        operators = self._file.tables.subgraphs[number].operators or ()
        depth, count = 0, len(operators)
        for operator in operators:
            if (builtin := self._file.builtin(operator)) in schema.CONTROL_OPERATORS:
                for called in schema.called_subgraphs(builtin, operator.builtinOptions) or ():
                    own_depth, own_count = self.measure(called, callers)
                    # A condition is traced before its loop and in it, and a body until its types settle.
                    depth, count = max(depth, own_depth + 1), count + own_count * (1 + (builtin == "WHILE"))
        return depth, count
