"""NumPy's answers, computed once and kept on disk. Of a long array, both ends and a sample are kept."""

import dataclasses
import hashlib
import inspect
import os
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .workloads.models import recorded

SAMPLE, END = 200_000, 20_000
# By the bytes of a real number, and relative to the largest magnitude in the array.
TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-9}


class WrongAnswerError(Exception):
    pass


class Reference(NamedTuple):
    touched: int  # the bytes of every argument and result, once each
    arrays: list  # a shape and a sample for each


def leaves(value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def observed(case, result, arguments):
    """What a call shows: its results, and arguments that it may have written without returning them."""
    written = leaves(arguments) if case.workload.spoils else ()
    return [*leaves(result), *(item for item in written if hasattr(item, "shape"))]


def _sample(array):
    flat = array.reshape(-1)
    if flat.size <= SAMPLE:
        return flat.copy()
    chosen = np.random.default_rng(0).integers(0, flat.size, SAMPLE)
    return np.concatenate([flat[:END], flat[chosen], flat[-END:]])


def _path(case, cache):
    workload = case.workload
    # The whole folder, since a workload shares its helpers and its data with others.
    sources = (
        [workload.model] if workload.model else Path(inspect.getfile(workload.function)).parent.glob("*.py")
    )
    digest = hashlib.sha256(repr((case.name, case.dtype, case.extents, np.__version__)).encode())
    for source in sorted(sources):
        digest.update(source.read_bytes())
    return cache / "references" / f"{case.name}-{digest.hexdigest()[:16]}.pickle"


def reference(case, cache):
    path = _path(case, cache)
    if not path.exists():
        workload, arguments = case.workload, case.arguments()
        result = recorded(workload.model, "out") if workload.model else workload.function(*arguments)
        touched = sum(getattr(item, "nbytes", 0) for item in leaves([arguments, result]))
        arrays = map(np.asarray, observed(case, result, arguments))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(
            pickle.dumps(Reference(touched, [(item.shape, _sample(item)) for item in arrays]))
        )
        partial.replace(path)
    return pickle.loads(path.read_bytes())


def check(workload, arrays, expected):
    """Floats must have NumPy's precision; a peer's integers may have any width."""
    if len(arrays) != len(expected.arrays):
        raise WrongAnswerError(f"{len(arrays)} results, not {len(expected.arrays)}")
    for number, (array, (shape, wanted)) in enumerate(zip(arrays, expected.arrays, strict=True)):
        is_float = wanted.dtype.kind in "fc"
        if array.shape != shape or (is_float and array.dtype != wanted.dtype):
            raise WrongAnswerError(
                f"result {number} is {array.dtype}{array.shape}, not {wanted.dtype}{shape}"
            )
        allowed = workload.absolute
        if is_float:
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            allowed = max(allowed, TOLERANCES[wanted.real.itemsize] * workload.slack * largest)
        wrong = np.count_nonzero(~np.isclose(_sample(array), wanted, 0, allowed, equal_nan=True))
        if wrong > workload.outliers * wanted.size:
            raise WrongAnswerError(f"{wrong} of {wanted.size} elements of result {number} differ")
