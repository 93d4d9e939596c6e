"""Layout propagation: a tensor lies in memory in the order of the largest one it is made from.

So whatever follows a channels-last convolution stays channels-last, through any permutes, and
no kernel between two convolutions has to transpose.
"""

from __future__ import annotations

from collections.abc import Sequence

from stitchwork.loops.expr import walk
from stitchwork.loops.integers import Atom, Axis, Integer, Symbol, hint
from stitchwork.loops.scalars import Load, Scalar


def memory_order(value: Scalar, axes: Sequence[Axis]) -> list[Axis]:
    """`axes` from slowest to fastest, as they lie in the largest load that uses them all."""
    offsets = [
        (hint(node.buffer.size), node.offset)
        for node in walk([value])
        if isinstance(node, Load)
        and isinstance(node.offset, Integer)
        and node.offset.axes.issuperset(axes)
    ]
    if not offsets:
        return list(axes)
    _, leader = max(offsets, key=lambda pair: pair[0])
    return sorted(axes, key=lambda axis: -_mean_step(leader, axis))


def _mean_step(offset: Integer, axis: Axis) -> float:
    """An axis that moves only an index from data is taken to move it by one."""

    def offset_at(step: int, picked: int) -> int:
        def leaf(atom: Atom) -> int:
            if isinstance(atom, Symbol):
                return atom.value
            return step if atom is axis else picked if axis in atom.axes else 0

        return int(offset.compute(leaf))

    steps, origin = max(hint(axis.extent) - 1, 1), offset_at(0, 0)
    return abs(offset_at(steps, 0) - origin) / steps or abs(offset_at(0, 1) - origin)
