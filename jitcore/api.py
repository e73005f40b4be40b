"""`jit`, and moving arrays to a device."""

from __future__ import annotations

import dataclasses
import functools
import logging
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    Self,
    TypeVar,
    cast,
    overload,
)

import numpy as np

from jitcore.backends import registry
from jitcore.backends.array_interface import ArrayInterface
from jitcore.backends.base import DeviceArray, Executable
from jitcore.compiler import Compiler, are_on_host, compile_anywhere, compiling
from jitcore.environment import Tag
from jitcore.environment.options import as_environment, debug_level, entered
from jitcore.errors import (
    FallbackWarning,
    InternalError,
    Position,
    UnsupportedError,
    error_like,
    is_raised_by_user,
    located,
    user_position,
)
from jitcore.frontend.capture import Capture, Tracer, is_certain
from jitcore.frontend.dispatch import MISS, Dispatcher, make_dispatcher
from jitcore.frontend.inputs import History
from jitcore.frontend.open_sizes import opened
from jitcore.frontend.packages import package_of
from jitcore.interop.methods import Method
from jitcore.interop.tensors import adopt_tensors
from jitcore.ir import graph
from jitcore.ir.dtypes import dtype_of
from jitcore.placement import adopt_arrays
from jitcore.shortcuts import CALLS_BEFORE_SHORTCUT, Shortcut, has_shortcut
from jitcore.tools.recompiles import Recompiles
from jitcore.tracing.builder import is_tracing
from jitcore.tracing.operator import Operator
from jitcore.tracing.regions import as_unsupported

if TYPE_CHECKING:
    from jitcore.explain import Explanation

Parameters = ParamSpec("Parameters")
Rest = ParamSpec("Rest")
Result = TypeVar("Result")

# Beyond this many, the specialization that went unused the longest is dropped.
MAX_SPECIALIZATIONS = 64


class CacheInfo(NamedTuple):
    hits: int
    traces: int
    compiles: int


def _never(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return MISS


class Jitted(Generic[Parameters, Result]):
    """A function that is compiled for the kinds of arguments it is called with."""

    # Each instance has a `__call__` of its own, which becomes native code once it has been used enough.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[Parameters, Result]

    def __init__(self, function: Callable[Parameters, Result], compiler: Compiler, strict: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self.traced_function, self._compiler, self._strict = function, compiler, strict
        self._history = History()
        self._latest: Dispatcher = _never
        self._dispatchers: tuple[Dispatcher, ...] = ()
        self._warned: set[str] = set()
        self._hits = self._traces = self._compiles = self._streak = 0
        self._shortcuts: weakref.WeakKeyDictionary[Dispatcher, Shortcut] = weakref.WeakKeyDictionary()
        self._native_hits = np.zeros(1, np.int64)
        self.__call__ = self._call
        self._recompiles = Recompiles(function, MAX_SPECIALIZATIONS)

    def _call(self, /, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        result: Result = self._latest(arguments, keywords)
        if result is MISS:
            return self._call_slowly(arguments, keywords)  # type: ignore[no-any-return]
        self._hits += 1
        self._streak += 1
        if self._streak == CALLS_BEFORE_SHORTCUT and (shortcut := self._shortcuts.get(self._latest)):
            self.__call__ = shortcut.call or self._call
        return result

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Jitted[Concatenate[Any, Rest], Result], instance: object, owner: type | None = None
    ) -> Jitted[Rest, Result]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else Method(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        from jitcore.interop.pickling import reduce_jitted  # loads cloudpickle

        return reduce_jitted(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<jitted {self._name}>"

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that `jit` was given."""
        backend, env, fastmath = self._compiler.backend, self._compiler.env, self._compiler.fastmath
        return {"backend": backend, "env": env, "strict": self._strict, "fastmath": fastmath}

    @property
    def recompiles(self) -> tuple[str, ...]:
        """Why each trace after the first was needed, by what had changed since the one before."""
        return tuple(self._recompiles.reasons)

    def cache_info(self) -> CacheInfo:
        """How many calls found compiled code, how many were traced, and how many programs were built."""
        return CacheInfo(self._hits + int(self._native_hits[0]), self._traces, self._compiles)

    def trace(self, /, *arguments: Any, **keywords: Any) -> graph.Graph:
        """The graph for these arguments, with captured arrays as constants. Nothing is run.

        An argument that is wrapped in `jitcore.Open` has some of its sizes left open.
        """
        with compiling():
            history, positional, named = opened(arguments, keywords)
            capture = Tracer(self.traced_function, history, DeviceArray, standalone=True).capture(
                positional, named
            )
        if capture.graph is None:
            raise _located(capture.error) from None
        return capture.graph

    def explain(self, /, *arguments: Any, **keywords: Any) -> Explanation:
        """What a call with these arguments compiles to. Nothing is run."""
        from jitcore.explain import Explanation  # loads the stage IR

        with compiling():
            capture = self._capture(*self._adopted(arguments, keywords) or (arguments, keywords))
            if capture.graph is None:
                return Explanation(self._name, fallbacks=(str(_located(capture.error)),))
            explanation = self._compiler.explain(capture.graph, capture.examples)
        return dataclasses.replace(explanation, recompiles=self.recompiles)

    def verify(self, /, *arguments: Any, **keywords: Any) -> None:
        """Raises `AssertionError` unless this call returns and writes what it does in plain NumPy.

        Both runs are on copies of the arguments. Any other side effect happens twice.
        """
        from jitcore.tools.verification import verify  # loads numpy.testing

        verify(self, *self._adopted(arguments, keywords) or (arguments, keywords))

    @property
    def _name(self) -> str:
        return getattr(self.traced_function, "__name__", "function")

    def _call_slowly(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if is_tracing():
            raise UnsupportedError(f"{self._name} is called by code that is not being traced")
        if adopted := self._adopted(arguments, keywords):
            return self(*adopted[0], **adopted[1])
        tried = {self._latest}
        while True:
            for dispatcher in self._dispatchers:
                if dispatcher not in tried and (result := dispatcher(arguments, keywords)) is not MISS:
                    self._hits += 1
                    self._promote(dispatcher)
                    return result
                tried.add(dispatcher)
            with compiling():
                # Another thread may have compiled this very call in the meantime.
                if tried.issuperset(self._dispatchers):
                    dispatcher = self._specialize(arguments, keywords)
                    self._promote(dispatcher)
                    break
        if (result := dispatcher(arguments, keywords)) is MISS:
            raise InternalError(f"the guards of {self._name} refuse the call that they were made for")
        return result

    def _adopted(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any] | None:
        given = [*arguments, *keywords.values()]
        items = adopt_arrays(given) or adopt_tensors(given)
        if items is None:
            return None
        return tuple(items[: len(arguments)]), dict(zip(keywords, items[len(arguments) :], strict=True))

    def _promote(self, dispatcher: Dispatcher) -> None:
        others = (other for other in self._dispatchers if other is not dispatcher)
        self._latest, self._dispatchers = dispatcher, (dispatcher, *others)[:MAX_SPECIALIZATIONS]
        self.__call__, self._streak = self._call, 0

    def _capture(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Capture:
        """Raises what eager Python would have. An error left in the capture is a reason to fall back."""
        capture = Tracer(self.traced_function, self._history, DeviceArray).capture(arguments, keywords)
        error = capture.error
        if error is None:
            return capture
        # Running eagerly repeats what comes before an error, and gives the user's own its true message.
        needs_replay = is_raised_by_user(error) or (capture.had_effects and not self._strict)
        is_replayed = needs_replay and are_on_host(capture.examples)
        if (self._strict or is_certain(error)) and not is_replayed:
            raise _located(error) from None
        return capture

    def _specialize(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Dispatcher:
        options = self._compiler.options
        if options.get(Tag.DISABLE) and (plain := _in_numpy(self.traced_function)):
            return functools.partial(self._run_plainly, plain, entered.get())
        self._traces += 1
        capture = self._capture(arguments, keywords)
        if reason := self._recompiles.note(capture, arguments, keywords):
            options.log(logging.INFO, f"{self._name} is traced again at {reason}")
        if capture.graph is None:
            # Only text is kept, since the error's traceback would keep the arguments alive.
            assert capture.error is not None
            error = (
                capture.error
                if isinstance(capture.error, UnsupportedError)
                else as_unsupported(capture.error)
            )
            run = functools.partial(self._run_eagerly, str(error), user_position(error.__traceback__))
            return make_dispatcher(capture, run)
        for node in graph.all_nodes(capture.graph.nodes):
            if isinstance(node, graph.Callback) and node.fallback:
                reason = f"{node.description} cannot be compiled"
                if self._strict:
                    raise UnsupportedError(node.position.describe(reason))
                self._warn(f"{reason}, so it is called from the compiled code", node.position)
        _guard_device_writes(capture, capture.graph)
        executable = self._compile(capture.graph, capture.examples)
        # What was compiled inside one `with Environment` does not serve outside it, or inside another.
        guards = capture.world.guards
        guards.add(f"{guards.hold(entered.get)}() == {guards.hold(entered.get())}")
        repeat = self._repeat_eagerly if are_on_host(capture.examples) and not self._strict else None
        dispatcher = make_dispatcher(capture, executable.run, executable.checks_arguments, repeat)
        if has_shortcut(capture, executable):
            self._shortcuts[dispatcher] = Shortcut(capture, executable, self._call, self._native_hits)
        return dispatcher

    def _compile(self, whole: graph.Graph, examples: Sequence[Any]) -> Executable:
        compiled = compile_anywhere(
            lambda compiler: compiler.compile(whole, examples),
            self._compiler,
            examples,
            self._name,
            self._warn,
        )
        self._compiles += compiled.was_built
        return compiled.executable

    def _run_plainly(
        self, plain: Callable[..., Any], within: object, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        if entered.get() != within:
            return MISS
        arguments, keywords = self._adopted(arguments, keywords) or (arguments, keywords)
        return plain(*arguments, **keywords)

    def _run_eagerly(self, cause: str, position: Position, /, *arguments: Any, **keywords: Any) -> Any:
        function: Callable[..., Any] = self.traced_function
        result = function(*arguments, **keywords)
        # Only now is it clear that the error came from tracing, and was not the function's own.
        if self._strict:
            raise UnsupportedError(position.describe(cause))
        self._warn(f"{cause}, so {self._name} runs in NumPy", position)
        return result

    def _repeat_eagerly(self, reason: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return self._run_eagerly(reason.partition("\n")[0], user_position(), *arguments, **keywords)

    def _warn(self, reason: str, position: Position) -> None:
        if (message := f"{position}: {reason}") not in self._warned:
            self._warned.add(message)
            warnings.warn_explicit(message, FallbackWarning, position.file, position.line)


def _in_numpy(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """`function` without the compiler, unless it is one of our own that only exist as traces."""
    if isinstance(function, Operator) and package_of(function.definition) != "jitcore":
        return lambda *arguments, **options: function.eagerly(arguments, options)
    return None if package_of(type(function)) == "jitcore" and not isinstance(function, Jitted) else function


def _guard_device_writes(capture: Capture, whole: graph.Graph) -> None:
    for item in capture.world.inputs.items:
        if isinstance(item.example, DeviceArray) and item.declaration.value in whole.writes:
            if item.example.stands_for_view:
                message = (
                    "a slice or other view of a device array is a copy, so this write would not reach the "
                    "original; assign to the original, as in x[1:] = x[1:] + 1, or write to a .copy()"
                )
                raise error_like(ValueError, user_position().describe(message))
            capture.world.guard(f"not {item.source}.stands_for_view")


def _located(error: Exception | None) -> Exception:
    assert error is not None
    return located(error, keeps_frames=bool(debug_level()))


@overload
def jit(
    function: Callable[Parameters, Result],
    /,
    backend: str | None = None,
    env: Any = None,
    strict: bool = False,
    fastmath: bool = False,
) -> Jitted[Parameters, Result]: ...
@overload
def jit(
    *, backend: str | None = None, env: Any = None, strict: bool = False, fastmath: bool = False
) -> Callable[[Callable[Parameters, Result]], Jitted[Parameters, Result]]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    backend: str | None = None,
    env: Any = None,
    strict: bool = False,
    fastmath: bool = False,
) -> Any:
    """Compiles a NumPy function. It gives the same results, and is used the same way.

    `backend` names where it runs: "llvm", "numba" or "opencl". `env` is an `Environment`, or what one is made
    from. With `strict`, what cannot be compiled is an error instead of running in NumPy with a
    `FallbackWarning`. `fastmath` allows results that differ from NumPy's in their last bits.
    """
    if function is None:
        return functools.partial(jit, backend=backend, env=env, strict=strict, fastmath=fastmath)
    if not callable(function):
        raise error_like(TypeError, f"jit takes a function, not {type(function).__name__}")
    return Jitted(function, Compiler(backend, as_environment(env), fastmath), strict)


def to_device(array: Any, backend: str | None = None, env: Any = None) -> DeviceArray:
    """A copy of `array` in a device's memory. Calls on it run there, and leave their results there.

    The device is that of the backend asked for, if it has one, and otherwise OpenCL's.
    """
    compiler = Compiler(backend, as_environment(env))
    (array,) = adopt_arrays([array]) or adopt_tensors([array]) or [array]
    if isinstance(array, DeviceArray):
        return array
    if isinstance(array, np.ndarray) and type(array) not in (np.ndarray, np.memmap):
        raise UnsupportedError(
            f"a {type(array).__name__} would lose its meaning on a device; pass a plain array"
        )
    if compiler.options.get(Tag.DISABLE):
        return cast(DeviceArray, np.array(array))
    array = np.asarray(array, order="C")
    return compiler.device().upload(array.astype(dtype_of(array.dtype.newbyteorder("=")).numpy, copy=False))


def synchronize() -> None:
    """Waits until all queued device work is done, and raises any error that it met."""
    for backend in registry.started_backends():
        backend.synchronize()


@functools.cache
def _jitted_operator(operator: Operator) -> Jitted[..., Any]:
    return Jitted(operator, Compiler(), strict=True)


Operator.run_alone = staticmethod(
    lambda operator, arguments, options: _jitted_operator(operator)(*arguments, **options)
)


def _apply_on_device(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    from jitcore.interop.device_operations import apply  # which builds on this module

    return apply(function, arguments, keywords)


ArrayInterface.apply = staticmethod(_apply_on_device)
