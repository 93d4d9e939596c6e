"""Where an array's elements are, and how they get into and out of a run."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from stitchwork import kernels as kn
from stitchwork.objc.bridge.data_types import bits_of, packed_size

OpenShape: TypeAlias = tuple[int | None, ...] | None


class Coming(NamedTuple):
    """A result of a queued run."""

    future: Any
    number: int
    queue: sw.CommandQueue
    dtype: sw.DType
    foresee_shape: Callable[[], OpenShape]

    def wait(self) -> sw.Array:
        return self.future.result()[self.number]  # type: ignore[no-any-return]


class Contents(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def known_shape(self) -> OpenShape:
        """As much of it as can be told without waiting."""

    @property
    def dtype(self) -> sw.DType: ...
    @property
    def device(self) -> str: ...
    @property
    def in_place(self) -> Any:
        """An array for a run's `out`, if there is one."""

    def feed(self, commands: sw.CommandBuffer) -> Any:
        """The value at this point of the commands, for a run's feeds."""

    def receive(self, commands: sw.CommandBuffer, result: Coming) -> None:
        """Take the result of the run that was just encoded."""

    def read(self) -> NDArray[Any]: ...
    def write(self, values: NDArray[Any]) -> None: ...


class Held:
    """An array of its own."""

    def __init__(self, value: sw.Array | Coming, device: str) -> None:
        self._value, self.device = value, device

    @staticmethod
    def copy_of(values: NDArray[Any], device: str) -> Held:
        return Held(sw.to_device(values, device), device)

    @property
    def shape(self) -> tuple[int, ...]:
        shape: Any = self.known_shape
        return self._array().shape if shape is None or None in shape else tuple(shape)

    @property
    def known_shape(self) -> OpenShape:
        value = self._settled()
        return value.foresee_shape() if isinstance(value, Coming) else value.shape

    @property
    def dtype(self) -> sw.DType:
        return self._value.dtype

    @property
    def in_place(self) -> sw.Array | None:
        return value if isinstance(value := self._settled(), sw.Array) else None

    def feed(self, commands: sw.CommandBuffer) -> Any:
        if isinstance(value := self._settled(), Coming) and value.queue is commands.queue:
            return value.future[value.number]
        return self._array()

    def receive(self, commands: sw.CommandBuffer, result: Coming) -> None:
        self._value = result

    def read(self) -> NDArray[Any]:
        return np.asarray(self._array())

    def write(self, values: NDArray[Any]) -> None:
        """In place, since work that is encoded but not yet committed must see it."""
        if (array := self.in_place) is None:
            self._value = sw.to_device(values, self.device)
        else:
            _copier(self.dtype, self.device).run([values], out=[array])

    def _settled(self) -> sw.Array | Coming:
        value = self._value
        if isinstance(value, Coming) and value.future.done() and not value.future.exception():
            self._value = value = value.wait()
        return value

    def _array(self) -> sw.Array:
        return value.wait() if isinstance(value := self._value, Coming) else value


@functools.cache
def _copier(dtype: sw.DType, device: str) -> sw.Executable:
    x = sw.Graph().placeholder(None, dtype)
    return sw.compile([x], [x], device=device)


class _Packing(NamedTuple):
    """How elements lie in bytes. Small executables convert them, in the order of the queue."""

    shape: tuple[int, ...]
    dtype: sw.DType
    pieces: int
    """Equal parts that lie apart, such as the images of a batch."""
    row_bytes: int | None
    is_unorm: bool

    @property
    def rows(self) -> tuple[int, int, int]:
        """In one piece: their number, the bytes that each fills, and the distance between them."""
        count = math.prod(self.shape) // self.pieces
        if self.row_bytes is None or not count:
            return 1, *[packed_size((count,), self.dtype)] * 2  # type: ignore[return-value]
        length = math.prod(self.shape[-1:])
        return count // length, packed_size((length,), self.dtype), self.row_bytes

    @property
    def span(self) -> int:
        count, width, pitch = self.rows
        return (count - 1) * pitch + width

    def _as_rows(self, piece: sw.Tensor) -> sw.Tensor:
        count, width, pitch = self.rows
        return sw.reshape(sw.pad(piece, [(0, pitch - width)]), (count, pitch))

    def decode(self, *pieces: sw.Tensor) -> sw.Tensor:
        count, width, _ = self.rows
        rows = sw.reinterpret(sw.concat([self._as_rows(x)[:, :width] for x in pieces]), self.dtype)
        y = sw.reshape(rows[:, : math.prod(self.shape) // (count * self.pieces)], self.shape)
        return sw.astype(y, sw.float32) / (2 ** bits_of(self.dtype) - 1) if self.is_unorm else y

    def encode(self, y: sw.Tensor, *pieces: sw.Tensor) -> list[sw.Tensor]:
        """The pieces' new bytes. The gaps between rows keep their old ones."""
        count, width, _ = self.rows
        if self.is_unorm:
            y = sw.astype(sw.round(sw.clip(y, 0, 1) * (2 ** bits_of(self.dtype) - 1)), self.dtype)
        length = math.prod(self.shape) // (count * self.pieces)
        spare = width * 8 // bits_of(self.dtype) - length
        rows = sw.pad(sw.reshape(y, (self.pieces, count, length)), [(0, 0), (0, 0), (0, spare)])
        updates = zip(pieces, sw.reinterpret(rows, sw.uint8), strict=True)
        merged = (sw.slice_update(self._as_rows(x), np.s_[:, :width], new) for x, new in updates)
        return [sw.reshape(x, -1)[: self.span] for x in merged]


@functools.lru_cache(64)
def _converter(packing: _Packing, device: str, encodes: bool) -> sw.Executable:
    graph = sw.Graph()
    pieces = [graph.placeholder(packing.span, sw.uint8) for _ in range(packing.pieces)]
    if not encodes:
        return sw.compile(pieces, [packing.decode(*pieces)], device=device)
    y = graph.placeholder(packing.shape, sw.float32 if packing.is_unorm else packing.dtype)
    return sw.compile([y, *pieces], packing.encode(y, *pieces), device=device)


class InBuffers:
    """Memory that the program can reach too, so it is read and written only when a run is."""

    def __init__(
        self,
        places: Sequence[tuple[kn.Buffer, int]],
        shape: tuple[int, ...],
        dtype: sw.DType,
        row_bytes: int | None = None,
        is_unorm: bool = False,
    ) -> None:
        """`places` has the buffer and the byte offset of each piece."""
        width = packed_size(shape[-1:], dtype)
        if row_bytes is not None and row_bytes < width:
            raise sw.ShapeError(f"a row has {width} bytes, so rowBytes cannot be {row_bytes}")
        is_dense = row_bytes is None or row_bytes * 8 == math.prod(shape[-1:]) * bits_of(dtype)
        self._packing = _Packing(
            shape, dtype, len(places), None if is_dense else row_bytes, is_unorm
        )
        self.shape = self.known_shape = shape
        self.dtype = sw.float32 if is_unorm else dtype
        (buffer, offset), self.in_place = places[0], None
        self.device = buffer.device
        # DLPack describes neither packed codes nor complex bfloat16, and a bool must be 0 or 1.
        is_plain = bits_of(dtype) >= 8 and dtype not in (sw.bool, sw.bcomplex32) and not is_unorm
        if is_plain and is_dense and len(places) == 1:
            self.in_place = kn.NDArray(shape, dtype, buffer=buffer, offset=offset)
        span = (self._packing.span,)
        self._pieces = [kn.NDArray(span, sw.uint8, buffer=b, offset=start) for b, start in places]

    def feed(self, commands: sw.CommandBuffer) -> Any:
        if self.in_place is not None:
            return self.in_place
        return commands.encode(
            _converter(self._packing, commands.queue.device, False), self._pieces
        )[0]

    def receive(self, commands: sw.CommandBuffer, result: Coming) -> None:
        encoder = _converter(self._packing, commands.queue.device, True)
        commands.encode(encoder, [result.future[result.number], *self._pieces], out=self._pieces)

    def read(self) -> NDArray[Any]:
        if self.in_place is not None:
            return self.in_place.values
        return np.asarray(_converter(self._packing, "cpu", False)(*self._on_host())[0])

    def write(self, values: NDArray[Any]) -> None:
        if self.in_place is not None:
            self.in_place.values[...] = values
        else:
            _converter(self._packing, "cpu", True).run(
                [values, *self._on_host()], out=self._on_host()
            )

    def _on_host(self) -> list[NDArray[Any]]:
        return [piece.values for piece in self._pieces]
