"""From a descriptor of sliding windows, which has X before Y, to keywords that have H before W."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.objc.bridge.objects import expect
from stitchwork.objc.graph.descriptors import Descriptor

_EXPLICIT = sw.PaddingStyle.EXPLICIT.value, sw.PaddingStyle.EXPLICIT_OFFSET.value
_SIDES = {"Z": ("Front", "Back"), "Y": ("Top", "Bottom"), "X": ("Left", "Right")}


def _padding(descriptor: Any, amounts: list[int]) -> Any:
    """`amounts` is flat: before and after for each axis in turn."""
    style = descriptor.paddingStyle() if hasattr(descriptor, "paddingStyle") else _EXPLICIT[0]
    if style in _EXPLICIT:
        return [amounts[k : k + 2] for k in range(0, len(amounts), 2)]
    if style not in {member.value for member in sw.PaddingStyle}:
        raise sw.GraphError(f"{style} is not an MPSGraphPaddingStyle")
    return sw.PaddingStyle(style)


def by_axis(descriptor: Any, kind: type[Descriptor], axes: str = "YX") -> dict[str, Any]:
    """Of a descriptor with a property for each axis."""
    expect(descriptor, kind, "the descriptor")

    def get(*words: str) -> Any:
        return getattr(descriptor, "".join(words))()

    return {
        "stride": [get("strideIn", axis) for axis in axes],
        "dilation": [get("dilationRateIn", axis) for axis in axes],
        "padding": _padding(descriptor, [get("padding", side) for k in axes for side in _SIDES[k]]),
        "layout": descriptor.dataLayout(),
    }


def by_lists(
    descriptor: Any, kind: type[Descriptor], amounts: str = "paddingValues"
) -> dict[str, Any]:
    """Of a descriptor whose properties are lists."""
    expect(descriptor, kind, "the descriptor")
    for name, default in kind._properties.items():
        if isinstance(default, tuple) and len(getattr(descriptor, name)()) != len(default):
            raise sw.ShapeError(f"the descriptor's {name} must have {len(default)} entries")
    return {
        "stride": descriptor.strides(),
        "dilation": descriptor.dilationRates(),
        "padding": _padding(descriptor, getattr(descriptor, amounts)()),
    }
