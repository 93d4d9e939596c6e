"""Sorting. A thread takes whole rows, unless they are long and too few to go round."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stitchwork.backends.cpu.emitter import Emitter, Unit
from stitchwork.backends.cpu.ir import Mutable, Register, integer
from stitchwork.backends.cpu.native import Native
from stitchwork.backends.cpu.sorting_passes import (
    DIGIT_BITS,
    DIGITS,
    Array,
    Entries,
    Passes,
    key_type,
)
from stitchwork.backends.cpu.target import Target
from stitchwork.compiler.backend import Call
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import TensorType
from stitchwork.loops.buffers import Buffer, View
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import volume
from stitchwork.loops.integers import Axis, Int, as_extent, minimum
from stitchwork.ops.sorting import Argsort, Ordering, Sort

_TASKS_PER_THREAD = 4
_LONG_ROW = 1 << 15
_SHORTLIST_GAIN = 16
"""A shortlist pays if the row is so many times longer than the result."""
_SLACK = 80
"""Elements after a row's entries: room for a last vector, and a cache line between threads."""


def claim_sort(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    if not isinstance(op, Sort | Argsort):
        return None
    (x,) = inputs
    (rows, length), count = x.extents, op.shape(x.extents)[1]
    ordering, tasks = Ordering.of(op, x.dtype), target.threads * _TASKS_PER_THREAD
    shortlists = count * _SHORTLIST_GAIN <= length
    if shortlists or length < _LONG_ROW or rows >= target.threads:
        whole_rows = SortRows(ordering, as_extent(minimum(rows, tasks)), count, shortlists)
        return x.graph._add(whole_rows, x).outputs[0]
    keys, payloads = x.graph._add(EnterPieces(ordering, tasks), x).outputs
    for place in range(x.dtype.bits // DIGIT_BITS):
        counts = TallyPieces(ordering, tasks, place)(keys)
        distribute = DistributePieces(ordering, tasks, place)
        keys, payloads = x.graph._add(distribute, keys, payloads, counts).outputs
    return payloads[:, :count]


def _array(e: Emitter, memory: Buffer | View) -> Array:
    buffer, offset = (memory.buffer, memory.offset) if isinstance(memory, View) else (memory, 0)
    return Array(e.f, e.address(buffer, e.index(offset)), f"i{buffer.dtype.bits}")


def _entries(e: Emitter, memories: Sequence[Buffer | View], start: Int) -> Entries:
    return Entries(*(_array(e, memory) for memory in memories)).after(e.index(start))


def _entry_types(ordering: Ordering, *shape: Int) -> tuple[TensorType, ...]:
    return TensorType(key_type(ordering.dtype), shape), TensorType(ordering.result_dtype, shape)


@dataclass(frozen=True)
class SortRows(Native):
    """Each task takes some rows, one by one, through two sets of entries of its own."""

    ordering: Ordering
    tasks: Int
    count: Int
    shortlists: bool
    claimant = "CPU sort kernel"

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        rows, length = inputs[0].extents
        scratch = _entry_types(self.ordering, self.tasks, 2, as_extent(length + _SLACK))
        return TensorType(self.ordering.result_dtype, (rows, self.count)), *scratch

    def emit(self, call: Call, target: Target) -> Unit:
        (x,), (result, *scratch) = call.operands, call.writes
        rows, length = x.shape
        task, row = Axis("task", self.tasks, False), Axis("row", as_extent(rows), False)
        e = Emitter(target)
        passes = Passes(e.f, self.ordering, target.lanes())
        with e.each_task([task]):
            own, spare = (_entries(e, scratch, (2 * task + k) * (length + _SLACK)) for k in (0, 1))
            with e.loop(row, *(e.index((task + k) * rows // self.tasks) for k in (0, 1))):
                elements = _array(e, x).after(e.index(row * length))
                size, count = e.index(length), e.index(self.count)
                if self.shortlists:
                    size = passes.shortlist(elements, size, count, own)
                else:
                    passes.enter(elements, 0, size, own)
                ordered = passes.sort(own, spare, size)
                passes.copy(ordered, _array(e, result).after(e.index(row * self.count)), count)
        return e.finish(self.tasks, volume(x.shape) * (2 if self.shortlists else 32))


@dataclass(frozen=True)
class _OverPieces(Native):
    """A pass of a radix sort, in which each task takes one piece of a row."""

    ordering: Ordering
    pieces: int
    claimant = "CPU sort kernel"

    def emit(self, call: Call, target: Target) -> Unit:
        rows, length = call.operands[0].shape
        row, piece = Axis("row", as_extent(rows), False), Axis("piece", self.pieces, False)
        e = Emitter(target)
        with e.each_task([row, piece]):
            start, stop = (e.index((piece + k) * length // self.pieces) for k in (0, 1))
            passes = Passes(e.f, self.ordering, target.lanes())
            self.emit_piece(e, passes, call, _Piece(row, piece, row * length, (start, stop)))
        return e.finish(rows * self.pieces, rows * length * 4)

    def emit_piece(self, e: Emitter, passes: Passes, call: Call, piece: _Piece) -> None:
        raise NotImplementedError


class _Piece(NamedTuple):
    row: Axis
    number: Axis
    row_offset: Int
    span: tuple[Register, Register]


class EnterPieces(_OverPieces):
    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return _entry_types(self.ordering, *inputs[0].extents)

    def emit_piece(self, e: Emitter, passes: Passes, call: Call, piece: _Piece) -> None:
        elements = _array(e, call.operands[0]).after(e.index(piece.row_offset))
        passes.enter(elements, *piece.span, _entries(e, call.writes, piece.row_offset))


@dataclass(frozen=True)
class TallyPieces(_OverPieces):
    place: int

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return (TensorType(DType.int32, (inputs[0].extents[0], self.pieces, DIGITS)),)

    def emit_piece(self, e: Emitter, passes: Passes, call: Call, piece: _Piece) -> None:
        keys, counts = _array(e, call.operands[0]), passes.counters(DIGITS)
        passes.tally(keys.after(e.index(piece.row_offset)), *piece.span, [self.place], counts)
        first = e.index((piece.row * self.pieces + piece.number) * DIGITS)
        passes.copy(counts, _array(e, call.writes[0]).after(first), integer(DIGITS))


@dataclass(frozen=True)
class DistributePieces(_OverPieces):
    """A piece's entries go after all lower digits, and after earlier pieces' of the same digit."""

    place: int

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return inputs[:2]

    def emit_piece(self, e: Emitter, passes: Passes, call: Call, piece: _Piece) -> None:
        f, (*entries, counts) = e.f, call.operands
        digit, other = Axis("digit", DIGITS, False), Axis("other", self.pieces, False)
        next_slots, total = passes.counters(DIGITS), Mutable(f, integer(0, "i32"))
        with e.loop(digit, 0, DIGITS), e.loop(other, 0, self.pieces):
            with f.when(f.compare("icmp eq", e.index(other), e.index(piece.number))):
                next_slots.set(e.index(digit), total.get())
            at = e.index((piece.row * self.pieces + other) * DIGITS + digit)
            total.set(f.binary("add", total.get(), _array(e, counts).get(at)))
        source, target = (_entries(e, x, piece.row_offset) for x in (entries, call.writes))
        passes.distribute(source, target, piece.span, self.place, next_slots)
