"""What a contender provides, and how one NumPy function serves several array libraries."""

import builtins
import functools
import sys
import types
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class UnsuitedError(Exception):
    """The workload has no sensible form for this contender."""


class Form(NamedTuple):
    """One way to run a case. Where a contender offers several, the fastest counts."""

    function: Callable
    arguments: tuple
    label: str = ""


class Contender:
    version: str
    # How many calls it takes to compile. Together they count as the first call.
    compiling_calls = 1

    def __init__(self, name, device, cache):
        self.name, self.device, self.cache = name, device, cache

    def forms(self, case):
        """Each has arguments of its own, which are already where the contender wants them."""
        raise NotImplementedError

    def wait(self, result):
        """Returns when the calls so far, of which the last gave `result`, are done."""

    def fetch(self, array):
        return np.asarray(array)

    def release(self):
        """Gives back what is pooled, once a case's arrays are gone."""


class NumPy(Contender):
    version, compiling_calls = np.__version__, 0

    def forms(self, case):
        yield Form(case.workload.function, case.arguments())


def placed(case, place):
    return tuple(place(item) if isinstance(item, np.ndarray) else item for item in case.arguments())


def split_arguments(case, place):
    """The arrays, placed, and the Python scalars that follow them, which tracers take as constants."""
    arguments = case.arguments()
    count = sum(isinstance(item, np.ndarray) for item in arguments)
    return tuple(map(place, arguments[:count])), arguments[count:]


def threaded(function, count):
    """`function` with its first `count` arguments taken from its last results, as in a loop."""
    state = []

    def call(*arguments):
        result = function(*state, *arguments[len(state) :])
        state[:] = result if count > 1 else [result]
        return result

    return call if count else function


def with_namespace(function, namespace):
    """`function` as it would be if its module, and its helpers' modules, had imported `namespace` as np."""
    return vars(_module_with(function.__module__, namespace))[function.__name__]


@functools.cache
def _module_with(name, namespace):
    # A real module, since torch.compile guards a function's globals through sys.modules.
    copy = types.ModuleType(f"{name.replace('.', '_')}_with_{namespace.__name__.replace('.', '_')}")
    sys.modules[copy.__name__], copy.np, copy.__builtins__ = copy, namespace, builtins
    for key, value in vars(sys.modules[name]).items():
        if isinstance(value, types.FunctionType):
            is_own = value.__module__ == name
            own = types.FunctionType(value.__code__, vars(copy), key, value.__defaults__)
            setattr(copy, key, own if is_own else with_namespace(value, namespace))
    return copy


def port_of(case, ports, namespace):
    """The function of the same name in the module `ports`, or else the workload's own on `namespace`."""
    function = case.workload.function
    if reason := ports.UNSUITED.get(function.__name__):
        raise UnsuitedError(reason)
    return getattr(ports, function.__name__, None) or with_namespace(function, namespace)
