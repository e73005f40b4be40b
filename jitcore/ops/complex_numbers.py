"""The parts and the angle of complex arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import graph, scalar
from jitcore.ir.expr import Expr
from jitcore.ops import arithmetic, comparisons, elementary
from jitcore.ops.folds import complex_part
from jitcore.ops.library import implements
from jitcore.ops.ufunc import store_result
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Derivation, Storage


class _Part(Storage):
    """The real or imaginary parts of an array. As NumPy's view does, it follows later writes to the array."""

    def __init__(self, whole: Array, number: int) -> None:
        placeholder = primitives.empty(whole.extents, whole.element_type.parts[0], whole.order)
        super().__init__(placeholder.read(), tuple(2 * step for step in whole.steps))
        self._whole, self._number = whole, number
        self.twins, self.layout = whole.storage.twins, whole.layout
        self.derivation = Derivation(lambda real, _: (real.real, real.imag)[number], whole)

    def read(self) -> graph.Value:
        super().read()
        return complex_part(self._whole, self._number).read()

    def redirect(self, target: Array, source: Array) -> bool:
        view = target.index_map
        whole = self._whole if view is None else self._whole.viewed(view.shape, lambda *at: view.at(at))

        def with_part(z: Expr, part: Expr) -> Expr:
            real, imaginary = scalar.parts(z)
            return scalar.assemble(z.dtype, (real, part) if self._number else (part, imaginary))

        whole.assign(primitives.elementwise(with_part, whole, source))
        return True

    def write(self, value: graph.Value) -> None:
        raise UnsupportedError("a complex array is written by index arrays through its `real` or `imag`")


def _part(array: Array, number: int) -> Array:
    if array.kind is Kind.ARRAY:
        return Array(_Part(array, number))
    return complex_part(array, number).copied(array.kind)


def _number(item: Any) -> Any:
    """The parts of a Python bool are ints."""
    array = primitives.as_array(item)
    return Array.of_index(primitives.as_index(array)) if array.python_type is bool else array


@implements(np.real, np.ndarray.real)
def real(val: Any) -> Any:
    array = primitives.as_array(val)
    return _part(array, 0) if array.element_type.is_complex else _number(array)


@implements(np.imag, np.ndarray.imag)
def imag(val: Any) -> Any:
    array = primitives.as_array(val)
    if array.element_type.is_complex:
        return _part(array, 1)
    if array.kind is Kind.PYTHON_SCALAR:
        return array.python_type().imag
    zeros = primitives.iota(array.extents, lambda *_: scalar.constant(array.element_type, 0), array.kind)
    zeros.storage.writeable = False
    return zeros


@implements(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(array: Array, out: Any = None, /) -> Any:
    if not array.element_type.is_complex:
        return store_result(_number(array), out)
    result = arithmetic.conjugate(array, out=out)
    return result.copied(array.kind) if array.kind is Kind.PYTHON_SCALAR else result


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    array = primitives.as_array(z)
    if array.element_type.is_complex:
        radians = elementary.arctan2(complex_part(array, 1), complex_part(array, 0))
    else:
        radians = elementary.arctan2(0, array)
    return radians * (180 / np.pi) if deg else radians


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return comparisons.not_equal(imag(x), 0)


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return imag(x) == 0
