"""Tables of NumPy expressions, compiled together because each compilation takes a while."""

import numpy as np
import pytest

import jitcore
from tests.support import assert_same


def _arrays(item):
    if isinstance(item, tuple | list):
        return [array for member in item for array in _arrays(member)]
    return [item] if isinstance(item, np.ndarray) else []


def _order(array):
    """The axes that have several elements, outermost first; None if memory does not order them."""
    strides = {axis: abs(array.strides[axis]) for axis in range(array.ndim) if array.shape[axis] > 1}
    return sorted(strides, key=strides.get, reverse=True) if array.size and all(strides.values()) else None


def check_table(function, *calls, backend, exact=True):
    """`function` returns a list of results. On each of `calls`, they have NumPy's values and memory."""
    jitted = jitcore.jit(function, backend=backend, strict=True)
    for arguments in calls:
        with np.errstate(all="ignore"):
            expected = function(*arguments)
        for number, (got, want) in enumerate(zip(jitted(*arguments), expected, strict=True)):
            try:
                assert_same(got, want, exact)
                for ours, numpys in zip(_arrays(got), _arrays(want), strict=True):
                    assert _order(numpys) in (None, _order(ours))
                    for argument in _arrays(arguments):
                        assert np.shares_memory(ours, argument) == np.shares_memory(numpys, argument)
            except AssertionError as error:
                error.add_note(f"in entry {number} for shapes {[np.shape(item) for item in arguments]}")
                raise
    return jitted


def check_error(function, *arguments):
    """The compiled function raises the built-in error that NumPy raises."""
    with pytest.raises((ValueError, TypeError, IndexError, ArithmeticError)) as eager:
        function(*arguments)
    builtin = next(kind for kind in type(eager.value).__mro__ if kind.__module__ == "builtins")
    with pytest.raises(builtin):
        jitcore.jit(function, backend="llvm", strict=True)(*arguments)


def growing(make):
    """Arguments of enough different sizes that the last ones run with symbolic sizes."""
    return [make(size) for size in (4, 6, 9, 2, 21)]
