"""Loading, running and saving Circle and TFLite models."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jitcore import api
from jitcore.backends import registry
from jitcore.backends.base import DeviceArray, Executable
from jitcore.cache.models import ModelCache
from jitcore.compiler import Compiled, Compiler, compile_anywhere, compiling
from jitcore.environment import EnvironmentOptions, Tag
from jitcore.environment.options import as_environment, entered
from jitcore.errors import FallbackWarning, ForkedError, ModelError, Position, UnsupportedError, error_like
from jitcore.explain import Explanation
from jitcore.ir.graph import Graph
from jitcore.plugins import load_directory
from jitcore.serialize import container, files, importer, magic, packer, reader, schema, verifier
from jitcore.serialize.custom import declared_operators
from jitcore.serialize.subgraph import Quantization, Tensor
from jitcore.serialize.summary import summarize
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import is_tracing
from jitcore.tracing.operator import Operator


class TensorInfo(NamedTuple):
    """An input or output as the file declares it. `signature` is `shape` with None for each open size."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    signature: tuple[int | None, ...]
    quantization: Quantization | None


# The options that decide what a file is read as.
_READING_TAGS = (Tag.MAGIC_NUMBER_CONFIGS, Tag.MAGIC_NUMBER_VERIFICATIONS, Tag.COMPILER_PLUGIN_LIBRARY_DIR)
_everything_loaded: weakref.WeakSet[_Loaded] = weakref.WeakSet()


class _Loaded:
    """What a model and its signatures share. A variable that is not in `state` has its first value."""

    def __init__(
        self,
        contents: files.Contents,
        backend: str | None,
        env: Any,
        custom: Mapping[str, Operator],
        reading: Mapping[Tag, Any],
    ) -> None:
        self.contents, self.compiler = contents, Compiler(backend, as_environment(env))
        self._custom, self._reading = custom, reading
        plugins, _ = load_directory(EnvironmentOptions(reading), Tag.COMPILER_PLUGIN_LIBRARY_DIR)
        self._served = {**declared_operators(plugins), **custom}
        with _naming(contents.name):
            verifier.verify(file := container.unpack(contents.data))
            self.file = magic.rewrite(file, reading.get(Tag.MAGIC_NUMBER_CONFIGS, ()))
            magic.verify(self.file, reading.get(Tag.MAGIC_NUMBER_VERIFICATIONS, ()))
            main, self.signatures = reader.read(self.file, self._served)
        names = (tuple(tensor.name for tensor in tensors) for tensors in (main.inputs, main.outputs))
        self.entries: dict[str | None, reader.Signature] = {None: reader.Signature(main, *names)}
        self.entries.update(self.signatures.items())
        self._cache = ModelCache(contents, self.file)
        self.state: dict[Tensor, Any] = {}
        self.lock = threading.Lock()
        _everything_loaded.add(self)

    def compile(
        self, key: str | None, trace: Callable[[], Graph], arrays: Sequence[Any], compiler: Compiler
    ) -> Compiled:
        if self.entries[key].subgraph.operators.intersection(self._served.values()):
            return compiler.compile(trace(), arrays)
        choices = key, [*map(_layout, arrays)], self._reading.get(Tag.MAGIC_NUMBER_CONFIGS)
        return self._cache.compile(compiler, choices, trace, arrays)

    @property
    def is_immutable(self) -> bool:
        """Whether it has neither state, nor an operator of the user's that could be defined anew."""
        return not self._served and not self._variables()

    def _variables(self) -> list[Tensor]:
        return [tensor for entry in self.entries.values() for tensor in entry.subgraph.variables]

    def __reduce__(self) -> tuple[Any, ...]:
        """With the bytes of the file, which may be gone or changed by then, and without compiled code."""
        contents, env = files.Contents(self.contents.name, self.contents.data[:]), self.compiler.env
        with self.lock:
            variables = enumerate(self._variables())
            state = {n: np.asarray(self.state[item]) for n, item in variables if item in self.state}
        arguments = contents, self.compiler.backend, env and env.options.given, self._custom, self._reading
        return _Loaded, arguments, state

    def __setstate__(self, state: Mapping[int, Any]) -> None:
        variables = self._variables()
        self.state = {variables[number]: value for number, value in state.items()}


def _forget_locks() -> None:
    """The thread that held one is not in the child. Its call had not yet changed the state."""
    for loaded in _everything_loaded:
        loaded.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_locks)


def _never(*inputs: Any) -> Any:
    return NotImplemented


class Model:
    """A loaded model. Call it with an array for each of `inputs`, in order or by name.

    It is compiled on the first call, which is also when anything that cannot run is reported.
    """

    def __init__(self, loaded: _Loaded, key: str | None = None) -> None:
        entry = loaded.entries[key]
        self._loaded, self._key = loaded, key
        self._source, self._subgraph = loaded.contents.name, entry.subgraph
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
        return {key: Signature(self._loaded, key) for key in self._loaded.signatures}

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

    def __reduce__(self) -> tuple[Any, ...]:
        parts = type(self), (self._loaded, self._key)
        return (_unpickled, (pickle.dumps(parts),)) if self._loaded.is_immutable else parts

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{item.name}: {item.dtype} {item.signature}" for item in items)
            for items in (self.inputs, self.outputs)
        )
        return f"<Model {self._source} ({inputs}) -> ({outputs})>"

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        is_usual = len(inputs) == len(self.inputs) and not named and entered.get() is self._latest_within
        try:
            results = self._latest(*inputs) if is_usual else NotImplemented
            if results is NotImplemented:
                results = self._call_slowly(self._checked(inputs, named))
        except MemoryError as error:
            raise error_like(MemoryError, f"{self._source}: {error or 'out of memory'}") from None
        return results[0] if len(results) == 1 else results

    def explain(self, /, *inputs: Any, **named: Any) -> Explanation:
        """What a call with these inputs compiles to; with none, a call with the shapes in the file."""
        if not inputs and not named:
            inputs = tuple(np.zeros(item.shape, item.dtype) for item in self.inputs)
        arrays = self._checked(inputs, named) + [tensor.first_value() for tensor in self._variables]
        with compiling():
            return self._loaded.compiler.explain(self._graph_for(arrays), arrays)

    def _call_slowly(self, arrays: list[Any]) -> tuple[Any, ...]:
        if is_tracing() and self._variables:
            raise UnsupportedError(
                f"{self._source} keeps state between calls, so it cannot be part of a trace"
            )
        if is_tracing():
            with _naming(self._source):
                results = importer.trace(self._source, self._subgraph, [*map(primitives.as_array, arrays)])
            return tuple(result.copied() for result in results)
        outputs: tuple[Any, ...] = (
            self._with_state(self._run, *arrays) if self._variables else self._run(*arrays)
        )
        return outputs

    def _with_state(self, run: Callable[..., Any], *inputs: Any) -> Any:
        """Calls take turns, and one that fails changes nothing."""
        state, count = self._loaded.state, len(self.outputs)
        with self._loaded.lock:
            results = run(
                *inputs, *[state[item] if item in state else item.first_value() for item in self._variables]
            )
            if results is NotImplemented:
                return results
            state.update(zip(self._variables, results[count:], strict=True))
        return results[:count]

    def _run(self, *given: Any) -> tuple[Any, ...]:
        """On checked inputs, and then the variables, which follow the inputs to where they are."""
        count = len(self.inputs)
        homes = {getattr(array, "backend", None) for array in given[:count]} - {None}
        held = (
            item if getattr(item, "backend", None) in homes else np.asarray(item) for item in given[count:]
        )
        arrays = [*given[:count], *held]
        layouts = tuple((_layout(array), getattr(array, "backend", None)) for array in arrays)
        key = layouts, tuple(options.key(Tag) for options in entered.get())
        executable = self._executables.get(key) or self._compile(key, arrays, None)
        if (results := executable.run(*arrays)) is NotImplemented:  # it was for a parent process's device
            executable = self._compile(key, arrays, executable)
            results = executable.run(*arrays)
        run = functools.partial(self._with_state, executable.run) if self._variables else executable.run
        self._latest, self._latest_within = run if executable.checks_arguments else _never, entered.get()
        return tuple(results)

    def _compile(self, key: object, arrays: list[Any], unusable: Executable | None) -> Executable:
        with compiling():
            if self._executables.get(key, unusable) is unusable:
                build = functools.partial(
                    self._loaded.compile, self._key, lambda: self._graph_for(arrays), arrays
                )
                compiled = compile_anywhere(build, self._loaded.compiler, arrays, self._source, _warn)
                if len(self._executables) >= api.MAX_SPECIALIZATIONS:
                    del self._executables[next(iter(self._executables))]
                self._executables[key] = compiled.executable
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


@functools.lru_cache(4)
def _unpickled(pickled: bytes) -> Model:
    """Pools of workers unpickle a model for each task, and should compile it only for the first."""
    kind, arguments = pickle.loads(pickled)
    model: Model = kind(*arguments)
    return model


def _warn(reason: str, position: Position) -> None:
    warnings.warn_explicit(f"{position}: {reason}", FallbackWarning, position.file, position.line)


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
    compiler = Compiler(backend, as_environment(env))
    reading = {tag: value for tag, value in compiler.options.items() if tag in _READING_TAGS}
    loaded = _Loaded(files.read(source), backend, compiler.env, dict(custom or {}), reading)
    # One that cannot serve is an error now, not on the first call. A forked child will use the CPU.
    with contextlib.suppress(ForkedError):
        registry.requested_backend(backend, compiler.layers)
    return Model(loaded)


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
        # Programs that only run models should not wait for these.
        from jitcore.serialize import calls, exporter, writer
        from jitcore.transforms.simplify import simplify

        file = writer.write(exporter.export(simplify(calls.expanded(model, narrow)), narrow))
    identifier = schema.TFLITE if Path(path).suffix.lower() == ".tflite" else schema.CIRCLE
    with _naming(model._source if isinstance(model, Model) else os.fspath(path)):
        files.write(path, packer.pack(file, identifier), file.attachments())
