"""Small NumPy programs whose meaning must survive compilation.

A case is compared with eager NumPy. A scenario makes its own calls, with the `jit` that it is given.
"""

import concurrent.futures
import functools
import importlib.util
import multiprocessing
import pathlib
import tempfile

import numpy as np
import pytest

import jitcore
from tests.support import assert_same, noise

CASES = []
SCENARIOS = []

NAN, INF = float("nan"), float("inf")


def case(kind, make_arguments, marks=()):
    def register(function):
        CASES.append(pytest.param(function, make_arguments, id=f"{kind}/{function.__name__}", marks=marks))
        return function

    return register


def scenario(kind):
    def register(function):
        SCENARIOS.append(pytest.param(function, id=f"{kind}/{function.__name__}"))
        return function

    return register


def arr(dtype, *values):
    return np.array(values, dtype=dtype)


def same(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert got.dtype == want.dtype, f"dtype {got.dtype}, expected {want.dtype}"
    assert got.shape == want.shape, f"shape {got.shape}, expected {want.shape}"
    if want.dtype.kind in "fc":
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(got, want)


def raises(error, function, *args):
    try:
        np.asarray(function(*args))
    except error as caught:
        return caught
    raise AssertionError(f"expected {error}")


# In-place updates, views and aliasing


@case("alias", lambda: (noise(4, 300),))
def delay_one_row(tape):
    tape[2, 40:290] = tape[2, 37:287]


@case("alias", lambda: (noise(5001),))
def smooth_in_place(u):
    u[1:-1] = 0.25 * u[:-2] + 0.5 * u[1:-1] + 0.25 * u[2:]


@case("alias", lambda: (noise(70, 70),))
def symmetrise_in_place(m):
    m += m.T


@case("alias", lambda: (noise(33), noise(33, seed=1)))
def remember_then_decay(previous, level):
    previous[:] = level
    level *= 0.75


@case("alias", lambda: (noise(6, 5),))
def read_before_clearing(grid):
    energy = grid * grid
    grid[1:4] = 0.0
    return energy + grid


@case("alias", lambda: (noise(6, 5),))
def view_sees_later_write(grid):
    edge = grid[:, 0]
    grid -= 3.0
    return edge * edge


def one_array_twice():
    x = noise(40)
    return x, x


@case("alias", one_array_twice)
def same_array_twice(target, source):
    target -= 1.5
    return target * source


@case("alias", lambda: (noise(20), noise(20, seed=1), np.zeros(20)))
def ufunc_out_argument(x, y, scratch):
    np.hypot(x, y, out=scratch)
    np.multiply(scratch, x, out=x)
    return scratch - 1.0


# Result dtypes


@case("dtype", lambda: (noise(50, dtype="f4"), 0.3))
def python_floats_keep_float32(x, width):
    return 2.5 * x**2 / (width * width) - 1


@case("dtype", lambda: (noise(50, dtype="f4"), np.float64(0.3)))
def numpy_scalar_widens_float32(x, gain):
    return x * gain


@case("dtype", lambda: (1.7e9 + np.arange(8) * 1e-3,))
def timestamps_need_float64(t):
    return t[1:] - t[:-1]


@case("dtype", lambda: (arr("i8", 5_000_000_011, -(2**53) - 1, 2**62 + 3),))
def identifiers_need_int64(ids):
    return ids - 7


@case("dtype", lambda: (arr("u1", 3, 130, 255), arr("u1", 250, 140, 255)))
def uint8_wraps_before_halving(p, q):
    return (p + q) // 2


@case("dtype", lambda: (arr("i2", 1, 5, -8, 300),))
def integer_base_float_exponent(n):
    return n**-3.0


@case("dtype", lambda: (np.full((3, 400), 201, "u1"), np.arange(700) % 3 == 0))
def small_types_widen_in_sums(pixels, flags):
    return pixels.sum(axis=1), flags.sum()


@case("dtype", lambda: (arr("?", 1, 1, 0, 0), arr("?", 1, 0, 1, 0)))
def boolean_addition_is_or(p, q):
    return (p + q) * 10, ~p


@case("dtype", lambda: ((noise(9) + 1j * noise(9, seed=1)).astype("c8"),))
def complex64_stays_complex64(z):
    w = z * z + 0.5j
    return w, abs(w)


# NaN, infinity and rounding


@case("float", lambda: (arr("f4", 4, NAN, -INF, 0.5, NAN),))
def replace_missing(x):
    return np.where(np.isnan(x), -x[0], x), x != x


@case("float", lambda: (arr("f8", NAN, 2, -1, 7), arr("f8", 0, NAN, 3, 6)))
def maximum_keeps_nan_fmax_drops_it(x, y):
    return np.maximum(x, y), np.fmax(x, y), y.max()


@case("float", lambda: (arr("f4", -4, 9, NAN, 11, NAN), arr("f4", 2, 8, 8, 1)))
def argmax_finds_first_nan_or_tie(gappy, tied):
    return gappy.argmax(), tied.argmax()


@case("float", lambda: (arr("f8", INF, NAN, -3, 2),))
def zero_times_x_is_not_zero(x):
    return 5.0 + x * 0.0, x - x


@case("float", lambda: (arr("f8", 800, -800, 1.25),))
def log_does_not_undo_exp(x):
    return np.log(np.exp(x))


@case("float", lambda: (noise(500),))
def product_is_rounded_before_subtraction(x):
    return x * x - (-x) * (-x) == 0.0


@case("float", lambda: (np.ones(4), np.full(4, 2**0.5 / 7)))
def constant_keeps_every_bit(one, reference):
    return one * (2**0.5 / 7) == reference


@case("float", lambda: (arr("f4", -3.5, -0.5, 0.5, 4.5, 5.5, 6.49),))
def ties_round_to_even(x):
    return np.round(x)


@case("float", lambda: (noise(7, dtype="f4"),))
def infinite_literal(x):
    return np.where(x > 0, x, -np.inf)


@case("float", lambda: (arr("f8", 3, -3, 0), np.zeros(3)))
def dividing_by_zero_does_not_raise(x, y):
    return x / y, x[0] / y[0]


# Integer arithmetic


@case("int", lambda: (arr("i4", -17, 17, -17, 17, -20), arr("i4", 5, -5, -5, 5, 5)))
def division_rounds_down(n, d):
    return n // d, n % d


@case("int", lambda: (arr("f8", -370, 725.5, -0.25, 360), 360.0))
def float_remainder_follows_divisor(angle, turn):
    return angle % turn, angle // turn


@case("int", lambda: (arr("i8", 9, -9, 0, 9), arr("i8", 0, 0, 0, 4)))
def zero_divisor_gives_zero(n, d):
    return n // d, n % d


@case("int", lambda: (arr("i8", 12, -(2**63), -13), arr("i8", 5, -1, -1)))
def most_negative_over_minus_one(n, d):
    return np.floor_divide(n, d), np.mod(n, d)


@case("int", lambda: (arr("i4", 77, 77, -77, -77), arr("i4", 3, 32, 33, 70)))
def shift_past_the_width(bits, count):
    return bits << count, bits >> count


@case("int", lambda: (arr("u4", 0xDEADBEEF, 0x80000001, 19),))
def unsigned_shift_fills_with_zeros(word):
    return (word >> 13) ^ (word << 19)


@case("int", lambda: (arr("i8", 3, 7, -5, 11), arr("i8", 39, 22, 27, 30)))
def integer_power_is_exact_and_wraps(base, exponent):
    return base**exponent


# Reductions


@case("reduce", lambda: (np.full(3_000_000, 0.1, "f4"),))
def long_float32_sum(x):
    return x.sum(), x.mean()


@case("reduce", lambda: (1e7 + noise(2000),))
def variance_far_from_zero(x):
    return abs(x.var() - (x - 1e7).var()) < 1e-6


@case("reduce", lambda: (noise(5, 12, dtype="f4"),))
def rescale_rows(x):
    low = x.min(axis=-1, keepdims=True)
    return (x - low) / (x.max(axis=-1, keepdims=True) - low)


@case("reduce", lambda: (noise(3, 4, 5),))
def statistics_over_two_axes(x):
    return np.mean(x, axis=(0, 2)), np.std(x, axis=1, ddof=1)


@case("reduce", lambda: (noise(6, 1, 3),))
def axis_of_length_one(x):
    return x.sum(axis=1)


@case("reduce", lambda: (noise(4000),))
def reduction_feeds_elementwise(x):
    weight = x * x
    return weight / weight.sum()


@case("reduce", lambda: (noise(900),))
def neighbour_of_an_intermediate(x):
    cube = x * x * x
    return cube[2:] - cube[:-2]


# Shapes, empty arrays and memory layout


@case("shape", lambda: (np.zeros((4, 0), "f4"),))
def empty_elementwise(x):
    return np.cos(x) + 1


@case("shape", lambda: (np.zeros((0, 3)),))
def empty_reductions(x):
    return x.sum(axis=0), x.sum(axis=1), x.prod()


@case("shape", lambda: (np.zeros((3, 0)), np.zeros((0, 2))))
def empty_inner_dimension(a, b):
    return a @ b


@case("shape", lambda: (noise(4, 1), noise(6, seed=1)))
def outputs_keep_their_own_shapes(column, row):
    return -column, row * 2, column * row


@case("shape", lambda: (np.array(1.5, "f4"), noise(3, dtype="f4")))
def zero_dimensional_argument(s, x):
    return s * s, s + x


@case("layout", lambda: (noise(5, 7), np.asfortranarray(noise(5, 7, seed=1))))
def row_major_with_column_major(a, b):
    return a - 2 * b


@case("layout", lambda: (noise(40)[::-3], noise(14, 5, seed=1)[:, 2]))
def negative_and_gapped_strides(a, b):
    return a * b + a[::-1]


@case("layout", lambda: (noise(6, 10),))
def reshape_after_transpose(x):
    return x.T.reshape(4, 15) + 1


@case("layout", lambda: (np.asfortranarray(noise(4, 6)),))
def write_to_column_major(m):
    m[1:, ::2] += 10.0


@case("layout", lambda: (np.broadcast_to(noise(5), (3, 5)),))
def read_only_broadcast_input(x):
    return (x * x).sum(axis=0)


# Indexing


@case("index", lambda: (noise(9), arr("i8", -1, 0, -9, 4, 4)))
def negative_indices_wrap(table, where):
    return table[where]


@case("index", lambda: (noise(120, 90), arr("i1", 119, 100, 2), arr("i1", 89, 0, 3)))
def narrow_index_type(table, row, column):
    return table[row, column]


@case("index", lambda: (np.zeros(7), np.arange(3000) % 5, noise(3000)))
def last_write_wins(slots, where, values):
    slots[where] = values


@case("index", lambda: (np.zeros(4, "i8"), np.zeros(4, "i8"), arr("i8", 3, 1, 3, 3)))
def repeated_index_increment(once, every_time, where):
    once[where] += 1
    np.add.at(every_time, where, 1)


@case("index", lambda: (noise(8, 8),))
def masked_update(x):
    cold = x < -0.5
    x[cold] = x[cold] * 0.1


@case("index", lambda: (noise(60),))
def masked_selection(x):
    kept = x[x > 0.25]
    return kept, kept.mean()


# Python control flow


@case("control", lambda: (noise(16), noise(16, seed=1), 2000))
def long_time_loop(position, velocity, steps):
    for _ in range(steps):
        velocity = velocity - 0.001 * position
        position = position + 0.001 * velocity
    return position, velocity


@case("control", lambda: (np.abs(noise(10)) + 1,))
def iterate_until_converged(x):
    root = x.copy()
    while np.abs(root * root - x).max() > 1e-9:
        root = 0.5 * (root + x / root)
    return root


@case("control", lambda: (noise(30),))
def slice_grows_with_the_loop(x):
    out = np.zeros_like(x)
    for i in range(x.shape[0]):
        out[i] = x[: i + 1].max()
    return out


@case("large", lambda: (np.broadcast_to(arr("i1", 1, 0, 2), (2**30, 3)).T,), pytest.mark.exhaustive)
def count_past_int32(x):
    return x.sum()


# State that changes between calls

GAIN = 2.0
OFFSETS = np.zeros(4, "f4")


@scenario("state")
def global_is_rebound(jit):
    global GAIN
    f = jit(lambda x: x * GAIN)
    x = noise(4, dtype="f4")
    for GAIN in (2.0, -7.0, 2.0):
        same(f(x), x * np.float32(GAIN))


@scenario("state")
def global_array_is_edited(jit):
    OFFSETS[:] = 0
    f = jit(lambda x: x + OFFSETS * 2)
    x = noise(4, dtype="f4")
    same(f(x), x)
    OFFSETS[2] = 5
    same(f(x), x + arr("f4", 0, 0, 10, 0))


@scenario("state")
def closure_variable_is_rebound(jit):
    limit = np.float32(0)
    f = jit(lambda x: x > limit)
    x = noise(12, dtype="f4")
    same(f(x), x > 0)
    limit = np.float32(1.25)
    same(f(x), x > 1.25)


@scenario("state")
def attribute_of_self_changes(jit):
    class Spring:
        stiffness = 3.0

        @jit
        def force(self, x):
            return -self.stiffness * x

    spring, x = Spring(), noise(5, dtype="f4")
    same(spring.force(x), -3 * x)
    spring.stiffness = 8.0
    same(spring.force(x), -8 * x)
    same(Spring().force(x), -3 * x)


@scenario("state")
def random_numbers_are_not_frozen(jit):
    f = jit(lambda x: x + np.random.random(6))
    x = np.zeros(6)
    assert not np.array_equal(f(x), f(x))


@scenario("state")
def imported_file_is_edited(jit):
    def load(path, **names):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        vars(module).update(names)
        exec(compile(path.read_text(), str(path), "exec"), vars(module))
        return module

    x = noise(5, dtype="f4")
    with tempfile.TemporaryDirectory() as folder:
        outer, inner = pathlib.Path(folder, "outer.py"), pathlib.Path(folder, "inner.py")
        outer.write_text("def run(x):\n    return step(x) - x\n")
        for operator, want in (("*", x * x - x), ("+", x + x - x)):
            inner.write_text(f"def step(x):\n    return x {operator} x\n")
            same(jit(load(outer, step=jit(load(inner).step)).run)(x), want)


@scenario("calls")
def scalar_argument_changes(jit):
    f = jit(lambda x, k: x * k)
    x = arr("i4", 4, -6, 9)
    for k in (3, 8, -2, 0, 3):
        same(f(x, k), x * k)


@scenario("calls")
def equal_scalars_of_different_type(jit):
    f = jit(lambda x, k: x + k)
    x = arr("?", 1, 0)
    for k in (True, 1, 1.0, True):
        same(f(x, k), x + k)


@scenario("calls")
def results_do_not_share_a_buffer(jit):
    f = jit(lambda x: x * x)
    inputs = [noise(64, dtype="f4", seed=s) for s in range(5)]
    for x, y in zip(inputs, [f(x) for x in inputs], strict=True):
        same(y, x * x)


@scenario("calls")
def arguments_overlap_on_a_later_call(jit):
    def mix(a, b):
        a += 4
        return a - b

    f = jit(mix)
    same(f(np.zeros(6, "f4"), np.zeros(6, "f4")), np.full(6, 4, "f4"))
    shared = np.zeros(9, "f4")
    same(f(shared[3:], shared[:6]), arr("f4", 4, 4, 4, 0, 0, 0))
    same(shared, arr("f4", 0, 0, 0, 4, 4, 4, 4, 4, 4))


@scenario("calls")
def returned_argument_is_not_a_copy(jit):
    x = noise(6, dtype="f4")
    y = jit(lambda x: x)(x)
    y[0] = 99
    assert x[0] == 99


@scenario("calls")
def length_changes_every_call(jit):
    f = jit(lambda x: (x * x).sum() / x.shape[0])
    for n in (9, 1, 10, 257, 31, 64, 2, 9):
        x = noise(n, dtype="f4")
        same(np.float32(f(x)), (x * x).sum() / n)


@scenario("calls")
def branch_goes_both_ways(jit):
    def upright(x):
        if x.sum() < 0:
            return -x
        return x + x

    f, x = jit(upright), arr("f4", 1, 2, -1)
    same(f(x), 2 * x)
    same(f(-x), x)
    same(f(x), 2 * x)


@scenario("calls")
def optional_argument(jit):
    def shifted(x, bias=None):
        if bias is None:
            return x * x
        return x * x + bias

    f, x = jit(shifted), noise(4, dtype="f4")
    same(f(x), x * x)
    same(f(x, bias=x), x * x + x)
    same(f(x, None), x * x)


@scenario("errors")
def index_out_of_range(jit):
    f, x = jit(lambda x, i: x[i]), noise(5, dtype="f4")
    same(f(x, arr("i8", 4, 0)), x[[4, 0]])
    raises(IndexError, f, x, arr("i8", 5, 0))
    same(f(x, arr("i8", 1, 2)), x[1:3])


@scenario("errors")
def shape_error_names_the_shapes(jit):
    f = jit(lambda a, b: a * b)
    text = str(raises(ValueError, f, np.ones(13), np.ones(17)))
    assert "13" in text and "17" in text and len(text) < 1000, text


@scenario("process")
def first_call_from_many_threads(jit):
    f = jit(lambda x: x * x - x)
    inputs = [noise(200_000, dtype="f4", seed=s) for s in range(8)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(f, inputs), strict=True):
            same(y, x * x - x)


@scenario("process")
def call_after_fork(jit):
    if "fork" not in multiprocessing.get_all_start_methods():
        return
    f, x = jit(lambda x: x * x + x), noise(500_000, dtype="f4")
    same(f(x), x * x + x)
    child = multiprocessing.get_context("fork").Process(target=lambda: same(f(-x), x * x - x))
    child.start()
    child.join(20)
    code = child.exitcode
    if code is None:
        child.kill()
        child.join()
    assert code == 0, f"child exit code {code} (None means it hung)"


@pytest.mark.parametrize(("function", "make_arguments"), CASES)
def test_case(function, make_arguments, backend):
    arguments, expected_arguments = make_arguments(), make_arguments()
    with np.errstate(all="ignore"):
        expected = function(*expected_arguments)
    assert_same(jitcore.jit(function, backend=backend, strict=True)(*arguments), expected)
    if function is not count_past_int32:  # comparing its broadcast argument would take gigabytes
        assert_same(arguments, expected_arguments)


@pytest.mark.filterwarnings("ignore::jitcore.FallbackWarning")
@pytest.mark.parametrize("run", SCENARIOS)
def test_scenario(run, backend):
    run(functools.partial(jitcore.jit, backend=backend, strict=run is not random_numbers_are_not_frozen))
