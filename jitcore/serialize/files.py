"""Gets the bytes of a model from wherever they are, and puts them on disk."""

from __future__ import annotations

import contextlib
import mmap
import os
import uuid
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from jitcore.errors import error_like

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]


def read(source: Source) -> tuple[str, bytes | mmap.mmap]:
    """A name for errors, and the contents. Those of a path are mapped, and read only when they are used."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            try:
                return os.fspath(source), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except (OSError, ValueError):  # a pipe, or an empty file
                return os.fspath(source), file.read()
    if isinstance(source, bytes | bytearray | memoryview):
        return "<bytes>", bytes(source)
    if hasattr(source, "read") and not hasattr(source, "encoding"):
        return str(getattr(source, "name", "<stream>")), bytes(source.read())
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
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
