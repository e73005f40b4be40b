"""NumPy's interface on device arrays."""

import pickle
from copy import deepcopy

import numpy as np
import pytest

import jitcore
from tests.support import assert_same, noise

X, Y = noise(4, 6, dtype="f4"), noise(6, dtype="f4", seed=1)

EXPRESSIONS = [
    "2 - x * y / 3",
    "Y + x",
    "x @ y",
    "x[1:, ::-2]",
    "x[x > 0]",
    "x[[2, 0], None]",
    "x.T.sum(axis=1)",
    "np.concatenate([x, x], axis=1)",
    "np.add.reduce(x)",
    *(
        pytest.param(text, marks=pytest.mark.exhaustive)
        for text in [
            *("-abs(x) ** 2", "x == x[0]", "~(x < y)", "divmod(x, 2)[1]", "np.where(x > 0, x, y)", "x.real"),
            *(
                "x.astype(np.int16)",
                "x.astype(float)",
                "x.reshape(3, -1)",
                "x.argmax(1)",
                "np.sort(x)",
                "x[2, 3]",
            ),
            *(
                "np.linalg.norm(x, axis=0)",
                "np.zeros_like(x)",
                "x.clip(0, 1)",
                "x.copy()",
                "x[..., -1]",
            ),
        ]
    ),
]


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_an_expression_stays_on_the_device_and_matches_numpy(text):
    got = eval(text, globals(), {"x": jitcore.to_device(X), "y": jitcore.to_device(Y)})
    assert isinstance(got, jitcore.DeviceArray)
    assert_same(np.asarray(got), np.asarray(eval(text, globals(), {"x": X, "y": Y})))


def test_writes_are_in_place():
    def change(x):
        alias = x
        x += 1
        x[0, 1:] = 5
        np.multiply(x, x, out=x)
        return alias

    assert_same(np.asarray(change(jitcore.to_device(X))), change(X.copy()))


def test_a_write_that_would_miss_the_original_is_refused():
    x, clear = jitcore.to_device(X), jitcore.jit(lambda row: row.fill(0))
    clear(x[1].copy())
    with pytest.raises(ValueError, match="would not reach the original"):
        clear(x[1])
    with pytest.raises(ValueError, match="would not reach the original"):
        x[1][2] = 0


def test_conversions_and_printing():
    x, three = jitcore.to_device(X), jitcore.to_device(3)
    assert (str(x), x.tolist(), len(x), x.size, x.nbytes) == (str(X), X.tolist(), 4, 24, 96)
    assert (int(three), float(three), bool(three), f"{three:.1f}", "abcd"[three]) == (
        3,
        3.0,
        True,
        "3.0",
        "d",
    )
    assert repr(jitcore.to_device(np.int8([1, 2]))) == "DeviceArray([1, 2], dtype=int8, backend='opencl')"
    assert_same(np.asarray(deepcopy(x)), X)
    assert [row.tolist() for row in x] == X.tolist()
    with pytest.raises(ValueError, match="ambiguous"):
        bool(x)
    with pytest.raises(IndexError, match="out of bounds"):
        np.asarray(x[4])
    with pytest.raises(TypeError, match="read it back"):
        pickle.dumps(x)


def test_a_function_without_a_definition_runs_on_the_host():
    with pytest.warns(jitcore.FallbackWarning, match=r"test_device_array.py:\d+: numpy.array2string"):
        assert np.array2string(jitcore.to_device(X)) == np.array2string(X)


def test_dlpack_gives_a_copy_only_when_asked_for_one():
    x = jitcore.to_device(X)
    assert_same(np.from_dlpack(x, device="cpu"), X)
    for request in ({}, {"device": "cpu", "copy": False}):
        with pytest.raises(BufferError, match="as a copy"):
            np.from_dlpack(x, **request)
