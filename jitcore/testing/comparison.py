"""Compares compiled code with what Python and NumPy make of the same source."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jitcore.api import Jitted, jit
from jitcore.backends import registry
from jitcore.environment.options import layers_for, merged
from jitcore.errors import BackendError, error_like
from jitcore.frontend.packages import package_of
from jitcore.tracing.operator import Operator

Tolerances = Mapping[int, tuple[float, float]]
# By the size of a float: relative to each value, then relative to the largest magnitude in its array.
TOLERANCES: Tolerances = {2: (2e-3, 1e-3), 4: (1e-5, 1e-6), 8: (1e-11, 1e-13)}


def _require_equal(got: object, want: object) -> None:
    if got != want:
        raise AssertionError(f"{got!r}, expected {want!r}")


def assert_same(got: Any, want: Any, exact: bool = False, tolerances: Tolerances = TOLERANCES) -> None:
    """Types, structure, shapes and values agree: integers exactly, floats up to rounding."""
    _require_equal(type(got), type(want))
    if dataclasses.is_dataclass(want):
        assert_same(vars(got), vars(want), exact, tolerances)
    elif isinstance(want, dict):
        _require_equal(list(got), list(want))
        assert_same(list(got.values()), list(want.values()), exact, tolerances)
    elif isinstance(want, tuple | list):
        _require_equal(len(got), len(want))
        for one, other in zip(got, want, strict=True):
            assert_same(one, other, exact, tolerances)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        _require_equal((got.dtype, got.shape), (want.dtype, want.shape))
        if exact or want.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, want)
        else:
            relative, absolute = tolerances[want.real.dtype.itemsize]
            scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            np.testing.assert_allclose(got, want, rtol=relative, atol=absolute * scale)
    elif not callable(want):
        _require_equal(got, want)


def check_function(
    function: Callable[..., Any],
    *arguments: Any,
    backend: str | None = None,
    exact: bool = False,
    tolerances: Tolerances = TOLERANCES,
    **keywords: Any,
) -> Jitted[..., Any]:
    """Compiles `function` strictly, and compares its result and its arguments afterwards with NumPy's."""
    jitted = jit(function, backend=backend, strict=True)
    expected_arguments = copy.deepcopy(arguments)
    with np.errstate(all="ignore"):
        expected = function(*expected_arguments, **keywords)
    assert_same(jitted(*arguments, **keywords), expected, exact, tolerances)
    assert_same(arguments, expected_arguments, exact, tolerances)
    return jitted


def available_backends() -> list[str]:
    """The names of the backends that start in the present environment, by priority."""
    layers, names = layers_for(None), []
    for entry in registry.discover(merged(layers))[0]:
        try:
            names.append(registry.start(entry, layers).name)
        except BackendError:
            continue
    return names


def check_op(op: Operator, /, *arguments: Any, backends: Iterable[str] | None = None, **options: Any) -> None:
    """Raises `AssertionError` unless `op` gives what its definition does in plain Python, on each backend."""
    if not isinstance(op, Operator) or package_of(op.definition) == "jitcore":
        raise error_like(TypeError, f"check_op takes your own @op or @elementwise function, not {op!r}")
    with np.errstate(all="ignore"):
        expected = op.eagerly(copy.deepcopy(arguments), options)
    for name in (
        [backends] if isinstance(backends, str) else available_backends() if backends is None else backends
    ):
        result = jit(op, backend=name, strict=True)(*arguments, **options)
        try:
            assert_same(result, expected)
        except AssertionError as error:
            raise AssertionError(f"{op.name} differs from its definition on {name}: {error}") from None
