"""Compares generated programs with NumPy, in as many processes as you like.

    python -m tests.run_generated --count 20000 --processes 8
    python -m tests.run_generated --first 1234 --count 1 --show

A seed decides the program, its sizes, the number of threads and whether it runs against guard pages. A crash
or a hang costs only that seed.
"""

import argparse
import faulthandler
import os
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import jitcore
from jitcore.testing import assert_same

from .generated import Generator, function_from
from .guarded import SIDES, fenced, guarded_backend

BATCH, SECONDS = 50, 300


def generator_for(seed):
    return Generator(seed, (1, 1, 3, 7, 7)[seed % 5])


def compare(seed, backend):
    generator = generator_for(seed)
    ours, theirs = generator.arguments(), generator.arguments()
    program, side = function_from(generator.source()), (None, None, *SIDES)[seed % 4]
    if side and backend in ("llvm", "numba"):
        backend, ours = guarded_backend(backend, side), (*(fenced(x, side) for x in ours[:-1]), ours[-1])
    with np.errstate(all="ignore"):
        expected = program(*theirs)
    jitted = jitcore.jit(program, backend=backend, env={"cpu_threads": (2, 3, 8)[seed % 3]}, strict=True)
    assert_same(jitted(*ours), expected, exact=True)
    assert_same(ours, theirs, exact=True)


def work(seeds, backend):
    """Prints each seed that passes, and stops at the first that does not."""
    faulthandler.enable()
    for seed in seeds:
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            compare(seed, backend)
        except Exception:
            sys.exit(traceback.format_exc(-3))
        print(seed, flush=True)


def failures(seeds, backend):
    """Each seed that fails in another process, with what that process said."""
    variables = {"JITCORE_DEBUG": "1", **os.environ, "JITCORE_COMPILER_CACHE_MAX_TOTAL_SIZE": "0"}
    root, found = os.path.dirname(os.path.dirname(__file__)), {}
    while seeds:
        options = f"--first={seeds[0]}", f"--count={len(seeds)}", f"--backend={backend}", "--processes=0"
        command = [sys.executable, "-m", __spec__.name, *options]
        run = subprocess.run(command, env=variables, cwd=root, capture_output=True, text=True)
        passed = len(run.stdout.split())
        if run.returncode:
            found[seeds[min(passed, len(seeds) - 1)]] = f"exit status {run.returncode}\n{run.stderr[:3000]}"
        seeds = seeds[passed + 1 :]
    return found


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--backend", default="llvm")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="0 runs them in this one")
    parser.add_argument("--show", action="store_true", help="print the programs first")
    options = parser.parse_args()
    seeds, failed = range(options.first, options.first + options.count), []
    for generator in map(generator_for, seeds if options.show else ()):
        print(f"# {generator.arrays} {generator.dtypes}\n{generator.source()}")
    if not options.processes:
        return work(seeds, options.backend)
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    with ThreadPoolExecutor(options.processes) as pool:
        outcomes = pool.map(lambda batch: failures(batch, options.backend), batches)
        for batch, found in zip(batches, outcomes, strict=True):
            failed += found
            for seed, report in found.items():
                print(f"seed {seed}: {report}")
            print(f"{batch.stop - seeds.start} of {len(seeds)} run, {len(failed)} failed", flush=True)
    return f"failed seeds: {failed}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
