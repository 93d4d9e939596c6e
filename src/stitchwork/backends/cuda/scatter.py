"""Instantiates `source/scatter_add.cu`, which explains the method."""

from __future__ import annotations

from stitchwork.backends.cuda.nvrtc import packaged_source
from stitchwork.loops.dtypes import DType


def limbs(dtype: DType) -> int:
    """The 64-bit words in each element's sum."""
    return 2 if dtype is DType.float64 else 1


def scatter_add_source(dtype: DType) -> str:
    return (
        f"using Value = {dtype};\n"
        f"using Bits = uint{max(dtype.bits, 32)};\n"
        f"constexpr bool is_float = {int(dtype.is_float)};\n"
        f"constexpr int limbs = {limbs(dtype)};\n"
    ) + packaged_source("scatter_add.cu")
