"""Checks for those who write operators and backends. Eager NumPy is the oracle; no test runner is needed."""

from jitcore.testing.comparison import TOLERANCES, assert_same, available_backends, check_function, check_op
from jitcore.testing.conformance import CASES, Case, check_backend

__all__ = [
    "CASES",
    "TOLERANCES",
    "Case",
    "assert_same",
    "available_backends",
    "check_backend",
    "check_function",
    "check_op",
]
