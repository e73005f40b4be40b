"""Circle's tensor operators beyond one valid call each: computed sizes, and operands that make no sense."""

import numpy as np
import pytest
from circle_schema import circle

import jitcore
from jitcore import ops
from tests.ops.circle_cases_tensors import CUBE, LINE, MATRIX, fed
from tests.ops.circle_harness import Case, model_of, packed
from tests.support import assert_same, noise

HUGE, LOWEST, HIGHEST = 2**31 - 1, -(2**63), 2**63 - 1
ONE = LINE[0]

# Each has its operands as inputs of the model, so only the compiled code can refuse them.
REFUSED = [
    (Case("GATHER", [LINE, fed([0, 19])]), IndexError, "index 19 is out of bounds for an axis of 19"),
    (Case("GATHER", [LINE, fed([-1])]), IndexError, "index -1"),
    (Case("GATHER", [LINE[:0], fed([0])]), IndexError, "axis of 0"),
    (Case("GATHER_ND", [MATRIX, fed([[0, 7]])]), IndexError, "index 7"),
    (Case("SCATTER_ND", [fed([[HUGE]]), LINE[:1], fed([4])]), IndexError, f"index {HUGE}"),
    (Case("SPARSE_TO_DENSE", [fed([-3]), [4], ONE, ONE]), IndexError, "index -3"),
    (Case("REVERSE_SEQUENCE", [MATRIX[:1], fed([8])]), IndexError, "index 8"),
    (Case("SEGMENT_SUM", [LINE[:3], fed([0, 5, 1])]), ValueError, "sorted"),
    (Case("SEGMENT_SUM", [LINE[:2], fed([-1, 0])]), IndexError, "index -1"),
    (Case("SEGMENT_SUM", [LINE[:1], fed([HIGHEST], "i8")]), ValueError, "too big"),
    (Case("SLICE", [LINE, fed([15]), fed([5])]), ValueError, "does not fit"),
    (Case("SLICE", [LINE, fed([20]), fed([-1])]), ValueError, "does not fit"),
    (Case("SLICE", [LINE, fed([HIGHEST], "i8"), fed([2], "i8")]), ValueError, "does not fit"),
    (Case("STRIDED_SLICE", [LINE, [0], [5], fed([0])]), ValueError, "cannot be zero"),
    (Case("STRIDED_SLICE", [LINE, fed([19]), [0], [1]], {"shrink_axis_mask": 1}), IndexError, "index 19"),
    (Case("RESHAPE", [MATRIX, fed([6, -1])]), ValueError, "cannot reshape"),
    (Case("RESHAPE", [MATRIX, fed([-1, -1])]), ValueError, "reshape|unknown"),
    (Case("RESHAPE", [LINE[:0], fed([2**22, 2**21, 2**21])]), ValueError, "too big"),
    (Case("FILL", [fed([2**22, 2**21, 2**21]), ONE]), ValueError, "too big"),
    (Case("FILL", [fed([2, -2]), ONE]), ValueError, "is -2"),
    (Case("BROADCAST_TO", [LINE, fed([2, 20])]), ValueError, "could not broadcast"),
    (Case("TILE", [MATRIX, fed([HUGE, HUGE])]), ValueError, "too big"),
    (Case("PAD", [LINE, fed([[-1, 0]])]), ValueError, "is -1"),
    (Case("PAD", [LINE, fed([[HIGHEST, HIGHEST]], "i8")]), ValueError, "too big"),
    (Case("MIRROR_PAD", [LINE, fed([[0, 19]])]), ValueError, "cannot be mirrored"),
    (Case("SPLIT_V", [LINE, fed([10, 10]), 0], {"num_splits": 2}), ValueError, "add up to 20"),
    (Case("SPLIT_V", [LINE, fed([20, -1]), 0], {"num_splits": 2}), ValueError, "is -1"),
    (Case("SPACE_TO_BATCH_ND", [CUBE, [2], fed([[0, 1]])]), ValueError, "blocks of 2"),
    (Case("BATCH_TO_SPACE_ND", [CUBE, [3], fed([[7, 6]])]), ValueError, "is -1"),
    (Case("TOPK_V2", [LINE, fed(20)]), ValueError, "top 20 of 19"),
    (Case("ONE_HOT", [fed([1]), fed(-2), ONE, ONE]), ValueError, "is -2"),
    (Case("RANGE", [*fed([0, 5, 0])]), ValueError, "delta"),
    (Case("RANGE", [*fed([0, 5, -1])]), ValueError, "delta"),
    (Case("RANGE", [*fed([LOWEST, HIGHEST, -1], "i8")]), ValueError, "delta"),
    (Case("RANGE", [*fed([0, np.nan, 1], "f4")]), ValueError, "delta"),
    (Case("RANGE", [*fed([0, np.inf, 1], "f4")]), ValueError, "too big"),
    (Case("DIV", [fed([1, 2]), fed([1, 0])]), ZeroDivisionError, "by zero"),
    (Case("FLOOR_MOD", [fed([1, 2]), fed([0])]), ZeroDivisionError, "by zero"),
]


@pytest.mark.parametrize(("case", "error", "message"), REFUSED, ids=[row[0].operator for row in REFUSED])
def test_values_are_checked_at_run_time(case, error, message, quick_backend):
    model = jitcore.load(model_of(case), quick_backend)
    with pytest.raises(error, match=message):
        model(*case.arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.gather(x, [5]), "index 5"),
        (lambda x: ops.gather(x, x), "must be integers"),
        (lambda x: ops.gather(x, [[0], [1]], axis=1, batch_dims=1), "must be 5, not 2"),
        (lambda x: ops.gather_nd(x, [0, 0, 0]), "at most 2"),
        (lambda x: ops.concatenation(x, x.astype("f8")), "one type"),
        (lambda x: ops.concatenation(x, x.T), "must match"),
        (lambda x: ops.pack(x, x, values_count=3), "values_count is 3, not 2"),
        (lambda x: ops.unpack(x, num=6), "num is 6, not 5"),
        (lambda x: ops.split(1, x, num_splits=2), "7 cannot be split into 2"),
        (lambda x: ops.split(1, x, num_splits=0), "7 cannot be split into 0"),
        (lambda x: ops.pad(x, [[1, 1]]), r"shape \(2, 2\)"),
        (lambda x: ops.squeeze(x, squeeze_dims=(0,)), "not equal to one"),
        (lambda x: ops.select(x[0] > 0, x, x), "cannot select"),
        (lambda x: ops.add_n(x, x[0]), "one shape"),
        (lambda x: ops.matrix_set_diag(x, x[0]), "must be 5, not 7"),
        (lambda x: ops.dynamic_update_slice(x, x.T, [0, 0]), "7 does not fit in an axis of 5"),
        (lambda x: ops.depth_to_space(x[None, None], block_size=0), "blocks of 0"),
        (lambda x: ops.arg_max(x, 0, output_type="float32"), "int32 or int64"),
        (lambda x: ops.bitcast(x, out_data_type="int64"), "must be 2, not 7"),
    ],
)
def test_wrong_operands_are_refused(call, message):
    with pytest.raises(jitcore.JitcoreError, match=message):
        jitcore.jit(call, strict=True)(MATRIX)


def test_extreme_positions_are_clamped(quick_backend):
    def function(x, begin, end, step):
        return ops.strided_slice(x, begin, end, step), ops.dynamic_update_slice(x, -x[:2], begin)

    jitted = jitcore.jit(function, backend=quick_backend, strict=True)
    for begin, end, step in [
        (LOWEST, HIGHEST, 2),
        (HIGHEST, LOWEST, LOWEST),
        (3, HIGHEST, HIGHEST),
        (5, 2, 1),
    ]:
        updated, start = LINE.copy(), min(max(begin, 0), 17)
        updated[start : start + 2] = -LINE[:2]
        assert_same(jitted(LINE, *fed([[begin], [end], [step]], "i8")), (LINE[begin:end:step], updated))


def regrouped(x):
    """What converters write for `x.reshape(-1, 1, 1, 1, x.shape[2] * 2)`."""
    shape = ops.shape(x)
    rows = ops.reduce_prod(ops.gather(shape, [0, 1]), [0]) // 2
    columns = ops.strided_slice(shape, [-1], [0], [1], shrink_axis_mask=1) * 2
    one = ops.rank(x) - 2
    return ops.reshape(x, ops.pack(rows, one, one, one, columns)), ops.range(one, columns, one)


def test_sizes_computed_from_shapes_are_static(tmp_path):
    jitcore.save(jitcore.jit(regrouped, strict=True).trace(CUBE), tmp_path / "a.circle")
    model = jitcore.load(tmp_path / "a.circle")
    assert [value.shape for value in model.graph.outputs] == [(6, 1, 1, 1, 10), (9,)]
    assert_same(model(CUBE), (CUBE.reshape(6, 1, 1, 1, 10), np.arange(1, 10, dtype="i4")))


def test_a_size_that_a_loop_changes_is_not_taken_for_constant():
    def function(x, count):
        size, total = np.ones(1, np.int32), 0.0
        for _ in range(count):
            total += ops.slice(x, [0], size * 2).sum()
            size += 1
        return total

    x = np.arange(9.0)
    assert jitcore.jit(function, strict=True)(x, np.int64(3)) == x[:2].sum() + x[:4].sum() + x[:6].sum()


def test_sizes_from_data_flow_through_operators(quick_backend):
    def function(x):
        rows = ops.gather_nd(x, ops.where(x[:, 0] > 0))
        count = ops.slice(ops.shape(rows), [0], [1])
        ramp = ops.range(np.int32(0), count, np.int32(1))
        padded = ops.pad(ops.concatenation(rows, ops.tile(rows, [1, 2]), axis=1), [[1, 0], [0, 0]])
        return (
            ops.reshape(padded, [-1]),
            ops.scatter_nd(ops.expand_dims(ramp, 1), ops.cumsum(rows, 0, reverse=True), ops.shape(x)),
            ops.dynamic_update_slice(x, ops.fill(ops.shape(rows), np.float32(2)), [0, 0]),
            ops.unique(ramp // 2)[0],
            ops.segment_sum(rows, ramp // 2),
        )

    jitted = jitcore.jit(function, backend=quick_backend, strict=True)
    for x in (MATRIX, -MATRIX, -abs(MATRIX)):
        rows = x[x[:, 0] > 0]
        count = len(rows)
        expected = (
            np.pad(np.tile(rows, 3), [(1, 0), (0, 0)]).ravel(),
            np.pad(rows[::-1].cumsum(0)[::-1], [(0, 5 - count), (0, 0)]),
            np.concatenate([np.full_like(rows, 2), x[count:]]),
            np.arange((count + 1) // 2, dtype="i4"),
            np.pad(rows, [(0, count % 2), (0, 0)]).reshape(-1, 2, 7).sum(1),
        )
        assert_same(jitted(x), expected)


@pytest.mark.parametrize("case", [Case("WHERE", [CUBE > 0]), Case("FILL", [fed([2, 3]), ONE])])
def test_placeholder_shapes_need_no_signature(case):
    stored = circle.Model.ModelT.InitFromPackedBuf(model_of(case), 0)
    stored.subgraphs[0].tensors[-1].shapeSignature = None
    assert_same(jitcore.load(packed(stored))(*case.arguments), jitcore.load(model_of(case))(*case.arguments))


def test_operators_run_alone_as_sizes_change():
    for size in (2, 3, 4, 5):
        x = noise(size, 2 * size)
        assert_same(
            ops.padv2(x, [[size, 0], [0, 1]], 0.5), np.pad(x, [(size, 0), (0, 1)], constant_values=0.5)
        )
        assert_same(ops.split(1, x, num_splits=2), tuple(np.split(x, 2, 1)))
        assert_same(ops.topk_v2(x, size)[0], np.sort(x)[:, ::-1][:, :size])
        assert_same(ops.shape(x), fed(x.shape))
        blocks = ops.space_to_batch_nd(x[..., None], [2], [[0, 0]])
        assert_same(ops.batch_to_space_nd(blocks, [2], [[0, 0]]), x[..., None])
