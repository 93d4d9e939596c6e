"""How a product's rows and columns are divided among tiles, caches and threads."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass

from stitchwork.backends.cpu.emitter import Emitter
from stitchwork.backends.cpu.ir import Register
from stitchwork.backends.cpu.tile import TILE_ROWS, Arguments, Tile, multiply, tile_function
from stitchwork.loops.integers import Axis, Int, as_extent, ceil_divide, maximum, minimum


@dataclass(frozen=True)
class Cut:
    """A range in blocks of nearly equal length."""

    total: Int
    most: Int
    name: str

    @property
    def count(self) -> Int:
        return as_extent(ceil_divide(self.total, self.most))

    @property
    def block(self) -> Axis:
        return Axis(self.name, self.count, False)

    @property
    def start(self) -> Int:
        return self.block * self.total // self.count

    @property
    def length(self) -> Int:
        return (self.block + 1) * self.total // self.count - self.start

    @property
    def shortest(self) -> Int:
        return as_extent(maximum(self.total // self.count, 1))

    @property
    def step(self) -> Axis:
        """Counts within a block."""
        return Axis(self.name + "_step", self.most, False)

    @property
    def current(self) -> Int:
        return self.start + self.step

    def each_block(self, e: Emitter) -> AbstractContextManager[Register]:
        return e.loop(self.block, 0, e.index(self.count))

    def each_step(self, e: Emitter) -> AbstractContextManager[Register]:
        return e.loop(self.step, 0, e.index(self.length))


@dataclass(frozen=True)
class RowTiles:
    """A known number of rows goes into tiles of two heights, with no row to spare.

    Otherwise the last tile repeats the last row, and those sums are never used.
    """

    rows: Int
    tallest: int = TILE_ROWS

    @property
    def count(self) -> Int:
        return as_extent(ceil_divide(self.rows, self.tallest))

    @property
    def height(self) -> int:
        return int(ceil_divide(self.rows, self.count)) if self._is_known else self.tallest

    def top(self, tile: Int) -> Int:
        return tile * self.rows // self.count if self._is_known else tile * self.tallest

    def bottom(self, tile: Int) -> Int:
        """The row after the tile's last."""
        return self.top(tile + 1) if self._is_known else minimum(self.top(tile + 1), self.rows)

    def row(self, tile: Int, line: Int) -> Int:
        return minimum(self.top(tile) + line, self.rows - 1)

    def multiply(self, e: Emitter, tile: Int, shape: Tile, arguments: Arguments) -> None:
        """`shape` is that of the taller tiles."""
        function = e.parameter(tile_function(shape))
        if self._is_known and self.rows % self.count:
            is_short = e.f.compare(
                "icmp ne", e.index(self.bottom(tile) - self.top(tile)), shape.rows
            )
            shorter = e.parameter(tile_function(shape._replace(rows=shape.rows - 1)))
            function = e.f.select(is_short, shorter, function)
        multiply(e, function, arguments)

    @property
    def _is_known(self) -> bool:
        return isinstance(self.rows, int)
