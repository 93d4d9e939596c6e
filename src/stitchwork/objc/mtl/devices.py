"""Devices and their buffers."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import stitchwork as sw
from stitchwork import kernels as kn
from stitchwork.objc.bridge.objects import NSObject
from stitchwork.objc.bridge.values import NSArray, Pointer, bytes_of

if TYPE_CHECKING:
    from stitchwork.objc.mtl.commands import MTLCommandQueue

_STORAGE_MODE_BITS = 0xF0


class MTLDevice(NSObject):
    """One of Stitchwork's devices, whose name it has."""

    _name: str

    def name(self) -> str:
        return self._name

    def hasUnifiedMemory(self) -> bool:
        return True

    def newCommandQueue(self) -> MTLCommandQueue:
        from stitchwork.objc.mtl.commands import MTLCommandQueue  # A queue tells its device.

        queue = MTLCommandQueue.new()
        queue._native = sw.CommandQueue(self._name)
        return queue

    def newBufferWithLength_options_(self, length: int, options: int) -> MTLBuffer:
        mode: Any = options & _STORAGE_MODE_BITS
        return buffer_over(kn.Buffer(length, storage_mode=mode, device=self._name))

    def newBufferWithBytes_length_options_(self, data: Any, length: int, options: int) -> MTLBuffer:
        raw, buffer = bytes_of(data, length), self.newBufferWithLength_options_(length, options)
        buffer._native.contents[:] = raw[:length]
        return buffer


@functools.cache
def device_named(name: str) -> MTLDevice:
    device = MTLDevice.new()
    device._name = name
    return device


def MTLCreateSystemDefaultDevice() -> MTLDevice:
    """The one that `STITCHWORK_DEVICE` names, else a usable GPU, else the CPU."""
    return device_named(sw.CommandQueue().device)


def MTLCopyAllDevices() -> NSArray:
    """Just the default device."""
    return NSArray.arrayWithObject_(MTLCreateSystemDefaultDevice())


class MTLBuffer(NSObject):
    """Memory that the host and the device share, whatever its storage mode."""

    _native: kn.Buffer
    _properties = {"label": None}

    def device(self) -> MTLDevice:
        return device_named(self._native.device)

    def length(self) -> int:
        return self._native.nbytes

    def contents(self) -> Pointer:
        return Pointer(self._native.contents)

    def didModifyRange_(self, range: Any) -> None:
        """Work sees every write that came before its commit, so nothing need be done."""


def buffer_over(native: kn.Buffer) -> MTLBuffer:
    buffer = MTLBuffer.new()
    buffer._native = native
    return buffer
