"""Magic numbers: primes that an exporter writes in place of sizes, and that are replaced on loading."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.environment import MagicNumberConfig, MagicNumberVerification
from jitcore.errors import ModelError
from jitcore.serialize import schema, verifier
from jitcore.serialize.container import ModelFile, copies, text, vector

# The positions of the operands that hold sizes.
_SIZE_OPERANDS = {"FILL": (0,), "RESHAPE": (1,), "BROADCAST_TO": (1,), "RANGE": (0, 1), "SLICE": (1, 2)}
_SIZE_TYPES = {schema.numbers("TensorType")[f"INT{8 * size}"]: np.dtype(f"<i{size}") for size in (4, 8)}


def rewrite(file: ModelFile, configs: Sequence[MagicNumberConfig]) -> ModelFile:
    """`file` with each size of k times a magic number made k times its target."""
    numbers: dict[int, dict[int, int]] = {}
    for config in configs:
        for number in _chosen_subgraphs(file, config.signature_prefix):
            targets = numbers.setdefault(number, {})
            if targets.setdefault(config.magic_number, config.target_number) != config.target_number:
                raise ModelError(
                    f"the magic number {config.magic_number} has two targets in subgraph {number}"
                )
    if not numbers:
        return file
    tables = copy.copy(file.tables)
    tables.buffers, tables.subgraphs = (
        list(tables.buffers or [schema.table("Buffer")]),
        copies(tables.subgraphs),
    )
    rewritten = replace(file, tables=tables)
    for number, targets in numbers.items():
        _rewrite_subgraph(rewritten, tables.subgraphs[number], targets)
    verifier.verify(rewritten)  # the new sizes may pass a limit
    return rewritten


def _chosen_subgraphs(file: ModelFile, prefix: str) -> set[int]:
    """Those of the signatures that start with `prefix`, and all that they call."""
    if not prefix:
        return set(range(len(file.tables.subgraphs)))
    pending = [number for key, number in _signatures(file).items() if key.startswith(prefix)]
    chosen = set()
    while pending:
        if (number := pending.pop()) not in chosen:
            chosen.add(number)
            for operator in file.tables.subgraphs[number].operators or ():
                if (builtin := file.builtin(operator)) in schema.CONTROL_OPERATORS:
                    pending += schema.called_subgraphs(builtin, operator.builtinOptions) or ()
    return chosen


def _signatures(file: ModelFile) -> dict[str, int]:
    return {text(item.signatureKey): item.subgraphIndex for item in file.tables.signatureDefs or ()}


def _replaced(sizes: Any, targets: dict[int, int], dtype: Any = np.int32) -> NDArray[Any] | None:
    """All at once, so that a target is never taken for another magic number."""

    def size_for(size: int) -> int:
        magic = next((magic for magic in targets if size > 0 and size % magic == 0), None)
        return size if magic is None else size_for(size // magic) * targets[magic]

    try:
        return None if sizes is None else np.array([*map(size_for, vector(sizes))], dtype)
    except OverflowError:
        raise ModelError(
            f"the sizes {vector(sizes)} overflow once their magic numbers are replaced"
        ) from None


def _rewrite_subgraph(file: ModelFile, subgraph: Any, targets: dict[int, int]) -> None:
    subgraph.tensors, subgraph.operators = copies(subgraph.tensors), copies(subgraph.operators)
    for tensor in subgraph.tensors:
        shape = _replaced(tensor.shape, targets)
        if vector(shape) != vector(tensor.shape) and file.contents(tensor).size:
            described = f"{text(tensor.name)!r} of shape {vector(tensor.shape)}"
            raise ModelError(f"the constant {described} has a magic size, but its data cannot be resized")
        tensor.shape, tensor.shapeSignature = shape, _replaced(tensor.shapeSignature, targets)
    for operator in subgraph.operators:
        if hasattr(operator.builtinOptions, "newShape"):
            operator.builtinOptions = copy.copy(operator.builtinOptions)
            operator.builtinOptions.newShape = _replaced(operator.builtinOptions.newShape, targets)
        positions = _SIZE_OPERANDS.get(file.builtin(operator), ())
        operator.inputs = [
            _size_operand(file, subgraph.tensors, number, targets)
            if at in positions and number >= 0
            else number
            for at, number in enumerate(vector(operator.inputs))
        ]


def _size_operand(file: ModelFile, tensors: list[Any], number: int, targets: dict[int, int]) -> int:
    """A changed constant becomes a new tensor, since the old one may be a plain number to other operators."""
    tensor = tensors[number]
    raw, dtype = file.contents(tensor), _SIZE_TYPES.get(tensor.type)
    if dtype is None or raw.size % dtype.itemsize:
        return number
    sizes = _replaced(raw.view(dtype), targets, dtype)
    if sizes is None or sizes.tobytes() == raw.tobytes():
        return number
    tensors.append(copy.copy(tensor))
    tensors[-1].buffer = len(file.tables.buffers)
    file.tables.buffers.append(schema.table("Buffer", data=sizes.view(np.uint8)))
    return len(tensors) - 1


def verify(file: ModelFile, verifications: Sequence[MagicNumberVerification]) -> None:
    """Raises unless each signature has the operators and shapes of its test signature.

    A superset may have other operators among them.
    """
    for item in verifications:
        own, wanted = (list(_steps(file, key)) for key in (item.signature, item.test_signature))
        differs = f"the signature {item.signature!r} does not match {item.test_signature!r}"
        if not item.is_superset and len(own) != len(wanted):
            raise ModelError(f"{differs}: it has {len(own)} operators, not {len(wanted)}")
        remaining = iter(own)
        for number, step in enumerate(wanted):
            if step not in (remaining if item.is_superset else [own[number]]):
                raise ModelError(f"{differs}: it lacks operator {number}, {step}")


def _steps(file: ModelFile, key: str) -> Iterator[str]:
    if key not in _signatures(file):
        raise ModelError(f"there is no signature {key!r} to verify")
    subgraph = file.tables.subgraphs[_signatures(file)[key]]

    def shapes(numbers: Any) -> list[tuple[int, ...]]:
        return [vector(subgraph.tensors[n].shape) for n in vector(numbers) if n != -1]

    for operator in subgraph.operators or ():
        yield f"{file.operator_name(operator)} from {shapes(operator.inputs)} to {shapes(operator.outputs)}"
