"""Changes to a model that keep its flatbuffer whole, so that they reach the operators and their kernels."""

import copy

import numpy as np

from tests.tables import packed, unpacked

SMALL = [-3, -2, -1, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 16, 33]
LARGE = [127, 255, 1000, 65_536, 2**24, 2**30, 2**31 - 1, -(2**31), -(2**31) + 1, 2**40, 2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, -1.0, 0.5, 1e-45, 1e-20, 1e20, 3e38, np.inf, -np.inf, np.nan]
NAMES = [
    b"",
    b"\xff\xfe",
    b"x\n#error",
    b"*/ -D",
    b'"""',
    b"{0}{",
    b"%s\\",
    b"a\0b",
    b"for",
    b"\x1b[2J",
    b"9",
]
DTYPES = {0: "f4", 1: "f2", 2: "i4", 3: "u1", 4: "i8", 6: "?", 7: "i2", 9: "i1", 10: "f8"}


def changed_number(value, random):
    if isinstance(value, bool | np.bool_):
        return not value
    if isinstance(value, float | np.floating):
        return random.choice(REALS)
    near = [int(value) + 1, int(value) - 1, -int(value), int(value) * 2]
    return random.choice(random.choice([SMALL, SMALL, near, LARGE]))


def changed_elements(array, random):
    """A copy with one element changed, or sometimes all of them."""
    array = np.array(array)
    flat = array.reshape(-1)
    for place in random.sample(range(flat.size), min(flat.size, random.choice([1, 1, 1, 2, 64]))):
        number = changed_number(flat[place], random)
        with np.errstate(all="ignore"):
            flat[place] = np.array(number % 2**64 if flat.dtype.kind in "iu" else number).astype(flat.dtype)
    return array


def _changed_length(items, random):
    items, place = list(items), random.randrange(len(items))
    edits = [
        lambda: items.pop(place),
        lambda: items.insert(place, copy.deepcopy(random.choice(items))),
        lambda: items.insert(place, items.pop()),
    ]
    random.choice(edits)()
    return items


def _tables(table):
    yield table
    for value in vars(table).values():
        for item in value if isinstance(value, list) else [value]:
            if hasattr(item, "Pack"):
                yield from _tables(item)


def _change_field(table, random):
    name, value = random.choice([item for item in vars(table).items() if item[1] is not None] or [("", None)])
    if isinstance(value, bytes):
        value = random.choice(NAMES)
    elif isinstance(value, int | float):
        value = changed_number(value, random)
    elif isinstance(value, np.ndarray) and value.size:
        is_resized = random.random() < 0.3
        value = (
            np.array(_changed_length(value, random), value.dtype)
            if is_resized
            else changed_elements(value, random)
        )
    else:
        value = _changed_length(value, random) if isinstance(value, list) and value else None
    vars(table)[name] = value


def _any_field(model, subgraph, random):
    _change_field(random.choice([*_tables(model)]), random)


def _an_option(model, subgraph, random):
    operator = random.choice(subgraph.operators)
    _change_field(operator.builtinOptions or operator, random)


def _a_quantization(model, subgraph, random):
    tensor = random.choice(subgraph.tensors)
    _change_field(random.choice([*_tables(tensor.quantization or tensor.sparsity or tensor)]), random)


def _an_operand(model, subgraph, random):
    operator = random.choice(subgraph.operators)
    operator.inputs = [*operator.inputs]
    operator.inputs[random.randrange(len(operator.inputs))] = random.randrange(-1, len(subgraph.tensors))


def _a_constant(model, subgraph, random):
    tensor = random.choice([item for item in subgraph.tensors if model.buffers[item.buffer].data is not None])
    buffer = model.buffers[tensor.buffer]
    buffer.data = changed_elements(buffer.data.view(DTYPES[tensor.type]), random).view(np.uint8)


def _a_constant_into_an_input(model, subgraph, random):
    number = random.choice([n for n, item in enumerate(subgraph.tensors) if item.buffer])
    subgraph.tensors[number].buffer, subgraph.inputs = 0, [*subgraph.inputs, number]


def _refill(model, tensor):
    """Gives a constant as many bytes as its shape and type need."""
    buffer, size = model.buffers[tensor.buffer], np.prod(tensor.shape, dtype=float)
    if buffer.data is not None and 0 <= size < 1e5:
        buffer.data = np.resize(buffer.data, int(size) * np.dtype(DTYPES[tensor.type]).itemsize)


def _a_shape(model, subgraph, random):
    tensor = random.choice(subgraph.tensors)
    shape = np.array([1] if tensor.shape is None or not len(tensor.shape) else tensor.shape, np.int32)
    is_resized = random.random() < 0.3
    tensor.shape = _changed_length(shape, random) if is_resized else changed_elements(shape, random)
    _refill(model, tensor)


def _a_size_everywhere(model, subgraph, random):
    old = random.choice(random.choice(subgraph.tensors).shape.tolist())
    new = random.choice([0, 1, 2, 3, 17, old + 1, old * 2])
    for tensor in subgraph.tensors:
        if tensor.shape is not None:
            tensor.shape = np.where(np.equal(tensor.shape, old), new, tensor.shape).astype(np.int32)
            _refill(model, tensor)


def _a_type_everywhere(model, subgraph, random):
    old, new = random.choice(subgraph.tensors).type, random.choice([*DTYPES])
    for tensor in subgraph.tensors:
        if tensor.type == old:
            tensor.type = new
            _refill(model, tensor)


def _an_operator(model, subgraph, random):
    code = random.choice(model.operatorCodes)
    code.builtinCode = random.randrange(-7, 162)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    for operator in subgraph.operators:
        operator.builtinOptions, operator.builtinOptionsType = None, 0


EDITS = [
    *[_any_field, _an_option, _a_constant, _a_shape] * 2,
    *[_a_quantization, _an_operand, _a_constant_into_an_input, _a_size_everywhere, _a_type_everywhere],
    _an_operator,
]


def _forget_result_shapes(model):
    """Otherwise most changes would be refused only because a result no longer has its declared shape."""
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            for number in operator.outputs:
                subgraph.tensors[number].shape = subgraph.tensors[number].shapeSignature = None


def mutated(data, random):
    """A file that differs from `data` in up to three fields, or sometimes in a few bytes."""
    if random.random() < 0.05:
        return changed_elements(np.frombuffer(data, np.uint8), random).tobytes()
    while True:
        model = unpacked(data)
        if random.random() < 0.7:
            _forget_result_shapes(model)
        plain = packed(model, data[4:8])
        try:
            for edit in random.choices(EDITS, k=random.choice([1, 1, 1, 2, 3])):
                edit(model, random.choice(model.subgraphs), random)
            if (result := packed(model, data[4:8])) != plain:
                return result
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
            continue  # the model has nothing for that edit, or the field cannot hold the number
