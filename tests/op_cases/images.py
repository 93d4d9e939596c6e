"""PyTorch judges the modes that it has, and the definitions in `image_oracle.py` the others."""

import image_oracle
import numpy as np
from torch.nn import functional

import stitchwork as sw
from op_cases.table import Input, N, between, case, integers, normal

ROUNDINGS = [rounding.name.lower() for rounding in sw.NearestRounding]


def channels_last(function):
    return lambda x, *others: function(x.movedim(3, 1), *others).movedim(1, 3)


def resizes(name, image, size, *variants, order=2):
    case(
        f"resize {name}",
        lambda x: [sw.resize(x, size, **options) for options in variants],
        lambda x: [image_oracle.resize(x, size, **options) for options in variants],
        image,
        order=order,
    )


def samplings(name, image, grid, *variants, order=2):
    case(
        f"grid_sample {name}",
        lambda x, grid: [sw.grid_sample(x, grid, **options) for options in variants],
        lambda x, grid: [image_oracle.grid_sample(x, grid, **options) for options in variants],
        image,
        grid,
        order=order,
    )


case(
    "resize",
    lambda x: sw.resize(x, (5, 37)),
    lambda x: functional.interpolate(x, (5, 37), mode="bilinear"),
    normal(N, 3, 11, 14),
    order=2,
)
case(
    "resize aligned nhwc",
    lambda x: sw.resize(x, (13, 4), align_corners=True, layout="nhwc"),
    channels_last(lambda x: functional.interpolate(x, (13, 4), None, "bilinear", True)),
    normal(N, 5, 7, 19),
    order=2,
)
case(
    "resize nearest",
    lambda x: [
        sw.resize(x, (4, 19), mode="nearest"),
        sw.resize(x, (4, 19), mode="nearest", rounding="floor", center=False),
    ],
    lambda x: [functional.interpolate(x, (4, 19), mode=m) for m in ("nearest-exact", "nearest")],
    normal(N, 2, 9, 7),
    order=2,
)
resizes("chw hwc", normal(N, 5, 7), (9, 3), {"layout": "chw", "center": False}, {"layout": "hwc"})
resizes("every axis", normal(2, 3, 4, 5), (2, 5, 3, 9), {"layout": None})
resizes("scaled", normal(N, 2, 6, 7), (9, 20), {"scale": (0.7, 2.3), "offset": (-1.2, 2.6)})
resizes(
    "roundings",
    integers(0, 100, 6, 5, dtype="uint8"),
    (24, 20),
    *(
        {"layout": "hw", "mode": "nearest", "rounding": rounding, **positions}
        for rounding in ROUNDINGS
        for positions in ({"center": False}, {"scale": 4, "offset": 2})
    ),
)

case(
    "grid_sample",
    sw.grid_sample,
    lambda x, grid: functional.grid_sample(x, grid, align_corners=False),
    normal(N, 3, 7, 9),
    between(-1.3, 1.3, N, 5, 11, 2),
)
for ours, theirs, is_aligned in [
    ("clamp_to_edge", "border", False),
    ("reflect", "reflection", True),
    ("symmetric", "reflection", False),
]:
    case(
        f"grid_sample {ours} nhwc",
        lambda x, grid, p=ours, a=is_aligned: sw.grid_sample(
            x, grid, boundary=p, align_corners=a, layout="nhwc"
        ),
        channels_last(
            lambda x, grid, p=theirs, a=is_aligned: functional.grid_sample(
                x, grid, "bilinear", p, a
            )
        ),
        normal(N, 5, 6, 19),
        between(-4, 4, N, 3, 4, 2),
    )
samplings(
    "constant",
    normal(N, 2, 5, 6),
    between(-2, 7, N, 4, 3, 2),
    {"boundary": "constant", "value": 1.5, "normalized": False},
)
samplings(
    "relative",
    normal(N, 2, 5, 6),
    between(-1, 1, N, 4, 9, 2),
    {"relative": True},
    {"relative": True, "normalized": False, "align_corners": True},
)
samplings(
    "roundings",
    integers(1, 100, 2, 1, 5, 6),
    Input((2, 7, 9, 2), lambda rng, shape: np.round(rng.uniform(-8, 28, shape)) / 4),
    *({"mode": "nearest", "rounding": rounding, "normalized": False} for rounding in ROUNDINGS),
)
samplings("nearest", normal(N, 2, 5, 6), between(-1.3, 1.3, N, 4, 9, 2), {"mode": "nearest"})
