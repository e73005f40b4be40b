"""What cannot be compiled still runs, once per call and in order, with one warning."""

import contextlib

import numpy as np
import pytest

import jitcore
from tests.support import assert_same, noise


def run_twice(function, *arguments, backend="llvm"):
    """The results of two calls, and the text of the one warning that they give."""
    jitted = jitcore.jit(function, backend=backend)
    with pytest.warns(jitcore.FallbackWarning) as caught:
        results = jitted(*arguments), jitted(*arguments)
    (warning,) = (item for item in caught if item.category is jitcore.FallbackWarning)
    assert warning.filename == __file__
    with pytest.raises(jitcore.UnsupportedError, match=r"test_fallbacks.py:\d+"):
        jitcore.jit(function, backend=backend, strict=True)(*arguments)
    return results, str(warning.message)


def test_print_runs_inside_the_program(capsys, backend):
    def report(x):
        for i in range(len(x)):
            if x[i] > 0:
                print(f"{i}: {x[i]:.2f}", "{}".format(x[:1]) + "!", "%d" % i, [x[i]], sep="|")  # noqa: UP031, UP032

    report(noise(6))
    expected = capsys.readouterr().out
    _, message = run_twice(report, noise(6), backend=backend)
    assert capsys.readouterr().out == expected * 2 and "called from the compiled code" in message


def test_random_numbers_follow_the_stream(backend):
    def walk(x, rng, steps):
        for _ in range(steps):
            x = x + rng.normal(x[0], 0.5, size=len(x))
        return x

    results, message = run_twice(walk, noise(3), np.random.default_rng(1), 4, backend=backend)
    rng = np.random.default_rng(1)
    assert_same(results, (walk(noise(3), rng, 4), walk(noise(3), rng, 4)))
    assert "called from the compiled code" in message


def test_each_call_draws_from_its_own_generator():
    jitted = jitcore.jit(lambda rng: rng.integers(0, 1000, 4) + 1)
    with pytest.warns(jitcore.FallbackWarning):
        for seed in range(3):
            assert_same(
                jitted(np.random.default_rng(seed)), np.random.default_rng(seed).integers(0, 1000, 4) + 1
            )
    assert jitted.cache_info().compiles == 1


def test_pure_function_without_a_definition():
    special = pytest.importorskip("scipy.special")
    (result, _), message = run_twice(lambda x: special.jv(2, x) + 1, noise(5))
    assert_same(result, special.jv(2, noise(5)) + 1)
    assert "called from the compiled code" in message


def test_outside_list_gets_one_item_per_call():
    log = []

    def record(x):
        log.append(x.sum())

    _, message = run_twice(record, np.ones(3))
    assert log == [3, 3] and "runs in NumPy" in message


def test_result_type_that_depends_on_data():
    rotation = np.array([[0.0, -1.0], [1.0, 0.0]])
    (result, _), _ = run_twice(lambda a: np.linalg.eigvals(a), rotation)
    assert_same(result, np.linalg.eigvals(rotation))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("make", [lambda x: np.ma.masked_less(x, 0), np.matrix])
def test_subclasses_keep_their_meaning(make):
    x = make(noise(3, 3))
    (result, _), _ = run_twice(lambda x: (x * x).sum(axis=0), x)
    assert type(result) is type(x) and result.tolist() == (x * x).sum(axis=0).tolist()


def test_handlers_see_errors_that_depend_on_data():
    def lookup(x, where):
        try:
            return x[where[0]]
        except IndexError:
            return -1.0

    assert run_twice(lookup, noise(3), np.array([5]))[0] == (-1.0, -1.0)


def test_a_written_argument_that_overlaps_itself_runs_in_numpy():
    def bump(windows):
        windows += 1
        return windows.sum()

    jitted = jitcore.jit(bump, backend="llvm")
    # The first three leave the stride to run time, which the last then fits.
    for step in (4, 5, 6, 2):
        ours, theirs = np.arange(200.0), np.arange(200.0)
        views = [np.lib.stride_tricks.as_strided(x, (30, 3), (8 * step, 8)) for x in (ours, theirs)]
        with pytest.warns(jitcore.FallbackWarning, match="overlap") if step < 3 else contextlib.nullcontext():
            assert jitted(views[0]) == bump(views[1])
        np.testing.assert_array_equal(ours, theirs)
