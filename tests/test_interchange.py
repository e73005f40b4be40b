"""Other libraries' tensors, and jitted functions as ordinary Python functions."""

import copy
import inspect
import linecache
import pickle
import subprocess
import sys

import numpy as np
import pytest

import jitcore
from tests.support import assert_same, noise

X = noise(4, 6, dtype="f4")


class Tensor:
    """Offers its memory through DLPack and in no other way."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **request):
        return self._array.__dlpack__(**request)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@jitcore.jit
def double(x: np.ndarray, *, by: float = 2.0) -> None:
    """Scales in place."""
    x *= by


def test_a_tensor_comes_in_without_a_copy():
    x = X.copy()
    double(Tensor(x.T)), double(x=Tensor(x.T))
    assert_same(x, X * 4)
    assert np.shares_memory(jitcore.jit(lambda x: x[1:])(Tensor(x)), x)
    assert_same(np.asarray(jitcore.to_device(Tensor(x))), x)


def test_an_array_of_jax_is_not_written_to_even_if_its_export_allows_it():
    x = X.copy()
    with pytest.raises(ValueError, match="read-only"):
        double(type("Array", (Tensor,), {"__module__": "jaxlib._jax"})(x))
    assert_same(x, X)


@pytest.mark.exhaustive
def test_pytorch():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X)
    double(x.T)
    assert_same(x.numpy(), X * 2)
    for refused, reason in [
        (x.clone().requires_grad_(), "detach"),
        (x.to(torch.bfloat16), "dtype"),
        (torch.complex(x, x).conj().imag, "resolve_neg"),
    ]:
        with pytest.raises(TypeError, match=reason):
            double(refused)


@pytest.mark.exhaustive
def test_jax():
    x = pytest.importorskip("jax.numpy").array(X)
    assert jitcore.jit(lambda x: x)(x).ctypes.data == x.unsafe_buffer_pointer()
    with pytest.raises(ValueError, match="read-only"):
        double(x)
    assert_same(np.asarray(x), X)


def test_a_jitted_function_keeps_its_description():
    assert inspect.signature(double) == inspect.signature(double.__wrapped__)
    assert (double.__name__, double.__doc__, double.__module__) == ("double", "Scales in place.", __name__)
    assert double.__annotations__ == {"x": np.ndarray, "by": float, "return": None}
    assert copy.copy(double) is copy.deepcopy(double) is double


class Layer:
    def __init__(self, scale):
        self.scale = scale

    @jitcore.jit
    def forward(self, x):
        """Scales."""
        return x * self.scale


def test_a_method():
    layer = Layer(X[0])
    assert_same(layer.forward(X), X * X[0])
    assert len(layer.forward.explain(X).kernels) == 1 and len(layer.forward.trace(X).inputs) == 1
    layer.forward.verify(X)
    assert str(inspect.signature(layer.forward)) == "(x)" and layer.forward.__doc__ == "Scales."
    assert layer.forward == layer.forward and layer.forward.cache_info() == Layer.forward.cache_info()
    assert_same(pickle.loads(pickle.dumps(layer.forward))(X), X * X[0])
    assert_same(jitcore.jit(lambda f, x: f(x) + 1, strict=True)(layer.forward, X), X * X[0] + 1)


def test_an_importable_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(double)) is double


def test_a_closure_is_restored_once_for_each_state():
    scale = 2
    function = jitcore.jit(lambda x: x * scale, backend="llvm", env={"cpu_threads": 1}, strict=True)
    first, again = (pickle.loads(pickle.dumps(function)) for _ in range(2))
    scale = 3
    assert first is again and first.options["strict"] and "1 thread" in first.explain(X).reason
    assert_same((first(X), pickle.loads(pickle.dumps(function))(X)), (X * 2, X * 3))


CELL = """
import jitcore

@jitcore.op
def halve(x, *, by: int = 2):
    return x // by

@jitcore.jit(strict=True)
def steps(n, nested=False):
    if not nested:
        return steps(n, True)
    count = 0
    while n[0] > 1:
        n[:] = halve(n)
        count += 1
    return count
"""


def test_a_function_from_a_notebook_compiles_in_another_process(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell>", (len(CELL), None, CELL.splitlines(True), "<cell>"))
    names = {"__name__": "__main__"}
    exec(compile(CELL, "<cell>", "exec"), names)
    assert names["steps"](np.array([8])) == 3
    code = "import pickle, sys, numpy; print(pickle.load(sys.stdin.buffer)(numpy.array([1024])))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(names["steps"])).strip()
        == b"10"
    )
