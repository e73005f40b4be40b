"""Cases for the operators that compute element by element, reduce, or move elements about."""

import numpy as np

from jitcore.ops import Activation, MirrorPadMode, TensorType
from tests.ops.circle_harness import Case, floats, whole_numbers

LINE, MATRIX, CUBE, IMAGE = floats(19), floats(5, 7), floats(3, 4, 5), floats(2, 4, 6, 8)
COUNTS = whole_numbers(3, 4, 5)
DIVISORS = np.array([3, -2, 1, -1, 7], "i4")
TRUTHS = CUBE > 0


def fed(numbers, dtype="i4"):
    """Unlike a list, an array is an input of the model."""
    return np.array(numbers, dtype)


def fused(activation):
    return {"fused_activation_function": activation}


def unary():
    for name in ("ABS", "NEG", "SQUARE", "EXP", "SIN", "COS", "TANH", "FLOOR", "CEIL", "SIGN", "ZEROS_LIKE"):
        yield Case(name, [CUBE * 3])
        yield Case(name, [COUNTS[0] if name in ("ABS", "NEG", "SIGN", "ZEROS_LIKE") else LINE])
    for name in ("LOG", "SQRT", "RSQRT"):
        yield from (Case(name, [abs(x)]) for x in (CUBE, LINE[0]))
    yield from (Case("ROUND", [x]) for x in (CUBE * 3, np.arange(-4, 4, 0.5, "f4")))
    yield Case("SIGN", [fed([np.nan, -0.0, -np.inf], "f4")])
    yield from (Case("LOGICAL_NOT", [x]) for x in (TRUTHS, LINE > 0))
    for x, name in ((CUBE * 9, "INT32"), (COUNTS[0], "BOOL"), (COUNTS * 50, "UINT8"), (LINE > 0, "FLOAT32")):
        types = {"in_data_type": TensorType(x.dtype), "out_data_type": TensorType[name]}
        yield Case("CAST", [x], types)
    beyond = fed([np.nan, np.inf, -np.inf, 2**31, -3e9, 300.7, 255.5, -1.5], "f4")
    for name in ("INT32", "INT64", "UINT8"):
        yield Case("CAST", [beyond], {"out_data_type": TensorType[name]})
    for x, name in ((LINE, "INT32"), (COUNTS * 999, "UINT8"), (COUNTS[:, :, :2].astype("i2"), "UINT32")):
        yield Case("BITCAST", [x], {"out_data_type": TensorType[name]})


def binary():
    for name in ("ADD", "SUB", "MUL", "DIV"):
        scale = {"pot_scale_int16": False} if name in ("ADD", "SUB") else {}
        yield Case(name, [CUBE, floats(4, 1, seed=1)], fused(Activation.RELU_N1_TO_1) | scale)
        yield Case(name, [COUNTS, DIVISORS], fused(Activation.RELU6))
    yield Case("DIV", [COUNTS, DIVISORS], constants=[1])
    comparisons = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    for name in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", *comparisons):
        yield Case(name, [MATRIX * 3, MATRIX[1] * 3])
        yield Case(name, [COUNTS, DIVISORS])
    yield Case("POW", [abs(CUBE), floats(4, 1)])
    yield Case("POW", [COUNTS[0], abs(DIVISORS)])
    yield from (Case("ATAN2", [x, x[::-1]]) for x in (CUBE, LINE.astype("f8")))
    for name in ("LOGICAL_AND", "LOGICAL_OR"):
        yield from (Case(name, pair) for pair in ([TRUTHS, TRUTHS[0, 0]], [LINE > 0, LINE < 1]))
    for name in ("BITWISE_XOR", "RIGHT_SHIFT"):
        yield Case(name, [COUNTS * 1001, fed([0, 3, -2, 31, 40])])
        yield Case(name, [fed([255, 128, 77], "u1"), fed([9, 7, 2], "u1")])
    yield Case("ADD_N", [CUBE, CUBE * 2, CUBE**2])
    yield Case("ADD_N", [DIVISORS, DIVISORS[::-1]])
    yield Case("SELECT", [TRUTHS, CUBE, -CUBE])
    yield Case("SELECT", [fed([1, 0, 1], bool), COUNTS[:, :3, :3], -COUNTS[:, :3, :3]])
    yield Case("SELECT", [np.False_, LINE, -LINE])
    yield Case("SELECT_V2", [TRUTHS[0, 0], CUBE, floats(4, 1)])
    yield Case("SELECT_V2", [TRUTHS[0], COUNTS[0], 7])


def reductions():
    for name in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
        yield Case(name, [IMAGE, [1, -2, 2]], {"keep_dims": True})
        yield Case(name, [COUNTS, -1])
    yield from (Case("SUM", pair) for pair in ([MATRIX, []], [LINE[0], 0]))
    yield Case("REDUCE_MAX", [COUNTS[:, :0], [1]])
    for name, truths in (("REDUCE_ANY", CUBE > 1.5), ("REDUCE_ALL", CUBE > -1.5)):
        yield Case(name, [truths, [1]], {"keep_dims": True})
        yield Case(name, [truths[0], [0, 1]])
    for name in ("ARG_MAX", "ARG_MIN"):
        yield Case(name, [COUNTS // 5, [1]], {"output_type": TensorType.INT32})
        yield Case(name, [MATRIX, -1], {"output_type": TensorType.INT64})
    yield Case("CUMSUM", [CUBE, 1], {"exclusive": True, "reverse": True})
    yield Case("CUMSUM", [COUNTS, -1], {"exclusive": True})
    yield Case("CUMSUM", [LINE, 0], {"reverse": True})


def making():
    yield Case("SHAPE", [IMAGE], {"out_type": TensorType.INT64})
    yield Case("SHAPE", [LINE[0]], {"out_type": TensorType.INT32})
    yield from (Case("RANK", [x]) for x in (IMAGE, LINE[0]))
    yield Case("FILL", [[2, 3], LINE[0]])
    yield Case("FILL", [fed([3, 1, 4], "i8"), 7])
    yield Case("RANGE", [2, 17, 4])
    yield from (Case("RANGE", [*fed(bounds)]) for bounds in ([9, -4, -3], [5, 5, 1]))
    yield Case("RANGE", [*fed([0.5, 3, 0.3], "f4")])
    yield Case("RANGE", [*fed([1, -1, -0.25], "f4")], constants=[0, 1, 2])


def reshaping():
    yield Case("RESHAPE", [CUBE, [-1, 6]], {"new_shape": (-1, 6)})
    yield Case("RESHAPE", [COUNTS], {"new_shape": (2, 3, 10)})
    yield Case("RESHAPE", [LINE[:1]], {"new_shape": (0,)})
    yield Case("RESHAPE", [IMAGE, fed([4, -1, 3])])
    yield from (Case("EXPAND_DIMS", pair) for pair in ([MATRIX, -1], [CUBE, [1]]))
    yield Case("SQUEEZE", [floats(1, 3, 1, 1)], {"squeeze_dims": (0, -1)})
    yield Case("SQUEEZE", [floats(2, 1, 3, 1)])
    yield from (Case("TRANSPOSE", pair) for pair in ([IMAGE, [0, 3, 1, 2]], [COUNTS, [-1, 0, 1]]))
    yield Case("BROADCAST_TO", [MATRIX[:, :1], [2, 5, 3]])
    yield Case("BROADCAST_TO", [DIVISORS, fed([3, 5])])
    yield from (Case("TILE", pair) for pair in ([CUBE, [2, 1, 3]], [MATRIX, fed([3, 2], "i8")]))
    yield from (Case("REVERSE_V2", pair) for pair in ([IMAGE, [1, 2]], [COUNTS, [-1]]))


def joining():
    yield Case("CONCATENATION", [CUBE, floats(3, 2, 5)], {"axis": -2})
    yield Case("CONCATENATION", [COUNTS[0, :, :n] for n in (1, 5, 0, 2, 3, 4)], {"axis": 1}, constants=[3])
    yield Case(
        "CONCATENATION",
        [LINE, -LINE],
        fused(Activation.RELU),
        oracle=lambda *pieces: np.concatenate(pieces).clip(0),
    )
    yield Case("PACK", [MATRIX, -MATRIX, MATRIX**2], {"values_count": 3, "axis": -1})
    yield Case("PACK", [*DIVISORS], {"values_count": 5})
    yield Case("UNPACK", [CUBE], {"num": 4, "axis": -2})
    yield Case("UNPACK", [DIVISORS], {"num": 5})
    yield Case("SPLIT", [2, IMAGE], {"num_splits": 3})
    yield Case("SPLIT", [-1, COUNTS[0]], {"num_splits": 5})
    yield Case("SPLIT_V", [IMAGE, [1, -1, 3], 3], {"num_splits": 3})
    yield Case("SPLIT_V", [MATRIX, fed([-1, 2]), 0], {"num_splits": 2})


def padding():
    yield Case("PAD", [IMAGE, [[0, 0], [1, 2], [0, 1], [3, 0]]])
    yield Case("PAD", [COUNTS[0], fed([[2, 1], [0, 3]], "i8")])
    yield Case("PADV2", [CUBE, [[1, 0], [1, 2], [0, 1]], fed([-np.inf], "f4")], constants=[2])
    yield Case("PADV2", [MATRIX, fed([[2, 1], [0, 3]]), LINE[0]])
    yield Case("MIRROR_PAD", [CUBE, [[3, 0], [1, 2], [2, 5]]], {"mode": MirrorPadMode.SYMMETRIC})
    yield Case("MIRROR_PAD", [MATRIX, fed([[4, 1], [2, 6]])], {"mode": MirrorPadMode.REFLECT})
    yield Case("SPACE_TO_DEPTH", [IMAGE], {"block_size": 2})
    yield Case("SPACE_TO_DEPTH", [whole_numbers(1, 3, 9, 2)], {"block_size": 3})
    yield Case("DEPTH_TO_SPACE", [IMAGE], {"block_size": 2})
    yield Case("DEPTH_TO_SPACE", [whole_numbers(1, 2, 3, 9)], {"block_size": 3})
    yield Case("SPACE_TO_BATCH_ND", [IMAGE, [3, 2], [[2, 0], [1, 1]]])
    yield Case("SPACE_TO_BATCH_ND", [CUBE, [2], fed([[1, 3]])])
    yield Case("BATCH_TO_SPACE_ND", [floats(12, 2, 3, 2), [3, 2], [[2, 0], [1, 1]]])
    yield Case("BATCH_TO_SPACE_ND", [floats(6, 4, 2), [2], fed([[1, 2]])])


def slices():
    yield Case("SLICE", [CUBE, [1, 0, 2], [-1, 3, 2]])
    yield Case("SLICE", [MATRIX, fed([2, 1], "i8"), fed([2, -1], "i8")])
    masks = {"begin_mask": 4, "end_mask": 2, "shrink_axis_mask": 1}
    yield Case("STRIDED_SLICE", [CUBE, [-2, 3, 2], [0, 0, 9], [1, -2, 2]], masks)
    masks = {"new_axis_mask": 1, "ellipsis_mask": 2}
    yield Case("STRIDED_SLICE", [IMAGE, [0, 0, 1], [0, 0, -1], [1, 1, 1]], masks)
    yield Case("STRIDED_SLICE", [MATRIX, [1, -4], [2, 3], [1, 2]], {"offset": True})
    yield Case("STRIDED_SLICE", [MATRIX, fed([-1, 1]), fed([-9, 99]), fed([-2, 3])])
    yield Case("DYNAMIC_UPDATE_SLICE", [CUBE, floats(2, 2, 3, seed=1), fed([-1, 1, 4])])
    yield Case("DYNAMIC_UPDATE_SLICE", [COUNTS[0], COUNTS[1, :1], [2, 0]])


def gathering():
    yield Case("GATHER", [CUBE, fed([[3, 0], [1, 1]])], {"axis": -2})
    yield Case(
        "GATHER", [IMAGE, whole_numbers(2, 3, low=0, high=6, dtype="i8")], {"axis": 2, "batch_dims": 1}
    )
    yield Case("GATHER", [COUNTS, whole_numbers(3, 4, 2, low=0, high=5)], {"axis": 2, "batch_dims": -1})
    yield Case("GATHER", [LINE, 4])
    yield Case("GATHER_ND", [CUBE, fed([[[2, 3]], [[0, 1]]])])
    yield Case("GATHER_ND", [MATRIX, [4, 6]])
    yield Case("REVERSE_SEQUENCE", [CUBE, fed([3, 0, 1, 2, 3])], {"seq_dim": 0, "batch_dim": 2})
    yield Case("REVERSE_SEQUENCE", [MATRIX, fed([7, 2, 1, 5, 4], "i8")], {"seq_dim": 1, "batch_dim": 0})
    yield Case("TOPK_V2", [COUNTS // 4, 3])
    yield Case("TOPK_V2", [LINE, fed(6)])
    yield Case("TOPK_V2", [fed([[0, 255, 7, 0]], "u1"), 4])


def scattering():
    yield Case("SCATTER_ND", [fed([[3], [0], [3]]), CUBE, [6, 4, 5]])
    yield Case("SCATTER_ND", [fed([[[1, 2], [0, 0]], [[1, 2], [2, 3]]]), COUNTS[0, :2, :2], fed([3, 4])])
    yield Case("SEGMENT_SUM", [MATRIX, fed([0, 0, 1, 2, 2])])
    yield Case("SEGMENT_SUM", [COUNTS, [0, 1, 1]])
    places = fed([[0, 1], [2, 0], [2, 3]])
    yield Case("SPARSE_TO_DENSE", [places, [3, 4], LINE[:3], LINE[3]], {"validate_indices": True})
    yield Case("SPARSE_TO_DENSE", [fed([4, 1, 4], "i8"), fed([6], "i8"), 5, -1])
    yield Case("SPARSE_TO_DENSE", [fed(2), [4], LINE[0], LINE[1]])
    yield Case("ONE_HOT", [COUNTS[0] // 2, 3, LINE[0], LINE[1]], {"axis": 1})
    yield Case("ONE_HOT", [DIVISORS.astype("i8"), fed(4), 1, 0], {"axis": -1})
    yield from (Case("MATRIX_DIAG", [x]) for x in (CUBE, DIVISORS))
    yield Case("MATRIX_SET_DIAG", [CUBE, floats(3, 4, seed=1)])
    yield Case("MATRIX_SET_DIAG", [COUNTS[0].T, DIVISORS[:4]])
    yield from (Case("WHERE", [x]) for x in (TRUTHS, LINE > 9, COUNTS[0] // 4))
    yield Case("UNIQUE", [COUNTS.ravel()], {"idx_out_type": TensorType.INT64})
    yield Case("UNIQUE", [LINE.round()], {"idx_out_type": TensorType.INT32})


FAMILIES = (unary, binary, reductions, making, reshaping, joining, padding, slices, gathering, scattering)
CASES = [case for family in FAMILIES for case in family()]
