"""A process that is killed while it saves leaves the old file or the new one, never a part of either."""

import multiprocessing
import random
import sys
import time

import pytest

import jitcore
from tests.support import noise
from tests.tables import Sketch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks")


def scaling(seed):
    weights, sketch = noise(1 << 18, dtype="f4", seed=seed), Sketch()
    operands = [sketch.input(weights.shape), sketch.constant(weights)]
    return jitcore.load(bytes(sketch.returns(sketch.apply("MUL", operands, weights.shape))))


def save_forever(models, path, started):
    started.set()
    while True:
        for model in models:
            jitcore.save(model, path)


@pytest.mark.parametrize("kills", [10, pytest.param(200, marks=pytest.mark.exhaustive)])
def test_a_killed_save_leaves_a_whole_file(kills, tmp_path):
    models, path, whole = [scaling(0), scaling(1)], tmp_path / "a.circle", []
    for model in models:
        jitcore.save(model, path)
        whole.append(path.read_bytes())
    context, chance = multiprocessing.get_context("fork"), random.Random(0)
    for _ in range(kills):
        child = context.Process(target=save_forever, args=(models, path, started := context.Event()))
        child.start()
        assert started.wait(60)
        time.sleep(chance.uniform(0, 0.03))
        child.kill()
        child.join()
        assert path.read_bytes() in whole
    # A draft is left by each kill that came in the middle of a write.
    assert kills < 200 or len([*tmp_path.glob(".*.tmp")]) > 10
