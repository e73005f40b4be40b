"""The reverse derivatives of calls into LAPACK, the FFT library and NumPy's sort.

A rule takes the cotangent and the result, then the function's own arguments. It returns the cotangents of the
leading arguments; the others have none. Rules are traced, so they can be differentiated in turn.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.ir import scalar
from jitcore.ir.expr import Index
from jitcore.ops.complex_math import partwise
from jitcore.ops.shapes import normalize_axes, replaced
from jitcore.ops.triangles import eye
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.transforms.autodiff import scalars

_Rule = Callable[..., Sequence[Any]]
RULES: dict[object, _Rule] = {}


def _rule(*functions: object) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def product(x: Any, factor: Any) -> Any:
    """`x` times a real `factor`, see Note [Zero times anything]."""
    return primitives.elementwise(
        lambda a, b: partwise(lambda part: scalars.times(part, scalar.cast(b, part.dtype)))(a), x, factor
    )


# Linear algebra


def _adjoint(a: Any) -> Any:
    return np.conj(a).mT


def _identity(like: Array) -> Any:
    """The identity matrix with the type and the last extent of `like`."""
    return eye(like.extents[-1], dtype=like.dtype)


def _on_triangle(change: Any, is_upper: bool) -> Any:
    """The cotangent of a Hermitian matrix that is read from one triangle."""
    both = change + _adjoint(change)
    halved = both * _identity(both) / 2
    return (np.triu(both) if is_upper else np.tril(both)) - halved


def _inverse_gaps(values: Any) -> Any:
    """`1 / (values[j] - values[i])`, and zero on the diagonal."""
    is_diagonal = _identity(values) == 1
    return np.where(is_diagonal, 0, 1 / (values[..., None, :] - values[..., None]))


@_rule(np.linalg.solve)
def _solve(cotangent: Any, x: Any, a: Any, b: Any) -> Sequence[Any]:
    is_vector = np.ndim(b) == 1
    change = np.linalg.solve(_adjoint(a), cotangent[..., None] if is_vector else cotangent)
    return -change @ _adjoint(x[..., None] if is_vector else x), change[..., 0] if is_vector else change


@_rule(np.linalg.inv)
def _inverse(cotangent: Any, inverse: Any, a: Any) -> Sequence[Any]:
    return (-_adjoint(inverse) @ cotangent @ _adjoint(inverse),)


@_rule(np.linalg.pinv)
def _pseudoinverse(cotangent: Any, inverse: Any, a: Any, *limits: Any, **options: Any) -> Sequence[Any]:
    """For a constant rank."""
    if limits or options:
        return ()
    change, back = _adjoint(cotangent), _adjoint(inverse)
    rows, columns = change @ inverse @ back, back @ inverse @ change
    return (rows - a @ (inverse @ rows) + columns - columns @ inverse @ a - back @ cotangent @ back,)


@_rule(np.linalg.det)
def _determinant(cotangent: Any, determinant: Any, a: Any) -> Sequence[Any]:
    return (np.expand_dims(cotangent * np.conj(determinant), (-2, -1)) * _adjoint(np.linalg.inv(a)),)


@_rule(np.linalg.slogdet)
def _log_determinant(cotangents: Any, results: Any, a: Any) -> Sequence[Any]:
    turn = 1j * np.imag(cotangents[0] * np.conj(results[0])) if a.element_type.is_complex else 0
    return (np.expand_dims(cotangents[1] + turn, (-2, -1)) * _adjoint(np.linalg.inv(a)),)


@_rule(np.linalg.cholesky)
def _cholesky(cotangent: Any, factor: Any, a: Any, upper: bool = False) -> Sequence[Any]:
    lower, change = (_adjoint(factor), _adjoint(cotangent)) if upper else (factor, cotangent)
    middle = _adjoint(lower) @ change
    middle = np.tril(middle) - middle * _identity(a) / 2
    change = np.linalg.solve(_adjoint(lower), _adjoint(np.linalg.solve(_adjoint(lower), middle)))
    return (_on_triangle(change, upper),)


@_rule(np.linalg.eigh)
def _eigensystem(cotangents: Any, results: Any, a: Any, UPLO: str = "L") -> Sequence[Any]:
    values, vectors = results
    turned = vectors @ product(_adjoint(vectors) @ cotangents[1], _inverse_gaps(values))
    change = (turned + vectors * cotangents[0][..., None, :]) @ _adjoint(vectors)
    return (_on_triangle(change, UPLO.upper() == "U"),)


@_rule(np.linalg.eigvalsh)
def _eigenvalues(cotangent: Any, values: Any, a: Any, UPLO: str = "L") -> Sequence[Any]:
    vectors = np.linalg.eigh(_adjoint(a) if UPLO.upper() == "U" else a)[1]
    return (_on_triangle(vectors * cotangent[..., None, :] @ _adjoint(vectors), UPLO.upper() == "U"),)


@_rule(np.linalg.svdvals)
def _singular_values(cotangent: Any, values: Any, x: Any) -> Sequence[Any]:
    left, _, right = np.linalg.svd(x, full_matrices=False)
    return (left * cotangent[..., None, :] @ right,)


@_rule(np.linalg.svd)
def _singular_system(
    cotangents: Any,
    results: Any,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> Sequence[Any]:
    if hermitian or (compute_uv and full_matrices and a.extents[-1] != a.extents[-2]):
        return ()
    if not compute_uv:
        return _singular_values(cotangents, results, a)
    (left, values, right), (left_change, value_change, right_change) = results, cotangents
    rows, columns, identity = values[..., None], values[..., None, :], _identity(left)
    left_turn, right_turn = _adjoint(left) @ left_change, right @ _adjoint(right_change)
    turns = (left_turn - _adjoint(left_turn)) * columns + rows * (right_turn - _adjoint(right_turn))
    middle = product(turns, _inverse_gaps(values * values)) + identity * value_change[..., None]
    middle = middle + product(identity * (left_turn - _adjoint(left_turn)), 0.5 / rows)
    beside = product(left_change - left @ left_turn, 1 / columns) @ right
    below = left @ product(right_change - _adjoint(right_turn) @ right, 1 / rows)
    return (left @ middle @ right + beside + below,)


@_rule(np.linalg.qr)
def _orthogonal_triangular(cotangents: Any, results: Any, a: Any, mode: str = "reduced") -> Sequence[Any]:
    if mode != "reduced" or results[1].extents[-1] != results[1].extents[-2]:
        return ()
    (q, r), (q_change, r_change) = results, cotangents
    middle = r @ _adjoint(r_change) - _adjoint(q_change) @ q
    lower = np.tril(middle, -1)
    middle = lower + _adjoint(lower) + np.real(middle) * _identity(r)
    return (_adjoint(np.linalg.solve(r, _adjoint(q_change + q @ middle))),)


# Fourier transforms


def _with_length(array: Array, length: Index) -> Any:
    """`array`, cut or padded with zeros along its last axis."""
    present = array.extents[-1]
    shape = replaced(array.extents, array.ndim - 1, length)
    return primitives.reindex(array, shape, lambda *at: at, lambda *at: at[-1] < present)


def _transposed_transform(
    name: str, cotangent: Any, a: Array, axes: Sequence[int], length: int | None, norm: str | None
) -> Sequence[Any]:
    """The adjoint of a transform along each of `axes`, the last of which is the real one and has `length`."""
    is_inverse, axes = name.startswith("i"), [axis % a.ndim for axis in axes]
    if len(set(axes)) < len(axes):
        return ()
    power = 0.5 if norm == "ortho" else float((norm == "forward") != is_inverse)
    for axis in axes[::-1] if is_inverse else axes:
        change, is_real = np.moveaxis(cotangent, axis, -1), "r" in name and axis == axes[-1]
        if is_real and not is_inverse:
            change = _with_length(change, a.extents[axis] if length is None else length)
        size, count = change.extents[-1], change.shape[-1]
        if not is_inverse:
            change = np.fft.ifft(change) * count ** (1 - power)
        elif not is_real:
            change = np.fft.fft(change) * count**-power
        else:
            change = np.fft.rfft(change) * count**-power
            # Each frequency but the lowest and the highest stands for its mirror image too.
            is_paired = primitives.iota(change.extents[-1:], lambda k, size=size: (k > 0) & (2 * k < size))
            change = np.where(is_paired, 2 * change, change)
        cotangent = np.moveaxis(_with_length(change, a.extents[axis]), -1, axis)
    return (cotangent,)


def _along_one(
    name: str, cotangent: Any, result: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None
) -> Sequence[Any]:
    return _transposed_transform(name, cotangent, a, [axis], n, norm)


def _along_several(
    name: str, cotangent: Any, result: Any, a: Any, s: Any = None, axes: Any = None, norm: Any = None
) -> Sequence[Any]:
    count = 2 if name.endswith("2") else a.ndim if s is None else len(s)
    length = None if s is None or s[-1] == -1 else s[-1]
    return _transposed_transform(name, cotangent, a, range(-count, 0) if axes is None else axes, length, norm)


for _name in ("fft", "ifft", "rfft", "irfft"):
    RULES[getattr(np.fft, _name)] = functools.partial(_along_one, _name)
    for _suffix in "2n":
        RULES[getattr(np.fft, _name + _suffix)] = functools.partial(_along_several, _name + _suffix)
RULES[np.fft.fftshift] = lambda cotangent, result, x, axes=None: (np.fft.ifftshift(cotangent, axes),)
RULES[np.fft.ifftshift] = lambda cotangent, result, x, axes=None: (np.fft.fftshift(cotangent, axes),)


# Order


def _ranks(a: Any, axis: int) -> Any:
    """Where a stable sort puts each element."""
    return np.argsort(np.argsort(a, axis, stable=True), axis)


@_rule(np.sort)
def _sorted(cotangent: Any, result: Any, a: Any, axis: int, **options: Any) -> Sequence[Any]:
    return (np.take_along_axis(cotangent, _ranks(a, axis), axis),)


@_rule(np.partition)
def _partitioned(cotangent: Any, result: Any, a: Any, axis: int, **options: Any) -> Sequence[Any]:
    return _sorted(
        np.take_along_axis(cotangent, np.argsort(result, axis, stable=True), axis), result, a, axis
    )


def _quantile(
    whole: int,
    cotangent: Any,
    result: Any,
    a: Any,
    q: Any = 0.5,
    axis: Any = None,
    method: str = "linear",
    **options: Any,
) -> Sequence[Any]:
    """The two elements that the result lies between share its cotangent. NaNs sort last."""
    if method != "linear" or options:
        return ()
    axes = normalize_axes(axis, a.ndim)
    last = range(-len(axes), 0)
    moved = np.moveaxis(a, axes, last)
    rows = moved.reshape(*moved.shape[: a.ndim - len(axes)], -1)
    fractions = np.expand_dims(primitives.as_array(q) / whole, tuple(range(-rows.ndim, 0)))
    place = fractions * ((rows == rows).sum(-1, keepdims=True) - 1)
    shares = np.maximum(1 - abs(_ranks(rows, -1) - place), 0) * np.expand_dims(cotangent, -1)
    return (np.moveaxis(shares.sum(tuple(range(np.ndim(q)))).reshape(moved.shape), last, axes),)


RULES |= dict.fromkeys(
    [np.median, np.nanmedian, np.quantile, np.nanquantile], functools.partial(_quantile, 1)
)
RULES |= dict.fromkeys([np.percentile, np.nanpercentile], functools.partial(_quantile, 100))
