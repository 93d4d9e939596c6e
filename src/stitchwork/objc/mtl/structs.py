"""Metal's structs. A plain tuple may stand for each."""

from typing import NamedTuple


class MTLOrigin(NamedTuple):
    """A position in pixels."""

    x: int = 0
    y: int = 0
    z: int = 0


class MTLSize(NamedTuple):
    """Extents in pixels."""

    width: int = 0
    height: int = 0
    depth: int = 0


class MTLRegion(NamedTuple):
    """A box of pixels."""

    origin: MTLOrigin = MTLOrigin()
    size: MTLSize = MTLSize()
