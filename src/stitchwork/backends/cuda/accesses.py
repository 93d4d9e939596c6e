"""How a kernel's loads and stores move through memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from stitchwork.loops.indexing import depends_on, stride_along
from stitchwork.loops.integers import Axis, Int, from_terms, hint, same, terms_of
from stitchwork.loops.kernel import Kernel, Store, varies_within
from stitchwork.loops.scalars import Load

Access: TypeAlias = Load | Store

_FAR = 8
"""Neighbouring threads that are this many elements apart share no sector of memory."""
_SMALL_BYTES = 4 << 20
_CACHE_BYTES = 64 << 20
"""About the largest L2 cache. What a kernel reads first of a larger buffer is gone by its end."""


class Assumptions:
    """What some code takes for granted about symbolic sizes. Unlike guards, they cost no plan.

    Code that assumes anything comes with general code too, and each binding picks between them.
    """

    def __init__(self, are_allowed: bool) -> None:
        self._are_allowed = are_allowed
        self.zeros: dict[Int, None] = {}
        """The sizes that must come to zero."""

    def grant(self, zeros: Iterable[Int]) -> bool:
        """Whether all these sizes may be taken as zero. From then on, they are."""
        unproven = [size for size in zeros if not same(size, 0)]
        if unproven and (not self._are_allowed or any(map(hint, unproven))):
            return False
        self.zeros.update(dict.fromkeys(unproven))
        return True


def remainders(value: Int, divisor: int) -> list[Int]:
    """Sizes that are all zero only if `value` is a multiple of the divisor at every point."""
    return [
        from_terms({tuple(atom for atom in monomial if atom.is_size): coefficient}) % divisor
        for monomial, coefficient in terms_of(value).items()
    ]


def misalignments(access: Access, axis: Axis, width: int) -> list[Int]:
    """Sizes that are all zero only if `width` steps along the axis can be one vector access."""
    stride = stride_along(access.offset, axis)
    is_ragged = isinstance(access, Load) and axis in access.mask.axes
    if stride is None or not same(stride, 1) or is_ragged or not access.buffer.is_aligned:
        return [1]
    return remainders(access.offset - axis, width)


def main_accesses(kernel: Kernel) -> list[Access]:
    """Those that happen at every step of the innermost loop, and so decide the speed."""
    accesses: list[Access] = [*kernel.loads, *kernel.stores]
    innermost = kernel.inner or kernel.axes
    return [a for a in accesses if any(depends_on(a.offset, axis) for axis in innermost)]


def large_loads(kernel: Kernel) -> list[Load]:
    """Those that change along the inner axes, in buffers that take a while to read."""
    loads = (load for load in kernel.loads if varies_within(load))
    return [load for load in loads if _bytes_of(load) > _SMALL_BYTES]


def only_reduces(kernel: Kernel) -> bool:
    """Whether it is one pass that stores nothing on the way, over one large input at most."""
    stages = kernel.stages
    return len(stages) == 1 and not stages[0].stores and len(large_loads(kernel)) <= 1


def overflows_cache(load: Load) -> bool:
    return _bytes_of(load) > _CACHE_BYTES


def _bytes_of(load: Load) -> int:
    return hint(load.buffer.size) * load.buffer.dtype.itemsize


def spread_along(access: Access, axis: Axis) -> int:
    """How far apart, up to `_FAR`, threads would be if they took neighbouring steps of an axis."""
    stride = stride_along(access.offset, axis)
    return _FAR // 2 if stride is None else min(abs(hint(stride)), _FAR)


def transposed_axis(kernel: Kernel) -> Axis | None:
    """The axis along which a large load is contiguous, if it is far from that along the last."""
    if len(kernel.axes) < 2 or hint(kernel.axes[-1].extent) < 2 * _FAR:
        return None
    for load in kernel.loads:
        if load.axes.issuperset(kernel.axes) and spread_along(load, kernel.axes[-1]) == _FAR:
            return next((axis for axis in kernel.axes if spread_along(load, axis) == 1), None)
    return None
