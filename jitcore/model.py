"""Loading, running and saving Circle and TFLite models."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jitcore import api, pipeline
from jitcore.backends import registry
from jitcore.backends.base import DeviceArray, Executable
from jitcore.errors import ModelError, error_like
from jitcore.explain import Explanation
from jitcore.ir.graph import Graph
from jitcore.serialize import exporter, importer, reader, schema, writer
from jitcore.serialize.subgraph import Subgraph, Tensor
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import is_tracing


class TensorInfo(NamedTuple):
    """An input or output. `signature` is `shape` with None for each size that the file leaves open."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    signature: tuple[int | None, ...]


def _never(*inputs: Any) -> Any:
    return NotImplemented


class Model:
    """A loaded model. Call it with one array for each of `inputs`; it is compiled on the first call."""

    def __init__(self, subgraph: Subgraph, source: str, backend: str | None) -> None:
        self._subgraph, self._source, self._backend = subgraph, source, backend
        self._executables: dict[object, Executable] = {}
        # The latest program, if it checks its own arguments: then a call needs no Python beyond `__call__`.
        self._latest: Callable[..., Any] = _never
        with _naming(source):
            self.graph = importer.build_graph(subgraph, [(tensor.shape, None) for tensor in subgraph.inputs])
        self.inputs = tuple(_describe(tensor, tensor.shape) for tensor in subgraph.inputs)
        pairs = zip(subgraph.outputs, self.graph.outputs, strict=True)
        self.outputs = tuple(_describe(tensor, value.shape) for tensor, value in pairs)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{item.name}: {item.dtype} {item.signature}" for item in items)
            for items in (self.inputs, self.outputs)
        )
        return f"<Model {self._source} ({inputs}) -> ({outputs})>"

    def __call__(self, *inputs: Any) -> Any:
        results = self._latest(*inputs) if len(inputs) == len(self.inputs) else NotImplemented
        if results is NotImplemented:
            results = self._call_slowly(inputs)
        return results[0] if len(results) == 1 else results

    def explain(self, *inputs: Any) -> Explanation:
        """What a call with these inputs compiles to; with none, a call with the shapes in the file."""
        examples = inputs or [np.zeros(item.shape, item.dtype) for item in self.inputs]
        arrays = self._checked(examples)
        with api.compiling:
            graph, (backend, reason) = self._graph_for(arrays), api.choose_backend(self._backend, arrays)
            program = pipeline.lower(graph, backend.target)
            return Explanation.of(graph, backend, reason, program, backend.compile(program))

    def _call_slowly(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        arrays = self._checked(inputs)
        if is_tracing():
            with _naming(self._source):
                results = importer.trace(self._subgraph, [*map(primitives.as_array, arrays)])
            return tuple(result.copied() for result in results)
        key = tuple((_layout(array), getattr(array, "backend", None)) for array in arrays)
        executable = self._executables.get(key) or self._compile(key, arrays)
        self._latest = executable.run if executable.checks_arguments else _never
        return tuple(executable.run(*arrays))

    def _compile(self, key: object, arrays: list[Any]) -> Executable:
        with api.compiling:
            if key not in self._executables:
                backend, _ = api.choose_backend(self._backend, arrays)
                executable = backend.compile(pipeline.lower(self._graph_for(arrays), backend.target))
                if len(self._executables) >= api.MAX_SPECIALIZATIONS:
                    del self._executables[next(iter(self._executables))]
                self._executables[key] = executable
            return self._executables[key]

    def _graph_for(self, arrays: list[Any]) -> Graph:
        layouts = [*map(_layout, arrays)]
        if layouts == [(item.shape, None) for item in self.inputs]:
            return self.graph
        with _naming(f"{self._source} with inputs of shape {', '.join(str(item.shape) for item in arrays)}"):
            return importer.build_graph(self._subgraph, layouts)

    def _checked(self, inputs: Sequence[Any]) -> list[Any]:
        """The inputs, with NumPy arrays made row-major, aligned and in this machine's byte order."""
        if len(inputs) != len(self.inputs):
            names = ", ".join(item.name for item in self.inputs)
            wanted = f"{len(self.inputs)} input{'s' * (len(self.inputs) != 1)}"
            raise error_like(TypeError, f"{self._source} takes {wanted} ({names}), not {len(inputs)}")
        arrays = []
        for number, (tensor, given) in enumerate(zip(self._subgraph.inputs, inputs, strict=True)):
            array = given if isinstance(given, DeviceArray | Array) else np.asarray(given)
            shape = tuple(map(int, array.shape))  # makes a trace settle its sizes
            if array.dtype.newbyteorder("=") != tensor.dtype:
                message = f"must have dtype {tensor.dtype}, not {array.dtype}"
                raise error_like(TypeError, f"input {number} ({tensor.name}) of {self._source} {message}")
            if not tensor.admits(shape):
                message = f"must have shape {tensor.signature}, not {shape}"
                raise error_like(ValueError, f"input {number} ({tensor.name}) of {self._source} {message}")
            arrays.append(
                np.require(array, tensor.dtype, ["C", "A"]) if isinstance(array, np.ndarray) else array
            )
        return arrays


def _layout(array: Any) -> importer.Layout:
    return array.shape, array.steps if isinstance(array, DeviceArray) else None


def _describe(tensor: Tensor, shape: Any) -> TensorInfo:
    signature = tuple(None if axis in tensor.open_axes else extent for axis, extent in enumerate(shape))
    return TensorInfo(tensor.name, shape, tensor.dtype, signature)


@contextlib.contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes], backend: str | None = None
) -> Model:
    """Reads a Circle or TFLite model from a path, from its bytes, or from a file opened in binary mode."""
    if isinstance(source, str | os.PathLike):
        name, data = os.fspath(source), Path(source).read_bytes()
    elif isinstance(source, bytes | bytearray | memoryview):
        name, data = "<bytes>", bytes(source)
    elif hasattr(source, "read") and not hasattr(source, "encoding"):
        name, data = str(getattr(source, "name", "<stream>")), bytes(source.read())
    else:
        raise error_like(TypeError, f"load takes a path, bytes or a binary file, not {type(source).__name__}")
    with _naming(name):
        subgraph = reader.read(data)
    registry.requested_backend(backend)  # one that cannot serve is an error now, not on the first call
    return Model(subgraph, name, backend)


def save(model: Graph | Model, path: str | os.PathLike[str]) -> None:
    """Writes a model, or the graph from `jit(function).trace(...)`: as TFLite if `path` ends in ".tflite",
    and otherwise as Circle. An existing file is replaced whole or not at all."""
    if not isinstance(model, Graph | Model):
        message = f"save takes a Model or the Graph from jit(function).trace(...), not {type(model).__name__}"
        raise error_like(TypeError, message)
    subgraph = model._subgraph if isinstance(model, Model) else exporter.export(model)
    data = writer.write(subgraph, schema.TFLITE if Path(path).suffix.lower() == ".tflite" else schema.CIRCLE)
    target = Path(os.path.realpath(path))
    # Beside the target, since a rename cannot cross file systems; `tempfile` would make it private.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
