"""From a thread's flat counter to its place on a kernel's axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from stitchwork.backends.cuda.tiling import Tiling
from stitchwork.backends.cuda.writer import Writer
from stitchwork.loops.integers import Axis, Int, ceil_divide
from stitchwork.loops.kernel import Kernel

_PATCH_BYTES = 64
"""The run of memory that neighbouring threads write in a transposing copy."""


class _Digit(NamedTuple):
    """One place of a flat counter. Each of its `radix` values moves `axis` on by `step`."""

    axis: Axis
    radix: Int
    step: int


class Counter:
    """Counts the points of some axes, a vector at a time."""

    def __init__(self, axes: Sequence[Axis], kernel: Kernel, tiling: Tiling) -> None:
        self._axes, self._tiling = axes, tiling
        steps = {axis: tiling.width if axis is tiling.lane_axis else 1 for axis in axes}
        digits = [_Digit(axis, kernel.stop(axis) // step, step) for axis, step in steps.items()]
        digits = [
            d._replace(radix=ceil_divide(d.radix, tiling.repeats)) if d.axis is tiling.shared else d
            for d in digits
        ]
        if tiling.transposed in axes:
            digits = _in_patches(digits, tiling.transposed, kernel.stores[0].buffer.dtype.itemsize)
        self._digits = digits
        self.end: Int = math.prod(digit.radix for digit in digits)

    def locate(self, out: Writer, value: str, may_overshoot: bool) -> str:
        """Define the axes for the counter's `value`, and give the condition that it is in range.

        A thread beyond the end moves to the last point, so that its loads need no branch.
        """
        rest = out.declare("Unsigned", self._axes, value, with_lanes=False)
        conditions = []
        if may_overshoot:
            end = f"Unsigned({out[self.end]})"
            conditions.append(f"{rest} < {end}")
            rest = f"min({rest}, {end} - 1)"
        terms: dict[Axis, list[str]] = {axis: [] for axis in self._axes}
        for digit in reversed(self._digits):
            place = rest
            if digit is not self._digits[0]:
                place, rest = f"{rest} % {out[digit.radix]}", f"{rest} / {out[digit.radix]}"
            terms[digit.axis].append(place if digit.step == 1 else f"{place} * {digit.step}")
            if digit.axis is self._tiling.shared:
                terms[digit.axis].append(f"r * {out[digit.radix * digit.step]}")
        for axis in self._axes:
            start = " + ".join(terms[axis])
            has_lanes = axis is self._tiling.lane_axis
            if len(terms[axis]) > 1:  # The last patch or repeat may hang over the edge.
                start = out.declare("Index", self._axes, start, with_lanes=False)
                conditions.append(f"{start} < {out[axis.extent]}")
                last = axis.extent - (self._tiling.width if has_lanes else 1)
                start = f"min({start}, {out[last]})"
            out.names[axis] = out.declare("Index", [axis], start + " + l" * has_lanes)
        return " && ".join(conditions) or "true"


def _in_patches(digits: list[_Digit], transposed: Axis | None, itemsize: int) -> list[_Digit]:
    """Give each block a patch in which both its loads and its stores are runs of memory."""
    *others, (axis, radix, step) = digits
    run = max(_PATCH_BYTES // (step * itemsize), 1)
    return [
        *(digit for digit in others if digit.axis is not transposed),
        _Digit(axis, ceil_divide(radix, run), run * step),
        *(digit for digit in others if digit.axis is transposed),
        _Digit(axis, run, step),
    ]
