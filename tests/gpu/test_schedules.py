"""Every GPU kernel family gives NumPy's values on the default OpenCL device, and is clean under Oclgrind."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jitcore
from jitcore.frontend import inputs

from .cases import CASES, NVIDIA_CASES, ORDERED, TENSOR


@pytest.fixture
def device():
    return jitcore.to_device(np.zeros(1)).backend


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CASES | NVIDIA_CASES)
def test_values(device, name):
    case = (CASES | NVIDIA_CASES)[name]
    if not all(getattr(device.target, feature) for feature in case.features):
        pytest.skip(f"the device lacks {case.features}")
    with case.settings():
        missing = case.check(device)
    # A CPU's driver gets simpler kernels.
    assert not missing or not device.target.nests_barriers


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CASES | NVIDIA_CASES)
def test_sizes_that_are_only_known_at_run_time(device, name, monkeypatch):
    case = (CASES | NVIDIA_CASES)[name]
    if not all(getattr(device.target, feature) for feature in case.features):
        pytest.skip(f"the device lacks {case.features}")
    monkeypatch.setattr(inputs, "_SPECIALIZED_VALUES", 0)
    with case.settings():
        case.check(device)


def having(feature):
    return [name for name, case in NVIDIA_CASES.items() if feature == case.features]


@pytest.mark.parametrize(
    ("names", "options"),
    [
        *(([*CASES][part::3], ["--data-races"]) for part in range(3)),
        pytest.param(having(TENSOR), ["--data-races"], marks=pytest.mark.exhaustive),
        # These groups wait for each other, so they race by design, and each needs a thread.
        pytest.param(having(ORDERED), ["--num-threads", "6"], marks=pytest.mark.exhaustive),
    ],
)
def test_no_race_or_stray_access(tmp_path, names, options):
    log = tmp_path / "log"
    options = [*options, "--local-mem-size", str(256 << 10), "--log", log]
    command = ["oclgrind", *options, sys.executable, "-m", "tests.gpu.simulated", *names]
    try:
        run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    except FileNotFoundError:
        if os.environ.get("JITCORE_REQUIRE_OCLGRIND"):
            raise
        pytest.skip("Oclgrind is not installed")
    assert run.returncode == 0, run.stdout + run.stderr
    assert not log.read_text()
