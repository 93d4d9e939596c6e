"""Matmul and convolution, claimed as one kind of tiled product.

Rows are read where they lie, through a pointer per row and tap, so a convolution needs no im2col.
Columns come from a matrix that is packed in panels as wide as a tile.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stitchwork.backends.cpu.target import Target
from stitchwork.backends.cpu.tile import TILE_ROWS
from stitchwork.compiler.backend import Call, Claimed
from stitchwork.compiler.panels import Panels
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import View
from stitchwork.loops.indexing import Index, Shape, ravel, unravel, volume
from stitchwork.loops.integers import Int, Sizes, evaluate, hint, same
from stitchwork.loops.scalars import TRUE, Scalar, const
from stitchwork.ops.casts import narrowed, widened
from stitchwork.ops.convolution import Conv, ConvDataGradient, ConvWeightsGradient
from stitchwork.ops.matmul import MatMul
from stitchwork.ops.shapes import moveaxis
from stitchwork.ops.slicing import Spread, flip
from stitchwork.ops.views import Reshape
from stitchwork.ops.windows import Fold, Windows, sources

_FEWEST_COLUMNS = 4
"""Below this, as in a depthwise convolution, a tile would be mostly padding."""
_SHORTEST_RUN = 16
"""Fewer channels than this are padded in memory, so that a row of taps is one run."""


class Extents(NamedTuple):
    """Each result is a sum over `taps` runs of `depth` elements."""

    batch: Shape
    rows: Int
    taps: Int
    depth: Int
    depth_stride: Int


@dataclass(frozen=True)
class Product(Claimed):
    """Of an operand that gives the rows, and `Panels` with `columns` columns."""

    columns: Int
    claimant = "CPU tiled product"

    def extents(self, a: View) -> Extents:
        raise NotImplementedError

    def run(self, a: View, batch: Index, row: Int, tap: Int) -> tuple[Int, Scalar]:
        """The offset where a run starts, and whether it exists. One that does not is zeros."""
        raise NotImplementedError

    def result_offset(self, extents: Extents, batch: Index, row: Int, column: Int) -> Int:
        return ravel((*batch, row, column), (*extents.batch, extents.rows, self.columns))

    def flops(self, call: Call, sizes: Sizes) -> int:
        extents = self.extents(call.operands[0])
        return 2 * evaluate(volume((*call.result.extents, extents.taps, extents.depth)), sizes)

    def absorbs(self, call: Call) -> bool:
        return True


@dataclass(frozen=True)
class TiledMatMul(Product):
    has_few_rows: bool
    """Then each column is read so seldom that packing would cost more than it saves."""

    def shape(self, a: Shape, b: Shape) -> Shape:
        return (*a[:-1], self.columns)

    def extents(self, a: View) -> Extents:
        return Extents(a.shape[:-2], a.shape[-2], 1, a.shape[-1], a.strides[-1])

    def run(self, a: View, batch: Index, row: Int, tap: Int) -> tuple[Int, Scalar]:
        return a.locate((*batch, row, 0)), TRUE

    def reads_in_place(self, number: int, operand: View) -> bool:
        is_usable_unpacked = self.has_few_rows and same(operand.strides[-1], 1)
        return number == 0 or operand.is_row_major or is_usable_unpacked


@dataclass(frozen=True)
class TiledConv(Product):
    """Rows are the result's pixels, and the batch is the groups."""

    windows: Windows
    groups: int

    def shape(self, x: Shape, w: Shape) -> Shape:
        return (x[0], *(window.positions for window in self.windows), self.groups * self.columns)

    @property
    def _tap_shape(self) -> Shape:
        """Neighbouring taps of the last axis are one run, if nothing lies between them."""
        *others, last = self.windows
        is_one_run = self.groups == 1 and last.dilation == 1 and not last.overhangs
        return (*(window.taps for window in others), 1 if is_one_run else last.taps)

    def extents(self, a: View) -> Extents:
        depth = a.shape[-1] // self.groups * (self.windows[-1].taps // self._tap_shape[-1])
        rows = volume(self.shape(a.shape, ())[:-1])
        return Extents((self.groups,), rows, volume(self._tap_shape), depth, 1)

    def run(self, a: View, batch: Index, row: Int, tap: Int) -> tuple[Int, Scalar]:
        image, *position = unravel(row, self.shape(a.shape, ())[:-1])
        pixel, is_inside = sources(self.windows, position, unravel(tap, self._tap_shape))
        offset = a.locate((image, *pixel, batch[0] * (a.shape[-1] // self.groups)))
        return offset, is_inside if any(window.overhangs for window in self.windows) else TRUE

    def result_offset(self, extents: Extents, batch: Index, row: Int, column: Int) -> Int:
        return ravel((row, *batch, column), (extents.rows, *extents.batch, self.columns))


@dataclass(frozen=True)
class TiledWeightsGradient(Product):
    """Gives `[groups, *taps, C / groups, O / groups]`. Runs are lines of a padded image."""

    windows: Windows
    groups: int

    def shape(self, x: Shape, y: Shape) -> Shape:
        taps = (window.taps for window in self.windows)
        return (self.groups, *taps, x[-1] // self.groups, self.columns)

    def _lines(self, a: View) -> Shape:
        return (a.shape[0], *(window.positions for window in self.windows[:-1]))

    def extents(self, a: View) -> Extents:
        rows, last = volume(self.shape(a.shape, ())[1:-1]), self.windows[-1]
        step = last.stride * a.strides[-2]
        return Extents((self.groups,), rows, volume(self._lines(a)), last.positions, step)

    def run(self, a: View, batch: Index, row: Int, tap: Int) -> tuple[Int, Scalar]:
        *taps, channel = unravel(row, self.shape(a.shape, ())[1:-1])
        image, *line = unravel(tap, self._lines(a))
        pixel, _ = sources(self.windows, (*line, 0), taps)
        return a.locate((image, *pixel, batch[0] * (a.shape[-1] // self.groups) + channel)), TRUE


def claim_product(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    if not isinstance(op, MatMul | Conv | ConvDataGradient | ConvWeightsGradient):
        return None
    if not inputs[0].dtype.is_float:
        return None
    a, b = map(widened, inputs)
    if isinstance(op, MatMul):
        result = _matmul(a, b, target)
    elif isinstance(op, Conv):
        result = _conv(op, a, b, target)
    elif isinstance(op, ConvDataGradient):
        result = _data_gradient(op, a, b)
    else:
        result = _weights_gradient(op, a, b, target)
    return None if result is None else narrowed(result, inputs[0].dtype)


def _is_narrow(columns: Int) -> bool:
    return isinstance(columns, int) and columns < _FEWEST_COLUMNS


def packed(b: Tensor, target: Target, fewest_panels: int = 1) -> Tensor:
    """As many vectors wide as leaves registers for the operands, or fewer if that pads less."""
    lanes, columns = target.lanes(b.dtype), b.extents[-1]
    widths = [lanes * n for n in ((4, 2, 1) if target.vector_registers == 32 else (2, 1))]
    if not isinstance(columns, int):
        return Panels(widths[0])(b)
    widths = [w for w in widths if math.ceil(columns / w) >= fewest_panels] or [lanes]
    # A narrower tile loads more for each multiply-add.
    return Panels(min(widths, key=lambda w: math.ceil(columns / w) * (2 * w + lanes)))(b)


def _matmul(a: Tensor, b: Tensor, target: Target) -> Tensor | None:
    columns, has_few_rows = b.extents[-1], hint(a.extents[-2]) <= 2 * TILE_ROWS
    if _is_narrow(columns):
        return None
    return TiledMatMul(columns, has_few_rows)(a, packed(b, target))


def _padded(x: Tensor, windows: Windows) -> tuple[Tensor, Windows]:
    """The image with its padding written out, and the windows over that."""
    if not any(window.overhangs for window in windows):
        return x, windows
    inside = tuple(replace(w, length=w.before + w.length + w.after, before=0) for w in windows)
    shape = (x.extents[0], *(window.length for window in inside), x.extents[-1])
    starts = (0, *(window.before for window in windows), 0)
    return Spread(starts, (1,) * len(shape), shape, const(0, x.dtype))(x), inside


def _conv(op: Conv, x: Tensor, w: Tensor, target: Target) -> Tensor | None:
    columns, windows = w.extents[0] // op.groups, op.windows
    if _is_narrow(columns) and op.groups > 1:
        return None
    if not isinstance(x.extents[-1], int) or x.extents[-1] < _SHORTEST_RUN:
        x, windows = _padded(x, windows)
    matrices = Reshape((op.groups, columns, math.prod(w.extents[1:])))(w).mT
    return TiledConv(columns, windows, op.groups)(x, packed(matrices, target))


def _data_gradient(op: ConvDataGradient, y: Tensor, w: Tensor) -> Tensor | None:
    groups, width = op.groups, w.extents[-1]
    outputs = w.extents[0] // groups
    if _is_narrow(width) and groups > 1:
        return None
    filters = Reshape((groups, outputs, *w.extents[1:]))(w)
    if all(window.stride == 1 for window in op.windows):
        # The same windows from the other side: a convolution with the filters turned around.
        turned = moveaxis(flip(filters, axis=range(2, 2 + len(op.windows))), (1, -1), (-1, 1))
        windows = tuple(
            replace(v, length=v.positions, positions=v.length, before=v.reach - 1 - v.before)
            for v in op.windows
        )
        return Conv(windows, groups)(y, Reshape((groups * width, *op.taps, outputs))(turned))
    # With a stride most taps miss, so compute what each does hit, and add up where they land.
    matrices = Reshape((groups, outputs, math.prod(w.extents[1:])))(filters)
    hits = MatMul()(_by_group(y, groups), matrices)
    by_tap = moveaxis(Reshape((groups, *y.extents[:-1], *op.taps, width))(hits), 0, -2)
    return Fold(op.windows)(Reshape((*y.extents[:-1], *op.taps, groups * width))(by_tap))


def _weights_gradient(
    op: ConvWeightsGradient, y: Tensor, x: Tensor, target: Target
) -> Tensor | None:
    columns = y.extents[-1] // op.groups
    if _is_narrow(columns) and op.groups > 1:
        return None
    padded, windows = _padded(x, op.windows)
    panels = packed(_by_group(y, op.groups), target)
    sums = TiledWeightsGradient(columns, windows, op.groups)(padded, panels)
    return Reshape(op.shape(y.extents, x.extents))(moveaxis(sums, -1, 1))


def _by_group(y: Tensor, groups: int) -> Tensor:
    """An image as `[groups, pixels, channels / groups]`."""
    shape = (math.prod(y.extents[:-1]), groups, y.extents[-1] // groups)
    return moveaxis(Reshape(shape)(y), 1, 0)
