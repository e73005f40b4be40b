"""What the CPU backends share: a native entry that launches their kernels on one pool, with one allocator."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from jitcore.backends.base import Artifact, CachingBackend, Executable, Listing
from jitcore.backends.llvm.entry import EntryWriter
from jitcore.backends.llvm.heap import ALIGNMENT
from jitcore.backends.llvm.linker import linker
from jitcore.backends.llvm.objects import resolve
from jitcore.backends.llvm.pool import pool_source
from jitcore.backends.llvm.support import SUPPORT_SOURCE
from jitcore.backends.machine import architecture, compiled_meanwhile, object_codes
from jitcore.ir.loop import Resources
from jitcore.target import CpuTarget

_CACHED_BYTES = range(1 << 10, 4 << 20)
# The object code of each library, by its source.
_libraries: dict[str, bytes] = {}


class NativeBackend(CachingBackend):
    target: CpuTarget

    def expecting(self) -> AbstractContextManager[object]:
        libraries = SUPPORT_SOURCE, pool_source(self.target.threads, architecture())
        missing = [source for source in libraries if source not in _libraries]
        return compiled_meanwhile(missing, self.target.threads - 1, _libraries)

    def assemble(
        self,
        entry: EntryWriter,
        sources: Sequence[str],
        listings: Sequence[Listing],
        externals: Sequence[str] = (),
    ) -> Artifact:
        """`sources` are the modules of the entry and its kernels, and `externals` what they use of the
        symbols that were registered with LLVM.

        The libraries are small, and a process that finds a program on disk should have nothing left to
        compile, so each artifact starts with those that it uses.
        """
        needed = [SUPPORT_SOURCE]
        needed += [pool_source(self.target.threads, architecture())] if entry.uses_pool else []
        missing = [source for source in needed if source not in _libraries]
        codes = object_codes([*missing, *sources], self.target.threads)
        _libraries.update(zip(missing, codes, strict=False))
        blobs = [*(_libraries[source] for source in needed), *codes[len(missing) :]]
        return Artifact([entry.objects, entry.uses_pool, externals], lambda: blobs, tuple(listings))

    def services(self, support: bytes, pool: bytes | None) -> tuple[dict[str, int], object]:
        """The functions that a program imports, and the memory handler of its results."""
        imports, handler = linker().support(support)
        if pool is not None:
            imports["jitcore_launch"] = linker().launcher(self.target.threads, pool)
        return imports, handler

    def placed(self, constant: Any) -> Any:
        """Vectors that straddle cache lines slow a kernel down, unless it waits for memory anyway."""
        if constant.ctypes.data % ALIGNMENT == 0 or constant.nbytes not in _CACHED_BYTES:
            return constant
        memory = np.empty(constant.nbytes + ALIGNMENT, np.uint8)
        copy = np.ndarray(constant.shape, constant.dtype, memory, -memory.ctypes.data % ALIGNMENT)
        copy[...] = constant
        return copy

    def load(self, artifact: Artifact, resources: Resources) -> Executable:
        (described, uses_pool, externals), (support, *codes) = artifact.description, artifact.blobs()
        imports, handler = self.services(support, codes.pop(0) if uses_pool else None)
        imports = {name: llvm.address_of_symbol(name) for name in externals} | imports
        resources = replace(resources, constants=tuple(map(self.placed, resources.constants)))
        held = [resolve(description, resources, handler, self.target.threads) for description in described]
        return Executable(linker().builtin(codes, imports, held), artifact.listings, checks_arguments=True)
