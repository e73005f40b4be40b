"""Whole programs compile unchanged, and give NumPy's results."""

import pytest

from tests.programs import PROGRAMS
from tests.support import check

# Errors add up over many steps, so they are relative to the largest magnitude in each array.
TOLERANCES = {4: (0, 1e-4), 8: (0, 1e-9)}


@pytest.mark.parametrize(
    "large", [False, pytest.param(True, marks=pytest.mark.exhaustive)], ids=["small", "large"]
)
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_program(program, large, quick_backend):
    check(program.function, *program.make_arguments(large), backend=quick_backend, tolerances=TOLERANCES)
