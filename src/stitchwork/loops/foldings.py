"""The associative operations with which scans and scatters combine elements."""

from __future__ import annotations

import enum
import math

import numpy as np

from stitchwork.loops.dtypes import DType, Number, value_range
from stitchwork.loops.scalars import Scalar, apply


class Folding(enum.Enum):
    """Values are the names of scalar operations. The last two are for floats, and skip NaN."""

    ADD = "add"
    MULTIPLY = "multiply"
    MAXIMUM = "maximum"
    MINIMUM = "minimum"
    FMAX = "fmax"
    FMIN = "fmin"

    def __call__(self, a: Scalar, b: Scalar) -> Scalar:
        return apply(self.value, a, b)

    @property
    def ufunc(self) -> np.ufunc:
        return getattr(np, self.value)  # type: ignore[no-any-return]

    def start(self, dtype: DType) -> Number:
        """The fold of no elements, which changes nothing that it is combined with."""
        if self in (Folding.ADD, Folding.MULTIPLY):
            return int(self is Folding.MULTIPLY)
        if self in (Folding.FMAX, Folding.FMIN):
            return math.nan
        return value_range(dtype)[self is Folding.MINIMUM]
