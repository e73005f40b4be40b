"""Errors are NumPy's or the user's own, and point at the user's line."""

import traceback

import numpy as np
import pytest

import jitcore
from tests import raising
from tests.support import noise


def test_shape_error_names_the_line_and_hides_the_compiler(monkeypatch):
    def add(a, b):
        return a + b

    monkeypatch.setenv("JITCORE_DEBUG", "0")
    with pytest.raises(ValueError, match=r"(?s)test_errors.py:\d+: .*\(3,\) \(4,\).*return a \+ b") as caught:
        jitcore.jit(add)(np.ones(3), np.ones(4))
    assert isinstance(caught.value, jitcore.JitcoreError)
    files = [frame.filename for frame in traceback.extract_tb(caught.tb)]
    assert all(name == __file__ or name.endswith("api.py") for name in files)


def test_message_formats_run_time_values(backend):
    jitted = jitcore.jit(raising.asserts_positive, backend=backend, strict=True)
    assert jitted(np.array([1.0, 2.0, 3.0])) == 6
    with pytest.raises(AssertionError, match=r"element 1 is -2\.5"):
        jitted(np.array([1.0, -2.5, -3.0]))


def test_error_that_does_not_depend_on_data():
    with pytest.raises(AssertionError, match="need a matrix"):
        jitcore.jit(raising.asserts_rank, strict=True)(noise(3))


@pytest.mark.filterwarnings("ignore::jitcore.FallbackWarning")
def test_effects_before_an_error_happen(capsys):
    def complain(x):
        if x[0] < 0:
            print("negative")
            raise KeyError("first")
        print("adding")
        return x + np.ones(2)

    for x, error, text in [(-np.ones(2), KeyError, "negative\n"), (np.ones(3), ValueError, "adding\n")]:
        with pytest.raises(error):
            jitcore.jit(complain)(x)
        assert capsys.readouterr().out == text


def test_singular_matrix(backend):
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        jitcore.jit(lambda a: np.linalg.inv(a) * 2, backend=backend, strict=True)(np.ones((3, 3)))


def test_variable_that_a_loop_never_assigned():
    def last(x, n):
        for i in range(n):
            value = x[i]
        return value

    jitted = jitcore.jit(last, strict=True)
    assert jitted(np.arange(3), 2) == 1
    with pytest.raises(UnboundLocalError):
        jitted(np.arange(3), 0)


def test_python_int_does_not_wrap_where_paths_meet():
    def last_positive(x, default):
        return x[-1] if x[-1] > 0 else default

    jitted, x = jitcore.jit(last_positive, strict=True), np.zeros(2, np.int8)
    assert jitted(x, 100) == 100
    assert jitted(x, 300) == 300


def test_read_only_argument():
    def clear(x):
        x[0] = 0

    jitted, x = jitcore.jit(clear), np.ones(3)
    jitted(x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        jitted(x)


def test_floating_point_errors_that_were_asked_for():
    def divide(x):
        with np.errstate(divide="raise"):
            return 1 / x

    with pytest.raises(FloatingPointError):
        jitcore.jit(divide)(np.zeros(2))
