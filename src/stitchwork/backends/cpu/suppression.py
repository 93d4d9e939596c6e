"""Greedy suppression. A task tests each box of its entry against vectors of those kept so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stitchwork.backends.cpu.emitter import Emitter, Unit
from stitchwork.backends.cpu.ir import Function, Mutable, Register, element_type, integer, literal
from stitchwork.backends.cpu.native import Native
from stitchwork.backends.cpu.target import Target
from stitchwork.compiler.backend import Call
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import TensorType
from stitchwork.loops.buffers import Buffer, View
from stitchwork.loops.dtypes import DType
from stitchwork.loops.integers import Axis, Int, as_extent
from stitchwork.loops.scalars import load
from stitchwork.ops.suppression import Suppress

_RUN = 32
"""Kept boxes that are tested at once."""
_REALS = 5
"""A box's corners and its area."""


@dataclass(frozen=True)
class GreedySuppress(Native):
    """Its scratch results hold the kept boxes' corners and areas, and their classes."""

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        corners, classes, *_ = inputs
        entries, length = classes.extents
        room = as_extent(length + _RUN)
        reals = TensorType(corners.dtype, (entries, _REALS, room))
        return classes, reals, TensorType(DType.int32, (entries, room))

    def emit(self, call: Call, target: Target) -> Unit:
        return _emit(call, target)


def claim_suppression(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    return GreedySuppress()(*inputs) if isinstance(op, Suppress) else None


class _Box(NamedTuple):
    """One box, or one in each lane."""

    top: Register
    left: Register
    bottom: Register
    right: Register
    area: Register
    category: Register


class _BoxList:
    """An entry's part of the scratch memory, with a row of `room` elements for each field."""

    def __init__(self, e: Emitter, reals: Buffer, classes: Buffer, entry: Axis, room: Int) -> None:
        rows = [*((reals, entry * _REALS + k) for k in range(_REALS)), (classes, entry)]
        self._f, self._nan = e.f, literal(math.nan, reals.dtype)
        self._rows = [(e.address(b, e.index(row * room)), element_type(b.dtype)) for b, row in rows]

    def run_from(self, first: Register) -> _Box:
        f = self._f
        return _Box(*(f.load(f.offset(row, kind, first), kind, _RUN) for row, kind in self._rows))

    def set_last(self, number: Register, box: _Box) -> None:
        """Areas of NaN, which overlap nothing, fill up the last run."""
        f = self._f
        places = _Box(*(f.offset(row, kind, number) for row, kind in self._rows))
        f.store(f.splat(self._nan, _RUN), places.area)
        for value, place in zip(box, places, strict=True):
            f.store(value, place)


def _emit(call: Call, target: Target) -> Unit:
    corners, classes, labels, counts, threshold = call.operands
    result, kept_reals, kept_classes = call.writes
    entries, length = map(as_extent, call.result.extents)
    entry, number = Axis("e", entries, False), Axis("b", length, False)
    e = Emitter(target)
    f = e.f

    def read(view: View, *index: Int) -> Register:
        return e.value(load(view.buffer, view.locate(index)))

    with e.each_task([entry]):
        kept = _BoxList(e, kept_reals, kept_classes, entry, length + _RUN)
        results, limit = e.address(result, e.index(entry * length)), read(threshold)
        with f.loop(0, e.index(length)) as place:
            f.store(integer(-1, "i32"), f.offset(results, "i32", place))

        found = Mutable(f, integer(0))
        with e.loop(number, 0, f.cast("sext", read(counts, entry), "i64")):
            top, left, bottom, right = (read(corners, entry, k, number) for k in range(4))
            area = f.binary("fmul", f.binary("fsub", bottom, top), f.binary("fsub", right, left))
            box = _Box(top, left, bottom, right, area, read(classes, entry, number))

            is_kept = Mutable(f, integer(1, "i1"))
            with f.loop(0, found.get(), _RUN) as first, f.when(is_kept.get()):
                is_kept.set(_clears(f, box, kept.run_from(first), limit))

            with f.when(is_kept.get()):
                kept.set_last(found.get(), box)
                f.store(read(labels, entry, number), f.offset(results, "i32", found.get()))
                found.set(f.binary("add", found.get(), 1))
    return e.finish(entries, entries * length * (length // _RUN + 1))


def _clears(f: Function, box: _Box, others: _Box, threshold: Register) -> Register:
    """Whether a box overlaps none of the others. A NaN in a corner is in its box's area too."""

    def least(a: Register, b: Register) -> Register:
        return f.select(f.compare("fcmp olt", a, b), a, b)

    def most(a: Register, b: Register) -> Register:
        return f.select(f.compare("fcmp ogt", a, b), a, b)

    height = f.binary("fsub", least(box.bottom, others.bottom), most(box.top, others.top))
    width = f.binary("fsub", least(box.right, others.right), most(box.left, others.left))
    # A negative width needs no clamping: it gives a ratio that passes no threshold.
    shared = f.binary("fmul", most(height, Register("0.0", height.element)), width)
    union = f.binary("fsub", f.binary("fadd", box.area, others.area), shared)
    overlaps = f.compare("fcmp ogt", f.binary("fdiv", shared, union), threshold)
    beaten = f.binary("and", overlaps, f.compare("icmp eq", box.category, others.category))
    return f.binary("xor", f.call(f"llvm.vector.reduce.or.{beaten.suffix}", "i1", 1, beaten), 1)
