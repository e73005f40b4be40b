"""Long and deep functions compile, and what passes a stated limit is refused by name."""

import runpy

import numpy as np
import pytest

import jitcore
from tests.support import agrees

BODIES = {
    "arrays": lambda n: [f"x = x * 0.5 + {k % 7}" for k in range(n)],
    "elements": lambda n: [f"x[{k % 8}] = x[{(k + 3) % 8}] * 0.5 + 1" for k in range(n)],
    "branches": lambda n: [f"if x[{k % 8}] > 0.5: x[{(k + 1) % 8}] -= 0.125" for k in range(n)],
    "exits": lambda n: [f"if x[7] * 5 > {n - k}: return x[0] + {k}" for k in range(n)],
    "expression": lambda n: ["if x[1] > 0: x[0] = " + " + ".join(f"x[{k % 8}]" for k in range(n))],
    "alternatives": lambda n: ["if x[0] > 9: x += 1", *(f"elif x[0] > {8 - k}: x += {k}" for k in range(n))],
    "unrolled": lambda n: [f"for w in [0.5, 0.25] * {n // 2}: x = x * w + 1"],
}


def generated(folder, kind, size):
    path = folder / "generated.py"
    path.write_text("\n    ".join(["def function(x):", *BODIES[kind](size), "return x"]))
    return runpy.run_path(str(path))["function"]


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        ("exits", 120),
        ("expression", 1200),
        ("alternatives", 45),
        *(
            pytest.param(kind, 10_000, marks=pytest.mark.exhaustive)
            for kind in ("arrays", "elements", "branches")
        ),
    ],
)
def test_compiles(tmp_path, kind, size):
    agrees(generated(tmp_path, kind, size), (np.linspace(0, 1, 8),))


@pytest.mark.parametrize(
    ("kind", "size", "limit"), [("alternatives", 80, "50 deep"), ("unrolled", 10**6, "2000")]
)
def test_limits_are_named(tmp_path, kind, size, limit):
    with pytest.raises(jitcore.UnsupportedError, match=limit):
        jitcore.jit(generated(tmp_path, kind, size), strict=True)(np.ones(8))
