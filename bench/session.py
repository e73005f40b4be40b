"""What runs inside a contender's process: one case at a time is prepared, checked and timed."""

import copy
import gc
import itertools
import math
import re
import time
from pathlib import Path

from . import contenders, references

CALIBRATION_SECONDS = 0.004
# A call this long is not changed by cold caches, so an eager first call stands for the later ones.
LONG_SECONDS = 0.1


def describe(error):
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0][:200]}"


class Session:
    def __init__(self, name, device, cache):
        self._contender, self._cache, self._forms = contenders.start(name, device, cache), cache, []

    def version(self):
        return self._contender.version

    def reference(self, case):
        return references.reference(case, self._cache).touched

    def prepare(self, case, is_checked=True):
        """Compiles every form and keeps those that are right. Only when none is, is that an error."""
        self.release()
        self._case, errors, first_calls = case, [], []
        for form in self._contender.forms(case):
            try:
                first_calls.append(self._first_call(form, is_checked))
                self._forms.append(form)
            except Exception as error:
                errors.append(error)
        if not self._forms:
            raise errors[0]
        self._first = first_calls[0]
        return {"first_call": self._first} | ({"note": describe(errors[0])} if errors else {})

    def release(self):
        if self._forms:
            self._forms = []
            self._contender.release()
            # What is left lives on, and need not be searched again after every case.
            gc.collect()
            gc.freeze()

    def calibrate(self):
        """Keeps the fastest form, and gives its label and a first estimate of its seconds per call."""
        if not self._contender.compiling_calls and self._first > LONG_SECONDS:
            return self._forms[0].label, self._first
        estimates = [self._estimate(form) for form in self._forms]
        self._forms = [self._forms[estimates.index(min(estimates))]]
        return self._forms[0].label, min(estimates)

    def batch(self, count):
        """Seconds per call. Short calls first get the time to wake their threads and fill the caches."""
        if count > 1:
            self._time(self._forms[0], math.ceil(count / 4))
        return self._time(self._forms[0], count)

    def footprint(self, case, small):
        """The best seconds of a few calls, and the most memory in use beyond the arguments' (Linux)."""
        self.prepare(small, is_checked=False)
        self._case, form = case, next(self._contender.forms(case))
        before = _status("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        seconds = min(self._time(form, 1) for _ in range(3 if self._contender.compiling_calls else 1))
        return {"seconds": seconds, "peak": max(_status("VmHWM") - before, 0)}

    def _first_call(self, form, is_checked):
        case, arguments = self._case, self._arguments(form)
        start = time.perf_counter()
        for _ in range(max(self._contender.compiling_calls, 1)):
            result = form.function(*arguments)
        self._contender.wait(result)
        seconds = time.perf_counter() - start
        if is_checked:
            arrays = [self._contender.fetch(item) for item in references.observed(case, result, arguments)]
            references.check(case.workload, arrays, references.reference(case, self._cache))
        return seconds

    def _arguments(self, form):
        return copy.deepcopy(form.arguments) if self._case.workload.spoils else form.arguments

    def _estimate(self, form):
        seconds = self._time(form, 1)
        if seconds > LONG_SECONDS:
            return seconds
        if seconds < CALIBRATION_SECONDS:
            seconds = self._time(form, math.ceil(CALIBRATION_SECONDS / 4 / seconds))
        return self._time(form, math.ceil(CALIBRATION_SECONDS / seconds))

    def _time(self, form, count):
        if self._case.workload.spoils and count > 1:
            return sum(self._time(form, 1) for _ in range(count)) / count
        function, arguments, wait = form.function, self._arguments(form), self._contender.wait
        start = time.perf_counter()
        for _ in itertools.repeat(None, count - 1):
            function(*arguments)
        wait(function(*arguments))
        return (time.perf_counter() - start) / count


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])
