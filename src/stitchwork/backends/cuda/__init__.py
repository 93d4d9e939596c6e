"""Generated CUDA kernels, cuBLASLt and cuDNN, replayed as a CUDA graph."""

from stitchwork.compiler.backend import Backend
from stitchwork.errors import DeviceError


def open_backend(ordinal: int) -> Backend:
    raise DeviceError("this build has no CUDA back end")
