"""Comparisons with NumPy for errors and for sizes that change."""

import copy

import numpy as np
import pytest

import jitcore
from tests.support import assert_same


def assert_raises_alike(function, *arguments):
    """The compiled function raises the type of error that the plain one does, as one of jitcore's."""
    with pytest.raises(Exception) as expected, np.errstate(all="ignore"):
        function(*copy.deepcopy(arguments))
    with pytest.raises(expected.type) as raised:
        jitcore.jit(function, backend="llvm", strict=True)(*arguments)
    assert isinstance(raised.value, jitcore.JitcoreError)


def check_each(function, calls, backend="llvm", exact=False):
    """One compiled function on several lists of arguments, so that the sizes that differ become symbolic."""
    jitted = jitcore.jit(function, backend=backend, strict=True)
    for arguments in calls:
        expected_arguments = copy.deepcopy(arguments)
        with np.errstate(all="ignore"):
            expected = function(*expected_arguments)
        assert_same(jitted(*arguments), expected, exact)
        assert_same(arguments, expected_arguments, exact)
