"""Whatever changes between calls is seen by the next one."""

import gc
import types
import weakref

import numpy as np
import pytest

import jitcore
from tests.support import assert_same, noise

SOURCE = """
class Model:
    gain = 2.0
    def __init__(self): self.weights, self.table = np.ones(3), {"shift": [1.0]}
    def apply(self, x): return x * self.gain * self.weights + self.table["shift"][-1]
    @property
    def offset(self): return 1.0
class Other(Model):
    def apply(self, x): return -x
def helper(x, scale=3.0, *, power=2): return scale * x**power
def make():
    level = 0.5
    def read(): return level
    return read
model, read, activation, mode = Model(), make(), np.tanh, "plain"
def run(x):
    y = activation(model.apply(x)) + helper(abs(x)) + read() + model.offset + settings.rate
    return y if mode == "plain" and not hasattr(model, "flag") else -y
"""


@pytest.mark.parametrize(
    "change",
    [
        "Model.gain = -1.0",
        "model.gain = 0.1",
        "model.weights[1] = -4",
        "model.weights = np.full(1, 0.25, 'f4')",
        "model.table['shift'].append(-2.0)",
        "model.apply = lambda x: x",
        "model.flag = True",
        "model.__class__ = Other",
        "Model.apply = Other.apply",
        "Model.offset = property(lambda self: 5.0)",
        "helper.__defaults__ = (4.0,)",
        "helper.__kwdefaults__['power'] = 3",
        "helper.__code__ = (lambda x, scale, *, power: x).__code__",
        "helper = np.sqrt",
        "read.__closure__[0].cell_contents = np.arange(3.0)",
        "activation = np.sin",
        "mode = 'negated'",
        "settings.rate = 2",
        "abs = np.exp",
    ],
)
def test_change_is_seen(change):
    namespace, x = {"np": np, "settings": types.ModuleType("settings")}, noise(3)
    namespace["settings"].rate = 1
    exec(SOURCE, namespace)
    jitted = jitcore.jit(namespace["run"], strict=True)
    before = jitted(x)
    exec(change, namespace)
    assert_same(jitted(x), namespace["run"](x))
    assert not np.allclose(jitted(x), before)


class Holder:
    def __init__(self):
        self.data = np.ones(3)


@pytest.mark.filterwarnings("ignore::jitcore.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [lambda holder, f: f(holder.data), lambda holder, f: f(holder.data) * id(holder)],
    ids=["compiled", "eager"],
)
def test_arguments_are_not_kept_alive(function):
    def closure_over(array):
        return lambda x: x + array

    jitted, holder, captured = jitcore.jit(function), Holder(), np.ones(3)
    references = [weakref.ref(item) for item in (holder, holder.data, captured)]
    jitted(holder, closure_over(captured))
    del holder, captured
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
