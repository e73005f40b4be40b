"""A program's host statements as a Python function, for backends whose kernels are launched from Python."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.backends.python_source import PythonWriter, interpreter_namespace, python_names, type_name
from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.expr import Apply, Index, Var, as_expr
from jitcore.ir.loop import Launch, LoopProgram, Resources, nodes_in
from jitcore.ir.statement import Allocate, ArrayView, Callback, ScalarArgument, Statement

Layout = tuple[Any, np.dtype[Any], tuple[int, ...], tuple[int, ...]]


class Runtime(abc.ABC):
    """The memory and launches of one call. Memory is whatever the backend likes; the host only indexes it.

    A layout is memory with the dtype, shape and strides (in elements) of the array that it holds.
    """

    @abc.abstractmethod
    def argument(self, array: Any, dtype: np.dtype[Any], written: bool) -> Any:
        """The memory of an argument, from its lowest address, as elements of `dtype`."""

    @abc.abstractmethod
    def constant(self, number: int) -> Any: ...

    @abc.abstractmethod
    def allocate(self, size: int) -> Any:
        """`size` bytes."""

    @abc.abstractmethod
    def typed(self, memory: Any, dtype: np.dtype[Any]) -> Any: ...

    @abc.abstractmethod
    def launch(self, number: int, tasks: int, *arguments: Any) -> None: ...

    @abc.abstractmethod
    def fetch(self, layout: Layout) -> NDArray[Any]: ...

    @abc.abstractmethod
    def send(self, layout: Layout, array: Any) -> None: ...

    @abc.abstractmethod
    def finish(self, results: Sequence[Layout]) -> tuple[Any, ...]: ...

    def call(
        self, function: Callable[..., Sequence[Any]], arguments: Sequence[Layout], results: Sequence[Layout]
    ) -> None:
        arrays = [self.fetch(layout) for layout in arguments]
        for layout, array in zip(results, call_back(function, arrays), strict=True):
            self.send(layout, array)


def call_back(function: Callable[..., Sequence[Any]], arrays: Sequence[NDArray[Any]]) -> Sequence[Any]:
    for array in arrays:
        array.flags.writeable = False
    return function(*arrays)


def memory_of(array: NDArray[Any]) -> NDArray[Any]:
    """Everything from the lowest address of `array` to its highest, as a vector."""
    array = np.asarray(array)
    if array.flags.c_contiguous:
        return array.reshape(-1)
    low, high = np.lib.array_utils.byte_bounds(array)
    lowest = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    return np.lib.stride_tricks.as_strided(lowest, [(high - low) // array.itemsize], [array.itemsize])


def span_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie between an array's lowest and highest address, inclusive."""
    return (
        0
        if 0 in shape
        else 1 + sum(abs(step) * (extent - 1) for extent, step in zip(shape, strides, strict=True))
    )


def strided(memory: Any, dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int]) -> NDArray[Any]:
    """The array with this layout whose lowest address is the start of `memory`."""
    if 0 in shape:
        return np.empty(shape, dtype)
    origin = sum(-stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True) if stride < 0)
    return np.ndarray(
        shape, dtype, memory, origin * dtype.itemsize, [step * dtype.itemsize for step in strides]
    )


class _HostWriter(PythonWriter):
    def __init__(self, program: LoopProgram) -> None:
        super().__init__(program, python_names())
        self.program = program

    def dtype(self, dtype: np.dtype[Any]) -> str:
        return f"{dtype.name}_dtype"

    def sizes(self, values: Sequence[Index]) -> str:
        return f"({''.join(text + ', ' for text in self.evaluate([*map(as_expr, values)]))})"

    def layouts(self, views: Sequence[ArrayView]) -> str:
        texts = (
            f"({self.names(v.buffer)}, {self.dtype(v.dtype.numpy)}, "
            f"{self.sizes(v.shape)}, {self.sizes(v.strides)})"
            for v in views
        )
        return f"[{', '.join(texts)}]"

    def fail(self, report: list[str]) -> None:
        self.line(f"raise resources.failures[{report[0]} - 1].exception([{', '.join(report[1:])}])")

    def other(self, statement: Statement, values: list[str]) -> None:
        match statement:
            case Launch(kernel=kernel):
                arguments = [
                    str(self.program.kernels.index(kernel)),
                    values[0],
                    *map(self.names, kernel.buffers),
                    *values[1:],
                ]
                self.line(f"runtime.launch({', '.join(arguments)})  # {self.names(kernel)}")
            case Allocate(buffer=buffer):
                memory = f"runtime.allocate(({values[0]}) * {buffer.dtype.size})"
                self.line(f"{self.names(buffer)} = runtime.typed({memory}, {self.dtype(buffer.dtype.numpy)})")
            case Callback():
                function = f"resources.functions[{self.program.callbacks.index(statement)}]"
                arrays = f"{self.layouts(statement.arguments)}, {self.layouts(statement.results)}"
                self.line(f"runtime.call({function}, {arrays})")

    def function(self) -> None:
        signature = self.program.signature
        parameters = [self.names.fresh("argument") for _ in signature.arguments]
        nodes = (node for node in nodes_in(self.program.body) if isinstance(node, Apply))
        if any(node.dtype not in (INDEX, BOOL) for node in nodes):
            self.line('@np.errstate(all="ignore")')
        self.line(f"def host({', '.join(['runtime', *parameters])}):")
        with self.indented():
            for number, (name, argument) in enumerate(zip(parameters, signature.arguments, strict=True)):
                self._bind(name, argument, number in signature.written)
            for number, buffer in enumerate(self.program.constants):
                self.line(f"{self.names(buffer)} = runtime.constant({number})")
            for slot in self.program.workspace:
                name = self.names.fresh("slot")
                self.line(f"{name} = runtime.allocate({self.evaluate([as_expr(slot.size)])[0]})")
                for buffer in slot.buffers:
                    self.line(
                        f"{self.names(buffer)} = runtime.typed({name}, {self.dtype(buffer.dtype.numpy)})"
                    )
            self.block(self.program.body)
            self.line(f"return runtime.finish({self.layouts(signature.results)})")

    def _bind(self, name: str, argument: ArrayView | ScalarArgument, written: bool) -> None:
        if isinstance(argument, ScalarArgument):
            variables, kind = argument.variables, type_name(argument.dtype)
            value = name if variables[0].dtype is INDEX else f"{kind}({name})"
            if argument.dtype.is_compound:
                value = f"np.array([{name}], {kind}).view({type_name(variables[0].dtype)})"
            self.line(f"{', '.join(map(self.names, variables))}{',' * argument.dtype.is_compound} = {value}")
            return
        for axis, (extent, stride) in enumerate(zip(argument.shape, argument.strides, strict=True)):
            if isinstance(extent, Var):
                self.line(f"{self.names(extent)} = {name}.shape[{axis}]")
            if isinstance(stride, Var) and stride in self.program.signature.stride_variables:
                self.line(f"{self.names(stride)} = {name}.strides[{axis}] // {argument.dtype.size}")
        memory = f"runtime.argument({name}, {self.dtype(argument.buffer.dtype.numpy)}, {written})"
        self.line(f"{self.names(argument.buffer)} = {memory}")


def host_source(program: LoopProgram) -> str:
    writer = _HostWriter(program)
    writer.function()
    return writer.source


def load_host(source: str, resources: Resources) -> Callable[..., tuple[Any, ...]]:
    """A function of a `Runtime` and the program's arguments."""
    namespace: dict[str, Any] = interpreter_namespace() | {"resources": resources}
    exec(compile(source, "<jitcore host>", "exec"), namespace)
    host: Callable[..., tuple[Any, ...]] = namespace["host"]
    return host
