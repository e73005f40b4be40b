"""Kinks, errors, containers, rules of one's own, and the form that derivatives take."""

import inspect

import numpy as np
import pytest
import scipy.special

import jitcore
from jitcore import grad, jvp, ops, value_and_grad, vjp, vmap
from jitcore.ir import graph, index
from jitcore.ir.stage import as_contraction
from jitcore.ir.statement import all_statements
from jitcore.lower.inline import inline_producers
from jitcore.lower.stages import lower_stages
from jitcore.transforms.decompose import decompose
from jitcore.transforms.simplify import simplify
from tests.support import assert_same, noise
from tests.transforms.checks import assert_close, check_batched, check_derivatives

KINKS = {
    "tie in max": (lambda x: x.max(), [2, 1, 2], [0.5, 0, 0.5]),
    "tie in maximum": (lambda x: np.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
    "abs": (lambda x: abs(x), [-1, 0, 1], [-1, 0, 1]),
    "where": (lambda x: np.where(x > 0, x * np.log(x) + np.sqrt(x) + 1 / x, 0), [-1, 0, 1], [0, 0, 0.5]),
    "slice": (lambda x: np.sqrt(x)[1:], [0, 1, 4], [0, 0.5, 0.25]),
    "power of zero": (lambda x: x**0 + x ** np.array([0.0, 1, 2]) + x**1.5, [0, 0, 0], [0, 1, 0]),
    "exponent": (lambda x: 0.0**x, [1, 2, 0.5], [0, 0, 0]),
    "one zero": (lambda x: x.prod(), [2, 0, 3], [0, 6, 0]),
    "two zeros": (lambda x: np.cumprod(x), [2, 0, 0], [1, 2, 0]),
    "norm": (lambda x: np.linalg.norm(x) + np.hypot(x, x), [0, 0, 0], [0, 0, 0]),
    "softplus": (lambda x: np.logaddexp(0, x), [-1000, 0, 1000], [0, 0.5, 1]),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), [-1000, 0, 1000], [0, 0.25, 0]),
    "remainder": (lambda x: x % 2 + np.modf(x)[0], [0, 2, 3], [2, 2, 2]),
    "patched": (lambda x: scipy.special.logit(x) + scipy.special.xlogy(x - 0.5, np.e), [0.5] * 3, [5] * 3),
    "sort": (lambda x: np.sort(x) * np.arange(3), [5, 5, 1], [1, 2, 0]),
    "stopped": (lambda x: x * jitcore.stop_gradient(x), [1, 2, 3], [1, 2, 3]),
}


@pytest.mark.parametrize(("function", "point", "slopes"), KINKS.values(), ids=KINKS)
def test_kinks(function, point, slopes):
    def total(x):
        return np.sum(function(x))

    @jitcore.jit
    def both(x):
        return grad(total)(x), vmap(lambda direction: jvp(total, [x], [direction])[1])(np.eye(3))

    assert_close(both(np.array(point, float)), [slopes, slopes])


def test_second_derivatives_where_the_first_is_zero():
    assert grad(grad(lambda x: np.sin(x) ** 2))(0.0) == 2
    assert grad(grad(lambda x: np.logaddexp(x, 0)))(0.0) == 0.25


def test_an_inner_derivative_holds_what_it_captures_constant():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1


def test_containers_argnums_and_aux():
    def loss(scale, parameters, count, *, shift):
        return (scale * parameters["w"][0] ** count).sum() + parameters["b"] * shift, {"n": count}

    w = noise(3, dtype="f4")
    result = value_and_grad(loss, (1, 0), has_aux=True)(2.0, {"w": [w, None], "b": 1.0}, 2, shift=3)
    (value, aux), (parameters, scale) = result
    assert aux == {"n": 2} and parameters["b"] == 3 and parameters["w"][1] is None
    assert_same(parameters["w"][0], 4 * w, False)
    assert_close([value, scale], [2 * (w * w).sum() + 3, (w * w).sum()])


def test_a_transformed_function_keeps_its_parameters():
    assert str(inspect.signature(vmap(grad(dense)))) == "(x, w)"
    assert grad(dense).__doc__ == "`jitcore.grad` of `dense`."


def test_vmap_axes():
    x, y = noise(3, 4), noise(5)
    result = vmap(
        lambda d: {"p": d["x"][:, None] * d["y"], "c": 1.5}, ({"x": 1, "y": None},), {"p": -1, "c": 0}
    )
    assert_same(result({"x": x, "y": y}), {"p": x[:, None] * y[:, None], "c": np.full(4, 1.5)}, True)
    assert_same(vmap(vmap(np.dot, (None, 0)), (0, None))(x, x), x @ x.T, False)


def test_vmap_checks_only_the_branch_that_a_sample_takes():
    check_batched(lambda x, i: x[i] if i < 3 else x[0] * 0, [noise(2, 3), np.array([1, 7])])
    with pytest.raises(IndexError):
        vmap(lambda x, i: x[i])(noise(2, 3), np.array([1, 7]))


def test_vmap_of_a_branch_that_all_samples_take():
    def mixed(shared, own, flag):
        if flag[0] > 0:
            shared[:] = own
            own[:] = 1
        else:
            own[:] = 2
            shared += np.sin(np.sin(shared))
        return np.exp(np.exp(own)), shared

    for flag in (1.0, -1.0):
        check_batched(mixed, [noise(3), noise(2, 3), np.array([flag])], (None, 0, None))


def test_effects_happen_once_and_in_order(capsys):
    def halved(x):
        while x > 1:
            print(x)
            x = x / 2
        return x * x

    with pytest.warns(jitcore.FallbackWarning):
        assert vmap(grad(halved))(np.array([4.0, 2.0])).tolist() == [0.5, 1]
    assert capsys.readouterr().out.split() == ["4.0", "2.0", "2.0"]


def test_a_pullback_is_not_disturbed_by_later_writes():
    def use(x):
        y, pullback = vjp(lambda x: np.exp(x[x > -9]) * x, x)
        y[:], x[:] = 0, 0
        return pullback(np.ones(3))[0] + pullback(np.ones(3))[0]

    x = noise(3)
    for run in (use, jitcore.jit(use, strict=True)):
        assert_close([run(x.copy())], [2 * np.exp(x) * (1 + x)])


def test_grad_in_a_loop_sees_writes_to_what_it_captures():
    @jitcore.jit(strict=True)
    def descend(x, steps):
        scale = np.ones(3)
        for _ in range(steps):
            scale[:] = grad(lambda x: (scale * x * x).sum())(x)
        return scale

    assert_close([descend(x := noise(3), 3)], [(2 * x) ** 3])


def test_an_operator_with_its_own_derivative():
    @jitcore.op
    def rounded(x, gain, *, steps=1):
        return np.rint(x * steps) / steps * gain

    gradient, x = grad(lambda x, gain: (rounded(x, gain, steps=4) ** 2).sum(), (0, 1)), noise(2, 3)
    assert not gradient(x, 2.0)[0].any()

    @rounded.derivative
    def _(cotangent, result, x, gain, *, steps):
        return cotangent * gain, cotangent * result / gain

    y = np.rint(x * 4) / 4
    assert_close(gradient(x, 2.0), [8 * y, 4 * (y * y).sum()])
    assert_close([jvp(lambda x: rounded(x, 3.0), [x], [y])[1]], [3 * y])
    assert_close([grad(lambda x: vmap(lambda row: rounded(row, 3.0))(x).sum())(x)], [np.full(x.shape, 3)])
    rounded.derivative(lambda cotangent, result, x, gain, steps: (cotangent.T, None))
    with pytest.raises(ValueError, match=r"derivative of rounded has shape \(3,2\)"):
        gradient(x, 2.0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_library_calls_with_options(imaginary):
    def table(a, b):
        left, values, right = np.linalg.svd(b, full_matrices=False)
        vectors = np.linalg.eigh(a, "U")[1]
        return [
            np.linalg.solve(a, b[0, :, 0]),
            np.linalg.solve(a[0], b),
            np.linalg.cholesky(a, upper=True),
            np.linalg.eigvalsh(a, "U"),
            np.linalg.slogdet(a),
            np.linalg.qr(b),
            np.linalg.pinv(b),
            abs(vectors),
            left * values[:, None] ** 2 @ right,
            np.fft.ifftn(a, (4, 2), (2, 0), "ortho"),
            np.fft.irfft2(a, (4, 5), norm="forward"),
            np.fft.rfft(a.real, 6, 1),
            np.percentile(a.real, np.array([20, 70]), (0, 2)),
        ]

    a, b = noise(2, 3, 3) / 2 + 4 * np.eye(3), noise(2, 3, 2, seed=1)
    check_derivatives(table, [a + imaginary * a.mT / 9 * (1 - np.eye(3)), b + imaginary * b[::-1]])


def bits(x):
    return (x.view(np.int64) + 1).view(np.float64).sum()


def bessel(x):
    return scipy.special.j0(x).sum()


def half(x):
    return x.astype(np.float16).astype(float).sum()


@pytest.mark.parametrize("function", [bits, bessel, half])
def test_what_has_no_derivative_names_its_line(function):
    line = function.__code__.co_firstlineno + 1
    for derive in (grad(function), lambda x: jvp(function, [x], [x])):
        with pytest.raises(TypeError, match=rf"test_behaviour.py:{line}: .* has no derivative"):
            derive(noise(3))


def test_what_the_result_only_compares_needs_no_derivative():
    with pytest.warns(jitcore.FallbackWarning):
        assert grad(lambda x: (x * (bessel(x) > 0)).sum())(np.ones(2)).tolist() == [1, 1]


OUTSIDE = np.zeros(3)


def leaking(x):
    OUTSIDE[:] = x
    return x.sum()


def uncompilable(x):
    return x.sum() * (str(x) == "")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: grad(np.sin)(x), TypeError, "one real number, not float64 of shape"),
        (lambda x: grad(np.sin)(1), TypeError, "has dtype int64"),
        (lambda x: grad(np.sum, 1)(x), TypeError, "argnums is 1"),
        (lambda x: grad(np.sum, has_aux=True)(x), TypeError, "must return a pair"),
        (lambda x: grad(leaking)(x), ValueError, "writes to an array from outside"),
        (lambda x: grad(uncompilable)(x), jitcore.UnsupportedError, "text"),
        (lambda x: jvp(np.sin, [x], [x[1:]]), ValueError, r"tangent has shape \(2,\)"),
        (lambda x: vjp(lambda x: x * np.random.rand(), x), ValueError, "call vjp inside jit"),
        (lambda x: vmap(np.add)(x, x[1:]), ValueError, "different sizes: 3 and 2"),
        (lambda x: vmap(np.add, (0,))(x, x), ValueError, "in_axes"),
        (lambda x: vmap(lambda row: row[row > 0])(x[None]), ValueError, "size depends on the data"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call(noise(3))


# Forms


def nodes_of(function, *arguments):
    return [*graph.all_nodes(simplify(decompose(function.trace(*arguments))).nodes)]


def dense(x, w):
    return np.tanh(np.tanh(x @ w.T) @ w).sum()


def convolved(image, filters):
    return np.tanh(ops.conv_2d(image, filters, stride_h=2)).sum()


@pytest.mark.parametrize(
    ("function", "shapes", "count"),
    [(dense, [(8, 6), (7, 6)], 6), (convolved, [(2, 9, 9, 4), (5, 3, 3, 4)], 3)],
)
def test_the_transpose_of_a_contraction_is_one(function, shapes, count):
    whole = simplify(decompose(grad(function, (0, 1)).trace(*(noise(*shape) for shape in shapes))))
    statements = all_statements(inline_producers(lower_stages(whole)).body)
    assert sum(as_contraction(item) is not None for item in statements) == count
    assert not any(isinstance(node, graph.Scatter) for node in whole.nodes)


def test_kernels_are_named_after_the_differentiated_lines():
    kernels = grad(dense, (0, 1)).explain(noise(80, 60), noise(70, 60)).kernels
    assert {name.rpartition(":")[2] for name in kernels} == {str(dense.__code__.co_firstlineno + 1)}


def test_the_transposes_of_views_are_reads():
    def views(x):
        return (x[1:, ::-2] * x[:1, 1::2]).sum() + (np.repeat(x.T.reshape(3, 8), 2, 1) ** 2).sum()

    assert not any(
        isinstance(node, graph.Scatter | graph.Update) for node in nodes_of(grad(views), noise(4, 6))
    )


def by_rows(a):
    for i in range(1, len(a)):
        if a[i, 0] > -1:
            a[i] = np.sin(a[i - 1] * a[i])
    return a.sum()


def stencil(u):
    for _ in range(100):
        u[1:-1] += u[2:] * u[:-2] * np.sin(u[1:-1])
    return u.sum()


def nested(u):
    for _ in range(50):
        for _ in range(60):
            u = np.sin(u)
    return u.sum()


@pytest.mark.parametrize(
    ("function", "shape", "allowed"),
    [(by_rows, (100, 50), 3 * 100), (stencil, (50,), 100), (nested, (50,), 110)],
)
def test_loops_store_no_more_than_they_need(function, shape, allowed):
    """`allowed` counts rows of 50."""
    nodes = nodes_of(grad(function), noise(*shape))
    tapes = [
        node.outputs[0] for node in nodes if isinstance(node, graph.Empty) and node.outputs[0].dtype.is_float
    ]
    assert 0 < sum(index.typical(index.product(tape.shape)) for tape in tapes) <= 50 * (allowed + 2)
    inside = [node for loop in nodes for region in loop.regions for node in graph.all_nodes(region.nodes)]
    assert not any(isinstance(node, graph.Map) and node.outputs[0].shape == (100, 50) for node in inside)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [(dense, [(8, 6), (7, 6)]), (convolved, [(1, 5, 5, 2), (3, 3, 3, 2)]), (by_rows, [(5, 70)])],
)
def test_gradients_save_as_circle(function, shapes, tmp_path):
    gradient, arguments = grad(function, -1), [noise(*shape, dtype="f4") / 4 for shape in shapes]
    jitcore.save(gradient.trace(*arguments), tmp_path / "gradient.circle")
    assert_close([jitcore.load(tmp_path / "gradient.circle")(*arguments)], [gradient(*arguments)])


def test_a_loaded_model_has_derivatives(tmp_path):
    image, filters = noise(1, 6, 6, 2, dtype="f4"), noise(3, 3, 3, 2, dtype="f4") / 4

    def network(image):
        return ops.softmax(ops.max_pool_2d(ops.conv_2d(image, filters), filter_width=2, stride_w=2))

    jitcore.save(jitcore.jit(network).trace(image), tmp_path / "network.circle")
    model = jitcore.load(tmp_path / "network.circle")
    gradient = grad(lambda x: model(x)[..., 0].sum())(image)
    assert gradient.any()
    assert_close([gradient], [grad(lambda x: network(x)[..., 0].sum())(image)])
