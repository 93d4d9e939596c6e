"""Arrays that a caller gives for the results. A plan writes straight into those that allow it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from stitchwork.errors import DTypeError, FeedError
from stitchwork.graph.types import class_name
from stitchwork.loops.dtypes import DType, as_dtype
from stitchwork.storage import dlpack
from stitchwork.storage.array import Array, address_of, array_over, memory_on
from stitchwork.storage.device import Device
from stitchwork.storage.dlpack import Strided
from stitchwork.storage.host import HOST


class Destinations:
    def __init__(self, arrays: Sequence[Any], feeds: Sequence[Strided], device: Device) -> None:
        self._device, self._must_wait = device, False
        self._targets = [self._adopt(number, array) for number, array in enumerate(arrays)]
        self._feeds = feeds
        for (j, a), (k, b) in combinations(enumerate(self._targets), 2):
            if _overlap(a, b, device):
                raise FeedError(f"out[{j}] and out[{k}] share memory")

    def arrays_for(self, types: Sequence[tuple[tuple[int, ...], DType]]) -> tuple[Array, ...]:
        """Where the plan is to write. It comes before the run, so that a misfit changes nothing."""
        arrays = []
        for number, (target, (shape, dtype)) in enumerate(zip(self._targets, types, strict=True)):
            if target.shape != shape or target.dtype not in (dtype, dtype.numpy):
                raise FeedError(
                    f"out[{number}] is {target.dtype}{list(target.shape)},"
                    f" but the result is {dtype}{list(shape)}"
                )
            is_direct = (
                isinstance(target, Strided)
                and target.address % self._device.alignment == 0
                and not any(_overlap(target, feed, self._device) for feed in self._feeds)
            )
            arrays.append(
                array_over(target, self._device) if is_direct else Array(self._device, shape, dtype)
            )
        return tuple(arrays)

    def fill(self, results: Sequence[Array]) -> None:
        for target, result in zip(self._targets, results, strict=True):
            if not isinstance(target, Strided):
                target[...] = np.asarray(result)
            elif target.address != address_of(result):
                self._device.copy(target.address, address_of(result), result.nbytes)
        self._device.borrow([target for target in self._targets if isinstance(target, Strided)])
        if self._must_wait:
            self._device.marker()()

    def _adopt(self, number: int, array: Any) -> Any:
        """Row-major memory on the device, or else a NumPy array to copy into."""
        device, label = self._device, f"out[{number}]"
        if memory := memory_on(array, device):
            return memory
        if not hasattr(array, "__dlpack__"):
            raise FeedError(f"{label} must be an array, not {class_name(array)}")
        try:
            if device is not HOST and tuple(array.__dlpack_device__()) == device.dlpack_id:
                stream = device.dlpack_stream(array)
                # An array that works on another stream cannot know when ours is done.
                self._must_wait |= stream != dlpack.NO_STREAM
                memory = dlpack.unpack_writable(array, stream=stream)
                if memory.strides is not None:
                    raise BufferError(f"on {device} it must be contiguous")
                return memory
            if not dlpack.is_on_host(array):
                raise BufferError(f"it is neither on the CPU nor on {device}")
            values = (
                np.asarray(array)
                if isinstance(array, np.ndarray | Array)
                else dlpack.to_numpy(array)
            )
        except BufferError as error:
            raise FeedError(f"{label} cannot take a result: {error}") from None
        if not values.flags.writeable:
            raise FeedError(f"{label} is read-only")
        if values.size and any(
            n > 1 and not step for n, step in zip(values.shape, values.strides, strict=True)
        ):
            raise FeedError(f"{label} is a broadcast, whose elements share memory")
        if (
            device is HOST
            and values.dtype.isnative
            and values.flags.c_contiguous
            and values.flags.aligned
        ):
            with suppress(DTypeError):  # `arrays_for` names the type that it should have had.
                return Strided(
                    values.ctypes.data, values, as_dtype(values.dtype), values.shape, None
                )
        return values


def _overlap(a: Any, b: Any, device: Device) -> bool:
    if isinstance(a, Strided) and isinstance(b, Strided):
        (start, end), (first, last) = _span(a), _span(b)
        return max(start, first) < min(end, last)
    if device is HOST:
        a, b = (np.asarray(array_over(x, HOST)) if isinstance(x, Strided) else x for x in (a, b))
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)


def _span(memory: Strided) -> tuple[int, int]:
    """A feed on a GPU may have negative strides, and then reaches below its address."""
    reaches = [math.prod(memory.shape) - 1]
    if memory.strides is not None:
        reaches = [(n - 1) * step for n, step in zip(memory.shape, memory.strides, strict=True)]
    first, last = sum(min(n, 0) for n in reaches), sum(max(n, 0) for n in reaches)
    size, is_empty = memory.dtype.itemsize, 0 in memory.shape
    start = memory.address + first * size
    return start, start if is_empty else memory.address + (last + 1) * size
