"""The most that a model file may ask for. docs/limits.md lists the same numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jitcore.errors import ModelError

RANK = 32
SUBGRAPHS = 65_536
SIGNATURES = 256
TENSORS = 1_000_000
# In the file, and in one run of a subgraph with all that it calls written out.
OPERATORS = 250_000
# The inputs, or the outputs, of one operator or subgraph.
OPERANDS = 4096
NESTING = 16
CUSTOM_OPTIONS = 4096
TENSOR_BYTES = 1 << 36
TOTAL_BYTES = 1 << 42
# What jitcore itself fills in from a few bytes of the file: sparse constants, variables, zipped attachments.
EXPANDED_BYTES = 1 << 31
# Tables may share their parts, so a small file could describe a huge tree. This is the most that the tree may
# take, in sizes of the file.
SHARING = 16


def require(amount: int, limit: int, subject: str, unit: str) -> None:
    if amount > limit:
        raise ModelError(f"{subject} has {amount:,} {unit}, and the limit is {limit:,}")


def require_shape(shape: Sequence[int], item_size: int, subject: str) -> int:
    """Its bytes. An empty or open axis counts as one, since strides still multiply the others."""
    require(len(shape), RANK, subject, "axes")
    size = item_size * math.prod(max(extent, 1) for extent in shape)
    require(size, TENSOR_BYTES, subject, "bytes")
    return size
