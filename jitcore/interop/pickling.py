"""Pickles a jitted function by name where the other side can import it, and otherwise whole.

Compiled code is never sent. A process that receives the same function again gets the same object, and so
compiles it once, however many tasks carry it.
"""

from __future__ import annotations

import functools
import io
import linecache
import marshal
import pickle
import sys
import types
from typing import Any

import cloudpickle

from jitcore.api import Jitted, jit
from jitcore.tracing.operator import Operator

_KEPT_FUNCTIONS = 128


def reduce_jitted(function: Jitted[..., Any]) -> str | tuple[Any, ...]:
    if name := _importable_name(function):
        return name
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(function)
    return _restore, (file.getvalue(), tuple(sorted(pickler.sources.items())))


def _importable_name(item: Any) -> str | None:
    name, module = getattr(item, "__qualname__", ""), item.__module__
    found = functools.reduce(
        lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)
    )
    is_shared = module != "__main__" and module not in cloudpickle.list_registry_pickle_by_value()
    return name if found is item and is_shared else None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also gathers the source of the functions that it sends whole, since loops compile only with it."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, tuple[str, ...]] = {}

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Jitted | Operator) and (name := _importable_name(item)):
            return name
        if isinstance(item, Jitted):
            return functools.partial(jit, **item.options), (item.traced_function,)
        if isinstance(item, Operator):
            return object.__new__, (type(item),), vars(item)
        if isinstance(item, types.CodeType):
            self.sources[item.co_filename] = tuple(linecache.getlines(item.co_filename))
            return marshal.loads, (marshal.dumps(item),)  # cloudpickle's own way drops the file's name
        return super().reducer_override(item)


@functools.lru_cache(_KEPT_FUNCTIONS)
def _restore(pickled: bytes, sources: tuple[tuple[str, tuple[str, ...]], ...]) -> Any:
    for file, lines in sources:
        if lines and not linecache.getlines(file):  # a notebook's cell, or a script on another machine
            linecache.cache[file] = sum(map(len, lines)), None, list(lines), file
    return pickle.loads(pickled)
