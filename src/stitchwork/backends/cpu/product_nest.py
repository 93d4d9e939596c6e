"""The loops around the tile: blocks for the caches and the threads, and the stitched epilogue."""

from __future__ import annotations

from collections.abc import Callable

from stitchwork.backends.cpu.cuts import Cut, RowTiles
from stitchwork.backends.cpu.emitter import Emitter, Unit
from stitchwork.backends.cpu.ir import Register, element_type
from stitchwork.backends.cpu.products import Product, TiledMatMul
from stitchwork.backends.cpu.target import Target
from stitchwork.backends.cpu.tile import TILE_ROWS, UNROLL, Arguments, Tile
from stitchwork.compiler.backend import Call, claimed_result
from stitchwork.loops.indexing import axes_among, counters, volume
from stitchwork.loops.integers import (
    Axis,
    Int,
    as_extent,
    ceil_divide,
    hint,
    maximum,
    minimum,
    same,
)
from stitchwork.loops.kernel import Kernel, Store
from stitchwork.loops.scalars import TRUE, Load

BLOCK_DEPTH = 384
"""So that a panel's block stays in the first cache while the tiles pass over it."""
_BLOCK_TILES = 16
"""So that the rows' block stays in the second cache while the panels pass over it."""
_BLOCK_BYTES_ACROSS = 512
_MOST_TAPS = 32
_PANELS_WORTH_PACKING = 4
_TASKS_PER_THREAD = 4


def emit_product(call: Call, target: Target) -> Unit:
    return _ProductNest(call, target).emit()


class _ProductNest:
    def __init__(self, call: Call, target: Target) -> None:
        assert isinstance(call.op, Product)
        self.call, self.op, self.target = call, call.op, target
        self.a, self.b = call.operands
        self.extents = extents = self.op.extents(self.a)
        self.dtype, self.width = call.result.dtype, int(self.b.shape[-1])
        self.element = element_type(self.dtype)
        self.rows = RowTiles(extents.rows)
        self.height = self.rows.height
        self.batch = counters("batch", extents.batch)

        tiles, panels = self.rows.count, self.b.shape[-3]
        most_tiles, most_panels = self._block_shape(hint(tiles), hint(panels))
        self.tiles = Cut(tiles, most_tiles, "tiles")
        self.panels = Cut(as_extent(panels), most_panels, "panels")
        most_taps = minimum(maximum(BLOCK_DEPTH // as_extent(extents.depth), 1), _MOST_TAPS)
        self.taps = Cut(extents.taps, as_extent(most_taps), "taps")
        self.depth = Cut(as_extent(extents.depth), BLOCK_DEPTH, "depth")

        self.packs_runs = (
            isinstance(self.op, TiledMatMul)
            and same(self.a.strides[-2], 1)
            and hint(extents.depth_stride) > _BLOCK_TILES * TILE_ROWS
            and min(most_panels, hint(panels)) >= _PANELS_WORTH_PACKING
            and extents.rows >= self.height
        )
        """A transposed operand's runs have each element on a page of its own."""

        self.e = Emitter(target)
        self.runs = self.e.f.stack("ptr", most_tiles * _MOST_TAPS * TILE_ROWS)
        self.sums = self.e.f.stack(
            self.element, most_tiles * most_panels * self.height * self.width
        )

    def _block_shape(self, tiles: int, panels: int) -> tuple[int, int]:
        """Tiles and panels in a task: what suits the caches, or less if threads would idle."""
        down, across = _BLOCK_TILES, _BLOCK_BYTES_ACROSS // (self.width * self.dtype.itemsize)
        wanted = _TASKS_PER_THREAD * self.target.threads // hint(volume(self.extents.batch))
        while ceil_divide(tiles, down) * ceil_divide(panels, across) < wanted and down * across > 4:
            down, across = (down, across // 2) if across > 1 else (down // 2, across)
        return down, across

    def emit(self) -> Unit:
        e, extents = self.e, self.extents
        # Threads take neighbouring tasks, so each reads only its part of the larger operand.
        is_tall = hint(extents.rows) >= hint(self.op.columns)
        cuts = (self.tiles, self.panels) if is_tall else (self.panels, self.tiles)
        task_axes = [*axes_among(self.batch), *(cut.block for cut in cuts)]
        with e.each_task(task_axes), self.taps.each_block(e), self.depth.each_block(e):
            blocks_left = sum(cut.count - 1 - cut.block for cut in (self.taps, self.depth))
            is_last_block = e.f.compare("icmp eq", e.index(blocks_left), 0)
            self._pack_runs() if self.packs_runs else self._point_at_runs()
            with self.panels.each_step(e), self.tiles.each_step(e):
                with e.f.when(is_last_block):
                    self._each_finished_row(self._prefetch_epilogue)
                self._multiply()
                with e.f.when(is_last_block):
                    self._each_finished_row(self._apply_epilogue)
        work = volume(self.call.result.extents) * extents.taps * extents.depth
        tasks = volume([axis.extent for axis in task_axes])
        return e.finish(tasks, work // self.target.lanes(self.dtype))

    def _tile_runs(self, tap: Int = 0, row: Int = 0) -> Register:
        position = (self.tiles.step * _MOST_TAPS + tap) * TILE_ROWS + row
        return self.e.f.offset(self.runs, "ptr", self.e.index(position))

    def _tile_sums(self, row: Int = 0) -> Register:
        tile = self.panels.step * self.tiles.most + self.tiles.step
        position = (tile * self.height + row) * self.width
        return self.e.f.offset(self.sums, self.element, self.e.index(position))

    def _point_at_runs(self) -> None:
        e, extents = self.e, self.extents
        line = Axis("line", self.height, False)
        row, tap = Axis("row", as_extent(extents.rows), False), Axis("tap", extents.taps, False)
        offset, exists = self.op.run(self.a, self.batch, row, tap)
        with self.tiles.each_step(e), e.loop(line, 0, self.height):
            e.known[row] = e.index(self.rows.row(self.tiles.current, line))
            with self.taps.each_step(e):
                e.known[tap] = e.index(self.taps.current)
                start = e.index(offset + self.depth.start * extents.depth_stride)
                pointer = e.address(self.a.buffer, start)
                if exists is not TRUE:
                    zeros = e.f.zeros(BLOCK_DEPTH * self.dtype.itemsize)
                    pointer = e.f.select(e.value(exists), pointer, zeros)
                e.f.store(pointer, self._tile_runs(self.taps.step, line))

    def _pack_runs(self) -> None:
        """Copy the block to the stack, with each tile's runs interleaved."""
        e, f, height = self.e, self.e.f, self.height
        packed = f.stack(self.element, int(self.tiles.most) * BLOCK_DEPTH * height)
        top = self.rows.top(self.tiles.current)
        # The last tile reads from further up, so as not to pass the end.
        first = minimum(top, self.extents.rows - height)

        def place(k: Int, line: Int) -> Register:
            offset = (self.tiles.step * BLOCK_DEPTH + k) * height + line
            return f.offset(packed, self.element, e.index(offset))

        with self.depth.each_step(e), self.tiles.each_step(e):
            offset = self.a.locate((*self.batch, first, self.depth.current))
            source = e.address(self.a.buffer, e.index(offset))
            f.prefetch(f.offset(source, self.element, e.index(self.a.strides[-1] * 8)), level=2)
            f.store(f.load(source, self.element, height), place(self.depth.step, 0))
        with self.tiles.each_step(e):
            for line in range(height):
                run = place(0, minimum(top - first + line, height - 1))
                f.store(run, self._tile_runs(0, line))

    def _multiply(self) -> None:
        e, f, extents = self.e, self.e.f, self.extents
        strides = (self.height if self.packs_runs else extents.depth_stride, self.b.strides[-2])
        known = (stride if isinstance(stride, int) else None for stride in strides)
        tile = Tile(self.height, self.width, self.element, *known)

        def block_of(panel: Int, k: Int) -> Register:
            return e.address(self.b.buffer, e.index(self.b.locate((*self.batch, panel, k, 0))))

        k = self.taps.start * extents.depth + self.depth.start
        length = f.binary("mul", e.index(self.taps.length), e.index(self.depth.length))
        # The tiles share the work of fetching the block that comes next, each its own stretch.
        next_in_panel = f.offset(
            block_of(self.panels.start, k),
            self.element,
            f.binary("mul", length, e.index(strides[1])),
        )
        panel = self.panels.current
        is_last_panel = f.compare(
            "icmp eq", e.index(self.panels.step + 1), e.index(self.panels.length)
        )
        upcoming = f.select(is_last_panel, next_in_panel, block_of(panel + 1, k))
        step = ceil_divide(UNROLL * self.width * self.dtype.itemsize, self.tiles.shortest)
        stretch = f.binary("mul", f.binary("udiv", length, UNROLL), e.index(self.tiles.step * step))
        arguments = Arguments(
            runs=self._tile_runs(),
            taps=e.index(self.taps.length),
            depth=e.index(self.depth.length),
            depth_stride=e.index(strides[0]),
            panel=block_of(panel, k),
            panel_stride=e.index(strides[1]),
            sums=self._tile_sums(),
            accumulates=f.compare("icmp ne", e.index(self.taps.block + self.depth.block), 0),
            upcoming=f.offset(upcoming, "i8", stretch),
            upcoming_step=e.index(step),
        )
        self.rows.multiply(e, self.tiles.current, tile, arguments)

    def _each_finished_row(self, visit: Callable[[Kernel, Int], None]) -> None:
        """Visit each of the tile's rows, with the epilogue there and its number in the tile."""
        e, extents, columns = self.e, self.extents, as_extent(self.op.columns)
        row, column = Axis("row", as_extent(extents.rows), False), Axis("column", columns, False)
        offset = self.op.result_offset(extents, self.batch, row, column)
        epilogue = self.call.epilogue.substitute(dict.fromkeys(self.call.epilogue.axes, offset))
        top, bottom = self.rows.top(self.tiles.current), self.rows.bottom(self.tiles.current)
        left = self.panels.current * self.width

        def visit_rows() -> None:
            e.hoist(store.value for store in epilogue.stores)
            with e.loop(row, e.index(top), e.index(bottom)):
                visit(epilogue, row - top)

        with e.scope():
            span = e.index(left), e.index(minimum(left + self.width, columns))
            e.vector_loop(column, self.width, span, columns, visit_rows)

    def _prefetch_epilogue(self, epilogue: Kernel, row: Int) -> None:
        """A tile's results and residuals lie far apart, so fetch them while it is multiplied."""
        (store, *_) = epilogue.stores
        alike = [load for load in epilogue.loads if same(load.offset, store.offset)]
        accesses: list[Load | Store] = [*epilogue.stores, *alike]
        for access in accesses:
            self.e.prefetch(access, self.width, level=1)

    def _apply_epilogue(self, epilogue: Kernel, row: Int) -> None:
        sums = self.e.f.load(self._tile_sums(row), self.element, self.width)
        self.e.known[claimed_result(self.dtype)] = sums
        self.e.store_all(epilogue.stores)
