"""The profile by kernel, and the timing helpers."""

import numpy as np
import pytest

import jitcore
from jitcore.backends import registry
from jitcore.tools.timing import duration
from tests.support import assert_same, noise

X = noise(300, 400, dtype="f4")


def scaled(x):
    return np.exp(x) * 2


def smooth(u, steps):
    for _ in range(steps):
        u[:] = np.roll(u, 1) * 0.5 + u.mean()


def test_a_profile_counts_calls_and_bytes_and_changes_no_result(backend):
    function = jitcore.jit(scaled, backend=backend)
    function(X)
    with jitcore.profile() as profile:
        results = [function(X) for _ in range(3)]
    function(X)
    (step,) = profile.steps
    assert_same(results, [scaled(X)] * 3)
    assert (step.function, step.backend, step.calls, step.bytes) == ("scaled", backend, 3, 3 * 2 * X.nbytes)
    assert step.name == f"pointwise test_profile.py:{scaled.__code__.co_firstlineno + 1}"
    assert step.bandwidth == step.bytes / step.seconds
    assert step.name in str(profile)
    profile.clear()
    assert str(profile) == "no kernel ran"


def test_bytes_follow_sizes_that_are_only_known_at_run_time(quick_backend):
    function = jitcore.jit(scaled, backend=quick_backend)
    sizes = range(1000, 1005)
    with jitcore.profile() as profile:
        for size in sizes:
            function(noise(size))
    assert function.cache_info().compiles == 3
    assert sum(step.bytes for step in profile.steps) == 16 * sum(sizes)


def test_a_kernel_on_one_row_is_not_charged_for_the_array(quick_backend):
    with jitcore.profile() as profile:
        jitcore.jit(lambda x, i: x[i] * 2, backend=quick_backend)(noise(64, 4096), 3)
    assert [step.bytes for step in profile.steps] == [2 * 4096 * 8]


def test_launches_in_a_loop_and_library_calls_are_counted():
    with jitcore.profile() as profile:
        jitcore.jit(smooth, backend="llvm")(noise(200_000), 7)
        jitcore.jit(lambda x: np.linalg.eigvalsh(x), backend="llvm")(np.eye(4))
    assert {step.calls for step in profile.steps if step.function == "smooth"} == {7}
    assert [step.calls for step in profile.steps if "eigvalsh" in step.name] == [1]


def test_each_profile_of_a_model_has_its_own_counts(tmp_path):
    jitcore.save(jitcore.jit(scaled).trace(X), tmp_path / "model.circle")
    model = jitcore.load(
        tmp_path / "model.circle",
        env={"compiler_cache_dir": tmp_path, "compiler_cache_max_total_size": 1 << 20},
    )
    model(X)
    for calls in (1, 2):
        with jitcore.profile() as profile:
            for _ in range(calls):
                model(X)
        assert [step.calls for step in profile.steps] == [calls]


def test_warmed_fits_pytest_benchmark_and_waits_for_the_device(benchmark, monkeypatch):
    function, x = jitcore.jit(scaled), jitcore.to_device(X)
    call = jitcore.warmed(function, x)
    assert function.cache_info().traces == 1
    waits = []
    monkeypatch.setattr(x.backend, "synchronize", lambda: waits.append(1))
    assert x.backend in registry.started_backends()
    assert_same(np.asarray(benchmark.pedantic(call)), scaled(X))
    assert waits == [1] and function.cache_info().traces == 1


def test_measure_reports_progress_and_keeps_the_first_call_apart():
    calls, fractions = [], []
    timing = jitcore.measure(calls.append, 0, seconds=0.02, progress=fractions.append)
    assert len(calls) > len(timing.samples) * timing.calls_per_sample and len(timing.samples) >= 3
    assert fractions == sorted(fractions) and fractions[-1] == 1
    with pytest.raises(ValueError, match="seconds must be positive"):
        jitcore.measure(print, seconds=0)


def test_durations():
    texts = [*map(duration, [1234.0, 0.9999, 0.01234, 2.5e-6, 4e-8])]
    assert texts == ["1230 s", "1 s", "12.3 ms", "2.5 us", "40 ns"]
