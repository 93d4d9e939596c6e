"""Non-maximum suppression."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stitchwork.errors import GraphError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Structured
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.graph.types import shapes_differ
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Shape
from stitchwork.ops import reductions
from stitchwork.ops.arguments import as_mode, require_float, require_integers, require_rank
from stitchwork.ops.arithmetic import maximum, minimum
from stitchwork.ops.casts import astype, widened
from stitchwork.ops.comparison import where
from stitchwork.ops.creation import as_parameter, full
from stitchwork.ops.gather import Gather
from stitchwork.ops.slicing import stack
from stitchwork.ops.sorting import argsort


class BoxCoordinates(enum.Enum):
    """What a box's four numbers are."""

    CORNERS_HEIGHT_FIRST = 0
    """y0, x0, y1, x1"""
    CORNERS_WIDTH_FIRST = 1
    """x0, y0, x1, y1"""
    CENTERS_HEIGHT_FIRST = 2
    """cy, cx, height, width"""
    CENTERS_WIDTH_FIRST = 3
    """cx, cy, width, height"""


@dataclass(frozen=True)
class Suppress(Structured):
    """Visits `[N, B]` boxes in order, and keeps those that no kept box of their class overlaps.

    The operands are the corners `[N, 4, B]` (two low, two high), the classes and labels `[N, B]`,
    the count `[N]` of leading boxes that take part, all three int32, and a threshold of at least 0.
    Boxes overlap if `shared / (area + area - shared) > threshold`, with each step rounded in the
    corners' type. The result is the kept boxes' labels, padded with -1.
    """

    def shape(self, corners: Shape, classes: Shape, *others: Shape) -> Shape:
        return classes

    def result_dtype(self, *dtypes: DType) -> DType:
        return DType.int32

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        *batch, threshold = operands
        result[:] = -1
        for kept, corners, classes, labels, count in zip(result, *batch, strict=True):
            low, high = corners[:2].T, corners[2:].T
            areas = np.prod(high - low, axis=1)
            waiting, found = np.arange(count), 0
            while waiting.size:
                box, rest = waiting[0], waiting[1:]
                sides = np.minimum(high[box], high[rest]) - np.maximum(low[box], low[rest])
                shared = np.prod(np.maximum(sides, 0), axis=1)
                overlaps = shared / (areas[box] + areas[rest] - shared) > threshold
                waiting = rest[~overlaps | (classes[rest] != classes[box])]
                kept[found], found = labels[box], found + 1


def _ordered_corners(boxes: Tensor, coordinates: BoxCoordinates) -> list[Tensor]:
    """Overlap is the same whichever axis comes first."""
    a, b, c, d = (widened(boxes)[..., k] for k in range(4))
    if coordinates.name.startswith("CENTERS"):
        a, b, c, d = a - c / 2, b - d / 2, a + c / 2, b + d / 2
    return [minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)]


def _best_classes(scores: Tensor, class_indices: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each box's score and class."""
    if len(scores.extents) == 2:
        scores = scores[..., None]
    require_rank(scores, 3, "the scores")
    if class_indices is None:
        classes = reductions.argmax(scores, axis=2, propagate_nan=False)
        best = reductions.max(scores, axis=2, propagate_nan=False)
        return where(classes < 0, math.nan, best), classes
    require_integers(class_indices, "class indices")
    if scores.extents[2] != 1 or shapes_differ(class_indices.extents, scores.extents[:2]):
        raise ShapeError("with class indices, each box has one score and one index")
    return scores[..., 0], astype(class_indices, DType.int32)


@composite(dtypes=lambda **_: [DType.int32])
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    class_indices: Tensor | None = None,
    *,
    iou_threshold: Operand = 0.5,
    score_threshold: Operand = -math.inf,
    per_class: bool = False,
    coordinates: BoxCoordinates | str = "corners_height_first",
) -> Tensor:
    """The int32 indices of the boxes to keep, best first and padded with -1: `[N, B]`.

    `boxes` is `[N, B, 4]`. `scores` is `[N, B]`, or `[N, B, K]` with a score for each class, of
    which the best counts; `class_indices` `[N, B]`, read as int32, may name the classes instead.
    Scores below `score_threshold`, and NaN, are dropped. Then, by falling score and rising index, a
    box is kept unless its intersection over union with a kept one (with `per_class`, of its class)
    is above `iou_threshold`.
    """
    require_float(boxes)
    require_float(scores)
    best, classes = _best_classes(widened(scores), class_indices)
    if shapes_differ(boxes.extents, (*best.extents, 4)):
        raise ShapeError(f"for these scores the boxes must have shape {[*best.extents, 4]}")
    if isinstance(iou_threshold, int | float) and not 0 <= iou_threshold <= 1:
        raise GraphError(f"iou_threshold must lie in [0, 1], not {iou_threshold}")
    takes_part = best >= as_parameter(score_threshold, best, "score_threshold")
    # NaN sorts last, behind even a score of -inf.
    order = argsort(where(takes_part, -best, math.nan))
    corners = _ordered_corners(boxes, as_mode(coordinates, BoxCoordinates))
    return Suppress()(
        stack([Gather(1)(side, order) for side in corners], axis=1),
        Gather(1)(classes, order) if per_class else full(boxes.graph, best.extents, 0, DType.int32),
        astype(order, DType.int32),
        reductions.sum(takes_part, axis=1, dtype=DType.int32),
        maximum(as_parameter(iou_threshold, corners[0], "iou_threshold"), 0),
    )
