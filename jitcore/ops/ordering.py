"""Runs NumPy's sorts straight into their results, and on several threads."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.ir.statement import Routine

# Sorting this many elements takes several times as long as starting a thread.
_PER_THREAD = 1 << 15


def _side_by_side(jobs: Sequence[Callable[[], object]]) -> None:
    """An executor would refuse the jobs once the main thread has ended."""
    failures: list[BaseException] = []

    def run(job: Callable[[], object]) -> None:
        try:
            job()
        except BaseException as error:
            failures.append(error)

    helpers = [threading.Thread(target=run, args=(job,), name="jitcore sort") for job in jobs[1:]]
    for helper in helpers:
        helper.start()
    run(jobs[0])
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


def _sort_vector(vector: NDArray[Any], threads: int) -> None:
    if threads < 2:
        return vector.sort()
    share = threads // 2
    middle = len(vector) * share // threads
    vector.partition(middle)
    _side_by_side(
        [lambda: _sort_vector(vector[:middle], share), lambda: _sort_vector(vector[middle:], threads - share)]
    )


@dataclass(frozen=True)
class Sort(Routine):
    """`np.sort` or `np.argsort`."""

    function: Callable[..., Any]
    axis: int
    options: dict[str, Any]

    def __repr__(self) -> str:
        """The same in every process, since it is part of the cache's key."""
        return f"Sort({self.function.__name__}, {self.axis}, {self.options})"

    @property
    def gives_positions(self) -> bool:
        return self.function is np.argsort

    @property
    def is_stable(self) -> bool:
        return bool(self.options.get("stable")) or self.options.get("kind") in ("stable", "mergesort")

    def __call__(self, *arguments: Any) -> list[Any]:
        return [self.function(*arguments, axis=self.axis, **self.options)]

    def fill(self, results: Sequence[Any], arguments: Sequence[Any], threads: int) -> None:
        (result,), (array,) = results, arguments
        threads = min(threads, array.size // _PER_THREAD)
        if threads < 2:
            return self._fill_part(result, array)
        across = max(range(array.ndim), key=lambda axis: array.shape[axis] * (axis != self.axis))
        if across != self.axis and array.shape[across] > 1:
            parts = zip(*(np.array_split(item, threads, across) for item in (result, array)), strict=True)
            _side_by_side([functools.partial(self._fill_part, *pair) for pair in parts])
        elif self.function is np.sort and not any(self.options.values()):
            result[...] = array
            _sort_vector(result.squeeze(), threads)
        else:
            self._fill_part(result, array)

    def _fill_part(self, result: NDArray[Any], array: NDArray[Any]) -> None:
        if self.function is np.sort:
            result[...] = array
            result.sort(self.axis, **self.options)
        else:
            (result[...],) = self(array)


def quick_median(a: NDArray[Any], axis: tuple[int, ...] | None) -> Any:
    """`np.median` with one partition instead of three; only a single one uses NumPy's SIMD code."""
    if not np.ndim(a) or not a.size or a.dtype.kind not in "iuf":
        return np.median(a, axis)
    axes = range(a.ndim) if axis is None else axis
    moved = np.moveaxis(a, axes, range(-len(axes), 0))
    rows = np.array(moved, order="C").reshape(*moved.shape[: a.ndim - len(axes)], -1)
    middle, is_odd = divmod(rows.shape[-1], 2)
    rows.partition(middle)
    centre = [rows[..., middle]] if is_odd else [rows[..., :middle].max(-1), rows[..., middle]]
    largest = rows[..., middle:].max(-1)
    return np.where(np.isnan(largest), np.nan, np.mean(centre, 0))
