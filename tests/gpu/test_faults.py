"""What goes wrong on a device gives a clear error, and leaves the CPU working."""

import signal
import threading
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import jitcore
from jitcore.backends.opencl import memory, runtime
from jitcore.errors import BackendError

from ..support import assert_same, noise


@pytest.fixture
def own():
    """An environment with a backend that no other test uses."""
    device = jitcore.to_device(np.zeros(1)).backend.device
    return jitcore.Environment(opencl_command_queue=cl.CommandQueue(cl.Context([device])))


def endless(x):
    while x[0] >= 0:
        x = np.abs(np.sin(x))
    return x


def very_long(x, steps):
    for _ in range(steps):
        x[0] = np.sin(x[0]) + x[1]
    return x


def many_launches(x, steps):
    for _ in range(steps):
        x = x / x.sum()
    return x


@pytest.mark.parametrize(
    ("function", "short", "long"),
    [
        (endless, (-np.ones(8),), (np.ones(8),)),
        (very_long, (np.ones(8), 3), (np.ones(8), 1 << 50)),
        (many_launches, (np.ones(99_999), 3), (np.ones(99_999), 1 << 50)),
    ],
)
def test_ctrl_c_stops_a_loop(function, short, long):
    jitted = jitcore.jit(function, backend="opencl", strict=True)
    jitted(*short)
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        jitted(*long)
    timer.join()
    jitcore.synchronize()
    assert_same(jitted(short[0].copy(), *short[1:]), function(short[0].copy(), *short[1:]))


def test_running_out_of_device_memory(own):
    outer = jitcore.jit(lambda x: x[:, None, None] * x[:, None] + x, env=own)
    with pytest.raises(MemoryError, match="cannot allocate 8,000,000,000,000 bytes on") as caught:
        outer(np.ones(10_000))
    assert isinstance(caught.value, jitcore.JitcoreError)
    assert_same(outer(np.ones(3)), np.full((3, 3, 3), 2.0))


def test_a_failed_build_quotes_the_driver():
    broken = jitcore.jit(lambda x: x + 1, backend="opencl", env={"build_options": "-Dget_group_id=missing"})
    with pytest.raises(BackendError, match=r"(?s)could not build a kernel.*missing"):
        broken(np.ones(3))


def test_a_lost_device_is_named_and_refused(own):
    jitted, x = jitcore.jit(lambda x: x + 1, env=own), jitcore.to_device(np.ones(3), env=own)
    jitted(x)
    with (
        mock.patch.object(runtime, "_enqueue", return_value=cl.status_code.OUT_OF_RESOURCES),
        mock.patch.object(cl, "enqueue_copy", side_effect=cl.Error("no answer")),
        pytest.raises(BackendError, match=r"was lost .*OUT_OF_RESOURCES"),
    ):
        jitted(x)
    for use in (jitted, np.asarray):
        with pytest.raises(BackendError, match="was lost"):
            use(x)
    jitcore.synchronize()
    assert_same(jitcore.jit(lambda x: x + 1)(np.ones(3)), np.full(3, 2.0))


def test_staged_copies_keep_every_byte(monkeypatch):
    monkeypatch.setattr(memory, "_PAGE_BYTES", 1 << 20)
    monkeypatch.setattr(memory, "_SLICE_BYTES", 1 << 18)
    backend, values = jitcore.to_device(np.zeros(1)).backend, noise(700_001)
    transfers, buffer = (
        memory.Transfers(backend.queue, backend.lock, staged=True),
        backend.allocate(values.nbytes),
    )
    direct, staged = np.empty_like(values), np.empty_like(values)
    transfers.write(buffer, values)
    cl.enqueue_copy(backend.queue, direct, buffer)
    transfers.read(staged, buffer)
    assert_same((direct, staged), (values, values), exact=True)
