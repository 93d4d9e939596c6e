"""3x3 convolution and its gradients in Winograd's form, with a quarter of the multiplications.

The image is cut into overlapping *patches*. Patches and filters are both evaluated at a few points,
as polynomials along each axis. There a convolution is one matrix product for each pair of points,
from whose results a square of pixels is interpolated.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from stitchwork.backends.cpu.products import packed
from stitchwork.backends.cpu.target import Target
from stitchwork.backends.cpu.winograd_nest import (
    Matrix,
    PatchProduct,
    PatchTransform,
    panels_for_all_threads,
)
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.loops.integers import ceil_divide, hint, same
from stitchwork.ops.casts import narrowed, widened
from stitchwork.ops.convolution import Conv, ConvWeightsGradient
from stitchwork.ops.matmul import MatMul
from stitchwork.ops.shapes import moveaxis
from stitchwork.ops.views import Reshape
from stitchwork.ops.windows import Window, Windows

_TAPS = 3
_POINTS = {2: (0, 1, -1), 4: (0, 11 / 16, -11 / 16, 23 / 16, -23 / 16)}
"""By the side of a square of results; infinity is one more. These round far less than integers."""
_FEWEST_CHANNELS = 32
"""With fewer, the transforms take longer than the multiplications that they save."""
_ROWS_PER_FETCH = 8
"""Bringing a weight from memory takes about as long as multiplying so many rows by it."""


class _Transforms(NamedTuple):
    """Along one axis, each to the values at the points."""

    image: Matrix
    filters: Matrix
    result: Matrix


@functools.cache
def _transforms(side: int) -> _Transforms:
    """By Lagrange's interpolation. Only those of the filters are not exact in float32."""
    points = np.array(_POINTS[side], float)
    others = [np.delete(points, k) for k in range(len(points))]
    image = [[*polynomial.polyfromroots(roots), 0] for roots in others]
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    matrices = (
        np.vstack([image, polynomial.polyfromroots(points)]),
        powers(_TAPS) / np.array([*scales, 1])[:, None],
        powers(side),
    )
    return _Transforms(*(tuple(map(tuple, matrix.tolist())) for matrix in matrices))


def claim_winograd(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    """A data gradient comes here as the convolution that it is."""
    if not isinstance(op, Conv | ConvWeightsGradient) or not _suits(op, inputs):
        return None
    side = _best_side(hint(inputs[0].extents[0]), op.windows)
    if side is None:
        return None
    a, b = map(widened, inputs)
    form = _convolution if isinstance(op, Conv) else _weights_gradient
    return narrowed(form(a, b, op.windows, side, target), inputs[0].dtype)


def _suits(op: Conv | ConvWeightsGradient, inputs: Sequence[Tensor]) -> bool:
    a, b = (x.extents for x in inputs)
    channels = a[-1], b[0] if isinstance(op, Conv) else b[-1]
    return (
        working_type(inputs[0].dtype) is DType.float32
        and (len(op.windows), op.groups) == (2, 1)
        and all(same(w.taps, _TAPS) and w.stride == w.dilation == 1 for w in op.windows)
        and all(isinstance(n, int) and n >= _FEWEST_CHANNELS for n in channels)
    )


def _best_side(images: int, windows: Windows) -> int | None:
    """A small image wastes much of a large patch, and uses each of its many weights too seldom."""

    def cost(side: int) -> int:
        patches = images * math.prod(math.ceil(hint(w.positions) / side) for w in windows)
        return (side + _TAPS - 1) ** 2 * (patches + _ROWS_PER_FETCH)

    side = min((1, *_POINTS), key=cost)
    return None if side == 1 else side


def _convolution(x: Tensor, w: Tensor, windows: Windows, side: int, target: Target) -> Tensor:
    transforms, (outputs, *_, channels) = _transforms(side), w.extents
    patches = _patches(transforms.image, x, windows, side)
    fewest = panels_for_all_threads(hint(math.prod(patches.extents[:3])), target)
    panels = packed(Reshape((outputs, _TAPS**2 * channels))(w).mT, target, fewest)
    count, _, width = panels.extents
    filters = _whole(transforms.filters, Reshape((count, _TAPS, _TAPS, channels * width))(panels))
    product = PatchProduct(
        _transposed(transforms.result), tuple(w.positions for w in windows), outputs
    )
    by_pair = Reshape((count, len(transforms.image) ** 2, channels, width))(filters)
    return product(patches, by_pair)


def _weights_gradient(y: Tensor, x: Tensor, windows: Windows, side: int, target: Target) -> Tensor:
    transforms, channels, outputs = _transforms(side), x.extents[-1], y.extents[-1]
    points = len(transforms.image)

    def by_pair(values: Tensor) -> Tensor:
        shape = math.prod(values.extents[:3]), points**2, values.extents[-1]
        return moveaxis(Reshape(shape)(values), 1, 0)

    results = tuple(replace(w, length=w.positions, before=0) for w in windows)
    sums = MatMul()(
        by_pair(_patches(transforms.result, y, results, side)).mT,
        by_pair(_patches(transforms.image, x, windows, side)),
    )
    squares = Reshape((1, points, points, outputs * channels))(sums)
    taps = _whole(_transposed(transforms.filters), squares)
    return moveaxis(Reshape((_TAPS, _TAPS, outputs, channels))(taps), 2, 0)


def _patches(matrix: Matrix, x: Tensor, windows: Windows, side: int) -> Tensor:
    patches = tuple(
        replace(w, taps=len(matrix[0]), stride=side, positions=ceil_divide(w.positions, side))
        for w in windows
    )
    return PatchTransform(matrix, patches)(x)


def _whole(matrix: Matrix, x: Tensor) -> Tensor:
    """The transform of images that are one patch each."""
    length = len(matrix[0])
    return PatchTransform(matrix, (Window(length, length, 1, 1, 0, 1),) * 2)(x)


def _transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))
