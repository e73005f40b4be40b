"""The examples reach their goals."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_saved_network_has_learned(tmp_path):
    assert runpy.run_path(EXAMPLES / "train_network.py")["main"](tmp_path / "spirals.circle") > 0.95


def test_the_conductivity_is_recovered():
    assert runpy.run_path(EXAMPLES / "invert_heat_equation.py")["main"]() < 0.01
