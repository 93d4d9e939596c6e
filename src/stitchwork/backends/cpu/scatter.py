"""Scatter. A task owns some columns and takes their updates in order, so nothing races."""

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
from stitchwork.loops.indexing import Shape, depends_on, ravel, volume
from stitchwork.loops.integers import Axis, Data, Int, as_extent, ceil_divide, hint, minimum, same
from stitchwork.loops.kernel import Store
from stitchwork.loops.scalars import const, convert, load, position
from stitchwork.ops.casts import astype
from stitchwork.ops.creation import full
from stitchwork.ops.gather import Scatter
from stitchwork.ops.segments import adds_wide_slices, scatter_by_sorting
from stitchwork.ops.views import Broadcast, Reshape

_FEWEST_COLUMNS, _MOST_COLUMNS = 32, 256
"""Of a task."""
_FEWEST_UPDATES = 16384
"""Of a piece."""
_UPDATES_PER_RESULT = 2
"""With fewer, a piece's own result costs more than its thread gains."""


@dataclass(frozen=True)
class OrderedScatter(Native):
    """`Scatter` of each of several pieces of the updates apart, to `[O, pieces, length, I]`."""

    fold: Folding
    length: Int
    pieces: int = 1
    claimant = "CPU scatter kernel"

    def shape(self, updates: Shape, indices: Shape) -> Shape:
        return (updates[0], self.pieces, self.length, updates[2])

    def result_dtype(self, *dtypes: DType) -> DType:
        """Any number of updates may meet in one running sum or product."""
        rounds = dtypes[0].is_float and self.fold in (Folding.ADD, Folding.MULTIPLY)
        return DType.float64 if rounds else dtypes[0]

    def reads_in_place(self, number: int, operand: View) -> bool:
        return True

    def emit(self, call: Call, target: Target) -> Unit:
        (updates, indices), (result,) = call.operands, call.writes
        shape = tuple(map(as_extent, call.result.extents))
        outer, piece, row, column = (Axis(k, n, False) for k, n in zip("oprc", shape, strict=True))
        source = Axis("j", as_extent(updates.shape[1]), False)
        width = _columns_per_task(updates.shape, target)
        block = Axis("block", as_extent(ceil_divide(column.extent, width)), False)

        at = outer, source, column
        wanted = convert(load(indices.buffer, indices.locate(at)), DType.int64)
        is_valid = (wanted >= 0) & (wanted < position(row.extent))
        update = convert(load(updates.buffer, updates.locate(at)), result.dtype)
        place = ravel((outer, piece, Data(wanted, row.extent), column), shape)
        start = const(self.fold.start(result.dtype), result.dtype)
        clear = Store(result, ravel((outer, piece, row, column), shape), start)
        combine = Store(result, place, self.fold(load(result, place), update))

        e, is_by_slice = Emitter(target), not depends_on(indices.locate(at), column)
        lanes = target.lanes() if is_by_slice and not same(column.extent, 1) else 1

        def combine_if_valid() -> None:
            with e.f.when(e.value(is_valid)), e.scope():
                e.store_all([combine])

        with e.each_task([outer, piece, block]):
            first = block * width
            span = e.index(first), e.index(minimum(first + width, column.extent))
            with e.loop(row, 0, e.index(row.extent)):
                e.vector_loop(column, lanes, span, column.extent, partial(e.store_all, [clear]))
            ends = (e.index(source.extent * k // self.pieces) for k in (piece, piece + 1))
            with e.loop(source, *ends):
                e.hoist([is_valid, place])
                if same(column.extent, 1):
                    with e.scope({column: e.index(0)}):
                        combine_if_valid()
                else:
                    e.vector_loop(column, lanes, span, column.extent, combine_if_valid)
        tasks = outer.extent * self.pieces * block.extent
        return e.finish(tasks, volume(shape) + volume(updates.shape))


def _columns_per_task(updates: Shape, target: Target) -> int:
    share = hint(updates[0] * updates[2]) // target.threads
    return min(max(share - share % _FEWEST_COLUMNS, _FEWEST_COLUMNS), _MOST_COLUMNS)


def claim_scatter(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    if not isinstance(op, Scatter):
        return None
    updates, indices = inputs
    if adds_wide_slices(op, updates, indices):
        return scatter_by_sorting(op, updates, indices)
    outer, count, inner = updates.extents
    tasks = hint(outer * ceil_divide(inner, _columns_per_task(updates.extents, target)))
    worthwhile = hint(count) // max(_FEWEST_UPDATES, _UPDATES_PER_RESULT * hint(op.length))
    pieces = max(min(target.threads // tasks, worthwhile), 1)
    y = OrderedScatter(op.fold, op.length, pieces)(updates, Broadcast(updates.extents)(indices))
    if pieces > 1:
        partials = Reshape((outer, pieces, op.length * inner))(y)
        zeros = Broadcast(partials.extents)(full(y.graph, (), 0, DType.int32))
        y = OrderedScatter(op.fold, 1)(partials, zeros)
    return astype(Reshape((outer, op.length, inner))(y), updates.dtype)
