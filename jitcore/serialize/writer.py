"""Makes the tables of a file for a `Subgraph` and those that it calls."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.errors import ModelError
from jitcore.ops.options import TensorType
from jitcore.serialize import custom, schema
from jitcore.serialize.container import ModelFile
from jitcore.serialize.subgraph import Operation, Quantization, Subgraph, Tensor
from jitcore.serialize.versions import version_of


def write(subgraph: Subgraph) -> ModelFile:
    writer = _Writer()
    writer.subgraph(subgraph)
    tables = schema.table(
        "Model",
        description="jitcore",
        operator_codes=[_operator_code(*key) for key in writer.codes],
        subgraphs=list(writer.subgraphs.values()),
        buffers=writer.buffers,
    )
    return ModelFile(tables)


def _operator_code(builtin: str, custom_name: str | None, version: int) -> Any:
    code = schema.numbers("BuiltinOperator").get(builtin)
    if code is None:
        raise ModelError(f"Circle has no operator {builtin}")
    return schema.table(
        "OperatorCode",
        builtin_code=code,
        deprecated_builtin_code=min(code, schema.EXTENDED_CODE),
        custom_code=custom_name,
        version=version,
    )


def _quantization(parameters: Quantization) -> Any:
    return schema.table(
        "QuantizationParameters",
        scale=np.asarray(parameters.scale, np.float32),
        zero_point=np.asarray(parameters.zero_point, np.int64),
        quantized_dimension=parameters.axis,
    )


class _Writer:
    def __init__(self) -> None:
        self.codes: dict[tuple[str, str | None, int], int] = {}
        self.subgraphs: dict[Subgraph, Any] = {}
        self.buffers = [schema.table("Buffer")]  # the first is empty, for tensors without data

    def subgraph(self, subgraph: Subgraph) -> int:
        """The number that it is given in the file."""
        if subgraph not in self.subgraphs:
            self.subgraphs[subgraph] = None  # a caller comes before what it calls
            self.subgraphs[subgraph] = self._subgraph(subgraph)
        return list(self.subgraphs).index(subgraph)

    def _subgraph(self, subgraph: Subgraph) -> Any:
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
        operator = operation.operator
        code = operator.builtin or "CUSTOM", operator.custom, version_of(operation)
        stored = schema.table(
            "Operator",
            opcode_index=self.codes.setdefault(code, len(self.codes)),
            inputs=inputs,
            outputs=outputs,
            builtin_options_type=schema.numbers("BuiltinOptions")[operator.options_table or "NONE"],
        )
        if operator.custom:
            stored.customOptions = custom.written_options(operation.options)
        elif operation.subgraphs:
            stored.builtinOptions = schema.control_options(
                operator, [*map(self.subgraph, operation.subgraphs)]
            )
        else:
            stored.builtinOptions = schema.options_table(operation)
        return stored

    def _tensor(self, tensor: Tensor, number: int) -> Any:
        if tensor.data is not None:
            data = np.ascontiguousarray(tensor.data, tensor.dtype.newbyteorder("<"))
            self.buffers.append(schema.table("Buffer", data=data.ravel().view(np.uint8)))
        return schema.table(
            "Tensor",
            name=tensor.name or f"tensor_{number}",
            type=TensorType[tensor.dtype.name.upper()],
            shape=tensor.shape,
            shape_signature=[-1 if n is None else n for n in tensor.signature] if tensor.open_axes else None,
            has_rank=True,
            is_variable=tensor.is_variable,
            quantization=tensor.quantization and _quantization(tensor.quantization),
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
