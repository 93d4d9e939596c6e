"""Generated CUDA kernels, cuBLASLt and cuDNN, replayed as a CUDA graph."""

from stitchwork.backends.cuda.requirements import require_gpu
from stitchwork.compiler.backend import Backend
from stitchwork.errors import DeviceError


def open_backend(ordinal: int) -> Backend:
    require_gpu(ordinal)
    try:
        from stitchwork.backends.cuda.backend import CudaBackend
    except ImportError as error:
        raise DeviceError(
            f"cuda:{ordinal} needs the cuda extra, which is not installed ({error});"
            ' run pip install ".[cuda]" in a clone of Stitchwork'
        ) from error
    return CudaBackend(ordinal)
