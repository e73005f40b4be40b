"""Non-maximum suppression: picks the best-scoring boxes that do not overlap much."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.ops import creation
from jitcore.ops.options import require_one_type, require_rank, require_shape, single_value
from jitcore.ops.ranges import counting
from jitcore.ops.sizes import Sizes, entry, natural
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import op


def _overlaps(boxes: Any, best: Any) -> Any:
    """The intersection over union of each box with box `best`. An empty box overlaps nothing."""
    (top, bottom), (left, right) = (
        (np.minimum(boxes[:, axis], boxes[:, axis + 2]), np.maximum(boxes[:, axis], boxes[:, axis + 2]))
        for axis in (0, 1)
    )

    def shared(low: Any, high: Any) -> Any:
        return np.maximum(np.minimum(high, high[best]) - np.maximum(low, low[best]), 0)

    areas, common = (bottom - top) * (right - left), shared(top, bottom) * shared(left, right)
    return np.where(common > 0, common / (areas + areas[best] - common), 0)


def _suppress(
    boxes: Array,
    scores: Array,
    size: Array,
    iou_threshold: Array,
    score_threshold: Array,
    sigma: Array | None,
) -> tuple[Any, Any, Any]:
    require_rank(1, scores=scores)
    iou_threshold = single_value(iou_threshold, "IoU threshold")
    score_threshold = single_value(score_threshold, "score threshold")
    require_one_type(boxes, scores, iou_threshold, score_threshold, sigma, floating=True)
    boxes = require_shape(boxes, (*scores.extents, 4), "the boxes")
    limit = Array.of_index(*natural([entry(size, "output size")], "output size"))
    indices, kept = creation.zeros(limit, np.int32), creation.zeros(limit, scores.dtype)

    def candidates(scores: Any, count: Any) -> list[Any]:
        """The state of the loop. A box that is out of the running scores minus infinity."""
        alive = scores > score_threshold
        return [primitives.truth((count < limit) & alive.any()), np.where(alive, scores, -np.inf), count]

    def pick(state: list[Any]) -> list[Any]:
        _, scores, count = state
        best = scores.argmax()
        indices[count], kept[count] = best, scores[best]
        overlaps = _overlaps(boxes, best)
        if sigma is not None:
            scores = scores * np.exp(np.where(sigma > 0, -0.5 / sigma, 0) * overlaps * overlaps)
        dropped = (overlaps >= iou_threshold) | (counting(scores.extents[0]) == best)
        return candidates(np.where(dropped, -np.inf, scores), count + 1)

    state = candidates(scores, primitives.as_array(np.int32(0)))
    if 0 not in (*scores.extents, *indices.extents):
        state = control.while_loop(pick, state)
    return indices, kept, state[2]


@op(builtin="NON_MAX_SUPPRESSION_V4", options_table="NonMaxSuppressionV4Options")
def non_max_suppression_v4(
    boxes: Array, scores: Array, max_output_size: Sizes, iou_threshold: Array, score_threshold: Array
) -> Any:
    """The indices of the chosen boxes, best first and padded with zeros, and how many there are.

    A box is two opposite corners, y1, x1, y2, x2. It must score above `score_threshold`, and overlap each
    earlier choice by less than `iou_threshold`. Of equal scores the first wins.
    """
    indices, _, count = _suppress(boxes, scores, max_output_size, iou_threshold, score_threshold, None)
    return indices, count


@op(builtin="NON_MAX_SUPPRESSION_V5", options_table="NonMaxSuppressionV5Options")
def non_max_suppression_v5(
    boxes: Array,
    scores: Array,
    max_output_size: Sizes,
    iou_threshold: Array,
    score_threshold: Array,
    sigma: Array,
) -> Any:
    """Like V4, but gives the indices, their scores and the count.

    With a positive `sigma`, each choice also multiplies the other scores by `exp(-iou**2 / (2 * sigma))`.
    """
    sigma = single_value(sigma, "sigma")
    primitives.check(sigma >= 0, ValueError, "sigma must not be negative")
    return _suppress(boxes, scores, max_output_size, iou_threshold, score_threshold, sigma)
