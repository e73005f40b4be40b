"""Each optimising pass on programs that it takes, and on near misses that it has to leave right."""

import itertools

import numpy as np
import pytest

import jitcore
from jitcore import pipeline
from jitcore.ir.expr import loads_in
from jitcore.ir.printer import Printer
from jitcore.ir.stage import Stage, StageProgram
from jitcore.ir.statement import Allocate, For, If, Order, all_expressions, all_statements, contains

from .ops.agreement import assert_raises_alike, check_each
from .support import assert_same, check, noise


class Passes:
    """The stage IR after each pass of the latest compilation."""

    def __init__(self):
        self.programs = []

    @property
    def changed(self):
        texts = [(name, Printer().program(program)) for name, program in self.programs]
        return {name for (_, old), (name, new) in itertools.pairwise(texts) if old != new}

    @property
    def statements(self):
        return list(all_statements(self.programs[-1][1].body))

    @property
    def orders(self):
        return {item.order for item in self.statements if isinstance(item, For)}


@pytest.fixture
def passes(monkeypatch):
    seen, after = Passes(), pipeline._after

    def noting(name, program):
        if name == "lower_stages":
            seen.programs.clear()
        if isinstance(program, StageProgram):
            seen.programs.append((name, program))
        return after(name, program)

    monkeypatch.setattr(pipeline, "_after", noting)
    # An odd count, and the same on every machine.
    with jitcore.Environment(cpu_threads=3):
        yield seen


def whole(*shape, dtype="f4", seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def heat(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])


def lopsided(u, steps):
    for step in range(steps):
        u[3:-1, 1:] = 0.3 * (u[:-4, 1:] + u[4:, :-1] + u[3:-1, 1:])
        u[0] = step
        u[-1] = u[-2]


def waves(ex, ey, hz, steps):
    for _ in range(steps):
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def periodic(u, steps):
    for _ in range(steps):
        u = 0.5 * (np.roll(u, 1, 0) + np.roll(u, -1, 1))
    return u


@pytest.mark.parametrize(
    ("function", "shapes"), [(heat, [(200_003,)]), (lopsided, [(613, 411)]), (waves, [(401, 307)] * 3)]
)
def test_time_loops_are_tiled_without_changing_a_bit(function, shapes, passes):
    fields = [noise(*shape, dtype="f4", seed=seed) for seed, shape in enumerate(shapes)]
    check_each(function, [(*fields, steps) for steps in (77, 0, 1, 2, 5)], exact=True)
    assert "tile_time_loops" in passes.changed


def test_tiled_time_loops_take_any_size(passes):
    check_each(lopsided, [(noise(rows, 300), 9) for rows in (900, 700, 800, 5, 17, 61)], exact=True)
    assert "tile_time_loops" in passes.changed


def test_a_field_alternates_between_two_buffers(passes):
    check_each(periodic, [(noise(301, 203), steps) for steps in (10, 0, 1, 7)], exact=True)
    assert "alternate_buffers" in passes.changed
    # Its first row depends on its last, which no front can follow.
    assert "tile_time_loops" not in passes.changed


def test_an_image_pipeline_keeps_only_the_rows_in_flight(passes):
    def sharpened(image):
        rows = np.sqrt(abs(image[:-2] + image[1:-1] + image[2:]))
        blurred = np.sqrt(rows[:-2, :-2] + rows[1:-1, 1:-1] + rows[2:, 2:])
        return blurred[2:] - blurred[1:-1] * blurred[:-2]

    check_each(sharpened, [(noise(rows, 811),) for rows in (701, 600, 650, 7, 6)], exact=True)
    assert "fold_pipelines" in passes.changed


def test_a_chain_of_products_reads_its_matrix_once(passes):
    check(lambda a, x: a.T @ (a @ x), whole(3001, 401), whole(401), exact=True)
    assert "share_passes" in passes.changed


def test_a_variance_in_one_pass_keeps_its_accuracy(passes):
    x = noise(30_011, 53, dtype="f4") + np.float32(1000)
    x[7, 3], x[9, 4] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        exact = x.astype("f8").var(axis=0)
    np.testing.assert_allclose(jitcore.jit(lambda x: x.var(axis=0), backend="llvm")(x), exact, rtol=1e-6)
    assert "share_passes" in passes.changed


def test_a_summing_loop_becomes_a_reduction(passes, quick_backend):
    def moments(x):
        total, largest = 0.0, x[0]
        for i in range(len(x)):
            if x[i] > -2:
                total += x[i] * x[i]
            largest = np.maximum(largest, x[i])
        return total, largest

    check(moments, whole(100_003, dtype="f8"), backend=quick_backend, exact=True)
    assert any(isinstance(item, Stage) and item.reduction for item in passes.statements)
    assert not passes.orders


def test_a_float_product_stays_in_order(passes):
    def product(x):
        result = 1.0
        for item in x:
            result *= item
        return result

    check(product, 1 + noise(10_000) / 100, exact=True)
    assert passes.orders == {Order.STRICT}


def test_a_running_sum_is_a_scan(passes, quick_backend):
    def running(x):
        out, total = np.empty_like(x), x[0]
        for i in range(len(x)):
            total += x[i]
            out[i] = 2 * total
        return out, total

    check_each(running, [(whole(n, dtype="i4"),) for n in (300_007, 1, 17, 70_001)], quick_backend)
    assert passes.orders == {Order.SCAN}


def test_a_tally_is_an_accumulation(passes, quick_backend):
    def tally(x, weights):
        table = np.zeros(7)
        for i in range(len(x)):
            table[x[i]] += weights[i]
        return table

    x = whole(300_007, dtype="i8")
    check(tally, x, whole(len(x), dtype="f8", seed=1), backend=quick_backend, exact=True)
    assert passes.orders == {Order.ACCUMULATION}
    x[-5] = 7
    with pytest.raises(IndexError):
        jitcore.jit(tally, backend=quick_backend)(x, np.ones(len(x)))


def test_an_escape_time_loop_ends_when_it_settles(passes, quick_backend):
    def escape(c, limit):
        z, counts = np.zeros_like(c), np.zeros(c.shape, np.int32)
        for _ in range(limit):
            inside = abs(z) <= 2
            z[inside] = z[inside] * z[inside] + c[inside]
            counts[inside] += 1
        return z, counts

    check(escape, noise(101, 53), 40, backend=quick_backend, exact=True)
    assert passes.orders == {Order.SETTLING}


def test_selected_elements_are_summed_under_their_mask(passes, quick_backend):
    check(
        lambda x, y: (2 * x[y > 0]).sum(), whole(100_003), noise(100_003), backend=quick_backend, exact=True
    )
    assert not passes.orders


def test_the_parts_of_a_force_are_summed_together(passes, quick_backend):
    def pull(position):
        offset = position[None] - position[:, None]
        return (offset * (offset**2).sum(axis=-1, keepdims=True)).sum(axis=1)

    check(pull, whole(307, 3), backend=quick_backend, exact=True)
    assert "join_short_axes" in passes.changed


@pytest.mark.parametrize("shape", [(1031, 1100), (1024, 1024), (33, 2050)])
def test_transposes_in_tiles(shape, quick_backend):
    a, b = noise(*shape, dtype="f4"), noise(*shape[::-1], dtype="f4", seed=1)
    check(lambda a, b: (a + b.T, np.ascontiguousarray(a.T)), a, b, backend=quick_backend, exact=True)


def test_all_pairs_from_packed_panels(quick_backend):
    def nearest(points, centres):
        distances = ((points[:, None] - centres[None]) ** 2).sum(axis=-1)
        return distances.argmin(axis=1), distances

    check(nearest, whole(1003, 17), whole(37, 17, seed=1), backend=quick_backend, exact=True)


def test_a_counter_does_not_hold_a_loop_in_order(passes, quick_backend):
    def mean_of_positives(x):
        count, total, has_zero = 0, 0, False
        for row in x:
            for item in row:
                if item > 0:
                    count += 1
                    total += item
                elif item == 0:
                    has_zero = True
        return count, total, has_zero

    calls = [(whole(300, 401),), (-1 - abs(whole(300, 401)),)]
    check_each(mean_of_positives, calls, quick_backend, exact=True)
    assert not passes.orders


def test_an_int_that_does_more_than_count_is_still_checked():
    def counting(start, steps):
        for _ in range(steps):
            start += 1
        return start

    def doubling(steps):
        count = 1
        for _ in range(steps):
            count += 1
            count += count
        return count

    assert check(counting, 2**63 - 101, 100)(0, 5) == 5
    for function, arguments in [(counting, (2**63 - 100, 100)), (doubling, (100,))]:
        with pytest.raises(OverflowError):
            jitcore.jit(function, backend="llvm")(*arguments)


def first_largest(x, y):
    best, place, other = y[0], -1, y[1]
    for i in range(len(x)):
        if x[i] > best:
            best, place, other = x[i], i, y[i]
    return best, place, other


def last_smallest_odd(x, y):
    best, place = y[0], -1
    for i in range(len(x)):
        if i % 2 == 1 and x[i] <= best:
            best, place = x[i], i
    return best, place


def last_negative(x, y):
    place, largest = -1, y[0]
    for i in range(len(x)):
        largest = max(largest, x[i])
        if x[i] < 0:
            place = i
    return place, largest


@pytest.mark.parametrize("function", [first_largest, last_smallest_odd, last_negative])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_the_best_so_far_is_a_reduction(function, dtype, passes, quick_backend):
    x, y = whole(100_003, dtype=dtype), np.arange(100_003).astype(dtype)
    low, high = (-np.inf, np.inf) if dtype == "f4" else (-(2**15), 2**15 - 1)
    inputs = [x, np.full_like(x, low), np.full_like(x, high), np.zeros_like(x)]
    starts = [0, 3, low, high]
    if dtype == "f4":
        inputs += [np.where(x > 1, np.nan, x), np.full_like(x, np.nan), np.copysign(0, x)]
        starts += [np.nan]
    jitted = jitcore.jit(function, backend=quick_backend, strict=True)
    for items, start in itertools.product(inputs, starts):
        y[0] = start
        assert repr(jitted(items[:5003], y[:5003])) == repr(function(items[:5003], y[:5003]))
    assert not passes.orders
    check(function, x, y, backend=quick_backend, exact=True)


def test_a_fill_leaves_out_what_is_overwritten(passes):
    def differences(u, lag):
        across, down, kept = np.zeros_like(u), np.full_like(u, 7), u.copy()
        across[2:-1, 1:-1] = u[2:-1, 2:] - u[2:-1, :-2]
        down[lag:] = u[lag:] * 2
        kept[1:] += 1
        return across, down, kept

    calls = [(noise(rows, 301), lag) for rows, lag in [(200, 3), (210, 0), (220, 5), (2, 1), (1, 9), (4, 4)]]
    check_each(differences, calls, exact=True)
    check(differences, np.asfortranarray(noise(200, 301)), 3, exact=True)
    assert "trim_overwritten" in passes.changed


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "?", "c8"])
def test_selected_elements_are_packed_in_vectors(dtype):
    def selected(x, y):
        return x[y > 0], np.nonzero(y > 1), x[y > 9], x[y > -9]

    with jitcore.Environment(cpu_threads=3):
        check_each(selected, [(whole(n, dtype=dtype), noise(n)) for n in (200_003, 512, 1025, 3)], exact=True)


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
def test_indices_from_data_wrap_and_are_checked_in_every_lane(dtype):
    def looked_up(table, at):
        totals = np.zeros(len(table))
        np.add.at(totals, at, 1)
        return table[at], table[at].sum(), totals

    table, at = whole(100), np.arange(1003).astype(dtype) % 100
    jitted = check(looked_up, table, at, exact=True)
    for position in (0, 13, 1002):
        for value in (-1, -100, 100, -101):
            changed = at.copy()
            changed[position] = value
            if -100 <= value < 100:
                assert_same(jitted(table, changed), looked_up(table, changed), exact=True)
            else:
                with pytest.raises(IndexError, match=f"index {value} is out of bounds"):
                    jitted(table, changed)


def test_a_recurrence_through_memory_stays_in_registers(passes, quick_backend):
    def filtered(x, y):
        for i in range(2, len(x)):
            y[i] = x[i] + 0.5 * y[i - 1] - 0.25 * y[i - 2]
            x[i] = y[i - 1] - y[i]

    check_each(filtered, [(noise(n), noise(n, seed=1)) for n in (1000, 3, 2, 1)], quick_backend, exact=True)
    (loop,) = (item for item in passes.statements if isinstance(item, For))
    assert len({load for load in loads_in(all_expressions(loop.body)) if load.buffer.name == "y"}) <= 1


def test_small_terms_are_summed_in_32_bits_only_where_they_fit():
    x = np.full(70_001, 2**15 - 1, "i2")
    check(lambda x: (x.sum(), x[:65_000].sum(), (x > 0).sum(), x.astype("u1").sum()), x, exact=True)


def test_small_vectors_in_a_loop_stay_in_registers(passes, quick_backend):
    def forces(x):
        total = np.zeros_like(x)
        for i in range(len(x)):
            for j in range(len(x)):
                if i != j:
                    gap = x[j] - x[i]
                    total[i] += gap[::-1] * np.maximum(gap, gap @ gap)
        return total

    check(forces, whole(101, 3), backend=quick_backend, exact=True)
    loops = [
        item for item in passes.statements if isinstance(item, For | Stage) and not contains(item.body, For)
    ]
    assert not any(isinstance(item, Allocate) for item in all_statements(loops))


def test_a_product_with_a_constant_overflows_exactly_where_it_should():
    jitted = jitcore.jit(lambda k: (k * 3, -7 * k), backend="llvm", strict=True)
    largest = 2**63 // 7
    for k in (largest, -largest):
        assert jitted(k) == (k * 3, -7 * k)
        with pytest.raises(OverflowError):
            jitted(k + k // largest)


def test_a_check_in_a_branch_only_counts_where_the_branch_is_taken(passes, quick_backend):
    def looked_up(table, at):
        out = np.zeros(len(at))
        for i in range(len(at)):
            found = -1.0
            if at[i] < 50:
                found = table[at[i]]
            out[i] = found
        return out

    at = np.arange(1003) * 7 % 90 - 10
    jitted = check(looked_up, noise(50), at, backend=quick_backend, exact=True)
    assert not any(isinstance(item, If) for item in passes.statements)
    at[500] = -51
    with pytest.raises(IndexError, match="index -51"):
        jitted(noise(50), at)


def test_a_last_value_is_taken_before_its_element_is_overwritten(passes):
    def drained(x):
        last = 0.0
        for i in range(len(x)):
            last = x[i]
            x[i] = 0
        return last

    check(drained, noise(1000), exact=True)
    assert not passes.orders


def remembered_row(x, count):
    row, out = np.empty(len(x)), np.zeros((5, len(x)))
    for step in range(count):
        if step > 0:
            out[step] = row
        row[:] = x * step
    return out


def last_row(x, count):
    row = np.empty(len(x))
    for step in range(count):
        row[:] = x * step
    return row + 1


def row_from_a_branch(x, count):
    row = np.empty(len(x))
    if count > 0:
        row[:] = x * x.max()
    return row + 1


@pytest.mark.parametrize("function", [remembered_row, last_row, row_from_a_branch])
def test_an_empty_array_keeps_what_a_loop_or_a_branch_stores(function):
    check(function, noise(50), 5, exact=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda table, at: table[0][at][::-1] * 2,
        lambda table, at: np.ascontiguousarray(table[:, at]),
        lambda table, at: table[at].T.copy(),
        lambda table, at: np.cumsum(table[0][at][::-1]),
    ],
)
def test_no_index_is_used_ahead_of_its_check(function):
    at = np.arange(300)
    check(function, whole(300, 300), at, exact=True)
    at[-1] = 1 << 44
    assert_raises_alike(function, whole(300, 300), at)


def test_a_check_shares_its_pass_with_the_gather(passes):
    check(lambda parents: parents[parents], np.arange(300) // 2, exact=True)
    assert sum(isinstance(item, Stage) for item in passes.statements) == 1


def test_an_alternating_field_may_be_shorter_than_its_border(passes):
    def folded(u, steps):
        for _ in range(steps):
            u[40:] = u[:-40] * 0.5 + u[40:][::-1]

    check_each(folded, [(noise(rows, 50), 6) for rows in (200, 210, 220, 2, 39)], exact=True)
    assert "alternate_buffers" in passes.changed


def test_a_moving_probe_of_a_time_loop_keeps_its_order():
    def probed(u, mean, steps):
        v = u.copy()
        for step in range(steps):
            v[1:-1] = 0.3 * (u[:-2] + u[2:] + u[1:-1])
            u[1:-1] = 0.3 * (v[:-2] + v[2:] + v[1:-1])
            mean[:] = 0.5 * mean + u[800 - 20 * step]

    check(probed, noise(900, 400), np.zeros(400), 40, exact=True)


def test_a_pipeline_checks_the_rows_that_it_does_not_need(passes):
    def blurred(table, at):
        image = np.sqrt(abs(np.sin(table[at])))
        return image[1:-2] + image[2:-1] * image[3:]

    at = np.arange(700 * 800).reshape(700, 800) % 100
    check(blurred, noise(100), at)
    assert "fold_pipelines" in passes.changed
    at[0, 5] = 100
    assert_raises_alike(blurred, noise(100), at)


def squares_after_cleaning(x):
    total = x.sum(axis=0)
    x[:] = np.where(np.isfinite(x), x, 0)
    return total, ((x - 1) ** 2).sum(axis=0)


def squares_about_a_finite_centre(x):
    total = x.sum(axis=0)
    return ((x - np.where(np.isfinite(total), total / len(x), 0)) ** 2).sum(axis=0)


@pytest.mark.parametrize("function", [squares_after_cleaning, squares_about_a_finite_centre])
def test_squares_in_a_shared_pass_take_no_nan_from_the_sum(function, passes):
    x = noise(3000, 500)
    x[5, 5], x[5:7, 6] = np.nan, (np.inf, -np.inf)
    check_each(function, [(x,)])
    assert "share_passes" in passes.changed


def test_a_tally_may_subtract_or_add_several_terms(passes):
    def tally(x, counts, totals):
        for i in range(len(x)):
            weight = np.exp(x[i])
            slot = int(weight * 3 + x[i] * x[i])
            counts[slot] -= slot
            totals[slot] = totals[slot] + weight + weight * x[i]

    check(tally, noise(1000), np.zeros(40, int), np.zeros(40))
    assert passes.orders == {Order.ACCUMULATION}


def test_positions_compare_with_the_largest_integers():
    def masked(x, limit):
        at = np.arange(len(x))
        return np.where(at > limit, x, 0), np.where(at <= limit, x, 0).sum()

    check_each(masked, [(whole(100), limit) for limit in (-(2**63), 2**63 - 1, 5)], exact=True)


def test_a_shrinking_temporary_has_room_at_symbolic_sizes():
    def tails(a):
        total = 0.0
        for i in range(3):
            total = total * 0.5 + np.cumsum(a[(len(a) + i) // 2 :], axis=0)[::-1].max(axis=0).sum()
        return total

    check_each(tails, [(whole(*shape, dtype="f8"),) for shape in [(10, 30), (12, 40), (400, 500)]])


def quotients(x):
    return (x // np.arange(len(x), 0, -1)).sum()


def remainders(x):
    for i in range(len(x)):
        x[i] %= len(x) - i


def triangle_of_quotients(x):
    out = np.zeros_like(x)
    for i in range(len(x)):
        code = x[0]
        for j in range(i):
            code = code * 3 + x[j] // (i - j)
        out[i] = code
    return out


@pytest.mark.parametrize("function", [quotients, remainders, triangle_of_quotients])
def test_idle_lanes_do_not_divide_by_zero(function):
    check_each(function, [(np.arange(n) * 7 + 1000,) for n in (13, 101, 103)], exact=True)


def test_a_division_that_moves_ahead_of_its_check_does_not_trap():
    def code(n, steps):
        total = 1
        for _ in range(steps):
            total = total * 3 + 100 // (n - 7 % n)
        return total

    check_each(code, [(0, 0), (3, 2)])
    assert_raises_alike(code, 0, 2)


def test_the_last_panel_of_a_product_does_not_divide_by_zero():
    def product(a, b):
        count = b.shape[1]
        out = np.zeros((len(a), count), np.int64)
        for i in range(len(a)):
            for j in range(count):
                total = np.int64(0)
                for k in range(len(b)):
                    total += a[i, k] * (b[k, j] // (count - j))
                out[i, j] = total
        return out

    check_each(product, [(whole(40, 13, dtype="i8"), 99 * whole(13, n, dtype="i8")) for n in (21, 19, 35)])


def corners_after_a_sibling(a, x, steps):
    y = np.exp(x)
    for i in range(len(x)):
        x[i] = np.cumsum(a[: i + 1, : i + 1], axis=0)[::-1].sum() + y[i]
    return y


def prefixes_in_time(a, x, steps):
    for _ in range(steps):
        for i in range(len(x)):
            sums = np.cumsum(a[i, : i + 1])
            x[i] += (sums * sums[::-1]).sum() * 1e-3
        a[1:] += x[:-1, None] * 1e-3


def squares_that_grow_in_time(a, x, steps):
    for step in range(steps):
        for i in range(len(x)):
            sums = np.cumsum(np.outer(a[i, : step + 2], a[i, : step + 2]), axis=0)
            x[i] += (sums * sums[::-1]).sum() * 1e-3


@pytest.mark.parametrize("function", [corners_after_a_sibling, prefixes_in_time, squares_that_grow_in_time])
def test_a_parallel_loop_has_temporaries_whose_shape_changes(function, passes, quick_backend):
    check(function, noise(300, 300), noise(300, seed=1), 3, backend=quick_backend)
