"""Resizing, grid sampling and suppression."""

from __future__ import annotations

from functools import partial
from typing import Any

import stitchwork as sw
from stitchwork.objc.graph.operands import as_element, extent, gradient_of
from stitchwork.objc.graph.recording import op


def resize(
    x: sw.Tensor,
    size: Any,
    mode: Any,
    nearest_rounding_mode: Any = 0,
    center_result: bool = False,
    align_corners: bool = False,
    scale_offset: sw.Tensor | None = None,
    scale: sw.Tensor | None = None,
    offset: sw.Tensor | None = None,
    layout: Any = None,
) -> sw.Tensor:
    if scale_offset is not None:
        scale, offset = sw.split(scale_offset, (2, 2))
    return sw.resize(
        x,
        size,
        mode=mode,
        layout=layout,
        center=center_result,
        align_corners=align_corners,
        rounding=nearest_rounding_mode,
        scale=scale,
        offset=offset,
    )


def resize_gradient(g: sw.Tensor, input: sw.Tensor, layout: Any = None, **options: Any) -> Any:
    """The incoming gradient has the size that was resized to."""
    height = -3 if layout in (sw.Layout.NHWC.value, sw.Layout.HWC.value) else -2
    size = sw.shape(g) if layout is None else [extent(g, height), extent(g, height + 1)]
    return gradient_of(resize)(g, input, size, layout=layout, **options)


def _add_resizing(forward: str, backward: str, mode: str, /, **fixed: Any) -> None:
    flags = f"{mode}centerResult:alignCorners:"
    forms = (
        f"{flags}layout:",
        f"scaleOffsetTensor:{mode}layout:",
        f"scaleTensor:offsetTensor:{mode}",
    )
    for form in (*forms, flags):
        op(f"{forward}:sizeTensor:{form}", by_keyword=True)(partial(resize, **fixed))
    for form in forms:
        op(f"{backward}:input:{form}", by_keyword=True)(partial(resize_gradient, **fixed))


op("resizeTensor:size:mode:centerResult:alignCorners:layout:", by_keyword=True)(resize)
_add_resizing("resizeTensor", "resizeWithGradientTensor", "mode:")
_add_resizing(
    "resizeNearestWithTensor",
    "resizeNearestWithGradientTensor",
    "nearestRoundingMode:",
    mode="nearest",
)
_add_resizing("resizeBilinearWithTensor", "resizeBilinearWithGradientTensor", "", mode="bilinear")

_SAMPLE = (
    "sampleGridWithSourceTensor:coordinateTensor:layout:normalizeCoordinates:relativeCoordinates:"
    "alignCorners:paddingMode:"
)


@op(
    f"{_SAMPLE}samplingMode:constantValue:",
    f"{_SAMPLE}nearestRoundingMode:constantValue:",
    by_keyword=True,
)
def sample_grid(
    x: sw.Tensor,
    coordinate: sw.Tensor,
    layout: Any,
    normalize_coordinates: bool,
    relative_coordinates: bool,
    align_corners: bool,
    padding_mode: Any,
    constant_value: float,
    sampling_mode: Any = "nearest",
    nearest_rounding_mode: Any = 0,
) -> sw.Tensor:
    return sw.grid_sample(
        x,
        coordinate,
        mode=sampling_mode,
        boundary=padding_mode,
        value=as_element(constant_value, x.dtype),
        normalized=normalize_coordinates,
        relative=relative_coordinates,
        align_corners=align_corners,
        rounding=nearest_rounding_mode,
        layout=layout,
    )


@op(
    "nonMaximumSuppressionWithBoxesTensor:scoresTensor:[classIndicesTensor:]IOUThreshold:"
    "scoreThreshold:perClassSuppression:coordinateMode:"
)
def suppress(*arguments: Any) -> sw.Tensor:
    *tensors, iou, score, per_class, mode = arguments
    return sw.non_max_suppression(
        *tensors,
        iou_threshold=iou,
        score_threshold=score,
        per_class=per_class,
        coordinates=mode,
    )
