"""Checks that fail inside kernels. Nothing waits for them until something is read back."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from jitcore.backends.opencl.memory import Transfers
from jitcore.backends.opencl.source import FIRST_FAILED, STATUS_SIZE
from jitcore.errors import Failure

# How many turns between programs may go by unchecked.
_BACKLOG = 1024


class Ledger:
    """One thread's launches that may have failed, and the buffer in which they would say so."""

    def __init__(self, queue: Any, transfers: Transfers) -> None:
        self.queue, self.launches, self._transfers = queue, 0, transfers
        self.status = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=_clean())
        # From each of these launches on, a failure's number refers to that list.
        self._unchecked: list[tuple[int, Sequence[Failure]]] = []
        self.lock = threading.RLock()

    def expect(self, failures: Sequence[Failure]) -> None:
        """Notes that the latest launch may report one of `failures`."""
        if not self._unchecked or self._unchecked[-1][1] is not failures:
            if len(self._unchecked) >= _BACKLOG:
                self.settle()
            self._unchecked.append((self.launches, failures))

    def settle(self) -> None:
        """Raises the first failure since the last time, after waiting for any launch that may report one."""
        with self.lock:
            if not self._unchecked:
                return
            status = _clean()
            self._transfers.copy(status, self.status)
            unchecked, self._unchecked = self._unchecked, []
            if number := status.view(np.int32)[0]:
                self._transfers.copy(self.status, _clean())
                failures = [listed for first, listed in unchecked if first <= status[FIRST_FAILED]][-1]
                raise failures[number - 1].exception(status[1:FIRST_FAILED].tolist())


def _clean() -> Any:
    return np.zeros(STATUS_SIZE, np.int64)


class Ledgers(threading.local):
    """Each thread has its `own`, so that none is handed another's error."""

    def __init__(self, queue: Any, transfers: Transfers) -> None:
        self.own = Ledger(queue, transfers)
