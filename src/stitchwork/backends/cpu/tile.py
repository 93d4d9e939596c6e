"""The innermost loop of every product: a few rows by one panel, held in registers."""

from __future__ import annotations

import functools
from typing import NamedTuple

from stitchwork.backends.cpu.emitter import Emitter, Helper
from stitchwork.backends.cpu.ir import Function, Integral, Mutable, Register, integer

TILE_ROWS = 6
"""At most."""
UNROLL = 4


class Tile(NamedTuple):
    rows: int
    width: int
    element: str
    depth_stride: int | None
    """Between the elements of a run. None if only the caller knows."""
    panel_stride: int | None
    longest_sum: int | None = None
    """With one tap: after so many steps, the registers go to the sums and start again from zero."""


class Arguments(NamedTuple):
    runs: Register
    """For each tap, `TILE_ROWS` pointers, of which the first are to the rows' runs."""
    taps: Register
    depth: Register
    depth_stride: Register
    panel: Register
    panel_stride: Register
    sums: Register
    """`rows` by `width` elements."""
    accumulates: Register
    """Whether to add to the sums. Summing each block from zero keeps rounding error low."""
    upcoming: Register
    """Memory to prefetch on the way, in steps of `upcoming_step` bytes."""
    upcoming_step: Register


_TYPES = ("ptr", "i64", "i64", "i64", "ptr", "i64", "ptr", "i1", "ptr", "i64")


def multiply(e: Emitter, function: Register, arguments: Arguments) -> None:
    e.f.do(f"call void {function.name}({', '.join(map(str, arguments))})")


@functools.lru_cache(maxsize=256)
def tile_function(tile: Tile) -> Helper:
    given = Arguments(
        *(Register(f"%{n}", t) for n, t in zip(Arguments._fields, _TYPES, strict=True))
    )
    f = Function(", ".join(map(str, given)))
    element, width = tile.element, tile.width
    depth_stride = given.depth_stride if tile.depth_stride is None else integer(tile.depth_stride)
    panel_stride = given.panel_stride if tile.panel_stride is None else integer(tile.panel_stride)
    panel, upcoming = Mutable(f, given.panel), Mutable(f, given.upcoming)

    def multiply_add(sums: list[Mutable], runs: list[Register], k: Integral) -> None:
        columns = f.load(panel.get(), element, width)
        panel.set(f.offset(panel.get(), element, panel_stride))
        offset = f.binary("mul nsw", k, depth_stride)
        for run, total in zip(runs, sums, strict=True):
            factor = f.load(f.offset(run, element, offset), element)
            total.set(f.intrinsic("fmuladd", factor, columns, total.get()))

    def add_up(start: Integral, stop: Register, accumulates: Register) -> None:
        sums = [Mutable(f, Register("zeroinitializer", element, width)) for _ in range(tile.rows)]
        unrolled_stop = f.binary("and", stop, -UNROLL)
        with f.loop(0, given.taps) as tap:
            pointers = f.offset(given.runs, "ptr", f.binary("mul", tap, TILE_ROWS))
            runs = [f.load(f.offset(pointers, "ptr", row), "ptr") for row in range(tile.rows)]
            with f.loop(start, unrolled_stop, UNROLL) as k:
                f.prefetch(upcoming.get(), level=2)
                upcoming.set(f.offset(upcoming.get(), "i8", given.upcoming_step))
                for step in range(UNROLL):
                    multiply_add(sums, runs, f.binary("add nsw", k, step))
            with f.loop(unrolled_stop, stop) as k:
                multiply_add(sums, runs, k)

        places = [f.offset(given.sums, element, row * width) for row in range(tile.rows)]
        with f.when(accumulates):
            for total, place in zip(sums, places, strict=True):
                total.set(f.binary("fadd", total.get(), f.load(place, element, width)))
        for total, place in zip(sums, places, strict=True):
            f.store(total.get(), place)

    if tile.longest_sum is None:
        add_up(0, given.depth, given.accumulates)
    else:
        with f.loop(0, given.depth, tile.longest_sum) as start:
            stop = f.intrinsic("smin", f.binary("add", start, tile.longest_sum), given.depth)
            add_up(start, stop, f.binary("or", given.accumulates, f.compare("icmp ne", start, 0)))
    return Helper(f)
