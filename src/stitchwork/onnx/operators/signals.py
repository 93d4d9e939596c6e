"""Fourier transforms. ONNX keeps real and imaginary parts along a last axis.

They are done in float64, since ONNX's cases hold even the smallest bins to a relative error.
"""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.shapes import adjusted
from stitchwork.onnx.sizes import (
    Size,
    are_known,
    as_axis,
    as_tensor,
    as_type,
    extent,
    iota,
    is_exactly,
    number,
    rank,
    with_rank,
)
from stitchwork.onnx.translators import translates
from stitchwork.onnx.types import dtype_of


def _joined(x: Tensor) -> Tensor:
    """A real or a complex tensor, without the last axis."""
    x = as_type(x, sw.float64)
    if is_exactly(extent(x, -1), 1):
        return x[..., 0]
    return sw.complex(x[..., 0], sw.sum(x[..., 1:], axis=-1))


def _parted(y: Tensor, dtype: sw.DType) -> Tensor:
    parts = [sw.real(y), sw.imag(y)] if y.dtype.is_complex else [y]
    return as_type(sw.stack(parts, axis=-1), dtype)


def _forward(signal: Tensor, onesided: int) -> Tensor:
    if onesided and not signal.dtype.is_complex:
        return sw.rfft(signal)
    return sw.fft(signal)[..., : extent(signal, -1) // 2 + 1] if onesided else sw.fft(signal)


def _fitted(x: Tensor, length: Size) -> Tensor:
    """With its last axis cut, or extended with zeros."""
    return adjusted(x, [(0, 0)] * (rank(x) - 1) + [(0, length - extent(x, -1))])


@translates("DFT", since=17)
def dft_with_axis_attribute(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, **flags: int
) -> Tensor:
    return dft(x, length, axis, **flags)


@translates("DFT", since=20)
def dft(
    x: Tensor, length: Any = None, axis: Any = -2, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    axis, count = number(axis), rank(x)
    axis = as_axis(axis, x) if are_known(axis) else axis % count
    signal = with_rank(sw.moveaxis(_joined(x), axis, -1), count - 1)
    if inverse and onesided:
        size = 2 * (extent(signal, -1) - 1) if length is None else number(length)
        half = _fitted(signal, size // 2 + 1)
        if are_known(size):
            y = sw.irfft(half, odd=size % 2 == 1)
        else:
            y = sw.cond(size % 2, lambda: sw.irfft(half, odd=True), lambda: sw.irfft(half))
    else:
        signal = signal if length is None else _fitted(signal, number(length))
        y = sw.ifft(signal) if inverse else _forward(signal, onesided)
    return _parted(with_rank(sw.moveaxis(y, -1, axis), count - 1), x.dtype)


@translates("STFT")
def stft(
    x: Tensor, step: Tensor, window: Tensor | None = None, length: Any = None, *, onesided: int = 1
) -> Tensor:
    signal = as_type(x, sw.float64) if x.ndim == 2 else _joined(with_rank(x, 3))
    if window is not None and (length is None or are_known(extent(window, 0))):
        length = extent(window, 0)
    size, hop = extent(signal, 1) if length is None else number(length), number(step)
    if are_known(hop) and hop < 1:
        raise OnnxError(f"the step between frames must be positive, not {hop}")
    starts = iota(x.graph, (extent(signal, 1) - size) // hop + 1) * hop
    frames = sw.gather(signal, starts[:, None] + iota(x.graph, size), axis=1)
    frames = frames if window is None else frames * as_type(window, frames.dtype)
    return _parted(_forward(frames, onesided), x.dtype)


@translates("MelWeightMatrix")
def mel_weight_matrix(
    bins: Tensor,
    length: Tensor,
    rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles whose corners are evenly spaced in mels, and rounded down to a frequency's row."""
    graph, count, size = bins.graph, number(bins), number(length)

    def real(value: Any) -> Tensor:
        return as_tensor(value, graph, sw.float64)

    low, high = (2595 * sw.log10(1 + real(number(f)) / 700) for f in (lowest, highest))
    mels = low + iota(graph, count + 2, sw.float64) * (high - low) / real(count + 2)
    corners = sw.floor(real(size + 1) * 700 * (sw.exp10(mels / 2595) - 1) / real(number(rate)))
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    rows = iota(graph, size // 2 + 1, sw.float64)[:, None]
    slopes = sw.where(
        rows < peak,
        sw.divide_no_nan(rows - left, peak - left),
        sw.divide_no_nan(right - rows, right - peak),
    )
    return sw.astype(sw.where(sw.equal(rows, peak), 1, sw.relu(slopes)), dtype_of(output_datatype))
