import signal
import subprocess
import sys

import pytest

from .guarded import SIDES
from .run_generated import run


@pytest.mark.parametrize(
    ("backend", "seeds"),
    [
        ("llvm", range(20)),
        ("llvm", range(20, 40)),
        ("opencl", range(3)),
        ("numba", range(3)),
        *(
            pytest.param(*case, marks=pytest.mark.exhaustive)
            for case in [("llvm", range(40, 600)), ("opencl", range(3, 60)), ("numba", range(3, 40))]
        ),
    ],
    ids=str,
)
def test_generated_programs_match_numpy(backend, seeds):
    assert run(seeds, backend) == (len(seeds), {})


OVERRUN = """
import sys, numpy as np, jitcore
from jitcore.backends.llvm.memory import MemoryWriter
from tests.guarded import guarded_backend

side, space = sys.argv[1:]
right = MemoryWriter.address
MemoryWriter.address = lambda self, buffer, offset: right(
    self, buffer, offset + (buffer.space.value == space) * (1 if side == "end" else -1)
)
jitcore.jit(lambda x: np.cumsum(x)[::-1] * 2, backend=guarded_backend("llvm", side))(np.ones(99))
"""


@pytest.mark.parametrize(("side", "space"), [*zip(SIDES, ["result", "temporary"], strict=True)])
def test_guard_pages_catch_an_access_that_is_off_by_one(side, space):
    child = subprocess.run([sys.executable, "-c", OVERRUN, side, space])
    assert -child.returncode in (signal.SIGSEGV, signal.SIGBUS)
