"""The two steps of a Winograd convolution: transforming patches, and multiplying them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from stitchwork.backends.cpu.cuts import Cut, RowTiles
from stitchwork.backends.cpu.emitter import CACHE_LINE, Emitter, Unit
from stitchwork.backends.cpu.ir import Register, integer, literal
from stitchwork.backends.cpu.native import Native
from stitchwork.backends.cpu.product_nest import BLOCK_DEPTH
from stitchwork.backends.cpu.target import Target
from stitchwork.backends.cpu.tile import UNROLL, Arguments, Tile
from stitchwork.compiler.backend import Call, claimed_result
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Shape, axes_among, counters, ravel, unravel, volume
from stitchwork.loops.integers import (
    Axis,
    Int,
    Sizes,
    as_extent,
    ceil_divide,
    evaluate,
    hint,
    minimum,
)
from stitchwork.loops.kernel import Store
from stitchwork.loops.scalars import Local, load
from stitchwork.ops.windows import Windows, sources

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

_FLOAT = DType.float32
_LINE_LANES = CACHE_LINE // _FLOAT.itemsize
_CHANNELS_PER_TASK = 1024
_MOST_TILES = 4
"""In a task, whose transformed patches stay in the second cache while the panels pass."""
_LONGEST_SUM = 32
"""Interpolation magnifies the sums' rounding, so they start from zero more often than usual."""
_TASKS_PER_THREAD = 4


@dataclass(frozen=True)
class PatchTransform(Native):
    """`matrix @ patch @ matrix.T` in each channel. It gives `[N, *positions, rows, rows, C]`."""

    matrix: Matrix
    windows: Windows
    claimant = "CPU Winograd transform"

    def shape(self, x: Shape) -> Shape:
        rows = len(self.matrix)
        return (x[0], *(window.positions for window in self.windows), rows, rows, x[-1])

    def emit(self, call: Call, target: Target) -> Unit:
        e, (x,), shape = Emitter(target), call.operands, call.result.extents
        rows, taps, lanes = len(self.matrix), len(self.matrix[0]), _LINE_LANES
        image, *position = patch = counters("patch", shape[:3])
        channel = Axis("channel", shape[-1], False)
        block = Axis("block", ceil_divide(shape[-1], _CHANNELS_PER_TASK), False)
        halfway, value = _Square(e, max(rows, taps), lanes), Local("value", _FLOAT)

        def read(row: Int, column: Int) -> Register:
            pixel, is_inside = sources(self.windows, position, (row, column))
            element = load(x.buffer, x.locate((image, *pixel, channel)), is_inside)
            return e.value(element)  # The emitter reads zeros where a mask is false.

        def write(row: Int, column: Int, values: Register) -> None:
            e.known[value] = values
            offset = ravel((*patch, row, column, channel), shape)
            e.store_all([Store(call.writes[0], offset, value)])

        task_axes = [*axes_among(patch), block]
        with e.each_task(task_axes):
            first = block * _CHANNELS_PER_TASK
            span = e.index(first), e.index(minimum(first + _CHANNELS_PER_TASK, shape[-1]))
            e.vector_loop(
                channel,
                lanes,
                span,
                shape[-1],
                lambda: _apply(e, self.matrix, read, halfway, write),
            )
        work = volume(shape) * (rows + taps) // target.lanes()
        return e.finish(volume([axis.extent for axis in task_axes]), work)


@dataclass(frozen=True)
class PatchProduct(Native):
    """Of transformed patches, and filters as `[panels, pairs of points, C, width]`.

    `matrix` interpolates the image of `lengths` pixels, to which the epilogue is applied.
    """

    matrix: Matrix
    lengths: Shape
    columns: Int
    claimant = "CPU Winograd product"

    def shape(self, patches: Shape, filters: Shape) -> Shape:
        return (patches[0], *self.lengths, self.columns)

    def flops(self, call: Call, sizes: Sizes) -> int:
        return 2 * evaluate(volume(call.operands[0].shape) * self.columns, sizes)

    def absorbs(self, call: Call) -> bool:
        return True

    def emit(self, call: Call, target: Target) -> Unit:
        return _ProductNest(self, call, target).emit()


def panels_for_all_threads(patches: int, target: Target) -> int:
    """With fewer, a small image would not give each thread two tasks."""
    blocks = Cut(RowTiles(patches).count, _MOST_TILES, "tiles").count
    return hint(ceil_divide(2 * target.threads, blocks))


class _Square:
    """Vectors on the stack, by row and column."""

    def __init__(self, e: Emitter, side: int, lanes: int) -> None:
        self._e, self._side, self._lanes = e, side, lanes
        self._first = e.f.stack("float", side * side * lanes)

    def get(self, row: Int, column: Int) -> Register:
        return self._e.f.load(self._address(row, column), "float", self._lanes)

    def set(self, row: Int, column: Int, values: Register) -> None:
        self._e.f.store(self._e.f.splat(values, self._lanes), self._address(row, column))

    def _address(self, row: Int, column: Int) -> Register:
        offset = self._e.index((row * self._side + column) * self._lanes)
        return self._e.f.offset(self._first, "float", offset)


def _apply(
    e: Emitter,
    matrix: Matrix,
    read: Callable[[Int, Int], Register],
    halfway: _Square,
    write: Callable[[Int, Int, Register], None],
) -> None:
    """Down each column of a square, and then along each row."""
    rows, taps = len(matrix), len(matrix[0])
    with e.loop(column := Axis("square_column", taps, False), 0, taps):
        for number, values in enumerate(_times(e, matrix, [read(k, column) for k in range(taps)])):
            halfway.set(number, column, values)
    with e.loop(row := Axis("square_row", rows, False), 0, rows):
        along = [halfway.get(row, k) for k in range(taps)]
        for number, values in enumerate(_times(e, matrix, along)):
            write(row, number, values)


def _times(e: Emitter, matrix: Matrix, vector: Sequence[Register]) -> list[Register]:
    f, results = e.f, []
    for row in matrix:
        terms = [(factor, x) for factor, x in zip(row, vector, strict=True) if factor]
        (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
        total = total if factor == 1 else f.binary("fmul", literal(factor, _FLOAT), total)
        for factor, x in others:
            total = f.intrinsic("fmuladd", literal(factor, _FLOAT), x, total)
        results.append(total)
    return results


class _ProductNest:
    """For some patches and one panel: the products at all pairs of points, and then the pixels."""

    def __init__(self, op: PatchProduct, call: Call, target: Target) -> None:
        self.op, self.call, self.target = op, call, target
        self.patches, self.filters = call.operands
        self.count = as_extent(volume(self.patches.shape[:3]))
        panels, pairs, self.channels, self.width = map(int, self.filters.shape)
        self.side, self.points = len(op.matrix), len(op.matrix[0])
        self.pair = Axis("pair", pairs, False)
        self.rows = RowTiles(self.count)
        self.height = self.rows.height
        self.tiles = Cut(self.rows.count, _MOST_TILES, "tiles")
        groups = ceil_divide(_TASKS_PER_THREAD * target.threads, hint(self.tiles.count))
        self.panels = Cut(panels, hint(ceil_divide(panels, groups)), "panels")
        self.depth = Cut(self.channels, BLOCK_DEPTH, "depth")
        self.top = self.rows.top(self.tiles.start)
        self.panel = self.panels.current

        e = self.e = Emitter(target)
        self.runs = e.f.stack("ptr", self.height)
        self.sums = e.f.stack("float", pairs * _MOST_TILES * self.height * self.width)
        self.lanes = min(self.width, _LINE_LANES)
        self.halfway, self.pixels = (_Square(e, n, self.lanes) for n in (self.points, self.side))

    def emit(self) -> Unit:
        e = self.e
        # Threads take neighbouring tasks, so each reads only its part of the larger operand.
        is_tall = hint(self.count) >= hint(self.op.columns)
        cuts = (self.tiles, self.panels) if is_tall else (self.panels, self.tiles)
        with e.each_task([cut.block for cut in cuts]), self.panels.each_step(e):
            with (
                e.loop(self.pair, 0, int(self.pair.extent)),
                self.depth.each_block(e),
                self.tiles.each_step(e),
            ):
                self._multiply()
            self._finish_patches()
        work = volume(self.patches.shape) * self.op.columns // self.target.lanes()
        return e.finish(self.tiles.count * self.panels.count, work)

    def _sums(self, pair: Int, patch: Int, column: Int = 0) -> Register:
        offset = (pair * _MOST_TILES * self.height + patch) * self.width + column
        return self.e.f.offset(self.sums, "float", self.e.index(offset))

    def _multiply(self) -> None:
        e, f, depth, tile = self.e, self.e.f, self.depth, self.tiles.current
        for line in range(self.height):
            patch = self.rows.row(tile, line)
            run = (patch * self.pair.extent + self.pair) * self.channels + depth.start
            start = e.index(self.patches.offset + run)
            f.store(e.address(self.patches.buffer, start), f.offset(self.runs, "ptr", line))
        block = self.filters.locate((self.panel, self.pair, depth.start, 0))
        # The tiles share the work of fetching the next block, which follows this one in memory.
        step = ceil_divide(UNROLL * self.width, self.tiles.shortest)
        ahead = depth.length * self.width + depth.length // UNROLL * self.tiles.step * step
        arguments = Arguments(
            runs=self.runs,
            taps=integer(1),
            depth=e.index(depth.length),
            depth_stride=integer(1),
            panel=e.address(self.filters.buffer, e.index(block)),
            panel_stride=integer(self.width),
            sums=self._sums(self.pair, self.rows.top(tile) - self.top),
            accumulates=f.compare("icmp ne", e.index(depth.block), 0),
            upcoming=e.address(self.filters.buffer, e.index(block + ahead)),
            upcoming_step=e.index(step * _FLOAT.itemsize),
        )
        self.rows.multiply(
            e, tile, Tile(self.height, self.width, "float", 1, self.width, _LONGEST_SUM), arguments
        )

    def _finish_patches(self) -> None:
        e, shape, left = self.e, self.call.result.extents, self.panel * self.width
        patch, column = Axis("patch", self.count, False), Axis("column", shape[-1], False)
        image, *position = unravel(patch, self.patches.shape[:3])
        y, x = (Axis(name, self.side, False) for name in "yx")
        corner = [p * self.side for p in position]
        offset = ravel((image, corner[0] + y, corner[1] + x, column), shape)
        epilogue = self.call.epilogue.substitute(dict.fromkeys(self.call.epilogue.axes, offset))

        def read(row: Int, number: Int) -> Register:
            sums = self._sums(row * self.points + number, patch - self.top, column - left)
            return e.f.load(sums, "float", self.lanes)

        def finish() -> None:
            e.hoist(store.value for store in epilogue.stores)
            _apply(e, self.op.matrix, read, self.halfway, self.pixels.set)
            left_over = (n - first for n, first in zip(self.op.lengths, corner, strict=True))
            height, width = (e.index(minimum(n, self.side)) for n in left_over)
            with e.loop(y, 0, height), e.loop(x, 0, width):
                e.known[claimed_result(_FLOAT)] = self.pixels.get(y, x)
                e.store_all(epilogue.stores)

        bottom = self.rows.bottom(self.tiles.start + self.tiles.length - 1)
        with e.loop(patch, e.index(self.top), e.index(bottom)):
            span = e.index(left), e.index(minimum(left + self.width, shape[-1]))
            e.vector_loop(column, self.lanes, span, shape[-1], finish)
