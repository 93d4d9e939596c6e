"""Scatter-add. A task owns some columns and takes their updates in order, so nothing races."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from stitchwork.backends.cpu.emitter import Emitter, Unit
from stitchwork.backends.cpu.native import Native
from stitchwork.backends.cpu.target import Target
from stitchwork.compiler.backend import Call
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import View
from stitchwork.loops.dtypes import DType
from stitchwork.loops.foldings import Folding
from stitchwork.loops.indexing import Shape, ravel, volume
from stitchwork.loops.integers import Axis, Data, Int, as_extent, ceil_divide, minimum, same
from stitchwork.loops.kernel import Store
from stitchwork.loops.scalars import const, load, position, select
from stitchwork.ops.casts import astype
from stitchwork.ops.gather import Scatter

_COLUMNS_PER_TASK = 256


@dataclass(frozen=True)
class OrderedScatterAdd(Native):
    length: Int

    def shape(self, updates: Shape, indices: Shape) -> Shape:
        return (updates[0], self.length, updates[2])

    def reads_in_place(self, number: int, operand: View) -> bool:
        return True

    def emit(self, call: Call, target: Target) -> Unit:
        return emit_scatter_add(call, target)


def claim_scatter(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    """Any number of updates may meet in one running sum, so floats add up in float64."""
    if not isinstance(op, Scatter) or op.fold is not Folding.ADD:
        return None
    updates, indices = inputs
    wide = astype(updates, DType.float64) if updates.dtype.is_float else updates
    return astype(OrderedScatterAdd(op.length)(wide, indices), updates.dtype)


def emit_scatter_add(call: Call, target: Target) -> Unit:
    (updates, indices), (result,) = call.operands, call.writes
    shape = tuple(map(as_extent, call.result.extents))
    outer, row, column = (Axis(name, n, False) for name, n in zip("orc", shape, strict=True))
    source = Axis("j", as_extent(updates.shape[1]), False)
    block = Axis("block", as_extent(ceil_divide(column.extent, _COLUMNS_PER_TASK)), False)

    wanted = load(indices.buffer, indices.locate((outer, source, column)))
    is_valid = (wanted >= 0) & (wanted < position(row.extent))
    place = ravel((outer, Data(select(is_valid, wanted, 0), row.extent), column), shape)
    update = select(is_valid, load(updates.buffer, updates.locate((outer, source, column))), 0)
    passes = {
        row: Store(result, ravel((outer, row, column), shape), const(0, result.dtype)),
        source: Store(result, place, load(result, place) + update),
    }

    e, lanes = Emitter(target), 1 if same(column.extent, 1) else target.lanes()
    with e.each_task([outer, block]):
        first = block * _COLUMNS_PER_TASK
        span = e.index(first), e.index(minimum(first + _COLUMNS_PER_TASK, column.extent))
        for axis, store in passes.items():
            with e.loop(axis, 0, e.index(axis.extent)):
                e.vector_loop(column, lanes, span, column.extent, partial(e.store_all, [store]))
    return e.finish(outer.extent * block.extent, volume(shape) + volume(updates.shape))
