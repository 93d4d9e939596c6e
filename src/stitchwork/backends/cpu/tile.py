"""The innermost loop of every product: a few rows by one panel, held in registers."""

from __future__ import annotations

import functools
from typing import NamedTuple

from stitchwork.backends.cpu.emitter import Helper
from stitchwork.backends.cpu.ir import Function, Integral, Mutable, Register, integer

UNROLL = 4


class Tile(NamedTuple):
    rows: int
    width: int
    element: str
    depth_stride: int | None
    """Between the elements of a run. None if only the caller knows."""
    panel_stride: int | None


class Arguments(NamedTuple):
    runs: Register
    """For each tap, a pointer to each row's run."""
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


@functools.lru_cache(maxsize=256)
def tile_function(tile: Tile) -> Helper:
    given = Arguments(
        *(Register(f"%{n}", t) for n, t in zip(Arguments._fields, _TYPES, strict=True))
    )
    f = Function(", ".join(map(str, given)))
    element, width = tile.element, tile.width
    depth_stride = given.depth_stride if tile.depth_stride is None else integer(tile.depth_stride)
    panel_stride = given.panel_stride if tile.panel_stride is None else integer(tile.panel_stride)
    sums = [Mutable(f, Register("zeroinitializer", element, width)) for _ in range(tile.rows)]
    panel, upcoming = Mutable(f, given.panel), Mutable(f, given.upcoming)

    def multiply_add(runs: list[Register], k: Integral) -> None:
        columns = f.load(panel.get(), element, width)
        panel.set(f.offset(panel.get(), element, panel_stride))
        offset = f.binary("mul nsw", k, depth_stride)
        for run, total in zip(runs, sums, strict=True):
            factor = f.load(f.offset(run, element, offset), element)
            total.set(f.intrinsic("fmuladd", factor, columns, total.get()))

    unrolled_depth = f.binary("and", given.depth, -UNROLL)
    with f.loop(0, given.taps) as tap:
        pointers = f.offset(given.runs, "ptr", f.binary("mul", tap, tile.rows))
        runs = [f.load(f.offset(pointers, "ptr", row), "ptr") for row in range(tile.rows)]
        with f.loop(0, unrolled_depth, UNROLL) as k:
            f.prefetch(upcoming.get(), level=2)
            upcoming.set(f.offset(upcoming.get(), "i8", given.upcoming_step))
            for step in range(UNROLL):
                multiply_add(runs, f.binary("add nsw", k, step))
        with f.loop(unrolled_depth, given.depth) as k:
            multiply_add(runs, k)

    places = [f.offset(given.sums, element, row * width) for row in range(tile.rows)]
    with f.when(given.accumulates):
        for total, place in zip(sums, places, strict=True):
            total.set(f.binary("fadd", total.get(), f.load(place, element, width)))
    for total, place in zip(sums, places, strict=True):
        f.store(total.get(), place)
    return Helper(f)
