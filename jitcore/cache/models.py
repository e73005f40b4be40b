"""Files a model's programs under the digest of its file, so that finding one takes no tracing.

That only holds while the file and jitcore are all that decide the graph. A model that runs any code of the
user's is traced, and keyed on its graph as a function is.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import logging
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

from jitcore.backends import registry
from jitcore.backends.base import Artifact, CachingBackend
from jitcore.cache.disk import DiskCache
from jitcore.cache.key import digest_of
from jitcore.compiler import Compiled, Compiler
from jitcore.environment import Tag
from jitcore.errors import BackendError, Failure, ForkedError
from jitcore.ir import graph
from jitcore.ir.loop import Resources
from jitcore.placement import Workload, choose_backend
from jitcore.serialize.container import ModelFile
from jitcore.serialize.files import Contents
from jitcore.serialize.importer import OperatorPosition

_NOTHING = Resources((), (), ())


class ModelCache:
    """A graph has two entries: its workload, which placement needs, and its program for a backend.

    A program refers to the weights that it uses as they are in the file, and holds those derived from them.
    """

    def __init__(self, contents: Contents, file: ModelFile) -> None:
        self._contents, self._file = contents, file

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self._contents.data).hexdigest()

    @functools.cached_property
    def _weights(self) -> Resources:
        buffers = self._file.tables.buffers or ()
        return Resources(tuple(item.data for item in buffers if item.data is not None), (), ())

    def compile(
        self, compiler: Compiler, choices: object, trace: Callable[[], graph.Graph], arguments: Sequence[Any]
    ) -> Compiled:
        """`choices`, by its `repr`, is all that decides what `trace` makes of the file."""
        cache = compiler.cache
        if (
            not cache
            or Tag.COMPILER_PLUGIN_LIBRARY_DIR in compiler.options
            or not self._contents.is_current()
        ):
            return compiler.compile(trace(), arguments)
        key = digest_of(self._digest, choices)
        if found := self._find(cache, key, compiler, arguments):
            return found
        whole = trace()
        if any(isinstance(node, graph.Callback) for node in graph.all_nodes(whole.nodes)):
            return compiler.compile(whole, arguments)  # only tracing makes the functions that it calls
        workload = Artifact(dataclasses.asdict(Workload.of(whole, arguments)), list)
        compiled = compiler.compile(whole, arguments, is_cached=False)
        if compiled.built and isinstance(compiled.backend, CachingBackend) and self._contents.is_current():
            artifact, resources = compiled.built
            described = [artifact.description, [*map(_described, resources.failures)]]
            try:
                cache.put(key, _NOTHING, workload, _NOTHING)
                cache.put(
                    digest_of(key, *compiler.context(compiled.backend)),
                    self._weights,
                    dataclasses.replace(artifact, description=described),
                    dataclasses.replace(resources, failures=()),
                )
            except OSError as error:
                compiler.options.log(logging.INFO, f"{self._contents.name} is not cached: {error}")
        return compiled

    def _find(
        self, cache: DiskCache, key: str, compiler: Compiler, arguments: Sequence[Any]
    ) -> Compiled | None:
        if not (found := cache.get(key, _NOTHING)):
            return None
        layers = compiler.layers
        backend, reason = choose_backend(
            Workload(**found[0].description), arguments, compiler.backend, layers
        )
        if not isinstance(backend, CachingBackend):
            return None
        if not (found := cache.get(digest_of(key, *compiler.context(backend)), self._weights)):
            return None
        (description, failures), name = found[0].description, self._contents.name
        resources = dataclasses.replace(found[1], failures=tuple(_failure(name, *item) for item in failures))
        try:
            executable = backend.load(dataclasses.replace(found[0], description=description), resources)
        except ForkedError:
            raise
        except (BackendError, RuntimeError):
            return None
        registry.publish(backend, layers)
        compiler.options.log(logging.INFO, f"{name} runs on {backend.name}: {reason}")
        compiler.options.log(logging.DEBUG, f"{name} was found in {cache.directory}")
        return Compiled(executable, backend, False)


def _described(failure: Failure) -> list[Any]:
    """Without the file's name, since the same bytes may be loaded under another."""
    kind = f"{failure.builtin.__module__}:{failure.builtin.__qualname__}"
    return [kind, failure.message, failure.position.line, str(failure.position)]


def _failure(name: str, kind: str, message: str, line: int, place: str) -> Failure:
    return Failure(pkgutil.resolve_name(kind), message, OperatorPosition(name, line, place))
