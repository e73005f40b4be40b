"""Each contender in its own process, since idle BLAS and XLA pools spin and steal cores."""

import contextlib
import functools
import multiprocessing
import os
import time

import numpy as np

BATCH_SECONDS = 0.05
# OpenBLAS's threads spin for about a tenth of a second after a call.
SETTLE_SECONDS = 0.15


def _prepare(contender, workload):
    """A function that makes one call, and one that waits for the last call's result."""
    arguments = workload.arguments()
    if contender == "numpy":
        return functools.partial(workload.function, np, *arguments), lambda result: None
    if contender.startswith("jax"):
        os.environ["JAX_PLATFORMS"] = "cuda" if contender == "jax-gpu" else "cpu"
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
        compiled = jax.jit(functools.partial(workload.function, jax.numpy))
        placed = [jax.device_put(argument) for argument in arguments]
        if contender == "jax-gpu":
            return functools.partial(compiled, *placed), jax.block_until_ready
        return lambda: compiled(*placed).block_until_ready(), lambda result: None

    import jitcore

    if contender in ("opencl", "copy"):
        arguments = [jitcore.to_device(argument) for argument in arguments]
    if contender == "copy":
        import pyopencl

        source, target = arguments[0], jitcore.to_device(np.asarray(arguments[0]))
        size = int(np.prod(source.shape)) * source.itemsize
        copy = functools.partial(
            pyopencl.enqueue_copy, source.backend.queue, target.memory, source.memory, byte_count=size
        )
        return copy, lambda result: jitcore.synchronize()
    function = workload.function
    compiled = jitcore.jit(lambda *arrays: function(np, *arrays), backend=contender, strict=True)
    return functools.partial(compiled, *arguments), lambda result: jitcore.synchronize()


def _serve(connection, contender, workload):
    call, wait = _prepare(contender, workload)

    def batch(count):
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / count

    first_call = batch(1)
    if contender != "copy":
        expected = workload.function(np, *workload.arguments())
        assert np.abs(np.asarray(call()) - expected).max() <= 1e-5 * np.abs(expected).max()
    count = max(int(BATCH_SECONDS / min(batch(3), batch(3))), 3)
    connection.send(first_call)
    while connection.recv():
        batch(max(count // 4, 1))
        connection.send(batch(count))


def measure(workload, rounds):
    """For each contender, its first call's seconds and its seconds per call in each interleaved round."""
    context = multiprocessing.get_context("spawn")
    results, connections = {}, {}
    with contextlib.ExitStack() as stack:
        for contender in workload.contenders:
            connections[contender], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, contender, workload))
            process.start()
            theirs.close()
            stack.callback(process.join)
            stack.callback(process.terminate)
            results[contender] = connections[contender].recv(), []
        for _ in range(rounds):
            for contender, connection in connections.items():
                time.sleep(SETTLE_SECONDS)
                connection.send(True)
                results[contender][1].append(connection.recv())
    return results
