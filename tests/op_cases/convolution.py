import torch
from torch.nn import functional

import stitchwork as sw
from op_cases.table import N, case, normal

LENGTHS, TAPS = (5, 7, 11), (2, 3, 3)
SLIDING = {"stride": (1, 2, 3), "padding": (1, 0, 2), "dilation": (2, 1, 2)}

for axes in ("w", "hw", "dhw"):
    rank = len(axes)
    lengths, taps = LENGTHS[-rank:], TAPS[-rank:]
    options = {name: values[-rank:] for name, values in SLIDING.items()} | {"groups": 2}
    last = {"layout": f"n{axes}c", "weights_layout": f"{axes}io", "padding": 1}
    for name, weights in ((f"conv{rank}d", (10, 3)), (f"conv_transpose{rank}d", (6, 5))):
        ours, theirs = getattr(sw, name), getattr(functional, name)
        case(
            name,
            lambda *xs, f=ours, o=options: f(*xs, **o),
            lambda *xs, f=theirs, o=options: f(*xs, **o),
            normal(N, 6, *lengths),
            normal(*weights, *taps),
            normal(10),
            order=2,
            large=19,
        )
    case(
        f"conv{rank}d channels last",
        lambda x, w, f=getattr(sw, f"conv{rank}d"), o=last: f(x, w, **o),
        lambda x, w, f=getattr(functional, f"conv{rank}d"): f(
            x.movedim(-1, 1), w.movedim((-1, -2), (0, 1)), padding=1
        ).movedim(1, -1),
        normal(N, *lengths, 5),
        normal(*taps, 5, 19),
        large=19,
    )

case(
    "depthwise_conv2d",
    lambda x, w, b: sw.depthwise_conv2d(x, w, b, stride=(2, 1), padding=1),
    lambda x, w, b: functional.conv2d(
        x, w.transpose(0, 1).reshape(10, 1, 3, 2), b, (2, 1), 1, groups=5
    ),
    normal(N, 5, 7, 11),
    normal(2, 5, 3, 2),
    normal(10),
    large=19,
)
case(
    "depthwise_conv2d channels last",
    lambda x, w: sw.depthwise_conv2d(x, w, padding="same", layout="nhwc", weights_layout="hwio"),
    lambda x, w: functional.conv2d(
        x.movedim(3, 1), w.permute(2, 3, 0, 1), padding=1, groups=19
    ).movedim(1, 3),
    normal(N, 7, 11, 19),
    normal(3, 3, 19, 1),
    large=19,
)


def depthwise_3d(x, w, axis):
    x, w = x.movedim(axis, 1), w.movedim(axis, 0)[:, None]
    return functional.conv3d(x, w, groups=len(w), **SLIDING).movedim(1, axis)


for axis, x, w in [(-4, (3, *LENGTHS), (3, *TAPS)), (-2, (5, 7, 3, 11), (2, 3, 3, 3))]:
    case(
        f"depthwise_conv3d with channels at {axis}",
        lambda x, w, a=axis: sw.depthwise_conv3d(x, w, channel_axis=a, **SLIDING),
        lambda x, w, a=axis: depthwise_3d(x, w, a),
        normal(N, *x),
        normal(*w),
        large=19,
    )

case("matmul", sw.matmul, torch.matmul, normal(N, 5, 37), normal(37, 19))
