"""The part of Metal that MPSGraph and MPS programs use. It has Foundation's names too."""

from stitchwork.objc.bridge.constants import apple_names
from stitchwork.objc.bridge.objects import suggestions_for
from stitchwork.objc.Foundation import *
from stitchwork.objc.mtl import constants as _constants
from stitchwork.objc.mtl.commands import MTLCommandBuffer, MTLCommandQueue
from stitchwork.objc.mtl.devices import (
    MTLBuffer,
    MTLCopyAllDevices,
    MTLCreateSystemDefaultDevice,
    MTLDevice,
)
from stitchwork.objc.mtl.structs import (
    MTLOrigin,
    MTLOriginMake,
    MTLRegion,
    MTLRegionMake2D,
    MTLRegionMake3D,
    MTLSize,
    MTLSizeMake,
)

globals().update(_constants.CONSTANTS)

__all__ = apple_names(globals())
__getattr__ = suggestions_for(__name__)
