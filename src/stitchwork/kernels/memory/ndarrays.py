"""Arrays of any rank and type in a buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stitchwork.kernels.errors import as_count, expect
from stitchwork.kernels.memory.buffers import Buffer, BufferArray, given_or_new
from stitchwork.loops.dtypes import DType, DTypeLike, as_dtype


class NDArray(BufferArray):
    """Row-major elements at byte `offset` of `buffer` or of a new one, for an executable to use."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = DType.float32,
        *,
        buffer: Buffer | None = None,
        offset: int = 0,
        device: str | None = None,
    ) -> None:
        listed = expect(shape, Sequence, "the shape")  # type: ignore[type-abstract]
        extents = tuple(as_count(extent, "an extent", least=0) for extent in listed)
        dtype, offset = as_dtype(dtype), as_count(offset, "offset", least=0)
        self._buffer = given_or_new(buffer, offset + math.prod(extents) * dtype.itemsize, device)
        self._view = self._buffer._view(dtype, extents, offset)
