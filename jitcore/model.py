"""Loading, running and saving Circle and TFLite models."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jitcore import api
from jitcore.backends import registry
from jitcore.backends.base import DeviceArray, Executable
from jitcore.compiler import Compiler, compiling
from jitcore.environment import Tag
from jitcore.environment.options import as_environment, entered
from jitcore.errors import ModelError, UnsupportedError, error_like
from jitcore.explain import Explanation
from jitcore.ir.graph import Graph
from jitcore.plugins import load_directory
from jitcore.serialize import (
    calls,
    container,
    exporter,
    files,
    importer,
    magic,
    packer,
    reader,
    schema,
    verifier,
    writer,
)
from jitcore.serialize.custom import declared_operators
from jitcore.serialize.subgraph import Quantization, Tensor
from jitcore.serialize.summary import summarize
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import is_tracing
from jitcore.tracing.operator import Operator
from jitcore.transforms.simplify import simplify


class TensorInfo(NamedTuple):
    """An input or output as the file declares it. `signature` is `shape` with None for each open size."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    signature: tuple[int | None, ...]
    quantization: Quantization | None


@dataclass
class _Loaded:
    """What a model and its signatures share. A variable that is not in `state` has its first value."""

    file: container.ModelFile
    source: str
    compiler: Compiler
    signatures: dict[str, reader.Signature]
    state: dict[Tensor, Any] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


def _never(*inputs: Any) -> Any:
    return NotImplemented


class Model:
    """A loaded model. Call it with an array for each of `inputs`, in order or by name.

    It is compiled on the first call, which is also when anything that cannot run is reported.
    """

    def __init__(self, loaded: _Loaded, entry: reader.Signature) -> None:
        self._loaded, self._source, self._subgraph = loaded, loaded.source, entry.subgraph
        self._variables = entry.subgraph.variables
        self._graph: Graph | None = None
        self._executables: dict[object, Executable] = {}
        # The latest program, if it checks its own arguments: then a call needs no Python beyond `__call__`.
        self._latest: Callable[..., Any] = _never
        self._latest_within = entered.get()
        self.inputs = tuple(map(_describe, entry.input_names, entry.subgraph.inputs))
        self.outputs = tuple(map(_describe, entry.output_names, entry.subgraph.outputs))

    @functools.cached_property
    def signatures(self) -> dict[str, Signature]:
        return {key: Signature(self._loaded, entry) for key, entry in self._loaded.signatures.items()}

    @property
    def metadata(self) -> dict[str, bytes]:
        file = self._loaded.file
        return {
            container.text(item.name): file.contents(item).tobytes() for item in file.tables.metadata or ()
        }

    @property
    def graph(self) -> Graph:
        """The graph for the shapes in the file. Variables are extra inputs, and their next values outputs."""
        layouts = [(tensor.shape, None) for tensor in self._subgraph.inputs + self._variables]
        with compiling(), _naming(self._source):
            self._graph = self._graph or importer.build_graph(self._source, self._subgraph, layouts)
        return self._graph

    def summary(self) -> dict[str, Any]:
        """The operators, options, tensors and sizes in the file, as `jitcore inspect --json` prints them."""
        entries = [self._subgraph, *(entry.subgraph for entry in self._loaded.signatures.values())]
        with _naming(self._source):
            return summarize(
                self._loaded.file, reader.listing([x for item in entries for x in item.unsupported])
            )

    def reset(self) -> None:
        """Gives the variable tensors their first values again."""
        with self._loaded.lock:
            self._loaded.state.clear()

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{item.name}: {item.dtype} {item.signature}" for item in items)
            for items in (self.inputs, self.outputs)
        )
        return f"<Model {self._source} ({inputs}) -> ({outputs})>"

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        is_usual = len(inputs) == len(self.inputs) and not named and entered.get() is self._latest_within
        results = self._latest(*inputs) if is_usual else NotImplemented
        if results is NotImplemented:
            results = self._call_slowly(self._checked(inputs, named))
        return results[0] if len(results) == 1 else results

    def explain(self, /, *inputs: Any, **named: Any) -> Explanation:
        """What a call with these inputs compiles to; with none, a call with the shapes in the file."""
        if not inputs and not named:
            inputs = tuple(np.zeros(item.shape, item.dtype) for item in self.inputs)
        arrays = self._checked(inputs, named) + [tensor.first_value() for tensor in self._variables]
        with compiling():
            return self._loaded.compiler.explain(self._graph_for(arrays), arrays)

    def _call_slowly(self, arrays: list[Any]) -> tuple[Any, ...]:
        if self._variables:
            return self._call_with_state(arrays)
        if is_tracing():
            with _naming(self._source):
                results = importer.trace(self._source, self._subgraph, [*map(primitives.as_array, arrays)])
            return tuple(result.copied() for result in results)
        executable = self._executable(arrays)
        self._latest, self._latest_within = (
            executable.run if executable.checks_arguments else _never,
            entered.get(),
        )
        return tuple(executable.run(*arrays))

    def _call_with_state(self, arrays: list[Any]) -> tuple[Any, ...]:
        """Calls take turns, and one that fails changes nothing. The state stays where the inputs are."""
        if is_tracing():
            raise UnsupportedError(
                f"{self._source} keeps state between calls, so it cannot be part of a trace"
            )
        state, homes = self._loaded.state, {getattr(array, "backend", None) for array in arrays}
        with self._loaded.lock:
            for tensor in self._variables:
                value = state[tensor] if tensor in state else tensor.first_value()
                is_at_home = isinstance(value, DeviceArray) and value.backend in homes
                arrays.append(value if is_at_home else np.asarray(value))
            results = tuple(self._executable(arrays).run(*arrays))
            state.update(zip(self._variables, results[len(self.outputs) :], strict=True))
        return results[: len(self.outputs)]

    def _executable(self, arrays: list[Any]) -> Executable:
        layouts = tuple((_layout(array), getattr(array, "backend", None)) for array in arrays)
        key = layouts, tuple(options.key(Tag) for options in entered.get())
        return self._executables.get(key) or self._compile(key, arrays)

    def _compile(self, key: object, arrays: list[Any]) -> Executable:
        with compiling():
            if key not in self._executables:
                executable = self._loaded.compiler.compile(self._graph_for(arrays), arrays).executable
                if len(self._executables) >= api.MAX_SPECIALIZATIONS:
                    del self._executables[next(iter(self._executables))]
                self._executables[key] = executable
            return self._executables[key]

    def _graph_for(self, arrays: list[Any]) -> Graph:
        layouts = [*map(_layout, arrays)]
        if layouts == [(item.shape, None) for item in self._subgraph.inputs + self._variables]:
            return self.graph
        with _naming(f"{self._source} with inputs of shape {', '.join(str(item.shape) for item in arrays)}"):
            return importer.build_graph(self._source, self._subgraph, layouts)

    def _ordered(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """An input goes by the name in `inputs`, and by any that a signature gives it."""
        names = [item.name for item in self.inputs]
        tensors = self._subgraph.inputs
        positions = {
            name: tensors.index(tensor)
            for entry in self._loaded.signatures.values()
            for name, tensor in zip(entry.input_names, entry.subgraph.inputs, strict=True)
            if tensor in tensors
        } | {name: position for position, name in enumerate(names)}
        takes = f"{self._source} takes {len(names)} input{'s' * (len(names) != 1)} ({', '.join(names)})"
        given = dict(enumerate(inputs))
        for name, array in named.items():
            if name not in positions or positions[name] in given:
                raise error_like(TypeError, f"{takes}, not {'a second ' * (name in positions)}{name!r}")
            given[positions[name]] = array
        if sorted(given) != [*range(len(names))]:
            raise error_like(TypeError, f"{takes}, not {len(given)}")
        return [given[position] for position in range(len(names))]

    def _checked(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The inputs, with NumPy arrays made row-major, aligned and in this machine's byte order."""
        with _naming(self._source):
            reader.require_supported(self._subgraph)
        if named or len(inputs) != len(self.inputs):
            inputs = self._ordered(inputs, named)
        arrays = []
        for number, (tensor, given) in enumerate(zip(self._subgraph.inputs, inputs, strict=True)):
            array = given if isinstance(given, DeviceArray | Array) else np.asarray(given)
            shape = tuple(map(int, array.shape))  # makes a trace settle its sizes
            role = f"input {number} ({self.inputs[number].name}) of {self._source}"
            if array.dtype.newbyteorder("=") != tensor.dtype:
                raise error_like(TypeError, f"{role} must have dtype {tensor.dtype}, not {array.dtype}")
            if not tensor.admits(shape):
                raise error_like(ValueError, f"{role} must have shape {tensor.signature}, not {shape}")
            arrays.append(
                np.require(array, tensor.dtype, ["C", "A"]) if isinstance(array, np.ndarray) else array
            )
        return arrays


class Signature(Model):
    """One of a model's named entry points. It returns its outputs by name, and shares the model's state."""

    def __call__(self, /, *inputs: Any, **named: Any) -> dict[str, Any]:
        returned = super().__call__(*inputs, **named)
        results = returned if isinstance(returned, tuple) else (returned,)
        return {item.name: result for item, result in zip(self.outputs, results, strict=True)}


def _layout(array: Any) -> importer.Layout:
    return array.shape, array.steps if isinstance(array, DeviceArray) else None


def _describe(name: str, tensor: Tensor) -> TensorInfo:
    return TensorInfo(name, tensor.shape, tensor.dtype, tensor.signature, tensor.quantization)


@contextlib.contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None


def load(
    source: files.Source,
    backend: str | None = None,
    env: Any = None,
    *,
    custom: Mapping[str, Operator] | None = None,
) -> Model:
    """Reads a Circle or TFLite model from a path, from its bytes, or from a file opened in binary mode.

    `env` is as for `jit`. `custom` gives the `jitcore.op` that serves each name of a CUSTOM operator.
    """
    for key, operator in (custom or {}).items():
        if not isinstance(operator, Operator):
            raise error_like(
                TypeError, f"custom[{key!r}] must be a jitcore.op, not {type(operator).__name__}"
            )
    name, data = files.read(source)
    compiler = Compiler(backend, as_environment(env))
    options = compiler.options
    plugins, _ = load_directory(options, Tag.COMPILER_PLUGIN_LIBRARY_DIR)
    with _naming(name):
        verifier.verify(file := container.unpack(data))
        file = magic.rewrite(file, options.get(Tag.MAGIC_NUMBER_CONFIGS, ()))
        magic.verify(file, options.get(Tag.MAGIC_NUMBER_VERIFICATIONS, ()))
        main, signatures = reader.read(file, {**declared_operators(plugins), **(custom or {})})
    # One that cannot serve is an error now, not on the first call.
    registry.requested_backend(backend, compiler.layers)
    inputs, outputs = (tuple(tensor.name for tensor in tensors) for tensors in (main.inputs, main.outputs))
    return Model(_Loaded(file, name, compiler, signatures), reader.Signature(main, inputs, outputs))


def save(model: Graph | Model, path: str | os.PathLike[str], *, dtype: Any = None) -> None:
    """Writes a model, or the graph from `jit(function).trace(...)`: as TFLite if `path` ends in ".tflite",
    and otherwise as Circle. An existing file is replaced whole or not at all.

    With `dtype="float32"`, a graph's float64 is saved as float32 and its int64 as int32.
    """
    if not isinstance(model, Graph | Model):
        message = f"save takes a Model or the Graph from jit(function).trace(...), not {type(model).__name__}"
        raise error_like(TypeError, message)
    narrow = dtype is not None
    if narrow and (isinstance(model, Model) or dtype not in ("float32", np.float32, np.dtype(np.float32))):
        raise error_like(ValueError, 'dtype must be None, or "float32" to narrow a traced graph')
    if isinstance(model, Model):
        file = model._loaded.file
    else:
        file = writer.write(exporter.export(simplify(calls.expanded(model, narrow)), narrow))
    identifier = schema.TFLITE if Path(path).suffix.lower() == ".tflite" else schema.CIRCLE
    files.write(path, packer.pack(file, identifier), file.attachments())
