"""Describes a `ModelFile`, whether or not it can run: as plain data fit for JSON, and as text."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitcore.serialize import custom, schema
from jitcore.serialize.container import ModelFile, printable, text, vector

_ENUMERATIONS = {
    "padding": "Padding",
    "fusedActivationFunction": "ActivationFunctionType",
    "weightsFormat": "FullyConnectedOptionsWeightsFormat",
    **dict.fromkeys(
        ("inDataType", "outDataType", "outputType", "outType", "idxOutType", "quantizedBiasType"),
        "TensorType",
    ),
}


def summarize(file: ModelFile, unsupported: str) -> dict[str, Any]:
    """Tensors and subgraphs are referred to by their positions; an input that is left out is -1."""
    tables = file.tables
    return {
        "format": schema.FORMAT_NAMES[file.identifier],
        "description": text(tables.description),
        "data_bytes": sum(buffer.data.size for buffer in tables.buffers or () if buffer.data is not None),
        "metadata": {text(item.name): file.contents(item).size for item in tables.metadata or ()},
        "signatures": {text(item.signatureKey): _signature(item) for item in tables.signatureDefs or ()},
        "unsupported": unsupported,
        "subgraphs": [_subgraph(file, subgraph) for subgraph in tables.subgraphs],
    }


def _signature(stored: Any) -> dict[str, Any]:
    sides = {"inputs": stored.inputs or (), "outputs": stored.outputs or ()}
    named = {side: {text(item.name): item.tensorIndex for item in items} for side, items in sides.items()}
    return {"subgraph": stored.subgraphIndex, **named}


def _subgraph(file: ModelFile, stored: Any) -> dict[str, Any]:
    return {
        "name": text(stored.name),
        "inputs": vector(stored.inputs),
        "outputs": vector(stored.outputs),
        "operators": [_operator(file, operator) for operator in stored.operators or ()],
        "tensors": [_tensor(file, tensor) for tensor in stored.tensors or ()],
    }


def _operator(file: ModelFile, stored: Any) -> dict[str, Any]:
    options = custom.decoded(stored.customOptions)
    options = {custom.RAW_OPTIONS: stored.customOptions.tobytes()} if options is None else options
    for table in filter(None, (stored.builtinOptions, stored.builtinOptions2)):
        for field, value in vars(table).items():
            name = re.sub("(?=[A-Z])", "_", field).lower()
            options[name] = schema.name_of(_ENUMERATIONS[field], value) if field in _ENUMERATIONS else value
    return {
        "operator": file.operator_name(stored),
        "version": file.operator_code(stored).version,
        "inputs": vector(stored.inputs),
        "outputs": vector(stored.outputs),
        "options": _plain(options),
    }


def _tensor(file: ModelFile, stored: Any) -> dict[str, Any]:
    parameters, quantization = stored.quantization, None
    if parameters is not None and parameters.scale is not None and len(parameters.scale):
        quantization = {
            "scale": _plain(parameters.scale),
            "zero_point": vector(parameters.zeroPoint),
            "axis": parameters.quantizedDimension,
        }
    return {
        "name": text(stored.name),
        "type": schema.name_of("TensorType", stored.type).lower(),
        "shape": vector(stored.shape),
        "signature": [None if n < 0 else n for n in vector(stored.shapeSignature) or vector(stored.shape)],
        "data_bytes": file.contents(stored).size,
        "quantization": quantization,
        "variable": bool(stored.isVariable),
        "sparse": stored.sparsity is not None,
    }


def _plain(value: Any) -> Any:
    """JSON has no bytes, and no infinities."""
    match value:
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case np.ndarray():
            return _plain(value.tolist())
        case list():
            return [*map(_plain, value)]
        case bytes() | bytearray():
            return value.hex()
        case float() if not math.isfinite(value):
            return str(value)
    return value


def lines(summary: dict[str, Any]) -> Iterator[str]:
    """A summary as text, in which %3 is the tensor at position 3 of its subgraph."""
    return map(printable, _lines(summary))


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    yield f"{summary['format']} model, {summary['data_bytes']:,} bytes of data"
    for label in ("description", "unsupported"):
        if summary[label]:
            yield f"{label}: {summary[label]}"
    for name, size in summary["metadata"].items():
        yield f"metadata {name}: {size:,} bytes"
    for key, signature in summary["signatures"].items():
        inputs, outputs = (
            ", ".join(f"{name}=%{number}" for name, number in signature[side].items())
            for side in ("inputs", "outputs")
        )
        yield f"signature {key}: subgraph {signature['subgraph']} ({inputs}) -> ({outputs})"
    for number, subgraph in enumerate(summary["subgraphs"]):
        inputs, outputs = _references(subgraph["inputs"]), _references(subgraph["outputs"])
        yield ""
        yield f"subgraph {number} {subgraph['name']!r} ({inputs}) -> ({outputs})"
        counts = collections.Counter(operator["operator"] for operator in subgraph["operators"])
        yield f"  operators: {', '.join(f'{count} {name}' for name, count in counts.most_common())}"
        for operator in subgraph["operators"]:
            options = "".join(f" {name}={_shown(value)}" for name, value in operator["options"].items())
            call = f"{operator['operator']}({_references(operator['inputs'])})"
            yield f"    {_references(operator['outputs'])} = {call}{options}"
        yield f"  tensors: {len(subgraph['tensors'])}"
        for position, tensor in enumerate(subgraph["tensors"]):
            yield f"    %{position} {', '.join(_facts(tensor))}"


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _references(numbers: tuple[int, ...]) -> str:
    return ", ".join("-" if number < 0 else f"%{number}" for number in numbers)


def _facts(tensor: dict[str, Any]) -> Iterator[str]:
    shape = ", ".join("?" if extent is None else str(extent) for extent in tensor["signature"])
    yield f"{tensor['type']}[{shape}] {tensor['name']!r}"
    if tensor["data_bytes"]:
        yield f"{tensor['data_bytes']:,} bytes"
    if quantization := tensor["quantization"]:
        scale, zero_point = quantization["scale"], quantization["zero_point"] or [0]
        per_channel = f"{len(scale)} scales along axis {quantization['axis']}"
        yield per_channel if len(scale) > 1 else f"scale {_shown(scale[0])}, zero point {zero_point[0]}"
    yield from (flag for flag in ("variable", "sparse") if tensor[flag])
