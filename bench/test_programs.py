"""The whole programs of the test corpus at their realistic sizes, against eager NumPy."""

import time

import pytest

import jitcore
from tests.programs import PROGRAMS


@pytest.mark.parametrize("contender", ["llvm", "numpy"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_program(benchmark, program, contender):
    function = program.function
    if contender == "llvm":
        function = jitcore.jit(function, backend=contender, strict=True)
    arguments, start = program.make_arguments(True), time.perf_counter()
    function(*arguments)
    benchmark.group, benchmark.extra_info["first_call"] = program.name, time.perf_counter() - start
    benchmark.pedantic(function, setup=lambda: (program.make_arguments(True), {}), rounds=3)
