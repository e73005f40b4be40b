"""Python objects that a run-time branch or loop changes, or leaves unassigned."""

import collections

import numpy as np
import pytest

import jitcore
from tests.support import assert_same, check, noise


def unbound_method(x):
    items = []
    for _ in x:
        list.append(items, 1)
    return len(items)


def default_dict(x):
    table = collections.defaultdict(int)
    if x[0] > 0:
        table["key"]
    return len(table)


def starred(x):
    items = iter([1, 2, 3])
    if x[0] > 0:
        _ = [*items]
    return len(list(items))


def unpacked(x):
    items = iter([1, 2])
    if x[0] > 0:
        _, _ = items
    return len(list(items))


def searched(x):
    items = iter([1, 2, 3])
    if x[0] > 0:
        _ = 2 in items
    return len(list(items))


def comprehended(x):
    items = iter([1, 2, 3])
    if x[0] > 0:
        _ = {item: -item for item in items}
    return len(list(items))


def identical(x):
    a = b = [1]
    if x[0] > 0:
        b = [2]
    return a is b


@pytest.mark.filterwarnings("ignore::jitcore.FallbackWarning")
@pytest.mark.parametrize(
    "function", [unbound_method, default_dict, starred, unpacked, searched, comprehended, identical]
)
def test_only_the_path_taken_changes_an_object(function):
    jitted = jitcore.jit(function, backend="llvm")
    for x in np.ones(3), -np.ones(3):
        assert_same(jitted(x), function(x))


def set_in_branch(x):
    if x[0] > 0:
        mode = "positive"
    return mode


def set_in_for(x):
    for _ in x[x > 0]:
        mode = None
    return mode


def set_in_while(x):
    left = x[0]
    while left > 0:
        left, mode = left - 1, "ran"
    return mode


@pytest.mark.parametrize("function", [set_in_branch, set_in_for, set_in_while])
def test_a_constant_that_one_path_assigns_is_unbound_on_the_other(function):
    jitted = jitcore.jit(function, backend="llvm")
    with pytest.warns(jitcore.FallbackWarning, match="mode is only assigned on some paths"):
        assert jitted(np.ones(3)) == function(np.ones(3))
    with pytest.raises(UnboundLocalError):
        jitted(-np.ones(3))


def test_an_iterator_over_an_array_sees_later_writes():
    def function(x):
        doubled, sizes = (2 * value for value in x), map(abs, x)
        x += 1
        return sum(doubled), sum(sizes)

    check(function, noise(4))


def test_a_nonlocal_variable_leaves_a_loop():
    def function(x):
        count = 0

        def scan():
            nonlocal count
            for value in x:
                if value > 0:
                    count += 1

        scan()
        return count

    check(function, noise(50))


def test_ints_in_an_assigned_list_have_to_fit():
    def function(number):
        target = np.zeros(2, np.int8)
        target[:] = [number, 1]
        return target

    with pytest.raises(OverflowError, match="out of bounds for int8"):
        check(function, 100)(300)


def test_an_axis_has_to_be_an_integer():
    with pytest.raises(TypeError, match="cannot be interpreted as an integer") as caught:
        jitcore.jit(lambda x: x.sum(axis=0.5), backend="llvm")(noise(3))
    assert isinstance(caught.value, jitcore.JitcoreError)


def test_equal_ranges_and_sets_are_told_apart():
    def function(x, span, members):
        return x + span.start, x * max(members)

    jitted, x = jitcore.jit(function, backend="llvm", strict=True), np.arange(3)
    for span, member in (range(0), 1), (range(3, 3), 1), (range(3, 3), 1.0):
        assert_same(jitted(x, span, frozenset([member])), function(x, span, frozenset([member])))
