import numpy as np
import pytest

from tests.ops.tables import check_error, check_table, growing
from tests.support import noise


def test_sizes(quick_backend):
    def table(x):
        return [
            np.shape(x),
            np.shape([x, x]),
            np.ndim(x),
            np.ndim([x]),
            np.size(x),
            np.size(x, -2),
            x.itemsize,
            x.nbytes,
            x.strides,
            x.T[::-2].strides,
            x[0, 0].nbytes,
            x.device,
            x.to_device("cpu"),
            x[0].tolist(),
            x[0, :, None].tolist(),
        ]

    check_table(table, *growing(lambda n: [noise(n, 3, dtype="f4")]), backend=quick_backend)


def test_types(quick_backend):
    def table(x, s, number):
        return [
            np.result_type(x, number),
            np.result_type(x, s),
            np.result_type(number, "f2"),
            np.can_cast(x, "i1"),
            np.can_cast(s, float),
            np.iscomplexobj(x * 1j),
            np.isrealobj(number),
            np.iscomplexobj([number, 1j]),
            np.isscalar(x),
            np.isscalar(s),
            np.isscalar(number),
            np.isscalar(np.array(s)),
            np.iterable(s),
            np.isdtype(x.dtype, "integral"),
            np.finfo(s).eps,
            np.iinfo(x[0]).max,
            np.finfo(number).max,
            x.tolist(),
        ]

    check_table(table, [np.arange(3, dtype="i2"), np.float32(1), 2.0], backend=quick_backend)


@pytest.mark.parametrize(
    "function",
    [lambda x: np.size(x, 1), lambda x: x.to_device("gpu"), lambda x: np.can_cast(float(x[0]), "f4")],
)
def test_errors(function):
    check_error(function, noise(3))
