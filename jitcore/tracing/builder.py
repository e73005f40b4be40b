"""The state of one trace: the regions being filled, and the memory that arrays are views of."""

from __future__ import annotations

import contextlib
import contextvars
import enum
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from jitcore.errors import JitcoreError, UnsupportedError, user_position
from jitcore.ir import graph
from jitcore.ir.buffer import dense_strides
from jitcore.ir.expr import Index, Var

if TYPE_CHECKING:
    from jitcore.tracing.array import Array
    from jitcore.tracing.view import View

NodeType = TypeVar("NodeType", bound=graph.Node)


class Library(Protocol):
    """NumPy's functions on symbolic arrays."""

    def implementation(self, function: object) -> Callable[..., Any] | None: ...

    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any: ...


@dataclass(eq=False)
class Scope:
    """A region while it is traced."""

    nodes: list[graph.Node] = field(default_factory=list)
    # For outer storage written here, the contents on the other side: outside while the scope is active,
    # and at its end while it is not.
    written: dict[Storage, graph.Value] = field(default_factory=dict)
    read: set[Storage] = field(default_factory=set)
    modified: set[Storage] = field(default_factory=set)
    outdated: set[Storage] = field(default_factory=set)
    symbols: dict[graph.Value, Var] = field(default_factory=dict)

    def swap_contents(self) -> None:
        for storage, value in self.written.items():
            storage.value, self.written[storage] = value, storage.value


class Layout(enum.IntEnum):
    """How much of NumPy's strides tracing knows. Where paths meet, the greatest holds."""

    KNOWN = 0
    KNOWN_ORDER = 1  # there may be gaps between elements
    UNKNOWN = 2


@dataclass(frozen=True)
class Derivation:
    """`view` of a storage holds a copy, where NumPy has `function(source, shape)`, which may be a view."""

    function: Callable[[Any, tuple[int, ...]], Any]
    source: Array
    view: View | None = None


class Storage:
    """The memory behind an array and its views. `value` is what it holds at this point of the trace.

    An array that a branch or loop produces gets storage of its own, although at run time it may be another
    array. Such storages are *twins*. Writing to one outdates the other, which then cannot be read.
    """

    def __init__(self, value: graph.Value, strides: tuple[Index, ...] | None = None) -> None:
        self.value = value
        self.strides = dense_strides(value.shape, value.order) if strides is None else strides
        builder = current()
        self.scope = builder.scope
        self.layout = Layout.UNKNOWN if value in builder.unordered else Layout.KNOWN
        self.writeable: bool | None = True  # None if that depends on the path taken
        self.is_input = False
        self.twins: set[Storage] = set()
        # Which memory this is at run time, and where in it: see `places`.
        self.identity: Array | int = next(builder.identities)
        self.place: tuple[Array, ...] = ()
        self.is_lost = False
        self.derivation: Derivation | None = None
        # False at run time if the variable that held it was never assigned.
        self.assigned: Array | bool = True
        # A number whose type depends on the path taken is, at run time, `variants[choice]`.
        self.variants: tuple[Array, ...] = ()
        self.choice: Array | int = 0
        self.is_rounded = False  # whether `value` may only be near the integer that it is

    def replace(self, value: graph.Value) -> None:
        scope = current().scope
        if scope is not self.scope:
            scope.written.setdefault(self, self.value)
        scope.modified.add(self)
        current().journal.append((self, self.value, scope))
        self.value = value

    def read(self) -> graph.Value:
        builder = current()
        if self.twins:
            if builder.is_outdated(self):
                raise UnsupportedError(AMBIGUOUS_WRITE)
            builder.scope.read.add(self)
        return self.value

    def redirect(self, target: Array, source: Array) -> bool:
        """Lets storage that stands for other memory carry out an assignment to its view `target`."""
        return False

    def write(self, value: graph.Value) -> None:
        current().scope.outdated.update(self.twins)
        self.replace(value)


AMBIGUOUS_WRITE = (
    "an array is written in place while a branch or loop decides which array it is; "
    "copy it first, or assign with `name[...] = value` instead of rebinding the name"
)


class Builder:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.scopes = [Scope()]
        self.prologue: list[graph.Node] = []
        self.node_count = 0
        self.identities = itertools.count(1)
        self.unordered: set[graph.Value] = set()  # whose order in NumPy's memory depends on the path taken
        self.journal: list[tuple[Storage, graph.Value, Scope]] = []  # what each write replaced, and where
        self.open_handlers = 0  # `try` blocks around this point, which run-time errors would not reach

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    @contextlib.contextmanager
    def activate(self) -> Iterator[Builder]:
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        """Traces into `scope`. Its writes are undone on leaving and redone when it is entered again."""
        scope.swap_contents()
        self.scopes.append(scope)
        try:
            yield scope
        finally:
            self.scopes.pop()
            scope.swap_contents()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Takes back everything traced inside if it ends in an `UnsupportedError`."""
        scope, count, mark = self.scope, len(self.scope.nodes), len(self.journal)
        written, outdated, symbols = dict(scope.written), set(scope.outdated), dict(scope.symbols)
        try:
            yield
        except UnsupportedError:
            for storage, value, owner in reversed(self.journal[mark:]):
                if owner is scope:
                    storage.value = value
            del scope.nodes[count:], self.journal[mark:]
            scope.written, scope.outdated, scope.symbols = written, outdated, symbols
            raise

    @contextlib.contextmanager
    def outermost(self) -> Iterator[None]:
        """Traces into the start of the function, for what does not depend on where it is first used."""
        scopes, self.scopes = self.scopes, self.scopes[:1]
        body, self.scope.nodes = self.scope.nodes, self.prologue
        try:
            yield
        finally:
            self.scope.nodes, self.scopes = body, scopes

    def is_outdated(self, storage: Storage) -> bool:
        return any(storage in scope.outdated for scope in self.scopes)

    def emit(
        self,
        kind: type[NodeType],
        inputs: Sequence[graph.Value],
        outputs: Sequence[graph.Value],
        **fields: Any,
    ) -> NodeType:
        node = kind(inputs=list(inputs), outputs=list(outputs), position=user_position(), **fields)
        for value in outputs:
            value.producer = value.producer or node
        if self.unordered and not self.unordered.isdisjoint(inputs):
            self.unordered.update(value for value in outputs if len(value.shape) > 1)
        self.scope.nodes.append(node)
        self.node_count += 1
        return node


_active: contextvars.ContextVar[Builder | None] = contextvars.ContextVar("jitcore_builder", default=None)


def is_tracing() -> bool:
    return _active.get() is not None


def current() -> Builder:
    builder = _active.get()
    if builder is None:
        raise JitcoreError("a traced array was used after its function had been traced; return it instead")
    return builder
