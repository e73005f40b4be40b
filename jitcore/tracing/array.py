"""The symbolic array that traced code computes with."""

from __future__ import annotations

import enum
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from jitcore.errors import Failure, UnsupportedError, error_like, user_position
from jitcore.ir import graph, index, scalar
from jitcore.ir.buffer import dense_strides, memory_order
from jitcore.ir.dtypes import INT64, DType
from jitcore.ir.expr import Const, Expr, Index, Var
from jitcore.tracing.builder import Layout, Storage, current, is_tracing
from jitcore.tracing.view import IndexMap, View, positions_over

SELF_OVERLAP = "the elements of the array being written overlap one another"


class Kind(enum.Enum):
    """What the traced object would be in eager Python."""

    ARRAY = "array"
    NUMPY_SCALAR = "NumPy scalar"
    PYTHON_SCALAR = "Python scalar"  # weakly typed


_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}


def _dispatched(function: Callable[..., Any], swapped: bool = False) -> Callable[..., Any]:
    def method(*arguments: Any) -> Any:
        return current().library.call(function, arguments[::-1] if swapped else arguments, {})

    return method


def _binary(name: str) -> tuple[Callable[..., Any], ...]:
    function = getattr(operator, f"__{name}__")
    return _dispatched(function), _dispatched(function, True), _dispatched(getattr(operator, f"__i{name}__"))


class Array:
    """A view of a `Storage`, or a scalar. What its operators and methods mean is up to the library."""

    __slots__ = ("index_map", "kind", "storage", "writeable")

    def __init__(self, storage: Storage, view: View | None = None, kind: Kind = Kind.ARRAY) -> None:
        self.storage, self.kind = storage, kind
        self.writeable = True  # false for a read-only view, whatever its storage allows
        self.index_map = None if view is None or view.covers(storage.value.shape) else view

    @staticmethod
    def holding(value: graph.Value, kind: Kind | None = None) -> Array:
        """A new array that owns `value`. Like NumPy's own results, it is a scalar if it has rank zero."""
        return Array(Storage(value), None, kind or (Kind.ARRAY if value.shape else Kind.NUMPY_SCALAR))

    @staticmethod
    def of_index(size: Index) -> Any:
        """`size` as the Python int that user code sees."""
        size = index.plain(size)
        if isinstance(size, int):
            return size
        node = current().emit(
            graph.Iota, [], [graph.Value(INT64, ())], positions=(), element=scalar.cast(size, INT64)
        )
        return Array.holding(node.outputs[0], Kind.PYTHON_SCALAR)

    # What the compiler sees

    @property
    def element_type(self) -> DType:
        return self.storage.value.dtype

    @property
    def extents(self) -> graph.Shape:
        """The shape as index expressions."""
        return self.storage.value.shape if self.index_map is None else self.index_map.shape

    @property
    def steps(self) -> tuple[Index, ...]:
        """The strides that NumPy's array would have, in elements."""
        if self.index_map is None:
            return self.storage.strides
        layout = self.index_map.layout(self.storage.strides)
        return dense_strides(self.extents) if layout is None else layout[1]

    @property
    def layout(self) -> Layout:
        """How far `steps` and `order` can be trusted."""
        return Layout(min(self.storage.layout, self.ndim))

    def require_layout(self, known: Layout, use: str) -> None:
        if self.layout > known:
            raise UnsupportedError(f"{use} depends on a memory layout that a branch or loop decides")

    @property
    def order(self) -> tuple[int, ...] | None:
        """The axes from outermost to innermost in memory, or None for row-major."""
        if self.ndim < 2:
            return None
        order = memory_order(
            [0 if n == 1 else step for n, step in zip(self.extents, self.steps, strict=True)]
        )
        return None if order == tuple(range(self.ndim)) else order

    @property
    def python_type(self) -> type:
        if self.kind is Kind.PYTHON_SCALAR:
            return _PYTHON_TYPES[self.element_type.kind]
        return np.ndarray if self.kind is Kind.ARRAY else self.dtype.type

    @property
    def known(self) -> Expr | None:
        """The value of every element as an expression over symbols, if that is how it was made."""
        node = self.storage.value.producer
        if isinstance(node, graph.Iota) and node.element.variables.isdisjoint(node.positions):
            # Inside a loop, a later write may have changed the array by the next iteration.
            settled = self.kind is not Kind.ARRAY or self.storage.scope is current().scope
            certain = self.storage.assigned is True and not self.storage.twins
            return node.element if settled and certain else None
        return None

    def viewed(self, shape: Sequence[Index], index_map: IndexMap) -> Array:
        """The view whose element at some positions is this array's element at `index_map(*positions)`."""
        inner = self.index_map
        view = View.of(shape, index_map if inner is None else lambda *at: inner.at(index_map(*at)))
        # A scalar is immutable, so its views belong to a copy.
        result = Array(self.storage if self.kind is Kind.ARRAY else self.copied(Kind.ARRAY).storage, view)
        result.writeable = self.writeable
        return result

    def read(self) -> graph.Value:
        """The contents as of now. Use the value at once: a later write may consume it."""
        storage, builder = self.storage, current()
        if isinstance(storage.assigned, Array):
            failure = Failure(UnboundLocalError, "a variable is read before it is assigned", user_position())
            builder.emit(graph.Check, [storage.assigned.read()], [], failure=failure)
        return self.contents()

    def contents(self) -> graph.Value:
        """Like `read`, for passing on a variable that may never have been assigned."""
        source, view = self.storage.read(), self.index_map
        if self.storage.layout is Layout.UNKNOWN:
            current().unordered.add(source)
        else:
            current().unordered.discard(source)
        if view is None:
            return source
        output = graph.Value(source.dtype, view.shape, self.order, source.name)
        current().emit(graph.Reindex, [source], [output], positions=view.positions, indices=view.indices)
        return output

    def copied(self, kind: Kind | None = None) -> Array:
        if (known := self.known) is not None:
            output = graph.Value(self.element_type, self.extents, self.order)
            current().emit(graph.Iota, [], [output], positions=positions_over(self.extents), element=known)
            return Array.holding(output, kind or self.kind)
        value = self.read()
        return Array.holding(
            copy_value(value, self.order) if self.index_map is None else value, kind or self.kind
        )

    def require_writeable(self) -> None:
        if self.kind is not Kind.ARRAY:
            raise error_like(
                TypeError, f"'{self.python_type.__name__}' object does not support item assignment"
            )
        if self.writeable and self.storage.writeable is None:
            raise UnsupportedError("an array is written that is read-only on some paths")
        if not (self.writeable and self.storage.writeable):
            raise error_like(ValueError, "assignment destination is read-only")
        layout = zip(self.steps, self.extents, strict=True)
        if 0 not in self.extents and any(step == 0 and extent != 1 for step, extent in layout):
            raise UnsupportedError(SELF_OVERLAP)

    def assign(self, source: Array) -> None:
        """Overwrites the elements with those of `source`, which has the same shape and type."""
        self.require_writeable()
        storage = self.storage
        if same_view(source, self) or storage.redirect(self, source):
            return
        value, base = source.read(), storage.read()
        local = not storage.is_input and storage.scope is current().scope
        if self.index_map is None and (local or not base.shape):
            # Nothing else lives in this memory, so the new value can replace it and fuse with its readers.
            storage.write(copy_value(value, base.order))
            return
        view = self.index_map or View.of(self.extents, lambda *at: at)
        inputs = [base, copy_value(value) if value is base else value]
        node = current().emit(
            graph.Update, inputs, [base.like()], positions=view.positions, indices=view.indices
        )
        storage.write(node.outputs[0])

    # What user code sees

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element_type.numpy

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(Array.of_index, self.extents))

    @shape.setter
    def shape(self, shape: Any) -> None:
        reshaped = self.reshape(shape)
        if reshaped.storage is not self.storage:
            raise AttributeError(
                "Incompatible shape for in-place modification. Use `.reshape()` to make a copy."
            )
        if self.storage.is_input or self.storage.scope is not current().scope:
            raise UnsupportedError("the shape of an array from outside this function, loop or branch is set")
        self.index_map = reshaped.index_map

    @property
    def size(self) -> Any:
        return Array.of_index(index.product(self.extents))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.python_type, name):
            raise AttributeError(f"'{self.python_type.__name__}' object has no attribute '{name}'")
        member = getattr(np.ndarray, name, None) or getattr(self.python_type, name)
        library = current().library
        if inspect.isdatadescriptor(member):
            return library.call(member, (self,), {})
        return lambda *arguments, **keywords: library.call(member, (self, *arguments), keywords)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("real", "imag", "flat", "dtype", "strides"):
            object.__setattr__(self, name, value)
        elif name in ("real", "imag") and self.kind is Kind.ARRAY and self.element_type.is_complex:
            getattr(self, name)[...] = value
        else:
            raise UnsupportedError(f"the attribute {name} of an array is set")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return current().library.call(
            ufunc if method == "__call__" else getattr(ufunc, method), inputs, keywords
        )

    def __array_function__(
        self, function: Any, types: Any, inputs: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        return current().library.call(function, inputs, keywords)

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("sub")
    __mul__, __rmul__, __imul__ = _binary("mul")
    __truediv__, __rtruediv__, __itruediv__ = _binary("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floordiv")
    __mod__, __rmod__, __imod__ = _binary("mod")
    __pow__, __rpow__, __ipow__ = _binary("pow")
    __matmul__, __rmatmul__, __imatmul__ = _binary("matmul")
    __and__, __rand__, __iand__ = _binary("and")
    __or__, __ror__, __ior__ = _binary("or")
    __xor__, __rxor__, __ixor__ = _binary("xor")
    __lshift__, __rlshift__, __ilshift__ = _binary("lshift")
    __rshift__, __rrshift__, __irshift__ = _binary("rshift")
    __divmod__, __rdivmod__ = _dispatched(divmod), _dispatched(divmod, True)
    __lt__, __le__ = _dispatched(operator.lt), _dispatched(operator.le)
    __gt__, __ge__ = _dispatched(operator.gt), _dispatched(operator.ge)
    __eq__, __ne__ = _dispatched(operator.eq), _dispatched(operator.ne)
    __neg__, __pos__ = _dispatched(operator.neg), _dispatched(operator.pos)
    __abs__, __invert__ = _dispatched(operator.abs), _dispatched(operator.invert)
    __getitem__, __setitem__ = _dispatched(operator.getitem), _dispatched(operator.setitem)

    def __array_namespace__(self, **keywords: Any) -> Any:
        return current().library.call(np.ndarray.__array_namespace__, (self,), keywords)

    def __len__(self) -> int:
        if not self.extents:
            raise error_like(TypeError, "len() of unsized object")
        return operator.index(Array.of_index(self.extents[0]))

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))  # lazy, so that it sees later writes

    def concrete(self, use: str = "a Python number") -> Any:
        """The number inside a scalar whose value tracing knows."""
        if self.ndim == 0 and isinstance(known := self.known, Const):
            return known.value
        self._refuse(use)

    def _refuse(self, use: str, *arguments: object, **keywords: object) -> NoReturn:
        raise UnsupportedError(f"a value that is only known at run time is needed as {use}")

    def __bool__(self) -> bool:
        return bool(self.concrete("a Python bool"))

    def __index__(self) -> int:
        if any(variant.element_type.is_integer for variant in self.storage.variants):
            self._refuse("a Python int")
        if self.ndim or self.element_type.kind not in "biu":
            raise error_like(
                TypeError, f"'{self.python_type.__name__}' object cannot be interpreted as an integer"
            )
        return int(self.concrete("a Python int"))

    def __int__(self) -> int:
        return int(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __complex__(self) -> complex:
        return complex(self.concrete())

    __array__ = functools.partialmethod(_refuse, "a NumPy array")
    __str__ = __format__ = functools.partialmethod(_refuse, "text")

    def __hash__(self) -> int:
        if self.kind is Kind.ARRAY:
            raise error_like(TypeError, "unhashable type: 'numpy.ndarray'")
        return hash(self.concrete("a key"))

    def __repr__(self) -> str:
        if is_tracing():
            self._refuse("text")
        return f"<traced {self.kind.value} {self.element_type}{list(self.extents)}>"


def copy_value(value: graph.Value, order: tuple[int, ...] | None = None) -> graph.Value:
    """The same elements as a value of its own, which may be consumed without harm to `value`."""
    output = graph.Value(value.dtype, value.shape, order, value.name)
    operand = Var("element", value.dtype)
    current().emit(graph.Map, [value], [output], operands=(operand,), element=operand)
    return output


def same_view(left: Array, right: Array) -> bool:
    """Whether two arrays are certain to be the same elements in the same arrangement."""
    if left.storage is not right.storage or left.extents != right.extents:
        return False
    if left.index_map is None or right.index_map is None:
        return left.index_map is right.index_map
    positions = positions_over(left.extents)
    return left.index_map.at(positions) == right.index_map.at(positions)
