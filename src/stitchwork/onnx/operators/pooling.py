"""Pooling over any number of spatial axes up to four."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.convolution import Sliding
from stitchwork.onnx.operators.elementwise import widened
from stitchwork.onnx.sizes import as_type, entries, extents, rank, with_rank, zeros
from stitchwork.onnx.translators import Node, translates


class _Pooling(Sliding):
    def __init__(self, *, kernel_shape: Sequence[int], ceil_mode: int = 0, **sliding: Any) -> None:
        super().__init__(len(kernel_shape), **sliding)
        if not 1 <= self.count <= 4:
            raise OnnxError(f"pooling over {self.count} axes is not supported")
        self.taps, self.declared_pads = list(kernel_shape), self.pads
        if ceil_mode and self.style is None:
            # Rounding up is more padding, but not so much that a window could start in it.
            axes = zip(self.pads, self.strides, self.reaches(self.taps), strict=True)
            self.pads = [(a, min(b + step - 1, reach - 1)) for (a, b), step, reach in axes]

    def apply(
        self, x: Tensor, of_image: Callable[..., Any], of_any: Callable[..., Any], **options: Any
    ) -> Any:
        x, spare = with_rank(x, self.count + 2), (2 if self.count <= 2 else 4) - self.count
        options |= {"stride": [1] * spare + self.strides, "dilation": [1] * spare + self.dilations}
        options["padding"] = self.style or [(0, 0)] * spare + self.pads
        if self.count != 1:
            return (of_image if self.count == 2 else of_any)(x, [1] * spare + self.taps, **options)
        return sw.squeeze(of_image(sw.expand_dims(x, 2), [1, *self.taps], **options), 2)

    def means(self, x: Tensor, include_padding: bool) -> Any:
        return self.apply(x, sw.avg_pool2d, sw.avg_pool4d, include_padding=include_padding)


@translates("MaxPool")
def max_pool(x: Tensor, *, storage_order: int = 0, node: Node, **attributes: Any) -> Any:
    pooling = _Pooling(**attributes)
    maxima = pooling.apply(x, sw.max_pool2d, sw.max_pool4d)
    if not node.wants(1):
        return maxima
    batch, channels, *lengths = extents(with_rank(x, pooling.count + 2))
    taps, spare = pooling.taps, 4 - pooling.count
    _, places = sw.max_pool4d_with_indices(
        sw.reshape(x, [batch, channels, *[1] * spare, *lengths]),
        [1] * spare + taps,
        stride=[1] * spare + pooling.strides,
        dilation=[1] * spare + pooling.dilations,
        padding=pooling.style or [(0, 0)] * spare + pooling.pads,
    )
    places = sw.astype(sw.reshape(places, extents(maxima)), sw.int64)
    if storage_order:
        digits = [places // math.prod(lengths[k + 1 :]) % n for k, n in enumerate(lengths)]
        places = reduce(sw.add, [digit * math.prod(lengths[:k]) for k, digit in enumerate(digits)])
    row, channel = (sw.astype(sw.coordinates_like(maxima, k), sw.int64) for k in (0, 1))
    return maxima, (row * channels + channel) * math.prod(lengths) + places


@translates("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, **attributes: Any) -> Any:
    pooling = _Pooling(**attributes)
    if not count_include_pad or "pads" not in attributes or pooling.pads == pooling.declared_pads:
        return pooling.means(x, bool(count_include_pad))
    # As in ONNX's reference, what rounding up adds to declared padding does not count.
    pairs = list(zip(pooling.declared_pads, pooling.pads, strict=True))
    x = sw.pad(x, [(0, 0), (0, 0), *((a, min(b, end)) for (a, b), (_, end) in pairs)])
    pooling.pads = [(0, max(end - b, 0)) for (_, b), (_, end) in pairs]
    return pooling.means(x, False)


@translates("LpPool", since=2)
def lp_pool(x: Tensor, *, p: int = 2, **attributes: Any) -> Tensor:
    pooling = _Pooling(**attributes)
    sums = pooling.means(abs(widened(x)) ** p, True) * math.prod(pooling.taps)
    return as_type(sums ** (1 / p), x.dtype)


def _spatial(x: Tensor) -> dict[str, Any]:
    return {"axis": list(range(2, rank(x))), "keepdims": True}


@translates("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return sw.mean(x, **_spatial(x))


@translates("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return sw.max(x, **_spatial(x))


@translates("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return as_type(sw.sum(abs(widened(x)) ** p, **_spatial(x)) ** (1 / p), x.dtype)


@translates("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    **sliding: Any,
) -> Tensor:
    windows = Sliding(len(kernel_shape), **sliding)
    batch, channels, *positions = extents(with_rank(x, windows.count + 2))
    axes = zip(positions, windows.strides, kernel_shape, windows.pads, strict=True)
    shape = [batch, channels, *((n - 1) * step + taps - sum(pair) for n, step, taps, pair in axes)]
    shape = shape if output_shape is None else entries(output_shape, len(shape))
    flat = zeros(x.graph, [math.prod(shape)], x.dtype)
    flat = sw.scatter(flat, sw.reshape(indices, [-1]), sw.reshape(x, [-1]), mode="set")
    return sw.reshape(flat, shape)
