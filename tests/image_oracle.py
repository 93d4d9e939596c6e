"""Resizing and grid sampling from their definitions, in exact fractions and PyTorch's float64."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import torch

HALF = Fraction(1, 2)
ROUNDINGS = {
    "round_prefer_ceil": lambda p: math.floor(p + HALF),
    "round_prefer_floor": lambda p: math.ceil(p - HALF),
    "ceil": math.ceil,
    "floor": math.floor,
    "round_to_even": round,
    "round_to_odd": lambda p: round(p + 1) - 1,
}


def source_position(o, length, count, center=True, align_corners=False):
    if align_corners:
        return o * (length - 1) / Fraction(count - 1) if count > 1 else o * 0
    return (o + HALF) * length / count - HALF if center else Fraction(o * length, count)


def resize(
    x,
    size,
    *,
    mode="bilinear",
    layout="nchw",
    rounding="round_prefer_ceil",
    scale=None,
    offset=None,
    **alignment,
):
    axes = range(x.ndim) if layout is None else (layout.index("h"), layout.index("w"))
    scales, offsets = (
        np.broadcast_to(np.float64(default if given is None else given), len(size))
        for given, default in ((scale, 1), (offset, 0))
    )
    for axis, count, factor, shift in zip(axes, size, scales, offsets, strict=True):
        length = x.shape[axis]
        weights = torch.zeros(count, length, dtype=x.dtype)
        for o in range(count):
            if scale is None and offset is None:
                p = source_position(o, length, count, **alignment)
            else:
                p = Fraction((o - shift) / factor)
            p = min(max(p, 0), length - 1)
            if mode == "nearest":
                weights[o, ROUNDINGS[rounding](p)] = 1
            else:
                weights[o, math.floor(p)] += float(1 - p % 1)
                weights[o, math.ceil(p)] += float(p % 1)
        x = (x.movedim(axis, -1) @ weights.T).movedim(-1, axis)
    return x


def grid_sample(
    x,
    grid,
    *,
    mode="bilinear",
    boundary="zero",
    value=0,
    normalized=True,
    relative=False,
    align_corners=False,
    rounding="round_prefer_ceil",
):
    """Of an NCHW image."""

    def positions(u, length, axis):
        count, span = grid.shape[axis], length - align_corners
        if not relative:
            return (u + 1) * span / 2 - (not align_corners) / 2 if normalized else u
        *origins, beyond = (
            float(source_position(o, length, count, align_corners=align_corners))
            for o in range(count + 1)
        )
        origins = torch.tensor(origins, dtype=u.dtype).reshape(-1, *[1] * (2 - axis))
        return origins + u * (span / 2 if normalized else beyond - origins[-1])

    def taps(p, length):
        margin = math.ceil(p.abs().max().item()) + 2 if p.numel() else 0
        if boundary in ("zero", "constant"):
            pixels = np.pad(np.arange(length), margin, constant_values=-1)
        else:
            pixels = np.pad(np.arange(length), margin, boundary.removeprefix("clamp_to_"))
        if mode == "nearest":
            rounded = np.vectorize(lambda q: ROUNDINGS[rounding](Fraction(q)), [int])
            wanted = [(rounded(p.detach()), torch.ones_like(p, dtype=x.dtype))]
        else:
            low = p.detach().floor()
            wanted = [(low.long().numpy(), low + 1 - p), (low.long().numpy() + 1, p - low)]
        return [(torch.tensor(pixels[i + margin]), weight[..., None]) for i, weight in wanted]

    rows, columns = (
        taps(positions(grid[..., 2 - axis], x.shape[axis + 1], axis), x.shape[axis + 1])
        for axis in (1, 2)
    )
    batch, total = torch.arange(len(x))[:, None, None], 0
    for (i, of_row), (j, of_column) in product(rows, columns):
        is_inside = ((i >= 0) & (j >= 0))[..., None]
        pixel = torch.where(is_inside, x[batch, :, i, j], value * (boundary == "constant"))
        total = total + of_row * of_column * pixel
    return total.movedim(3, 1)
