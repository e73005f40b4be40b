"""Cases for the operators that compute element by element, reduce, or move elements about."""

from tests.ops.circle_harness import Case, floats

CASES = [
    Case("ADD", [floats(3, 4), floats(4)], {"fused_activation_function": 1}),
    Case("SUM", [floats(3, 4), [1]], {"keep_dims": True}),
]
