"""What users may ask of the compiler."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from stitchwork.loops.dtypes import DType


class OptimizationProfile(enum.IntEnum):
    """With `POWER_EFFICIENCY`, threads that wait for work or for a GPU sleep and never spin."""

    PERFORMANCE = 0
    POWER_EFFICIENCY = 1


class FastMath(enum.IntFlag, boundary=enum.STRICT):
    """Precision that an executable may give up for speed. Each is a permission, not an order."""

    NONE = 0
    FLOAT16_INTERMEDIATES = 2
    """Winograd convolution may hold its transformed values in float16."""
    TF32 = 4
    """Products may round float32 operands to 10 bits of mantissa."""


@dataclass(frozen=True)
class Options:
    optimization_level: int = 1
    """0 leaves out the rules, the folding and the stitching."""
    profile: OptimizationProfile = OptimizationProfile.PERFORMANCE
    fast_math: FastMath = FastMath.NONE
    deterministic: bool = True
    precision: DType = DType.float32
    """The type that float32 products, and the work between them, may be done in."""
    debug_nans: bool = False
    autotune: bool = False
