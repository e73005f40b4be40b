"""A function that is called often gets a native dispatcher, which nothing but its speed gives away."""

import gc
import inspect
import sys
import types
import weakref

import numpy as np
import pytest

import jitcore
from jitcore.shortcuts import CALLS_BEFORE_SHORTCUT

from .support import assert_same, noise

GAIN = 2.0


def hot(function, *arguments, strict=True, **keywords):
    jitted = jitcore.jit(function, strict=strict)
    for _ in range(CALLS_BEFORE_SHORTCUT + 1):
        jitted(*arguments, **keywords)
    assert isinstance(jitted.__call__, types.BuiltinFunctionType)
    return jitted


def test_results_counts_and_references():
    def parts(x, options, *, shift):
        y = x * options["gain"] + shift
        return y, y.sum(), x, y, None

    x, options = noise(9), {"gain": noise(9, seed=1)}
    jitted = hot(parts, x, options, shift=1.5)
    before = [sys.getrefcount(item) for item in (x, options, options["gain"], parts.__code__)]
    for shift in (0.5, 2.5):
        result = jitted(x, options, shift=shift)
        assert_same(result, parts(x, options, shift=shift))
        assert result[2] is x and result[0] is result[3]
    first = weakref.ref(result[0])
    del result
    assert first() is None
    assert [sys.getrefcount(item) for item in (x, options, options["gain"], parts.__code__)] == before
    assert jitted.cache_info() == (CALLS_BEFORE_SHORTCUT + 2, 1, 1)
    assert inspect.signature(jitted) == inspect.signature(parts)


def scaled(x, layer=None):
    return np.abs(x) * GAIN * (layer.weight if layer else 1)


@pytest.mark.parametrize("change", ["global", "attribute", "deleted", "builtin", "dtype", "fewer", "keyword"])
def test_every_change_is_seen(monkeypatch, change):
    x, layer = noise(9), types.SimpleNamespace(weight=noise(9, seed=1))
    jitted = hot(scaled, x, layer)
    monkeypatch.setitem(globals(), "GAIN", 3.0 if change == "global" else GAIN)
    monkeypatch.setitem(
        globals(), "np", types.SimpleNamespace(abs=np.negative) if change == "builtin" else np
    )
    layer.weight = 4 if change == "attribute" else layer.weight
    call = {
        "dtype": lambda f: f(x.astype("f4"), layer),
        "fewer": lambda f: f(x),
        "keyword": lambda f: f(x, layer=layer),
    }.get(change, lambda f: f(x, layer))
    if change == "deleted":
        del layer.weight
        with pytest.raises(AttributeError):
            call(jitted)
    else:
        assert_same(call(jitted), call(scaled))


def test_an_error_comes_after_its_writes_have_happened_once():
    def bump(x, places):
        x += 1
        return x[places[0]]

    x = np.zeros(3)
    jitted = hot(bump, x, np.array([1]))
    x[:] = 0
    with pytest.raises(IndexError):
        jitted(x, np.array([7]))
    assert x.max() <= 1


def test_a_case_that_compiled_code_lacks_still_runs_in_numpy():
    def positives(x):
        found = []
        for value in x:
            if value > 0:
                found.append(value)
        return np.array(found)

    x = np.arange(50, dtype="f4")
    jitted = hot(positives, x, strict=False)
    with pytest.warns(jitcore.FallbackWarning):
        assert_same(jitted(-x), positives(-x))


def test_another_environment_is_not_served():
    jitted = hot(scaled, noise(9))
    with jitcore.Environment(cpu_threads=1):
        jitted(noise(9))
    assert jitted.cache_info().compiles == 2


def test_it_is_collected():
    reference = weakref.ref(hot(scaled, noise(9)))
    gc.collect()
    assert reference() is None


def test_a_patched_library_is_seen(monkeypatch):
    x = noise(9)
    jitted = hot(lambda x: np.sin(x) * np.pi, x)
    monkeypatch.setattr(np, "sin", np.cos)
    monkeypatch.setattr(np, "pi", 3.0)
    assert_same(jitted(x), np.cos(x) * 3)
