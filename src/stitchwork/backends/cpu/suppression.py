"""Greedy suppression. A task tests each box of its entry against runs of those kept so far.

Most runs are far from the box. Corners rounded to a grid of bytes show that in a few instructions,
and only the other runs are tested exactly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stitchwork.backends.cpu.emitter import Emitter, Unit
from stitchwork.backends.cpu.ir import Mutable, Register, element_type, integer, literal
from stitchwork.backends.cpu.native import Native
from stitchwork.backends.cpu.target import Target
from stitchwork.compiler.backend import Call
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import TensorType
from stitchwork.loops.buffers import Buffer, View
from stitchwork.loops.dtypes import DType
from stitchwork.loops.integers import Axis, Int, as_extent
from stitchwork.loops.scalars import Local, Scalar, all_of, const, convert, equal, load, select
from stitchwork.ops.suppression import Suppress

_RUN = 32
_LAST_CELL = 255
_FAR_FROM_UNDERFLOW = 2.0**-100


class _Corners(NamedTuple):
    top: Scalar
    left: Scalar
    bottom: Scalar
    right: Scalar


class _Box(NamedTuple):
    corners: _Corners
    cells: _Corners
    area: Scalar
    category: Scalar

    @property
    def fields(self) -> tuple[Scalar, ...]:
        return (*self.corners, *self.cells, self.area, self.category)


def _placeholder(real: DType) -> _Box:
    def corners(dtype: DType) -> _Corners:
        return _Corners(*(Local(name, dtype) for name in _Corners._fields))

    area, category = Local("area", real), Local("category", DType.int32)
    return _Box(corners(real), corners(DType.uint8), area, category)


@dataclass(frozen=True)
class GreedySuppress(Native):
    """It has a scratch result for each field of the kept boxes."""

    claimant = "CPU suppression kernel"

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        corners, classes, *_ = inputs
        entries, length = classes.extents
        shape = entries, as_extent(length + _RUN)
        return classes, *(TensorType(x.dtype, shape) for x in _placeholder(corners.dtype).fields)

    def emit(self, call: Call, target: Target) -> Unit:
        return _emit(call, target)


def claim_suppression(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    return GreedySuppress()(*inputs) if isinstance(op, Suppress) else None


class _KeptBoxes:
    def __init__(self, e: Emitter, scratch: Sequence[Buffer], start: Int) -> None:
        self._e, self.count = e, Mutable(e.f, integer(0))
        self._run = _placeholder(scratch[0].dtype)
        rows = (e.address(buffer, e.index(start)) for buffer in scratch)
        self._rows = dict(zip(self._run.fields, rows, strict=True))

    def append(self, box: _Box) -> None:
        """Areas of NaN, which overlap nothing, fill up the last run."""
        f, count, area = self._e.f, self.count.get(), self._run.area
        f.store(f.splat(literal(math.nan, area.dtype), _RUN), self._place(area, count))
        for field, value in zip(self._run.fields, box.fields, strict=True):
            f.store(self._e.value(value), self._place(field, count))
        self.count.set(f.binary("add", count, 1))

    def any_in_run(self, first: Register, test: Callable[[_Box], Scalar]) -> Register:
        e = self._e
        run = {x: e.f.load(self._place(x, first), element_type(x.dtype), _RUN) for x in self._rows}
        with e.scope(run):
            passed = e.value(test(self._run))
        return e.f.call(f"llvm.vector.reduce.or.{passed.suffix}", "i1", 1, passed)

    def _place(self, field: Scalar, number: Register) -> Register:
        return self._e.f.offset(self._rows[field], element_type(field.dtype), number)


def _emit(call: Call, target: Target) -> Unit:
    entries, length = map(as_extent, call.result.extents)
    entry, number = Axis("entry", entries, False), Axis("box", length, False)
    corners, classes, labels, counts, threshold = call.operands
    own, limit = _Corners(*(_read(corners, entry, k, number) for k in range(4))), _read(threshold)
    e = Emitter(target)
    f = e.f
    with e.each_task([entry]):
        results = e.address(call.writes[0], e.index(entry * length))
        with f.loop(0, e.index(length)) as place:
            f.store(integer(-1, "i32"), f.offset(results, "i32", place))

        count = e.value(convert(_read(counts, entry), DType.int64))
        to_cells = _grid_around(e, own, number, count)
        area = (own.bottom - own.top) * (own.right - own.left)
        box = _Box(own, to_cells(own), area, _read(classes, entry, number))
        core = to_cells(_core(box, limit))
        kept = _KeptBoxes(e, call.others, entry * (length + _RUN))
        with e.loop(number, 0, count):
            e.hoist(box.fields)
            spread = {x: f.splat(e.value(x), _RUN) for x in core}
            is_kept = Mutable(f, integer(1, "i1"))
            with (
                e.scope(spread),
                f.loop(0, kept.count.get(), _RUN) as first,
                f.when(is_kept.get()),
                f.when(kept.any_in_run(first, lambda other: _reaches(other.cells, core))),
            ):
                is_beaten = kept.any_in_run(first, lambda other: _overlaps(box, other, limit))
                is_kept.set(f.binary("xor", is_beaten, 1))
            with f.when(is_kept.get()):
                label = e.value(_read(labels, entry, number))
                f.store(label, f.offset(results, "i32", kept.count.get()))
                kept.append(box)
    return e.finish(entries, entries * length * (length // _RUN + 1))


def _grid_around(
    e: Emitter, box: _Corners, number: Axis, count: Register
) -> Callable[[_Corners], _Corners]:
    """Finds the range of the entry's boxes. The rounding that it gives keeps numbers in order."""
    dtype = box.top.dtype
    low, high = Local("low", dtype), Local("high", dtype)
    bounds = {x: Mutable(e.f, literal(n, dtype)) for x, n in ((low, math.inf), (high, -math.inf))}
    with e.loop(number, 0, count), e.scope({x: bound.get() for x, bound in bounds.items()}):
        bounds[low].set(e.value(_least(_least(box.top, box.left), low)))
        bounds[high].set(e.value(_most(_most(box.bottom, box.right), high)))
    e.known.update({x: bound.get() for x, bound in bounds.items()})
    scale = _LAST_CELL / (high - low)
    return lambda corners: _Corners(*(convert((x - low) * scale, DType.uint8) for x in corners))


def _core(box: _Box, threshold: Scalar) -> _Corners:
    """What a box must reach to overlap this one: they share that fraction of either side.

    The fraction is a little less than the threshold, to allow for rounding.
    """
    top, left, bottom, right = box.corners
    fraction = select(threshold * box.area > _FAR_FROM_UNDERFLOW, threshold * 0.99, 0)
    height, width = (bottom - top) * fraction, (right - left) * fraction
    return _Corners(top + height, left + width, bottom - height, right - width)


def _reaches(a: _Corners, b: _Corners) -> Scalar:
    return all_of(a.top <= b.bottom, a.left <= b.right, b.top <= a.bottom, b.left <= a.right)


def _overlaps(box: _Box, other: _Box, threshold: Scalar) -> Scalar:
    """A NaN in a corner is in its box's area too, and so in the ratio."""
    a, b = box.corners, other.corners
    height = _least(a.bottom, b.bottom) - _most(a.top, b.top)
    width = _least(a.right, b.right) - _most(a.left, b.left)
    # A negative width needs no clamping: it gives a ratio that passes no threshold.
    shared = _most(height, const(0, height.dtype)) * width
    ratio = shared / (box.area + other.area - shared)
    return (ratio > threshold) & equal(box.category, other.category)


def _least(a: Scalar, b: Scalar) -> Scalar:
    """`b` if either is NaN, which makes it one instruction on x86."""
    return select(a < b, a, b)


def _most(a: Scalar, b: Scalar) -> Scalar:
    return select(a > b, a, b)


def _read(view: View, *index: Int) -> Scalar:
    return load(view.buffer, view.locate(index))
