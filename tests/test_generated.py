import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import jitcore

from .generated import Generator, function_from
from .support import assert_same


def compare(seed, backend, scale=1):
    generator = Generator(seed, scale)
    source = generator.source()
    note(source)
    program, ours, theirs = function_from(source), generator.arguments(), generator.arguments()
    with np.errstate(all="ignore"):
        expected = program(*theirs)
    assert_same(jitcore.jit(program, backend=backend, strict=True)(*ours), expected, exact=True)
    assert_same(ours, theirs, exact=True)


@pytest.mark.parametrize(
    ("backend", "scale", "count"),
    [
        ("llvm", 1, 60),
        ("llvm", 7, 15),
        ("opencl", 1, 6),
        ("numba", 1, 4),
        *(
            pytest.param(*case, marks=pytest.mark.exhaustive)
            for case in [("llvm", 1, 1000), ("llvm", 7, 200), ("opencl", 3, 60), ("numba", 7, 30)]
        ),
    ],
)
def test_generated_programs_match_numpy(backend, scale, count):
    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 1 << 32))
    def run(seed):
        compare(seed, backend, scale)

    run()
