import os
import statistics

import pytest

from .contenders import measure

# First calls are timed too, so they must not find their programs on disk.
os.environ["JITCORE_COMPILER_CACHE_MAX_TOTAL_SIZE"] = "0"
ROUNDS = 9
_measured = {}


class Clock:
    """Time as pytest-benchmark sees it: it moves on by what was measured in a contender's own process."""

    now = 0.0

    @classmethod
    def read(cls):
        return cls.now


@pytest.fixture
def compare(benchmark):
    def run(workload, contender):
        if workload not in _measured:
            _measured[workload] = measure(workload, ROUNDS)
        first_call, samples = _measured[workload][contender]
        remaining = iter(samples)

        def replay():
            Clock.now += next(remaining)

        benchmark.group = workload.name
        benchmark.extra_info["first_call"] = first_call
        benchmark.pedantic(replay, rounds=len(samples))

    return run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("median microseconds per call (and how many times ours that is)")
    for workload, results in _measured.items():
        medians = {name: statistics.median(samples) for name, (_, samples) in results.items()}
        ours = medians[workload.contenders[0]]
        cells = (f"{name} {time * 1e6:9.1f} ({time / ours:5.2f})" for name, time in medians.items())
        terminalreporter.line(f"{workload.name:32} {'   '.join(cells)}")
