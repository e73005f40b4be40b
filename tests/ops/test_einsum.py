import math

import numpy as np
import pytest

import jitcore
from jitcore.ir import graph
from tests.ops.agreement import assert_raises_alike
from tests.ops.reduction_cases import agree, agree_at_any_size, sample
from tests.support import noise

EXTENTS = {"i": 2, "j": 3, "k": 4, "l": 5, "B": 2}


@pytest.mark.parametrize(
    "formulas",
    [
        ["ii", "ii->i", "ji", "ijk->kj", "ij->", "iij->j", "jB", "->", "i,i", "i,j", ",ij"],
        [
            "ij,jk",
            "ij,kj->ki",
            "Bij,Bjk->Bik",
            "Bij,Bjk->kBi",
            "ijk,jil->kl",
            "ij,kl->il",
            "ij,ij->ji",
            "jj,jk->k",
        ],
        ["ij,ijk,j->ik", "i,ij,j", "ij,jk,kl,li", "i,j,k->kji", "ij,jk,kl,lB,Bi,i,j->k"],
    ],
)
def test_formulas(formulas, quick_backend):
    def operands(formula):
        terms = formula.partition("->")[0].split(",")
        return [sample("f8", *map(EXTENTS.get, term), seed=seed) for seed, term in enumerate(terms)]

    def evaluate(operands):
        return [np.einsum(formula, *arrays) for formula, arrays in zip(formulas, operands, strict=True)]

    agree(evaluate, [*map(operands, formulas)], backend=quick_backend, exact=True)


def test_ellipses_and_options(quick_backend):
    def evaluate(a, b, n, out):
        np.einsum("ijk->i", n, out=out)
        return (
            (
                np.einsum("...ij,...jk", a, b),
                np.einsum("i...->...", a),
                np.einsum("i...j, ...j -> j...i", a, a[0]),
            ),
            (np.einsum("ij,ij->j", a[0, :1], a[1]), np.einsum("ij,ij->i", a[0, :, :1], a[1], optimize=True)),
            (
                np.einsum(a, [0, 1, 2], b, [2, 30], [30, 0]),
                np.einsum(a, [..., 27, 1]),
                np.einsum(",i", 2.0, b[0]),
            ),
            (
                np.einsum("ijk->", n),
                np.einsum("ijk,ijk", n, n, dtype="i8"),
                np.einsum("ij,jk", a[0, :, :0], b[:0]),
            ),
        )

    arguments = sample("f4", 2, 3, 4), sample("f4", 4, 5), sample("i1", 2, 3, 4), np.zeros(2, "i4")
    agree(evaluate, *arguments, backend=quick_backend, exact=True)


def test_a_diagonal_is_a_writeable_view(quick_backend):
    def clear(a):
        np.einsum("ii->i", a)[:] = 0

    agree(clear, noise(3, 3), backend=quick_backend)


def test_multi_dot(quick_backend):
    def chains(a, b, v):
        chain = np.linalg.multi_dot
        return chain([a, b]), chain([a, b, a]), chain([v, b, a, b]), chain([b, a, v]), chain([v, b, a, v])

    agree(chains, noise(3, 4), noise(4, 3, dtype="f4"), noise(4), backend=quick_backend)


@pytest.mark.parametrize("count", [2, 7])
def test_a_chain_that_ends_in_a_vector_multiplies_no_matrices(count):
    traced = jitcore.jit(lambda a, v: np.linalg.multi_dot([a] * count + [v])).trace(noise(9, 9), noise(9))
    sums = [node for node in graph.all_nodes(traced.nodes) if isinstance(node, graph.Reduce)]
    assert [math.prod(node.inputs[0].shape) for node in sums] == [81] * count


def test_symbolic_sizes(quick_backend):
    def evaluate(a, b):
        return np.einsum("ij,jk,kl", a, b, a), np.einsum("ii", a[:, 1:]), np.einsum("ij,ji->i", a, b)

    agree_at_any_size(evaluate, lambda n: [noise(n, n + 1), noise(n + 1, n, seed=1)], quick_backend)


@pytest.mark.parametrize(
    "formula", ["ij", "ij,jk", "ii,jk", "i,ij", "ijk,ij", "ij,ij->k", "ij,ij->ii", "i.,ij", "...,...->"]
)
def test_errors(formula):
    assert_raises_alike(lambda x: np.einsum(formula, x, x), noise(3, 4))
