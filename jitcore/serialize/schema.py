"""How an operator's declaration maps to the flatbuffer schema, in both directions."""

from __future__ import annotations

import functools
import inspect
import typing
from typing import Any

from circle_schema import circle

from jitcore.ops import subgraphs
from jitcore.ops.options import Integers, TensorType
from jitcore.serialize.subgraph import Operation
from jitcore.tracing.operator import Operator

CIRCLE, TFLITE = b"CIR0", b"TFL3"
# Stands in the old one-byte field for the operator codes that do not fit there.
EXTENDED_CODE = 127
FORMAT_NAMES = {CIRCLE: "Circle", TFLITE: "TFLite"}
DTYPES = {member.value: member.dtype for member in TensorType}
# The options that say how many results there are. A call may leave them at zero, but a file may not.
RESULT_COUNTS = {"num", "num_splits"}
# Where TFLite differs from Circle: the numbers of a tensor type and of a kind of quantization,
TFLITE_UINT4, TFLITE_BLOCKWISE = 20, 2
# and the slots of a subgraph's debug metadata and of a tensor's external buffer.
TFLITE_DEBUG_SLOT, TFLITE_EXTERNAL_SLOT = 5, 10

# The options of these are subgraphs: numbers in a file, and `Operation.subgraphs`, in the same order, here.
CONTROL_OPERATORS = {
    "IF": Operator(subgraphs.if_.definition, "if", "IF", "IfOptions"),
    "WHILE": Operator(subgraphs.while_.definition, "while", "WHILE", "WhileOptions"),
}


def table(name: str, /, **fields: Any) -> Any:
    """A new table of the schema, with its defaults but for `fields`."""
    made = getattr(getattr(circle, name), f"{name}T")()
    for field, value in fields.items():
        setattr(made, _camel_case(field), value)
    return made


@functools.cache
def numbers(enumeration: str) -> dict[str, int]:
    members = vars(getattr(getattr(circle, enumeration), enumeration))
    return {name: number for name, number in members.items() if not name.startswith("_")}


@functools.cache
def _names(enumeration: str) -> dict[int, str]:
    return {number: name for name, number in numbers(enumeration).items()}


def name_of(enumeration: str, number: int) -> str:
    return _names(enumeration).get(number) or f"number {number}"


@functools.cache
def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.capitalize() for word in others)


def _typed(operator: Operator, name: str, value: Any) -> Any:
    """`value` as the type of the option's default."""
    kind = type(operator.option_parameters[name].default)
    if kind is tuple:
        return () if value is None else tuple(map(int, value))
    return kind(value)


def _implied_options(operation: Operation) -> dict[str, Any]:
    """The types of the tensors of CAST, whose options only repeat them, and of BITCAST, which has none."""
    tensors: dict[str, list[Any]] = {
        "in_data_type": operation.inputs[:1],
        "out_data_type": operation.outputs[:1],
    }
    return {
        name: tensor.dtype
        for name in tensors.keys() & operation.operator.option_parameters.keys()
        for tensor in tensors[name]
        if tensor is not None
    }


def read_options(operation: Operation, stored: Any) -> dict[str, Any]:
    """Raises `ValueError` for a member of an enum that is not implemented."""
    operator = operation.operator
    if operator.options_table is None:
        return {}
    stored = stored or table(operator.options_table)
    values = {name: getattr(stored, _camel_case(name), None) for name in operator.option_parameters}
    return {
        name: _typed(operator, name, item) for name, item in (values | _implied_options(operation)).items()
    }


def called_subgraphs(builtin: str, stored: Any) -> list[int] | None:
    """The numbers in the options of IF or WHILE, or None if those are not its options."""
    fields = [_camel_case(f"{name}_index") for name in CONTROL_OPERATORS[builtin].option_parameters]
    return [getattr(stored, field) for field in fields] if hasattr(stored, fields[0]) else None


def control_options(operator: Operator, called: list[int]) -> Any:
    fields = (f"{name}_index" for name in operator.option_parameters)
    return table(str(operator.options_table), **dict(zip(fields, called, strict=True)))


def options_table(operation: Operation) -> Any:
    operator = operation.operator
    if operator.options_table is None:
        return None
    values = {name: parameter.default for name, parameter in operator.option_parameters.items()}
    values |= operation.options | _implied_options(operation)
    typed = {name: _typed(operator, name, value) for name, value in values.items()}
    return table(operator.options_table, **{name: item for name, item in typed.items() if item != ()})


@functools.cache
def constant_operands(operator: Operator, mark: object = Integers) -> dict[int, str]:
    """The position and name of each operand that is declared as `Integers`, or with another `mark`."""
    hints = typing.get_type_hints(operator.definition, include_extras=True)
    names = enumerate(inspect.signature(operator.definition).parameters)
    return {n: name for n, name in names if mark in (hints.get(name), *typing.get_args(hints.get(name)))}
