"""Takes the values that users feed, without a copy where the device can read them as they are."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stitchwork.errors import FeedError, GraphError
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import shapes_differ
from stitchwork.graph.values import as_values
from stitchwork.storage import dlpack
from stitchwork.storage.array import Array, lives_on, memory_of, upload
from stitchwork.storage.device import Device
from stitchwork.storage.dlpack import Strided
from stitchwork.storage.host import HOST


def describe(placeholder: Tensor) -> str:
    label = "" if placeholder.name is None else f" {placeholder.name!r}"
    return f"placeholder{label} ({placeholder.type}, made at {placeholder.node.site})"


def adopt(placeholder: Tensor, value: Any, device: Device) -> Strided:
    """`value` as memory on the device, in the placeholder's element type."""
    try:
        memory = _on_device(placeholder, value, device)
    except (GraphError, BufferError) as error:
        raise FeedError(f"{describe(placeholder)} cannot take its feed: {error}") from None
    if memory.dtype is not placeholder.dtype:
        raise FeedError(
            f"{describe(placeholder)} was fed {memory.dtype} values; convert them first"
        )
    return memory


def check_shape(placeholder: Tensor, shape: tuple[int, ...]) -> None:
    if placeholder.type.shape is not None and shapes_differ(placeholder.extents, shape):
        raise FeedError(f"{describe(placeholder)} was fed shape {list(shape)}")


def _on_device(placeholder: Tensor, value: Any, device: Device) -> Strided:
    if isinstance(value, Array):
        if lives_on(value, device):
            return memory_of(value)
    elif isinstance(value, np.ndarray):
        if value.dtype == placeholder.dtype.numpy:
            return _from_numpy(placeholder, value, device)
    elif hasattr(value, "__dlpack__") and tuple(value.__dlpack_device__()) == device.dlpack_id:
        memory = dlpack.unpack(value, stream=device.dlpack_stream(value))
        if device is not HOST or min(memory.strides or [0]) >= 0:
            return memory
    # Only Python's own numbers and lists, which have no element type, take the placeholder's.
    values = as_values(value, None if hasattr(value, "dtype") else placeholder.dtype)
    return memory_of(upload(values, device))


def _from_numpy(placeholder: Tensor, value: NDArray[Any], device: Device) -> Strided:
    flags = value.flags
    if device is HOST and flags.c_contiguous and flags.aligned:
        return Strided(value.ctypes.data, value, placeholder.dtype, value.shape, None)
    return memory_of(upload(value, device))
