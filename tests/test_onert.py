"""Saved functions in onert, Samsung's runtime. It runs in a child process, since it may crash."""

import concurrent.futures
import importlib.util
import multiprocessing

import numpy as np
import pytest

import jitcore
from tests.support import assert_same
from tests.test_export import CUBE, V, W, X, newton, power_iteration

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("onert"), reason="onert is not installed")


def _infer(path, inputs):
    import onert

    try:
        return [*map(np.array, onert.infer.session(str(path)).infer(inputs))]
    except Exception as error:
        raise RuntimeError(str(error)) from None  # its own errors do not pickle


@pytest.fixture(scope="module")
def child():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def in_onert(child, tmp_path):
    def saved(function, *examples):
        path = tmp_path / "a.circle"
        jitcore.save(jitcore.jit(function).trace(*examples), path, dtype="float32")
        return lambda *inputs: child.submit(_infer, path, inputs).result(timeout=120)

    return saved


def classifier(x):
    scores = np.maximum(x @ W + V, 0) @ W
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def normalized(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def either(x):
    return np.exp(x) if x.sum() > 0 else -x


def halved(x):
    while np.abs(x).max() > 0.1:
        x = x * 0.5
    return x


def iterated(x):
    for _ in range(20):
        x = np.tanh(x @ W + V)
    return x


def recurrent(xs, h):
    for x in xs:
        h = np.tanh(x + h @ W)
    return h


PROGRAMS = {
    classifier: [(X,)],
    normalized: [(CUBE,)],
    either: [(X * X,), (-X * X,)],
    halved: [(X,), (X / 99,)],
    iterated: [(X,)],
    newton: [(X * X + 1,)],
    recurrent: [(CUBE, X)],
    power_iteration: [(W @ W.T, V)],
    (lambda x: np.concatenate([x[::2].T, np.pad(x, ((1, 1), (0, 0)))], 1)): [(X,)],
    (lambda x: np.where(x > 0, x @ x.transpose(0, 2, 1) @ x, np.sin(x))): [(CUBE,)],
}


@pytest.mark.parametrize("function", PROGRAMS)
def test_programs(function, in_onert):
    run = in_onert(function, *PROGRAMS[function][0])
    for arguments in PROGRAMS[function]:
        expected = function(*arguments)
        assert_same(
            run(*arguments), [*map(np.asarray, expected if isinstance(expected, tuple) else [expected])]
        )


def raising(x):
    if x.max() > 100:
        raise ValueError("too large")
    return -x


def raising_in_a_loop(x):
    for _ in range(20):
        if x.max() > 100:
            raise ValueError("diverged")
        x = x * 0.9
    return x


@pytest.mark.parametrize("function", [raising, raising_in_a_loop])
def test_a_failed_check_stops_the_run(function, in_onert):
    run = in_onert(function, X)
    assert_same(run(X), [function(X)])
    with pytest.raises(RuntimeError, match="Inference execution failed"):
        run(X + 101)
