"""Random stacks of layers, as functions and as models, for several machines and against guard pages."""

import functools
import random

import numpy as np
import pytest

import jitcore
from jitcore import ops
from tests.guarded import SIDES, fenced, guarded_backend
from tests.run_generated import MACHINES, VECTORS
from tests.support import assert_same
from tests.test_tiles import dense, depthwise
from tests.test_winograd import without_zeros

CHANNELS = [1, 3, 8, 16, 16, 17, 24, 32, 48, 64]


def grouped(image, filters, stride):
    groups = image.shape[3] // filters.shape[3]
    parts = zip(np.split(image, groups, 3), np.split(filters, groups), strict=True)
    return np.concatenate([dense(*pair, stride) for pair in parts], 3)


def repeated(image, filters, stride):
    return depthwise(image.repeat(filters.shape[3] // image.shape[3], 3), filters, stride)


def layers(chance, channels):
    """Each as our operator, NumPy's, and the shape of their weights."""
    for _ in range(chance.randint(1, 3)):
        size, stride = chance.choice([1, 2, 3, 3, 3, 5]), chance.choice([1, 1, 1, 2])
        strides, groups = {"stride_h": stride, "stride_w": stride}, chance.choice([1, 1, 1, 2, 4])
        if chance.random() < 0.3:
            channels *= chance.choice([1, 1, 2, 3])
            ours = functools.partial(ops.depthwise_conv_2d, depth_multiplier=0, **strides)
            yield ours, functools.partial(repeated, stride=stride), (1, size, size, channels)
        else:
            groups = groups if channels % groups == 0 else 1
            inputs, channels = channels // groups, chance.choice(CHANNELS) * groups
            ours = functools.partial(ops.conv_2d, **strides)
            yield ours, functools.partial(grouped, stride=stride), (channels, size, size, inputs)


def network(steps, ending, x, *weights):
    """Whole numbers that stay small, so that any order of summing is exact."""
    for step, filters in zip(steps, weights, strict=True):
        y = step(x, filters)
        x = np.clip(y + x if y.shape == x.shape else y, -5, 6)
    return ending(x)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.exhaustive] * (seed >= 6)) for seed in range(300)]
)
def test_layers(seed, tmp_path):
    chance = random.Random(seed)
    image = without_zeros(
        chance.choice([1, 1, 2, 5]), *chance.choices(range(1, 29), k=2), chance.choice(CHANNELS)
    )
    ours, numpys, shapes = zip(*layers(chance, image.shape[3]), strict=True)
    weights = [without_zeros(*shape, seed=seed) for shape in shapes]
    ending = chance.choice([lambda x: x, lambda x: x, lambda x: x.sum(), lambda x: x.max((1, 2))])
    side, env = chance.choice(SIDES), {"cpu_threads": chance.choice([1, 2, 2, 3, 8])}
    backend = guarded_backend("llvm", side, **chance.choice(MACHINES) | chance.choice(VECTORS))
    if chance.random() < 0.5:
        jitted = jitcore.jit(
            lambda *given: network(ours, ending, *given), backend=backend, env=env, strict=True
        )
        got = jitted(*fenced([image, *weights], side))
    else:
        graph = jitcore.jit(lambda x: network(ours, ending, x, *weights)).trace(image)
        jitcore.save(graph, tmp_path / "layers.circle")
        got = jitcore.load(tmp_path / "layers.circle", backend, env)(*fenced([image], side))
    assert_same(np.asarray(got), np.asarray(network(numpys, ending, image, *weights)), exact=True)
