"""The cache directory. Each entry is a ZIP file, whose checksums show damage; any trouble is just a miss."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jitcore.backends.base import Artifact
from jitcore.ir.loop import Resources

DEFAULT_SIZE = 1 << 30
_SUFFIX = ".jitcore"
# How much each directory is thought to hold. It is only counted again when that passes the limit.
_estimates: dict[Path, int] = {}


def default_directory() -> Path:
    import platformdirs  # only needed once something is compiled

    return platformdirs.user_cache_path("jitcore")


def _address(array: Any) -> tuple[int, int]:
    return array.__array_interface__["data"][0], array.nbytes


class DiskCache:
    """Entries refer to the graph's own resources by position, and hold only constants derived from them."""

    def __init__(self, directory: Path, size: int) -> None:
        self.directory, self.size = directory, size

    def get(self, key: str, own: Resources) -> tuple[Artifact, Resources] | None:
        path = self.directory / (key + _SUFFIX)
        try:
            with path.open("rb") as file, zipfile.ZipFile(file) as archive:
                # An entry is native code, so it has to be one that only this user could have written.
                status = os.fstat(file.fileno())
                if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
                    return None
                # The key is in the member's name, so that a renamed file is not taken for another.
                description, count, constants, failures, functions = json.loads(archive.read(f"{key}.json"))
                blobs = [archive.read(f"blob{number}") for number in range(count)]
                arrays = tuple(
                    np.frombuffer(archive.read(f"constant{number}"), dtype)
                    if source is None
                    else own.constants[source].reshape(-1).view(dtype)
                    for number, (source, dtype) in enumerate(constants)
                )
        except Exception:  # zipfile meets damage with almost any error
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        resources = Resources(
            arrays, tuple(own.failures[n] for n in failures), tuple(own.functions[n] for n in functions)
        )
        return Artifact(description, lambda: blobs), resources

    def put(self, key: str, own: Resources, artifact: Artifact, resources: Resources) -> None:
        """Raises `OSError` if the directory cannot take it."""
        sources = {_address(array): number for number, array in enumerate(own.constants)}
        constants = [(sources.get(_address(array)), array.dtype.name) for array in resources.constants]
        members = {f"blob{number}": blob for number, blob in enumerate(artifact.blobs())}
        references = (
            [*map(own.failures.index, resources.failures)],
            [*map(own.functions.index, resources.functions)],
        )
        members[f"{key}.json"] = json.dumps(
            [artifact.description, len(members), constants, *references]
        ).encode()
        members |= {
            f"constant{n}": array.tobytes()
            for n, array in enumerate(resources.constants)
            if constants[n][0] is None
        }
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft", self.directory)
        try:
            with open(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as archive:
                for name, data in members.items():
                    archive.writestr(name, data)
            size = os.path.getsize(draft)
            if size <= self.size:
                os.replace(draft, self.directory / (key + _SUFFIX))
                self._evict(size)
        finally:
            Path(draft).unlink(missing_ok=True)

    def entries(self) -> list[tuple[int, int, Path]]:
        """When each was last used, in nanoseconds, its size and its file."""
        entries = []
        for path in self.directory.glob("*" + _SUFFIX):
            with contextlib.suppress(OSError):
                entries.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        return entries

    def _evict(self, added: int) -> None:
        """Drops the entries that were used least recently, and drafts that a killed process left."""
        _estimates[self.directory] = _estimates.get(self.directory, self.size) + added
        if _estimates[self.directory] <= self.size:
            return
        entries = self.entries()
        total = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if total > self.size:
                path.unlink(missing_ok=True)
                total -= size
        _estimates[self.directory] = total
