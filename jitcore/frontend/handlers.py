"""`try` and `with`. An error at run time would pass them by, and one that tracing causes must."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitcore.errors import InternalError, JitcoreError, UnsupportedError, is_raised_by_user
from jitcore.tracing import regions
from jitcore.tracing.builder import current

TRACING_ERRORS = UnsupportedError, InternalError


@contextlib.contextmanager
def handling() -> Iterator[None]:
    """Around code whose errors a handler or `finally` sees, which must be those of eager Python."""
    builder = current()  # a generator may only be closed after the trace
    builder.open_handlers += 1
    try:
        yield
    except Exception as error:
        if isinstance(error, JitcoreError) or is_raised_by_user(error):
            raise
        raise regions.as_unsupported(error) from None
    finally:
        builder.open_handlers -= 1


def managed(manager: Any) -> Any:
    """The hook on what `with` is given."""
    return manager if type(manager) is np.errstate else _with_handler(manager)


@contextlib.contextmanager
def _with_handler(manager: Any) -> Iterator[Any]:
    refusal = None
    with manager as value:
        try:
            with handling():
                yield value
        except TRACING_ERRORS as error:
            refusal = error
    if refusal is not None:  # raised only now, since `__exit__` could swallow it
        raise refusal
