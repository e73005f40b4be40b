import pytest

import jitcore

from .conftest import Clock
from .workloads import CPU, GPU

pytestmark = pytest.mark.benchmark(timer=Clock.read, calibration_precision=1)


def cases(workloads):
    pairs = [(workload, contender) for workload in workloads for contender in workload.contenders]
    return pytest.mark.parametrize(
        ("workload", "contender"), pairs, ids=[f"{workload.name} {name}" for workload, name in pairs]
    )


@cases(CPU)
def test_cpu(compare, workload, contender):
    compare(workload, contender)


@cases(GPU)
def test_gpu(compare, workload, contender):
    pyopencl = pytest.importorskip("pyopencl")
    try:
        device = jitcore.to_device([0.0]).backend.device
    except jitcore.BackendError as error:
        pytest.skip(str(error))
    if not device.type & pyopencl.device_type.GPU:
        pytest.skip("there is no OpenCL GPU")
    compare(workload, contender)
