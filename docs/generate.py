"""Writes docs/numpy.md from the operator library. Run it after adding a definition."""

from __future__ import annotations

import collections
import pathlib
from typing import Any

import numpy as np

from jitcore.ops.library import definitions, display_name

PAGE = pathlib.Path(__file__).with_name("numpy.md")

_INTRODUCTION = """\
# NumPy coverage

These functions compile. Their values, dtypes, errors and choice between a view and a copy are NumPy's.
A function that is not listed, or an argument that its definition does not take, runs in NumPy with a
`FallbackWarning`, or raises `UnsupportedError` under `strict=True`.

A name without a prefix is in `numpy` or is a Python builtin, `.name` belongs to arrays, and aliases such as
`concat` or `acos` are left out. Each family is a module of `jitcore/ops`; the `ufunc` row spans several.
`python docs/generate.py` writes this page.

| Family | Functions |
|---|---|
"""

_LIMITS = """
## Views that depend on run-time sizes

`ravel`, `reshape` and `ascontiguousarray` return a view or a copy according to the strides, and sizes that
are only known at run time can leave that open. The compiled code then makes a copy, as it does for
`.view(dtype)`. A function that writes to one of the two arrays and goes on to use the other falls back to
NumPy. If it returns such an array, the result does not share memory with the argument.
"""

# Reached by subscripting, so their definitions are keyed by a `__getitem__`.
_SUBSCRIPTED = {type(np.mgrid).__getitem__: ["mgrid[]", "ogrid[]"], type(np.r_).__getitem__: ["c_[]", "r_[]"]}


def _spellings(function: Any) -> list[str]:
    if function in _SUBSCRIPTED:
        return _SUBSCRIPTED[function]
    if getattr(np, getattr(function, "__name__", ""), None) is function:
        return [function.__name__]
    name = function if isinstance(function, str) else display_name(function)
    return [name.removeprefix("numpy.").removeprefix("ndarray").replace("_operator.", "operator.")]


def page() -> str:
    families = collections.defaultdict(set)
    for function, definition in definitions().items():
        families[definition.__module__.rpartition(".")[2]].update(_spellings(function))
    rows = (
        f"| {family} | {' '.join(f'`{name}`' for name in sorted(names))} |\n"
        for family, names in sorted(families.items())
    )
    return _INTRODUCTION + "".join(rows) + _LIMITS


if __name__ == "__main__":
    PAGE.write_text(page())
