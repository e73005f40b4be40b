"""The version that an operator is saved with: the first whose kernel has all the features that it uses.

A runtime that is too old for one then refuses the model, where it would have ignored an option. The numbers
are those that TensorFlow's converter writes, for operands that are not quantized.
"""

from __future__ import annotations

from collections.abc import Iterator

from jitcore.serialize.subgraph import Operation

# A feature is the type of the data, a number of axes that it has at least, an option that is set, or one of
# the phrases that `_features` yields.
_GROUPS: dict[str, dict[str | int, int]] = {
    "ABS": {"int8": 2, "uint8": 2, "int16": 4, "int32": 5},
    "ADD": {"int8": 2, "int64": 4, "int16": 5, "float16": 6},
    "ARG_MAX ARG_MIN": {"int8": 2, "bool": 3},
    "AVERAGE_POOL_2D MAX_POOL_2D": {"int8": 2, "int16": 3},
    "CONCATENATION PACK": {"int8": 2, "int16": 3, "uint32": 4},
    "BATCH_MATMUL GREATER_EQUAL LESS LOGISTIC MEAN MIRROR_PAD REDUCE_MAX": {"int8": 2, "int16": 3},
    "REDUCE_MIN RELU6 RSQRT SOFTMAX TANH TOPK_V2": {"int8": 2, "int16": 3},
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": {"int8": 2, "not an image": 3, "int16": 4},
    "BROADCAST_TO": {0: 2, "int8": 3, "int16": 3},  # version 1 was withdrawn
    "CAST": {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5},
    "CONV_2D": {"int8": 3, "groups": 6},
    "DEPTHWISE_CONV_2D": {"dilation": 2, "int8": 3},
    "DEPTH_TO_SPACE GREATER L2_NORMALIZATION LESS_EQUAL LOG_SOFTMAX SPACE_TO_DEPTH": {"int8": 2},
    "SPLIT_V SQUARED_DIFFERENCE SUM": {"int8": 2},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3},
    "DIV": {"broadcast of five axes": 2},
    "DYNAMIC_UPDATE_SLICE": {"int64 indices": 2, "float16": 3, "int16": 4},
    "EQUAL": {"int8": 2, "int16": 5},
    "EXP FLOOR_MOD LOG REDUCE_PROD SQRT": {"int8": 2, "int16": 2},
    "FAKE_QUANT": {"narrow_range": 2},
    "FILL": {"bool": 2, "int8": 3, "int16": 3, "float16": 4},
    "FLOOR_DIV": {"float32": 2, "int8": 3, "int16": 3},
    "FULLY_CONNECTED": {"int8": 4, "keep_num_dims": 5, "int16": 7},
    "GATHER": {"int8": 2, "bool": 3, "int16": 4, "batch_dims": 5, "int16 indices": 6},
    "GATHER_ND": {"int16": 3, "int16 indices": 4, "bool": 5},
    "GELU": {"int8": 2, "uint8": 2},
    "LEAKY_RELU": {"int16": 2},
    "MAXIMUM MINIMUM": {"int8": 2, "broadcast of five axes": 3, "int16": 4},
    "MUL": {"int8": 2, "int64": 5, "complex64": 6, "int16": 7, "uint32": 7, "float16": 8},
    "NOT_EQUAL": {"int8": 2, "int16": 4},
    "PAD PADV2": {"int8": 2, "int16": 3, 5: 4, "bool": 5},
    "RANGE": {"int64": 2},
    "RELU": {"int8": 2, "uint8": 2, "int16": 3},
    "RESIZE_BILINEAR": {"int8": 2, "half_pixel_centers": 3, "int16": 4},
    "RESIZE_NEAREST_NEIGHBOR": {"int8": 2, "half_pixel_centers": 3, "align_corners": 3, "int16": 4},
    "REVERSE_V2": {"bool": 2, "int8": 3},
    "SELECT": {5: 3},
    "SIGN": {"int32": 2},
    "SLICE": {"int8": 2, "int16": 4, 5: 5, "uint32": 6},
    "SPARSE_TO_DENSE": {"int64": 2, "int8": 3, "uint8": 3},
    "SPLIT": {"int8": 2, "int32": 3, "int16": 4},
    "STRIDED_SLICE": {
        **{"int8": 2, "bool": 3, "ellipsis_mask": 6, "new_axis_mask": 6, "uint32": 7, "offset": 8},
        5: 4,
    },
    "SUB": {"int8": 2, "broadcast of five axes": 3, "int64": 4},
    "TILE": {"int8": 3},
    "TRANSPOSE": {"int8": 2, "bool": 3, 5: 4, "int16": 5, 6: 6, 7: 8},
    "TRANSPOSE_CONV": {"int8": 2, "a fourth operand": 3, "fused_activation_function": 4},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {"diagonal_recurrent_tensors": 4},
    "UNPACK": {"int8": 2, "uint8": 2, "bool": 3, "int16": 4, "float16": 5},
    "WHERE": {"numbers": 2},
}
_VERSIONS = {builtin: versions for builtins, versions in _GROUPS.items() for builtin in builtins.split()}
# Where the data is not the first operand.
_DATA = {"FILL": 1, "SELECT": 1, "SPLIT": 1, "SPARSE_TO_DENSE": 2, "TRANSPOSE_CONV": 2}


def version_of(operation: Operation) -> int:
    versions = _VERSIONS.get(operation.operator.builtin or "")
    return max(versions.get(feature, 1) for feature in _features(operation)) if versions else 1


def _features(operation: Operation) -> Iterator[str | int]:
    builtin, options = operation.operator.builtin or "", operation.options
    operands = [tensor for tensor in operation.inputs if tensor is not None]
    data, last = operands[_DATA.get(builtin, 0)], operands[-1]
    yield from (data.dtype.name, f"{last.dtype.name} indices", *range(len(data.shape) + 1))
    yield from (name for name, value in options.items() if value)
    phrases = {
        operation.outputs[0].dtype.name: builtin == "CAST",
        "numbers": data.dtype.kind != "b",
        "not an image": len(data.shape) != 4,
        "a fourth operand": len(operands) > 3,
        "broadcast of five axes": data.signature != last.signature and len(operation.outputs[0].shape) > 4,
        "dilation": any(value != 1 for name, value in options.items() if name.startswith("dilation")),
        "groups": builtin == "CONV_2D" and data.shape[-1] != operands[1].shape[-1],
    }
    yield from (phrase for phrase, holds in phrases.items() if holds)
