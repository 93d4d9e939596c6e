"""Chooses a way to sort by the length of the rows, and launches the kernels of `source/sort/`.

A plan serves one class of lengths. Within it, a binding picks the number of warps and of tiles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar, NamedTuple

from stitchwork.backends.cuda.handwritten import Handwritten
from stitchwork.backends.cuda.launches import KernelLaunch, Launch
from stitchwork.backends.cuda.nvrtc import packaged_source
from stitchwork.backends.cuda.resources import Module, Resources
from stitchwork.backends.cuda.steps import BuiltStep, Modules, Places, place_of
from stitchwork.compiler.backend import FIXED_SLOT, Call, Place
from stitchwork.compiler.options import Options
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import TensorType
from stitchwork.loops.dtypes import DType
from stitchwork.loops.integers import Int, Sizes, as_extent, ceil_divide, evaluate
from stitchwork.ops.gather import Gather
from stitchwork.ops.sorting import Argsort, Ordering, Sort

_WARP, _DIGITS, _DIGIT_BITS = 32, 256, 8
_COUNTER_BYTES = 4 * _DIGITS
_MOST_SHARED_BYTES = 97 << 10
"""Every GPU from sm_80 on has 99 KiB for a block, and `distribute` declares one of its own."""
_TINY_ROW, _TINY_THREADS = 64, 256
_SMALL_ROW, _SMALL_ITEMS = 256, 4
_ITEMS = 16
"""For each thread, if they have up to 32 bits."""
_FEW_WARPS, _MANY_WARPS = 4, 16
_SHORTLIST_GAIN = 8
"""A shortlist pays if it is so many times shorter than the row."""
_ALIGNMENT = 256
_NOWHERE = Place(FIXED_SLOT, 0)


def claim_sort(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    if not isinstance(op, Sort | Argsort):
        return None
    (x,) = inputs
    length, count = x.extents[1], op.shape(x.extents)[1]
    tiling = Tiling(Ordering.of(op, x.dtype), _ITEMS if x.dtype.bits <= 32 else _ITEMS // 2)
    if length <= _TINY_ROW:
        return TinyRows(tiling, count)(x)
    if all(count * _SHORTLIST_GAIN <= n for n in (length, tiling.size(_MANY_WARPS))):
        keys, origins = x.graph._add(Shortlist(tiling, count), x).outputs
        return Gather(1)(origins, Argsort(False, count)(keys))
    if length <= _SMALL_ROW:
        return ShortRows(tiling._replace(items=_SMALL_ITEMS), count)(x)
    fits_a_block = length <= tiling.size(tiling.most_warps(ShortRows.position_bytes))
    return (ShortRows if fits_a_block else LongRows)(tiling, count)(x)


class Tiling(NamedTuple):
    """What the kernels are compiled for."""

    ordering: Ordering
    items: int
    """For each thread."""

    def size(self, warps: int) -> int:
        return warps * _WARP * self.items

    def warps_for(self, length: int) -> int:
        return math.ceil(length / self.size(1))

    def shared_bytes(self, warps: int, position_bytes: int) -> int:
        """Those of a `TileSorter`."""
        item_bytes = self.ordering.dtype.itemsize + self.ordering.gives_positions * position_bytes
        return (1 + warps) * _COUNTER_BYTES + self.size(warps) * item_bytes

    def most_warps(self, position_bytes: int) -> int:
        return max(
            warps
            for warps in range(1, 33)
            if self.shared_bytes(warps, position_bytes) <= _MOST_SHARED_BYTES
        )

    def source(self, file: str) -> str:
        dtype, descending, gives_positions = self.ordering
        return (
            f"using Bits = uint{dtype.bits};\n"
            f"constexpr Bits INFINITE = {self.ordering.infinity_bits};\n"
            f"constexpr bool is_signed = {dtype.is_signed:d}, descending = {descending:d};\n"
            f"constexpr bool gives_positions = {gives_positions:d};\n"
            f"constexpr int ITEMS = {self.items};\n"
        ) + "".join(packaged_source(f"sort/{name}") for name in ("keys.cuh", "tiles.cuh", file))


class _Job(NamedTuple):
    """A call at given sizes."""

    module: Module
    resources: Resources
    x: Place
    results: Sequence[Place]
    rows: int
    length: int
    kept: int


@dataclass(frozen=True)
class _OverRows(Handwritten):
    tiling: Tiling
    count: Int
    claimant = "CUDA sort kernel"

    file: ClassVar[str]

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        dtype = self.tiling.ordering.result_dtype
        return (TensorType(dtype, (inputs[0].extents[0], self.count)),)

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return _SortStep(self, call, resources)

    def launches(self, job: _Job) -> Sequence[Launch]:
        raise NotImplementedError


class _SortStep:
    def __init__(self, op: _OverRows, call: Call, resources: Resources) -> None:
        self._op, self._call, self._resources = op, call, resources
        self.sources: Sequence[str] = [op.tiling.source(op.file)]

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        (x,), module = self._call.operands, modules[self.sources[0]]
        results = [places[buffer] for buffer in self._call.writes]
        numbers = [evaluate(number, sizes) for number in (*x.shape, self._op.count)]
        job = _Job(module, self._resources, place_of(x, sizes, places), results, *numbers)
        return self._op.launches(job)


class TinyRows(_OverRows):
    file = "tiny_rows.cu"

    def launches(self, job: _Job) -> Sequence[Launch]:
        rows_per_block = _TINY_THREADS // job.length
        blocks, threads = math.ceil(job.rows / rows_per_block), rows_per_block * job.length
        arguments = [job.x, *job.results], [job.rows, job.length, job.kept]
        nbytes = threads * self.tiling.ordering.dtype.itemsize
        return [KernelLaunch(job.module, "sort_rows", blocks, threads, *arguments, None, nbytes)]


class ShortRows(_OverRows):
    file, position_bytes = "short_rows.cu", 2

    def launches(self, job: _Job) -> Sequence[Launch]:
        job.module.allow("sort_rows", _MOST_SHARED_BYTES)
        warps = self.tiling.warps_for(job.length)
        arguments = job.rows, warps * _WARP, [job.x, *job.results], [job.length, job.kept]
        nbytes = self.tiling.shared_bytes(warps, self.position_bytes)
        return [KernelLaunch(job.module, "sort_rows", *arguments, None, nbytes)]


class LongRows(_OverRows):
    """The passes go back and forth between two copies of the rows in the workspace."""

    file, position_bytes = "long_rows.cu", 4

    def launches(self, job: _Job) -> Sequence[Launch]:
        tiling, module, (result,) = self.tiling, job.module, job.results
        dtype, _, gives_positions = tiling.ordering
        module.allow("distribute", _MOST_SHARED_BYTES)
        elements = job.rows * job.length
        to_fill_the_gpu = tiling.warps_for(elements // job.resources.gpu.processors)
        warps = min(max(to_fill_the_gpu, _FEW_WARPS), _MANY_WARPS)
        tiles = math.ceil(job.length / tiling.size(warps))
        grid = job.rows * tiles, warps * _WARP
        nbytes = tiling.shared_bytes(warps, self.position_bytes)

        shifts = range(0, dtype.bits, _DIGIT_BITS)
        copy = [elements * dtype.itemsize, elements * self.position_bytes * gives_positions]
        needs = [grid[0] * _COUNTER_BYTES, *copy * min(2, len(shifts) - 1)]
        parts = [need + -need % _ALIGNMENT for need in needs]
        workspace = job.resources.workspace(sum(parts))
        starts = accumulate(parts[:-1], initial=workspace.address)
        counts, *copies = (Place(FIXED_SLOT, start) for start in starts)

        source, launches = [job.x, _NOWHERE], []
        for shift in shifts:
            target, kept = copies[:2], job.length
            if shift == shifts[-1]:
                target = [_NOWHERE, result] if gives_positions else [result, _NOWHERE]
                kept = job.kept
            numbers = job.length, tiles, shift
            counting = *grid, [source[0], counts], numbers, workspace
            adding = (
                job.rows * _DIGITS // _FEW_WARPS,
                _FEW_WARPS * _WARP,
                [counts],
                [tiles],
                workspace,
            )
            moving = *grid, [*source, *target, counts], [*numbers, kept], workspace, nbytes
            launches += [
                KernelLaunch(module, "count_digits", *counting),
                KernelLaunch(module, "accumulate", *adding),
                KernelLaunch(module, "distribute", *moving),
            ]
            source, copies = target, copies[2:] + copies[:2]
        return launches


class Shortlist(_OverRows):
    """The keys of the first `count` elements of each tile of a row, and their positions."""

    file = "shortlist.cu"

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        rows, length = inputs[0].extents
        tiles = as_extent(ceil_divide(length, self.tiling.size(_MANY_WARPS)))
        keys = DType[f"uint{self.tiling.ordering.dtype.bits}"]
        return tuple(TensorType(dtype, (rows, tiles * self.count)) for dtype in (keys, DType.int32))

    def launches(self, job: _Job) -> Sequence[Launch]:
        warps = min(self.tiling.warps_for(job.length), _MANY_WARPS)
        tiles = math.ceil(job.length / self.tiling.size(warps))
        arguments = [job.x, *job.results], [job.length, tiles, job.kept]
        return [KernelLaunch(job.module, "shortlist", job.rows * tiles, warps * _WARP, *arguments)]
