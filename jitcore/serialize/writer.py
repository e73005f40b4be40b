"""Packs a `Subgraph` as a Circle or TFLite file. The same subgraph always gives the same bytes."""

from __future__ import annotations

from typing import Any

import flatbuffers
import numpy as np
from circle_schema import circle

from jitcore.errors import ModelError
from jitcore.ops.options import TensorType
from jitcore.serialize import schema
from jitcore.serialize.subgraph import Operation, Subgraph, Tensor

_ALIGNMENT = 16
_SCHEMA_VERSIONS = {schema.CIRCLE: 0, schema.TFLITE: 3}
# LiteRT refuses an operator whose version its kernel does not list. All others take 1.
_OPERATOR_VERSIONS = {"BROADCAST_TO": 2}


def write(subgraph: Subgraph, identifier: bytes) -> bytes:
    writer = _Writer(identifier)
    main = writer.subgraph(subgraph)
    model = schema.table(
        "Model",
        version=_SCHEMA_VERSIONS[identifier],
        description="jitcore",
        operator_codes=[_operator_code(builtin) for builtin in writer.builtins],
        subgraphs=[main],
        buffers=writer.buffers,
    )
    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), identifier)
    except flatbuffers.builder.BuilderSizeError:
        raise ModelError("a model of more than 2 GiB cannot be saved yet") from None
    return bytes(builder.Output())


def _operator_code(builtin: str) -> Any:
    code = schema.numbers("BuiltinOperator")[builtin]
    return schema.table(
        "OperatorCode",
        builtin_code=code,
        deprecated_builtin_code=min(code, schema.EXTENDED_CODE),
        version=_OPERATOR_VERSIONS.get(builtin, 1),
    )


class _AlignedBuffer(circle.Buffer.BufferT):  # type: ignore[misc]
    """The bindings ignore the alignment that the schema asks for."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self.data = np.ascontiguousarray(tensor.data, tensor.dtype.newbyteorder("<")).ravel().view(np.uint8)

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, self.data.size)
        return super().Pack(builder)


class _Writer:
    def __init__(self, identifier: bytes) -> None:
        self._identifier = identifier
        self.builtins: dict[str, int] = {}
        self.buffers = [schema.table("Buffer")]  # the first is empty, for tensors without data

    def subgraph(self, subgraph: Subgraph) -> Any:
        numbers: dict[Tensor, int] = {}

        def numbered(tensors: list[Any]) -> list[int]:
            return [-1 if item is None else numbers.setdefault(item, len(numbers)) for item in tensors]

        inputs = numbered(subgraph.inputs)
        operators = [
            self._operator(item, numbered(_operands(item)), numbered(item.outputs))
            for item in subgraph.operations
        ]
        outputs = numbered(subgraph.outputs)
        tensors = [self._tensor(tensor, number) for tensor, number in numbers.items()]
        return schema.table(
            "SubGraph",
            name=subgraph.name,
            tensors=tensors,
            inputs=inputs,
            outputs=outputs,
            operators=operators,
        )

    def _operator(self, operation: Operation, inputs: list[int], outputs: list[int]) -> Any:
        builtin = str(operation.operator.builtin)
        code = schema.numbers("BuiltinOperator").get(builtin)
        if code is None or (code < 0 and self._identifier == schema.TFLITE):
            raise ModelError(f"{'Circle' if code is None else 'TFLite'} has no operator {builtin}")
        return schema.table(
            "Operator",
            opcode_index=self.builtins.setdefault(builtin, len(self.builtins)),
            inputs=inputs,
            outputs=outputs,
            builtin_options=schema.options_table(operation),
            builtin_options_type=schema.numbers("BuiltinOptions")[operation.operator.options_table or "NONE"],
        )

    def _tensor(self, tensor: Tensor, number: int) -> Any:
        if tensor.data is not None:
            self.buffers.append(_AlignedBuffer(tensor))
        return schema.table(
            "Tensor",
            name=tensor.name or f"tensor_{number}",
            type=TensorType[tensor.dtype.name.upper()],
            shape=tensor.shape,
            shape_signature=[-1 if n is None else n for n in tensor.signature] if tensor.open_axes else None,
            has_rank=True,
            buffer=0 if tensor.data is None else len(self.buffers) - 1,
        )


def _operands(operation: Operation) -> list[Tensor | None]:
    """The bias is optional in the format, but not in every runtime."""
    builtin, result = operation.operator.builtin, operation.outputs[0]
    if builtin not in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED") or any(operation.inputs[2:]):
        return operation.inputs
    weights = operation.inputs[1]
    assert weights is not None
    zeros = np.zeros(weights.shape[-1 if builtin == "DEPTHWISE_CONV_2D" else 0], result.dtype)
    return [*operation.inputs[:2], Tensor(zeros.dtype, zeros.shape, data=zeros)]
