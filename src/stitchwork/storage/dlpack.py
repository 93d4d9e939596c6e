"""DLPack capsules. NumPy's own support knows neither bfloat16 nor GPU memory."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any, NamedTuple

from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from stitchwork.errors import DTypeError
from stitchwork.loops.dtypes import DType
from stitchwork.storage.host import HOST, bytes_at

NO_STREAM = -1
"""Asks a producer for no ordering at all."""

_VERSION = (1, 0)
"""Later minor versions only add codes, and those that we do not know are refused."""
_READ_ONLY, _IS_COPIED = 1, 2
_HOST_DEVICE_TYPES = (1, 3)
"""Ordinary memory, and pinned."""


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    """What a capsule holds from DLPack 1.0 on. An older one begins with the tensor itself."""

    _fields_ = (
        ("major_version", ctypes.c_uint32),
        ("minor_version", ctypes.c_uint32),
        ("context_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


class _ExchangeTable(ctypes.Structure):
    """The functions that a producer's type may offer from DLPack 1.3 on."""

    _fields_ = (
        ("major_version", ctypes.c_uint32),
        ("minor_version", ctypes.c_uint32),
        ("unused", ctypes.c_void_p * 5),
        (
            "current_work_stream",
            ctypes.PYFUNCTYPE(
                ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_uint64)
            ),
        ),
    )


_KIND_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_CODES = {
    dtype: _KIND_CODES[kind]
    for dtype in DType
    if (kind := dtype.name.rstrip("0123456789")) in _KIND_CODES and not dtype.is_subbyte
}
_DTYPES = {(code, dtype.bits, 1): dtype for dtype, code in _CODES.items()}

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Strided(NamedTuple):
    """Memory that someone else laid out. Strides count elements; None means row-major."""

    address: int
    owner: object
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None


strided = functools.partial(tuple.__new__, Strided)
"""From a tuple of the fields, in half the time."""


def unpack(source: Any, **request: Any) -> Strided:
    """Look into a DLPack producer's tensor. The capsule stays unconsumed, and so frees it."""
    capsule = _export(source, request)
    tensor, _ = _contents(capsule)
    return _memory(source, capsule, tensor)


def unpack_writable(source: Any, **request: Any) -> Strided:
    capsule = _export(source, request)
    tensor, versioned = _contents(capsule)
    if _is_read_only(versioned):
        raise BufferError("it is read-only")
    return _memory(source, capsule, tensor)


def is_on_host(source: Any) -> bool:
    return source.__dlpack_device__()[0] in _HOST_DEVICE_TYPES


def working_stream(source: object, device_id: tuple[int, int]) -> int | None:
    """The handle of the stream that a producer now queues its work on, if it tells."""
    capsule = getattr(type(source), "__dlpack_c_exchange_api__", None)
    if capsule is None:
        return None
    table = _ExchangeTable.from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    if table.major_version != 1:
        return None
    stream = ctypes.c_uint64()
    table.current_work_stream(*device_id, stream)
    return stream.value


def to_numpy(source: Any) -> NDArray[Any]:
    """A producer's tensor on the host. The producer copies it there if it has to."""
    capsule = _export(source, {} if is_on_host(source) else {"dl_device": HOST.dlpack_id})
    tensor, versioned = _contents(capsule)
    if tensor.device_type not in _HOST_DEVICE_TYPES:
        raise BufferError("it is on another device, and its library has left it there")
    memory = _memory(source, capsule, tensor)
    itemsize, count = memory.dtype.itemsize, math.prod(memory.shape)
    raw = bytes_at(memory.address, count * itemsize, memory.owner).view(_stand_in(memory.dtype))
    raw.flags.writeable = not _is_read_only(versioned)
    if memory.strides is None:
        return raw.reshape(memory.shape).view(memory.dtype.numpy)
    strides = [stride * itemsize for stride in memory.strides]
    return as_strided(raw, memory.shape, strides).view(memory.dtype.numpy)


def pack(
    memory: Strided,
    nbytes: int,
    device_id: tuple[int, int],
    max_version: tuple[int, int] | None = None,
    is_copy: bool = False,
) -> Any:
    """A capsule for row-major memory. NumPy makes it and manages its life; we relabel it."""
    if memory.dtype not in _CODES:
        raise BufferError(f"DLPack cannot describe {memory.dtype} elements; use np.asarray")
    stand_in = bytes_at(memory.address, nbytes, memory.owner).view(_stand_in(memory.dtype))
    capsule = stand_in.reshape(memory.shape).__dlpack__(max_version=max_version)
    tensor, versioned = _contents(capsule)
    if versioned is not None and is_copy:
        versioned.flags |= _IS_COPIED
    tensor.code = _CODES[memory.dtype]
    tensor.device_type, tensor.device_id = device_id
    tensor.data = memory.address if nbytes else 0
    return capsule


def _export(source: Any, request: dict[str, Any]) -> object:
    try:
        return source.__dlpack__(max_version=_VERSION, **request)
    except TypeError:  # The standard has a consumer find out in this way that a producer is older.
        if "dl_device" in request:
            raise BufferError("it is on another device, and its library offers no copy") from None
        return source.__dlpack__(**request)


def _contents(capsule: object) -> tuple[_DLTensor, _VersionedTensor | None]:
    """A producer may give either form, whichever was asked for."""
    try:
        versioned = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    except ValueError:
        try:
            return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), None
        except ValueError:
            raise BufferError("its __dlpack__ gave no unused DLPack capsule") from None
    if versioned.major_version != _VERSION[0]:
        raise BufferError(f"it speaks DLPack {versioned.major_version}, not {_VERSION[0]}")
    return versioned.tensor, versioned


def _memory(source: object, capsule: object, tensor: _DLTensor) -> Strided:
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise DTypeError(f"{getattr(source, 'dtype', 'this DLPack type')} is not supported")
    rank = tensor.ndim
    shape = tuple(tensor.shape[:rank]) if rank else ()
    strides = None
    if tensor.strides and not _is_row_major(shape, given := tuple(tensor.strides[:rank])):
        # Some releases of CuPy divide a negative stride as unsigned. In bytes, it is right.
        strides = tuple(ctypes.c_int64(n * dtype.itemsize).value // dtype.itemsize for n in given)
    return Strided(tensor.data + tensor.byte_offset, capsule, dtype, shape, strides)


def _is_read_only(versioned: _VersionedTensor | None) -> bool:
    """Only a versioned capsule can tell."""
    return versioned is not None and bool(versioned.flags & _READ_ONLY)


def _stand_in(dtype: DType) -> str:
    """A type of the same size that NumPy itself has."""
    return "c16" if dtype is DType.complex128 else f"u{dtype.itemsize}"


@functools.lru_cache(256)
def _is_row_major(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    dense = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != dense:
            return 0 in shape
        dense *= extent
    return True
