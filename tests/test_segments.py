"""`ufunc.reduceat` against NumPy."""

import numpy as np
import pytest

from tests.support import check, noise


@pytest.mark.parametrize("dtype", ["f8", "i1"])
def test_reduceat(dtype, quick_backend):
    def segments(x, starts):
        return [f.reduceat(x, starts, axis=k) for f in (np.add, np.maximum, np.subtract) for k in (0, -1)]

    x = (noise(7, 9) * 50).astype(dtype)
    jitted = check(segments, x, np.array([0, 3, 3, 6, 1], "i4"), backend=quick_backend)
    with pytest.raises(IndexError, match="index 7 out-of-bounds"):
        jitted(x, np.array([0, 7, 3, 6, 1], "i4"))
