"""Metal's structs."""

from dataclasses import field
from typing import Any

from stitchwork import kernels as kn
from stitchwork.objc.bridge.structs import Struct

NSUIntegerMax = 2**64 - 1


class MTLOrigin(Struct):
    """A position in pixels."""

    x: int = 0
    y: int = 0
    z: int = 0


class MTLSize(Struct):
    """Extents in pixels."""

    width: int = 0
    height: int = 0
    depth: int = 0


class MTLRegion(Struct):
    """A box of pixels."""

    origin: MTLOrigin = field(default_factory=MTLOrigin)
    size: MTLSize = field(default_factory=MTLSize)

    def __post_init__(self) -> None:
        self.origin, self.size = MTLOrigin._of(self.origin), MTLSize._of(self.size)


MTLOriginMake, MTLSizeMake = MTLOrigin, MTLSize


def MTLRegionMake3D(x: int, y: int, z: int, width: int, height: int, depth: int) -> MTLRegion:
    return MTLRegion(MTLOrigin(x, y, z), MTLSize(width, height, depth))


def MTLRegionMake2D(x: int, y: int, width: int, height: int) -> MTLRegion:
    return MTLRegionMake3D(x, y, 0, width, height, 1)


def as_region(region: Any) -> kn.Region:
    """Sizes are unsigned, so -1 is the largest, as in Apple's own `MPSRectNoClip`."""
    origin, size = MTLRegion._of(region)
    return kn.Region(*origin, *(NSUIntegerMax if extent == -1 else extent for extent in size))
