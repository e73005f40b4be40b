"""Gets the bytes of a model from wherever they are, and puts them on disk."""

from __future__ import annotations

import contextlib
import mmap
import os
import uuid
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from jitcore.errors import error_like

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]


class Contents(NamedTuple):
    """`name` is for errors. A mapped file has its `path`, and the `stamp` that it had before it was read."""

    name: str
    data: bytes | mmap.mmap
    path: str | None = None
    stamp: tuple[int, ...] = ()

    def is_current(self) -> bool:
        """Whether `data` is certainly what it was. A write in place would change it under the map."""
        try:
            return self.path is None or _stamp(os.stat(self.path)) == self.stamp
        except OSError:
            return False


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read(source: Source) -> Contents:
    """The contents of a path are mapped, and read only when they are used."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            name, stamp = os.fspath(source), _stamp(os.fstat(file.fileno()))
            try:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except (OSError, ValueError):  # a pipe, or an empty file
                return Contents(name, file.read())
            return Contents(name, data, os.path.abspath(name), stamp)
    if isinstance(source, bytes | bytearray | memoryview):
        return Contents("<bytes>", bytes(source))
    if hasattr(source, "read") and not hasattr(source, "encoding"):
        return Contents(str(getattr(source, "name", "<stream>")), bytes(source.read()))
    raise error_like(TypeError, f"load takes a path, bytes or a binary file, not {type(source).__name__}")


def write(
    path: str | os.PathLike[str],
    pieces: Iterable[memoryview],
    attachments: Sequence[tuple[zipfile.ZipInfo, bytes]],
) -> None:
    """Renames a new file over the old, which thus stays whole on failure, and for models that map it."""
    target = Path(os.path.realpath(path))
    # Beside the target, since a rename cannot cross file systems; `tempfile` would make it private.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.writelines(pieces)
            if attachments:
                with zipfile.ZipFile(file, "w") as archive:
                    for member, contents in attachments:
                        archive.writestr(member, contents)
            # Otherwise a power cut could leave the new name on a file whose data never reached the disk.
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
