"""Finds the sweep in a user's cell, which is written with ordinary ops on whole rows."""

from __future__ import annotations

from collections.abc import Sequence

from stitchwork.compiler.program import Feed, Program
from stitchwork.graph.node import needed_by
from stitchwork.graph.op import Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import shapes_differ
from stitchwork.loops.dtypes import working_type
from stitchwork.loops.integers import Int
from stitchwork.ops.casts import Cast, narrowed, widened
from stitchwork.ops.creation import Full
from stitchwork.ops.elementwise import Elementwise
from stitchwork.ops.matmul import MatMul
from stitchwork.ops.slicing import Concat, Slice
from stitchwork.ops.sweeps import SweepWriter
from stitchwork.ops.views import Broadcast, Permute, Reshape

_MOST_BLOCKS = 16
"""In one value. Each block has code of its own, and each pair of them in a product."""


class NoSweepError(Exception):
    """Says what keeps a cell from the fast path."""


def match_sweep(
    cell: Program, inputs: Sequence[Tensor], carried: int, sequences: int, reverse: bool
) -> list[Tensor]:
    """The recurrence's outputs. `cell` is expanded, and its feeds are numbered like `inputs`."""
    return _Matcher(cell, inputs, carried, sequences, reverse).outputs()


class _Matcher:
    """It follows each block of H columns of a result back to the feeds."""

    def __init__(
        self, cell: Program, inputs: Sequence[Tensor], carried: int, sequences: int, reverse: bool
    ) -> None:
        self._cell, self._inputs, self._carried = cell, inputs, carried
        states = inputs[:carried]
        if not states or len(states[0].extents) != 2 or not states[0].dtype.is_float:
            raise NoSweepError("its state is not made of float matrices")
        self._dtype, (self._rows, self._units) = states[0].dtype, states[0].extents
        if any(
            x.dtype is not self._dtype or shapes_differ(x.extents, states[0].extents)
            for x in states
        ):
            raise NoSweepError("its states differ in shape or type")
        if not all(y.dtype.is_plain for node in cell.nodes for y in node.outputs):
            raise NoSweepError("its cell has complex or sub-byte values")
        self._steps = inputs[carried].extents[0]
        if 0 in (self._steps, self._rows, self._units):
            raise NoSweepError("it is empty")
        self._writer = SweepWriter((self._steps, self._rows, self._units), self._dtype, [reverse])
        self._states = [
            self._writer.state(Reshape((self._rows, 1, self._units))(x)) for x in states
        ]

        self._varying: set[Tensor] = set()
        for node in cell.nodes:
            is_stepped = isinstance(node.op, Feed) and node.op.number < carried + sequences
            if is_stepped or not self._varying.isdisjoint(node.inputs):
                self._varying.update(node.outputs)
        self._outer: dict[Tensor, Tensor] = {}
        self._blocks: dict[tuple[Tensor, int], Tensor] = {}
        self._whole: dict[Tensor, list[Tensor]] = {}

    def outputs(self) -> list[Tensor]:
        states, ys = self._cell.results[: self._carried], self._cell.results[self._carried :]
        if any(y.dtype is not self._dtype for y in ys):
            raise NoSweepError("an output differs from the state in type")
        next_states = [self._block(y, 0) for y in states]
        last, outputs = self._writer.sweep(next_states, [self._all_blocks(y) for y in ys])
        return [Reshape((self._rows, self._units))(narrowed(x, self._dtype)) for x in last] + [
            Reshape((self._steps, *y.extents))(x) for x, y in zip(outputs, ys, strict=True)
        ]

    def _count(self, columns: Int) -> int:
        if columns % self._units != 0:
            raise NoSweepError(
                "it cuts or joins columns elsewhere than at multiples of the state's"
            )
        if columns // self._units > _MOST_BLOCKS:
            raise NoSweepError(f"a value is more than {_MOST_BLOCKS} times as wide as the state")
        return int(columns // self._units)

    def _all_blocks(self, x: Tensor) -> list[Tensor]:
        if len(x.extents) != 2 or x.extents[0] != self._rows or x.extents[1] == 0:
            raise NoSweepError(f"a value of shape {list(x.extents)} has not the state's rows")
        return [self._block(x, k) for k in range(self._count(x.extents[1]))]

    def _block(self, x: Tensor, number: int) -> Tensor:
        """A single row stands for every row, and a single column for every block."""
        rows, columns = (1, 1, *x.extents)[-2:]
        if len(x.extents) > 2 or rows not in (self._rows, 1):
            raise NoSweepError(f"a value of shape {list(x.extents)} has not the state's rows")
        key = x, 0 if columns == 1 else number
        if key not in self._blocks:
            self._blocks[key] = self._follow(*key)
        return self._blocks[key]

    def _follow(self, x: Tensor, number: int) -> Tensor:
        op, operands = x.node.op, x.node.inputs
        if isinstance(op, Full):
            return self._writer.graph._source(Full(op.value, working_type(op.dtype), ()))
        if isinstance(op, Feed) and op.number < self._carried:
            return self._states[op.number]
        is_reshaped_step = isinstance(op, Reshape) and self._sequence(x) is not None
        if isinstance(op, Feed | MatMul) or is_reshaped_step or x not in self._varying:
            if x not in self._whole:
                self._whole[x] = self._take_whole(x)
            return self._whole[x][number]
        if isinstance(op, Elementwise):
            return op(*(self._block(operand, number) for operand in operands))
        if isinstance(op, Cast):
            block = self._block(operands[0], number)
            return widened(op(block)) if op.must_round or not op.dtype.is_half else block
        if isinstance(op, Broadcast) or (
            isinstance(op, Reshape) and not shapes_differ(x.extents, operands[0].extents)
        ):
            return self._block(operands[0], number)
        if (
            isinstance(op, Slice)
            and len(x.extents) == 2
            and x.extents[0] == operands[0].extents[0]
            and op.steps == (1, 1)
        ):
            self._count(x.extents[1])
            return self._block(operands[0], self._count(op.starts[1]) + number)
        if isinstance(op, Concat) and op.axis == 1:
            return [block for piece in operands for block in self._all_blocks(piece)][number]
        raise NoSweepError(f"the op at {x.node.site} is not elementwise")

    def _take_whole(self, x: Tensor) -> list[Tensor]:
        """The blocks of a product with the state, or else of what exists for all steps at once."""
        if (steps := self._sequence(x)) is None and x in self._varying:
            sent, matrix = x.node.inputs
            if matrix in self._varying or x.dtype is not self._dtype:
                raise NoSweepError(
                    f"the matmul at {x.node.site} is not by an outer matrix of its type"
                )
            blocks = self._all_blocks(sent)
            shape = 1, len(blocks), self._units, self._count(x.extents[1]), self._units
            weights = Permute((0, 3, 4, 1, 2))(Reshape(shape)(self._steady(matrix)))
            return self._writer.product(weights, blocks)
        rows, columns = (1, 1, *x.extents)[-2:]
        tail = (1, 1) if columns == 1 else (self._count(columns), self._units)
        lead = self._steps if x in self._varying else 1, rows, 1
        return self._writer.sequence(
            Reshape((*lead, *tail))(self._steady(x) if steps is None else steps)
        )

    def _sequence(self, x: Tensor) -> Tensor | None:
        """`x` at all steps, if it is a sequence's step, reshaped or times an outer matrix."""
        op, operands = x.node.op, x.node.inputs
        if x not in self._varying:
            return None
        if isinstance(op, Feed):
            return self._inputs[op.number] if op.number >= self._carried else None
        is_forward_slice = isinstance(op, Slice) and set(op.steps) <= {1}
        if isinstance(op, Reshape) or (
            is_forward_slice and not shapes_differ(x.extents, operands[0].extents)
        ):
            steps = self._sequence(operands[0])
            return None if steps is None else Reshape((self._steps, *x.extents))(steps)
        if isinstance(op, MatMul) and operands[1] not in self._varying:
            steps = self._sequence(operands[0])
            return None if steps is None else steps @ self._steady(operands[1])
        return None

    def _steady(self, x: Tensor) -> Tensor:
        """What is the same in every step, computed once outside."""
        graph = self._inputs[0].graph
        for node in needed_by([x.node]):
            if (y := node.outputs[0]) in self._outer:
                continue
            if isinstance(node.op, Feed):
                self._outer[y] = self._inputs[node.op.number]
            elif node.inputs and not isinstance(node.op, Primitive):
                raise NoSweepError(f"the op at {node.site} has control flow")
            else:
                (self._outer[y],) = graph._add(
                    node.op, *(self._outer[t] for t in node.inputs)
                ).outputs
        return self._outer[x]
