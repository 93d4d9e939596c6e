"""Resizing, grid sampling and suppression."""

import re
from functools import partial

import image_oracle
import numpy as np
from oracle import normal, uniform

from selector_cases.table import (
    LAYOUTS,
    NAN,
    case,
    enum,
    f32,
    i32,
    in_torch,
    pulled_back,
    transposed,
)

ROUNDINGS = enum("ResizeNearestRoundingMode")


def snake(name):
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


def cases(rng):
    yield from resizes(rng)
    yield from samples(rng)
    yield from suppressions()


def resizes(rng):
    # The middle of a selector's name, its argument for the mode, and the same for the oracle.
    kinds = [
        ("", "mode:", [0], {"mode": "nearest"}),
        ("", "mode:", [1], {}),
        ("Bilinear", "", [], {}),
        *(
            ("Nearest", "nearestRoundingMode:", [n], {"mode": "nearest", "rounding": snake(name)})
            for name, n in ROUNDINGS.items()
        ),
    ]
    for k, (name, word, mode, meaning) in enumerate(kinds):
        layout = ["NCHW", "NHWC", "HWC", "CHW", "HW"][k % 5]
        x = normal(rng, *({"H": 3, "W": 5}.get(axis, 2) for axis in layout))
        flags = [(True, False), (False, False), (True, True)][k % 3]
        aligned = {"center": flags[0], "align_corners": flags[1]}
        scale, offset = f32([2, 0.5, 1, 4][: x.ndim]), f32([0.5, -0.25, 0, 1][: x.ndim])
        on_plane, on_all = {"layout": layout.lower()}, {"layout": None}
        size, sizes, flagged = [6, 4], [4, 3, 5, 2][: x.ndim], f"{word}centerResult:alignCorners:"
        forms = [
            (f"{flagged}layout:", [*mode, *flags, LAYOUTS[layout]], size, aligned | on_plane),
            (flagged, [*mode, *flags], sizes, aligned | on_all),
            (
                f"scaleOffsetTensor:{word}layout:",
                [np.concat([scale[:2], offset[:2]]), *mode, LAYOUTS[layout]],
                size,
                {"scale": scale[:2], "offset": offset[:2]} | on_plane,
            ),
            (
                f"scaleTensor:offsetTensor:{word}",
                [scale, offset, *mode],
                sizes,
                {"scale": scale, "offset": offset} | on_all,
            ),
        ]
        for rest, arguments, size, options in forms[: 4 if k < 4 else 1]:
            resize = partial(image_oracle.resize, size=size, **meaning, **options)
            y = in_torch(resize, x)
            start = f"resize{name}WithTensor:" if name else "resizeTensor:"
            twin = "[Tensor]" if not name and rest == forms[0][0] else "Tensor"
            yield case(f"{start}size{twin}:{rest}", x, size, *arguments, gives=y)
            if rest != flagged:
                (for_x,) = pulled_back(resize, g := normal(rng, *y.shape), x)
                selector = f"resize{name}WithGradientTensor:input:{rest}"
                yield case(selector, g, x, *arguments, gives=for_x)


def samples(rng):
    x = normal(rng, 2, 3, 5, 9)
    grid = f32(np.round(uniform(rng, -2, 2, 2, 3, 4, 2) * 8) / 8)  # With ties to round.
    start = (
        "sampleGridWithSourceTensor:coordinateTensor:layout:normalizeCoordinates:"
        "relativeCoordinates:alignCorners:paddingMode:"
    )
    paddings = ["Constant", "Reflect", "Symmetric", "ClampToEdge", "Zero"]
    kinds = [("samplingMode:", 1, {})] * 8 + [("samplingMode:", 0, {"mode": "nearest"})]
    kinds += [
        ("nearestRoundingMode:", n, {"mode": "nearest", "rounding": snake(name)})
        for name, n in ROUNDINGS.items()
    ]
    for k, (word, mode, meaning) in enumerate(kinds):
        flags = [bool(k >> bit & 1) for bit in range(3)] if k < 8 else [True, False, True]
        layout, padding = ["NCHW", "NHWC"][k // 3 % 2], paddings[k % 5]
        options = dict(zip(["normalized", "relative", "align_corners"], flags, strict=True))
        sample = partial(
            image_oracle.grid_sample, boundary=snake(padding), value=1.5, **options, **meaning
        )
        source, y = (transposed(z, "NCHW", layout) for z in (x, in_torch(sample, x, grid)))
        arguments = LAYOUTS[layout], *flags, enum("PaddingMode")[padding], mode, 1.5
        yield case(f"{start}{word}constantValue:", source, grid, *arguments, gives=y)


def suppressions():
    # Box 1 covers most of box 0 and half of box 2. The score of box 3 equals the threshold.
    corners = f32(
        [
            [
                [0, 0, 4, 8],
                [0, 1, 4, 9],
                [0, 1, 2, 9],
                [9, 9, 11, 12],
                [20, 20, 21, 21],
                [30, 30, 31, 31],
            ]
        ]
    )
    scores = f32([[[0.8, 0], [0, 0.9], [0.1, 0.8], [0.25, 0], [0.2, 0.1], [NAN, NAN]]])
    centres = np.concat(
        [(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]], -1
    )
    start = "nonMaximumSuppressionWithBoxesTensor:scoresTensor:"
    rest = "IOUThreshold:scoreThreshold:perClassSuppression:coordinateMode:"
    kept = {False: i32([[1, 2, 3, -1, -1, -1]]), True: i32([[1, 0, 2, 3, -1, -1]])}
    for name, mode in enum("NonMaximumSuppressionCoordinateMode").items():
        boxes, per_class = corners if name.startswith("Corners") else centres, "Width" in name
        boxes = boxes[..., [1, 0, 3, 2]] if "Width" in name else boxes
        yield case(start + rest, boxes, scores, 0.5, 0.25, per_class, mode, gives=kept[per_class])
    best, selector = scores.max(-1, keepdims=True), f"{start}classIndicesTensor:{rest}"
    for classes, differ in (i32([[7, 3, 3, 3, 3, 3]]), True), (i32([[3, 3, 7, 3, 3, 3]]), False):
        yield case(selector, corners, best, classes, 0.5, 0.25, True, 0, gives=kept[differ])
