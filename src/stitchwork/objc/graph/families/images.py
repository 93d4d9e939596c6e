"""Resizing, grid sampling and suppression."""

from __future__ import annotations

from functools import partial
from typing import Any

import stitchwork as sw
from stitchwork.objc.graph.recording import as_element, op


def resize(
    x: sw.Tensor,
    size: Any = None,
    *,
    mode: Any,
    size_tensor: Any = None,
    nearest_rounding_mode: Any = 0,
    center_result: bool = False,
    align_corners: bool = False,
    scale_offset_tensor: Any = None,
    scale_tensor: Any = None,
    offset_tensor: Any = None,
    layout: Any = None,
) -> sw.Tensor:
    if scale_offset_tensor is not None:
        scale_tensor, offset_tensor = sw.split(scale_offset_tensor, (2, 2))
    return sw.resize(
        x,
        size_tensor if size is None else size,
        mode=mode,
        layout=layout,
        center=bool(center_result),
        align_corners=bool(align_corners),
        rounding=nearest_rounding_mode,
        scale=scale_tensor,
        offset=offset_tensor,
    )


def resize_gradient(gradient: sw.Tensor, input: sw.Tensor, **options: Any) -> Any:
    """The incoming gradient has the size that was resized to."""
    size = sw.shape(gradient)
    if (layout := options.get("layout")) is not None:
        is_channels_last = layout in (sw.Layout.NHWC.value, sw.Layout.HWC.value)
        size = size[-3:-1] if is_channels_last else size[-2:]
    return sw.pullback(resize, gradient, input, size, **options)


_FLAGS = "centerResult:alignCorners:"
_KINDS: list[tuple[str, str, dict[str, Any]]] = [
    ("resize", "mode:", {}),
    ("resizeNearest", "nearestRoundingMode:", {"mode": "nearest"}),
    ("resizeBilinear", "", {"mode": "bilinear"}),
]
for _name, _mode, _fixed in _KINDS:
    _forward = f"{_name}WithTensor:" if _fixed else "resizeTensor:"
    _forms = [
        f"{_mode}{_FLAGS}layout:",
        f"scaleOffsetTensor:{_mode}layout:",
        f"scaleTensor:offsetTensor:{_mode}",
    ]
    op(*(f"{_forward}sizeTensor:{form}" for form in [*_forms, _mode + _FLAGS]), by_keyword=True)(
        partial(resize, **_fixed)
    )
    op(*(f"{_name}WithGradientTensor:input:{form}" for form in _forms), by_keyword=True)(
        partial(resize_gradient, **_fixed)
    )
op(f"resizeTensor:size:mode:{_FLAGS}layout:", by_keyword=True)(resize)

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
    coordinate_tensor: sw.Tensor,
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
        coordinate_tensor,
        mode=sampling_mode,
        padding=padding_mode,
        value=as_element(constant_value, x.dtype),
        normalized=bool(normalize_coordinates),
        relative=bool(relative_coordinates),
        align_corners=bool(align_corners),
        rounding=nearest_rounding_mode,
        layout=layout,
    )


_THRESHOLDS = "IOUThreshold:scoreThreshold:perClassSuppression:coordinateMode:"


@op(
    f"nonMaximumSuppressionWithBoxesTensor:scoresTensor:{_THRESHOLDS}",
    f"nonMaximumSuppressionWithBoxesTensor:scoresTensor:classIndicesTensor:{_THRESHOLDS}",
)
def suppress(*arguments: Any) -> sw.Tensor:
    *tensors, iou, score, per_class, mode = arguments
    return sw.non_max_suppression(
        *tensors,
        iou_threshold=iou,
        score_threshold=score,
        per_class=bool(per_class),
        coordinates=mode,
    )
