"""The index algebra against Python's integers."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from jitcore.ir import index, scalar
from jitcore.ir.expr import Const, Var
from jitcore.ir.index import Axis

N = Var("n", lower=1, upper=5)
I = Axis.over(N, "i").var  # noqa: E741
J = Axis.over(I, "j").var
K = Var("k", lower=-3, upper=3)
POINTS = [
    {N: n, I: i, J: j, K: k}
    for n, i, j, k in itertools.product(range(1, 6), range(5), range(5), (-3, -1, 0, 2, 3))
    if j < i < n
]
SYMBOLIC = {
    min: index.minimum,
    max: index.maximum,
    operator.floordiv: index.floordiv,
    operator.mod: index.mod,
}

trees = st.recursive(
    st.sampled_from([N, I, J, K]) | st.integers(-6, 12),
    lambda trees: (
        st.tuples(st.sampled_from([operator.add, operator.sub, operator.mul, min, max]), trees, trees)
        | st.tuples(
            st.sampled_from([operator.floordiv, operator.mod]), trees, st.sampled_from([1, 2, 3, 4, 6, 8, N])
        )
    ),
    max_leaves=8,
)
seeded = settings(max_examples=400, derandomize=True, database=None, deadline=None)


def build(tree):
    if not isinstance(tree, tuple):
        return tree
    return SYMBOLIC.get(tree[0], tree[0])(*map(build, tree[1:]))


def evaluate(tree, point):
    if not isinstance(tree, tuple):
        return point.get(tree, tree)
    return tree[0](*(evaluate(item, point) for item in tree[1:]))


def value_at(expr, point):
    result = scalar.substitution(point)(expr)
    assert isinstance(result, Const)
    return result.value


@seeded
@given(trees)
def test_simplification_and_bounds_keep_the_value(tree):
    expr = build(tree)
    low, high = index.interval(expr)
    upper = index.bound_over(expr, {N})
    for point in POINTS[::3]:
        value = evaluate(tree, point)
        assert value_at(expr, point) == value
        assert low <= value <= high
        assert upper is None or value <= value_at(upper, point)
        assert value == 0 if index.known_multiple(expr) == 0 else value % index.known_multiple(expr) == 0


@seeded
@given(trees, trees)
def test_only_true_comparisons_are_proved(left, right):
    decided = index.less_equal(build(left), build(right))
    for point in POINTS[::3]:
        assert value_at(decided, point) == (evaluate(left, point) <= evaluate(right, point))


def test_nested_loop_bounds_are_proved():
    assert index.proves(J + 1 < N)
    assert not index.proves(J + 2 < N)
    assert index.minimum(J, N) is J


def test_a_product_with_a_quotient_is_bounded_from_both_sides():
    expr = N * ((N + I) // 2)
    lower, upper = (index.bound_over(expr, {N}, side) for side in (False, True))
    assert all(value_at(lower, at) <= value_at(expr, at) <= value_at(upper, at) for at in POINTS)


def test_reshaping_dense_memory_leaves_no_division():
    position = Axis.over(60 * N).var
    assert index.dot(index.unravel(position, (N, 3, 4, 5)), (60, 20, 5, 1)) is position
    assert index.unravel(I * N + J, (N, N)) == (I, J)
