"""explain's page, the reasons for recompiles, the debug dial, the switch for plain NumPy, and verify."""

import dataclasses
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

import jitcore
from jitcore import Environment
from tests.support import assert_same, noise
from tests.tables import Sketch

X = noise(8, 16)
SCALE = 2


def elements(page, tag):
    return [item for item in ElementTree.fromstring(page).iter() if item.tag.rpartition("}")[2] == tag]


def test_names_from_a_model_file_stay_text():
    name, sketch = "<script>alert('&')</script>", Sketch()
    sketch.returns(sketch.apply("ABS", [sketch.input((4,), "f4", name=name)], (4,)))
    page = jitcore.load(bytes(sketch)).explain()._repr_html_()
    assert not elements(page, "script")
    assert any(name in item.text for item in elements(page, "title"))


def test_the_drawing_puts_operations_in_their_kernels():
    x = noise(256, 512)
    report = jitcore.jit(lambda x: np.exp(x + 1), backend="llvm").explain(x)
    texts = [item.text for item in elements(report.html(), "text")]
    assert texts == [
        f"#0 {report.kernels[0]}",
        *(f"{name} float64[256, 512]" for name in ("x", "add", "exp", "return")),
    ]
    assert [path.get("class") for path in elements(report.html(), "path")] == ["memory", "fused", "memory"]
    assert f"#0 {report.kernels[0]} (add, exp)" in str(report)


def test_the_page_of_a_function_that_runs_in_numpy_gives_the_reason():
    page = jitcore.jit(lambda x: str(x)).explain(X).html()
    assert "<lambda> runs in NumPy" in elements(page, "b")[0].text
    assert "is returned" in elements(page, "pre")[0].text


def test_each_recompile_has_its_reason(monkeypatch):
    offset = 1.0

    @jitcore.jit
    def function(x, mode="plain"):
        return x * SCALE + offset if mode == "plain" else x

    def reason(*arguments, **keywords):
        function(*arguments, **keywords)
        place, _, text = function.recompiles[-1].partition(": ")
        assert place.startswith("test_seeing.py:")
        return text

    function(X), function(X)
    assert function.recompiles == ()
    assert reason(X[:4]) == "the shape of x changed from (8, 16) to (4, 16)"
    assert reason(x := X[:4].astype("f4")) == "the dtype of x changed from float64 to float32"
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert reason(x) == "SCALE changed from 2 to 3"
    offset = 4.0
    assert reason(x) == "offset changed from 1.0 to 4.0"
    assert reason(x, "plain") == "len(arguments) changed from 1 to 2"
    assert reason(x, "other") == "mode changed from 'plain' to 'other'"
    with Environment(cpu_threads=1):
        assert reason(x, "other") == "the environment changed"
    assert reason(x, "third") == "mode changed from 'other' to 'third'"
    assert "recompiles: 8" in function.explain(x).summary()


@pytest.mark.parametrize(("level", "decisions", "passes"), [("0", 0, 0), ("1", 1, 0), ("2", 1, 1)])
def test_the_debug_dial(level, decisions, passes, monkeypatch, capsys):
    monkeypatch.setenv("JITCORE_DEBUG", level)
    function = jitcore.jit(lambda x: x + 1, backend="llvm")
    function(X), function(X[0])
    printed = capsys.readouterr().err
    assert printed.count("<lambda> is traced again at test_seeing.py") == decisions
    assert printed.count("# after tracing") == 2 * passes


def test_a_mistyped_dial_is_an_error(monkeypatch):
    monkeypatch.setenv("JITCORE_DEBUG", "yes")
    with pytest.raises(ValueError, match="must be 0, 1 or 2"):
        jitcore.jit(lambda x: x + 1)(X)


@jitcore.elementwise
def rectified(x):
    return x if x > 0 else 0.0


def test_the_switch_runs_plain_numpy(monkeypatch):
    function = jitcore.jit(lambda x: rectified(x) + jitcore.ops.relu(x), backend="llvm")
    function(X)
    with Environment(disable=True):
        assert type(jitcore.to_device(X)) is np.ndarray
        assert_same(function(X[1:]), 2 * np.maximum(X[1:], 0))
        assert function.cache_info().traces == 1
    function(X[1:])
    assert function.cache_info().traces == 2
    monkeypatch.setenv("JITCORE_DISABLE", "1")
    assert jitcore.jit(lambda x: str(x), strict=True)(X) == str(X)


def shift(target, source, random):
    target += source + random.random()
    return {"total": target.sum()}


def test_verify_keeps_overlap_and_leaves_the_arguments_alone():
    x, random, seen = X.copy(), np.random.default_rng(0), []
    with pytest.warns(jitcore.FallbackWarning):
        jitcore.jit(shift).verify(x[1:], x[:-1], random=random)
        jitcore.jit(lambda a, b: seen.append((np.shares_memory(a, b), b.strides))).verify(x[1:], x[::-2])
    assert_same((x, random.random()), (X, np.random.default_rng(0).random()))
    assert seen == [(True, x[::-2].strides)] * 2
    jitcore.jit(lambda x: (x * 2, x.sum())).verify(jitcore.to_device(X))


def without_work(program, backend):
    return dataclasses.replace(program, body=())


class Body:
    def __init__(self):
        self.state, self.itself, self.random, self.kind = X.copy(), self, np.random.RandomState(0), np.float32

    def __call__(self):
        self.state *= 2


def test_verify_looks_inside_objects():
    jitcore.jit(lambda body: body()).verify(Body())
    with pytest.raises(AssertionError, match="argument 0"):
        jitcore.jit(lambda body: body(), env={"loop_pass": without_work}).verify(Body())


def test_verify_names_what_differs():
    def double(x):
        x *= 2

    with pytest.raises(AssertionError, match="double: argument 0, after the call, differs"):
        jitcore.jit(double, env={"loop_pass": without_work}).verify(X)
    random = np.random.default_rng(0)
    with pytest.raises(AssertionError, match="the result differs"), pytest.warns(jitcore.FallbackWarning):
        jitcore.jit(lambda x: x + random.random()).verify(X)
