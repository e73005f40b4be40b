"""One-operator models. They are made and inspected with `circle-schema` alone, never with our own reader.

Each `circle_cases_*.py` beside this file has a list `CASES`, which `test_circle_operators` runs.
"""

import csv
import dataclasses
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import flatbuffers
import numpy as np
from circle_schema import circle

from jitcore import ops
from jitcore.ir import graph
from jitcore.ir.dtypes import dtype_of
from jitcore.ops.library import NumpyLibrary
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Builder
from tests.support import TOLERANCES, noise

with Path(__file__).with_name("circle_operators.tsv").open() as file:
    # The operators that Samsung's ONE knows, and the options table that it writes for each.
    CIRCLE_TABLES = {row["operator"]: row["table"] for row in csv.DictReader(file, delimiter="\t")}
TABLES = CIRCLE_TABLES | {
    "ATAN2": "ATan2Options",
    "BITCAST": "BitcastOptions",
    "BITWISE_XOR": "BitwiseXorOptions",
    "DYNAMIC_UPDATE_SLICE": "DynamicUpdateSliceOptions",
    "REDUCE_ALL": "ReducerOptions",
    "RIGHT_SHIFT": "RightShiftOptions",
    "SIGN": "SignOptions",
}


@dataclasses.dataclass
class Case:
    """`inputs` are arrays, None for an absent one, or Python ints and lists, which are int32 constants.

    `options` have the schema's names, and enums are numbers or members. `constants` and `variables` are
    positions among the inputs; a variable is given as zeros. `oracle(*inputs)` takes the place of LiteRT.
    """

    operator: str
    inputs: Sequence
    options: dict = dataclasses.field(default_factory=dict)
    constants: Collection[int] = ()
    variables: Collection[int] = ()
    oracle: Callable | None = None
    optimized: bool = False  # asks LiteRT's optimized kernel, where its reference kernel is wrong
    tolerances: dict = dataclasses.field(default_factory=lambda: TOLERANCES)

    def __post_init__(self):
        plain = {n for n, item in enumerate(self.inputs) if isinstance(item, int | list)}
        self.constants = {*self.constants, *plain}
        self.inputs = [
            None if item is None else np.asarray(item, np.int32 if n in plain else None, order="C")
            for n, item in enumerate(self.inputs)
        ]

    @property
    def fed(self):
        """The positions of the model's inputs."""
        held = {*self.constants, *self.variables}
        return [n for n, item in enumerate(self.inputs) if item is not None and n not in held]

    @property
    def arguments(self):
        return [self.inputs[n] for n in self.fed]

    @property
    def stored_options(self):
        """A file has to spell out the options whose default in Python is not the schema's zero."""
        if self.operator == "BITCAST":
            return {}  # the type of its result says it all
        declared = getattr(ops, self.operator.lower()).option_parameters
        return {name: item.default for name, item in declared.items() if item.default != ()} | self.options

    def results(self):
        """The graph values that a call gives, which tell the types and shapes to declare in a file."""
        operator, fed = getattr(ops, self.operator.lower()), self.fed

        def call(*arguments):
            given = dict(zip(fed, arguments, strict=True))
            return operator(*(given.get(n, item) for n, item in enumerate(self.inputs)), **self.options)

        inputs = [graph.Value(dtype_of(item.dtype), item.shape) for item in self.arguments]
        with Builder(NumpyLibrary(None)).activate():
            returned = call(*(Array.holding(value, Kind.ARRAY) for value in inputs))
            values = [item.read() for item in (returned if isinstance(returned, tuple) else [returned])]
        return values[: len(values) - len(operator.state)]


def floats(*shape, seed=0):
    return noise(*shape, dtype="f4", seed=seed)


def whole_numbers(*shape, low=-9, high=10, dtype="i4", seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def _table(name, /, **fields):
    made = getattr(getattr(circle, name), f"{name}T")()
    for field, value in fields.items():
        getattr(made, _attribute(field))  # refuses a misspelt name
        setattr(made, _attribute(field), value)
    return made


def _attribute(field):
    first, *others = field.split("_")
    return first + "".join(word.capitalize() for word in others)


def _number(enumeration, name):
    return getattr(getattr(getattr(circle, enumeration), enumeration), name)


def model_of(case):
    """The bytes of a Circle file."""
    tensors, buffers = [], [_table("Buffer")]

    def tensor(dtype, shape, data=None, is_variable=False):
        is_open = [not isinstance(extent, int) for extent in shape]
        if data is not None:
            buffers.append(_table("Buffer", data=data.reshape(-1).view(np.uint8)))
        made = _table(
            "Tensor",
            name=f"t{len(tensors)}",
            type=_number("TensorType", dtype.name.upper()),
            shape=np.where(is_open, 1, np.array(shape, object)).tolist(),
            shape_signature=np.where(is_open, -1, np.array(shape, object)).tolist() if any(is_open) else None,
            buffer=0 if data is None else len(buffers) - 1,
            is_variable=is_variable,
        )
        tensors.append(made)
        return len(tensors) - 1

    inputs = [
        -1
        if item is None
        else tensor(item.dtype, item.shape, item if n in case.constants else None, n in case.variables)
        for n, item in enumerate(case.inputs)
    ]
    outputs = [tensor(value.dtype.numpy, value.shape) for value in case.results()]
    table, code = TABLES[case.operator], _number("BuiltinOperator", case.operator)
    operator = _table(
        "Operator",
        inputs=inputs,
        outputs=outputs,
        builtin_options_type=_number("BuiltinOptions", table),
        builtin_options=None if table == "NONE" else _table(table, **case.stored_options),
    )
    fed = [inputs[n] for n in case.fed]
    version = 2 if case.operator == "BROADCAST_TO" else 1
    model = _table(
        "Model",
        operator_codes=[
            _table("OperatorCode", builtin_code=code, deprecated_builtin_code=min(code, 127), version=version)
        ],
        subgraphs=[_table("SubGraph", tensors=tensors, inputs=fed, outputs=outputs, operators=[operator])],
        buffers=buffers,
    )
    return packed(model)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"CIR0")
    return bytes(builder.Output())


def assert_options_read_back(case, path):
    model = circle.Model.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    (operator,) = model.subgraphs[0].operators
    assert model.operatorCodes[operator.opcodeIndex].builtinCode == _number("BuiltinOperator", case.operator)
    assert operator.builtinOptionsType == _number("BuiltinOptions", TABLES[case.operator])
    for name, value in case.stored_options.items():
        stored = getattr(operator.builtinOptions, _attribute(name))
        assert np.array_equal(stored, np.float32(value) if isinstance(value, float) else value), name
