import numpy as np
import pytest

from tests.ops.agreement import assert_raises_alike
from tests.ops.reduction_cases import DTYPES, agree, agree_at_any_size, sample, with_nan
from tests.support import noise


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(dtype, quick_backend):
    def scans(x):
        return (
            x.cumsum(),
            np.cumsum(x.T, -1),
            x.cumprod(0),
            np.maximum.accumulate(x, 1),
            np.fmin.accumulate(x),
        )

    agree(scans, sample(dtype, 3, 5), backend=quick_backend, exact=True)


def test_options(quick_backend):
    def scans(x, out):
        np.cumsum(x, 0, out=out)
        results = (
            (x.T.cumsum(), x.cumsum(1, "i1"), np.cumsum(x[0, 0]), x[:0].cumsum(0), x[:0].cumprod()),
            (np.cumulative_sum(x[0]), np.cumulative_prod(x, axis=1, include_initial=True)),
            np.cumulative_sum(x[:0], axis=0, include_initial=True),
        )
        np.add.accumulate(x, 1, out=x)
        return results

    agree(scans, sample("i4", 3, 5), np.zeros((3, 5), "f4"), backend=quick_backend, exact=True)


def test_nan(quick_backend):
    def scans(x):
        return np.nancumsum(x, 1), np.nancumprod(x), np.minimum.accumulate(x, 1), np.fmax.accumulate(x)

    agree(scans, with_nan(noise(4, 5)), backend=quick_backend)


def test_the_first_element_is_left_as_it_is(quick_backend):
    def scans(x, z, n):
        return np.signbit(x.cumsum()), np.hypot.accumulate(x - 3), z.cumprod().imag, np.gcd.accumulate(n)

    agree(
        scans,
        np.array([-0.0, -0.0, 1]),
        np.array([complex(np.inf, 1)]),
        np.array([-4, 6]),
        backend=quick_backend,
    )


def test_other_ufuncs(quick_backend):
    def scans(x, n):
        return (
            (np.subtract.accumulate(x), np.divide.accumulate(x, -1), np.subtract.accumulate(x[0])),
            (np.logaddexp.accumulate(x, 1), np.logical_or.accumulate(n > 0), np.bitwise_xor.accumulate(n)),
            (np.subtract.accumulate(x[:0]), np.remainder.accumulate(n, 1)),
        )

    agree(scans, noise(3, 40), sample("i2", 3, 5), backend=quick_backend)


def test_symbolic_sizes(quick_backend):
    def scans(x):
        return (
            x.cumsum(),
            x.cumsum(0),
            np.subtract.accumulate(x, 1),
            np.cumulative_sum(x[x > 0], include_initial=True),
        )

    agree_at_any_size(scans, lambda n: [noise(n, n + 1)], quick_backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cumsum(2),
        lambda x: x.cumsum(0, out=x[0]),
        lambda x: np.cumulative_sum(x),
        lambda x: np.add.accumulate(x, None),
        lambda x: np.add.accumulate(x[0, 0]),
        lambda x: np.power.accumulate(x.astype(int) - 5),
    ],
)
def test_errors(function):
    assert_raises_alike(function, noise(3, 4))
