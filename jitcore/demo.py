"""`jitcore demo`: one NumPy function compiled on each backend, then saved as a Circle model and run again."""

from __future__ import annotations

import functools
import math
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import jitcore
from jitcore.backends import registry
from jitcore.compiler import Compiler

_ROWS, _FEATURES, _HIDDEN, _CLASSES = 4096, 64, 256, 10
# For probabilities from float32 sums of a few hundred terms, taken in another order than NumPy's.
_TOLERANCE = 1e-5


def classifier(x: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
    h = x @ w1 + b1
    h = 0.5 * h * (1 + np.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h * h * h)))
    logits = h @ w2 + b2
    e = np.exp(logits - logits.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _arguments() -> list[NDArray[np.float32]]:
    random = np.random.default_rng(0)
    shapes = [(_FEATURES, _HIDDEN), (_HIDDEN,), (_HIDDEN, _CLASSES), (_CLASSES,)]
    weights = [random.standard_normal(shape, np.float32) / math.sqrt(shape[0]) for shape in shapes]
    return [random.standard_normal((_ROWS, _FEATURES), np.float32), *weights]


def _milliseconds(call: Callable[[], object]) -> float:
    return 1e3 * min(timeit.repeat(call, number=1, repeat=20))


def _difference(name: str, got: NDArray[Any], expected: NDArray[Any]) -> str:
    largest = float(np.abs(got - expected).max()) if got.shape == expected.shape else math.inf
    if not largest <= _TOLERANCE:
        raise jitcore.JitcoreError(f"{name} differs from NumPy by {largest:.1e}; {_TOLERANCE:.0e} is allowed")
    return f"matches NumPy to {largest:.0e}"


def report() -> Iterator[str]:
    """The lines to print, each as soon as it is known. A mismatch raises a `JitcoreError`."""
    arguments = _arguments()
    expected = classifier(*arguments)
    yield f"dense + GELU + dense + softmax in float32: {_ROWS} rows, {_FEATURES} > {_HIDDEN} > {_CLASSES}"
    baseline = _milliseconds(functools.partial(classifier, *arguments))
    yield f"  {'numpy':8}{baseline:8.2f} ms"
    layers = Compiler().layers
    for entry in registry.discover(Compiler().options)[0]:
        name = entry.name
        compiled = functools.partial(jitcore.jit(classifier, backend=name, strict=True), *arguments)
        try:
            description, got = registry.start(entry, layers).description, compiled()
        except jitcore.BackendError as error:
            yield f"  {name:8}not available: {error}"
            continue
        agreement, time = _difference(f"the {name} backend", got, expected), _milliseconds(compiled)
        yield f"  {name:8}{time:8.2f} ms {baseline / time:5.1f}x  {agreement}  ({description})"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "classifier.circle")
        jitcore.save(jitcore.jit(classifier).trace(*arguments), path)
        agreement = _difference("the reloaded model", jitcore.load(path)(*arguments), expected)
        yield f"saved as {path.name} ({path.stat().st_size} bytes) and reloaded: {agreement}"
