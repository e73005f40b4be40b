"""Timing cases: the contenders prepare side by side, and are then timed one at a time, interleaved."""

import contextlib
import math
import queue
import statistics
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from .contenders import OURS, entrants
from .workers import Worker, WorkerError

BATCH_SECONDS = 0.02
# A peer this many times slower than the best is timed once.
HOPELESS = 10
# Processors for each case that is prepared at the same time. A GPU's memory allows no more.
PROCESSORS_PER_LANE, MOST_LANES = 8, 2


def _rounds(seconds):
    return 7 if seconds < 0.03 else 5 if seconds < 0.1 else 3 if seconds < 0.5 else 1


def attempt(worker, method, *arguments):
    try:
        return worker.ask(method, *arguments)
    except WorkerError as error:
        return error.entry


def _share_out(name, count, options, request, cases, progress):
    """Makes `request` for every case on `count` workers, and gives each case's answer."""
    with contextlib.ExitStack() as stack:
        pool, idle = stack.enter_context(ThreadPoolExecutor(count)), queue.SimpleQueue()
        for _ in range(count):
            idle.put(stack.enter_context(Worker(name, options)))

        def answer(case):
            worker = idle.get()
            try:
                return attempt(worker, request[0], case, *request[1:])
            finally:
                idle.put(worker)
                progress.update()

        return dict(zip(cases, pool.map(answer, cases), strict=True))


def warm_up(cases, names, options):
    """Computes NumPy's answers and, with processors to spare, fills the slow compilers' disk caches.

    Gives the bytes that each case touches, or why NumPy failed on it.
    """
    cases = sorted(cases, key=lambda case: case.size != "large")
    ported = [case for case in cases if case.workload.peers is None]
    shares = {"torch": options.jobs // 2, "jax": options.jobs // 5}
    shares = {name: count for name, count in shares.items() if name in names and count > 1}
    total = len(cases) + len(shares) * len(ported)
    with tqdm(total=total, desc="references", leave=False) as progress, ThreadPoolExecutor() as pool:
        for name, count in shares.items():
            pool.submit(_share_out, name, count, options, ("prepare", False), ported, progress)
        count = max(options.jobs - sum(shares.values()), 1)
        return _share_out("numpy", count, options, ("reference",), cases, progress)


def time_prepared(workers, entries):
    """Adds the median seconds per call to the entry of each worker that prepared without an error."""
    samples = {}

    def record(key, method, *arguments):
        try:
            return workers[key].ask(method, *arguments)
        except WorkerError as error:
            entries[key] = error.entry
            samples.pop(key, None)
            return None

    estimates = {}
    for key in [key for key in entries if "status" not in entries[key]]:
        if answer := record(key, "calibrate"):
            entries[key]["form"], estimates[key], samples[key] = *answer, []
    best = min(estimates.values(), default=0)
    for turn in range(_rounds(best)):
        for key in list(samples):
            seconds = estimates[key]
            is_hopeless = seconds > HOPELESS * best and workers[key].name not in OURS
            is_due = turn < _rounds(seconds) and not is_hopeless and seconds < 2
            if is_due and (sample := record(key, "batch", math.ceil(BATCH_SECONDS / seconds))):
                samples[key].append(sample)
    for key, times in samples.items():
        times = times or [estimates[key]]
        entries[key] |= {"seconds": statistics.median(times), "samples": times}


def race(cases, names, options, versions):
    """Yields each case with an entry for each contender, and notes the contenders' versions."""
    count = min(max(options.jobs // PROCESSORS_PER_LANE, 1), MOST_LANES)
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(options.jobs))
        lanes = [{name: stack.enter_context(Worker(name, options)) for name in names} for _ in range(count)]
        for start in range(0, len(cases), count):
            group = list(zip(cases[start : start + count], lanes, strict=False))
            pending = [
                {
                    name: pool.submit(attempt, lane[name], "prepare", case)
                    for name in entrants(names, case.workload)
                }
                for case, lane in group
            ]
            prepared = [{name: dict(item.result()) for name, item in items.items()} for items in pending]
            for (case, lane), entries in zip(group, prepared, strict=True):
                if not options.check:
                    time_prepared(lane, entries)
                versions.update({name: item.version for name, item in lane.items() if item.version})
                yield case, entries
