"""The loops of a tiled sweep.

A *round* is one stage for some rows and one panel of units: the tiles, and then the pass after
them. The last round of a step goes on to the next step's first pass, so step -1 only does that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product

from stitchwork.backends.cpu.cuts import Cut, RowTiles
from stitchwork.backends.cpu.emitter import CACHE_LINE, Emitter, Unit
from stitchwork.backends.cpu.ir import Register, element_type, integer
from stitchwork.backends.cpu.meetings import in_rounds
from stitchwork.backends.cpu.product_nest import BLOCK_DEPTH
from stitchwork.backends.cpu.sweeps import TiledSweep
from stitchwork.backends.cpu.target import Target
from stitchwork.backends.cpu.tile import UNROLL, Arguments, Tile
from stitchwork.compiler.backend import Call, Conditional, Step
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.expr import substitute
from stitchwork.loops.indexing import ravel, unravel, volume
from stitchwork.loops.integers import Axis, Int, as_extent, ceil_divide, hint, minimum
from stitchwork.loops.kernel import Kernel, Store
from stitchwork.loops.scalars import Load, Scalar, const, load
from stitchwork.ops.cells import Port

_MOST_TILES = 8
"""In a task: enough to hide fetching a panel, which they share."""
_NEARBY_BYTES = 4 << 20
"""So few weights arrive in time by themselves, and prefetching them only gets in the way."""


def with_cleared_counters(steps: Sequence[Step]) -> Iterator[Step]:
    """Those by which a sweep's threads meet."""
    for step in steps:
        if isinstance(step, Conditional):
            bodies = tuple(tuple(with_cleared_counters(body)) for body in step.bodies)
            step = replace(step, bodies=bodies)
        elif isinstance(step, Call) and isinstance(step.op, TiledSweep) and step.op.shares > 1:
            counters = step.writes[-1]
            axis = Axis("counter", counters.size, False)
            yield Kernel((axis,), (), (Store(counters, axis, const(0, counters.dtype)),))
        yield step


def emit_sweep(call: Call, target: Target) -> Unit:
    nest = _SweepNest(call, target)
    return nest.by_units() if nest.op.shares > 1 else nest.by_rows()


class _SweepNest:
    def __init__(self, call: Call, target: Target) -> None:
        assert isinstance(call.op, TiledSweep)
        self.op, self.sweep, self.cell, self.target = (
            call.op,
            call.op.sweep,
            call.op.sweep.cell,
            target,
        )
        self.weights, self.initial, self.sequences = self.sweep.split(call.operands)
        buffers = iter(call.writes)
        self.states, self.outputs, self.sent = (
            [next(buffers) for _ in group]
            for group in (self.cell.states, self.cell.outputs, self.cell.stages)
        )
        self.kept = {value: next(buffers) for p in self.op.passes for value in p.kept}
        self.counters = next(buffers)

        rows, directions, units = map(as_extent, call.result.extents)
        self.row, self.direction = Axis("row", rows, False), Axis("direction", directions, False)
        self.unit, self.parity = Axis("unit", units, False), Axis("parity", 2, False)
        self.time = Axis("time", as_extent(self.sweep.steps), False)
        self.next_time = Axis("next_time", self.time.extent, False)
        self.dtype, self.width = call.result.dtype, int(self.weights[0].shape[-1])
        self.panel = Axis("panel", as_extent(self.weights[0].shape[1]), False)
        self.rows = RowTiles(rows, self.op.height)
        tiles = self.rows.count
        groups = 1 if self.op.shares > 1 else ceil_divide(target.threads, hint(directions))
        self.tiles = Cut(tiles, min(hint(ceil_divide(hint(tiles), groups)), _MOST_TILES), "tiles")
        self.top = self.rows.top(self.tiles.start)
        self.depth = Cut(self.unit.extent, BLOCK_DEPTH, "depth")
        nbytes = sum(hint(volume(w.shape)) for w in self.weights) * self.dtype.itemsize
        self.is_nearby = nbytes // self.op.shares <= _NEARBY_BYTES

        self.e = Emitter(target)
        self.runs = self.e.f.stack("ptr", self.op.height)
        blocks = max(len(stage.received) for stage in self.cell.stages)
        self.sums = self.e.f.stack(element_type(self.dtype), blocks * self._height * self.width)

    @property
    def _height(self) -> int:
        return int(self.tiles.most) * self.op.height

    def by_rows(self) -> Unit:
        e = self.e
        with (
            e.each_task([self.direction, self.tiles.block]),
            e.f.loop(-1, e.index(self.sweep.steps)) as step,
        ):
            for stage in range(len(self.cell.stages)):
                with self._back_and_forth(step, 0, self.panel.extent) as panel:
                    e.known[self.panel] = panel
                    self._round(stage, step)
        return e.finish(self.direction.extent * self.tiles.count, self._work)

    def by_units(self) -> Unit:
        e, f, stages, shares = self.e, self.e.f, len(self.cell.stages), self.op.shares
        axes = self.direction, self.panel, self.tiles.block
        extents = [axis.extent for axis in axes]
        share, piece = Axis("share", shares, False), Axis("piece", volume(extents), False)

        def is_stage(number: Register, stage: int) -> Register:
            return f.compare("icmp eq", f.binary("urem", number, stages), stage)

        def work(number: Register, whose: Register) -> None:
            step, e.known[share] = f.binary("sub", f.binary("udiv", number, stages), 1), whose
            for stage in range(stages):
                with (
                    f.when(is_stage(number, stage)),
                    e.scope({self.parity: f.binary("and", step, 1)}),
                ):
                    self._fetch_sent(stage)
            span = ((share + k) * piece.extent // shares for k in (0, 1))
            with self._back_and_forth(step, *span) as current:
                e.known[piece] = current
                e.known.update(zip(axes, [*map(e.index, unravel(piece, extents))], strict=True))
                for stage in range(stages):
                    with f.when(is_stage(number, stage)), e.scope():
                        self._round(stage, step)

        rounds = e.index((self.sweep.steps + 1) * stages)
        in_rounds(e, self.target, self.counters, integer(shares), rounds, work)
        return e.finish(shares, self._work)

    def _fetch_sent(self, stage: int) -> None:
        """All at once, since each line that another thread has written takes long to come."""
        e, buffer = self.e, self.sent[stage]
        half = buffer.size // 2
        span = e.index(self.parity * half), e.index((self.parity + 1) * half)
        with e.f.loop(*span, CACHE_LINE // self.dtype.itemsize) as offset:
            e.f.prefetch(e.address(buffer, offset), level=1)

    @property
    def _work(self) -> Int:
        weights = sum(volume(w.shape) for w in self.weights)
        return weights * self.row.extent * self.sweep.steps // self.target.lanes(self.dtype)

    @contextmanager
    def _back_and_forth(self, step: Register, start: Int, stop: Int) -> Iterator[Register]:
        """A step begins with the weights that the one before has left in the nearest cache."""
        e, f = self.e, self.e.f
        with f.loop(e.index(start), e.index(stop)) as ascending, e.scope():
            descending = f.binary("sub", e.index(start + stop - 1), ascending)
            is_odd = f.cast("trunc", step, "i1")
            yield f.select(is_odd, descending, ascending) if self.is_nearby else ascending

    def _round(self, stage: int, step: Register) -> None:
        e, f, is_last = self.e, self.e.f, stage == len(self.cell.stages) - 1
        following = f.binary("add", step, 1)
        with self._during(step, f.compare("icmp sge", step, 0)):
            self._multiply(stage)
            self._each_unit(partial(self._after_product, stage))
        if is_last:
            with f.when(f.compare("icmp slt", step, 0)), e.scope():
                at = self.row, self.direction, self.unit
                firsts = (load(x.buffer, x.locate(at)) for x in self.initial)
                self._each_unit(
                    partial(e.store_all, [*map(self._per_unit_store, self.states, firsts)])
                )
            with self._during(
                following, f.compare("icmp slt", following, e.index(self.sweep.steps))
            ):
                self._each_unit(partial(e.store_all, self._stores(0)))

    @contextmanager
    def _during(self, step: Register, condition: Register) -> Iterator[None]:
        e, f, backwards = self.e, self.e.f, self.sweep.backwards
        bit = f.binary(
            "lshr", sum(b << d for d, b in enumerate(backwards)), e.index(self.direction)
        )
        from_end = f.binary("sub", e.index(self.sweep.steps - 1), step)
        time = f.select(is_backward := f.cast("trunc", bit, "i1"), from_end, step)
        next_time = f.binary("add", time, f.select(is_backward, -1, 1))
        known = {self.time: time, self.next_time: next_time, self.parity: f.binary("and", step, 1)}
        with f.when(condition), e.scope(known):
            yield

    def _multiply(self, stage: int) -> None:
        e, streamed = self.e, self._streamed(stage + 1, self.time)
        if stage == len(self.cell.stages) - 1:
            streamed += self._streamed(0, self.next_time)
        if self.op.shares > 1:
            self._reclaim_sent(stage)
        received, sent = (int(blocks) for blocks in self.weights[stage].shape[2:4])
        for number, (block, source) in enumerate(product(range(received), range(sent))):
            mirrored = received - 1 - block
            back_and_forth = block + self.parity * (mirrored - block)
            chosen = back_and_forth if self.is_nearby else block
            with self.depth.each_block(e), self.tiles.each_step(e):
                # A few at a time, or the tile would wait for the prefetches.
                self._tile(stage, chosen, source, streamed[number :: received * sent])

    def _reclaim_sent(self, stage: int) -> None:
        """Take the lines that this round will send from the caches of those who last read them."""
        e, following = self.e, (stage + 1) % len(self.sent)
        is_next_step = following == 0
        parity = 1 - self.parity if is_next_step else self.parity
        stores = [x for x in self._stores(following) if x.buffer is self.sent[following]]
        with e.loop(self.row, e.index(self.top), e.index(self._bottom)):
            e.known[self.unit] = e.index(self.panel * self.width)
            for store in stores:
                (offset,) = substitute([store.offset], {self.parity: parity})
                e.prefetch(replace(store, offset=offset), self.width, level=1)

    @property
    def _bottom(self) -> Int:
        return self.rows.bottom(self.tiles.start + self.tiles.length - 1)

    def _tile(self, stage: int, received: Int, sent: int, fetched: Sequence[Load | Store]) -> None:
        e, f, weights, height = self.e, self.e.f, self.weights[stage], self.rows.height
        line = Axis("line", height, False)
        with e.loop(line, 0, height):
            e.known[self.row] = e.index(self.rows.row(self.tiles.current, line))
            e.known[self.unit] = e.index(self.panel * self.width)
            run = e.index(self._sent_offset(stage, self.row, sent, self.depth.start))
            f.store(e.address(self.sent[stage], run), f.offset(self.runs, "ptr", e.index(line)))
            for access in fetched:
                e.prefetch(access, self.width)
        start = weights.locate((self.direction, self.panel, received, sent, self.depth.start, 0))
        # The tiles share the work of fetching the next panel.
        stride = ceil_divide(UNROLL * self.width, self.tiles.most)
        ahead = self.unit.extent * self.width + self.tiles.step * stride * (
            self.depth.length // UNROLL
        )
        if self.is_nearby:
            ahead = stride = 0
        arguments = Arguments(
            runs=self.runs,
            taps=e.index(1),
            depth=e.index(self.depth.length),
            depth_stride=e.index(1),
            panel=e.address(weights.buffer, e.index(start)),
            panel_stride=e.index(self.width),
            sums=self._sums(received, self.rows.top(self.tiles.current) - self.top, 0),
            accumulates=f.compare("icmp ne", e.index(sent + self.depth.block), 0),
            upcoming=e.address(weights.buffer, e.index(start + ahead)),
            upcoming_step=e.index(stride * self.dtype.itemsize),
        )
        shape = Tile(height, self.width, element_type(self.dtype), 1, self.width)
        self.rows.multiply(e, self.tiles.current, shape, arguments)

    def _sums(self, block: Int, row: Int, column: Int) -> Register:
        offset = self.e.index((block * self._height + row) * self.width + column)
        return self.e.f.offset(self.sums, element_type(self.dtype), offset)

    def _each_unit(self, visit: Callable[[], None]) -> None:
        """The round's rows and units, in vectors."""
        e, left = self.e, self.panel * self.width
        with e.loop(self.row, e.index(self.top), e.index(self._bottom)):
            span = e.index(left), e.index(minimum(left + self.width, self.unit.extent))
            e.vector_loop(self.unit, self._lanes, span, self.unit.extent, visit)

    @property
    def _lanes(self) -> int:
        return min(self.width, 2 * self.target.lanes(self.dtype))

    def _after_product(self, stage: int) -> None:
        e = self.e
        for block, term in enumerate(self.cell.stages[stage].received):
            sums = self._sums(block, self.row - self.top, self.unit - self.panel * self.width)
            e.known[self.op.scalars[term]] = e.f.load(sums, element_type(self.dtype), self._lanes)
        e.store_all(self._stores(stage + 1))

    def _streamed(self, number: int, time: Axis) -> list[Load | Store]:
        """A pass's inputs and outputs. They lie far apart, and are fetched during the product."""
        kernel = Kernel((), (), tuple(self._stores(number))).substitute({self.time: time})
        accesses: list[Load | Store] = [*kernel.loads, *kernel.stores]
        return [x for x in accesses if {time, self.unit} <= getattr(x.offset, "axes", set())]

    def _stores(self, number: int) -> list[Store]:
        """Those of a pass."""
        cell, scalars, passes = self.cell, self.op.scalars, self.op.passes
        stores = [self._per_unit_store(self.kept[x], x) for x in passes[number].kept]
        for k, block in passes[number].outputs:
            lead = self.time, self.row, self.direction
            shape = *(axis.extent for axis in lead), len(cell.outputs[k]), self.unit.extent
            offset = ravel((*lead, block, self.unit), shape)
            stores.append(Store(self.outputs[k], offset, scalars[cell.outputs[k][block]]))
        if number == len(cell.stages):
            stores += map(self._per_unit_store, self.states, [scalars[x] for x in cell.next_states])
        else:
            for block, term in enumerate(cell.stages[number].sent):
                offset = self._sent_offset(number, self.row, block, self.unit)
                stores.append(Store(self.sent[number], offset, scalars[term]))

        in_memory = {x: self.kept[x] for earlier in passes[:number] for x in earlier.kept}
        in_memory |= {scalars[term]: x for term, x in zip(cell.states, self.states, strict=True)}
        loads = {value: load(buffer, self._per_unit) for value, buffer in in_memory.items()}
        for term in cell.inputs:
            assert isinstance(term.op, Port)
            view = self.sequences[term.op.number]
            at = self.time, self.row, self.direction, term.op.block, self.unit
            loads[scalars[term]] = load(view.buffer, view.locate(at))
        values = substitute([store.value for store in stores], loads)
        return [replace(store, value=value) for store, value in zip(stores, values, strict=True)]

    @property
    def _per_unit(self) -> Int:
        axes = self.row, self.direction, self.unit
        return ravel(axes, [axis.extent for axis in axes])

    def _per_unit_store(self, buffer: Buffer, value: Scalar) -> Store:
        return Store(buffer, self._per_unit, value)

    def _sent_offset(self, stage: int, row: Int, block: Int, unit: Int) -> Int:
        shape = (
            2,
            self.row.extent,
            self.direction.extent,
            len(self.cell.stages[stage].sent),
            self.unit.extent,
        )
        return ravel((self.parity, row, self.direction, block, unit), shape)
