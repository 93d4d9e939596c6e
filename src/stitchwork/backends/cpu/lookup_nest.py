"""An elementwise kernel that works hard to find where it reads, as an LLVM function.

A task takes a block of the vector axis through many steps of a second axis, the *swept* one.
Whatever is the same in each of those steps, it computes once and keeps in tables on its stack.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import NamedTuple

from stitchwork.backends.cpu.emitter import CACHE_LINE, Emitter, Lanes, Unit
from stitchwork.backends.cpu.ir import Mutable, Register, element_type, integer
from stitchwork.backends.cpu.operations import memory_type
from stitchwork.backends.cpu.schedule import is_dense, lane_count
from stitchwork.backends.cpu.target import Target
from stitchwork.loops.dtypes import DType
from stitchwork.loops.expr import Expr, walk
from stitchwork.loops.indexing import depends_on, stride_along, volume
from stitchwork.loops.integers import (
    Axis,
    Int,
    as_extent,
    ceil_divide,
    from_terms,
    hint,
    minimum,
    same,
    terms_of,
)
from stitchwork.loops.kernel import Kernel, Store
from stitchwork.loops.lookups import sharing_axes
from stitchwork.loops.scalars import TRUE, Load, Scalar

_BLOCK = 512
_FEWEST_LANES = 4
_LONGEST_SWEEP = 128
_CACHE_BYTES = 32 << 20
"""About a last-level cache. What a kernel writes first of a larger result is gone by its end."""
_NOWHERE = 2**63 - 1


def is_lookup(kernel: Kernel) -> bool:
    """Some points are computed twice, so the kernel must not work in place."""
    is_in_place = not set(kernel.reads).isdisjoint(kernel.writes)
    return len(kernel.axes) > 1 and not is_in_place and bool(sharing_axes(kernel))


def emit_lookups(kernel: Kernel, target: Target) -> Unit:
    """The last vector overlaps the one before. An axis shorter than a vector goes by elements."""
    axis, swept = _chosen_axes(kernel)
    e, lanes = Emitter(target), lane_count(kernel, axis, target)
    while isinstance(axis.extent, int) and lanes > axis.extent:
        lanes //= 2
    widths = [lanes] if isinstance(axis.extent, int) else [lanes, 1]
    nests = [_LookupNest(e, kernel, axis, swept, width) for width in widths]
    for nest, test in zip(nests, ("icmp sge", "icmp slt"), strict=False):
        with e.f.when(e.f.compare(test, e.index(axis.extent), lanes)), e.scope():
            nest.emit()
    work = kernel.parallel_size * len(kernel.nodes) // target.lanes()
    return e.finish(volume([each.extent for each in nests[0].task_axes]), work)


def _chosen_axes(kernel: Kernel) -> tuple[Axis, Axis]:
    """The vector axis and the swept one; among equals, the innermost."""
    offsets = [load.offset for load in kernel.loads if load.axes.issuperset(kernel.axes)]
    offsets += [store.offset for store in kernel.stores]

    def cost(axis: Axis) -> tuple[bool, int]:
        is_short = isinstance(axis.extent, int) and axis.extent < _FEWEST_LANES
        return is_short, sum(not is_dense(offset, axis) for offset in offsets)

    def kept(swept: Axis) -> int:
        return sum(axis in node.axes and swept not in node.axes for node in kernel.nodes)

    axis = min(reversed(kernel.axes), key=cost)
    return axis, max((other for other in reversed(kernel.axes) if other is not axis), key=kept)


class _Places(NamedTuple):
    """Tables of where the lanes of each vector read."""

    distances: Register
    """For each lane, from the least offset."""
    least: Register
    last_window: Mutable
    """The greatest of those, if each vector's elements all lie within a vector from there."""


class _LookupNest:
    def __init__(self, e: Emitter, kernel: Kernel, axis: Axis, swept: Axis, lanes: int) -> None:
        f = self.f = e.f
        self.e, self.kernel = e, kernel
        self.axis, self.swept, self.lanes = axis, swept, lanes
        self.block = Axis("block", as_extent(ceil_divide(axis.extent, _BLOCK)), False)
        self.piece = Axis("piece", as_extent(ceil_divide(swept.extent, _LONGEST_SWEEP)), False)
        self.task_axes = [{axis: self.block, swept: self.piece}.get(a, a) for a in kernel.axes]
        self.roots = [part for store in kernel.stores for part in (store.offset, store.value)]

        self.gathers: dict[Load, Int] = {}
        """Each with the part of its offset that differs between lanes."""
        self.rows: dict[Load, Register] = {}
        """For each gather, the address of the rest of its offset in the current step."""
        self.values: dict[Scalar, Register] = {}
        for node in walk(self.roots, lambda node: self._is_kept(node) or self._is_gather(node)):
            if isinstance(node, Scalar) and self._is_kept(node):
                self.values[node] = f.stack(_table_type(node), _BLOCK)
            elif isinstance(node, Load) and self._is_gather(node):
                self.gathers[node] = _terms_along(node.offset, axis)
        self.places = {
            part: _Places(
                f.stack("i32", _BLOCK), f.stack("i64", _BLOCK // lanes), Mutable(f, integer(0))
            )
            for part in dict.fromkeys(self.gathers.values())
        }

    def _is_kept(self, node: Expr) -> bool:
        return isinstance(node, Scalar) and self.axis in node.axes and self.swept not in node.axes

    def _is_gather(self, node: Expr) -> bool:
        """Whether it is a scattered load whose lanes keep their distances throughout a sweep."""
        return (
            isinstance(node, Load)
            and node.mask is TRUE
            and self.lanes > 1
            and stride_along(node.offset, self.axis) is None
            and not depends_on(_terms_along(node.offset, self.axis), self.swept)
            and node.buffer.size < 2**31
        )

    def emit(self) -> None:
        e, stores = self.e, self.kernel.stores
        e.hoist(self.roots)
        e.streamed = {store: self._fills_lines(store) for store in stores if self._is_vast(store)}
        with e.each_task(self.task_axes):
            e.hoist(self.roots)
            if self.values or self.places:
                self._fill_tables()
            length = ceil_divide(self.swept.extent, self.piece.extent)
            end = minimum((self.piece + 1) * length, self.swept.extent)
            with e.loop(self.swept, e.index(self.piece * length), e.index(end)):
                e.hoist(self.roots)
                self._spread_factors()
                for load, part in self.gathers.items():
                    self.rows[load] = e.address(load.buffer, e.index(load.offset - part))
                if self.gathers:
                    runs = (partial(self._run, read) for read in (self._permuted, self._picked))
                    self.f.branch(self._has_windows(), *runs)
                else:
                    self._run(self._picked)
        e.end_streaming()

    def _is_vast(self, store: Store) -> bool:
        nbytes = hint(store.buffer.size) * store.buffer.dtype.itemsize
        return nbytes > _CACHE_BYTES and self.lanes > 1 and is_dense(store.offset, self.axis)

    def _fills_lines(self, store: Store) -> Register:
        """Whether each run along the vector axis is whole cache lines."""
        f, itemsize = self.f, store.buffer.dtype.itemsize
        bits = f.cast("ptrtoint", self.e.parameter(store.buffer), "i64")
        for monomial, coefficient in terms_of(store.offset - self.axis + self.axis.extent).items():
            stride = from_terms({tuple(atom for atom in monomial if atom.is_size): coefficient})
            bits = f.binary("or", bits, self.e.index(stride * itemsize))
        return f.compare("icmp eq", f.binary("and", bits, CACHE_LINE - 1), 0)

    @contextmanager
    def _each_vector(self) -> Iterator[Register]:
        """Gives the vector's number within the block."""
        e, f, extent, start = self.e, self.f, self.axis.extent, self.block * _BLOCK
        if same(self.block.extent, 1):
            start = 0
        count = ceil_divide(minimum(extent - start, _BLOCK), self.lanes)
        with e.scope(), f.loop(0, e.index(count)) as number:
            first = f.binary("add nsw", f.binary("mul nsw", number, self.lanes), e.index(start))
            if not same(extent % self.lanes, 0):
                first = f.intrinsic("smin", first, e.index(extent - self.lanes))
            e.lanes = Lanes(self.axis, self.lanes, None)
            with e.scope({self.axis: first}):
                yield number
            e.lanes = None

    def _entry(self, table: Register, element: str, number: Register) -> Register:
        return self.f.offset(table, element, self.f.binary("mul nsw", number, self.lanes))

    def _fill_tables(self) -> None:
        e, f = self.e, self.f
        for places in self.places.values():
            places.last_window.set(integer(-_NOWHERE))
        with self._each_vector() as number:
            for node, table in self.values.items():
                value = f.splat(e.value(node), self.lanes)
                value = f.cast("sext", value, "i32") if node.dtype is DType.bool else value
                f.store(value, self._entry(table, value.element, number))
            for part, places in self.places.items():
                offsets = f.splat(e.indices(part), self.lanes)
                least = f.across_lanes("smin", offsets)
                distances = f.cast("trunc", f.binary("sub", offsets, least), "i32")
                f.store(distances, self._entry(places.distances, "i32", number))
                f.store(least, f.offset(places.least, "i64", number))
                is_near = f.compare("icmp slt", f.across_lanes("smax", distances), self.lanes)
                window = f.select(is_near, least, _NOWHERE)
                places.last_window.set(f.intrinsic("smax", places.last_window.get(), window))

    def _spread_factors(self) -> None:
        """Left to itself, LLVM would fill the lanes with each of them again for every vector."""
        known = self.e.known
        users = (n for n in self.kernel.nodes if n.axes.issuperset([self.axis, self.swept]))
        for x in dict.fromkeys(x for user in users for x in user.children):
            if isinstance(x, Scalar) and x.dtype.is_float and x in known:
                known[x] = self.f.splat(known[x], self.lanes)

    def _has_windows(self) -> Register:
        """Whether, in this step, each gather can load one vector and stay in its buffer."""
        f, conditions = self.f, []
        for load, part in self.gathers.items():
            room = self.e.index(load.buffer.size - self.lanes - (load.offset - part))
            conditions.append(f.compare("icmp sle", self.places[part].last_window.get(), room))
        return reduce(partial(f.binary, "and"), conditions)

    def _run(self, read: Callable[[Load, Register, Register], list[Register]]) -> None:
        """One step of the sweep. `read` is given the least address, and the distances from it."""
        e, f = self.e, self.f
        with self._each_vector() as number:
            for node, table in self.values.items():
                element = _table_type(node)
                value = f.load(self._entry(table, element, number), element, self.lanes)
                is_mask = node.dtype is DType.bool
                e.known[node] = f.compare("icmp slt", value, 0) if is_mask else value
            for load, part in self.gathers.items():
                places, dtype = self.places[part], load.buffer.dtype
                least = f.load(f.offset(places.least, "i64", number), "i64")
                first = f.offset(self.rows[load], memory_type(dtype), least)
                elements = read(load, first, self._entry(places.distances, "i32", number))
                e.known[load] = e.operations.from_memory(f.pack(elements), dtype)
            e.store_all(self.kernel.stores)

    def _permuted(self, load: Load, first: Register, distances: Register) -> list[Register]:
        """Once these are packed, LLVM makes one instruction of them."""
        f = self.f
        window = f.load(first, memory_type(load.buffer.dtype), self.lanes)
        picks = f.load(distances, "i32", self.lanes)
        return [f.extract(window, f.extract(picks, lane)) for lane in range(self.lanes)]

    def _picked(self, load: Load, first: Register, distances: Register) -> list[Register]:
        f, element = self.f, memory_type(load.buffer.dtype)
        if (stride := stride_along(load.offset, self.swept)) is not None:
            f.prefetch(f.offset(first, element, self.e.index(stride)), 2)
        steps = (f.load(f.offset(distances, "i32", lane), "i32") for lane in range(self.lanes))
        return [f.load(f.offset(first, element, step), element) for step in steps]


def _terms_along(offset: Int, axis: Axis) -> Int:
    terms = terms_of(offset).items()
    return from_terms({m: c for m, c in terms if any(axis in atom.axes for atom in m)})


def _table_type(value: Scalar) -> str:
    """A condition is kept as the mask that a blend takes."""
    return "i32" if value.dtype is DType.bool else element_type(value.dtype)
