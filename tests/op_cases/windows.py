"""Pooling, stencils and columns, against windows that are cut out one tap at a time."""

import itertools
import math

import torch
from torch.nn import functional

import stitchwork as sw
from op_cases.shapes import padded
from op_cases.table import N, between, case, integers, normal

IMAGE, VOLUME = normal(N, 5, 11, 13), normal(N, 3, 5, 7, 9)


def amounts(length, size, step, gap, padding, ceil_mode):
    """The padding before an axis, and the number of windows."""
    reach = (size - 1) * gap + 1
    if padding in ("same", "same_lower"):
        count = math.ceil(length / step)
        total = max((count - 1) * step + reach - length, 0)
        return total // 2 if padding == "same" else total - total // 2, count
    before, after = (0, 0) if isinstance(padding, str) else padding
    rounded = math.ceil if ceil_mode else math.floor
    return before, rounded((length + before + after - reach) / step) + 1


def taps(x, kernel, stride=(1,) * 4, padding="valid", dilation=(1,) * 4, ceil_mode=False, **edge):
    """`[..., *positions, tap]`, over the last four axes."""
    paddings = [padding] * 4 if isinstance(padding, str) else padding
    axes = zip(x.shape[-4:], kernel, stride, dilation, paddings, strict=True)
    befores, counts = zip(*(amounts(*axis, ceil_mode) for axis in axes), strict=True)
    starts = edge.get("offsets", [-before for before in befores])
    margins = [
        (max(-start, 0), max(start + (n - 1) * s + (k - 1) * d + 1 - length, 0))
        for start, n, s, k, d, length in zip(
            starts, counts, stride, kernel, dilation, x.shape[-4:], strict=True
        )
    ]
    x = padded(
        x, [(0, 0)] * (x.ndim - 4) + margins, edge.get("boundary", "constant"), edge.get("value", 0)
    )
    pieces = []
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(starts, tap, dilation, stride, counts, strict=True)
        key = [slice(first := max(a, 0) + j * d, first + n * s, s) for a, j, d, s, n in axes]
        pieces.append(x[(..., *key)])
    return torch.stack(pieces, -1)


def max_pool(x, kernel, **sliding):
    return taps(x, kernel, value=-math.inf, **sliding).max(-1)


def avg_pool(x, kernel, include_padding=False, **sliding):
    counts = taps(torch.ones_like(x), kernel, value=include_padding, **sliding).sum(-1)
    return taps(x, kernel, **sliding).sum(-1) / counts.clamp(min=1)


def l2_pool(x, kernel, **sliding):
    return torch.linalg.vector_norm(taps(x, kernel, **sliding), dim=-1)


KERNEL = (1, 2, 3, 2)
PADDED = {
    "stride": (1, 1, 2, 3),
    "padding": [(0, 0), (1, 0), (2, 1), (1, 1)],
    "dilation": (1, 2, 1, 2),
}
SLIDINGS = {
    "padded": PADDED,
    "in ceil mode": {"stride": (2, 2, 3, 4), "ceil_mode": True},
    **{
        s.name.lower(): {"stride": (2, 1, 2, 2), "padding": s.name.lower()} for s in sw.PaddingStyle
    },
}
for op, oracle in [
    (sw.max_pool4d, lambda *a, **k: max_pool(*a, **k).values),
    (sw.avg_pool4d, avg_pool),
    (sw.l2_pool4d, l2_pool),
]:
    for label, sliding in list(SLIDINGS.items())[: None if op is sw.avg_pool4d else 2]:
        case(
            f"{op.__name__} {label}",
            lambda x, op=op, s=sliding: op(x, KERNEL, **s),
            lambda x, f=oracle, s=sliding: f(x, KERNEL, **s),
            VOLUME,
            order=2,
        )
case(
    "avg_pool4d counting the zeros, at a lower rank",
    lambda x: sw.avg_pool4d(x, (1, 1, 3, 2), include_padding=True, padding="same"),
    lambda x: avg_pool(x[None], (1, 1, 3, 2), True, padding="same")[0],
    normal(N, 7, 9),
)
case(
    "max_pool2d",
    lambda x: sw.max_pool2d(x, (3, 2), stride=2, padding=1, ceil_mode=True),
    lambda x: (
        max_pool(
            x,
            (1, 1, 3, 2),
            stride=(1, 1, 2, 2),
            padding=[(0, 0)] * 2 + [(1, 1)] * 2,
            ceil_mode=True,
        ).values
        if len(x)
        else x[:, :, :6, :8]
    ),
    IMAGE,
)
case(
    "avg_pool2d",
    lambda x: sw.avg_pool2d(x, 3, stride=2, padding=1, layout="nhwc"),
    lambda x: functional.avg_pool2d(x.movedim(3, 1), 3, 2, 1, count_include_pad=False).movedim(
        1, 3
    ),
    IMAGE,
)


def numbered(x, mode, kernel, **sliding):
    """The maxima and their places."""
    values, tap = max_pool(x, kernel, **sliding)
    kind, _, covered = mode.split("_")
    if kind == "local":
        return values, tap % math.prod(kernel[-int(covered[0]) :])
    places = torch.arange(x.numel()).reshape(x.shape) % math.prod(x.shape[-int(covered[0]) :])
    return values, taps(places, kernel, **sliding).gather(-1, tap[..., None])[..., 0]


MODES = [mode.name.lower() for mode in sw.PoolingIndices]
case(
    "max_pool4d_with_indices in all modes",
    lambda x: [y for m in MODES for y in sw.max_pool4d_with_indices(x, KERNEL, mode=m, **PADDED)][
        1::2
    ],
    lambda x: [numbered(x, m, KERNEL, **PADDED)[1] for m in MODES],
    VOLUME,
)
case(
    "max_pool4d_with_indices of integers that tie with the padding",
    lambda x: sw.max_pool4d_with_indices(x, KERNEL, **PADDED),
    lambda x: numbered(x.double(), "global_flatten_4d", KERNEL, **PADDED),
    integers(0, 2, N, 3, 5, 7, 9, dtype="uint8"),
)
case(
    "max_pool2d_with_indices",
    lambda x: sw.max_pool2d_with_indices(x, (3, 2), stride=2, padding=1, dilation=(2, 1)),
    lambda x: functional.max_pool2d(x, (3, 2), 2, 1, (2, 1), return_indices=True),
    IMAGE,
)
case(
    "max_pool2d_with_indices channels last",
    lambda x: sw.max_pool2d_with_indices(
        x, (3, 2), padding="same", layout="nhwc", mode="global_flatten_3d"
    ),
    lambda x: numbered(x, "global_flatten_3d", (1, 3, 2, 1), padding="same"),
    IMAGE,
)


def unpooled(pool, x, scale):
    """The gradient of max pooling, for an incoming gradient that is `scale` times its result."""
    y = pool(x)
    return torch.autograd.grad(y, x, y * scale, create_graph=True)[0]


def there_and_back(pool, unpool, x, scale, *kernel, **options):
    y, indices = pool(x, *kernel, **options)
    return unpool(y * scale, indices, sw.shape(x), *kernel, **options)


case(
    "max_unpool2d",
    lambda x, s: there_and_back(sw.max_pool2d_with_indices, sw.max_unpool2d, x, s, 3, stride=2),
    lambda x, s: unpooled(lambda x: functional.max_pool2d(x, 3, 2), x, s),
    IMAGE,
    normal(5, 6),
)
for mode in ("local_flatten_3d", "global_flatten_4d"):
    case(
        f"max_unpool4d {mode}",
        lambda x, s, m=mode: there_and_back(
            sw.max_pool4d_with_indices, sw.max_unpool4d, x, s, KERNEL, mode=m, **PADDED
        ),
        lambda x, s: unpooled(lambda x: max_pool(x, KERNEL, **PADDED).values, x, s),
        VOLUME,
        normal(3),
    )

REDUCTIONS = {
    "sum": lambda t: t.sum(-1),
    "product": lambda t: t.prod(-1),
    "min": lambda t: t.amin(-1),
    "max": lambda t: t.amax(-1),
    "argument_min": lambda t: t.argmin(-1),
    "argument_max": lambda t: t.argmax(-1),
}
OFFSET = {"padding": [(0, 0), (0, 1), (2, 1), (0, 0)], "offsets": (0, 1, -3, 2)}
for reduction, options in [
    ("sum", PADDED | {"boundary": "zero", "value": 3}),
    ("sum", OFFSET | {"boundary": "anti_periodic"}),
    ("product", {"padding": "same", "boundary": "constant", "value": 1.5}),
    ("min", PADDED | {"boundary": "clamp_to_edge"}),
    ("max", {"padding": "same_lower", "boundary": "reflect"}),
    ("argument_min", OFFSET | {"boundary": "periodic"}),
    ("argument_max", PADDED | {"boundary": "symmetric"}),
]:
    case(
        f"stencil {reduction} with {options['boundary']}",
        lambda x, w, r=reduction, o=options: sw.stencil(x, w, reduction=r, **o),
        lambda x, w, r=reduction, o=options: REDUCTIONS[r](taps(x, w.shape, **o) * w.flatten()),
        VOLUME,
        between(0.5, 1.5, *KERNEL),
        large=19,
    )

COLUMNS = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}


def channels_last(columns):
    """PyTorch's columns of five channels, in the other layout."""
    return columns.unflatten(1, (5, 6)).permute(0, 3, 2, 1).flatten(2)


case(
    "im2col",
    lambda x: (
        sw.im2col(x, (3, 2), **COLUMNS),
        sw.im2col(sw.moveaxis(x, 1, 3), (3, 2), layout="nhwc", **COLUMNS),
    ),
    lambda x: (y := functional.unfold(x, (3, 2), **COLUMNS), channels_last(y)),
    IMAGE,
)
case(
    "col2im",
    lambda y: sw.col2im(y, (sw.shape(y)[0], 5, 11, 13), (3, 2), **COLUMNS),
    lambda y: functional.fold(y, (11, 13), (3, 2), **COLUMNS),
    normal(N, 30, 90),
)
case(
    "col2im channels last",
    lambda y: sw.col2im(y, (y.shape[0], 11, 13, 5), (3, 2), layout="nhwc", **COLUMNS),
    lambda y: functional.fold(
        y.unflatten(2, (6, 5)).permute(0, 3, 2, 1).flatten(1, 2), (11, 13), (3, 2), **COLUMNS
    ).movedim(1, 3),
    normal(N, 90, 30),
)
