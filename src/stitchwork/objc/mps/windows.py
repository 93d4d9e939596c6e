"""`MPSCNNKernel`, whose properties choose the pixels and channels to work on."""

from __future__ import annotations

import dataclasses
from typing import Any

from stitchwork.objc.bridge.structs import Struct
from stitchwork.objc.mps.archiving import MPSKernel
from stitchwork.objc.mtl.structs import MTLRegion, MTLRegionMake3D, NSUIntegerMax, as_region

MPSRectNoClip = MTLRegionMake3D(0, 0, 0, NSUIntegerMax, NSUIntegerMax, NSUIntegerMax)


class MPSOffset(Struct):
    """A signed position in pixels."""

    x: int = 0
    y: int = 0
    z: int = 0


class MPSCNNKernel(MPSKernel):
    """A kernel that reads images through a window."""

    _getters = {
        "sourceFeatureChannelOffset": "window.source_channel_offset",
        "sourceFeatureChannelMaxCount": "window.source_channel_max_count",
        "destinationFeatureChannelOffset": "window.destination_channel_offset",
        "edgeMode": "window.edge_mode",
    }

    def offset(self) -> MPSOffset:
        return MPSOffset(*self._native.window.offset)

    def clipRect(self) -> MTLRegion:
        return MTLRegionMake3D(*dataclasses.astuple(self._native.window.clip))

    def setOffset_(self, offset: Any) -> None:
        self._change_window(offset=tuple(MPSOffset._of(offset)))

    def setClipRect_(self, region: Any) -> None:
        self._change_window(clip=as_region(region))

    def setSourceFeatureChannelOffset_(self, channel: int) -> None:
        self._change_window(source_channel_offset=channel)

    def setSourceFeatureChannelMaxCount_(self, count: int) -> None:
        self._change_window(source_channel_max_count=count)

    def setDestinationFeatureChannelOffset_(self, channel: int) -> None:
        self._change_window(destination_channel_offset=channel)

    def setEdgeMode_(self, mode: int) -> None:
        self._change_window(edge_mode=mode)

    def _change_window(self, **changes: Any) -> None:
        self._native.window = dataclasses.replace(self._native.window, **changes)
