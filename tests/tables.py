"""Model files built and read with the schemas' own bindings, so that tests do not rely on jitcore's."""

import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite
from circle_schema import circle


def table(kind, /, **fields):
    """A table of the TFLite schema."""
    made = getattr(tflite, f"{kind}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


def packed(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), identifier)
    return bytes(builder.Output())


def unpacked(data):
    root = tflite.ModelT if data[4:8] == b"TFL3" else circle.Model.ModelT
    return root.InitFromPackedBuf(data, 0)


def plain(item):
    if isinstance(item, np.ndarray):
        return item.tobytes()
    if isinstance(item, list):
        return [*map(plain, item)] or None
    return {key: plain(value) for key, value in vars(item).items()} if hasattr(item, "__dict__") else item


def contents_of(path):
    """Every field of a file, but for the schema's version and the two ways to spell an operator code."""
    model = unpacked(path.read_bytes())
    for code in model.operatorCodes:
        old = vars(code).pop("deprecatedBuiltinCode")
        code.builtinCode = code.builtinCode if old in (0, 127) else old
    attachments = {}
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            attachments = {name: archive.read(name) for name in archive.namelist()}
    return plain(model) | {"version": None, "attachments": attachments}


class Sketch:
    """A TFLite model under construction. Tensors and operators go to the latest subgraph."""

    def __init__(self):
        self.model = table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")])
        self.model.signatureDefs = []
        self.subgraph()

    def subgraph(self):
        self.graph = table("SubGraph", tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)

    def buffer(self, data):
        self.model.buffers.append(table("Buffer", data=np.frombuffer(bytes(data), np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, shape, dtype="f4", **fields):
        fields = {"type": getattr(tflite.TensorType, np.dtype(dtype).name.upper()), **fields}
        self.graph.tensors.append(table("Tensor", shape=list(shape), **fields))
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="f4", **fields):
        self.graph.inputs.append(self.tensor(shape, dtype, **fields))
        return self.graph.inputs[-1]

    def constant(self, data, dtype="f4"):
        data = np.asarray(data, dtype)
        return self.tensor(data.shape, dtype, buffer=self.buffer(data.tobytes()))

    def operator(self, builtin, inputs, outputs, options=None, custom=None, **fields):
        code = getattr(tflite.BuiltinOperator, builtin)
        self.model.operatorCodes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom)
        )
        if options is not None:
            kind = getattr(tflite.BuiltinOptions, type(options).__name__.removesuffix("T"))
            fields |= {"builtinOptions": options, "builtinOptionsType": kind}
        number = len(self.model.operatorCodes) - 1
        self.graph.operators.append(
            table("Operator", opcodeIndex=number, inputs=inputs, outputs=outputs, **fields)
        )
        return outputs

    def apply(self, builtin, inputs, shape, dtype="f4", **fields):
        return self.operator(builtin, inputs, [self.tensor(shape, dtype)], **fields)[0]

    def returns(self, *outputs):
        self.graph.outputs = list(outputs)
        return self

    def signature(self, key, inputs, outputs):
        sides = {
            side: [table("TensorMap", name=name, tensorIndex=number) for name, number in named.items()]
            for side, named in (("inputs", inputs), ("outputs", outputs))
        }
        number = len(self.model.subgraphs) - 1
        self.model.signatureDefs.append(
            table("SignatureDef", signatureKey=key, subgraphIndex=number, **sides)
        )

    def __bytes__(self):
        return packed(self.model)
