"""Jitted functions and models on a local Dask cluster of two processes."""

import os

import numpy as np
import pytest

import jitcore
from tests.support import assert_same, noise

X = noise(64, 48)


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    # Without a dashboard the scheduler would still open its status port, on every interface.
    scheduler = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(**options, scheduler_kwargs=scheduler) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def blocks():
    import dask.array

    return dask.array.from_array(X, chunks=(8, 48))


@jitcore.jit(strict=True)
def laplacian(u):
    result = np.zeros_like(u)
    result[1:-1] = u[:-2] - 2 * u[1:-1] + u[2:]
    return result


def on_each_worker(client, function, *arguments):
    workers = client.scheduler_info()["workers"]
    return client.gather([client.submit(function, *arguments, workers=[w], pure=False) for w in workers])


def test_map_blocks_compiles_once_in_each_worker(client, blocks):
    scale = 3
    function = jitcore.jit(lambda x: np.tanh(x) * scale, strict=True)
    for _ in range(2):
        assert_same(blocks.map_blocks(function, meta=X[:0]).compute(), np.tanh(X) * 3)

    def call(function):
        function(X[:8].copy())
        return os.getpid(), function.cache_info()

    counts = dict(on_each_worker(client, call, function))
    assert len(counts.keys() - {os.getpid()}) == 2
    assert [info.compiles for info in counts.values()] == [1, 1]
    assert sum(info.hits + info.traces for info in counts.values()) == 2 * 8 + 2


def test_map_overlap(client, blocks):
    result = blocks.map_overlap(laplacian, depth={0: 1}, boundary="none")
    assert_same(result.compute(), laplacian.__wrapped__(X))


def test_apply_ufunc(client, blocks):
    import xarray

    centred = jitcore.jit(lambda x: x - x.mean(-1, keepdims=True), strict=True)
    core = {"input_core_dims": [["place"]], "output_core_dims": [["place"]]}
    data = xarray.DataArray(blocks, dims=["time", "place"])
    result = xarray.apply_ufunc(centred, data, **core, dask="parallelized", output_dtypes=[float])
    assert_same(result.compute().values, X - X.mean(-1, keepdims=True))


def test_a_model(client, blocks, tmp_path):
    x = X.astype("f4")
    jitcore.save(jitcore.jit(lambda x: np.maximum(x, 0) * 2).trace(x[:8]), tmp_path / "model.circle")
    model = jitcore.load(tmp_path / "model.circle")
    (tmp_path / "model.circle").unlink()
    assert_same(blocks.astype("f4").map_blocks(model, meta=x[:0]).compute(), np.maximum(x, 0) * 2)
    first, second = (
        on_each_worker(client, lambda model: [*map(id, model._executables.values())], model) for _ in range(2)
    )
    assert first == second and {1} <= {*map(len, first)} <= {0, 1}


def test_a_worker_starts_no_threads_of_its_own(client):
    reasons = on_each_worker(client, lambda: laplacian.explain(X).reason)
    assert all(", 1 thread" in reason for reason in reasons)
