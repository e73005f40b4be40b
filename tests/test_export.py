"""Traced NumPy, saved: the file gives NumPy's answers in LiteRT and when it is loaded again."""

import os

import numpy as np
import pytest
from circle_schema import circle
from flatbuffers import flexbuffers

import jitcore
from jitcore import ModelError
from jitcore.ir import dtypes, scalar
from jitcore.ir.expr import Var
from jitcore.serialize import schema
from jitcore.serialize.assembler import Assembler
from jitcore.serialize.elements import evaluate
from tests.litert import run_litert
from tests.support import assert_same, noise

X, W = noise(6, 8, dtype="f4"), noise(8, 8, dtype="f4", seed=1) / 3
V, CUBE = noise(8, dtype="f4", seed=2), noise(4, 6, 8, dtype="f4", seed=3)
SQUARE = W @ W.T + np.eye(8, dtype="f4")
IDS = np.array([3, -1, 0, 3, 5], "i4")
NARROWED = {"float64": "float32", "int64": "int32"}


def narrowed(item, dtype):
    item = np.array(item, order="C")
    return item.astype(NARROWED.get(item.dtype.name, item.dtype)) if dtype else item


def expected_outputs(function, arguments, written, dtype):
    """What `function` returns, and then the arguments at the positions `written`."""
    arguments = [item.copy() if isinstance(item, np.ndarray) else item for item in arguments]
    returned = function(*arguments)
    results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    outputs = tuple(narrowed(item, dtype) for item in (*results, *(arguments[k] for k in written)))
    return outputs[0] if len(outputs) == 1 else outputs


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tflite"


def assert_runs(path, function, *calls, written=(), dtype=None, backend=None, delegated=False):
    """Saves `function` as traced for the first of `calls`, and runs the file for each."""
    jitcore.save(jitcore.jit(function).trace(*calls[0]), path, dtype=dtype)
    model = jitcore.load(path, backend)
    for arguments in calls:
        expected = expected_outputs(function, arguments, written, dtype)
        inputs = [narrowed(item, dtype) for item in arguments]
        assert_same(run_litert(path, *inputs), expected)
        assert_same(model(*inputs), expected)
        if delegated:
            assert_same(run_litert(path, *inputs, delegated=True), expected)


def tables(path):
    return circle.Model.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def builtins_of(path):
    model = tables(path)
    names = [schema.name_of("BuiltinOperator", code.builtinCode) for code in model.operatorCodes]
    return [names[step.opcodeIndex] for subgraph in model.subgraphs for step in subgraph.operators]


def recurrent(xs, h):
    out = np.empty_like(xs)
    for t in range(len(xs)):
        h = np.tanh(xs[t] + h @ W)
        out[t] = h
    return out, h


def newton(a):
    x = np.ones_like(a)
    while np.abs(x * x - a).max() > 1e-3:
        x = 0.5 * (x + a / x)
    return x


def clipped(x, limit):
    norm = np.sqrt((x * x).sum())
    if norm > limit:
        x = x * (limit / norm)
    return x + 1


def heat(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def forward_substitution(a, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]
    return x


def cholesky(a):
    for j in range(len(a)):
        a[j, j] = np.sqrt(a[j, j] - (a[j, :j] ** 2).sum())
        a[j + 1 :, j] = (a[j + 1 :, j] - a[j + 1 :, :j] @ a[j, :j]) / a[j, j]


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def bubble_sort(x):
    for i in range(len(x)):
        for j in range(len(x) - 1 - i):
            if x[j] > x[j + 1]:
                x[j], x[j + 1] = x[j + 1], x[j]


def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return -1


def power_iteration(a, v):
    for _ in range(40):
        v = a @ v
        v = v / np.sqrt(v @ v)
    return v


def mandelbrot(real, imaginary):
    x, y, counts = np.zeros_like(real), np.zeros_like(real), np.zeros(real.shape, np.int32)
    for _ in range(12):
        inside = x * x + y * y < 4
        x, y = np.where(inside, x * x - y * y + real, x), np.where(inside, 2 * x * y + imaginary, y)
        counts += inside
    return counts


def k_means(points, centres):
    for _ in range(3):
        nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        for k in range(len(centres)):
            members = points[nearest == k]
            if len(members):
                centres[k] = members.mean(0)
    return nearest


def growing(x):
    while x.sum() < 20:
        x = np.concatenate([x, np.abs(x[-2:]) + 1])
    return x


def swapped_buffers(a, b, steps):
    for _ in range(steps):
        b[1:] = a[:-1] * 0.5 + b[1:]
        a, b = b, a


def either_write(x, y):
    if x.sum() > 0:
        x[::2] = y[1::2]
    else:
        y[:, 0] += 1


def histogram(x):
    counts = np.zeros(4, np.int32)
    for value in x:
        counts[min(int(abs(value) * 2), 3)] += 1
    return counts


F32 = np.float32
PROGRAMS = {
    recurrent: ([(CUBE, X)], {}),
    newton: ([(X * X + 1,), (np.ones_like(X),)], {}),
    clipped: ([(X, F32(1)), (X, F32(99))], {}),
    heat: ([(X, 3), (X, 0), (X, 8)], {"written": [0]}),
    forward_substitution: ([(SQUARE, V)], {}),
    cholesky: ([(SQUARE,)], {"written": [0]}),
    collatz: ([(27,), (1,), (6,)], {"dtype": "float32"}),
    bubble_sort: ([(V,)], {"written": [0]}),
    first_above: ([(V, F32(0.1)), (V, F32(9))], {}),
    power_iteration: ([(SQUARE.astype("f8"), V.astype("f8"))], {"dtype": "float32"}),
    mandelbrot: ([(X, X[::-1] / 2)], {}),
    k_means: ([(CUBE.reshape(-1, 2), X[:3, :2].copy())], {"written": [1]}),
    growing: ([(V,), (V + 9,)], {}),
    swapped_buffers: ([(V, -V, 3), (V, -V, 4)], {"written": [0, 1]}),
    either_write: ([(X * X, X), (-X * X, X)], {"written": [0, 1]}),
    histogram: ([(X.ravel(),)], {"dtype": "float32"}),
}


@pytest.mark.parametrize("function", PROGRAMS)
def test_programs_with_control_flow(function, path, quick_backend):
    calls, options = PROGRAMS[function]
    assert_runs(path, function, *calls, **options, backend=quick_backend, delegated=True)
    assert {"WHILE", "IF"} & set(builtins_of(path))


def with_row(x, i):
    x[i] = 0


def with_column_block(x):
    x.T[2:5] = x[:, :3].T * 2


WITHIN, CHECK = "LESS_EQUAL LESS LOGICAL_AND", "REDUCE_ALL CAST SUB RESHAPE"
FORMS = {
    "concatenation": (lambda x: np.concatenate([x, -x, x[:, :2]], 1), [X], "NEG STRIDED_SLICE CONCATENATION"),
    "stack": (lambda x: np.vstack([x, np.ones((2, 8), "f4")]), [X], "CONCATENATION"),
    "padding": (lambda x: np.pad(x, ((1, 2), (0, 3))), [X], "PAD"),
    "embedding": (lambda x, ids: x[ids], [X, IDS], f"CAST {WITHIN} LESS ADD SELECT_V2 {CHECK} GATHER"),
    "fixed columns": (lambda x: x[:, [4, 1, 1]], [X], "GATHER"),
    "windows": (lambda x: np.lib.stride_tricks.sliding_window_view(x, 3), [V], "GATHER"),
    "running sum": (lambda x: x.cumsum(1), [X], "CUMSUM"),
    "search": (lambda x: (x.argmax(1), x.argmin()), [X], "ARG_MAX RESHAPE ARG_MIN"),
    "small integers": (lambda x: x * x, [np.arange(99, dtype="i1")], "CAST MUL CAST"),
    "halves": (lambda x: x * x, [X.astype("f2")], "CAST MUL CAST"),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms(name, path):
    function, arguments, builtins = FORMS[name]
    assert_runs(path, function, arguments)
    assert " ".join(builtins_of(path)) == builtins


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.einsum("ijk,ljk->li", x, y),
        lambda x, y: np.einsum("bik,bjk->jbi", x, y),
        lambda x, y: (x[0, :, None, :] * W).sum(-1, keepdims=True),
        lambda x, y: (x[:, :, :, None] * y[:, :, None, :]).sum((1, 0)),
    ],
)
def test_sums_of_products_become_matrix_products(function, path):
    assert_runs(path, function, [CUBE, CUBE[::-1] / 2], delegated=True)
    builtins = set(builtins_of(path))
    assert builtins & {"FULLY_CONNECTED", "BATCH_MATMUL"} and not builtins & {"MUL", "SUM"}


def test_written_arguments_are_extra_outputs(path):
    assert_runs(path, with_row, (X, 2), (X, 5), written=[0])
    model = jitcore.load(path)
    assert [(item.name, item.shape) for item in model.inputs + model.outputs] == [
        ("x", (6, 8)),
        ("i", ()),
        ("x_out", (6, 8)),
    ]
    assert_runs(path, with_column_block, [X], written=[0])
    assert builtins_of(path)[-1] == "DYNAMIC_UPDATE_SLICE"


def test_rearrangements(path):
    def function(x, i):
        return (
            np.roll(x, i, 1),
            np.tile(x, (2, 3)),
            np.repeat(x, 2, 0),
            np.diagonal(x, 1),
            np.diag(x[0]),
            np.triu(x),
            np.pad(x, 2, "reflect"),
            np.pad(x, 1, constant_values=7),
            np.stack([x[k] for k in (5, 1, 2, 0, 4)], 1),
            x[i, ::-1],
            x[i::-2, 1 : i + 2].T,
            x[:i].reshape(-1, 4),
            x.T.ravel()[i : i + 9],
            np.concatenate([x[i:], x[:i]]),
        )

    assert_runs(path, function, (X, 2), (X, 5), (X, 1))


def test_gathers_and_scatters(path):
    def function(x, ids):
        last, sums, largest, strided, fixed = (x.copy() for _ in range(5))
        last[ids] = x[:5] * 2
        np.add.at(sums, (ids, ids), F32(1.5))
        np.maximum.at(largest, ids, x[1:])
        strided[ids[0] :: 2, ::-3] = x[0, :3]
        fixed[[1, 4, 1], [0, 2, 0]] = x[2, :3]
        return (
            last,
            sums,
            largest,
            strided,
            fixed,
            x[ids, ids[::-1]],
            x[:, ids],
            np.take_along_axis(x[:5], ids[:, None], 1),
        )

    assert_runs(path, function, (X, IDS), (X, IDS[::-1] - 1))


def test_sizes_from_data_become_shape_signatures(path):
    def function(x):
        y = x.copy()
        y[y > 1] *= 2
        return x[x > 0] + 1, x[x[:, 0] > 0] @ W, y, *np.nonzero(x > 1)

    assert_runs(path, function, [X], [-X], [np.abs(X) + 1], dtype="float32")
    assert [item.signature for item in jitcore.load(path).outputs[:3]] == [(None,), (None, 8), (6, 8)]


def test_open_sizes_become_shape_signatures(path):
    def function(x):
        return np.maximum(x @ W + V, 0)[::-1], x.mean(0) * len(x), recurrent(x, V)[0]

    jitcore.save(jitcore.jit(function).trace(jitcore.Open(X[:1], batch=0)), path)
    model = jitcore.load(path)
    assert [item.signature for item in model.inputs + model.outputs] == [
        (None, 8),
        (None, 8),
        (8,),
        (None, 8),
    ]
    for x in (X, X[:1], X[:4]):
        assert_same(run_litert(path, x), function(x))
        assert_same(model(x), function(x))


def test_open_sizes_with_one_name_are_equal(path):
    def function(x, y, z):
        return (x + y).sum(0), z[1:] * 2

    named = {"y": jitcore.Open(X, rows=-2), "z": jitcore.Open(V, length=0)}
    jitcore.save(jitcore.jit(function).trace(jitcore.Open(X, rows=0), **named), path)
    model = jitcore.load(path)
    for arguments in [(X, -X * X, V), (X[:2], X[2:4], V[:3]), (X[:0], X[:0], V[:1])]:
        assert_same(run_litert(path, *arguments), function(*arguments))
        assert_same(model(*arguments), function(*arguments))
    with pytest.raises(RuntimeError, match="num_input_elements != num_output_elements"):
        run_litert(path, X, X[:1], V)
    with pytest.raises((ValueError, ModelError), match="RESHAPE"):
        model(X, X[:1], V)


def test_an_open_size_is_never_fixed_in_silence():
    with pytest.raises(jitcore.UnsupportedError, match="only known at run time"):
        jitcore.jit(lambda x: x * {6: 1.0}[len(x)]).trace(jitcore.Open(X, batch=0))
    with pytest.raises(ValueError, match="batch is axis 2 of an array with 2 axes"):
        jitcore.Open(X, batch=2)
    with pytest.raises(ValueError, match="n is 6 in one place and 8 in another"):
        jitcore.jit(np.negative).trace(jitcore.Open(X, n=(0, 1)))


def test_empty_selections(path):
    def function(x):
        chosen = x[x[:, 0] > 0]
        return (
            (chosen * 2 + x[0]).sum(0),
            (chosen @ W).sum(),
            np.ones_like(chosen).cumsum(0).sum(),
            len(chosen),
        )

    assert_runs(path, function, [X], [-np.abs(X)])


def test_folds(path):
    def function(x, n):
        return (
            x.cumprod(1),
            np.maximum.accumulate(x, 0),
            np.fmax.reduce(x, (0, 2)),
            x.var(1),
            np.einsum("ijk,ijk->j", x, x),
            n @ n.T,
            (x > 0).cumsum(),
            (x > 0).argmax(2),
        )

    assert_runs(path, function, (CUBE, np.arange(6).reshape(2, 3)), dtype="float32")


def test_float_functions(path):
    def function(x):
        unit, large = np.tanh(x), np.abs(x) + 1
        names = [
            "expm1",
            "exp2",
            "sinh",
            "cosh",
            "tan",
            "arctan",
            "arcsinh",
            "cbrt",
            "trunc",
            "sign",
            "reciprocal",
        ]
        return (
            *(getattr(np, name)(x) for name in names),
            *(ufunc(unit * 0.9) for ufunc in (np.arcsin, np.arccos, np.arctanh, np.log1p)),
            *(ufunc(large) for ufunc in (np.log2, np.log10, np.arccosh)),
            *(ufunc(x, V) for ufunc in (np.arctan2, np.hypot, np.copysign, np.fmod, np.logaddexp, np.fmax)),
            np.clip(x, -1, 0.5),
            np.isnan(x) | np.isinf(x),
            large**2.5,
        )

    assert_runs(path, function, [X], [X * F32(1e-6)])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4"])
def test_integer_functions(dtype, path):
    def function(x, y):
        return (
            x // y,
            x % y,
            np.fmod(x, y),
            x * y - x,
            abs(x),
            x**2,
            x ^ y,
            ~x,
            x << 2,
            x >> 1,
            x & 7,
            x & y,
            x | y,
            x < y,
        )

    x, y = (np.array(items).astype(dtype) for items in ([7, -7, 7, -7, 120, 5, 0], [2, 2, -2, -2, 3, 0, -1]))
    assert_runs(path, function, (x, y))


def guarded(x, i):
    if x[0, 0] > 100:
        raise ValueError("too large")
    for row in x:
        if row[1] > 0:  # noqa: SIM102
            if row[2] > 100:
                raise ArithmeticError
    return x[:5][i, IDS[0]]


@pytest.mark.parametrize(("row", "i"), [([101, 0, 0], 0), ([0, 1, 101], 0), ([0, 0, 0], 5), ([0, 0, 0], -1)])
def test_checks_stop_the_run(row, i, path):
    x = X.copy()
    x[0, :3] = 0, -1, 101
    assert_runs(path, guarded, (X, 1), (x, 4))
    x[0, :3] = row
    with pytest.raises(RuntimeError, match="num_input_elements != num_output_elements"):
        run_litert(path, x, np.array(i))
    with pytest.raises(ValueError, match=r"a\.tflite: operator \d+ .*RESHAPE"):
        jitcore.load(path)(x, np.array(i))


@jitcore.op(custom="Blend")
def blend(x, y, *, weight=0.5, mode="linear"):
    return x * weight + y * (1 - weight) if mode == "linear" else np.maximum(x, y)


def test_counts_of_results_are_filled_in(path):
    def pieces(x):
        return *jitcore.ops.unpack(x), *jitcore.ops.split_v(x, [1, 3], 1)

    assert_runs(path, pieces, (noise(3, 4, dtype="f4"),))


def test_custom_operators_stay_whole(path):
    def function(x):
        for _ in range(50):
            x = blend(x, V, weight=0.75)
        return x

    jitcore.save(jitcore.jit(function).trace(X), path)
    steps = [step for subgraph in tables(path).subgraphs for step in subgraph.operators]
    (options,) = (step.customOptions for step in steps if step.customOptions is not None)
    assert flexbuffers.Loads(options.tobytes()) == {"weight": 0.75, "mode": "linear"}
    assert_same(jitcore.load(path, custom={"Blend": blend})(X), function(X))


def prints(x):
    print(x)
    return x


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda x: x * np.float64(2), None, 'MUL on float64.*dtype="float32"'),
        (lambda x: x.astype(int) // 3, None, 'FLOOR_DIV on int64.*dtype="float32"'),
        (lambda x: x.astype(int) + 2**40, "float32", "the number 1099511627776 as int32"),
        (lambda x: np.nextafter(x, 0), None, "the float32 operation bitcast"),
        (lambda x: np.pad(x.reshape(2, 3, 2, 2, 2, 1), 1), None, "PAD with 6 axes"),
        (lambda x: x * 1j, None, "complex64"),
        (lambda x: np.linalg.inv(x[:, :6]), None, "runs in Python"),
        (lambda x: blend(x, x, mode=1j), None, "options of Blend"),
        (prints, None, r"print.*\n +print\(x\)"),
    ],
)
def test_what_circle_cannot_say_names_the_line(function, dtype, message, path):
    with pytest.raises(ModelError, match=rf"test_export.py:\d+: cannot save .*{message}"):
        jitcore.save(jitcore.jit(function).trace(X), path, dtype=dtype)
    assert not os.listdir(path.parent)


def test_the_rescaling_of_quantized_kernels_is_not_narrowed():
    total, assembler = Var("total", dtypes.INT32), Assembler(narrow=True)
    with pytest.raises(jitcore.JitcoreError, match="fixed-point"):
        evaluate(
            assembler, scalar.cast(total, dtypes.INT64) * 30000 >> 15, {total: assembler.blank("i4", [4])}
        )


def test_only_graphs_are_narrowed_and_only_to_float32(path):
    graph = jitcore.jit(newton).trace(X)
    jitcore.save(graph, path)
    for model, dtype in ((graph, "float16"), (jitcore.load(path), "float32")):
        with pytest.raises(ValueError, match="dtype must be"):
            jitcore.save(model, path, dtype=dtype)


def test_saving_leaves_the_graph_alone_and_repeats(path):
    graph = jitcore.jit(cholesky).trace(SQUARE)
    text, contents = str(graph), set()
    for item in (graph, graph, jitcore.jit(cholesky).trace(SQUARE)):
        jitcore.save(item, path)
        contents.add(path.read_bytes())
    assert (len(contents), str(graph)) == (1, text)
