import pathlib
import runpy

import numpy as np
import pytest

from jitcore.ops.library import definitions
from tests.support import check, noise

# The functions in the main namespace of the Python array API standard, 2024.12.
ARRAY_API = {
    "creation": """arange asarray empty empty_like eye from_dlpack full full_like linspace meshgrid ones
        ones_like tril triu zeros zeros_like""",
    "data types": "astype can_cast finfo iinfo isdtype result_type",
    "elementwise": """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert
        bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh divide
        equal exp expm1 floor floor_divide greater greater_equal hypot imag isfinite isinf isnan less
        less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum
        minimum multiply negative nextafter not_equal positive pow real reciprocal remainder round sign
        signbit sin sinh sqrt square subtract tan tanh trunc""",
    "indexing": "take take_along_axis",
    "linear algebra": "matmul matrix_transpose tensordot vecdot",
    "manipulation": """broadcast_arrays broadcast_to concat expand_dims flip moveaxis permute_dims repeat
        reshape roll squeeze stack tile unstack""",
    "searching": "argmax argmin count_nonzero nonzero searchsorted where",
    "sets": "unique_all unique_counts unique_inverse unique_values",
    "sorting": "argsort sort",
    "statistics": "cumulative_prod cumulative_sum max mean min prod std sum var",
    "utilities": "all any diff",
}


@pytest.mark.parametrize("section", ARRAY_API)
def test_every_array_api_function_is_defined(section):
    assert [name for name in ARRAY_API[section].split() if getattr(np, name) not in definitions()] == []


def test_code_written_against_the_array_api(quick_backend):
    def padded(x):
        xp = x.__array_namespace__()
        border = xp.zeros((1, x.shape[1]), dtype=x.dtype, device=x.device)
        return xp.astype(xp.concat([border, xp.flip(x, axis=0)]).mT, xp.float32)

    check(padded, noise(3, 4), backend=quick_backend, exact=True)


def test_the_coverage_page_is_current():
    generator = runpy.run_path(pathlib.Path(__file__).parents[2] / "docs" / "generate.py")
    assert generator["PAGE"].read_text() == generator["page"](), "run `python docs/generate.py`"
