import numpy as np

import stitchwork as sw
from op_cases.table import Input, N, case, integers, normal


def suppressed(corners, scores, classes=None, iou_threshold=0.5, score_threshold=-np.inf):
    """The definition, box by box. Corners are y0, x0, y1, x1."""
    result = np.full(scores.shape, -1, np.int32)
    for entry, (boxes, score) in enumerate(zip(corners, scores, strict=True)):
        low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
        areas, kept = (high - low).prod(1), []
        candidates = np.flatnonzero(score >= score_threshold)
        for box in sorted(candidates, key=lambda box: -score[box]):
            rivals = np.array(kept, int)
            if classes is not None:
                rivals = rivals[classes[entry, rivals] == classes[entry, box]]
            sides = np.minimum(high[rivals], high[box]) - np.maximum(low[rivals], low[box])
            shared = sides.clip(0).prod(1)
            union = areas[rivals] + areas[box] - shared
            if not np.any(shared / np.where(union > 0, union, 1) > iou_threshold):
                kept.append(box)
        result[entry, : len(kept)] = kept
    return result


def as_corners(boxes, coordinates):
    if coordinates.endswith("width_first"):
        boxes = boxes[..., [1, 0, 3, 2]]
    if coordinates.startswith("corners"):
        return boxes
    centers, sides = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([centers - sides / 2, centers + sides / 2], -1)


def in_numpy(function):
    return lambda *tensors: function(*(x.detach().numpy() for x in tensors))


# Small whole numbers make ties, empty boxes and swapped corners, and every type holds them.
BOXES = integers(0, 12, 2, N, 4, dtype=None)
TIED_SCORES = Input((2, N), lambda rng, shape: rng.integers(0, 40, shape) / 8)

case(
    "non_max_suppression per class",
    lambda boxes, scores: sw.non_max_suppression(boxes, scores, per_class=True),
    in_numpy(lambda boxes, scores: suppressed(boxes, scores.max(2), scores.argmax(2))),
    BOXES,
    normal(2, N, 3),
    large=301,
)
case(
    "non_max_suppression with class indices",
    lambda boxes, scores, classes: sw.non_max_suppression(
        boxes, scores[..., None], classes, per_class=True, iou_threshold=0.25, score_threshold=1
    ),
    in_numpy(lambda *arrays: suppressed(*arrays, iou_threshold=0.25, score_threshold=1)),
    BOXES,
    TIED_SCORES,
    integers(-1, 3, 2, N),
    large=301,
)
MODES = [mode.name.lower() for mode in sw.BoxCoordinates]
case(
    "non_max_suppression in every coordinate mode",
    lambda *xs: tuple(sw.non_max_suppression(*xs, coordinates=mode) for mode in MODES),
    in_numpy(lambda boxes, s: tuple(suppressed(as_corners(boxes, mode), s) for mode in MODES)),
    BOXES,
    TIED_SCORES,
    large=301,
)
