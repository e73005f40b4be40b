"""The graph IR: whole arrays in SSA form, with loops and branches as regions.

Sizes are index expressions over symbols, which graph inputs, `Symbol` nodes and loops bind. A region may
use any value defined before its node. Some nodes *consume* inputs: the memory is theirs to overwrite, and
nothing may use those values afterwards. That is how an in-place write stays in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from jitcore.errors import Failure, Position
from jitcore.ir.combiner import Combiner
from jitcore.ir.dtypes import DType
from jitcore.ir.expr import TRUE, Expr, Index, Var, variables_of
from jitcore.ir.index import Axis

Shape = tuple[Index, ...]


@dataclass(eq=False)
class Value:
    """An immutable array. `order` lists its axes from outermost to innermost, as NumPy would lay it out."""

    dtype: DType
    shape: Shape
    order: tuple[int, ...] | None = None
    name: str = ""
    producer: Node | None = field(default=None, repr=False)

    def like(self) -> Value:
        return Value(self.dtype, self.shape, self.order, self.name)


@dataclass(eq=False)
class Region:
    parameters: list[Value]
    nodes: list[Node]
    results: list[Value]


@dataclass(eq=False, kw_only=True)
class Node:
    inputs: list[Value]
    outputs: list[Value]
    position: Position

    @property
    def regions(self) -> Sequence[Region]:
        return ()

    @property
    def consumed(self) -> Sequence[Value]:
        return ()

    @property
    def expressions(self) -> Sequence[Index]:
        return ()

    @property
    def symbols(self) -> frozenset[Var]:
        """The variables that this node mentions, its own included."""
        return variables_of([*self.expressions, *(size for value in self.outputs for size in value.shape)])


@dataclass(eq=False, kw_only=True)
class Constant(Node):
    data: NDArray[Any]


@dataclass(eq=False, kw_only=True)
class Empty(Node):
    """An array whose elements are yet to be written."""


@dataclass(eq=False, kw_only=True)
class Iota(Node):
    """Each element is `element`, a function of its position and of symbols."""

    positions: tuple[Var, ...]
    element: Expr

    @property
    def expressions(self) -> Sequence[Index]:
        return (self.element,)


@dataclass(eq=False, kw_only=True)
class Map(Node):
    """Each element is `element`, over the inputs' elements. Inputs have the output's shape, or rank zero."""

    operands: tuple[Var, ...]
    element: Expr

    @property
    def expressions(self) -> Sequence[Index]:
        return (self.element,)

    @property
    def is_copy(self) -> bool:
        return self.operands == (self.element,) and self.inputs[0].shape == self.outputs[0].shape


@dataclass(eq=False, kw_only=True)
class Reindex(Node):
    """`output[positions] = input[indices]` where `valid` holds, and zero elsewhere."""

    positions: tuple[Var, ...]
    indices: tuple[Index, ...]
    valid: Expr = TRUE

    @property
    def expressions(self) -> Sequence[Index]:
        return (*self.indices, self.valid)


@dataclass(eq=False, kw_only=True)
class Gather(Node):
    """`output[p] = source[i[p], j[p], ...]` for inputs `source, i, j, ...`. The indices are in range."""


@dataclass(eq=False, kw_only=True)
class Reduce(Node):
    """Merges the inputs, which have one shape, along `axes` in any order."""

    axes: tuple[int, ...]
    combiner: Combiner


@dataclass(eq=False, kw_only=True)
class Scan(Node):
    """The inclusive running merge of the inputs along `axis`."""

    axis: int
    combiner: Combiner


@dataclass(eq=False, kw_only=True)
class Update(Node):
    """`base[indices] = source[positions]` for inputs `base, source`. No element is written twice."""

    positions: tuple[Var, ...]
    indices: tuple[Index, ...]

    @property
    def consumed(self) -> Sequence[Value]:
        return self.inputs[:1]

    @property
    def expressions(self) -> Sequence[Index]:
        return (*self.indices, *self.inputs[1].shape)


@dataclass(eq=False, kw_only=True)
class Scatter(Node):
    """`base[i[p], ...] = element(old, source[p])` where `mask[p]`, for inputs `base, source, mask, i, ...`.

    Positions take effect in row-major order, unless `unique` promises that no two hit the same element.
    """

    operands: tuple[Var, Var]
    element: Expr
    unique: bool

    @property
    def consumed(self) -> Sequence[Value]:
        return self.inputs[:1]


@dataclass(eq=False, kw_only=True)
class Symbol(Node):
    """Binds `var` to the value of an integer of rank zero, so that sizes and indices can use it."""

    var: Var


@dataclass(eq=False, kw_only=True)
class Check(Node):
    """Raises `failure` unless the first input is true throughout. The other inputs fill in its message.

    With an output, the second input is passed through, which orders what uses it after the check.
    """

    failure: Failure


@dataclass(eq=False, kw_only=True)
class Callback(Node):
    """Calls Python with the inputs as NumPy arrays; it returns a sequence of arrays like the outputs."""

    function: Callable[..., Sequence[Any]]
    description: str
    pure: bool  # may be dropped when nothing uses its outputs
    fallback: bool  # stands in for code that could not be compiled, unlike a call into LAPACK
    # For derivatives: the library function that it calls, and its arguments and keywords given the inputs.
    operator: Any = None
    arguments: Callable[[Sequence[Any]], Any] | None = None
    backend: str | None = None  # where a graph with this node runs, unless another is asked for


@dataclass(eq=False, kw_only=True)
class Control(Node):
    """A node whose regions turn its carried inputs, which it consumes, into its outputs.

    Each of `sizes` stands alone as an extent of a parameter or output, and takes its value from the array
    that arrives there.
    """

    sizes: tuple[Var, ...] = ()

    @property
    def carried(self) -> list[Value]:
        return self.inputs

    @property
    def consumed(self) -> Sequence[Value]:
        return self.carried


@dataclass(eq=False, kw_only=True)
class For(Control):
    axis: Axis
    body: Region

    @property
    def regions(self) -> Sequence[Region]:
        return (self.body,)

    @property
    def expressions(self) -> Sequence[Index]:
        return (self.axis.extent,)


@dataclass(eq=False, kw_only=True)
class While(Control):
    """Repeats `body` while the first carried value, a boolean, is true."""

    body: Region

    @property
    def regions(self) -> Sequence[Region]:
        return (self.body,)


@dataclass(eq=False, kw_only=True)
class If(Control):
    """Runs one region, chosen by the first input. Results past the carried ones are new values."""

    then: Region
    otherwise: Region

    @property
    def regions(self) -> Sequence[Region]:
        return self.then, self.otherwise

    @property
    def carried(self) -> list[Value]:
        return self.inputs[1:]


@dataclass(eq=False, kw_only=True)
class Call(Node):
    """A named operator, kept whole so that it can be saved. `body` defines its outputs from its inputs.

    `arguments` has one entry for each positional argument: an input, or None where it was left out.
    """

    operator: Any
    arguments: list[int | None]
    options: dict[str, Any]
    body: list[Node]


@dataclass(frozen=True)
class Input:
    """How a graph input arrives: as an array with these strides (in elements), or as a scalar object."""

    value: Value
    strides: tuple[Index, ...] = ()
    scalar_type: type | None = None
    symbol: Var | None = None  # bound to a Python int's value; its bounds are guarded


@dataclass(eq=False)
class Graph:
    """A traced function or a loaded model. `writes` gives the final contents of inputs that it writes to."""

    name: str
    inputs: list[Input]
    nodes: list[Node]
    outputs: list[Value]
    writes: dict[Value, Value] = field(default_factory=dict)

    def __str__(self) -> str:
        from jitcore.ir.printer import Printer  # the printer needs every node class

        return Printer().whole_graph(self)


def all_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """`nodes` and everything inside them, each node before its contents."""
    for node in nodes:
        yield node
        if isinstance(node, Call):
            yield from all_nodes(node.body)
        for region in node.regions:
            yield from all_nodes(region.nodes)


def replace_uses(region: Region, replacements: dict[Value, Value]) -> None:
    regions = [region]
    for node in all_nodes(region.nodes):
        node.inputs = [replacements.get(value, value) for value in node.inputs]
        regions.extend(node.regions)
    for inner in regions:
        inner.results = [replacements.get(value, value) for value in inner.results]
