"""Compares generated programs with NumPy, in as many processes as you like.

    python -m tests.run_generated --count 20000 --processes 8
    python -m tests.run_generated --first 1234 --count 1 --show --shrink

A seed decides the program, its sizes and whether they are symbolic, the number of threads, the machine that
it is scheduled for, and whether it runs against guard pages. A crash or a hang costs only that seed.
"""

import argparse
import faulthandler
import multiprocessing
import os
import random
import subprocess
import sys
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np

import jitcore
from jitcore.frontend import inputs
from jitcore.testing import assert_same

from .generated import Generator, function_from
from .generated_kernels import KernelGenerator
from .guarded import SIDES, fenced, guarded_backend
from .shrinking import shrink

BATCH, SECONDS = 100, 300
# With tiny caches and tasks, arrays that NumPy is quick on are tiled and shared out as large ones are.
MACHINES = [{}, *({"cache_bytes": size, "task_work": size // 8} for size in (1 << 11, 1 << 13, 1 << 15))]
VECTORS = [{}, {}, *({"vector_bytes": size, "vector_registers": 32} for size in (16, 64))]
VARIABLES = {"JITCORE_DEBUG": "1", "JITCORE_COMPILER_CACHE_MAX_TOTAL_SIZE": "0", "OPENBLAS_NUM_THREADS": "1"}


class Case:
    def __init__(self, seed, backend):
        chance, is_kernel = random.Random(f"settings {seed}"), seed % 3 != 0
        self.generator = KernelGenerator(seed) if is_kernel else Generator(seed, chance.choice([1, 1, 3, 7]))
        self.source, self.threads = self.generator.source(), chance.choice([1, 2, 2, 3, 8])
        self.is_symbolic = is_kernel and chance.random() < 0.3
        self.backend, self.side, self.machine = backend, None, {}
        if backend in ("llvm", "numba"):
            self.side = chance.choice([None, *SIDES])
            self.machine = chance.choice(MACHINES) | (chance.choice(VECTORS) if backend == "llvm" else {})

    def __str__(self):
        arrays = [f"{x.dtype}{[*x.shape]} by {x.strides}" for x in self.generator.arguments()[:-1]]
        settings = {name: getattr(self, name) for name in ("threads", "is_symbolic", "side", "machine")}
        return f"# {', '.join(arrays)}, {self.generator.arguments()[-1]}\n# {settings}\n{self.source}"

    def compare(self, source=None):
        specialized = mock.patch.object(inputs, "_SPECIALIZED_VALUES", 0 if self.is_symbolic else 1)
        with specialized, warnings.catch_warnings(action="ignore"):
            self._compare(source)

    def _compare(self, source):
        program, backend = function_from(source or self.source), self.backend
        if self.side or self.machine:
            backend = guarded_backend(backend, self.side, **self.machine)
        jitted, plain = (
            jitcore.jit(program, backend=name, env={"cpu_threads": self.threads}, strict=True)
            for name in (backend, self.backend)
        )
        for call in range(4 if self.is_symbolic else 1):
            ours, theirs = self.generator.arguments(call), self.generator.arguments(call)
            try:
                expected = program(*theirs)
            except (ValueError, IndexError):
                # Guarded buffers are freed by Python code, which loses an error that is on its way out.
                np.testing.assert_raises((ValueError, IndexError), plain, *ours)
                continue
            if self.side:
                ours = (*fenced(ours[:-1], self.side), ours[-1])
            assert_same(jitted(*ours), expected, exact=True)
            assert_same(ours, theirs, exact=True)

    def outcome(self, source):
        """The type of the error or the exit status, from a forked process."""
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()

        def attempt():
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            faulthandler.dump_traceback_later(SECONDS, exit=True)
            try:
                self.compare(source)
            except Exception as error:
                theirs.send(type(error).__name__)

        (child := context.Process(target=attempt)).start()
        child.join()
        return ours.recv() if ours.poll() else child.exitcode


def work(seeds, backend, deadline):
    """Prints each seed that agrees, and stops at the first that does not."""
    faulthandler.enable()
    for seed in seeds:
        if time.time() > deadline:
            break
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        print(f"seed {seed}", file=sys.stderr)
        try:
            Case(seed, backend).compare()
        except Exception:
            sys.exit(traceback.format_exc(-3))
        print(seed, flush=True)


def run(seeds, backend, deadline=np.inf):
    """How many seeds agree in other processes, and what was said about each one that fails."""
    root, agreed, found = os.path.dirname(os.path.dirname(__file__)), 0, {}
    while seeds and time.time() < deadline:
        options = f"--first={seeds[0]}", f"--count={len(seeds)}", f"--backend={backend}", "--processes=0"
        command = [sys.executable, "-m", __spec__.name, *options, f"--seconds={deadline - time.time()}"]
        child = subprocess.run(
            command, env={**os.environ, **VARIABLES}, cwd=root, capture_output=True, text=True
        )
        passed = len(child.stdout.split())
        agreed += passed
        if child.returncode:
            seed = seeds[min(passed, len(seeds) - 1)]
            said = child.stderr.rpartition(f"seed {seed}\n")[2]
            found[seed] = f"exit status {child.returncode}\n{said[:2000]}"
        seeds = seeds[passed + 1 :]
    return agreed, found


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--backend", default="llvm")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=np.inf, help="no program starts after this time")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="0 runs them in this one")
    parser.add_argument("--show", action="store_true", help="print the programs first")
    parser.add_argument("--shrink", action="store_true", help="print the least part of each that fails")
    options = parser.parse_args()
    seeds, deadline = range(options.first, options.first + options.count), time.time() + options.seconds
    for case in (Case(seed, options.backend) for seed in seeds if options.show or options.shrink):
        if options.shrink and case.outcome(case.source):
            case.source = shrink(case.source, case.outcome)
        print(case, flush=True)
    if options.shrink:
        return None
    if not options.processes:
        return work(seeds, options.backend, deadline)
    batches, agreed, failed = (seeds[at : at + BATCH] for at in range(0, len(seeds), BATCH)), 0, []
    with ThreadPoolExecutor(options.processes) as pool:
        for count, found in pool.map(lambda batch: run(batch, options.backend, deadline), batches):
            agreed, failed = agreed + count, [*failed, *found]
            for seed, report in found.items():
                print(f"seed {seed}: {report}")
            if count or found:
                print(f"{options.backend}: {agreed} agree, {len(failed)} fail", flush=True)
    return f"failed seeds: {failed}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
