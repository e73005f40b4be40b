"""Models with IF and WHILE, with state, and with CUSTOM operators."""

import concurrent.futures

import numpy as np
import pytest
from flatbuffers import flexbuffers

import jitcore
from jitcore import ModelError, ops
from tests.litert import run_litert
from tests.support import assert_same, noise
from tests.tables import Sketch, table

X = noise(3, dtype="f4")


def collatz():
    """Counts the steps from a number down to one: an IF inside a WHILE."""
    sketch = Sketch()

    def integer(builtin, x, number, dtype="i4"):
        return sketch.apply(builtin, [x, sketch.constant(number, "i4")], (), dtype)

    results = [sketch.tensor((), "i4"), sketch.tensor((), "i4")]
    options = table("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    sketch.returns(
        sketch.operator("WHILE", [sketch.input((), "i4"), sketch.constant(0, "i4")], results, options)[1]
    )
    sketch.subgraph()
    number, _ = sketch.input((), "i4"), sketch.input((), "i4")
    sketch.returns(integer("GREATER", number, 1, "bool"))
    sketch.subgraph()
    number, count = sketch.input((), "i4"), sketch.input((), "i4")
    is_even = integer("EQUAL", integer("FLOOR_MOD", number, 2), 0, "bool")
    options = table("IfOptions", thenSubgraphIndex=3, elseSubgraphIndex=4)
    sketch.returns(sketch.apply("IF", [is_even, number], (), "i4", options=options), integer("ADD", count, 1))
    sketch.subgraph()
    sketch.returns(integer("FLOOR_DIV", sketch.input((), "i4"), 2))
    sketch.subgraph()
    return sketch.returns(integer("ADD", integer("MUL", sketch.input((), "i4"), 3), 1))


def test_a_branch_in_a_loop(quick_backend, tmp_path):
    model = jitcore.load(bytes(collatz()), quick_backend)
    assert [model(np.int32(start)) for start in (1, 2, 6, 27)] == [0, 1, 8, 111]
    jitcore.save(model, tmp_path / "a.tflite")
    assert run_litert(tmp_path / "a.tflite", np.array(27, "i4")) == 111


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda graphs: setattr(graphs[2].operators[2].builtinOptions, "elseSubgraphIndex", 0),
            "calls itself",
        ),
        (
            lambda graphs: setattr(graphs[2].operators[2].builtinOptions, "elseSubgraphIndex", 9),
            "no subgraph 9",
        ),
        (
            lambda graphs: setattr(graphs[2].operators[2].builtinOptions, "elseSubgraphIndex", 1),
            "takes 2 inputs",
        ),
        (
            lambda graphs: setattr(graphs[4].tensors[-1], "type", 0),
            r"\(WHILE\).*\(IF\).*\(ADD\).*declares float32",
        ),
        (lambda graphs: graphs[2].outputs.pop(), "results of the body differ"),
        (lambda graphs: graphs[3].outputs.append(0), "results of the branches differ"),
        (lambda graphs: graphs[1].outputs.clear(), "WHILE"),
    ],
)
def test_inconsistent_subgraphs_are_refused_before_they_run(edit, message):
    sketch = collatz()
    edit(sketch.model.subgraphs)
    with pytest.raises(ModelError, match=message):
        jitcore.load(bytes(sketch)).explain()


def test_a_loop_that_swaps_and_grows_its_operands(quick_backend):
    def is_short(a, b):
        return a.size < 10

    def step(a, b):
        return np.concatenate([a, b]), a

    a, b = X, -X[:1]
    while is_short(a, b):
        a, b = step(a, b)
    loop = jitcore.jit(
        lambda a, b: ops.while_(a, b, cond_subgraph=is_short, body_subgraph=step),
        backend=quick_backend,
        strict=True,
    )
    assert_same(loop(X, -X[:1]), (a, b))


def test_branches_called_from_python():
    for condition, expected in ((True, X + 1), (False, X)):
        results = ops.if_(np.array([condition]), X, then_subgraph=lambda x: x + 1, else_subgraph=lambda x: x)
        assert_same(results, (expected,))


@jitcore.op(state=(1,))
def accumulate(x, total):
    return total + x, total + x


def accumulating(sketch, **fields):
    operands = [sketch.input((3,)), sketch.tensor((3,), isVariable=True, **fields)]
    return sketch.returns(sketch.apply("CUSTOM", operands, (3,), custom="Accumulate"))


def stateful(sketch, backend=None):
    return jitcore.load(bytes(sketch), backend, custom={"Accumulate": accumulate})


def test_state_is_kept_until_reset(quick_backend):
    sketch = Sketch()
    accumulating(sketch, buffer=sketch.buffer(X.tobytes())).signature("add", {"x": 0}, {"total": 2})
    model = stateful(sketch, quick_backend)
    for _ in range(2):
        model(X).fill(np.nan)
        model.explain()
        with pytest.raises(ValueError, match="shape"):
            model(X[:2])
        assert_same((model.signatures["add"](X)["total"], model(X)), (X * 3, X * 4))
        model.reset()


def test_svdf_remembers_earlier_calls(tmp_path):
    sketch, feature, time = Sketch(), noise(2, 3, dtype="f4"), noise(2, 4, dtype="f4", seed=1)
    state = sketch.tensor((1, 8), isVariable=True)
    operands = [sketch.input((1, 3)), sketch.constant(feature), sketch.constant(time), -1, state]
    sketch.returns(sketch.apply("SVDF", operands, (1, 2), options=table("SVDFOptions", rank=1)))
    model, history = jitcore.load(bytes(sketch)), np.zeros((2, 4), "f4")
    for x in noise(6, 1, 3, dtype="f4", seed=2):
        history = np.hstack([history[:, 1:], feature @ x.T])
        assert_same(model(x), (history * time).sum(1)[None])


def test_state_inside_a_branch(quick_backend):
    sketch = Sketch()
    options = table("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    sketch.returns(sketch.apply("IF", [sketch.input((), "bool"), sketch.input((3,))], (3,), options=options))
    sketch.subgraph()
    accumulating(sketch).subgraph()
    model = stateful(sketch.returns(sketch.input((3,))), quick_backend)
    assert_same([model(flag, X) for flag in (True, True, False, True)], [X, X * 2, X, X * 3])


def test_calls_from_threads_take_turns():
    model = stateful(accumulating(Sketch()))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda _: model(np.ones(3, "f4"))[0], range(1000)))
    assert sorted(totals) == [*range(1, 1001)]


def test_state_follows_the_inputs_to_the_device_and_back():
    model = stateful(accumulating(Sketch()))
    for count, x in enumerate([X, jitcore.to_device(X), jitcore.to_device(X), X], 1):
        result = model(x)
        assert type(result) is type(x)
        assert_same(np.asarray(result), X * count)


def test_state_is_not_frozen_into_a_trace():
    model = stateful(accumulating(Sketch()))
    function = jitcore.jit(lambda x: model(x) * 2)
    with pytest.warns(jitcore.FallbackWarning):
        assert_same([function(X), function(X)], [X * 2, X * 4])


@jitcore.op
def affine(x, *, scale=1.0, shifts=(0,)):
    return x * scale + sum(shifts)


@jitcore.op
def repeated(x, *, custom_options):
    return x * len(custom_options)


@jitcore.op
def counting(x, **options):
    return x * len(options)


def with_custom(options, operator):
    sketch = Sketch()
    fields = {"custom": "Mine", "customOptions": np.frombuffer(options, np.uint8)}
    sketch.returns(sketch.apply("CUSTOM", [sketch.input((3,))], (3,), **fields))
    return jitcore.load(bytes(sketch), custom={"Mine": operator})


def test_custom_operators():
    options = flexbuffers.Dumps({"scale": 0.5, "shifts": [1, 2]})
    assert_same(with_custom(options, affine)(X), X * 0.5 + 3)
    assert_same(with_custom(options, counting)(X), X * 2)
    assert_same(with_custom(b"", affine)(X), X)
    assert_same(with_custom(b"\1\2\3", repeated)(X), X * 3)
    for options, message in [
        (flexbuffers.Dumps({"gain": 1}), "does not take gain"),
        (b"\1\2\3", "no flexbuffer"),
    ]:
        with pytest.raises(ModelError, match=rf"CUSTOM Mine \(.*{message}"):
            with_custom(options, affine)(X)
    with pytest.raises(TypeError, match=r"must be a jitcore\.op"):
        with_custom(b"", np.negative)


def test_a_plugin_serves_custom_operators(tmp_path):
    (tmp_path / "mine.py").write_text("import jitcore\nnegate = jitcore.op(custom='Mine')(lambda x: -x)\n")
    sketch = Sketch()
    sketch.returns(sketch.apply("CUSTOM", [sketch.input((3,))], (3,), custom="Mine"))
    env = {"compiler_plugin_library_dir": tmp_path}
    assert_same(jitcore.load(bytes(sketch), env=env)(X), -X)
    assert_same(jitcore.load(bytes(sketch), env=env, custom={"Mine": affine})(X), X)
