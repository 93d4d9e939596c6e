"""cuFFT's plans. The library is loaded when the first one is made."""

from __future__ import annotations

import functools
from typing import Any

from cuda.pathfinder import DynamicLibNotFoundError
from nvmath.bindings import cufft

from stitchwork.backends.cuda.device import Gpu
from stitchwork.backends.cuda.library import Pointers
from stitchwork.errors import DeviceError, OutOfMemoryError
from stitchwork.loops.dtypes import DType

_MOST_PLANS = 64
"""Each holds code and tables on the GPU."""
_DOUBLE_KINDS = {"C2C": "Z2Z", "R2C": "D2Z", "C2R": "Z2D"}


class Plan:
    """For a batch of packed signals, out of place. `kind` is "C2C", "R2C" or "C2R"."""

    def __init__(
        self, gpu: Gpu, kind: str, dtype: DType, batch: int, lengths: tuple[int, ...], inverse: bool
    ) -> None:
        self._direction = 1 if inverse else -1
        self._subject = f"{batch} transforms of shape {list(lengths)}"
        code = cufft.Type[_DOUBLE_KINDS[kind] if dtype is DType.float64 else kind]
        packed = 0, 1, 1
        try:
            self._handle = cufft.create()
            gpu.release_with(self, functools.partial(cufft.destroy, self._handle))
            cufft.set_auto_allocation(self._handle, 0)
            self.workspace_bytes: int = cufft.make_plan_many64(
                self._handle, len(lengths), lengths, *packed, *packed, code, batch
            )
        except DynamicLibNotFoundError as error:
            raise DeviceError(
                "a Fourier transform on a GPU needs cuFFT, which is not installed;"
                ' run pip install ".[cuda]" in a clone of Stitchwork'
            ) from error
        except cufft.cuFFTError as error:
            raise self._failure(error) from error

    def enqueue(self, pointers: Pointers, stream: Any) -> None:
        try:
            cufft.set_stream(self._handle, int(stream))
            cufft.set_work_area(self._handle, pointers.workspace)
            cufft.xt_exec(self._handle, pointers.first, pointers.output, self._direction)
        except cufft.cuFFTError as error:
            raise self._failure(error) from error

    def _failure(self, error: Any) -> DeviceError:
        kind = OutOfMemoryError if error.status == cufft.Result.ALLOC_FAILED else DeviceError
        return kind(f"cuFFT failed on {self._subject}: {error}")


plan_for = functools.lru_cache(_MOST_PLANS)(Plan)
