"""The errors and warnings that users see, and the source positions they point at."""

from __future__ import annotations

import functools
import linecache
import opcode
import os
import sys
import traceback
from dataclasses import dataclass
from types import FrameType, MemberDescriptorType, TracebackType
from typing import Any

import numpy as np

_LIBRARY_FOLDERS = (
    *(os.path.dirname(path) + os.sep for path in (__file__, np.__file__)),
    "<jitcore dispatch>",
)


class JitcoreError(Exception):
    """The base of every error that jitcore raises itself."""


class BackendError(JitcoreError):
    """A backend cannot serve: it is unknown, has no device, or the device lacks a feature."""


class ForkedError(BackendError):
    """The backend was started before this process was forked, and its driver does not survive that."""


class ModelError(JitcoreError):
    """A model file cannot be read, or a graph cannot be written as one."""


class UnsupportedError(JitcoreError):
    """The code is valid Python, but cannot be compiled. Without `strict`, it runs in NumPy instead."""


class AssumptionError(UnsupportedError):
    """A call took a rare path that was left out of the compiled code. Without `strict`, NumPy repeats it."""


class InternalError(JitcoreError):
    """The compiler broke one of its own invariants."""


class FallbackWarning(UserWarning):
    """Part or all of a function runs in NumPy because it cannot be compiled."""


@functools.cache
def _error_class(builtin: Any) -> type[Exception]:
    def reduce(self: Exception) -> tuple[object, ...]:
        return error_like, (builtin, *self.args)

    return type(builtin.__name__, (builtin, JitcoreError), {"__module__": "jitcore", "__reduce__": reduce})


def error_like(builtin: type[Exception], message: str) -> Exception:
    """An error that is both the `builtin` that NumPy would raise and a `JitcoreError`."""
    kind: Any = builtin
    return _error_class(kind)(message)


@dataclass(frozen=True)
class Position:
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def describe(self, message: str) -> str:
        """`message`, led by this position and followed by the line's text when it can be found."""
        text = linecache.getline(self.file, self.line).strip()
        return f"{self}: {message}" + (f"\n    {text}" if text else "")


def is_library_frame(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS)


def user_position(trace: TracebackType | None = None) -> Position:
    """The innermost line, in `trace` or else on the stack, that belongs to neither jitcore nor NumPy."""
    for frame, line in reversed(list(traceback.walk_tb(trace))):
        if not is_library_frame(frame):
            return Position(frame.f_code.co_filename, line)
    frame = sys._getframe(1)
    while is_library_frame(frame) and frame.f_back is not None:
        frame = frame.f_back
    return Position(frame.f_code.co_filename, frame.f_lineno)


def is_raised_by_user(error: BaseException) -> bool:
    """Whether `error` comes straight from a `raise` or `assert` statement of the user's."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    if trace is None or is_library_frame(trace.tb_frame):
        return False
    return opcode.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"


@dataclass(frozen=True)
class Failure:
    """An error that compiled code may raise. `message` has one `{}` for each integer that it reports."""

    builtin: type[Exception]
    message: str
    position: Position
    raised_by_user: Exception | None = None

    def exception(self, details: list[int]) -> Exception:
        if self.raised_by_user is None:
            return error_like(self.builtin, self.position.describe(self.message.format(*details)))
        return copied_error(self.raised_by_user, self.position)


def error_fields(error: BaseException) -> dict[str, Any]:
    """Its arguments and attributes, with those that a builtin class keeps apart, like `errno`."""
    members = (item for kind in type(error).__mro__ for item in vars(kind).items())
    names = (name for name, member in members if isinstance(member, MemberDescriptorType))
    slots = {name: value for name in names if (value := getattr(error, name, None)) is not None}
    return {"args": error.args, **slots, **vars(error)}


def copied_error(error: Any, position: Position, /, **changes: Any) -> Exception:
    """A fresh one, so that tracebacks do not pile up on one object. `__init__` may take other arguments."""
    kind: Any = type(error)
    copy: Exception = kind.__new__(kind)
    for name, value in ({"__cause__": error.__cause__} | error_fields(error) | changes).items():
        object.__setattr__(copy, name, value)
    vars(copy)["__notes__"] = [*getattr(copy, "__notes__", ()), position.describe("raised here")]
    return copy


def located(error: Exception, keeps_frames: bool) -> Exception:
    """`error` with the user's line in its message, and with our own frames taken out of its traceback."""
    if isinstance(error, JitcoreError):
        error.args = (user_position(error.__traceback__).describe(str(error)),)
    if keeps_frames:
        return error
    trace = None
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_library_frame(frame) and not frame.f_code.co_filename.startswith("<jitcore"):
            trace = TracebackType(trace, frame, -1, line)
    return error.with_traceback(trace)
