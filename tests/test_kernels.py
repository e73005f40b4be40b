"""The programs that the compiler's design rests on, on every backend."""

import numpy as np
import pytest

import jitcore

from . import kernels
from .support import assert_same, check, noise

every_kernel = pytest.mark.parametrize("kernel", kernels.ARGUMENTS, ids=lambda kernel: kernel.__name__)


@every_kernel
@pytest.mark.parametrize(
    ("size", "dtype"),
    [
        (301, "f4"),
        (9, "f8"),
        *(pytest.param(*case, marks=pytest.mark.exhaustive) for case in [(1, "f4"), (64, "f4"), (700, "f8")]),
    ],
)
def test_matches_numpy(kernel, size, dtype, backend):
    check(kernel, *kernels.ARGUMENTS[kernel](size, dtype), backend=backend)


@every_kernel
def test_interpreter_matches_numpy(kernel):
    check(kernel, *kernels.ARGUMENTS[kernel](6, "f8"), backend="interpreter")


@every_kernel
def test_sizes_that_keep_changing_stop_compiling(kernel, quick_backend):
    jitted = jitcore.jit(kernel, backend=quick_backend, strict=True)
    for size in (20, 21, 22, 23, 4, 150, 67):
        ours, theirs = (kernels.ARGUMENTS[kernel](size, "f8") for _ in range(2))
        assert_same(jitted(*ours), kernel(*theirs))
        assert_same(ours, theirs)
    assert jitted.cache_info().compiles == 3


@pytest.mark.parametrize("kernel", [kernels.gelu, kernels.softmax, kernels.dense])
def test_is_one_kernel(kernel, backend):
    explanation = jitcore.jit(kernel, backend=backend).explain(*kernels.ARGUMENTS[kernel](400, "f4"))
    assert len(explanation.kernels) == 1
    assert not explanation.copies


def test_stencil_updates_in_place(backend):
    explanation = jitcore.jit(kernels.jacobi, backend=backend).explain(10, noise(600, 600), noise(600, 600))
    assert len(explanation.kernels) <= 2
    # A GPU's tiles take several steps at once, between two copies of each field.
    is_tiled = any(listing.title.startswith("stencil") for listing in explanation.listings)
    assert len(explanation.workspace) == 2 * is_tiled


def test_code_does_not_grow_with_trip_counts(backend):
    def lines(steps):
        def fixed(A, B):
            kernels.jacobi(steps, A, B)

        explanation = jitcore.jit(fixed, backend=backend, strict=True).explain(noise(40, 40), noise(40, 40))
        return sum(listing.source.count("\n") for listing in explanation.listings)

    assert lines(10**7) == lines(10**9)


@pytest.mark.parametrize("kernel", [kernels.cholesky, kernels.csr_product])
def test_graph_does_not_grow_with_sizes(kernel):
    small, large = (jitcore.jit(kernel).trace(*kernels.ARGUMENTS[kernel](n, "f8")) for n in (50, 500))
    assert str(small).count("\n") == str(large).count("\n")


def test_trip_count_is_not_compiled_in():
    jitted = jitcore.jit(kernels.jacobi, backend="llvm", strict=True)
    for steps in (3, 0, 1, 50):
        ours, theirs = ((noise(8, 9), noise(8, 9, seed=1)) for _ in range(2))
        jitted(steps, *ours)
        kernels.jacobi(steps, *theirs)
        assert_same(ours, theirs, exact=True)
    assert jitted.cache_info() == (3, 1, 1)


@pytest.mark.parametrize("rows", [5, 3000])
def test_column_out_of_range_is_an_index_error(rows, backend):
    starts, columns, values, x = kernels.sparse_arguments(rows, "f8")
    jitted = jitcore.jit(kernels.csr_product, backend=backend, strict=True)
    broken = columns.copy()
    broken[len(broken) // 2] = 1_000_000
    with pytest.raises(IndexError, match=rf"kernels.py:\d+: index 1000000 .* with size {rows}"):
        np.asarray(jitted(starts, broken, values, x))
    assert_same(jitted(starts, columns, values, x), kernels.csr_product(starts, columns, values, x))
