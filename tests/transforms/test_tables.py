"""Every operator in the library's tables, against finite differences and against a Python loop."""

import copy
import re
import warnings

import numpy as np
import pytest
import scipy.special  # noqa: F401  (its functions are in the table by name)

import jitcore
from jitcore import ops
from jitcore.ops.library import definitions, display_name
from jitcore.ops.ufunc import Ufunc
from jitcore.transforms.autodiff.library_calls import RULES
from tests.ops import circle_cases_network, circle_cases_tensors
from tests.support import noise
from tests.transforms.checks import check_batched, check_derivatives, is_inexact, leaves, plainly, stacked

# They work on the bits of a float, or leave the order to NumPy.
NO_DERIVATIVE = {"nextafter-real", "spacing-real", "numpy.unique_values"}
# The size of a result depends on the data.
RAGGED = (
    "RANGE|UNIQUE|WHERE|numpy.(argwhere|compress|extract|(flat)?nonzero|(inter|set|union).*1d|unique.*|where)"
)


def sampled(cases, every):
    marks = [pytest.mark.exhaustive]
    return [
        pytest.param(*case, id=name, marks=marks if number % every else ())
        for number, (name, case) in enumerate(sorted(cases.items()))
    ]


def accepted(function, candidates):
    """The candidates for which NumPy gives finite numbers."""
    for arguments in candidates:
        try:
            with warnings.catch_warnings(action="error"):
                results = leaves(function(*copy.deepcopy(arguments)))
            if results and all(
                isinstance(x, np.ndarray | np.generic) and np.isfinite(x).all() for x in results
            ):
                yield arguments
        except Exception:
            continue


def calling(function, **options):
    return lambda *arguments: function(*arguments, **options)


def ufunc_cases():
    x, y = noise(2, 3), noise(3, seed=1)
    # Complex numbers on the axes too, where definitions patch the signs of zeros.
    z = np.array([[0.3 + 0.4j, -0.7 + 1.2j, 0.6 - 1.9j], [0.6, 0.4j, -0.2 - 0.1j]])
    reals = [[x, y], [abs(x) / 2, abs(y)], [abs(x) + 1, y]]
    for definition in definitions().values():
        if isinstance(definition, Ufunc):
            ufunc = definition.original
            off_the_cut = z + (ufunc is np.arccosh)
            for kind, candidates in (("real", reals), ("complex", [[off_the_cut, y + 0.5j]])):
                arguments = next(accepted(ufunc, [pair[: ufunc.nin] for pair in candidates]), None)
                if arguments and (kind == "real" or isinstance(definition._original, np.ufunc)):
                    yield f"{ufunc.__name__}-{kind}", (calling(ufunc), arguments)


def function_cases():
    """Each function on the first operands that it accepts. Those that need more are in `test_programs`."""
    a, b, v, w = noise(4, 4), noise(4, 4, seed=1), noise(4, seed=2), noise(4, seed=3)
    square = a @ a.T + np.eye(4) + 0.1 * b
    for function in {**definitions(), **RULES}:
        is_numpys = (getattr(function, "__module__", None) or "").startswith("numpy")
        if not is_numpys or isinstance(function, np.ufunc | type) or "empty" in function.__name__:
            continue
        # NumPy would take floats for the shift of a roll.
        for rest in [(), (2,), (0.3,), (np.array([2, 0, 2]),)][function is np.roll :]:

            def call(*arguments, function=function, rest=rest):
                return function(*arguments, *rest)

            if arguments := next(accepted(call, [[a], [square], [v], [a, b], [v, w]]), None):
                yield display_name(function), (call, arguments)
                break


def circle_cases():
    """The last float case of each operator, which tends to have the most options."""
    for case in circle_cases_network.CASES + circle_cases_tensors.CASES:
        slots = [n for n in case.fed if case.inputs[n].dtype == np.float32 and case.inputs[n].size]
        if slots and all(np.isfinite(case.inputs[n]).all() for n in slots):
            yield case.operator, (circle_call(case, slots), apart(case, slots))


def circle_call(case, slots):
    operator, options, lookup = (
        getattr(ops, case.operator.lower()),
        case.options,
        {n: k for k, n in enumerate(slots)},
    )
    fixed = [x.astype("f8") if x is not None and x.dtype == np.float32 else x for x in case.inputs]
    fixed = [
        x.tolist() if x is not None and n in case.constants and x.dtype.kind == "i" else x
        for n, x in enumerate(fixed)
    ]
    return lambda *given: operator(
        *[given[lookup[n]] if n in lookup else x for n, x in enumerate(fixed)], **options
    )


def apart(case, slots):
    """In float64, and moved off the ties and steps that the cases look for."""
    return [np.asarray(case.inputs[n] + 0.01 * abs(noise(*case.inputs[n].shape, seed=n))) for n in slots]


CASES = dict([*ufunc_cases(), *function_cases(), *circle_cases()])
SMOOTH = {name: case for name, case in CASES.items() if name not in NO_DERIVATIVE}
STACKABLE = {name: case for name, case in CASES.items() if not re.fullmatch(RAGGED, name)}


def check_if_inexact(function, arguments, **options):
    if not any(map(is_inexact, plainly(function, arguments))):
        pytest.skip("no result is a float")
    check_derivatives(function, arguments, **options)


@pytest.mark.parametrize(("function", "arguments"), sampled(SMOOTH, 25))
def test_derivatives(function, arguments):
    check_if_inexact(function, arguments)


@pytest.mark.parametrize(
    ("function", "arguments"), sampled({k: v for k, v in SMOOTH.items() if "real" in k or "linalg" in k}, 25)
)
def test_second_derivatives(function, arguments):
    check_if_inexact(function, arguments, second=True)


@pytest.mark.parametrize("name", sorted(NO_DERIVATIVE))
def test_the_others_are_refused(name):
    with pytest.raises(TypeError, match="has no derivative"):
        check_derivatives(*CASES[name])


@pytest.mark.parametrize(("function", "arguments"), sampled(STACKABLE, 25))
def test_vmap(function, arguments):
    check_batched(function, stacked(arguments))


@pytest.mark.parametrize(
    ("function", "arguments"), sampled({k: CASES[k] for k in CASES.keys() - STACKABLE}, 25)
)
def test_vmap_takes_sizes_from_data_only_inside(function, arguments):
    check_batched(lambda *given: [np.sum(item) for item in leaves(function(*given))], stacked(arguments))
    with pytest.raises(ValueError, match="size depends on the data"):
        jitcore.vmap(function)(*stacked(arguments))
