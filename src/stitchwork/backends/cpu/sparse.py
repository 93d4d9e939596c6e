"""`SegmentFold`. A strip of a row's columns stays in registers while its entries go by."""

from __future__ import annotations

from collections.abc import Sequence

from stitchwork.backends.cpu.emitter import Emitter, Unit
from stitchwork.backends.cpu.ir import Mutable
from stitchwork.backends.cpu.native import Native
from stitchwork.backends.cpu.target import Target
from stitchwork.compiler.backend import Call, Substitute
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType
from stitchwork.loops.foldings import Folding
from stitchwork.loops.indexing import ravel
from stitchwork.loops.integers import Axis, Data, as_extent, hint
from stitchwork.loops.kernel import Store
from stitchwork.loops.scalars import Local, Scalar, const, convert, fma, load, position
from stitchwork.ops.segments import SegmentFold

_MOST_ACCUMULATORS = 8


class FoldInRegisters(Substitute, Native):
    primitive: SegmentFold
    claimant = "CPU sparse kernel"

    def emit(self, call: Call, target: Target) -> Unit:
        (source, picks, starts, *weights), (result,) = call.operands, call.writes
        fold, wide = self.primitive.fold, DType.float64 if result.dtype.is_float else result.dtype
        shape = tuple(map(as_extent, call.result.extents))
        row, column = Axis("r", shape[0], False), Axis("c", shape[1], False)
        entry, total = Axis("k", as_extent(picks.shape[0]), False), Local("total", wide)

        pick = convert(load(picks.buffer, picks.locate((entry,))), DType.int64)
        is_valid = (pick >= 0) & (pick < position(source.shape[0]))
        place = source.locate((Data(pick, as_extent(source.shape[0])), column))
        term = convert(load(source.buffer, place), wide)
        weight: Scalar = const(1, wide)
        if weights:
            weight = convert(load(weights[0].buffer, weights[0].locate((entry,))), wide)
        following = fma(weight, term, total) if fold is Folding.ADD else total * (weight * term)
        store = Store(result, ravel((row, column), shape), convert(total, result.dtype))

        e, most = Emitter(target), _MOST_ACCUMULATORS * target.lanes(DType.float64)
        lanes = min(1 << (hint(column.extent) - 1).bit_length(), most)

        def fold_strip() -> None:
            state = Mutable(e.f, e.f.splat(e.value(const(fold.start(wide), wide)), lanes))
            with e.loop(entry, *ends), e.f.when(e.value(is_valid)), e.scope({total: state.get()}):
                state.set(e.value(following))
            with e.scope({total: state.get()}):
                e.store_all([store])

        with e.each_task([row]):
            ends = [e.value(load(starts.buffer, starts.locate((row + k,)))) for k in (0, 1)]
            e.vector_loop(column, lanes, (0, e.index(column.extent)), column.extent, fold_strip)
        return e.finish(row.extent, (row.extent + entry.extent) * (column.extent // 4 + 2))


def claim_sparse(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    return FoldInRegisters(op)(*inputs) if isinstance(op, SegmentFold) else None
