"""Magic numbers: placeholder sizes that are replaced when a model is loaded."""

import numpy as np
import pytest

import jitcore
from jitcore import ModelError
from jitcore.environment import MagicNumberConfig, MagicNumberVerification, Tag
from tests.litert import run_litert
from tests.support import assert_same, noise
from tests.tables import Sketch, table


def loaded(sketch, configs, verifications=()):
    env = {Tag.MAGIC_NUMBER_CONFIGS: configs, Tag.MAGIC_NUMBER_VERIFICATIONS: verifications}
    return jitcore.load(bytes(sketch), env=env)


def add_layer(sketch, key, size, extra=False):
    """Uses `size` in each kind of operand that holds one, and the same constant as a plain number too."""

    def numbers(values):
        return sketch.constant(values, "i4")

    x, limit = sketch.input((2, size), "i4"), numbers(size)
    ramp = sketch.apply("RANGE", [numbers(0), limit, numbers(1)], (size,), "i4")
    spread = sketch.apply("BROADCAST_TO", [ramp, sketch.constant([2, size], "i8")], (2, size), "i4")
    sketch.model.operatorCodes[-1].version = 2
    y = sketch.apply("ADD", [x, spread], (2, size), "i4")
    y = sketch.apply("ABS", [y], (2, size), "i4") if extra else y
    y = sketch.apply("RESHAPE", [y, numbers([2 * size])], (2 * size,), "i4")
    y = sketch.apply("SLICE", [y, numbers([size]), numbers([size])], (size,), "i4")
    y = sketch.apply("MUL", [y, sketch.apply("FILL", [numbers([size]), limit], (size,), "i4")], (size,), "i4")
    sketch.returns(y).signature(key, {"x": x}, {"y": y})


def layers(**sizes):
    sketch = Sketch()
    for number, (key, size) in enumerate(sizes.items()):
        if number:
            sketch.subgraph()
        add_layer(sketch, key, size, extra=key == "longer")
    return sketch


def test_sizes_are_replaced_and_numbers_are_not(tmp_path):
    model, x = loaded(layers(decode=31), [MagicNumberConfig(31, 4, "")]), noise(2, 4, dtype="i4")
    expected = (x[1] + np.arange(4, dtype="i4")) * 31
    assert_same(model(x), expected)
    jitcore.save(model, tmp_path / "a.tflite")
    assert_same(run_litert(tmp_path / "a.tflite", x), expected)


def test_a_prefix_chooses_signatures():
    sketch = layers(prefill_1=31, decode=31, prefill_2=62)
    model = loaded(sketch, [MagicNumberConfig(31, 4, "prefill"), MagicNumberConfig(31, 5, "absent")])
    assert [entry.inputs[0].shape[1] for entry in model.signatures.values()] == [4, 31, 8]


def test_replacements_do_not_chain_and_reach_called_subgraphs():
    sketch = Sketch()
    condition, x = sketch.input((), "bool"), sketch.input((7, 11))
    options = table("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=1)
    y = sketch.apply("IF", [condition, x], (77,), options=options)
    sketch.returns(y).signature("main", {"condition": condition, "x": x}, {"y": y})
    sketch.subgraph()
    options = table("ReshapeOptions", newShape=[77])
    sketch.returns(sketch.apply("RESHAPE", [sketch.input((7, 11))], (77,), options=options))
    model = loaded(sketch, [MagicNumberConfig(7, 11, "main"), MagicNumberConfig(11, 3, "main")])
    x = noise(11, 3, dtype="f4")
    assert_same(model(True, x), x.ravel())


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ([(31, 4, ""), (31, 5, "de")], "two targets"),
        ([(31, 2**30, "")], "overflow"),
        ([(2, 3, "")], r"the constant .* \(2,\) has a magic size"),
    ],
)
def test_impossible_replacements_are_refused(configs, message):
    with pytest.raises(ModelError, match=message):
        loaded(layers(decode=31), [MagicNumberConfig(*config) for config in configs])


def test_verifications():
    def verify(target, *verification):
        sketch = layers(decode=31, longer=31, test=4)
        loaded(sketch, [MagicNumberConfig(31, target, "")], [MagicNumberVerification(*verification)])

    verify(4, "decode", "test", False)
    verify(4, "longer", "test", True)
    for arguments, message in [
        ((5, "decode", "test", False), r"lacks operator 0, RANGE .* to \[\(4,\)\]"),
        ((5, "longer", "test", True), "lacks operator 0"),
        ((4, "longer", "test", False), "8 operators, not 7"),
        ((4, "test", "longer", True), "lacks operator 3, ABS"),
        ((4, "decode", "absent", True), "no signature 'absent'"),
    ]:
        with pytest.raises(ModelError, match=message):
            verify(*arguments)
