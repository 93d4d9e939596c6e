"""How a kernel's loops meet the processor: the axis that is vectorized, and the loops it needs."""

from __future__ import annotations

from collections.abc import Sequence

from stitchwork.backends.cpu.operations import calls_libm
from stitchwork.backends.cpu.target import Target
from stitchwork.loops.indexing import stride_along
from stitchwork.loops.integers import Axis, Int, hint, same
from stitchwork.loops.kernel import Kernel
from stitchwork.loops.transforms import split_reduction, unroll

_LONGEST_UNROLLED = 16
_GATHER_COST = 8
_ENOUGH_ROWS = 64
_ROW_PIECE = 16384
_ENOUGH_COLUMNS = 16384
COLUMN_PIECE = 128
"""Rows of a piece: few enough that neighbouring strips of columns find its lines in the cache."""


def schedule(kernel: Kernel, target: Target) -> Sequence[Kernel]:
    """Unroll short reductions, and cut long ones that would leave threads without work."""
    axis = vector_axis(kernel, target)
    if axis is None or not kernel.inner:
        return [kernel]
    inner, parallel = kernel.inner_size, hint(kernel.parallel_size)
    if isinstance(inner, int) and inner <= _LONGEST_UNROLLED and not axis.is_inner:
        return [unroll(kernel)]
    enough, piece = (_ENOUGH_ROWS, _ROW_PIECE) if axis.is_inner else (_ENOUGH_COLUMNS, COLUMN_PIECE)
    if len(kernel.stages) > 1 or not kernel.stages[0].reductions:
        return [kernel]
    if parallel >= enough or hint(inner) < 4 * piece:
        return [kernel]
    # Cut the outermost axis whose single step is no more than a piece.
    below = hint(inner)
    for cut in kernel.inner:
        below //= hint(cut.extent)
        if below <= piece:
            break
    pieces, merge = split_reduction(kernel, cut, piece // below)
    return [pieces, *schedule(merge, target)]


def vector_axis(kernel: Kernel, target: Target) -> Axis | None:
    """The axis along which an element costs least; among equals, the innermost."""
    ragged = {axis for stop in kernel.stops.values() for axis in getattr(stop, "axes", ())}
    offsets = _offsets(kernel)

    def cost(axis: Axis) -> float:
        accesses = sum(1 if is_dense(offset, axis) else _GATHER_COST for offset in offsets)
        # A symbol that is small now may be large later, so it is given the benefit of the doubt.
        filled = (
            min(axis.extent, target.lanes()) if isinstance(axis.extent, int) else target.lanes()
        )
        finishing = _GATHER_COST / hint(kernel.inner_size) if axis.is_inner else 0
        return accesses / filled + finishing

    candidates = [axis for axis in kernel.axes + kernel.inner if axis not in ragged]
    return min(reversed(candidates), key=cost, default=None)


def lane_count(kernel: Kernel, axis: Axis, target: Target) -> int:
    lanes = target.lanes() * _registers_per_value(kernel, axis)
    while lanes > target.lanes() and (hint(axis.extent) < lanes or _wastes(axis.extent, lanes)):
        lanes //= 2
    while isinstance(axis.extent, int) and axis.extent <= lanes // 2:
        lanes //= 2
    return lanes


def gathers(kernel: Kernel, axis: Axis) -> bool:
    return not all(is_dense(offset, axis) for offset in _offsets(kernel))


def _registers_per_value(kernel: Kernel, axis: Axis) -> int:
    """Several hide latency, as long as the accumulators still fit."""
    if gathers(kernel, axis) or any(map(calls_libm, kernel.nodes)):
        return 1
    states = (sum(len(r.identity) for r in stage.reductions) for stage in kernel.stages)
    accumulators = max(states, default=0)
    if not accumulators:
        return 2
    # Narrow elements have no masked access, so a wide tail of them is much code.
    is_narrow = any(buffer.dtype.itemsize < 4 for buffer in kernel.reads + kernel.writes)
    if accumulators == 1 and axis.is_inner and not is_narrow:
        return 8
    return 4 if accumulators <= 2 else 2 if accumulators <= 5 else 1


def _wastes(extent: Int, lanes: int) -> bool:
    return -hint(extent) % lanes > hint(extent) // 16


def _offsets(kernel: Kernel) -> list[Int]:
    """Of the accesses in the innermost loops."""
    offsets = [access.offset for access in (*kernel.loads, *kernel.stores)]  # type: ignore[attr-defined]
    inner = set(kernel.inner)
    return [o for o in offsets if not inner or inner & getattr(o, "axes", set())] or offsets


def is_dense(offset: Int, axis: Axis) -> bool:
    stride = stride_along(offset, axis)
    return stride is not None and (same(stride, 0) or same(stride, 1))
