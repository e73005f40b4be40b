"""Everything in a Circle or TFLite file, as tables of the Circle schema that are views of its bytes."""

from __future__ import annotations

import copy
import io
import mmap
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.errors import ModelError
from jitcore.serialize import limits, schema
from jitcore.serialize.decoder import Decoder, damaged

# An archive ends with this record, which is 22 bytes long, and a comment.
_ZIP_END, _ZIP_END_REACH = b"PK\5\6", 22 + 0xFFFF
# What people get in place of a model, by how it starts.
_OTHER_FILES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    rb"PK\x03\x04|PK\x05\x06|\0\0PK\x03\x04": "a zip archive; if it holds a model, unpack it",
    rb"\x1f\x8b": "compressed with gzip; unpack it",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|!--)": "an HTML page; download the raw file",
    rb"\x89HDF": "an HDF5 file, such as a Keras model; convert it",
}


@dataclass(frozen=True)
class ModelFile:
    """`tables` is a `ModelT` with Circle's numbering, whichever format the `identifier` says it came in.

    `foreign` names what the file has and the tables have no place for. Such a model neither runs nor saves.
    """

    tables: Any
    identifier: bytes = schema.CIRCLE
    foreign: tuple[str, ...] = ()
    source: bytes | mmap.mmap = b""

    def attachments(self) -> list[tuple[zipfile.ZipInfo, bytes]]:
        """Files such as lists of labels, which TFLite's metadata tools append as a zip archive."""
        if _ZIP_END not in self.source[-_ZIP_END_REACH:]:
            return []
        stream = io.BytesIO(self.source)
        try:
            if not zipfile.is_zipfile(stream):
                return []
            with zipfile.ZipFile(stream) as archive:
                size = sum(member.file_size for member in archive.infolist())
                limits.require(size, limits.EXPANDED_BYTES, "the model's zip archive", "bytes")
                return [(member, _unzipped(archive, member)) for member in archive.infolist()]
        except ModelError:
            raise
        except Exception as error:  # zipfile meets damage with almost any error
            raise damaged(f"its zip archive cannot be read: {error}") from None

    def operator_code(self, operator: Any) -> Any:
        return self.tables.operatorCodes[operator.opcodeIndex]

    def builtin(self, operator: Any) -> str:
        return schema.name_of("BuiltinOperator", self.operator_code(operator).builtinCode)

    def operator_name(self, operator: Any) -> str:
        """The builtin, followed by the name of a CUSTOM operator."""
        return f"{self.builtin(operator)} {text(self.operator_code(operator).customCode)}".strip()

    def contents(self, holder: Any) -> NDArray[np.uint8]:
        """The bytes of a tensor or an item of metadata. A tensor that is computed has none."""
        if holder.buffer == 0 and not self.tables.buffers:
            return np.empty(0, np.uint8)
        data = self.tables.buffers[holder.buffer].data
        return np.empty(0, np.uint8) if data is None else data


def _unzipped(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """No more than the member says that it holds. zipfile only keeps to that for these two methods."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename!r} is neither stored nor deflated")
    with archive.open(member) as contents:
        return contents.read(member.file_size)


def copies(tables: list[Any] | None) -> list[Any]:
    """Tables whose fields can be set without changing the originals."""
    return [*map(copy.copy, tables or ())]


def vector(stored: Any) -> tuple[int, ...]:
    return () if stored is None else tuple(stored.tolist() if isinstance(stored, np.ndarray) else stored)


def text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def printable(line: str) -> str:
    """Keeps text from a file from starting a new line, or giving orders to a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)


def unpack(data: bytes | mmap.mmap) -> ModelFile:
    """All of the tables lie within `data`. Until `verifier` has seen them, they may refer to anything."""
    identifier = data[4:8]
    if identifier not in (schema.CIRCLE, schema.TFLITE):
        raise ModelError(_described(data[:256]))
    decoder = Decoder(data, identifier == schema.TFLITE)
    tables = decoder.model()
    for code in tables.operatorCodes or ():
        # Old files fill only the one-byte field, and Circle's own codes are negative: the larger will not do.
        if code.deprecatedBuiltinCode not in (0, schema.EXTENDED_CODE):
            code.builtinCode = code.deprecatedBuiltinCode
        if code.builtinCode < -128:
            raise damaged(f"it has the operator code {code.builtinCode}")
        code.deprecatedBuiltinCode = min(code.builtinCode, schema.EXTENDED_CODE)
    # A flatbuffer ends at 2 GiB, so larger files keep their data behind it.
    for holder, (contents, offset, size) in payloads(tables):
        if (start := getattr(holder, offset)) > 1:
            setattr(
                holder, contents, decoder.trailing(start, getattr(holder, size), "data behind the tables")
            )
        vars(holder).update({offset: 0, size: 0})
    for subgraph in tables.subgraphs or () if identifier == schema.TFLITE else ():
        for tensor in subgraph.tensors or ():
            _renumber(tensor)
    return ModelFile(tables, identifier, tuple(decoder.foreign), data)


def _described(start: bytes) -> str:
    """What a file without the identifier of a model is."""
    if not start:
        return "the file is empty"
    kinds = (f"it is {kind}" for pattern, kind in _OTHER_FILES.items() if re.match(pattern, start))
    return f"not a Circle or TFLite model: {next(kinds, 'bytes 4 to 8 are neither CIR0 nor TFL3')}"


def _renumber(tensor: Any) -> None:
    """Gives a tensor of a TFLite file Circle's numbers."""
    if tensor.type == schema.TFLITE_UINT4:
        tensor.type = schema.numbers("TensorType")["UINT4"]
    if tensor.quantization and tensor.quantization.detailsType == schema.TFLITE_BLOCKWISE:
        tensor.quantization.detailsType = schema.numbers("QuantizationDetails")["BlockwiseQuantization"]


def payloads(tables: Any) -> Iterator[tuple[Any, tuple[str, str, str]]]:
    """Each table whose bytes may lie behind the flatbuffer, and its fields: bytes, offset and size."""
    for buffer in tables.buffers or ():
        yield buffer, ("data", "offset", "size")
    for subgraph in tables.subgraphs or ():
        for operator in subgraph.operators or ():
            yield operator, ("customOptions", "largeCustomOptionsOffset", "largeCustomOptionsSize")
