"""Each kernel family at the sizes and layouts where its schedule changes, and what fusion leaves."""

import numpy as np
import pytest

import jitcore
from jitcore.ir.expr import is_apply, walk
from jitcore.ir.statement import Store, all_expressions, all_statements

from .support import assert_same, check, noise


def families(function, *arguments, backend="llvm"):
    explanation = jitcore.jit(function, backend=backend, strict=True).explain(*arguments)
    return [name.split()[0] for name in explanation.kernels]


def whole(*shape, dtype="f4", seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(2, 2, 2), (5, 17, 3), (97, 300, 41), (13, 2100, 70), (1000, 5, 1030), (900, 520, 9)],
)
@pytest.mark.parametrize("orders", ["CC", pytest.param("FF", marks=pytest.mark.exhaustive), "FC"])
def test_matrix_products(rows, depth, columns, orders, quick_backend):
    a, b = whole(rows, depth).copy(orders[0]), whole(depth, columns, seed=1).copy(orders[1])
    check(lambda a, b: np.abs(a @ b - 1), a, b, backend=quick_backend, exact=True)


@pytest.mark.parametrize("dtype", ["f8", "i4", "c8"])
def test_batched_products(dtype, backend):
    check(lambda a, b: a @ b, whole(3, 37, 19, dtype=dtype), whole(19, 21, dtype=dtype), backend=backend)


def test_long_product_is_as_accurate_as_blas(backend):
    a, b = (np.abs(noise(*shape, dtype="f4")) for shape in [(8, 60_000), (60_000, 16)])
    exact = a.astype("f8") @ b.astype("f8")
    error = np.abs(jitcore.jit(np.matmul, backend=backend, strict=True)(a, b) / exact - 1).max()
    assert error < 1e-6


@pytest.mark.parametrize("shape", [(3, 70_001), (70_001, 3), (700, 513), (20_000, 40), (5, 7)])
def test_reductions_along_each_axis(shape, quick_backend):
    def reductions(x):
        return x.sum(), x.sum(axis=0), x.max(axis=1), x.argmin(axis=0), x - x.min(axis=1, keepdims=True)

    check(reductions, whole(*shape), backend=quick_backend, exact=True)


def test_float_sums_are_accurate_and_repeatable(backend):
    x = np.abs(noise(2_000_003, dtype="f4"))
    total = jitcore.jit(lambda x: x.sum(), backend=backend)
    results = {float(total(x)) for _ in range(5)}
    assert len(results) == 1
    assert abs(results.pop() / x.sum(dtype="f8") - 1) < 2e-7


def test_infinity_survives_a_compensated_sum(backend):
    x = np.ones(100_000, "f4")
    x[5] = np.inf
    check(lambda x: (x.sum(), (x - x[::-1]).sum()), x, backend=backend, exact=True)


def test_products_are_not_contracted_and_division_is_exact(backend):
    x, y = noise(5000, dtype="f4"), noise(5000, dtype="f4", seed=1)
    check(lambda x, y: (x * y + x, x / y, np.sqrt(abs(x)), x * 1e-40), x, y, backend=backend, exact=True)


def escape_times(c, limit):
    counts = np.zeros(len(c), np.int64)
    for i in range(len(c)):
        z, steps = 0.0, 0
        while abs(z) < 2 and steps < limit:
            z = z * z + c[i]
            steps += 1
        for _ in range(i % 3):
            steps += 100
        counts[i] = steps if c[i] > 0 else -steps
    return counts


def test_independent_iterations_with_their_own_control_flow(backend):
    check(escape_times, noise(3001), 30, backend=backend)
    assert families(escape_times, noise(30_001), 30)[-1] == "rows"


def test_dependent_iterations_stay_in_order(backend):
    def recurrence(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]

    check(recurrence, whole(3000, 40), backend=backend, exact=True)


def test_rows_with_temporaries_of_their_own(backend):
    def centred_prefixes(x):
        out = np.zeros_like(x)
        for i in range(len(x)):
            running = np.cumsum(x[i, : i + 1])
            out[i, : i + 1] = running[::-1] - running.max()
        return out

    check(centred_prefixes, whole(300, 300), backend=backend, exact=True)


def test_sibling_results_share_a_pass():
    assert families(lambda x: (x + 1, np.exp(x)), noise(100_000)) == ["pointwise"]


def test_layer_norm_is_one_kernel(backend):
    def layer_norm(x, gain):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain

    assert len(families(layer_norm, noise(500, 700), noise(700), backend=backend)) == 1
    check(layer_norm, noise(500, 700), noise(700), backend=backend)


def test_costly_operand_is_not_recomputed_in_a_product():
    # Small enough to stay out of a chain, where both would be steps of one kernel.
    assert families(lambda a, b: np.exp(a) @ b, noise(20, 20), noise(20, 20)) == ["pointwise", "contraction"]


def test_overlapping_update_stores_its_result_once():
    def smooth(u):
        u[1:-1] = u[:-2] + u[1:-1] + u[2:]

    explanation = jitcore.jit(smooth).explain(noise(100_000))
    assert (len(explanation.kernels), len(explanation.copies), len(explanation.workspace)) == (2, 1, 1)


def test_temporaries_take_turns_in_the_workspace():
    def chain(x):
        for shift in (1, 2, 3, 4, 5, 6):
            x = np.exp(np.sin(x[shift:] * x[:-shift]))
        return x

    assert len(jitcore.jit(chain).explain(noise(10_000)).workspace) == 2


def test_a_long_function_compiles():
    steps = [np.float64(k % 3) for k in range(400)]

    def long(x):
        for step in steps:
            x = np.tanh(x) + step
        return x

    assert_same(jitcore.jit(long, backend="llvm", strict=True)(noise(16)), long(noise(16)))


def test_a_size_that_turns_out_to_be_one_broadcasts(backend):
    def shifted(x, counts):
        return np.where(x[: counts[0]] > x[: counts[1]][::-1], 1.0, 0.0)

    for counts in ([40, 40], [40, 1], [1, 40]):
        check(shifted, noise(50), np.array(counts), backend=backend)


@pytest.mark.parametrize(("side", "channels"), [(5, 32), (7, 8)])
def test_a_loop_of_products_is_as_accurate_as_its_short_sums(side, channels):
    def convolved(image, weights):
        result = np.zeros((40, 40, 24), image.dtype)
        for i in range(side):
            for j in range(side):
                result += image[i : i + 40, j : j + 40] @ weights[i, j]
        return result

    arguments = noise(39 + side, 39 + side, channels, dtype="f4"), noise(side, side, channels, 24, dtype="f4")
    exact = convolved(*(item.astype("f8") for item in arguments))
    ours, numpy = ((f(*arguments) - exact).std() for f in (jitcore.jit(convolved, backend="llvm"), convolved))
    assert ours < 1.2 * numpy


def test_sums_of_shifted_slices_are_one_pass():
    def filtered(image, taps):
        out = np.zeros((len(image) - len(taps) + 1, image.shape[1]), image.dtype)
        for i in range(len(taps)):
            out += taps[i] * image[i : i + len(out)]
        return out

    check(filtered, whole(300, 500), whole(21), exact=True)
    assert "rows" in families(filtered, whole(300, 500), whole(21))


def test_slices_of_run_time_length_run_in_vectors():
    def lagged(x, lags):
        out = np.zeros(len(lags), x.dtype)
        for i, lag in enumerate(lags):
            out[i] = (x[lag:] * x[: len(x) - lag]).sum()
            x[lag:] = -x[lag:]
        return out

    x, lags = whole(5003), np.array([0, 7, 5002, 5003, 19])
    program = check(lagged, x, lags, exact=True).explain(x, lags).program
    statements = list(all_statements(item for kernel in program.kernels for item in kernel.body))
    assert any(
        item.value.lanes > 1 for item in statements if isinstance(item, Store) and item.buffer.name == "x"
    )
    sums = (
        node for node in walk(all_expressions([*program.body, *statements])) if is_apply(node, "multiply_add")
    )
    assert any(node.lanes > 1 for node in sums)
