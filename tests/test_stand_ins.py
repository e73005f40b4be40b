"""Python that could tell a traced value from the one that it stands for, or get round the hooks."""

import collections
import dataclasses
import enum
import functools
import itertools
import operator
from typing import NamedTuple

import numpy as np
import pytest

import jitcore
from tests.support import agrees, assert_same, noise

pytestmark = pytest.mark.filterwarnings("ignore::jitcore.FallbackWarning")

DEFAULT = (1, 2)
SCALE = 2.0
X = np.array([1.0, -2.0, 3.0])


class Log:
    def __init__(self):
        self.items = []


class Ignoring:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        return True


class Backwards:
    def __len__(self):
        return 2

    def __getitem__(self, position):
        return (1, 2)[position]

    def __reversed__(self):
        return iter((7, 8))

    def __ne__(self, other):
        return 5


@dataclasses.dataclass
class Times:
    factor: int

    def __call__(self, x):
        return x * self.factor


@dataclasses.dataclass
class Clipped:
    value: float

    def __setattr__(self, name, value):
        object.__setattr__(self, name, min(value, 1.0))


def false_or_a_number(x):
    found = False
    if x[0] > 5:
        found = 3
    return found is False, found is not True


def missing_number(x, fill):
    return x * 2 if fill is np.nan else x


def default_tuple(x, axes=DEFAULT):
    return x * 2 if axes is DEFAULT else x


def named_on_the_way(x, n):
    return x * 2 if (_ := n > 0) is True else x


def matched_flag(x, n):
    match n > 0:
        case True:
            return x * 2
    return x


def matched_list(x):
    positive = [item for item in x if item > 5]
    match positive:
        case []:
            return 1
    return 2


def matched_mapping(x, options):
    match options:
        case {"scale": scale}:
            return x * scale
    return x


def summed_steps(x):
    def step():
        x[:] += 1
        return x

    return sum(step() for _ in range(3))


def growing_attribute(x):
    log = Log()
    for i in range(3):
        log.items += [x[i]]
    return log.items


def attribute_grows_in_a_branch(x):
    log = Log()
    items = log.items
    if x[0] > 5:
        log.items += [1]
    return len(items)


def ignored_error(x, where):
    total = 0.0
    with Ignoring():
        total = x[where[0]]
    return total


def ignored_refusal(x):
    total = 0.0
    with Ignoring():
        total = len(set(x))
    return total


def repeated_by_a_numpy_integer(counts):
    return [0] * counts.max(), counts[0] * (1, 2)


def repeated_after_a_loop(counts):
    return [item for item in counts if item > 1] * counts[0]


def array_added_to_a_stack(x):
    stack = [1.0, 2.0]
    while stack[-1] < x[2]:
        stack.append(stack.pop() + 1)
    stack += x[:2]
    return stack


def dtype_of_none(x):
    return np.array([i for i in range(len(x)) if x[i] > 5], dtype=None)


def polynomial_as_an_object(x):
    return np.poly1d(x) == np.poly1d(x)


def own_special_methods(x):
    return [*reversed(Backwards())], Backwards() != 1


def equal_callables(x, first, second):
    return first(x) if first == second else x


def own_setter(x):
    return Clipped(x[2]).value


def drained_by_a_method(x):
    items, total = iter([1, 2, 3]), 0
    for _ in range(len(x)):
        taken = []
        taken.extend(items)
        total += len(taken)
    return total


def drained_through_a_call(x):
    items, total = {"rest": itertools.chain([1, 2, 3])}, 0
    for _ in range(len(x)):
        for item in items.get("rest"):
            total += item
    return total


@functools.singledispatch
def doubled_if_an_array(x):
    return x


@doubled_if_an_array.register
def _(x: np.ndarray):
    return x * 2


def overloaded(x):
    return doubled_if_an_array(x)


def size_of_a_range(n):
    return np.size(range(n)), np.ndim(range(n))


def size_of_text(x):
    return np.isscalar(f"{x[0]}")


def blocks(x):
    return np.block([x + i for i in range(40)])


def scaled_by_type(x, factor):
    return (Vector(x) * factor).x, type(Vector(x)) is Vector, -Vector(x)


def strict_zip_left_early(x):
    for one, other in zip(x, x[x > 0], strict=True):
        if one != other:
            break
    return one


def identity_as_a_function(n):
    return operator.is_(n > 0, True), isinstance(enumerate([1]), enumerate)


def among_missing(number):
    return number in [np.nan, 1.0]


def among_itself(x):
    number = x[0] * np.nan
    return number in (number, 1.0)


def error_discarded(x):
    try:
        return x[7]
    finally:
        return 1  # noqa: B012, SIM107


def memoized(x):
    times = functools.cache(lambda factor: x * factor)
    return (times(2)[0] if x[0] > 5 else x[0]), times(2)


def counted_by_a_generator(x):
    count = 0

    def steps():
        nonlocal count
        count += 1
        yield

    for item in x:
        if item > 0:
            next(steps())
    return count


def changed_by(change):
    def changed_in_a_branch(x):
        items = {1, 2}
        if x[0] > 5:
            change(items)
        return len(items)

    return changed_in_a_branch


def exit_not_taken(x):
    if x[0] > 5:
        raise SystemExit(3)
    return x


CASES = [
    (strict_zip_left_early, X),
    (identity_as_a_function, 3),
    (among_missing, np.nan),
    (among_itself, X),
    (error_discarded, X),
    (memoized, X),
    (counted_by_a_generator, X),
    (changed_by(lambda items: operator.isub(items, {1})), X),
    (changed_by(lambda items: max([1], key=items.discard)), X),
    (changed_by(lambda items: operator.methodcaller("clear")(items)), X),
    (exit_not_taken, X),
    (overloaded, X),
    (size_of_a_range, 5),
    (size_of_text, X),
    (blocks, X),
    (scaled_by_type, X, 2.0),
    (false_or_a_number, X),
    (missing_number, X, np.nan),
    (default_tuple, X),
    (named_on_the_way, X, 1),
    (matched_flag, X, 1),
    (matched_list, X),
    (matched_mapping, X, collections.OrderedDict(scale=2)),
    (summed_steps, X),
    (growing_attribute, X),
    (attribute_grows_in_a_branch, X),
    (ignored_error, X, np.array([7])),
    (ignored_refusal, X),
    (repeated_by_a_numpy_integer, np.array([2, 3])),
    (repeated_after_a_loop, np.array([2, 3])),
    (array_added_to_a_stack, X),
    (dtype_of_none, X),
    (polynomial_as_an_object, X),
    (own_special_methods, X),
    (equal_callables, X, Times(2), Times(2)),
    (own_setter, X),
    (drained_by_a_method, X),
    (drained_through_a_call, X),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_result_is_pythons(case):
    agrees(case[0], case[1:], strict=False)


def test_a_bare_except_without_source_does_not_catch_a_refusal():
    exec("def distinct(x):\n try: return len(set(x))\n except: return 0", namespace := {})
    agrees(namespace["distinct"], (X,), strict=False)


def test_a_new_container_in_two_places_is_one():
    def twice(x):
        row, table = [x[0]], {"x": x}
        return [row] * 2, table, table

    rows, first, second = jitcore.jit(twice, strict=True)(X)
    assert rows[0] is rows[1] and first is second


def test_finally_runs_before_an_error_that_depends_on_data(capsys):
    def lookup(x, where):
        try:
            return x[where[0]]
        finally:
            print("done")

    with pytest.raises(IndexError):
        jitcore.jit(lookup)(X, np.array([7]))
    assert capsys.readouterr().out == "done\n"


@pytest.mark.parametrize("is_formatted", [False, True])
def test_an_error_keeps_its_fields_cause_and_notes(is_formatted):
    def fail(x):
        if x[0] > 0:
            error = OSError(2, f"{x[0]}" if is_formatted else "1.0", "data.npy")
            error.add_note("look here")
            raise error from KeyError("why")

    with pytest.raises(FileNotFoundError) as caught:
        jitcore.jit(fail)(X)
    error = caught.value
    assert (error.errno, error.strerror, error.filename) == (2, "1.0", "data.npy")
    assert error.__notes__[0] == "look here" and isinstance(error.__cause__, KeyError)


class Mode(enum.Enum):
    PLAIN = 1

    def apply(self, x):
        return x * SCALE


class Unit(enum.Enum):
    METRE = 1

    @property
    def scale(self):
        return SCALE


class Vector(NamedTuple):
    x: np.ndarray

    def __neg__(self):
        return Vector(-SCALE * self.x)

    def __mul__(self, other):
        return Vector(self.x * other) if isinstance(other, float) else self


class Body(NamedTuple):
    mass: np.ndarray

    @property
    def weight(self):
        return scaled(self.mass)


def scaled(x):
    return x * SCALE


@np.errstate(all="ignore")
def quiet_scale():
    return SCALE


scaled_objects = np.frompyfunc(scaled, 1, 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Mode.PLAIN.apply(x),
        lambda x: Unit.METRE.scale * x,
        lambda x: (-Vector(x)).x,
        lambda x: Body(x).weight,
        lambda x: x * quiet_scale(),
        lambda x: x * scaled_objects(1.0),
    ],
)
def test_code_that_is_reached_indirectly_sees_changed_globals(function, monkeypatch):
    jitted = jitcore.jit(function, strict={"Mode", "Vector", "Body"} >= {function.__code__.co_names[0]})
    assert_same(jitted(noise(3)), function(noise(3)))
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert_same(jitted(noise(3)), function(noise(3)))


def test_a_numba_function_that_draws_is_not_repeated():
    numba = pytest.importorskip("numba")
    seed = numba.njit(lambda: np.random.seed(0))
    draw = numba.njit(lambda: np.random.random())

    def best_plus_noise(x):
        offset = draw()
        return np.array([i for i in range(len(x)) if x[i] > 5]), offset

    seed()
    expected = best_plus_noise(X)
    seed()
    assert_same(jitcore.jit(best_plus_noise)(X), expected)
