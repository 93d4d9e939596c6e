"""The loops of a tiled sweep.

A *round* is one stage for some rows and one panel of units: the tiles, and then the pass after
them. The last round of a step goes on to the next step's first pass, so step -1 only does that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from stitchwork.backends.cpu.emitter import Emitter, Unit
from stitchwork.backends.cpu.ir import Register, element_type
from stitchwork.backends.cpu.product_nest import BLOCK_DEPTH, Cut
from stitchwork.backends.cpu.sweeps import TiledSweep
from stitchwork.backends.cpu.target import Target
from stitchwork.backends.cpu.tile import UNROLL, Arguments, Tile, tile_function
from stitchwork.compiler.backend import Call, Conditional, Step, While
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.dtypes import DType
from stitchwork.loops.expr import substitute
from stitchwork.loops.indexing import ravel, volume
from stitchwork.loops.integers import Axis, Int, as_extent, ceil_divide, hint, minimum
from stitchwork.loops.kernel import Kernel, Store
from stitchwork.loops.scalars import TRUE, Load, Scalar, const, load, position
from stitchwork.ops.cells import Port

_MOST_TILES = 8
"""In a task: enough to hide fetching a panel, which they share."""
_NEARBY_BYTES = 4 << 20
"""So few weights arrive in time by themselves, and prefetching them only gets in the way."""


@dataclass(frozen=True, eq=False)
class _OneStage(Call):
    """A stage of the step that the clock tells."""

    stage: int = 0


def with_meetings(steps: Sequence[Step]) -> Iterator[Step]:
    """Threads meet only between steps, so a sweep that splits its units becomes a loop of those."""
    for step in steps:
        if isinstance(step, Conditional):
            yield replace(step, bodies=tuple(tuple(with_meetings(body)) for body in step.bodies))
        elif isinstance(step, Call) and isinstance(op := step.op, TiledSweep) and op.splits_units:
            clock, flag = step.writes[-2:]
            following = load(clock, 0) + 1
            start = Store(clock, 0, const(-1, DType.int64)), Store(flag, 0, TRUE)
            tick = Store(clock, 0, following), Store(flag, 0, following < position(op.sweep.steps))
            parts = step.op, step.operands, step.result, step.epilogue, step.others
            stages = [_OneStage(*parts, number) for number in range(len(op.sweep.cell.stages))]
            yield Kernel((), (), start)
            yield While(flag, ((*stages, Kernel((), (), tick)),))
        else:
            yield step


def emit_sweep(call: Call, target: Target) -> Unit:
    nest = _SweepNest(call, target)
    return nest.one_stage(call.stage) if isinstance(call, _OneStage) else nest.all_steps()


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
        self.clock = next(buffers)

        rows, directions, units = map(as_extent, call.result.extents)
        self.row, self.direction = Axis("row", rows, False), Axis("direction", directions, False)
        self.unit, self.parity = Axis("unit", units, False), Axis("parity", 2, False)
        self.time = Axis("time", as_extent(self.sweep.steps), False)
        self.next_time = Axis("next_time", self.time.extent, False)
        self.dtype, self.width = call.result.dtype, int(self.weights[0].shape[-1])
        self.panel = Axis("panel", as_extent(self.weights[0].shape[1]), False)
        tiles = as_extent(ceil_divide(rows, self.op.height))
        groups = 1 if self.op.splits_units else ceil_divide(target.threads, hint(directions))
        self.tiles = Cut(tiles, min(hint(ceil_divide(hint(tiles), groups)), _MOST_TILES), "tiles")
        self.top = self.tiles.start * self.op.height
        self.depth = Cut(self.unit.extent, BLOCK_DEPTH, "depth")

        self.e = Emitter(target)
        self.runs = self.e.f.stack("ptr", self.op.height)
        blocks = max(len(stage.received) for stage in self.cell.stages)
        self.sums = self.e.f.stack(element_type(self.dtype), blocks * self._height * self.width)

    @property
    def _height(self) -> int:
        return int(self.tiles.most) * self.op.height

    def all_steps(self) -> Unit:
        e, stages = self.e, range(len(self.cell.stages))
        with (
            e.each_task([self.direction, self.tiles.block]),
            e.f.loop(-1, e.index(self.sweep.steps)) as step,
        ):
            for stage in stages:
                with e.loop(self.panel, 0, e.index(self.panel.extent)):
                    self._round(stage, step)
        work = sum(map(self._work, stages)) * self.sweep.steps
        return e.finish(self.direction.extent * self.tiles.count, work)

    def one_stage(self, stage: int) -> Unit:
        e, axes = self.e, [self.direction, self.panel, self.tiles.block]
        step = e.value(load(self.clock, 0))
        with e.each_task(axes):
            self._round(stage, step)
        return e.finish(
            volume([axis.extent for axis in axes]), self._work(stage), in_equal_shares=True
        )

    def _work(self, stage: int) -> Int:
        return volume(self.weights[stage].shape) * self.row.extent // self.target.lanes(self.dtype)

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
        received, sent = (int(blocks) for blocks in self.weights[stage].shape[2:4])
        for number, blocks in enumerate(product(range(received), range(sent))):
            with (
                e.loop(self.depth.block, 0, e.index(self.depth.count)),
                e.loop(self.tiles.step, 0, e.index(self.tiles.length)),
            ):
                # A few at a time, or the tile would wait for the prefetches.
                self._tile(stage, *blocks, streamed[number :: received * sent])

    def _tile(self, stage: int, received: int, sent: int, fetched: Sequence[Load | Store]) -> None:
        e, f, weights, height = self.e, self.e.f, self.weights[stage], self.op.height
        line = Axis("line", height, False)
        with e.loop(line, 0, height):
            # Rows past the end repeat the last one, and their sums are never used.
            wanted = self.top + self.tiles.step * height + line
            e.known[self.row] = e.index(minimum(wanted, self.row.extent - 1))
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
        if hint(volume(weights.shape)) * self.dtype.itemsize <= _NEARBY_BYTES:
            ahead = stride = 0
        arguments = Arguments(
            runs=self.runs,
            taps=e.index(1),
            depth=e.index(self.depth.length),
            depth_stride=e.index(1),
            panel=e.address(weights.buffer, e.index(start)),
            panel_stride=e.index(self.width),
            sums=self._sums(received, self.tiles.step * height, 0),
            accumulates=f.compare("icmp ne", e.index(sent + self.depth.block), 0),
            upcoming=e.address(weights.buffer, e.index(start + ahead)),
            upcoming_step=e.index(stride * self.dtype.itemsize),
        )
        function = tile_function(Tile(height, self.width, element_type(self.dtype), 1, self.width))
        f.do(f"call void {e.parameter(function).name}({', '.join(map(str, arguments))})")

    def _sums(self, block: Int, row: Int, column: Int) -> Register:
        offset = self.e.index((block * self._height + row) * self.width + column)
        return self.e.f.offset(self.sums, element_type(self.dtype), offset)

    def _each_unit(self, visit: Callable[[], None]) -> None:
        """The round's rows and units, in vectors."""
        e, left = self.e, self.panel * self.width
        bottom = minimum(self.top + self.tiles.length * self.op.height, self.row.extent)
        with e.loop(self.row, e.index(self.top), e.index(bottom)):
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
