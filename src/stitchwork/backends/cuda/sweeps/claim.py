"""Takes the sweeps that a persistent kernel suits, and lays out their weights for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from stitchwork.backends.cuda.products import is_packed
from stitchwork.backends.cuda.sweeps.choice import Limits, choose_tiling
from stitchwork.backends.cuda.sweeps.tiling import Problem, Tiling
from stitchwork.compiler.backend import Call, Claimed
from stitchwork.compiler.costs import sweep_flops
from stitchwork.compiler.simplify import same_shape
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import TensorType
from stitchwork.loops.buffers import Buffer, View
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.loops.indexing import row_major_strides
from stitchwork.loops.integers import Sizes, hint, same
from stitchwork.loops.scalars import const
from stitchwork.ops.slicing import Spread
from stitchwork.ops.sweeps import Sweep
from stitchwork.ops.views import Permute, Reshape


@dataclass(frozen=True)
class PersistentSweep(Claimed):
    """A sweep whose weights have been through `_packed`."""

    sweep: Sweep
    tiling: Tiling
    claimant = "CUDA recurrent kernel"

    @property
    def name(self) -> str:
        x = self.tiling
        return f"persistent sweep ({x.exchange.value}, blocks={x.blocks}, rows={x.rows})"

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.sweep.infer(*inputs)

    def flops(self, call: Call, sizes: Sizes) -> int:
        return sweep_flops(self.sweep, call, sizes)

    def reads_in_place(self, number: int, operand: View) -> bool:
        return number >= len(self.sweep.cell.stages) or is_packed(operand)

    def results(self, call: Call) -> list[View]:
        operands = (TensorType(view.buffer.dtype, view.shape) for view in call.operands)
        pairs = zip(call.writes, self.infer(*operands), strict=True)
        return [View(buffer, y.extents, row_major_strides(y.extents)) for buffer, y in pairs]

    def overwritable(self, call: Call) -> Iterator[tuple[Buffer, Buffer]]:
        """A thread reads its own elements of a step before it writes them, and no others."""
        _, states, sequences = self.sweep.split(call.operands)
        readings = Counter(operand.buffer for operand in call.operands)
        for y, x in product(self.results(call)[len(states) :], sequences.values()):
            is_alike = x.buffer.dtype is y.buffer.dtype and same_shape(x.shape, y.shape)
            is_whole = x.is_row_major and same(x.buffer.size, y.buffer.size)
            if is_alike and is_whole and readings[x.buffer] == 1:
                yield y.buffer, x.buffer


def claim_sweep(op: Sweep, inputs: Sequence[Tensor], limits: Limits) -> Sequence[Tensor] | None:
    if working_type(op.dtype) is not DType.float32:
        return None
    weights, (state, *_), _ = op.split(inputs)
    rows, units = state.extents[0], int(state.extents[2])
    # A symbolic batch may grow, and a team takes a few rows in much the time of one.
    least_rows = 1 if isinstance(rows, int) else 8 if op.dtype.is_half else 4
    problem = Problem(op.cell, op.dtype, hint(rows), len(op.backwards), units, least_rows)
    if (tiling := choose_tiling(problem, limits)) is None:
        return None
    packed = [_packed(x, tiling) for x in weights]
    claimed = PersistentSweep(op, tiling)
    return state.graph._add(claimed, *packed, *inputs[len(weights) :]).outputs


def _packed(weights: Tensor, tiling: Tiling) -> Tensor:
    """Filled up with zeros to as many units as a team has, and with the depth of a message."""
    directions, received, present, sent, _ = weights.extents
    if present != (units := tiling.blocks * tiling.share):
        shape = directions, received, units, sent, units
        weights = Spread((0,) * 5, (1,) * 5, shape, const(0, weights.dtype))(weights)
    by_block = Reshape((directions, received, units, sent, tiling.blocks, tiling.share))(weights)
    return Permute((0, 1, 2, 4, 3, 5))(by_block)
