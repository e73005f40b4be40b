"""Products and filters on the CPU: tiles at awkward sizes, padding in place, chains, and narrow integers."""

import re

import numpy as np
import pytest

import jitcore
from jitcore import ops
from jitcore.backends.llvm.backend import program_modules
from jitcore.ir.dtypes import INT16
from jitcore.ops.quantization import Rounding, rescaled
from jitcore.pipeline import lower
from jitcore.target import CpuTarget
from tests.support import assert_same, check
from tests.test_quantized import WINDOW, Stored, arguments, fed, held, layer, model_of, result
from tests.test_schedules import whole


def on_threads(function, count, backend="llvm"):
    return jitcore.jit(function, backend=backend, env=jitcore.Environment(cpu_threads=count), strict=True)


def windows(image, size, stride):
    """[batch, y, x, channel, row, column] of the image with SAME padding."""
    extra = [max((-(-n // stride) - 1) * stride + size - n, 0) for n in image.shape[1:3]]
    padded = np.pad(image, [(0, 0), *((n // 2, n - n // 2) for n in extra), (0, 0)])
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def dense(image, filters, stride=1):
    return np.einsum("nyxcij,oijc->nyxo", windows(image, filters.shape[1], stride), filters)


def depthwise(image, filters, stride=1):
    return np.einsum("nyxcij,ijc->nyxc", windows(image, filters.shape[1], stride), filters[0])


@pytest.mark.parametrize(
    ("shape", "size", "stride", "dtype"),
    [
        ((1, 7, 7, 4), 3, 1, "f4"),
        ((2, 5, 23, 13), 5, 2, "f4"),
        ((1, 1, 19, 28), 9, 1, "f8"),
        ((1, 11, 2, 48), 3, 2, "i4"),
        ((1, 41, 37, 21), 2, 1, "i4"),
    ],
)
def test_depthwise_filters(shape, size, stride, dtype):
    def layer(image, filters):
        return ops.depthwise_conv_2d(image, filters, stride_h=stride, stride_w=stride)

    image, filters = whole(*shape, dtype=dtype), whole(1, size, size, shape[3], dtype=dtype, seed=1)
    assert_same(on_threads(layer, 3)(image, filters), depthwise(image, filters, stride), exact=True)


@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(3, 5, 9), (4, 2, 2), (2, 1, 16)])
def test_grouped_filters(groups, inputs, outputs):
    image, filters = whole(2, 9, 11, groups * inputs), whole(groups * outputs, 3, 3, inputs, seed=1)
    parts = zip(np.split(image, groups, 3), np.split(filters, groups), strict=True)
    expected = np.concatenate([dense(*pair) for pair in parts], 3)
    assert_same(on_threads(lambda a, b: ops.conv_2d(a, b), 2)(image, filters), expected, exact=True)
    model = as_model(filters, image)
    assert_same(model(image), expected, exact=True)
    assert any(name.startswith("contraction") for name in model.explain().kernels)


@pytest.mark.parametrize(("channels", "multiplier"), [(5, 3), (4, 2), (3, 8)])
def test_several_filters_for_each_channel(channels, multiplier):
    image, filters = whole(2, 9, 11, channels), whole(1, 3, 3, channels * multiplier, seed=1)
    jitted = on_threads(lambda a, b: ops.depthwise_conv_2d(a, b, depth_multiplier=multiplier), 2)
    assert_same(jitted(image, filters), depthwise(image.repeat(multiplier, 3), filters), exact=True)
    assert any(name.startswith("contraction") for name in jitted.explain(image, filters).kernels)


def block(x, expand, taps, project, again):
    wide = np.maximum(ops.conv_2d(x, expand), -2)
    x = x + ops.conv_2d(np.minimum(ops.depthwise_conv_2d(wide, taps), 3), project)
    return ops.conv_2d(x, again, stride_h=2, stride_w=2), x[0, 0]


def block_arguments(shape):
    narrow = shape[3]
    shapes = shape, (44, 1, 1, narrow), (1, 3, 3, 44), (narrow, 1, 1, 44), (9, 3, 3, narrow)
    return [whole(*item, seed=seed) for seed, item in enumerate(shapes)]


@pytest.mark.parametrize(
    ("shape", "threads"),
    [((1, 37, 29, 10), 2), ((1, 23, 50, 7), 3), ((4, 33, 47, 12), 2), ((1, 90, 61, 5), 1)],
)
def test_padded_layers_in_bands(shape, threads, quick_backend):
    x, expand, taps, project, again = given = block_arguments(shape)
    x = x + dense(np.minimum(depthwise(np.maximum(dense(x, expand), -2), taps), 3), project)
    jitted = on_threads(block, threads, quick_backend)
    # The first call leaves the borders dirty, wherever they share memory.
    for _ in range(2):
        assert_same(jitted(*given), (dense(x, again, 2), x[0, 0]), exact=True)


def test_a_block_has_one_kernel_between_windows():
    names = on_threads(block, 2).explain(*block_arguments((1, 36, 29, 10))).kernels
    assert [name.split()[0] for name in names].count("contraction") == 3
    assert len(names) == 4  # and the copy of one row


@pytest.mark.parametrize(("rows", "threads"), [(67, 2), (1301, 2), (1301, 1), (250, 3)])
def test_perceptron_in_bands(rows, threads):
    def perceptron(x, first, second):
        hidden = np.maximum(x @ first - 1, 0)
        x += 1
        return hidden, (hidden @ second).T

    given = whole(rows, 401), whole(401, 59, seed=1), whole(59, 11, seed=2)
    check(on_threads(perceptron, threads), *given, exact=True)


@pytest.mark.parametrize("shape", [(4, 53, 9), (2, 517, 20), (3, 130, 33)])
def test_attention(shape):
    def attention(query, key, value):
        scores = np.exp(query @ key.swapaxes(1, 2) / 50)
        return (scores / scores.sum(-1, keepdims=True)) @ value

    given = [whole(*shape, dtype="f8", seed=seed) for seed in range(3)]
    check(on_threads(attention, 2), *given)
    if shape[0] % 2 == 0:
        assert len(on_threads(attention, 2).explain(*given).kernels) == 1


@pytest.mark.parametrize("threads", [2, 3])
def test_a_chain_ends_in_a_reduction(threads):
    def extremes(x, w):
        y = np.abs(x @ w)
        return (x @ w.T + 1).argmax(), (y * 2).sum(), y

    given = whole(150, 40, 48, dtype="f8"), whole(48, 48, dtype="f8", seed=1)
    check(on_threads(extremes, threads), *given, exact=True)
    jitted = check(on_threads(lambda x, w: np.abs(x @ w).max(), threads), *given)
    # The product never leaves its band.
    assert sum(slot.size for slot in jitted.explain(*given).program.workspace) < given[0].nbytes


def test_rows_that_need_their_neighbours_are_not_chained():
    def shifted(x, w):
        y = x @ w
        return (y[1:] - y[:-1]) @ w, y[::-1] @ w, y.T @ x

    check(on_threads(shifted, 2), whole(601, 48), whole(48, 48, seed=1), exact=True)


@pytest.mark.parametrize(("rows", "columns"), [(7, 5), (13, 24), (50, 37)])
def test_overlapping_tiles_update_once(rows, columns):
    def update(c, a, b):
        c += a @ b

    check(update, whole(rows, columns), whole(rows, 6, seed=1), whole(6, columns, seed=2), exact=True)


def test_an_operand_may_change_before_the_epilogue():
    def late(a, b):
        product = a @ b
        a[:] = 1
        return product + 2

    check(late, whole(9, 7), whole(7, 11, seed=1), exact=True)


@pytest.mark.parametrize("size", [145, 192, 333])
def test_symmetric_products(size, quick_backend):
    def grams(a, c):
        c += a @ a.T * np.arange(len(a))
        return a.T @ a, a[1:] @ a[:-1].T

    check(grams, whole(size, 150), whole(size, size, dtype="f8"), backend=quick_backend, exact=True)


def by_slices(images, weights, start=0):
    size = len(weights)
    height, width = images.shape[1] - size + 1, images.shape[2] - size + 1
    result = np.full((len(images), height, width, weights.shape[3]), start, images.dtype)
    for i in range(size):
        for j in range(size):
            result += images[:, i : i + height, j : j + width] @ weights[i, j]
    return result


@pytest.mark.parametrize(("size", "channels", "dtype"), [(3, 5, "f4"), (2, 530, "f8"), (5, 131, "i4")])
def test_a_loop_of_products_is_one_product(size, channels, dtype, quick_backend):
    given = whole(2, 9, 11, channels, dtype=dtype), whole(size, size, channels, 7, dtype=dtype, seed=1)
    check(on_threads(lambda a, b: by_slices(a, b, 3), 2, quick_backend), *given, exact=True)
    assert len(on_threads(by_slices, 2, "llvm").explain(*given).kernels) == 1


def test_loops_of_products_that_stay_loops():
    def blocks(c, a, b, count):
        for k in range(count):
            c -= a[k] @ b[k]
        for k in range(count):
            c[k : k + 2] += a[k, :2] @ b[k]
        for k in range(count):
            c[:, :6] += c[:, 6:12] @ b[k, :, :6]
        for k in range(count):
            c[k : k + 2] = a[k, :2] @ b[0]
        for k in range(count):
            c[2 * k + 2 : 2 * k + 4] = a[k, :2] @ b[0] + c[2 * k : 2 * k + 2]

    jitted = on_threads(blocks, 2)
    for count in (3, 0, 1):
        check(jitted, whole(9, 13), whole(3, 9, 6, seed=1), whole(3, 6, 13, seed=2), count, exact=True)


def as_model(filters, image):
    """CONV_2D with SAME padding, whose weights are known when it is compiled."""
    inputs = [Stored(image), Stored(filters, role="constant")]
    options = dict.fromkeys(WINDOW, 1)
    return jitcore.load(model_of("CONV_2D", inputs, result(image.dtype), options), "llvm")


def test_constant_weights_with_long_inner_sums():
    image, filters = whole(1, 5, 6, 601), whole(9, 2, 2, 601, seed=1)
    assert_same(as_model(filters, image)(image), dense(image, filters), exact=True)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype"),
    [
        (9, 3, 21, "f8"),
        (23, 13, 5, "i4"),
        (7, 259, 35, "f4"),
        (30, 1024, 3, "f4"),
        (5, 70, 141, "f8"),
        (150, 300, 3, "f4"),
    ],
)
def test_transposed_operands(rows, depth, columns, dtype, vector_backend):
    def both(a, b, c, d):
        return a @ b.T, c.T @ d

    shapes = (rows, depth), (columns, depth), (depth, rows), (depth, columns)
    check(
        both,
        *(whole(*shape, dtype=dtype, seed=n) for n, shape in enumerate(shapes)),
        backend=vector_backend,
        exact=True,
    )


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_share_a_long_depth(threads, quick_backend):
    def update(c, a, b):
        c -= np.abs(a.T @ b)

    given = whole(21, 12), whole(20_011, 21, seed=1), whole(20_011, 12, seed=2)
    check(on_threads(update, threads, quick_backend), *given, exact=True)


def test_sizes_known_only_at_run_time():
    jitted = on_threads(lambda a, b, c: np.abs(a @ b) + a @ c.T, 2)
    for rows, depth, columns in [
        (3, 4, 5),
        (9, 2, 40),
        (5, 6, 7),
        (8, 9, 3),
        (310, 700, 53),
        (0, 3, 3),
        (2, 0, 9),
    ]:
        a, b = whole(rows, depth), whole(depth, columns, seed=1)
        assert_same(jitted(a, b, b.T.copy()), np.abs(a @ b) + a @ b, exact=True)


def widened_product(a, b):
    return a.astype("i4") @ b.astype("i4")


@pytest.mark.parametrize(("depth", "dtype"), [(2, "i1"), (38, "u1"), (37, "i1"), (64, "i2"), (6, "u2")])
def test_narrow_integers_at_their_limits(depth, dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    a, b = (
        random.choice([limits.min, limits.max, 1], shape).astype(dtype)
        for shape in [(13, depth), (depth, 21)]
    )
    check(widened_product, a, b)


@pytest.mark.parametrize(
    ("filters", "dtype"), [((5, 3, 3, 3), "i1"), ((37, 1, 1, 7), "u1"), ((2, 3, 1, 1), "i1")]
)
def test_packed_integer_weights_agree_with_plain_loops(filters, dtype):
    inputs, output = layer(dtype, (1, 9, 14, filters[3]), filters)
    content = model_of("CONV_2D", inputs, output, WINDOW)
    tiled, plain = (jitcore.load(content, name)(*arguments(inputs)) for name in ("llvm", "interpreter"))
    assert len(np.unique(plain)) > 10
    assert_same(tiled, plain)


def test_a_vector_meets_packed_weights():
    x, weights = fed("i1", (1, 77), 0.02, 3), held("i1", (83, 77), 0.004)
    output = result("i1", 0.06, -5)
    model = jitcore.load(model_of("FULLY_CONNECTED", [x, weights], output), "llvm")
    assert any(name.startswith("contraction") for name in model.explain().kernels)
    assert np.abs(model(x.data) - output.levels(x.reals @ weights.reals.T)).max() == 0


@pytest.mark.parametrize("factor", [1e-12, 2.0**-30, 2.0**-9, 0.00123, 0.4999, 0.5, 0.99999999999])
def test_short_rescaling_rounds_as_the_long_one(factor):
    def three_ways(total, *, factor: float):
        reach = 2**28 - 1
        rectified = rescaled(total, factor, Rounding.TWICE, reach, is_rectified=True)
        short, long = (rescaled(total, factor, Rounding.TWICE, bound) for bound in (reach, np.inf))
        return short, long, np.maximum(rectified, 0)

    far = np.random.default_rng(0).integers(1 - 2**28, 2**28, 4000)
    totals = np.concatenate([np.arange(-2000, 2000), far, [1 - 2**28, 2**28 - 1]]).astype("i4")
    short, long, rectified = jitcore.op(three_ways)(totals, factor=factor)
    assert_same((short, rectified), (long, np.maximum(long, 0)))


@pytest.mark.parametrize(
    ("triple", "features", "vector_bytes", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "+sse4.1", 16, r"pmaddwd.*%xmm"),
        ("x86_64-unknown-linux-gnu", "+avx2,+fma", 32, r"vpmaddwd.*%ymm"),
        ("x86_64-unknown-linux-gnu", "+avx512f,+avx512bw,+avx512dq", 64, r"vpmaddwd.*%zmm"),
        ("x86_64-unknown-linux-gnu", "+avx512f,+avx512bw,+avx512dq,+avx512vnni", 64, r"vpdpwssd.*%zmm"),
        ("aarch64-unknown-linux-gnu", "+neon", 16, r"smlal2?\s+v\d+\.4s"),
    ],
)
def test_each_instruction_set_multiplies_16_bits(triple, features, vector_bytes, instruction):
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot generate code for {triple}")
    is_x86 = triple.startswith("x86")
    registers = 16 if is_x86 and vector_bytes < 64 else 32
    target = CpuTarget(2, vector_bytes, registers, native_host=True, task_work=50_000, sums_pairs=is_x86)
    program = lower(
        jitcore.load(model_of("CONV_2D", *layer("i1", (1, 9, 14, 12), (40, 3, 3, 12)), WINDOW)).graph, target
    )
    assert any(buffer.dtype is INT16 for buffer in program.constants)
    modules = (llvm.parse_assembly(listing.source) for listing in program_modules(program)[1])
    assert re.search(instruction, "".join(map(machine.emit_assembly, modules)))
