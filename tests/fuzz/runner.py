"""Loads and runs mutated models on `llvm`, in child processes with limits on memory and processor time.
Every buffer lies against a page that cannot be touched, so an access out of bounds kills the child.

    python -m tests.fuzz.runner --count 20000 --findings build/findings

A model has a number, so `--first N --count 1` repeats one. Anything but a result or a JitcoreError is
a finding, and so is running out of time without a WHILE. The exit status is 1 if there are any.
"""

import argparse
import collections
import contextlib
import math
import mmap
import multiprocessing
import resource
import signal
import sys
import traceback
import warnings
from pathlib import Path
from random import Random

import numpy as np

import jitcore
from jitcore.errors import InternalError
from tests.fuzz.mutations import changed_elements, mutated
from tests.fuzz.seeds import CUSTOM, seeds
from tests.guarded import SIDES, fenced, guarded_backend

# Memory beyond what a child starts with, and time for each model: it is enough to fill that memory.
MEMORY_BYTES, SECONDS = 300 << 20, 8
LARGEST_INPUT = 1 << 20
# Compiled code stays in a process, so one only takes so many models.
BATCH = 500
ENVIRONMENT = {"cpu_threads": 1, "compiler_cache_max_total_size": 0}


def inputs_for(model, seed, random, side, is_wild):
    arrays = []
    for number, item in enumerate(model.inputs):
        known = np.ravel(seed.inputs[number]) if number < len(seed.inputs) else np.arange(1, 4)
        with warnings.catch_warnings(action="ignore"):
            array = np.resize(known, item.shape).astype(item.dtype)
        if is_wild and array.dtype.kind in "iuf" and random.random() < 0.6:
            array = changed_elements(array, random)
        arrays.append(array)
    return fenced(arrays, side)


def case(pool, number):
    random = Random(number)
    (seed,) = random.choices(pool, [item.weight for item in pool])
    return seed, mutated(seed.data, random), random


@contextlib.contextmanager
def refusal():
    """Lets a model fail with one of our errors, if that names the file and is not a fault of ours."""
    try:
        yield
    except jitcore.JitcoreError as error:
        if isinstance(error, InternalError) or "<bytes>" not in str(error):
            raise


def run(guarded, plain, inputs):
    try:
        guarded(*inputs)
    except SystemError:
        # Guarded buffers are freed by Python code, which loses an error that is on its way out.
        plain(*inputs)
        raise


def attempt(seed, data, random):
    """How far the model gets. Once compiled, it is also run on inputs with extreme values."""
    outcome, side = "refused on loading", random.choice(SIDES)
    with refusal():
        model = jitcore.load(data, guarded_backend("llvm", side), ENVIRONMENT, custom=CUSTOM)
        outcome = "refused on compiling"
        assert model.graph
        if any(math.prod(item.shape) > LARGEST_INPUT for item in model.inputs):
            return "too large to feed"
        outcome, plain = "raised on running", jitcore.load(data, "llvm", ENVIRONMENT, custom=CUSTOM)
        for is_wild in (False, True, True, True):
            with refusal():
                run(model, plain, inputs_for(model, seed, random, side, is_wild))
                outcome = "ran"
    return outcome


def work(pool, numbers, pipe):
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.unraisablehook = lambda lost: None  # see `run`
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)  # whose signal ends the process
        try:
            pipe.send((attempt(*case(pool, number)), ""))
        except Exception:
            pipe.send(("finding", traceback.format_exc(-6)))


def has_loop(data):
    subgraphs = jitcore.load(data, custom=CUSTOM).summary()["subgraphs"]
    return any(item["operator"] == "WHILE" for subgraph in subgraphs for item in subgraph["operators"])


def outcomes(pool, numbers):
    """The outcome of each number, and for a finding its description."""
    context = multiprocessing.get_context("fork")
    while numbers:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(pool, numbers[:BATCH], theirs))
        child.start()
        theirs.close()
        with contextlib.suppress(EOFError):
            while outcome := ours.recv():
                yield numbers[0], *outcome
                numbers = numbers[1:]
        child.join()
        if child.exitcode == -signal.SIGPROF and has_loop(case(pool, numbers[0])[1]):
            yield numbers[0], "looped", ""
        elif child.exitcode:
            cause = "ran out of time" if child.exitcode == -signal.SIGPROF else f"exit code {child.exitcode}"
            yield numbers[0], "finding", cause
        numbers = numbers[bool(child.exitcode) :]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--findings", type=Path, help="a directory for the models that fail")
    arguments = parser.parse_args()
    pool, counts = seeds(), collections.Counter()
    attempt(pool[0], pool[0].data, Random(0))  # imports all that the children need
    for number, outcome, description in outcomes(
        pool, range(arguments.first, arguments.first + arguments.count)
    ):
        counts[outcome] += 1
        if description:
            print(f"model {number}: {description}", flush=True)
            if arguments.findings:
                arguments.findings.mkdir(parents=True, exist_ok=True)
                (arguments.findings / f"{number}.circle").write_bytes(case(pool, number)[1])
        if counts.total() % 1000 == 0 or counts.total() == arguments.count:
            print(f"{counts.total()} models from {len(pool)} seeds: {dict(counts)}", flush=True)
    return bool(counts["finding"])


if __name__ == "__main__":
    sys.exit(main())
